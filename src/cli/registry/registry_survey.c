#include "cli/registry/registry_survey.h"

#include <netdb.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/units.h"

Buffer *guest_files_add(GuestFiles *files, const char *path, const char *purpose)
{
    files->items = memory_resize(files->items, files->count + 1, sizeof *files->items);
    files->items[files->count] = (GuestFile){path, purpose, buffer_with_limit(64 * MIB)};
    return &files->items[files->count++].content;
}

void guest_files_done(GuestFiles *files)
{
    for (size_t i = 0; i < files->count; i++)
        buffer_done(&files->items[i].content);
    free(files->items);
}

static void site_done(Site *site)
{
    location_done(&site->location);
    text_list_done(&site->addresses);
}

void survey_done(Survey *survey)
{
    for (size_t i = 0; i < survey->site_count; i++)
        site_done(&survey->sites[i]);
    free(survey->sites);
    text_list_done(&survey->environment);
    guest_files_done(&survey->files);
    for (size_t i = 0; i < survey->apt.count; i++) {
        free(survey->apt.sources[i].url);
        free(survey->apt.sources[i].suite);
        free(survey->apt.sources[i].component);
    }
    free(survey->apt.sources);
    buffer_done(&survey->apt.keyring);
    free(survey->apt.release);
}

DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo)

/* A name that has no address here may have one for a proxy, or for a remote server. */
static int host_list_special_addresses(const Host *host, TextList *addresses, Error *err)
{
    AUTO(freeaddrinfo_pointer) struct addrinfo *found = NULL;
    if (getaddrinfo(host->text, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return 0;
    for (const struct addrinfo *next = found; next; next = next->ai_next) {
        Endpoint endpoint;
        if (endpoint_from_sockaddr(next->ai_addr, &endpoint) < 0)
            continue;
        const AddressKind kind = ip_address_classify(&endpoint.address);
        const IpAddressText address = ip_address_text(&endpoint.address);
        if (kind.class == ADDRESS_FORBIDDEN)
            return error_set(err, -EINVAL, "%s is at %s, which no sandbox may reach", host->text, kind.name);
        if (kind.class == ADDRESS_SPECIAL && !text_list_contains(addresses, address.text))
            text_list_add(addresses, address.text);
    }
    return 0;
}

bool host_means_the_sandbox(const Host *host)
{
    return host->is_address ? ip_address_is_loopback(&host->address)
                            : text_equal(host->text, "localhost") || text_ends_with(host->text, ".localhost");
}

int survey_find_addresses(const Host *host, TextList *addresses, Error *err)
{
    if (host_means_the_sandbox(host))
        return error_set(err, -EINVAL,
                         "in a sandbox, %s is the sandbox itself: give the server a name in /etc/hosts",
                         host->text);
    return host_list_special_addresses(host, addresses, err);
}

static bool same_login(const Location *a, const Location *b)
{
    const Reader first = a->authorization ? secret_reveal(a->authorization) : reader_of("", 0);
    const Reader second = b->authorization ? secret_reveal(b->authorization) : reader_of("", 0);
    return first.left == second.left && memcmp(first.next, second.next, first.left) == 0;
}

static bool site_covers(const Survey *survey, const Site *site, const Location *location)
{
    return site->tool == survey->tool && location_same_origin(&site->location, location) &&
           text_after(location->url.target, site->location.url.target);
}

bool survey_covers(const Survey *survey, const Location *location)
{
    for (size_t i = 0; i < survey->site_count; i++)
        if (site_covers(survey, &survey->sites[i], location))
            return true;
    return false;
}

bool survey_covers_by_settings(const Survey *survey, const Location *location)
{
    for (size_t i = 0; i < survey->site_count; i++)
        if (!survey->sites[i].is_found && site_covers(survey, &survey->sites[i], location))
            return true;
    return false;
}

/* @from is NULL if the user's settings name @directory. */
static int add_site(Survey *survey, const Location *from, const Location *directory, bool is_git, Error *err)
{
    for (size_t i = 0; i < survey->site_count; i++) {
        Site *other = &survey->sites[i];
        if (!site_covers(survey, other, directory) || other->is_git != is_git || (other->is_found && !from))
            continue;
        if (same_login(&other->location, directory))
            return 0;
        if (!other->location.authorization && text_equal(other->location.url.target, directory->url.target)) {
            location_done(&other->location);
            other->location = location_copy(directory, directory->url.target);
            return 0;
        }
    }
    const Host *host = &directory->url.host;
    if (survey->site_count == SITE_LIMIT)
        return error_set(err, -E2BIG, "there are more registries than the limit of %d", SITE_LIMIT);
    AUTO(site_done)
    Site site = {survey->tool, location_copy(directory, directory->url.target), {0}, is_git, from != NULL};
    int r = survey_find_addresses(host, &site.addresses, err);
    if (r < 0)
        return r;
    const bool only_public =
        from && !(host_equal(&from->url.host, host) && from->url.port == directory->url.port);
    if (only_public && site.addresses.count > 0)
        return error_set(err, -EPERM,
                         "it leads to %s, whose address is private (add a rule with `addresses`)",
                         host->text);
    survey->sites = memory_resize(survey->sites, survey->site_count + 1, sizeof site);
    survey->sites[survey->site_count++] = TAKE(site);
    return 0;
}

int survey_open(Survey *survey, const Location *directory, bool is_git, Error *err)
{
    return add_site(survey, NULL, directory, is_git, err);
}

int survey_open_found(Survey *survey, const Location *from, const Location *directory, Error *err)
{
    return add_site(survey, from, directory, false, err);
}

void survey_note_authority(const Survey *survey, const char *file)
{
    if (file && file[0] && !text_equal(file, "/etc/ssl/certs/ca-certificates.crt") &&
        !getenv("SSL_CERT_FILE"))
        survey_note(survey,
                    "it trusts %s, and Cordon the system's authorities (to trust that, set SSL_CERT_FILE)",
                    file);
}

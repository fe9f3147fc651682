#include "image/registry.h"

#include <netdb.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "base/members.h"
#include "base/memory.h"
#include "base/places.h"
#include "base/process.h"
#include "base/unix_socket.h"
#include "jail/resources.h"
#include "policy/address.h"

#define REPLY_LIMIT (32 * KIB)
#define REPLY_WAIT_MS (3 * 60 * 1000)
#define LOGIN_FIELD_LIMIT (16 * KIB)
#define LOGINS_LIMIT MIB
/* skopeo reads a registry's refusal whole, however long it is, and out of gzip too. */
#define SKOPEO_MEMORY_LIMIT GIB
#define SKOPEO_SECONDS 1800
#define NOWHERE "/nonexistent"
/* Nothing can listen there. skopeo passes a proxy by only for localhost and literal loopback addresses. */
#define DEAD_END "127.0.0.1:0"

/* skopeo cannot skip verification for a registry alone: it would for its token server and redirects too. */
typedef enum Checks { CHECKS_FULL, CHECKS_NONE, CHECKS_NONE_WITHIN_LOOPBACK } Checks;

struct Registry {
    pid_t pid;
    int socket;
    int complaints; /* its stderr */
    json_int_t image;
    Checks checks;
};

typedef struct Reply {
    json_t *body;
    int pipe;
} Reply;

DEFINE_CLEANUP(Registry *, registry_free)
DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo)

static void reply_done(Reply *reply)
{
    json_decref(reply->body);
    fd_close(&reply->pipe);
}

static json_t *encode_login(const char *user, const char *password)
{
    AUTO(buffer_wipe) Buffer plain = buffer_with_limit(LOGINS_LIMIT);
    AUTO(buffer_wipe) Buffer encoded = buffer_with_limit(LOGINS_LIMIT);
    buffer_add_format(&plain, "%s:%s", user, password);
    uint8_t *text = buffer_reserve(&encoded, 2 * buffer_length(&plain) + 5);
    EVP_EncodeBlock(text, buffer_data(&plain), (int)buffer_length(&plain));
    return json_string((const char *)text);
}

static int add_bytes(const char *bytes, size_t length, void *out)
{
    return buffer_add(out, bytes, length);
}

int registry_write_logins(const json_t *login, Buffer *out, Error *err)
{
    if (login && !json_is_object(login))
        return error_set(err, -EINVAL, "login must be an object, with a member for each registry");
    AUTO_JSON json_t *logins = json_object();
    const char *registry = NULL;
    const json_t *entry = NULL;
    json_object_foreach ((json_t *)login, registry, entry) {
        Members members = members_of(entry, err);
        const char *user = members_text(&members, "username", LOGIN_FIELD_LIMIT);
        const char *password = members_text(&members, "password", LOGIN_FIELD_LIMIT);
        const char *both = members_text(&members, "auth", LOGIN_FIELD_LIMIT);
        const char *token = members_text(&members, "identitytoken", LOGIN_FIELD_LIMIT);
        if (members_finish(&members) < 0)
            return error_prefix(err, -EINVAL, "the login for %.200s", registry);
        json_t *encoded = both[0] ? json_string(both) : encode_login(user, password);
        json_object_set_new(logins, registry,
                            json_pack("{s:o,s:s}", "auth", encoded, "identitytoken", token));
    }
    AUTO_JSON json_t *file = json_pack("{s:O}", "auths", logins);
    if (json_dump_callback(file, add_bytes, out, JSON_COMPACT) < 0)
        return error_set(err, -EINVAL, "login is larger than the limit of %s", size_text(out->limit).text);
    return 0;
}

static int open_logins(const json_t *login, Error *err)
{
    AUTO(buffer_wipe) Buffer text = buffer_with_limit(LOGINS_LIMIT);
    buffer_reserve(&text, LOGINS_LIMIT);
    int r = registry_write_logins(login, &text, err);
    if (r == 0 && (r = fd_sealed_with("logins", buffer_data(&text), buffer_length(&text))) < 0)
        return error_errno(err, r, "hold the login");
    return r;
}

static void pass_on(TextList *environment, const char *name, const char *other_name)
{
    const char *value = getenv(name) ?: getenv(other_name);
    if (value)
        text_list_add_format(environment, "%s=%s", name, value);
}

/* Of two variables with one name, skopeo takes the first. The server's own logins are for nobody. */
static void describe_command(const RegistryRequest *request, Checks checks, TextList *words,
                             TextList *environment)
{
    text_list_add(words, "--authfile=/proc/self/fd/3");
    text_list_add_all(environment, TEXTS("DOCKER_CONFIG=" NOWHERE, "XDG_CONFIG_HOME=" NOWHERE));
    /* Or it may start a thread for each processor, whose stacks would use its memory up. */
    text_list_add(environment, "GOMAXPROCS=2");
    if (checks != CHECKS_FULL)
        text_list_add(words, "--tls-verify=false");
    if (checks == CHECKS_NONE_WITHIN_LOOPBACK) {
        text_list_add_all(environment, TEXTS("HTTPS_PROXY=http://" DEAD_END, "HTTP_PROXY=http://" DEAD_END));
    } else if (request->trusted) {
        if (request->environment)
            text_list_add_all(environment, request->environment);
        pass_on(environment, "https_proxy", "HTTPS_PROXY");
        pass_on(environment, "http_proxy", "HTTP_PROXY");
        pass_on(environment, "no_proxy", "NO_PROXY");
    } else {
        text_list_add_all(words, TEXTS("--tls-verify=true", "--cert-dir=" NOWHERE));
        text_list_add(environment, "HOME=" NOWHERE);
    }
    pass_on(environment, "SSL_CERT_FILE", "SSL_CERT_FILE");
}

static int limit_skopeo(UNUSED void *context, Error *err)
{
    return resources_limit(SKOPEO_MEMORY_LIMIT, SKOPEO_SECONDS, err);
}

/* Starts skopeo with @verb, which ends with NULL, and with @standard as its stdin and stdout. */
static int launch(const Registry *registry, const RegistryRequest *request, const char *const *verb,
                  const int standard[2], pid_t *ret, Error *err)
{
    AUTO_FREE char *skopeo = process_find("skopeo");
    if (!skopeo)
        return error_set(err, -ELIBACC, "pulling from a registry needs skopeo: install it");
    AUTO_FREE char *guard = NULL;
    AUTO_CLOSE int logins = open_logins(request->login, err);
    int r = logins < 0 ? logins : place_of_program("cordon-image", &guard, err);
    if (r < 0)
        return r;

    AUTO(text_list_done) TextList words = {0};
    AUTO(text_list_done) TextList environment = {0};
    text_list_add_all(&words, request->trusted ? TEXTS(skopeo) : TEXTS(guard, "guard", skopeo));
    text_list_add_all(&words, verb);
    describe_command(request, registry->checks, &words, &environment);
    const ProcessSpec spec = {
        .arguments = (const char *const *)words.items,
        .environment = (const char *const *)environment.items,
        .fds = (const int[]){standard[0], standard[1], registry->complaints, logins},
        .fd_count = 4,
        .directory = "/",
        .prepare = limit_skopeo,
    };
    return process_start(&spec, ret, err) < 0 ? -EIO : 0;
}

static int start(Registry *registry, const RegistryRequest *request, Error *err)
{
    AUTO_CLOSE int theirs = -1;
    int r = unix_pair(SOCK_SEQPACKET, &registry->socket, &theirs, err);
    if (r < 0)
        return r;
    registry->complaints = memfd_create("skopeo", MFD_CLOEXEC);
    return launch(registry, request, TEXTS("experimental-image-proxy", "--sockfd=0"),
                  (const int[]){theirs, -1}, &registry->pid, err);
}

/* skopeo gives its failures only as words. */
static int explain(const char *text, Error *err)
{
    static const struct {
        const char *words;
        int code;
        const char *advice;
    } causes[] = {
        {REGISTRY_OPERATORS_ONLY, -EPERM, ""},
        {"dial tcp " DEAD_END, -EPERM,
         " (a login is used away from the loopback only if every certificate can be verified)"},
        {"invalid username/password", -EPERM, " (log in with `docker login` or `skopeo login`)"},
        {"broken pipe", -EPIPE, ""},
        {"denied", -EPERM, " (there is no such image, or it needs a login: see `docker login`)"},
        {"unauthorized", -EPERM, " (log in with `docker login` or `skopeo login`)"},
        {"manifest unknown", -ENOENT, ""},
        {"name unknown", -ENOENT, ""},
        {"no image found in", -EINVAL, ""},
        {"invalid reference", -EINVAL, ""},
        {"digest", -EINVAL, ""},
        {"corrupted", -EINVAL, ""},
        {"", -EIO, ""},
    };
    size_t i = 0;
    while (!strstr(text, causes[i].words))
        i++;
    AUTO_FREE char *line = text_copy_part(text, strlen(text) - text_ends_with(text, "\n"));
    for (char *end = line; (end = strchr(end, '\n'));)
        *end = ' ';
    char escaped[768];
    text_escape(escaped, sizeof escaped, line, strlen(line));
    return error_set(err, causes[i].code, "%s%s", escaped, causes[i].advice);
}

static int explain_end(const Registry *registry, Error *err)
{
    char text[512] = "";
    char escaped[sizeof text];
    ssize_t got = pread(registry->complaints, text, sizeof text - 1, 0);
    if (strstr(text, "out of memory") || strstr(text, "cannot allocate memory"))
        return error_set(err, -EIO, "the registry's answer took skopeo past its limit of %s of memory",
                         size_text(SKOPEO_MEMORY_LIMIT).text);
    text_escape(escaped, sizeof escaped, text, got > 0 ? strcspn(text, "\n") : 0);
    return error_set(err, -EIO, "skopeo, which must be 1.9 or later, has ended: %s", escaped);
}

/* Takes @arguments. */
static int ask(const Registry *registry, const char *method, json_t *arguments, Error *err)
{
    AUTO_JSON json_t *request = json_pack("{s:s,s:o}", "method", method, "args", arguments);
    AUTO_FREE char *text = json_dumps(request, JSON_COMPACT);
    if (!text)
        memory_exhausted();
    return send(registry->socket, text, strlen(text), MSG_NOSIGNAL) < 0 ? explain_end(registry, err) : 0;
}

static int await(const Registry *registry, Reply *reply, Error *err)
{
    if (fd_wait(registry->socket, POLLIN, REPLY_WAIT_MS) < 0)
        return error_set(err, -ETIMEDOUT, "the registry has not answered for %d s", REPLY_WAIT_MS / 1000);
    AUTO_FREE char *text = memory_new(REPLY_LIMIT, 1);
    UnixRights rights;
    struct msghdr message = {
        .msg_iov = &(struct iovec){text, REPLY_LIMIT},
        .msg_iovlen = 1,
        .msg_control = &rights,
        .msg_controllen = CMSG_LEN(sizeof(int)),
    };
    ssize_t got = recvmsg(registry->socket, &message, MSG_CMSG_CLOEXEC);
    if (got <= 0)
        return explain_end(registry, err);
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(&reply->pipe, CMSG_DATA(header), sizeof reply->pipe);
    reply->body = json_loadb(text, (size_t)got, 0, NULL);
    if (json_is_true(json_object_get(reply->body, "success")))
        return 0;
    return explain(json_text_or(reply->body, "error", "skopeo's answer is malformed"), err);
}

static int call(const Registry *registry, const char *method, json_t *arguments, Reply *reply, Error *err)
{
    int r = ask(registry, method, arguments, err);
    return r < 0 ? r : await(registry, reply, err);
}

/* skopeo closes its end of a pipe only once it is asked how the transfer went, so that is asked at once. */
static int open_pipe(const Registry *registry, const char *method, json_t *arguments, Error *err)
{
    AUTO(reply_done) Reply reply = {.pipe = -1};
    int r = call(registry, method, arguments, &reply, err);
    if (r == 0 && reply.pipe < 0)
        r = error_set(err, -EIO, "skopeo's answer is malformed");
    if (r == 0)
        r = ask(registry, "FinishPipe",
                json_pack("[I]", json_integer_value(json_object_get(reply.body, "pipeid"))), err);
    return r < 0 ? r : fd_take(&reply.pipe);
}

static int open_image(const RegistryRequest *request, Checks checks, Registry **ret, Error *err)
{
    AUTO(registry_free_pointer) Registry *registry = NEW(Registry);
    *registry = (Registry){.socket = -1, .complaints = -1, .checks = checks};
    AUTO(reply_done) Reply version = {.pipe = -1};
    AUTO(reply_done) Reply image = {.pipe = -1};
    int r = start(registry, request, err);
    if (r == 0)
        r = call(registry, "Initialize", json_array(), &version, err);
    if (r == 0)
        r = call(registry, "OpenImage", json_pack("[s+]", "docker://", request->reference.text), &image, err);
    if (r < 0)
        return r;
    registry->image = json_integer_value(json_object_get(image.body, "value"));
    *ret = TAKE(registry);
    return 0;
}

/* Where /etc/hosts lacks the name, a name server decides what it means. */
static bool localhost_is_loopback(void)
{
    AUTO(freeaddrinfo_pointer) struct addrinfo *found = NULL;
    if (getaddrinfo("localhost", NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return false;
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        Endpoint endpoint;
        if (endpoint_from_sockaddr(each->ai_addr, &endpoint) < 0 ||
            !ip_address_is_loopback(&endpoint.address))
            return false;
    }
    return true;
}

int registry_open(const RegistryRequest *request, Registry **ret, Error *err)
{
    if (!request->reference.loopback)
        return open_image(request, CHECKS_FULL, ret, err);
    if (!request->trusted)
        return error_set(err, -EPERM, "its registry is the server's own machine, " REGISTRY_OPERATORS_ONLY);
    if (json_object_size(request->login) == 0)
        return open_image(request, CHECKS_NONE, ret, err);
    Error failure = {0};
    int r = open_image(request, CHECKS_FULL, ret, &failure);
    if (r == -EIO && localhost_is_loopback())
        return open_image(request, CHECKS_NONE_WITHIN_LOOPBACK, ret, err);
    return r < 0 ? error_set(err, r, "%s", failure.message) : 0;
}

void registry_free(Registry *registry)
{
    if (!registry)
        return;
    if (registry->pid > 0) {
        kill(registry->pid, SIGKILL);
        process_wait(registry->pid);
    }
    fd_close(&registry->socket);
    fd_close(&registry->complaints);
    free(registry);
}

int registry_open_blob(Registry *registry, const PlannedLayer *layer, Error *err)
{
    json_t *arguments =
        json_pack("[Is+I]", registry->image, SHA256_PREFIX, layer->blob.hex, (json_int_t)layer->size);
    return open_pipe(registry, "GetBlob", arguments, err);
}

int registry_close_blob(Registry *registry, int blob, Error *err)
{
    fd_close(&blob);
    AUTO(reply_done) Reply reply = {.pipe = -1};
    return await(registry, &reply, err);
}

static int read_document(Registry *registry, const char *method, Buffer *out, Error *err)
{
    int pipe = open_pipe(registry, method, json_pack("[I]", registry->image), err);
    if (pipe < 0)
        return pipe;
    const bool whole = buffer_read_all(out, pipe) >= 0;
    int r = registry_close_blob(registry, pipe, err);
    return whole ? r
                 : error_set(err, -EINVAL, "its manifest or configuration is larger than the limit of %s",
                             size_text(out->limit).text);
}

int registry_read_documents(Registry *registry, Buffer *manifest, Buffer *configuration, Error *err)
{
    int r = read_document(registry, "GetManifest", manifest, err);
    return r < 0 ? r : read_document(registry, "GetFullConfig", configuration, err);
}

int registry_read_original_configuration(const Registry *registry, const RegistryRequest *request,
                                         Buffer *configuration, Error *err)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    AUTO_FREE char *image = text_format("docker://%s", request->reference.text);
    AUTO_FREE char *patience = text_format("--command-timeout=%dms", REPLY_WAIT_MS);
    pid_t pid = 0;
    int r = unix_pair(SOCK_STREAM, &ours, &theirs, err);
    if (r == 0)
        r = launch(registry, request, TEXTS(patience, "inspect", "--raw", "--config", image),
                   (const int[]){-1, theirs}, &pid, err);
    if (r < 0)
        return r;
    fd_close(&theirs);
    const bool whole = buffer_read_all(configuration, ours) >= 0;
    fd_close(&ours);
    const int status = process_wait(pid);
    if (!whole)
        return error_set(err, -EINVAL, "its configuration is larger than the limit of %s",
                         size_text(configuration->limit).text);
    return status == 0 ? 0 : explain_end(registry, err);
}

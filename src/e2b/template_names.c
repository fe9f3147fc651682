#include "e2b/template_names.h"

#include <ctype.h>

#include "base/units.h"
#include "core/template/templates.h"
#include "e2b/build_jobs.h"
#include "e2b/sandbox.h"
#include "e2b/snapshot_names.h"
#include "vault/moment.h"

#define NATIVE_DEFAULT_TAG "latest"

int e2b_name_parse(const char *text, E2bName *ret, Error *err)
{
    const char *slash = strchr(text, '/');
    AUTO_FREE char *lowered = text_copy(slash ? slash + 1 : text);
    for (char *next = lowered; *next && *next != ':'; next++)
        *next = (char)tolower((unsigned char)*next);
    TemplateName parsed;
    int r = template_name_parse(lowered, &parsed, err);
    if (r < 0)
        return r;
    if (parsed.digest.hex[0])
        return error_set(err, -EINVAL, "a template is named NAME or NAME:TAG here, with no digest");

    const char *tag = strchr(parsed.tagged, ':') + 1;
    const bool is_default = text_equal(tag, NATIVE_DEFAULT_TAG) || text_equal(tag, E2B_DEFAULT_TAG);
    E2bName name = {.has_tag = strchr(lowered, ':') != NULL};
    text_print(name.name, sizeof name.name, "%s", parsed.name);
    text_print(name.tag, sizeof name.tag, "%s", is_default ? E2B_DEFAULT_TAG : tag);
    text_print(name.native, sizeof name.native, "%s:%s", parsed.name, is_default ? NATIVE_DEFAULT_TAG : tag);
    *ret = name;
    return 0;
}

int e2b_name_retag(const E2bName *name, const char *tag, E2bName *ret, Error *err)
{
    AUTO_FREE char *text = strchr(tag, ':') ? text_copy(tag) : text_format("/%s:%s", name->name, tag);
    E2bName tagged;
    int r = e2b_name_parse(text, &tagged, err);
    if (r < 0)
        return r;
    if (!text_equal(tagged.name, name->name))
        return error_set(err, -EINVAL, "%s is no tag of %s", tag, name->name);
    *ret = tagged;
    return 0;
}

int e2b_name_of_existing(const char *text, E2bName *ret, Error *err)
{
    return e2b_name_parse(text, ret, err) < 0 ? -ENOENT : 0;
}

E2bName e2b_name_of_listing(const json_t *listing)
{
    E2bName name = {0};
    const char *native = json_text_or(listing, "name", "");
    (void)e2b_name_parse(native, &name, NULL);
    text_print(name.native, sizeof name.native, "%s", native);
    return name;
}

json_t *e2b_time_of_listing(const json_t *listing)
{
    uint64_t created = 0;
    (void)moment_parse(json_text_or(listing, "created", ""), &created);
    return moment_to_precise_json(created);
}

static int list_tags(Core *core, const Caller *caller, const char *name, json_t **ret, Error *err)
{
    AUTO_JSON json_t *all = NULL;
    int r = templates_list(core, caller, &all, err);
    if (r < 0)
        return r;
    *ret = json_array();
    for (size_t i = 0; i < json_array_size(all); i++)
        if (text_equal(e2b_name_of_listing(json_array_get(all, i)).name, name))
            json_array_append(*ret, json_array_get(all, i));
    return 0;
}

int e2b_template_listings(const Call *call, const char *name, json_t **ret, Error *err)
{
    return list_tags(call->core, &call->caller, name, ret, err);
}

/* A build whose tag has moved on is as good as ever while one of @listings has the very same files. */
static int find_superseded(Core *core, const Caller *caller, const E2bName *name, const json_t *listings,
                           json_t **ret, Error *err)
{
    AUTO_JSON json_t *build = NULL;
    int r = e2b_build_recall(core, caller->tenant, name->tag, &build, err);
    if (r < 0 && r != -ENOENT)
        return r;
    const bool is_ready =
        e2b_build_has_status(build, "ready") && text_equal(json_text_or(build, "templateID", ""), name->name);
    for (size_t i = 0; is_ready && i < json_array_size(listings); i++) {
        const json_t *listing = json_array_get(listings, i);
        if (!text_equal(json_text_or(listing, "digest", ""), json_text_or(build, "digest", "none")))
            continue;
        *ret = json_deep_copy(listing);
        json_object_set(*ret, "annex", json_object_get(build, "annex"));
        return 0;
    }
    return error_set(err, -ENOENT, "template '%s' has no tag '%s'", name->name, name->tag);
}

int e2b_template_find(Core *core, const Caller *caller, const E2bName *name, json_t **ret, Error *err)
{
    int r = templates_describe(core, caller, name->native, ret, err);
    if (r != -ENOENT)
        return r;
    AUTO_JSON json_t *listings = NULL;
    if ((r = list_tags(core, caller, name->name, &listings, err)) < 0)
        return r;
    for (size_t i = 0; i < json_array_size(listings); i++) {
        json_t *listing = json_array_get(listings, i);
        if (text_equal(e2b_name_of_listing(listing).tag, name->tag) ||
            text_equal(build_id_of_listing(listing).text, name->tag)) {
            *ret = json_incref(listing);
            return 0;
        }
    }
    if (json_array_size(listings) > 0)
        return find_superseded(core, caller, name, listings, ret, err);
    return error_set(err, -ENOENT, "template '%s' not found", name->name);
}

Uuid build_id_of_listing(const json_t *listing)
{
    Uuid id = uuid_of_texts(TEXTS(json_text_or(listing, "digest", "")));
    const char *own = json_text_or(json_object_get(listing, "annex"), "buildID", NULL);
    if (own)
        text_print(id.text, sizeof id.text, "%s", own);
    return id;
}

void e2b_template_apply_size(const json_t *annex, json_t *request)
{
    static const struct {
        const char *theirs, *ours;
        json_int_t unit;
    } sizes[] = {{"cpuCount", "cpus", 1}, {"memoryMB", "memory", MIB}, {"diskSizeMB", "disk", MIB}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const json_int_t count = json_integer_value(json_object_get(annex, sizes[i].theirs));
        if (count > 0 && !json_object_get(request, sizes[i].ours))
            json_object_set_new(request, sizes[i].ours, json_integer(count * sizes[i].unit));
    }
}

static int check_most(const json_t *body, const char *member, const json_t *annex, const char *most,
                      Error *err)
{
    const json_int_t limit = json_integer_value(json_object_get(annex, most));
    if (limit > 0 && json_integer_value(json_object_get(body, member)) > limit)
        return error_set(err, -EINVAL, "%s is more than the template's %s of %lld", member, most, limit);
    return 0;
}

static int use_own(Creation *creation, const E2bName *name, Error *err)
{
    const Call *call = creation->call;
    Id snapshot;
    int r = e2b_snapshot_find(call, name, &snapshot, err);
    if (r == 0)
        json_object_set_new(creation->request, "template", json_string(snapshot.text));
    if (r != -ENOENT)
        return r;

    AUTO_JSON json_t *listing = NULL;
    if ((r = e2b_template_find(call->core, &call->caller, name, &listing, err)) < 0)
        return r;
    const json_t *annex = json_object_get(listing, "annex");
    json_object_set(creation->request, "template", json_object_get(listing, "name"));
    e2b_template_apply_size(annex, creation->request);
    r = check_most(creation->body, "cpuCount", annex, "maxCpuCount", err);
    return r < 0 ? r : check_most(creation->body, "memoryMB", annex, "maxMemoryMB", err);
}

int e2b_create_template(Creation *creation, Error *err)
{
    const char *text = json_text_or(creation->body, "templateID", "");
    if (!text[0])
        return error_set(err, -EINVAL, "templateID must name a template");
    E2bName name;
    int r = e2b_name_of_existing(text, &name, err);
    if (r < 0)
        return r;
    if (template_is_stock(name.name) && text_equal(name.tag, E2B_DEFAULT_TAG))
        json_object_set_new(creation->request, "template", json_string(name.name));
    else if ((r = use_own(creation, &name, err)) < 0)
        return r;
    json_object_set_new(creation->annex, "templateID", json_string(name.name));
    if (!is_snapshot_id(name.name))
        json_object_set_new(creation->annex, "alias", json_string(name.name));
    return 0;
}

/* Named templates. Each is a document of the store that has all there is to know, and pins its layers. */
#include <time.h>

#include "base/thread.h"
#include "core/access/quota.h"
#include "core/cluster/cluster.h"
#include "core/cluster/template_share.h"
#include "core/template/template_state.h"
#include "image/reference.h"
#include "image/stock.h"
#include "store/postgres.h"
#include "vault/moment.h"

#define KIND "template"
#define DOCUMENT_VERSION 1
#define SNAPSHOT_PREFIX "snap-"

/* Counting for the quota and adding are one step. */
static pthread_mutex_t registering = PTHREAD_MUTEX_INITIALIZER;

static int read_stack(const json_t *document, Stack *ret, Error *err)
{
    const char *name = json_text_or(document, "name", "");
    if (json_integer_value(json_object_get(document, "version")) > DOCUMENT_VERSION)
        return error_set(err, -EIO, "the template %s was made by a later release of Cordon", name);
    if (stack_from_json(document, ret) < 0)
        return error_set(err, -EIO, "the record of the template %s is damaged", name);
    return 0;
}

static bool has_digest(const json_t *document, const TemplateName *name)
{
    const char *tag = text_after(json_text_or(document, "name", ""), name->name);
    const char *digest = text_after(json_text_or(document, "digest", ""), SHA256_PREFIX);
    return tag && tag[0] == ':' && digest && text_equal(digest, name->digest.hex);
}

/* Adds the documents that @text names to @found, or fails. */
static int find_documents(Core *core, const Caller *caller, const char *text, json_t *found, Error *err)
{
    AUTO_JSON json_t *stored = NULL;
    TemplateName name;
    int r = template_name_parse(text, &name, NULL) < 0 ? -ENOENT : 0;
    if (r == 0 && name.digest.hex[0]) {
        r = store_list_documents(core_store(core), KIND, caller->tenant, &stored, err);
        for (size_t i = 0; i < json_array_size(stored); i++)
            if (has_digest(json_array_get(stored, i), &name))
                json_array_append(found, json_array_get(stored, i));
    } else if (r == 0) {
        r = store_get_document(core_store(core), (DocumentKey){KIND, caller->tenant, name.tagged}, &stored,
                               err);
        json_array_append(found, stored);
    }
    if (r == -ENOENT || (r == 0 && json_array_size(found) == 0))
        return error_set(err, -ENOENT,
                         "there is no template named %.300s (see `cordon template ls`; the stock ones are "
                         "base, " INTERPRETER_TEMPLATE " and " DOCKER_TEMPLATE ")",
                         text);
    return r;
}

bool catalogue_has(Core *core, const Caller *caller, const char *name)
{
    AUTO_JSON json_t *found = json_array();
    return find_documents(core, caller, name, found, NULL) == 0;
}

int catalogue_find(Core *core, const Caller *caller, const char *name, const Progress *progress, Stack *ret,
                   Error *err)
{
    AUTO_JSON json_t *found = json_array();
    AUTO(stack_done) Stack stack = {0};
    Shelf *shelf = NULL;
    int r = find_documents(core, caller, name, found, err);
    if (r < 0 || (r = read_stack(json_array_get(found, 0), &stack, err)) < 0 ||
        (r = core_shelf(core, &shelf, err)) < 0)
        return r;
    r = in_cluster() ? layers_fetch(core, &stack, progress, err) : shelf_put(shelf, &stack, err);
    if (r < 0)
        return error_prefix(err, r, "the template %s", name);
    *ret = TAKE(stack);
    return 0;
}

/* The rows of the templates that are not in the bucket: those that came from a single machine. */
#define UNPUBLISHED                                                                                          \
    " FROM documents WHERE kind = '" KIND "' AND NOT EXISTS"                                                 \
    " (SELECT 1 FROM object_pins WHERE holder = '" KIND "/' || tenant || '/' || name)"

/* A worker can fetch the others again. */
static int list_irreplaceable(Core *core, json_t **ret, Error *err)
{
    if (!in_cluster())
        return store_list_documents(core_store(core), KIND, NULL, ret, err);
    *ret = json_array();
    const Sql sql = {"SELECT document" UNPUBLISHED, .flags = SQL_READS, .visit = sql_take_json,
                     .context = *ret};
    int r = postgres_run(core_store(core), &sql, err);
    return MIN(r, 0);
}

int catalogue_layers(Core *core, TextList *layers, Error *err)
{
    AUTO_JSON json_t *documents = NULL;
    int r = list_irreplaceable(core, &documents, err);
    for (size_t i = 0; r == 0 && i < json_array_size(documents); i++) {
        AUTO(stack_done) Stack stack = {0};
        r = read_stack(json_array_get(documents, i), &stack, err);
        for (size_t j = 0; j < stack.count; j++)
            text_list_add(layers, stack.layers[j].hex);
    }
    return r;
}

static int admit(Core *core, const Caller *caller, const char *text, TemplateName *ret, Error *err)
{
    int r = template_name_parse(text, ret, err);
    if (r < 0)
        return r;
    if (ret->digest.hex[0])
        return error_set(err, -EINVAL, "a new template is named NAME or NAME:TAG, with no digest");
    if (template_is_stock(ret->name))
        return error_set(err, -EINVAL, "%s is a stock template: choose another name", ret->name);
    if (text_after(ret->name, SNAPSHOT_PREFIX))
        return error_set(err, -EINVAL, "names that start with " SNAPSHOT_PREFIX " are for snapshots");

    AUTO_JSON json_t *documents = NULL;
    r = store_list_documents(core_store(core), KIND, caller->tenant, &documents, err);
    for (size_t i = 0; i < json_array_size(documents); i++)
        if (text_equal(json_text_or(json_array_get(documents, i), "name", ""), ret->tagged))
            return 0;
    return r < 0 ? r : quota_check(core, caller->tenant, QUOTA_TEMPLATES, json_array_size(documents), 1, err);
}

int templates_check_name(Core *core, const Caller *caller, const char *name, Error *err)
{
    return admit(core, caller, name, &(TemplateName){0}, err);
}

static json_t *describe_stack(const Shelf *shelf, const Stack *stack)
{
    uint64_t size = 0;
    for (size_t i = 0; i < stack->count; i++)
        size += shelf_layer_size(shelf, &stack->layers[i]);
    json_t *description = stack_to_json(stack);
    json_object_set_new(description, "digest", json_sprintf(SHA256_PREFIX "%s", stack->digest.hex));
    json_object_set_new(description, "size", json_integer((json_int_t)size));
    return description;
}

int templates_describe_resolved(Core *core, const ResolvedTemplate *template, json_t **ret, Error *err)
{
    AUTO(stack_done) Stack stack = {0};
    Shelf *shelf = NULL;
    int r = core_shelf(core, &shelf, err);
    if (r < 0 || (r = stack_from_resolved(template, &stack, err)) < 0)
        return r;
    *ret = describe_stack(shelf, &stack);
    return 0;
}

static json_t *as_listed(json_t *document)
{
    const json_int_t created = json_integer_value(json_object_get(document, "created"));
    json_object_set_new(document, "created", moment_to_json(1000 * (uint64_t)created));
    json_object_del(document, "version");
    return document;
}

static int store_template(Core *core, const Caller *caller, const char *text, json_t *document, Error *err)
{
    HOLD(&registering);
    TemplateName name;
    int r = admit(core, caller, text, &name, err);
    if (r < 0)
        return r;
    json_object_set_new(document, "version", json_integer(DOCUMENT_VERSION));
    json_object_set_new(document, "name", json_string(name.tagged));
    json_object_set_new(document, "created", json_integer(time(NULL)));
    return store_put_document(core_store(core), (DocumentKey){KIND, caller->tenant, name.tagged}, document,
                              true, err);
}

/* In a cluster, a name and the pins on its layers change in one transaction. */
typedef struct Change {
    Core *core;
    const Caller *caller;
    const char *name;
    json_t *document; /* NULL to remove it */
    ObjectRef layers[STACK_LAYER_LIMIT];
    size_t count;
} Change;

static char *holder_of(const char *tenant, const char *name)
{
    return text_format(KIND "/%s/%s", tenant, name);
}

static int lock_templates(Store *store, const char *tenant, Error *err)
{
    AUTO_FREE char *lock = text_format("templates/%s", tenant);
    return postgres_lock(store, lock, err);
}

static int apply_change(void *context, Error *err)
{
    const Change *change = context;
    Core *core = change->core;
    const char *tenant = change->caller->tenant;
    Objects *objects = NULL;
    int r = core_objects(core, &objects, err);
    if (r < 0 || (r = lock_templates(core_store(core), tenant, err)) < 0)
        return r;
    r = change->document
            ? store_template(core, change->caller, change->name, change->document, err)
            : store_remove_document(core_store(core), (DocumentKey){KIND, tenant, change->name}, err);
    AUTO_FREE char *holder = holder_of(tenant, json_text_or(change->document, "name", change->name));
    if (r == 0)
        r = objects_unpin(objects, holder, NULL, err);
    return r < 0 ? r : pin_all(core, holder, change->layers, change->count, err);
}

static int share_template(Core *core, const Caller *caller, const char *name, const Stack *stack,
                          json_t *document, Error *err)
{
    Change change = {
        .core = core, .caller = caller, .name = name, .document = document, .count = stack->count};
    int r = layers_publish(core, stack, 0, NULL, change.layers, err);
    return r < 0 ? r : postgres_transact(core_store(core), 0, apply_change, &change, err);
}

/* Pins its layers, unless it has been replaced meanwhile. */
static int adopt_imported(void *context, Error *err)
{
    const Change *change = context;
    Store *store = core_store(change->core);
    const DocumentKey key = {KIND, change->caller->tenant, change->name};
    AUTO_FREE char *holder = holder_of(key.tenant, key.name);
    AUTO_JSON json_t *stored = NULL;
    int r = lock_templates(store, key.tenant, err);
    if (r < 0 || (r = store_get_document(store, key, &stored, err)) < 0 ||
        !json_equal(stored, change->document))
        return r == -ENOENT ? 0 : r;
    return pin_all(change->core, holder, change->layers, change->count, err);
}

static int publish_imported(void *core, const SqlRow *row, Error *err)
{
    AUTO_JSON json_t *document = sql_json(row, 2);
    AUTO(stack_done) Stack stack = {0};
    Shelf *shelf = NULL;
    int r = core_shelf(core, &shelf, err);
    if (r < 0 || read_stack(document, &stack, NULL) < 0 || shelf_put(shelf, &stack, NULL) < 0)
        return r;
    const Caller caller = {.tenant = sql_text(row, 0)};
    Change change = {.core = core,
                     .caller = &caller,
                     .name = sql_text(row, 1),
                     .document = document,
                     .count = stack.count};
    r = layers_publish(core, &stack, 0, NULL, change.layers, err);
    return r < 0 ? r : postgres_transact(core_store(core), 0, adopt_imported, &change, err);
}

int catalogue_publish_imported(Core *core, Error *err)
{
    int r = postgres_run(core_store(core),
                         &(Sql){"SELECT tenant, name, document" UNPUBLISHED, .flags = SQL_READS,
                                .visit = publish_imported, .context = core},
                         err);
    return MIN(r, 0);
}

int templates_register(Core *core, const Caller *caller, const char *name, const ResolvedTemplate *template,
                       const char *source, json_t **ret, Error *err)
{
    return templates_register_annexed(core, caller, name, template, source, NULL, ret, err);
}

int templates_register_annexed(Core *core, const Caller *caller, const char *name,
                               const ResolvedTemplate *template, const char *source, const json_t *annex,
                               json_t **ret, Error *err)
{
    AUTO(stack_done) Stack stack = {0};
    Shelf *shelf = NULL;
    int r = core_shelf(core, &shelf, err);
    if (r < 0 || (r = stack_from_resolved(template, &stack, err)) < 0 ||
        (r = shelf_put(shelf, &stack, err)) < 0 ||
        (!in_cluster() && (r = shelf_adopt(shelf, &stack, err)) < 0))
        return r;
    AUTO_JSON json_t *document = describe_stack(shelf, &stack);
    json_object_set_new(document, "source", json_string(source) ?: json_string(""));
    if (annex)
        json_object_set_new(document, "annex", json_deep_copy(annex));
    r = in_cluster() ? share_template(core, caller, name, &stack, document, err)
                     : store_template(core, caller, name, document, err);
    if (r < 0)
        return r;
    holdings_add(name, template);
    image_cache_trim(core);
    *ret = as_listed(TAKE(document));
    return 0;
}

int templates_list(Core *core, const Caller *caller, json_t **ret, Error *err)
{
    int r = store_list_documents(core_store(core), KIND, caller->tenant, ret, err);
    for (size_t i = 0; r == 0 && i < json_array_size(*ret); i++)
        as_listed(json_array_get(*ret, i));
    return r;
}

int templates_describe(Core *core, const Caller *caller, const char *name, json_t **ret, Error *err)
{
    AUTO_JSON json_t *found = json_array();
    int r = find_documents(core, caller, name, found, err);
    if (r == 0)
        *ret = as_listed(json_incref(json_array_get(found, 0)));
    return r;
}

int templates_remove(Core *core, const Caller *caller, const char *name, Error *err)
{
    if (template_is_stock(name))
        return error_set(err, -EINVAL, "%s is a stock template, and cannot be removed", name);
    AUTO_JSON json_t *found = json_array();
    int r = find_documents(core, caller, name, found, err);
    for (size_t i = 0; r == 0 && i < json_array_size(found); i++) {
        const DocumentKey key = {KIND, caller->tenant, json_text_or(json_array_get(found, i), "name", "")};
        Change removal = {.core = core, .caller = caller, .name = key.name};
        r = in_cluster() ? postgres_transact(core_store(core), 0, apply_change, &removal, err)
                         : store_remove_document(core_store(core), key, err);
    }
    if (r == 0 && !in_cluster())
        image_cache_trim(core);
    return r;
}

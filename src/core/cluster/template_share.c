/* A worker's object store and its collector; the images that workers share; and what this one holds. */
#include "core/cluster/template_share.h"

#include <semaphore.h>
#include <time.h>

#include "base/log.h"
#include "base/thread.h"
#include "core/cluster/cluster.h"
#include "core/template/template_state.h"
#include "vault/moment.h"

#define IMAGE_KIND "image"
#define IMAGE_VERSION 1
#define DAY_SECONDS ((uint64_t)24 * 3600)
#define IMAGE_SECONDS (7 * DAY_SECONDS)
#define COLLECT_SECONDS 300
#define COLLECT_CHANNEL "collect_objects"
#define HOLDING_LIMIT 256

int core_objects(Core *core, Objects **ret, Error *err)
{
    /* A process has one core. */
    static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
    static Objects *objects;
    HOLD(&opening);
    int r = objects ? 0 : objects_open(core_store(core), cluster_settings()->objects, &objects, err);
    *ret = objects;
    return r < 0 ? -EIO : 0;
}

static sem_t collection_asked;

static void ask_for_collection(UNUSED void *context, const char *payload)
{
    if (payload)
        sem_post(&collection_asked);
}

static void *collect(void *core)
{
    for (;;) {
        Error err = {0};
        if (catalogue_publish_imported(core, &err) < 0)
            log_line("publish the templates that were imported: %s", err.message);
        struct timespec deadline;
        (void)clock_gettime(CLOCK_MONOTONIC, &deadline);
        deadline.tv_sec += COLLECT_SECONDS;
        (void)sem_clockwait(&collection_asked, CLOCK_MONOTONIC, &deadline);
        Objects *objects = NULL;
        if (core_objects(core, &objects, &err) < 0 ||
            store_expire_documents(core_store(core), IMAGE_KIND, moment_now(), &err) < 0 ||
            objects_collect(objects, &err) < 0 || objects_unpin_abandoned(objects, &err) < 0)
            log_line("collect the object store's garbage: %s", err.message);
    }
    return NULL;
}

int core_objects_begin(Core *core, Error *err)
{
    if (!cluster_is_worker())
        return 0;
    Objects *objects = NULL;
    int r = core_objects(core, &objects, err);
    if (r < 0 || (r = objects_check_settings(err)) < 0)
        return r;
    r = sem_init(&collection_asked, 0, 0) < 0 ? last_error() : thread_start(collect, core);
    if (r < 0)
        return error_errno(err, r, "start the object store's collector");
    store_listen(core_store(core), COLLECT_CHANNEL, ask_for_collection, NULL);
    return 0;
}

/* An image that has no name has no pins either. Its layers stay a day longer than its document. */
int shared_image_remember(Core *core, const Sha256 *key, const Stack *stack, const Progress *progress,
                          Error *err)
{
    ObjectRef refs[STACK_LAYER_LIMIT];
    AUTO_JSON json_t *document = stack_to_json(stack);
    json_object_set_new(document, "version", json_integer(IMAGE_VERSION));
    const uint64_t expires_ms = moment_now() + IMAGE_SECONDS * 1000;
    json_object_set_new(document, "expires_ms", json_integer((json_int_t)expires_ms));
    int r = layers_publish(core, stack, IMAGE_SECONDS + DAY_SECONDS, progress, refs, err);
    return r < 0 ? r
                 : store_put_document(core_store(core), (DocumentKey){IMAGE_KIND, "", key->hex}, document,
                                      true, err);
}

int shared_image_recall(Core *core, const Sha256 *key, const Progress *progress, Stack *ret, Error *err)
{
    AUTO_JSON json_t *document = NULL;
    AUTO(stack_done) Stack stack = {0};
    int r = store_get_document(core_store(core), (DocumentKey){IMAGE_KIND, "", key->hex}, &document, err);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    if (json_integer_value(json_object_get(document, "version")) != IMAGE_VERSION ||
        stack_from_json(document, &stack) < 0)
        return 0;
    /* What has gone or is damaged is pulled or uploaded again, which repairs it. */
    r = layers_fetch(core, &stack, progress, err);
    if (r == -EBADMSG && err)
        log_line("%s", err->message);
    if (r < 0)
        return r == -ESTALE || r == -EBADMSG ? 0 : r;
    const uint64_t expires_ms = (uint64_t)json_integer_value(json_object_get(document, "expires_ms"));
    if (expires_ms < moment_now() + (IMAGE_SECONDS - DAY_SECONDS) * 1000 &&
        (r = shared_image_remember(core, key, &stack, progress, err)) < 0)
        return r;
    *ret = TAKE(stack);
    return 1;
}

static pthread_mutex_t holding = PTHREAD_MUTEX_INITIALIZER;
static json_t
    *holdings; /* the path of each one's top layer, which is evicted first; the oldest comes first */

static void drop_holding(const char *name)
{
    cluster_note_holding(name, false);
    json_object_del(holdings, name);
}

void holdings_add(const char *name, const ResolvedTemplate *template)
{
    if (!cluster_is_worker() || template->layers.count == 0)
        return;
    HOLD(&holding);
    holdings = holdings ?: json_object();
    if (!json_object_get(holdings, name))
        cluster_note_holding(name, true);
    json_object_del(holdings, name);
    json_object_set_new(holdings, name, json_string(template->layers.items[template->layers.count - 1]));
    if (json_object_size(holdings) > HOLDING_LIMIT)
        drop_holding(json_object_iter_key(json_object_iter(holdings)));
}

void holdings_review(void)
{
    HOLD(&holding);
    const char *name = NULL;
    json_t *path = NULL;
    void *next = NULL;
    json_object_foreach_safe(holdings, next, name, path) if (access(json_string_value(path), F_OK) < 0)
        drop_holding(name);
}

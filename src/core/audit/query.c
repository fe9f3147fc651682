#include "core/audit/query.h"

#include <sys/eventfd.h>

#include "base/directory.h"
#include "base/fd.h"
#include "base/memory.h"
#include "core/audit/journal.h"
#include "core/audit/trail.h"
#include "core/cluster/cluster.h"
#include "core/cluster/evidence.h"
#include "core/state.h"

struct Query {
    ListNode node;
    const char *tenant;
    char *directory;
    QueryTerms *terms;
    Merge *records;
    Merge *roster; /* NULL unless labels are asked for */
    TextList named;
    bool has_run;
    int changes;
    json_t *grown; /* the ids of spools, as keys; under the followers' lock */

    /* On an API server, whose spools are the shared ones. @changes is then a watch of the journal, which
     * the caller drains. */
    SharedSpools shared;
    uint64_t cursor;
};

static pthread_mutex_t followers_lock = PTHREAD_MUTEX_INITIALIZER;
static List followers;

void query_terms_done(QueryTerms *terms)
{
    text_list_done(&terms->sandboxes);
    roster_done(&terms->roster);
    record_filter_done(&terms->filter);
}

static void tell_followers(UNUSED void *context, const JournalExtent *extent)
{
    HOLD(&followers_lock);
    LIST_FOR_EACH (node, &followers) {
        Query *query = CONTAINER_OF(node, Query, node);
        if (!text_equal(query->tenant, extent->tenant))
            continue;
        json_object_set_new(query->grown, extent->sandbox, json_true());
        (void)eventfd_write(query->changes, 1);
    }
}

static int follow(Core *core, Query *query, Error *err)
{
    static pthread_mutex_t subscription_lock = PTHREAD_MUTEX_INITIALIZER;
    static bool is_subscribed;
    if (query->shared.core) {
        query->changes = journal_watch(core, err);
        return MIN(query->changes, 0);
    }
    query->changes = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (query->changes < 0)
        return error_system(err, "make an eventfd");
    {
        HOLD(&subscription_lock);
        if (!is_subscribed)
            journal_subscribe(core, tell_followers, NULL);
        is_subscribed = true;
    }
    HOLD(&followers_lock);
    query->grown = json_object();
    list_append(&followers, &query->node);
    return 0;
}

static bool wants_all(const Query *query)
{
    return query->named.count == 0 && !query->roster;
}

static int include_all(const Query *query, Merge *merge, bool (*is_wanted)(const char *id), Error *err)
{
    AUTO(closedir_pointer) DIR *directory = opendir(query->directory);
    if (!directory)
        return errno == ENOENT ? 0 : error_system(err, "open %s", query->directory);
    int r = 0;
    for (const struct dirent *entry; r == 0 && (entry = readdir(directory));) {
        AUTO_FREE char *id = text_copy_part(entry->d_name, strcspn(entry->d_name, "."));
        if (is_wanted(id) && text_equal(entry->d_name + strlen(id), ".jsonl"))
            r = merge_include(merge, id, err);
    }
    return r;
}

static int include_if_labelled(void *context, Reader record, Error *err)
{
    Query *query = context;
    AUTO_FREE char *id = roster_take(&query->terms->roster, record);
    return id && is_sandbox_id(id) ? merge_include(query->records, id, err) : 0;
}

static int include_volumes(const Query *query, Merge *merge, const char *series,
                           bool (*is_volume)(const char *id), Error *err)
{
    AUTO(text_list_done) TextList shared = {0};
    int r = query->shared.core
                ? evidence_list_volumes(query->shared.core, query->tenant, series, &shared, err)
                : include_all(query, merge, is_volume, err);
    for (size_t i = 0; r == 0 && i < shared.count; i++)
        r = merge_include(merge, shared.items[i], err);
    return r;
}

static int include_labelled(Query *query, Error *err)
{
    const int r = include_volumes(query, query->roster, TRAIL_ROSTER, journal_is_roster, err);
    return r < 0 ? r : merge_run(query->roster, include_if_labelled, query, err);
}

static bool is_wanted(const Query *query, const char *id)
{
    if (query->terms->of_server && trail_is_host_volume(id))
        return true;
    return wants_all(query) ? is_sandbox_id(id) : merge_includes(query->records, id);
}

static int include_if_wanted(void *context, const char *id, SpoolMeasure measure)
{
    Query *query = context;
    if (is_wanted(query, id))
        merge_include_measured(query->records, id, measure);
    return 0;
}

static int include_shipped(Query *query, Error *err)
{
    const bool lists = wants_all(query) || (query->roster && query->has_run);
    int r = evidence_each_spool(&query->shared, query->terms->filter.since_ms, &query->cursor,
                                lists ? include_if_wanted : NULL, query, err);
    if (r == 0 && query->roster)
        r = include_labelled(query, err);
    if (r == 0 && query->terms->of_server)
        r = include_volumes(query, query->records, TRAIL_HOST, trail_is_host_volume, err);
    for (size_t i = 0; r == 0 && i < query->named.count; i++)
        r = merge_include(query->records, query->named.items[i], err);
    return r;
}

static int include_first(Query *query, Error *err)
{
    if (query->shared.core)
        return include_shipped(query, err);
    int r = wants_all(query) ? include_all(query, query->records, is_sandbox_id, err)
            : query->roster  ? include_labelled(query, err)
                             : 0;
    if (r == 0 && query->terms->of_server)
        r = include_volumes(query, query->records, TRAIL_HOST, trail_is_host_volume, err);
    for (size_t i = 0; r == 0 && i < query->named.count; i++)
        r = merge_include(query->records, query->named.items[i], err);
    return r;
}

static json_t *take_grown(Query *query)
{
    HOLD(&followers_lock);
    (void)eventfd_read(query->changes, &(eventfd_t){0});
    json_t *grown = query->grown;
    query->grown = json_object();
    return grown;
}

static int include_grown(Query *query, Error *err)
{
    if (query->shared.core)
        return include_shipped(query, err);
    AUTO_JSON json_t *grown = take_grown(query);
    const char *id = NULL;
    UNUSED const json_t *value = NULL;
    int r = 0;
    json_object_foreach (grown, id, value)
        if (r == 0 && query->roster && journal_is_roster(id))
            r = merge_include(query->roster, id, err)
                    ?: merge_run(query->roster, include_if_labelled, query, err);
    for (size_t i = 0; r == 0 && i < query->named.count; i++)
        r = merge_include(query->records, query->named.items[i], err);
    json_object_foreach (grown, id, value)
        if (r == 0 && is_wanted(query, id))
            r = merge_include(query->records, id, err);
    return r;
}

static int find_named(Core *core, const Caller *caller, Query *query, Error *err)
{
    const TextList *names = &query->terms->sandboxes;
    if (query->terms->of_server)
        text_list_add(&query->named, TRAIL_HOST);
    for (size_t i = 0; i < names->count; i++) {
        AUTO_FREE char *id = NULL;
        int r = trail_identify(core, caller, names->items[i], &id, err);
        if (r < 0)
            return r;
        text_list_add(&query->named, id);
    }
    const bool is_of_one = names->count == 1 && !query->roster;
    int r = query->shared.core
                ? evidence_gather(core, query->tenant, is_of_one ? query->named.items[0] : NULL, NULL, err)
                : 0;
    for (size_t i = 0; r == 0 && i < names->count; i++)
        r = trail_check_known(core, caller, query->named.items[i], err);
    return r;
}

static Merge *open_spools(Query *query, const RecordFilter *filter)
{
    return query->shared.core ? merge_new_on(evidence_shelf(&query->shared), filter)
                              : merge_new(query->directory, filter);
}

int query_new(Core *core, const Caller *caller, QueryTerms *terms, Query **ret, Error *err)
{
    static const RecordFilter everything;
    if (terms->of_server && caller->role < ROLE_OPERATOR)
        return error_set(err, -EPERM, "only an operator may read the records of the server");
    if (terms->of_server && (terms->sandboxes.count > 0 || terms->roster.labels.count > 0))
        return error_set(err, -EINVAL, "the records of the server have no sandbox or label");
    if (terms->follows && terms->filter.until_ms)
        return error_set(err, -EINVAL, "'follow' and 'until' exclude each other");

    AUTO(query_free_pointer) Query *query = NEW(Query);
    *query =
        (Query){.tenant = terms->of_server ? TENANT_DEFAULT : caller->tenant, .terms = terms, .changes = -1};
    query->directory = trail_directory(core, query->tenant);
    query->shared = (SharedSpools){cluster_is_api() ? core : NULL, query->tenant};
    query->records = open_spools(query, &terms->filter);
    query->roster = terms->roster.labels.count > 0 ? open_spools(query, &everything) : NULL;
    int r = find_named(core, caller, query, err);
    /* Before the spools are measured, so that nothing falls between. */
    if (r == 0 && terms->follows)
        r = follow(core, query, err);
    if (r == 0)
        r = include_first(query, err);
    if (r == 0)
        *ret = TAKE(query);
    return r;
}

void query_free(Query *query)
{
    if (!query)
        return;
    if (query->changes >= 0 && query->shared.core) {
        journal_unwatch(query->shared.core, fd_take(&query->changes));
    } else if (query->changes >= 0) {
        HOLD(&followers_lock);
        list_remove(&query->node);
    }
    json_decref(query->grown);
    fd_close(&query->changes);
    merge_free(query->records);
    merge_free(query->roster);
    text_list_done(&query->named);
    free(query->directory);
    free(query);
}

int query_run(Query *query, MergeVisit visit, void *context, Error *err)
{
    const QueryTerms *terms = query->terms;
    int r = 0;
    if (query->has_run)
        r = include_grown(query, err);
    else if (terms->tail != QUERY_ALL || terms->filter.since_ms)
        r = merge_keep_last(query->records, terms->tail, visit, context, err);
    query->has_run = true;
    return r < 0 ? r : merge_run(query->records, visit, context, err);
}

int query_changes(const Query *query)
{
    return query->changes;
}

const char *query_first_id(const Query *query)
{
    return query->named.items[0];
}

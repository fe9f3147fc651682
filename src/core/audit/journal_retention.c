/* Removing old spools and segments. Each removal is in a signed entry first, which tells it from a deletion.
 */
#include <sys/file.h>
#include <sys/stat.h>

#include "audit/spool.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/memory.h"
#include "core/audit/journal_state.h"
#include "core/audit/trail.h"
#include "core/cluster/cluster.h"
#include "core/sandbox/history.h"
#include "core/state.h"

#define SETTINGS ((DocumentKey){"audit", TENANT_DEFAULT, "retention"})
#define SWEEP_INTERVAL_MS ((uint64_t)3600 * 1000)
/* When `audit verify` has the lock. */
#define POSTPONEMENT_MS 5000
/* Room for each spool's carry several times over, so that retiring a segment always gains some. */
#define JOURNAL_SIZE_FOR_SPOOL (2 * KIB)

int journal_load_retention(Journal *journal, Error *err)
{
    AUTO_JSON json_t *document = NULL;
    int r = store_get_document(journal->core->store, SETTINGS, &document, err);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    json_int_t version = 0;
    json_int_t keep_ms = 0;
    json_int_t size = 0;
    if (json_unpack(document, "{s:I,s:I,s:I}", "version", &version, "keep_ms", &keep_ms, "size", &size) < 0 ||
        version != 1 || keep_ms < RETENTION_LEAST_KEEP_MS || size < (json_int_t)RETENTION_LEAST_SIZE)
        return error_set(err, -EBADMSG, "the audit log's retention is damaged, or from a later version");
    HOLD(&journal->lock);
    journal->retention = (Retention){(uint64_t)keep_ms, (uint64_t)size};
    return 0;
}

int journal_current_retention(Journal *journal, Retention *ret, Error *err)
{
    pthread_mutex_lock(&journal->lock);
    const bool may_sweep = journal->may_sweep;
    pthread_mutex_unlock(&journal->lock);
    const int r = may_sweep ? journal_load_retention(journal, err) : 0;
    HOLD(&journal->lock);
    *ret = journal->retention;
    return r < 0 ? r : may_sweep;
}

static int store_retention(Core *core, Retention retention, Error *err)
{
    AUTO_JSON json_t *document = json_pack("{s:i,s:I,s:I}", "version", 1, "keep_ms",
                                           (json_int_t)retention.keep_ms, "size", (json_int_t)retention.size);
    return store_put_document(core->store, SETTINGS, document, true, err);
}

int journal_set_retention(Core *core, uint64_t keep_ms, uint64_t size, Error *err)
{
    Journal *journal = core->journal;
    const Retention retention = {keep_ms ?: journal->retention.keep_ms, size ?: journal->retention.size};
    if (memcmp(&retention, &journal->retention, sizeof retention) != 0) {
        const int r = store_retention(core, retention, err);
        if (r < 0)
            return r;
        AUTO_FREE char *reason =
            text_format("audit records are kept for %s, within %s", duration_text(retention.keep_ms).text,
                        size_text(retention.size).text);
        trail_note(core, TENANT_DEFAULT, TRAIL_HOST,
                   (AuditRecord){.event = AUDIT_POLICY, .action = "retention", .reason = reason}, NULL);
    }
    HOLD(&journal->lock);
    journal->retention = retention;
    journal->may_sweep = true;
    return 0;
}

uint64_t journal_keep_ms(Core *core)
{
    HOLD(&core->journal->lock);
    return core->journal->retention.keep_ms;
}

static void set_brake(const Journal *journal, const Track *track, bool is_on)
{
    AUTO_FREE char *path = spool_path(track->tenant, track->sandbox);
    struct stat status;
    if (fstatat(journal->audit, path, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode) &&
        is_on != ((status.st_mode & SPOOL_BRAKE) != 0) &&
        fchmodat(journal->audit, path, (status.st_mode ^ SPOOL_BRAKE) & ALLPERMS, 0) < 0)
        log_line("cannot change the brake on audit/%s: %s", path, strerror(errno));
}

static bool must_stay(const Journal *journal, Retention retention, const Trail *trail)
{
    const Track *track = &trail->track;
    if (trail->open.list || track->seq > journal->shipped)
        return true;
    /* Never for size, or any tenant could push out the record of a key. */
    if (trail_is_host_volume(track->sandbox))
        return moment_now() < track->written_ms + retention.keep_ms;
    if (!journal_is_roster(track->sandbox))
        return !is_sandbox_id(track->sandbox);
    /* A younger one could not go anyway, and is not read. */
    return in_cluster() || moment_now() < track->written_ms + MIN(retention.keep_ms, RETENTION_DAY_MS) ||
           !journal_roster_is_spent(journal, track);
}

static int prune_spools(Journal *journal, Retention retention, bool may_remove, Error *err)
{
    AUTO_FREE Holding *holdings = memory_new(journal->trails.all.count + 1, sizeof(Holding));
    size_t count = 0;
    LIST_FOR_EACH (node, &journal->trails.all) {
        Trail *trail = CONTAINER_OF(node, Trail, track.node);
        const bool is_needed = must_stay(journal, retention, trail);
        holdings[count++] = (Holding){.spool = trail,
                                      .tenant = trail->track.tenant,
                                      .size = trail->track.length,
                                      .written_ms = trail->track.written_ms,
                                      .is_needed = is_needed,
                                      .fate = trail->is_discarded && !is_needed ? "unused" : NULL};
    }
    retention_judge(retention, moment_now(), holdings, count);
    int r = 0;
    bool has_pruned = false;
    for (const Holding *holding = holdings; holding < holdings + count; holding++) {
        Trail *trail = holding->spool;
        if (trail->open.list)
            set_brake(journal, &trail->track, holding->is_over_size && holding->size > SPOOL_BRAKE_DISTANCE);
        if (!holding->fate || !may_remove || r < 0)
            continue;
        has_pruned |= !trail->is_discarded;
        ChainEntry entry = {.kind = CHAIN_PRUNE, .length = holding->size, .digest = trail->track.digest};
        (void)text_print(entry.reason, sizeof entry.reason, "%s", holding->fate);
        r = journal_stage(journal, trail, entry, (Reader){0}, err);
    }
    if (r == 0)
        r = journal_commit(journal, err);
    if (r == 0 && has_pruned)
        history_trim(journal->core);
    return r;
}

/* Returns the number of the first entry that is to be kept. */
static uint64_t choose_first(const Journal *journal, Retention retention, const Segments *segments)
{
    const uint64_t room = MAX(retention.size / 10, journal->trails.all.count * JOURNAL_SIZE_FOR_SPOOL);
    const uint64_t now = moment_now();
    uint64_t total = 0;
    for (size_t i = segments->count; i-- > 0;) {
        struct stat status;
        if (fstatat(journal->audit, segment_path(segments->firsts[i]).text, &status, 0) < 0)
            return 0;
        total += (uint64_t)status.st_size;
        const uint64_t written_ms = (uint64_t)status.st_mtim.tv_sec * 1000 + 999;
        if (i + 1 < segments->count && (total > room || now >= written_ms + retention.keep_ms))
            return segments->firsts[i + 1];
    }
    return 0;
}

static int retire_segments(Journal *journal, Retention retention, Error *err)
{
    AUTO(segments_done) Segments segments = {0};
    int r = segments_list(journal->audit, &segments, err);
    const uint64_t first = r < 0 ? 0 : choose_first(journal, retention, &segments);
    if (first == 0 || first - 1 > journal->shipped)
        return r;
    /* Or the damage would be gone, and what it touched be signed anew. */
    LIST_FOR_EACH (node, &journal->trails.all)
        if (CONTAINER_OF(node, Trail, track.node)->is_doubtful)
            return 0;
    LIST_FOR_EACH (node, &journal->trails.all) {
        Trail *trail = CONTAINER_OF(node, Trail, track.node);
        const Track *track = &trail->track;
        const ChainEntry carry = {.kind = CHAIN_CARRY,
                                  .length = track->length,
                                  .digest = track->digest,
                                  .written_ms = track->written_ms};
        if (track->seq > 0 && track->seq < first &&
            (r = journal_stage(journal, trail, carry, (Reader){0}, err)) < 0)
            return r;
    }
    const ChainEntry retire = {.kind = CHAIN_RETIRE, .first = first};
    r = journal_stage(journal, NULL, retire, (Reader){0}, err) ?: journal_commit(journal, err);
    for (size_t i = 0; r == 0 && segments.firsts[i] < first; i++)
        if (unlinkat(journal->audit, segment_path(segments.firsts[i]).text, 0) < 0)
            r = error_system(err, "remove audit/%s", segment_path(segments.firsts[i]).text);
    return r;
}

int journal_sweep(Journal *journal, Error *err)
{
    pthread_mutex_lock(&journal->lock);
    const Retention retention = journal->retention;
    const bool may_sweep = journal->may_sweep;
    pthread_mutex_unlock(&journal->lock);
    const uint64_t now = clock_now_ms();
    if (!may_sweep || (now < journal->sweep_due_ms && journal->unswept_bytes < retention.size / 100))
        return 0;
    journal->unswept_bytes = 0;
    AUTO_CLOSE int lock = journal_lock(journal->audit, LOCK_EX | LOCK_NB);
    const bool may_remove = lock != -EWOULDBLOCK;
    int r = prune_spools(journal, retention, may_remove, err);
    if (r == 0 && may_remove)
        r = retire_segments(journal, retention, err);
    journal->sweep_due_ms =
        now + MIN(retention.keep_ms / 2, r == 0 && may_remove ? SWEEP_INTERVAL_MS : POSTPONEMENT_MS);
    return r;
}

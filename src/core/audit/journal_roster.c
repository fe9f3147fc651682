/*
 * A tenant's roster of labels is kept in volumes, each a spool with a span of time's records. So one can be
 * pruned whole, as any spool is, once the sandboxes that it names have been; and nothing is ever rewritten.
 */
#include <fcntl.h>
#include <inttypes.h>

#include "base/fd.h"
#include "base/json.h"
#include "core/audit/journal_state.h"
#include "core/audit/trail.h"
#include "core/state.h"

#define READ_SIZE (16 * KIB)

bool journal_is_roster(const char *id)
{
    return text_equal(id, TRAIL_ROSTER) || text_after(id, TRAIL_ROSTER "-");
}

char *journal_current_volume(Core *core, const char *series)
{
    const uint64_t span = MAX(MIN(journal_keep_ms(core) / 10, RETENTION_DAY_MS) / 1000, 1);
    return text_format("%s-%" PRIu64, series, moment_now() / 1000 / span * span);
}

void journal_list_rosters(Core *core, const char *tenant, TextList *ids)
{
    Journal *journal = core->journal;
    HOLD(&journal->lock);
    LIST_FOR_EACH (node, &journal->trails.all) {
        const Track *track = CONTAINER_OF(node, Track, node);
        if (journal_is_roster(track->sandbox) && text_equal(track->tenant, tenant))
            text_list_add(ids, track->sandbox);
    }
}

static bool names_a_spool(const Journal *journal, const char *tenant, Reader lines)
{
    for (const uint8_t *end; (end = memchr(lines.next, '\n', lines.left));) {
        const Reader line = reader_part(&lines, (size_t)(end - lines.next) + 1);
        AUTO_JSON json_t *record = json_loadb((const char *)line.next, line.left, 0, NULL);
        if (tracks_find(&journal->trails, tenant, json_text_or(record, "of", "")))
            return true;
    }
    return false;
}

/* One that was altered stays, or taking a sandbox out of it would get that signed as a pruning. */
bool journal_roster_is_spent(const Journal *journal, const Track *roster)
{
    AUTO_FREE char *path = spool_path(roster->tenant, roster->sandbox);
    uint64_t size = 0;
    AUTO_CLOSE int fd = evidence_open(journal->audit, path, O_RDONLY, &size);
    if (fd < 0 || size != roster->length)
        return false;
    AUTO(line_source_done) LineSource source = line_source(fd, 0, size);
    ChainHash digest = {0};
    for (Reader lines; line_source_next(&source, READ_SIZE, &lines) > 0;) {
        if (names_a_spool(journal, roster->tenant, lines))
            return false;
        (void)chain_digest_records(&digest, &lines);
    }
    return chain_hash_equal(&digest, &roster->digest);
}

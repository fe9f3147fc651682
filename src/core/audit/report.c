#include "core/audit/report.h"

#include <inttypes.h>

#include "audit/proof.h"
#include "base/units.h"
#include "core/audit/journal.h"
#include "core/audit/trail.h"
#include "core/cluster/cluster.h"
#include "core/cluster/evidence.h"
#include "core/sandbox/history.h"
#include "core/state.h"

#define SANDBOX_LIMIT 10000
#define ENTRY_LIMIT 50000
/* A policy that is left out can still be asked for by its digest. */
#define QUOTED_POLICY_LIMIT (64 * KIB)
#define QUOTED_POLICIES_LIMIT (4 * MIB)

typedef struct Report {
    Core *core;
    const Caller *caller;
    ReportTerms *terms;
    TextList ids;     /* in the order that they were found */
    json_t *states;   /* by id */
    json_t *policies; /* by digest: the text, null if that is too long, or false if it is lost */
    json_t *sandboxes, *findings;
    size_t quoted;
    uint64_t began_ms;
    uint64_t ticket; /* in a cluster: of the last gathering */
    bool failed;
} Report;

static void report_done(Report *report)
{
    text_list_done(&report->ids);
    json_decref(report->states);
    json_decref(report->policies);
    json_decref(report->sandboxes);
    json_decref(report->findings);
}

void report_terms_done(ReportTerms *terms)
{
    roster_done(&terms->roster);
    text_list_done(&terms->sandboxes);
    text_list_done(&terms->tally.exceptions);
}

/* Takes @reason. A run that is not over fails only an expectation. */
static void find(Report *report, const char *kind, const char *sandbox, char *reason)
{
    char printable[sizeof(Error)];
    text_escape(printable, sizeof printable, reason, strlen(reason));
    free(reason);
    report->failed |= report->terms->expects_no_network || !text_equal(kind, "unfinished");
    json_array_append_new(report->findings,
                          json_pack("{s:s,s:s*,s:s}", "kind", kind, "sandbox", sandbox, "reason", printable));
}

static int take_in(Report *report, const char *id, Error *err)
{
    if (!is_sandbox_id(id) || json_object_get(report->states, id))
        return 0;
    if (report->ids.count == SANDBOX_LIMIT)
        return error_set(err, -EINVAL, "a report covers at most %d sandboxes: give a further label",
                         SANDBOX_LIMIT);
    text_list_add(&report->ids, id);
    json_object_set_new(report->states, id, json_string("deleted"));
    return 0;
}

static int take_in_if_labelled(void *context, Reader record, Error *err)
{
    Report *report = context;
    AUTO_FREE char *id = roster_take(&report->terms->roster, record);
    return id ? take_in(report, id, err) : 0;
}

static int flush(Report *report, Error *err)
{
    return in_cluster() ? evidence_gather(report->core, report->caller->tenant, NULL, &report->ticket, err)
                        : journal_flush(report->core, err);
}

static int read_records(const Report *report, const char *id, MergeVisit visit, void *context,
                        JournalProof *ret, Error *err)
{
    return (in_cluster() ? evidence_read : journal_read)(report->core, report->caller->tenant, id, visit,
                                                         context, ret, err);
}

/* Its labels may never have reached the roster. */
static int take_in_lost(void *report, const LostStay *stay, Error *err)
{
    int r = 0;
    for (const char *line = stay->roster, *end; r == 0 && (end = strchr(line, '\n')); line = end + 1)
        r = take_in_if_labelled(report, reader_of(line, (size_t)(end - line)), err);
    return r;
}

static int read_roster(Report *report, Error *err)
{
    AUTO(text_list_done) TextList volumes = {0};
    int r = 0;
    if (in_cluster())
        r = evidence_list_volumes(report->core, report->caller->tenant, TRAIL_ROSTER, &volumes, err);
    else
        journal_list_rosters(report->core, report->caller->tenant, &volumes);
    bool is_damaged = false;
    for (size_t i = 0; r == 0 && i < volumes.count; i++) {
        r = read_records(report, volumes.items[i], take_in_if_labelled, report, &(JournalProof){0}, err);
        is_damaged |= r == -EBADMSG;
        r = r == -EBADMSG || r == -ENOENT ? 0 : r;
    }
    if (is_damaged)
        find(report, "records", NULL,
             text_copy("the roster of labels does not match the chain, so sandboxes may be missing here"));
    return r;
}

static int choose(Report *report, Error *err)
{
    const ReportTerms *terms = report->terms;
    for (size_t i = 0; i < terms->sandboxes.count; i++) {
        AUTO_FREE char *id = NULL;
        int r = trail_identify(report->core, report->caller, terms->sandboxes.items[i], &id, err);
        if (r == 0)
            r = take_in(report, id, err);
        if (r < 0)
            return r;
    }
    if (terms->roster.labels.count == 0)
        return 0;
    int r = flush(report, err);
    if (r == 0 && in_cluster())
        r = evidence_each_lost(report->core, report->caller->tenant, NULL, report->ticket, take_in_lost,
                               report, err);
    return r < 0 ? r : read_roster(report, err);
}

/* A `cordon run` returns before its sandbox has been deleted, so this waits for that. */
static void note_state(void *context, Sandbox *sandbox)
{
    Report *report = context;
    if (!text_equal(sandbox->tenant, report->caller->tenant) ||
        !json_object_get(report->states, sandbox->id) || !sandbox_settle(sandbox))
        return;
    AUTO_JSON json_t *description = sandbox_describe(sandbox);
    json_object_set_new(report->states, sandbox->id,
                        json_string(json_text_or(description, "state", "starting")));
}

/* Of those from the @first on. */
static int note_states(Report *report, size_t first, Error *err)
{
    if (!in_cluster()) {
        core_each_sandbox(report->core, note_state, report);
        return 0;
    }
    /* The workers settle what has been abandoned as they answer. */
    int r = flush(report, err);
    for (size_t i = first; r == 0 && i < report->ids.count; i++) {
        AUTO_FREE char *state = NULL;
        r = evidence_state_of(report->core, report->caller->tenant, report->ids.items[i], &state, NULL, err);
        if (r == 0)
            json_object_set_new(report->states, report->ids.items[i], json_string(state));
    }
    return r;
}

static int find_lost(void *report, const LostStay *stay, UNUSED Error *err)
{
    find(report, "records", stay->sandbox,
         text_format("the worker %s has died or does not answer, and may have records of it that were not "
                     "shipped",
                     stay->node));
    return 0;
}

static bool keeps_policy(Report *report, const char *digest)
{
    if (!json_object_get(report->policies, digest)) {
        AUTO(buffer_done) Buffer text = {0};
        const int r = history_read_policy(report->core, report->caller->tenant, digest, &text, NULL);
        const size_t size = buffer_length(&text);
        const bool fits = size <= QUOTED_POLICY_LIMIT && report->quoted + size <= QUOTED_POLICIES_LIMIT;
        report->quoted += fits ? size : 0;
        json_object_set_new(report->policies, digest,
                            r < 0  ? json_false()
                            : fits ? json_string(buffer_text(&text))
                                   : json_null());
    }
    return !json_is_false(json_object_get(report->policies, digest));
}

static void judge_records(Report *report, const char *id, const Tally *tally)
{
    if (tally->damaged > 0)
        find(report, "records", id, text_format("%" PRIu64 " of its records cannot be read", tally->damaged));
    if (!tally->created_ms || json_object_size(tally->policies) == 0)
        find(report, "records", id, text_copy("its creation is not recorded"));
    const char *digest = NULL;
    const char *lost = NULL;
    UNUSED const json_t *value = NULL;
    json_object_foreach (tally->policies, digest, value)
        if (!keeps_policy(report, digest))
            lost = digest;
    if (lost)
        find(report, "records", id, text_format("the text of its policy %.80s is missing or altered", lost));
}

static void judge_run(Report *report, const char *id, const Tally *tally)
{
    const char *state = json_text_or(report->states, id, "");
    const bool is_over = text_equal(state, "deleted") || text_equal(state, "stopped");
    if (!is_over)
        find(report, "unfinished", id, text_format("it is still %s, so its run is not over", state));
    if (tally->unended > 0 || (is_over && tally->runs))
        find(report, "records", id,
             text_copy("a run of it has no record of its end, so its last records may be missing"));
    if (report->terms->expects_no_network && tally->first_escape)
        find(report, "network", id, text_format("it reached out to %s", tally->first_escape));
}

static int count_record(void *context, Reader record, UNUSED Error *err)
{
    tally_take(context, record);
    return 0;
}

static json_t *hex_of(const ChainHash *hash)
{
    char hex[2 * sizeof hash->bytes + 1];
    text_hex(hex, hash->bytes, sizeof hash->bytes);
    return json_string(hex);
}

static int examine(Report *report, const char *id, Error *err)
{
    AUTO(tally_done) Tally tally = tally_make(id, &report->terms->tally);
    JournalProof proof = {0};
    json_t *state = json_object_get(report->states, id);
    int r = in_cluster() ? evidence_each_lost(report->core, report->caller->tenant, id, report->ticket,
                                              find_lost, report, err)
                         : 0;
    if (r == 0)
        r = read_records(report, id, count_record, &tally, &proof, err);
    if (r == -EBADMSG || r == -ENOENT) {
        find(report, "records", id,
             text_copy(r == -ENOENT
                           ? "the chain has no records of it: they were pruned, or it never existed"
                           : "its records do not match the chain: they were edited, cut or removed"));
        json_array_append_new(report->sandboxes, json_pack("{s:s,s:O}", "id", id, "state", state));
        return 0;
    }
    if (r < 0)
        return r;
    json_object_set(tally.summary, "state", state);
    json_object_set_new(tally.summary, "records",
                        json_pack("{s:I,s:I,s:o}", "count", (json_int_t)proof.records, "bytes",
                                  (json_int_t)proof.length, "digest", hex_of(&proof.digest)));
    json_array_append(report->sandboxes, tally.summary);
    report->began_ms = moment_earlier(report->began_ms, tally.created_ms);
    judge_records(report, id, &tally);
    judge_run(report, id, &tally);

    /* A fork carries the run's memory and files, whatever labels it is given. */
    const char *child = NULL;
    UNUSED const json_t *value = NULL;
    json_object_foreach (tally.children, child, value)
        r = r < 0 ? r : take_in(report, child, err);
    return r;
}

/* States come before records, so that the records of one that had ended are all there. */
static int examine_all(Report *report, Error *err)
{
    int r = 0;
    for (size_t done = 0; r == 0 && done < report->ids.count;) {
        const size_t known = report->ids.count;
        r = note_states(report, done, err) ?: flush(report, err);
        while (r == 0 && done < known)
            r = examine(report, report->ids.items[done++], err);
    }
    if (report->began_ms && journal_last_break_ms(report->core) >= report->began_ms)
        find(report, "records", NULL, text_copy("the journal was found cut or altered after this run began"));
    if (report->ids.count == 0)
        find(report, "empty", NULL, text_copy("no sandbox matches, so there is nothing to vouch for"));
    return r;
}

static json_t *array_of(const TextList *texts)
{
    json_t *array = json_array();
    for (size_t i = 0; i < texts->count; i++)
        json_array_append_new(array, json_string(texts->items[i]));
    return array;
}

static char *compose(const Report *report, uint64_t time_ms, const ChainEntry *head)
{
    const ReportTerms *terms = report->terms;
    /* clang-format off */
    AUTO_JSON json_t *json = json_pack("{s:i,s:s,s:o,s:s,s:o,s:o,s:s*,s:o,s:b,s:O,s:{s:I,s:o,s:o},s:O,s:O}",
        "version", PROOF_VERSION,
        "cordon", CORDON_VERSION,
        "time", moment_to_precise_json(time_ms),
        "tenant", report->caller->tenant,
        "labels", array_of(&terms->roster.labels),
        "named", array_of(&terms->sandboxes),
        "expect", terms->expects_no_network ? "no-network" : NULL,
        "except", array_of(&terms->tally.exceptions),
        "passed", !report->failed,
        "findings", report->findings,
        "journal", "seq", (json_int_t)head->seq, "hash", hex_of(&head->hash),
            "last_break", moment_to_precise_json(journal_last_break_ms(report->core)),
        "sandboxes", report->sandboxes,
        "policies", report->policies);
    /* clang-format on */
    AUTO_FREE char *text = json_dumps(json, JSON_COMPACT | JSON_ENSURE_ASCII);
    return text ? text_format("%s\n", text) : NULL;
}

static int sign(Core *core, const char *line, Buffer *ret, Error *err)
{
    Proof proof = {.report = reader_of(line, strlen(line))};
    int r = journal_sign(core, PROOF_PURPOSE, proof.report, &proof.key, &proof.signature, err);
    if (r < 0)
        return r;
    AUTO(buffer_done) Buffer text = buffer_with_limit(PROOF_SIZE_LIMIT);
    proof_write(&proof, &text);
    if (buffer_status(&text) < 0)
        return error_set(err, -EINVAL, "the report would be larger than %s: give a further label",
                         size_text(PROOF_SIZE_LIMIT).text);
    *ret = TAKE(text);
    return 0;
}

int core_report(Core *core, const Caller *caller, ReportTerms *terms, Buffer *ret, Error *err)
{
    if (terms->roster.labels.count == 0 && terms->sandboxes.count == 0)
        return error_set(err, -EINVAL, "a report needs a label or a sandbox");
    if (terms->tally.exceptions.count > 0 && !terms->expects_no_network)
        return error_set(err, -EINVAL, "an exception needs the expectation no-network");
    if (cluster_is_worker())
        return error_set(err, -EINVAL, "a worker has only some of the records: ask an API server");
    terms->tally.room = ENTRY_LIMIT;
    AUTO(report_done)
    Report report = {.core = core,
                     .caller = caller,
                     .terms = terms,
                     .states = json_object(),
                     .policies = json_object(),
                     .sandboxes = json_array(),
                     .findings = json_array()};
    const uint64_t time_ms = moment_now();
    ChainEntry head = {0};
    int r = choose(&report, err);
    if (r == 0)
        r = examine_all(&report, err);
    if (r == 0)
        r = journal_head(core, &head, err);
    if (r < 0)
        return r;
    AUTO_FREE char *line = compose(&report, time_ms, &head);
    return line ? sign(core, line, ret, err) : error_set(err, -EIO, "the report cannot be written");
}

int core_audit_key(Core *core, ChainKey *ret, Error *err)
{
    return journal_sign(core, "cordon audit key 1", reader_of("", 0), ret, &(ChainSignature){0}, err);
}

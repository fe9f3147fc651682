/* Reading the shared spools. */
#include "base/units.h"
#include "core/audit/trail.h"
#include "core/cluster/cluster.h"
#include "core/cluster/evidence_state.h"
#include "core/sandbox/history.h"
#include "core/state.h"
#include "image/sha256.h"

#define STRETCH_SIZE MIB

static SpoolMeasure measure_of(const SqlRow *row)
{
    return (SpoolMeasure){(uint64_t)sql_number(row, 0), (uint64_t)sql_number(row, 1), sql_boolean(row, 2)};
}

static int take_measure(void *measure, const SqlRow *row, UNUSED Error *err)
{
    *(SpoolMeasure *)measure = measure_of(row);
    return 0;
}

static int measure_spool(void *context, const char *id, SpoolMeasure *ret, Error *err)
{
    const SharedSpools *spools = context;
    *ret = (SpoolMeasure){0};
    const int r = postgres_run(spools->core->store,
                               &(Sql){"SELECT length, written, disordered FROM audit_spools"
                                      " WHERE tenant = $1 AND sandbox = $2",
                                      SQL_VALUES(SQL_TEXT(spools->tenant), SQL_TEXT(id)), .flags = SQL_READS,
                                      .visit = take_measure, .context = ret},
                               err);
    return MIN(r, 0);
}

/* Adds the bytes from @offset to @end that there are. */
static int read_stretch(const SharedSpools *spools, const char *id, uint64_t offset, uint64_t end,
                        Buffer *out, Error *err)
{
    const int r = postgres_run(
        spools->core->store,
        &(Sql){"SELECT substring(records FROM greatest($3 - start, 0)::integer + 1"
               " FOR ($4 - greatest($3, start))::integer) FROM audit_extents"
               " WHERE tenant = $1 AND sandbox = $2 AND start < $4 AND start >= coalesce((SELECT max(start)"
               " FROM audit_extents WHERE tenant = $1 AND sandbox = $2 AND start <= $3), 0) ORDER BY start",
               SQL_VALUES(SQL_TEXT(spools->tenant), SQL_TEXT(id), SQL_NUMBER(offset), SQL_NUMBER(end)),
               .flags = SQL_READS, .visit = sql_take_bytes, .context = out},
        err);
    return buffer_status(out) < 0
               ? error_set(err, -EBADMSG, "the records of %s were changed (see cordon audit verify)", id)
               : MIN(r, 0);
}

static int read_window(void *context, const char *id, uint64_t offset, uint8_t *window, size_t size,
                       Error *err)
{
    AUTO(buffer_done) Buffer bytes = buffer_with_limit(size);
    const int r = read_stretch(context, id, offset, offset + size, &bytes, err);
    if (r < 0)
        return r;
    memcpy(window, buffer_data(&bytes), buffer_length(&bytes));
    return buffer_length(&bytes) == size;
}

MergeShelf evidence_shelf(SharedSpools *spools)
{
    return (MergeShelf){measure_spool, read_window, spools};
}

typedef struct Survey {
    int (*visit)(void *context, const char *id, SpoolMeasure measure);
    void *context;
} Survey;

static int take_spool(void *context, const SqlRow *row, UNUSED Error *err)
{
    const Survey *survey = context;
    return survey->visit(survey->context, sql_text(row, 3), measure_of(row));
}

/* The cursor is the oldest transaction that had not ended, since they do not commit in order. */
int evidence_each_spool(const SharedSpools *spools, uint64_t since_ms, uint64_t *cursor,
                        int (*visit)(void *context, const char *id, SpoolMeasure measure), void *context,
                        Error *err)
{
    int64_t next = 0;
    int r = postgres_run(spools->core->store,
                         &(Sql){"SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint",
                                .flags = SQL_READS, .visit = sql_take_number, .context = &next},
                         err);
    if (r >= 0 && visit)
        r = postgres_run(
            spools->core->store,
            &(Sql){"SELECT length, written, disordered, sandbox FROM audit_spools"
                   " WHERE tenant = $1 AND written >= $2 AND changed >= $3 AND length > 0",
                   SQL_VALUES(SQL_TEXT(spools->tenant), SQL_NUMBER(since_ms), SQL_NUMBER(*cursor)),
                   .flags = SQL_READS, .visit = take_spool, .context = &(Survey){visit, context}},
            err);
    if (r >= 0)
        *cursor = (uint64_t)next;
    return MIN(r, 0);
}

static int take_id(void *ids, const SqlRow *row, UNUSED Error *err)
{
    text_list_add(ids, sql_text(row, 0));
    return 0;
}

int evidence_list_volumes(Core *core, const char *tenant, const char *series, TextList *ids, Error *err)
{
    text_list_add(ids, series);
    const int r = postgres_run(core->store,
                               &(Sql){"SELECT sandbox FROM audit_spools WHERE tenant = $1 AND length > 0"
                                      " AND sandbox LIKE $2 || '-%'",
                                      SQL_VALUES(SQL_TEXT(tenant), SQL_TEXT(series)), .flags = SQL_READS,
                                      .visit = take_id, .context = ids},
                               err);
    return MIN(r, 0);
}

int evidence_check_known(Core *core, const char *tenant, const char *id, Error *err)
{
    SpoolMeasure measure;
    const int r = measure_spool(&(SharedSpools){core, tenant}, id, &measure, err);
    return r == 0 && measure.size == 0
               ? error_set(err, -ENOENT, "there are no records of a sandbox '%.64s'", id)
               : r;
}

static int read_until(const SharedSpools *spools, const char *id, uint64_t *offset, uint64_t end,
                      int (*visit)(void *context, Reader bytes, Error *err), void *context, Error *err)
{
    while (*offset < end) {
        const size_t size = (size_t)MIN(STRETCH_SIZE, end - *offset);
        AUTO(buffer_done) Buffer bytes = buffer_with_limit(size);
        int r = read_stretch(spools, id, *offset, *offset + size, &bytes, err);
        if (r == 0 && buffer_length(&bytes) < size)
            r = error_set(err, -EBADMSG, "records of %s are missing (see cordon audit verify)", id);
        if (r < 0 || (r = visit(context, buffer_reader(&bytes), err)) < 0)
            return r;
        *offset += size;
    }
    return 0;
}

int evidence_read_bytes(Core *core, const char *tenant, const char *id, uint64_t *offset,
                        int (*visit)(void *context, Reader bytes, Error *err), void *context, Error *err)
{
    SharedSpools spools = {core, tenant};
    SpoolMeasure measure;
    return measure_spool(&spools, id, &measure, err)
               ?: read_until(&spools, id, offset, measure.size, visit, context, err);
}

typedef struct Check {
    int (*visit)(void *context, Reader record, Error *err);
    void *context;
    Buffer rest; /* of a line that goes on in the next stretch */
    ChainHash digest;
    uint64_t records;
} Check;

static void check_done(Check *check)
{
    buffer_done(&check->rest);
}

static int check_bytes(void *context, Reader bytes, Error *err)
{
    Check *check = context;
    if (buffer_add(&check->rest, bytes.next, bytes.left) < 0)
        return error_set(err, -EBADMSG, "a record is longer than any can be (see cordon audit verify)");
    for (const uint8_t *end; (end = memchr(buffer_data(&check->rest), '\n', buffer_length(&check->rest)));) {
        const size_t length = (size_t)(end - buffer_data(&check->rest));
        Reader line = reader_of(buffer_data(&check->rest), length + 1);
        const int r = check->visit ? check->visit(check->context, reader_of(line.next, length), err) : 0;
        if (r < 0)
            return r;
        check->records += chain_digest_records(&check->digest, &line);
        buffer_consume(&check->rest, length + 1);
    }
    return 0;
}

int shared_spool_check(Core *core, const SharedSpool *spool,
                       int (*visit)(void *context, Reader record, Error *err), void *context,
                       uint64_t *ret_records, Error *err)
{
    AUTO(check_done)
    Check check = {
        .visit = visit, .context = context, .rest = buffer_with_limit(CHAIN_EXTENT_LIMIT + STRETCH_SIZE)};
    const int r = spool->is_signed ? read_until(&(SharedSpools){core, spool->tenant}, spool->sandbox,
                                                &(uint64_t){0}, spool->length, check_bytes, &check, err)
                                   : 0;
    if (r == 0 && !(spool->is_signed && chain_hash_equal(&check.digest, &spool->digest)))
        return error_set(err, -EBADMSG, "the records of %s were changed (see cordon audit verify)",
                         spool->sandbox);
    if (r == 0)
        *ret_records = check.records;
    return r;
}

typedef struct Lookup {
    const Core *core;
    SharedSpool spool;
} Lookup;

static int take_signed(void *context, const SqlRow *row, UNUSED Error *err)
{
    Lookup *lookup = context;
    lookup->spool = shared_spool_of(lookup->core, row);
    return 0;
}

int evidence_read(Core *core, const char *tenant, const char *id,
                  int (*visit)(void *context, Reader record, Error *err), void *context, JournalProof *ret,
                  Error *err)
{
    Lookup found = {.core = core};
    int r =
        postgres_run(core->store,
                     &(Sql){"SELECT " SPOOL_COLUMNS " FROM audit_spools s WHERE tenant = $1 AND sandbox = $2",
                            SQL_VALUES(SQL_TEXT(tenant), SQL_TEXT(id)), .flags = SQL_READS,
                            .visit = take_signed, .context = &found},
                     err);
    if (r == 0 || (r > 0 && found.spool.is_signed && found.spool.length == 0))
        return error_set(err, -ENOENT, "the audit log has no records of '%.64s'", id);
    JournalProof proof = {.length = found.spool.length, .digest = found.spool.digest};
    if (r > 0)
        r = shared_spool_check(core, &found.spool, visit, context, &proof.records, err);
    if (r == 0 && ret)
        *ret = proof;
    return r;
}

int evidence_read_policy(const Core *core, const char *tenant, const char *hex, Buffer *text, Error *err)
{
    const int r = postgres_run(core->store,
                               &(Sql){"SELECT text FROM audit_policies WHERE tenant = $1 AND digest = $2",
                                      SQL_VALUES(SQL_TEXT(tenant), SQL_TEXT(hex)), .flags = SQL_READS,
                                      .visit = sql_take_bytes, .context = text},
                               err);
    return r == 0 ? error_set(err, -ENOENT, "no such policy is kept") : MIN(r, 0);
}

int evidence_read_last_policy(Core *core, const char *tenant, const char *id, Buffer *ret, Error *err)
{
    AUTO(text_list_done) TextList digests = {0};
    int r = evidence_gather(core, tenant, id, NULL, err);
    if (r == 0)
        r = postgres_run(core->store,
                         &(Sql){"SELECT '" SHA256_PREFIX "' || policy FROM audit_spools"
                                " WHERE tenant = $1 AND sandbox = $2 AND policy IS NOT NULL",
                                SQL_VALUES(SQL_TEXT(tenant), SQL_TEXT(id)), .flags = SQL_READS,
                                .visit = sql_take_text, .context = &digests},
                         err);
    if (r < 0)
        return r;
    if (digests.count == 0)
        return error_set(err, -ENOENT, "no policy is kept of a sandbox '%.64s'", id);
    return history_read_policy(core, tenant, digests.items[0], ret, err);
}

int evidence_find_latest(Core *core, const char *tenant, char **ret_id, Error *err)
{
    AUTO(text_list_done) TextList ids = {0};
    int r = evidence_gather(core, tenant, NULL, NULL, err);
    if (r == 0)
        r = postgres_run(core->store,
                         &(Sql){"SELECT sandbox FROM audit_spools WHERE tenant = $1 AND policy IS NOT NULL"
                                " ORDER BY given DESC LIMIT 1",
                                SQL_VALUES(SQL_TEXT(tenant)), .flags = SQL_READS, .visit = sql_take_text,
                                .context = &ids},
                         err);
    if (r >= 0)
        *ret_id = ids.count > 0 ? text_copy(ids.items[0]) : NULL;
    return MIN(r, 0);
}

int evidence_state_of(Core *core, const char *tenant, const char *id, char **ret, bool *ret_has_machine,
                      Error *err)
{
    AUTO_JSON json_t *rows = json_array();
    /* One that callers are not to see yet exists all the same. */
    const int r = postgres_run(core->store,
                               &(Sql){"SELECT json_build_array(description::json -> 'state',"
                                      " live AND worker IS NOT NULL)::text FROM sandboxes"
                                      " WHERE tenant = $1 AND id = $2",
                                      SQL_VALUES(SQL_TEXT(tenant), SQL_TEXT(id)), .flags = SQL_READS,
                                      .visit = sql_take_json, .context = rows},
                               err);
    if (r < 0)
        return r;
    const json_t *row = json_array_get(rows, 0);
    const char *state = r == 0 ? "deleted" : json_string_value(json_array_get(row, 0)) ?: "starting";
    if (ret_has_machine)
        *ret_has_machine = json_is_true(json_array_get(row, 1)) || text_equal(state, "stopping") ||
                           text_equal(state, "suspending") || text_equal(state, "deleting");
    *ret = text_copy(state);
    return 0;
}

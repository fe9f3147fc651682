/*
 * Retention of the shared log, by whichever API server comes to it. A pruned spool leaves a signed row, which
 * stands for its records until the entries that name them have been retired too.
 */
#include "core/audit/journal_state.h"
#include "core/cluster/evidence_state.h"
#include "core/state.h"

/* It is also how soon another server's change of the settings is seen. */
#define INTERVAL_MS ((uint64_t)600 * 1000)
#define PAGE 200
#define PAGE_TEXT "200"
/* A policy's time of use is renewed only hourly. */
#define POLICY_SLACK_MS ((uint64_t)2 * 3600 * 1000)

/* Records that nothing will add to, of a sandbox that does not exist. */
#define PRUNABLE                                                                                             \
    " s.length > 0 AND s.signature <> '' AND s.sandbox !~ '^(host$|labels)'"                                 \
    " AND NOT EXISTS (SELECT FROM sandboxes WHERE id = s.sandbox)"

typedef struct Sweep {
    Core *core;
    Retention retention;
    uint64_t now_ms;
    const char *tenant; /* that is over its part, by @excess; or NULL */
    int64_t excess;
    size_t pruned; /* by this transaction */
} Sweep;

static uint64_t before(const Sweep *sweep, uint64_t ago_ms)
{
    return sweep->now_ms - MIN(sweep->now_ms, ago_ms);
}

static int prune_spool(void *context, const SqlRow *row, Error *err)
{
    Sweep *sweep = context;
    SharedSpool spool = shared_spool_of(sweep->core, row);
    const SqlValue names[] = {SQL_TEXT(sql_text(row, 0)), SQL_TEXT(sql_text(row, 1))};
    if (sweep->tenant && sweep->excess <= 0)
        return 0;
    sweep->pruned++;
    /* It stays as evidence, and is not come to again. */
    if (!spool.is_signed)
        return postgres_run(
            sweep->core->store,
            &(Sql){"UPDATE audit_spools SET signature = '' WHERE tenant = $1 AND sandbox = $2", names,
                   COUNT_OF(names), .flags = 0},
            err);
    sweep->excess -= (int64_t)spool.length;
    spool.length = 0;
    spool.digest = (ChainHash){0};
    spool.pruned_ms = sweep->now_ms;
    const Hex digest = hex_of_hash(&spool.digest);
    const Hex signature = statement_sign(sweep->core, statement_of_spool(&spool));
    const Sql statements[] = {
        {"DELETE FROM audit_extents WHERE tenant = $1 AND sandbox = $2", names, COUNT_OF(names), .flags = 0},
        {"UPDATE audit_spools SET length = 0, policy = NULL, pruned = $3, digest = $4, signature = $5"
         " WHERE tenant = $1 AND sandbox = $2",
         SQL_VALUES(names[0], names[1], SQL_NUMBER(spool.pruned_ms), SQL_TEXT(digest.text),
                    SQL_TEXT(signature.text))},
    };
    return postgres_run_all(sweep->core->store, statements, COUNT_OF(statements), err);
}

/* Size takes nothing in its first day, and then the large before the old. It spares the server's own. */
static int prune_page(void *context, Error *err)
{
    Sweep *sweep = context;
    const Sql for_age = {"SELECT " SPOOL_COLUMNS " FROM audit_spools s WHERE written <= $1 AND" PRUNABLE
                         " LIMIT " PAGE_TEXT " FOR UPDATE SKIP LOCKED",
                         SQL_VALUES(SQL_NUMBER(before(sweep, sweep->retention.keep_ms))),
                         .visit = prune_spool, .context = sweep};
    const Sql for_size = {
        "SELECT " SPOOL_COLUMNS " FROM audit_spools s WHERE tenant = $1 AND written <= $2 AND" PRUNABLE
        " AND s.sandbox !~ '^host' ORDER BY greatest(length, $3) DESC, written LIMIT " PAGE_TEXT
        " FOR UPDATE SKIP LOCKED",
        SQL_VALUES(SQL_TEXT(sweep->tenant), SQL_NUMBER(before(sweep, RETENTION_DAY_MS)),
                   SQL_NUMBER(sweep->retention.size / 100)),
        .visit = prune_spool, .context = sweep};
    return postgres_run(sweep->core->store, sweep->tenant ? &for_size : &for_age, err);
}

static int prune(Sweep *sweep, Error *err)
{
    int r = 0;
    do {
        sweep->pruned = 0;
        r = postgres_transact(sweep->core->store, 0, prune_page, sweep, err);
    } while (r >= 0 && sweep->pruned == PAGE);
    return MIN(r, 0);
}

typedef struct Sharing {
    Sweep *sweep;
    int64_t room;
} Sharing;

/* They come smallest first, and each may have an equal part of what those before it have left. */
static int prune_tenant(void *context, const SqlRow *row, Error *err)
{
    Sharing *sharing = context;
    const int64_t total = sql_number(row, 1);
    const int64_t part = sharing->room / sql_number(row, 2);
    sharing->room -= MIN(total, part);
    Sweep sweep = *sharing->sweep;
    sweep.tenant = sql_text(row, 0);
    sweep.excess = total - part;
    return sweep.excess > 0 ? prune(&sweep, err) : 0;
}

/* The row's time is not signed, so it is the checkpoint's own that decides. */
static int retire_entries(void *context, const SqlRow *row, Error *err)
{
    const Sweep *sweep = context;
    const char *chain = sql_text(row, 0);
    const char *line = sql_text(row, 1);
    const ChainKey key = chain_signer_key(sweep->core->journal->signer);
    ChainEntry last;
    if (chain_parse(reader_of(line, strlen(line)), &last, NULL) < 0 || !chain_is_signed(&last, &key) ||
        last.time_ms > before(sweep, sweep->retention.keep_ms) || last.seq != (uint64_t)sql_number(row, 2))
        return 0;
    const Hex signature = statement_sign(sweep->core, statement_of_first(chain, last.seq + 1));
    const Sql statements[] = {
        {"UPDATE audit_chains SET first = $2 + 1, first_signature = $3 WHERE id = $1 AND first <= $2",
         SQL_VALUES(SQL_TEXT(chain), SQL_NUMBER(last.seq), SQL_TEXT(signature.text))},
        {"DELETE FROM audit_entries WHERE chain = $1 AND seq <= $2",
         SQL_VALUES(SQL_TEXT(chain), SQL_NUMBER(last.seq))},
    };
    return postgres_run_all(sweep->core->store, statements, COUNT_OF(statements), err);
}

static int tidy(Sweep *sweep, Error *err)
{
    const SqlValue cutoff = SQL_NUMBER(before(sweep, sweep->retention.keep_ms));
    const Sql statements[] = {
        {"SELECT DISTINCT ON (chain) chain, line, seq FROM audit_entries WHERE time <= $1"
         " AND line LIKE '%\"kind\":\"checkpoint\"%' ORDER BY chain, seq DESC",
         SQL_VALUES(cutoff), .visit = retire_entries, .context = sweep},
        {"DELETE FROM audit_spools WHERE length = 0 AND pruned > 0 AND pruned <= $1"
         " AND written < coalesce((SELECT min(time) FROM audit_entries), $1)",
         SQL_VALUES(cutoff)},
        {.text = "DELETE FROM audit_stays s USING audit_chains c WHERE c.id = s.chain AND c.first > 1"
                 " AND c.first > c.seq AND NOT EXISTS (SELECT FROM sandboxes WHERE id = s.sandbox)"
                 " AND NOT EXISTS (SELECT FROM nodes WHERE c.process = name || '/' || incarnation)"},
        {"DELETE FROM audit_policies p USING (SELECT tenant, min(began) FILTER (WHERE length > 0"
         " AND sandbox !~ '^(host|labels)') AS began FROM audit_spools GROUP BY tenant) s"
         " WHERE p.tenant = s.tenant AND p.used < coalesce(s.began, $1) - $2",
         SQL_VALUES(SQL_NUMBER(sweep->now_ms), SQL_NUMBER(POLICY_SLACK_MS))},
    };
    int r = 0;
    for (size_t i = 0; r >= 0 && i < COUNT_OF(statements); i++)
        r = postgres_run(sweep->core->store, &statements[i], err);
    return MIN(r, 0);
}

int evidence_sweep(Core *core, uint64_t *ret_pause_ms, Error *err)
{
    Sweep sweep = {.core = core, .now_ms = moment_now()};
    int r = journal_current_retention(core->journal, &sweep.retention, err);
    if (r <= 0)
        return r;
    *ret_pause_ms = MIN(INTERVAL_MS, sweep.retention.keep_ms / 2);
    r = prune(&sweep, err);
    if (r == 0)
        r = postgres_run(core->store,
                         &(Sql){"SELECT tenant, sum(length)::bigint,"
                                " row_number() OVER (ORDER BY sum(length) DESC, tenant)"
                                " FROM audit_spools GROUP BY tenant ORDER BY 3 DESC",
                                .flags = SQL_READS, .visit = prune_tenant,
                                .context = &(Sharing){&sweep, (int64_t)MIN(sweep.retention.size, INT64_MAX)}},
                         err);
    if (r >= 0)
        r = tidy(&sweep, err);
    return r < 0 ? error_prefix(err, r, "apply the audit log's retention") : 0;
}

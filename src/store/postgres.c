#include "base/loop.h"
#include "base/memory.h"
#include "store/backend.h"
#include "store/postgres_listen.h"
#include "store/postgres_pool.h"
#include "store/postgres_schema.h"

#define MIGRATION_TIMEOUT_MS 600000

DEFINE_CLEANUP(Store *, store_free)

typedef struct Transaction {
    Store *store;
    unsigned flags;
    Session *session; /* NULL until the first statement, with which BEGIN travels */
    Batch last;       /* only for how it ended */
    int failure;
    Error why;
} Transaction;

static __thread Transaction *current;

static Transaction *transaction_of(const Store *store)
{
    return current && current->store == store ? current : NULL;
}

/* Runs @batch on a session of the pool. With @kept, a batch that succeeds keeps the session there. */
static int run_pooled(Store *store, Batch *batch, unsigned flags, uint64_t deadline, Session **kept,
                      Error *err)
{
    const bool is_urgent = flags & SQL_URGENT;
    bool may_be_done = false;
    int r = 0;
    /* A connection can break while it is idle with no sign of it, and so can all of them. */
    for (int tries = 0; tries <= POOL_ORDINARY + POOL_URGENT; tries++) {
        Session *session = NULL;
        r = session_pool_take(store->pool, is_urgent, deadline, &session, err);
        if (r < 0)
            break;
        r = batch_run(batch, session, deadline, err);
        if (r == 0 && kept)
            *kept = session;
        else
            session_pool_give(store->pool, is_urgent, session, batch);
        if (r != STORE_AWAY || !batch->is_broken)
            break;
        may_be_done |= !batch->was_refused && !kept && !(flags & SQL_READS);
        if (batch->is_late || (may_be_done && !(flags & SQL_REPEATABLE)))
            break;
    }
    return r < 0 && may_be_done ? error_prefix(err, STORE_UNSURE, "the change may or may not have been made")
                                : r;
}

static int run_inside(Transaction *transaction, Batch *batch, uint64_t deadline, Error *err)
{
    if (transaction->failure == 0 && transaction->session) {
        transaction->failure = batch_run(batch, transaction->session, deadline, &transaction->why);
        transaction->last = (Batch){.is_broken = batch->is_broken, .is_late = batch->is_late};
    } else if (transaction->failure == 0) {
        transaction->failure = run_pooled(transaction->store, batch, transaction->flags, deadline,
                                          &transaction->session, &transaction->why);
    }
    return transaction->failure < 0 ? error_set(err, transaction->failure, "%s", transaction->why.message)
                                    : 0;
}

int postgres_run_all(Store *store, const Sql *statements, size_t count, Error *err)
{
    if (!store_is_postgres(store))
        return error_set(err, -ENOTSUP, "this needs a store that is PostgreSQL");
    Transaction *transaction = transaction_of(store);
    const bool begins = !transaction || !transaction->session;
    const unsigned flags = transaction ? transaction->flags : statements->flags;
    const unsigned timeout_ms = statements->timeout_ms ?: SQL_TIMEOUT_MS;
    const Sql begin = {.text = "BEGIN"};
    const Sql lazy = {.text = "SELECT set_config('synchronous_commit', 'off', true)"};
    const Sql timeout = {"SELECT set_config('statement_timeout', ($1 * 9 / 10)::text, true)",
                         SQL_VALUES(SQL_NUMBER(timeout_ms)), .flags = SQL_READS};

    AUTO(batch_done) Batch batch = {0};
    if (begins && transaction)
        batch_add(&batch, &begin);
    if (begins && (flags & SQL_LAZY) && !store->is_shared)
        batch_add(&batch, &lazy);
    if (statements->timeout_ms)
        batch_add(&batch, &timeout);
    const size_t first = batch.count;
    for (size_t i = 0; i < count; i++)
        batch_add(&batch, &statements[i]);

    const uint64_t deadline = clock_now_ms() + timeout_ms;
    int r = transaction ? run_inside(transaction, &batch, deadline, err)
                        : run_pooled(store, &batch, flags, deadline, NULL, err);
    return r < 0 ? r : batch_visit(&batch, first, err);
}

int postgres_run(Store *store, const Sql *sql, Error *err)
{
    return postgres_run_all(store, sql, 1, err);
}

/* @outcome is the body's. */
static int end_transaction(Transaction *transaction, int outcome, Error *err)
{
    if (outcome >= 0 && transaction->failure < 0)
        outcome = error_set(err, transaction->failure, "%s", transaction->why.message);
    if (!transaction->session)
        return outcome;
    const Sql end = {.text = outcome < 0 ? "ROLLBACK" : "COMMIT"};
    AUTO(batch_done) Batch batch = transaction->last;
    if (!batch.is_broken) {
        batch_add(&batch, &end);
        int r = batch_run(&batch, transaction->session, clock_now_ms() + SQL_TIMEOUT_MS,
                          outcome < 0 ? NULL : err);
        if (r < 0 && outcome >= 0)
            outcome = batch.is_broken && !(transaction->flags & SQL_READS)
                          ? error_prefix(err, STORE_UNSURE, "the change may or may not have been made")
                          : r;
    }
    session_pool_give(transaction->store->pool, transaction->flags & SQL_URGENT, transaction->session,
                      &batch);
    return outcome;
}

int postgres_transact(Store *store, unsigned flags, int (*body)(void *context, Error *err), void *context,
                      Error *err)
{
    if (!store_is_postgres(store))
        return error_set(err, -ENOTSUP, "this needs a store that is PostgreSQL");
    if (transaction_of(store))
        return body(context, err);
    Transaction *outer = current;
    Transaction transaction = {.store = store, .flags = flags};
    current = &transaction;
    const int r = body(context, err);
    current = outer;
    return end_transaction(&transaction, r, err);
}

static int take_lock(Store *store, const char *name, unsigned timeout_ms, Error *err)
{
    const int r = postgres_run(store,
                               &(Sql){"SELECT pg_advisory_xact_lock(hashtextextended($1, 0))",
                                      SQL_VALUES(SQL_TEXT(name)), .timeout_ms = timeout_ms},
                               err);
    return MIN(r, 0);
}

int postgres_lock(Store *store, const char *name, Error *err)
{
    return take_lock(store, name, 0, err);
}

/* A node reads the store's version only when it starts, so nothing else would stop one that runs. */
static int check_no_node_runs(Store *store, Error *err)
{
    int64_t count = 0;
    Sql sql = {.text = "SELECT count(to_regclass('nodes'))", .visit = sql_take_number, .context = &count};
    int r = postgres_run(store, &sql, err);
    sql.text = "SELECT count(*) FROM nodes WHERE expires > clock_timestamp()";
    if (r >= 0 && count > 0)
        r = postgres_run(store, &sql, err);
    if (r >= 0 && count > 0)
        return error_set(err, -EBUSY,
                         "nodes of an earlier Cordon still use it: stop them all, and then start this one");
    return MIN(r, 0);
}

/* All that are due are one transaction, so a server that comes second waits, and then finds none. */
static int migrate(void *context, Error *err)
{
    Store *store = context;
    int64_t version = 0;
    const Sql reading[] = {
        {.text = "CREATE TABLE IF NOT EXISTS migrations (version integer PRIMARY KEY,"
                 " applied timestamptz NOT NULL DEFAULT now())"},
        {.text = "SELECT max(version) FROM migrations", .visit = sql_take_number, .context = &version},
    };
    int r = take_lock(store, "migrations", MIGRATION_TIMEOUT_MS, err);
    if (r == 0)
        r = postgres_run_all(store, reading, COUNT_OF(reading), err);
    if (r >= 0 && (uint64_t)version > postgres_migration_count)
        return error_set(err, -EPROTONOSUPPORT, "the store has version %lld, from a newer Cordon than this",
                         (long long)version);
    if (r >= 0 && (uint64_t)version < postgres_migration_count)
        r = check_no_node_runs(store, err);
    for (size_t next = (size_t)version; r >= 0 && next < postgres_migration_count; next++) {
        /* Only so can one message hold several statements. */
        AUTO_FREE char *block = text_format("DO $block$ BEGIN EXECUTE $migration$%s$migration$; END $block$",
                                            postgres_migrations[next]);
        const Sql steps[] = {
            {.text = block, .timeout_ms = MIGRATION_TIMEOUT_MS},
            {"INSERT INTO migrations VALUES ($1)", SQL_VALUES(SQL_NUMBER(next + 1)), .flags = 0},
        };
        r = postgres_run_all(store, steps, COUNT_OF(steps), err);
    }
    return r < 0 ? error_prefix(err, r, "migrate the store") : 0;
}

int store_open_postgres(const char *url, bool is_shared, Store **ret, Error *err)
{
    Session *first = NULL;
    int r = session_check_url(url, err);
    if (r == 0)
        r = session_open(url, &first, err);
    if (r < 0)
        return r;
    AUTO(store_free_pointer) Store *store = NEW(Store);
    store->backend = &postgres_backend;
    store->alerts = &postgres_alerts;
    store->url = text_copy(url);
    store->is_shared = is_shared;
    store->pool = session_pool_new(store->url, first);
    r = hearing_new(store->url, &store->hearing, err);
    if (r == 0)
        r = postgres_transact(store, 0, migrate, store, err);
    if (r == 0)
        *ret = TAKE(store);
    return r;
}

void postgres_close(Store *store)
{
    hearing_free(store->hearing);
    session_pool_free(store->pool);
    explicit_bzero(store->url, strlen(store->url));
    free(store->url);
}

/* What only PostgreSQL has: transactions, the pool, broken connections and notifications. */
#include "store/postgres.h"

#include <semaphore.h>

#include "base/thread.h"
#include "store/cluster.h"
#include "store/postgres_pool.h"
#include "store/postgres_schema.h"
#include "suite.h"

#define HANG_SECONDS 120
#define END_THE_OTHERS                                                                                       \
    "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity"                                          \
    " WHERE datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()"

static int64_t number_from(Store *store, const char *text, unsigned flags)
{
    int64_t number = -1;
    assert_int_equal(
        postgres_run(store, &(Sql){text, .flags = flags, .visit = sql_take_number, .context = &number}, NULL),
        1);
    return number;
}

static Store *another_store(bool is_shared)
{
    Store *store = NULL;
    assert_int_equal(store_open_postgres(database_url(), is_shared, &store, NULL), 0);
    return store;
}

static void *open_and_close(void *result)
{
    AUTO(store_free_pointer) Store *store = NULL;
    *(int *)result = store_open_postgres(database_url(), true, &store, NULL);
    return NULL;
}

static void servers_may_race_to_migrate_but_not_go_back(UNUSED void **state)
{
    AUTO(store_free_pointer) Store *store = new_store();
    meddle(store, "DROP SCHEMA suite CASCADE");
    meddle(store, "CREATE SCHEMA suite");
    pthread_t threads[5];
    int results[COUNT_OF(threads)];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, open_and_close, &results[i]), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    assert_memory_equal(results, (int[COUNT_OF(threads)]){0}, sizeof results);
    assert_int_equal(number_from(store, "SELECT count(*) FROM migrations", 0), postgres_migration_count);

    meddle(store, "INSERT INTO migrations VALUES (1000)");
    open_and_close(results);
    meddle(store, "DELETE FROM migrations WHERE version = 1000");
    assert_int_equal(results[0], -EPROTONOSUPPORT);
}

static void no_server_migrates_under_a_node_that_runs(UNUSED void **state)
{
    AUTO(store_free_pointer) Store *store = new_store();
    meddle(store, "DROP SCHEMA suite CASCADE");
    meddle(store, "CREATE SCHEMA suite");
    meddle(store, "CREATE TABLE nodes AS SELECT now() + interval '1 hour' AS expires");
    int result = 0;
    open_and_close(&result);
    assert_int_equal(result, -EBUSY);

    /* Once its lease is over the migrations are tried, and find our table in their way. */
    meddle(store, "UPDATE nodes SET expires = now() - interval '1 s'");
    Error err = {0};
    AUTO(store_free_pointer) Store *later = NULL;
    assert_true(store_open_postgres(database_url(), true, &later, &err) < 0);
    meddle(store, "DROP TABLE nodes");
    open_and_close(&result);
    assert_non_null(strstr(err.message, "already exists"));
    assert_int_equal(result, 0);
}

static int put_then_give_up(void *store, Error *err)
{
    assert_int_equal(store_put_secret(store, "a", reader_of("1", 1), err), 0);
    assert_int_equal(number_from(store, "SELECT count(*) FROM secrets", 0), 1);
    return -EDOM;
}

static int overlook_a_failure(void *store, Error *err)
{
    const Sql insert = {.text = "INSERT INTO secrets VALUES ('a', '')"};
    assert_int_equal(postgres_run(store, &insert, err), 1);
    assert_int_equal(postgres_run(store, &insert, err), -EEXIST);
    return 0;
}

static int put_one(void *store, Error *err)
{
    return store_put_secret(store, "a", reader_of("1", 1), err);
}

static void a_transaction_is_whole_or_absent(UNUSED void **state)
{
    AUTO(store_free_pointer) Store *store = new_store();
    const Sql twice[] = {{.text = "INSERT INTO secrets VALUES ('a', '')"}, {.text = "SELECT 1 / 0"}};
    assert_int_equal(postgres_transact(store, 0, put_then_give_up, store, NULL), -EDOM);
    assert_int_equal(postgres_transact(store, 0, overlook_a_failure, store, NULL), -EEXIST);
    assert_int_equal(postgres_run_all(store, twice, COUNT_OF(twice), NULL), -EIO);
    assert_int_equal(number_from(store, "SELECT count(*) FROM secrets", 0), 0);
    assert_int_equal(postgres_transact(store, 0, put_one, store, NULL), 0);
    assert_int_equal(number_from(store, "SELECT count(*) FROM secrets", 0), 1);
}

static void only_a_lone_server_skips_the_disk_and_only_when_asked(UNUSED void **state)
{
    AUTO(store_free_pointer) Store *alone = new_store();
    AUTO(store_free_pointer) Store *shared = another_store(true);
    const char *waits = "SELECT (current_setting('synchronous_commit') = 'on')::int";
    assert_int_equal(number_from(alone, waits, SQL_LAZY), 0);
    assert_int_equal(number_from(alone, waits, 0), 1);
    assert_int_equal(number_from(shared, waits, SQL_LAZY), 1);
}

static void what_may_have_been_done_is_sent_again_only_if_that_is_safe(UNUSED void **state)
{
    AUTO(store_free_pointer) Store *store = new_store();
    /* Every other commit ends its own connection. A sequence is never rolled back, so it counts them. */
    meddle(store, "CREATE SEQUENCE commits");
    meddle(store, "CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
                  " IF nextval('commits') % 2 = 1 THEN PERFORM pg_terminate_backend(pg_backend_pid()),"
                  " pg_sleep(5); END IF; RETURN NULL; END $$");
    meddle(store, "CREATE CONSTRAINT TRIGGER hang_up AFTER INSERT OR UPDATE OR DELETE ON secrets"
                  " INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hang_up()");
    assert_int_equal(put_one(store, NULL), 0);
    assert_int_equal(number_from(store, "SELECT last_value FROM commits", 0), 2);
    assert_int_equal(store_remove_secret(store, "a", NULL), STORE_UNSURE);
    assert_int_equal(number_from(store, "SELECT nextval('commits')", 0), 4);
    assert_int_equal(postgres_transact(store, 0, put_one, store, NULL), STORE_UNSURE);

    /* One that ended while it was idle costs nothing. */
    assert_int_equal(number_from(store, "SELECT 1", 0), 1);
    AUTO(store_free_pointer) Store *other = another_store(false);
    meddle(other, END_THE_OTHERS);
    assert_int_equal(store_remove_secret(store, "a", NULL), 0);
}

static void *wait_for_lock(void *store)
{
    (void)postgres_run(store, &(Sql){"SELECT pg_advisory_xact_lock(1)", .timeout_ms = HANG_SECONDS * 1000},
                       NULL);
    return NULL;
}

static void slow_statements_hold_up_no_urgent_one(UNUSED void **state)
{
    AUTO(store_free_pointer) Store *store = new_store();
    AUTO(store_free_pointer) Store *holder = another_store(false);
    meddle(holder, "SELECT pg_advisory_lock(1)");
    AUTO(store_free_pointer) Store *impatient = another_store(false);
    assert_true(store_is_away(
        postgres_run(impatient, &(Sql){"SELECT pg_advisory_lock(1)", .timeout_ms = 200}, NULL)));

    pthread_t threads[POOL_ORDINARY + 3];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, wait_for_lock, store), 0);
    const char *waiting = "SELECT count(*) FROM pg_locks, pg_sleep(0.01) WHERE NOT granted";
    for (int tries = 0; number_from(holder, waiting, 0) < POOL_ORDINARY; tries++)
        assert_in_range(tries, 0, HANG_SECONDS * 100);
    assert_int_equal(postgres_run(store, &(Sql){"SELECT", .timeout_ms = 100}, NULL), STORE_AWAY);
    assert_int_equal(number_from(store, waiting, SQL_URGENT), POOL_ORDINARY);
    meddle(holder, "SELECT pg_advisory_unlock(1)");
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
}

typedef struct Ear {
    sem_t arrived;
    char heard[8][32];
    size_t count, checked;
} Ear;

static void note(void *context, const char *payload)
{
    Ear *ear = context;
    text_print(ear->heard[ear->count++ % COUNT_OF(ear->heard)], sizeof ear->heard[0], "%s",
               payload ?: "(gap)");
    sem_post(&ear->arrived);
}

static void expect(Ear *ear, const char *payload)
{
    assert_int_equal(sem_timedwait(&ear->arrived, &(struct timespec){.tv_sec = time(NULL) + HANG_SECONDS}),
                     0);
    assert_string_equal(ear->heard[ear->checked++ % COUNT_OF(ear->heard)], payload);
}

static void listeners_hear_of_changes_and_of_gaps(UNUSED void **state)
{
    static Ear secrets;
    static Ear documents;
    sem_init(&secrets.arrived, 0, 0);
    sem_init(&documents.arrived, 0, 0);
    AUTO(store_free_pointer) Store *store = new_store();
    AUTO(store_free_pointer) Store *other = another_store(true);
    store_listen(store, STORE_SECRETS_CHANNEL, note, &secrets);
    expect(&secrets, "(gap)");
    store_listen_documents(store, "e2b-name", note, &documents);
    expect(&documents, "(gap)");

    AUTO_JSON json_t *document = json_object();
    assert_int_equal(store_put_document(other, (DocumentKey){"else", "t", "x"}, document, true, NULL), 0);
    assert_int_equal(store_put_document(other, (DocumentKey){"e2b-name", "t", "n"}, document, true, NULL), 0);
    assert_int_equal(store_remove_document(other, (DocumentKey){"e2b-name", "t", "n"}, NULL), 0);
    assert_int_equal(put_one(other, NULL), 0);
    expect(&documents, "t/n");
    expect(&documents, "t/n");
    expect(&secrets, "a");

    meddle(other, END_THE_OTHERS);
    expect(&secrets, "(gap)");
    expect(&documents, "(gap)");
    assert_int_equal(store_notify(other, STORE_SECRETS_CHANNEL, "after", NULL), 0);
    expect(&secrets, "after");
}

static int count_rows_read(void *store, UNUSED Error *err)
{
    const char *rows_read = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class"
                            " WHERE relnamespace = 'suite'::regnamespace";
    const int64_t before = number_from(store, rows_read, 0);
    const DocumentKey key = {"operation", "t", "77"};
    AUTO_JSON json_t *document = NULL;
    AUTO_JSON json_t *list = NULL;
    assert_int_equal(store_get_document(store, key, &document, NULL), 0);
    assert_int_equal(store_put_document(store, key, document, false, NULL), 0);
    assert_int_equal(store_has_document(store, "operation", "none", NULL), 0);
    assert_int_equal(store_list_documents(store, "pool", NULL, &list, NULL), 0);
    assert_int_equal(store_expire_documents(store, "operation", 5, NULL), 0);
    assert_int_equal(store_trim_documents(store, "operation", "u", 5, NULL), 0);
    assert_int_equal(store_remove_document(store, key, NULL), 0);
    assert_int_equal(store_put_sandbox(store, &(SandboxRow){"77", .record = "{}"}, false, NULL), 0);
    assert_int_equal(store_remove_sandbox(store, "77", NULL), 0);
    return (int)(number_from(store, rows_read, 0) - before);
}

static void few_rows_of_a_large_table_are_read(UNUSED void **state)
{
    AUTO(store_free_pointer) Store *store = new_store();
    meddle(store,
           "INSERT INTO documents SELECT 'operation', 't', i, '{}', i FROM generate_series(1, 10000) i");
    meddle(store, "INSERT INTO sandboxes (id, created, desired, owner_pid, owner_started, record)"
                  " SELECT i, i, 1, 0, 0, '{}' FROM generate_series(1, 10000) i");
    meddle(store, "ANALYZE documents, sandboxes");
    assert_in_range(postgres_transact(store, 0, count_rows_read, store, NULL), 1, 100);
}

static void a_statement_is_prepared_once_whatever_fails(UNUSED void **state)
{
    AUTO(store_free_pointer) Store *store = new_store();
    int64_t quotient = 0;
    Sql both[] = {
        {.text = "SELECT FROM nowhere", .flags = SQL_OFTEN},
        {"SELECT 6 / $1", SQL_VALUES(SQL_NUMBER(0)), .flags = SQL_OFTEN, .visit = sql_take_number,
         .context = &quotient},
    };
    assert_int_equal(postgres_run_all(store, both, COUNT_OF(both), NULL), -EIO);
    assert_int_equal(postgres_run(store, &both[1], NULL), -EIO);
    meddle(store, "CREATE TABLE nowhere ()");
    both[1].values = &SQL_NUMBER(2);
    for (int i = 0; i < 2; i++)
        assert_int_equal(postgres_run_all(store, both, COUNT_OF(both), NULL), 1);
    assert_int_equal(quotient, 3);
    assert_int_equal(
        number_from(store, "SELECT count(*) FROM pg_prepared_statements WHERE statement ~ '6 /|nowhere'", 0),
        2);
}

static void assert_usage(Store *store, TenantUsage expected)
{
    TenantUsage usage;
    assert_int_equal(store_sum_sandboxes(store, "t", NULL, &usage, NULL), 0);
    assert_memory_equal(&usage, &expected, sizeof usage);
}

static void sandboxes_count_whether_or_not_a_worker_has_them(UNUSED void **state)
{
    AUTO(store_free_pointer) Store *store = new_store();
    meddle(store,
           "INSERT INTO sandboxes (id, created, desired, owner_pid, owner_started, record, worker, tenant,"
           " cpus, memory, disk, live, counted) SELECT i, i, 1, 0, 0, '{}', 'w',"
           " CASE i WHEN 5 THEN 'u' ELSE 't' END, 1, 2, 10, true, i <> 4 FROM generate_series(1, 5) i");
    assert_usage(store, (TenantUsage){.sandboxes = 3, .disk = 30, .cpus = 3, .memory = 6});
    meddle(store, "UPDATE sandboxes SET worker = NULL, live = false WHERE id <> '1'");
    assert_usage(store, (TenantUsage){.sandboxes = 3, .disk = 30, .cpus = 1, .memory = 2});
    meddle(store, "UPDATE sandboxes SET worker = 'x' WHERE id = '2'");
    assert_usage(store, (TenantUsage){.sandboxes = 3, .disk = 30, .cpus = 1, .memory = 2});
    meddle(store, "DELETE FROM sandboxes WHERE id <> '2'");
    assert_usage(store, (TenantUsage){.sandboxes = 1, .disk = 10});
}

const struct CMUnitTest postgres_tests[] = {
    cmocka_unit_test(servers_may_race_to_migrate_but_not_go_back),
    cmocka_unit_test(no_server_migrates_under_a_node_that_runs),
    cmocka_unit_test(a_transaction_is_whole_or_absent),
    cmocka_unit_test(only_a_lone_server_skips_the_disk_and_only_when_asked),
    cmocka_unit_test(what_may_have_been_done_is_sent_again_only_if_that_is_safe),
    cmocka_unit_test(slow_statements_hold_up_no_urgent_one),
    cmocka_unit_test(listeners_hear_of_changes_and_of_gaps),
    cmocka_unit_test(few_rows_of_a_large_table_are_read),
    cmocka_unit_test(a_statement_is_prepared_once_whatever_fails),
    cmocka_unit_test(sandboxes_count_whether_or_not_a_worker_has_them),
    {0},
};

#include "objects/ledger.h"

#include "objects/objects_state.h"
#include "store/postgres.h"

#define SPELL(number) #number
#define SECONDS(number) "interval '" SPELL(number) " seconds'"
#define AFTER_GRACE "now() + " SECONDS(OBJECTS_GRACE_SECONDS)
#define BATCH "256"

static int outcome(int r)
{
    if (r >= 0)
        return r;
    return store_is_away(r) ? STORE_AWAY : -EIO;
}

static int run(Store *store, const Sql *sql, Error *err)
{
    return outcome(postgres_run(store, sql, err));
}

static int collected(const ObjectRef *ref, Error *err)
{
    return error_set(err, -ESTALE, "the object %s was not kept, and has been collected", ref->text);
}

typedef struct Found {
    ObjectRef ref;
    bool damaged;
} Found;

static int take_found(void *context, const SqlRow *row, Error *err)
{
    Found *found = context;
    found->damaged = sql_boolean(row, 1);
    return object_ref_parse(sql_text(row, 0), &found->ref, err);
}

int ledger_reserve(Store *store, ObjectRef *ref, Error *err)
{
    AUTO_FREE char *name = text_copy_part(ref->text, OBJECT_NAME_LENGTH);
    Found found = {0};
    int r = run(store,
                &(Sql){"INSERT INTO objects (ref, name, due) VALUES ($1, $2, " AFTER_GRACE ")"
                       " ON CONFLICT (name) DO UPDATE SET due = greatest(objects.due, excluded.due)"
                       " RETURNING ref, damaged",
                       SQL_VALUES(SQL_TEXT(ref->text), SQL_TEXT(name)), .flags = SQL_REPEATABLE,
                       .visit = take_found, .context = &found},
                err);
    if (r < 0)
        return r;
    const bool is_new = text_equal(found.ref.text, ref->text);
    *ref = found.ref;
    if (found.damaged)
        return STANDING_DAMAGED;
    return is_new ? STANDING_NEW : STANDING_KNOWN;
}

int ledger_set_damaged(Store *store, const ObjectRef *ref, bool damaged, Error *err)
{
    int r = run(store,
                &(Sql){"UPDATE objects SET damaged = $2 WHERE ref = $1",
                       SQL_VALUES(SQL_TEXT(ref->text), SQL_BOOLEAN(damaged)), .flags = SQL_REPEATABLE},
                err);
    return r == 0 ? collected(ref, err) : MIN(r, 0);
}

int ledger_link(Store *store, const ObjectRef *whole, const TextList *parts, Error *err)
{
    int r = run(store,
                &(Sql){"INSERT INTO object_parts (whole, part) SELECT $1, unnest($2) ON CONFLICT DO NOTHING",
                       SQL_VALUES(SQL_TEXT(whole->text), SQL_TEXTS((const char *const *)parts->items)),
                       .flags = SQL_REPEATABLE, .timeout_ms = 6 * SQL_TIMEOUT_MS},
                err);
    return r < 0 ? error_prefix(err, r, "record the parts of an upload") : 0;
}

int objects_pin(Objects *objects, const char *holder, const ObjectRef *ref, Error *err)
{
    if (strlen(holder) > OBJECTS_HOLDER_LIMIT)
        return error_set(err, -EIO, "a holder's name is longer than %d bytes", OBJECTS_HOLDER_LIMIT);
    int r = run(objects->store,
                &(Sql){"WITH found AS (SELECT ref FROM objects WHERE ref = $2 FOR KEY SHARE),"
                       " pinned AS (INSERT INTO object_pins (holder, ref) SELECT $1, ref FROM found"
                       "  ON CONFLICT DO NOTHING)"
                       " SELECT 1 FROM found",
                       SQL_VALUES(SQL_TEXT(holder), SQL_TEXT(ref->text)), .flags = SQL_REPEATABLE},
                err);
    return r == 0 ? collected(ref, err) : MIN(r, 0);
}

/* Rows are locked in order, since many holders have the same layers. */
#define UNPIN(which)                                                                                         \
    "WITH freed AS (DELETE FROM object_pins WHERE " which " RETURNING ref)"                                  \
    " UPDATE objects SET due = greatest(due, " AFTER_GRACE ") WHERE ref IN"                                  \
    " (SELECT ref FROM objects WHERE ref IN (SELECT ref FROM freed) ORDER BY ref FOR NO KEY UPDATE)"

int objects_unpin(Objects *objects, const char *holder, const ObjectRef *ref, Error *err)
{
    int r =
        run(objects->store,
            &(Sql){UNPIN("holder = $1 AND ($2 IS NULL OR ref = $2)"),
                   SQL_VALUES(SQL_TEXT(holder), SQL_TEXT(ref ? ref->text : NULL)), .flags = SQL_REPEATABLE},
            err);
    return MIN(r, 0);
}

int objects_unpin_below(Objects *objects, const char *holder, Error *err)
{
    /* "0" is the character after "/". */
    int r = run(objects->store,
                &(Sql){UNPIN("holder = $1 OR (holder >= $1 || '/' AND holder < $1 || '0')"),
                       SQL_VALUES(SQL_TEXT(holder)), .flags = SQL_REPEATABLE},
                err);
    return MIN(r, 0);
}

#define LONG_AGO "now() - " SECONDS(OBJECTS_ABANDONED_SECONDS)
#define OWNER "split_part(holder, '/', 2)"

int objects_unpin_abandoned(Objects *objects, Error *err)
{
    static const char text[] =
        UNPIN("made < " LONG_AGO " AND CASE split_part(holder, '/', 1)"
              " WHEN 'sandbox' THEN NOT EXISTS (SELECT 1 FROM sandboxes WHERE id = " OWNER ")"
              " WHEN 'snapshot' THEN NOT EXISTS"
              "  (SELECT 1 FROM documents WHERE kind = 'snapshot' AND name = " OWNER ")"
              " ELSE false END");
    int r = run(objects->store, &(Sql){text, .flags = SQL_REPEATABLE, .timeout_ms = 6 * SQL_TIMEOUT_MS}, err);
    return MIN(r, 0);
}

int objects_remember(Objects *objects, const char *alias, const ObjectRef *ref, uint64_t seconds, Error *err)
{
    int r =
        run(objects->store,
            &(Sql){"WITH kept AS (UPDATE objects SET due = greatest(due, now() + $3 * interval '1 second')"
                   "  WHERE ref = $2 RETURNING ref)"
                   " INSERT INTO object_aliases (alias, ref) SELECT $1, ref FROM kept"
                   " ON CONFLICT (alias) DO UPDATE SET ref = excluded.ref",
                   SQL_VALUES(SQL_TEXT(alias), SQL_TEXT(ref->text), SQL_NUMBER(seconds)),
                   .flags = SQL_REPEATABLE},
            err);
    return r == 0 ? collected(ref, err) : MIN(r, 0);
}

int objects_recall(Objects *objects, const char *alias, ObjectRef *ret, Error *err)
{
    Found found = {0};
    int r = run(
        objects->store,
        &(Sql){"UPDATE objects SET due = greatest(due, " AFTER_GRACE ")"
               " WHERE ref = (SELECT ref FROM object_aliases WHERE alias = $1) RETURNING ref, damaged",
               SQL_VALUES(SQL_TEXT(alias)), .flags = SQL_REPEATABLE, .visit = take_found, .context = &found},
        err);
    if (r <= 0)
        return r < 0 ? r : error_set(err, -ENOENT, "the object store does not have %s", alias);
    *ret = found.ref;
    return found.damaged;
}

/*
 * A row that is referred to is not looked at again until whatever ends a reference makes it due, so the cost
 * goes with what changes and not with what is kept. Whoever reserves or unpins a row meanwhile moves its
 * time, which the lock on it sees. A reference that is too new for the statement to see fails it, by the
 * foreign key.
 */
int ledger_sweep(Store *store, Error *err)
{
    const Sql statements[] = {
        {.text = "SELECT pg_advisory_xact_lock(hashtext('sweep the objects'))",
         .timeout_ms = 6 * SQL_TIMEOUT_MS},
        {.text = "WITH ripe AS (SELECT ref, EXISTS (SELECT 1 FROM object_pins p WHERE p.ref = o.ref)"
                 "   OR EXISTS (SELECT 1 FROM object_parts WHERE part = o.ref) AS needed"
                 "  FROM objects o WHERE due < now() ORDER BY due LIMIT " BATCH " FOR UPDATE SKIP LOCKED),"
                 " gone AS (DELETE FROM objects WHERE ref IN (SELECT ref FROM ripe WHERE NOT needed)"
                 "  RETURNING ref),"
                 " binned AS (INSERT INTO object_rubbish (ref, due) SELECT ref, now() FROM gone),"
                 " loose AS (SELECT part FROM object_parts WHERE whole IN (SELECT ref FROM gone)),"
                 " freed AS (UPDATE objects SET due = greatest(due, now())"
                 "  WHERE ref IN (SELECT part FROM loose)),"
                 " rested AS (UPDATE objects SET due = NULL"
                 "  WHERE ref IN (SELECT ref FROM ripe WHERE needed EXCEPT SELECT part FROM loose))"
                 " SELECT 1 FROM ripe"},
    };
    return outcome(postgres_run_all(store, statements, COUNT_OF(statements), err));
}

int ledger_take_rubbish(Store *store, TextList *refs, Error *err)
{
    return run(store,
               &(Sql){"UPDATE object_rubbish SET due = now() + interval '10 minutes' WHERE ref IN"
                      " (SELECT ref FROM object_rubbish WHERE due <= now() LIMIT " BATCH
                      "  FOR UPDATE SKIP LOCKED) RETURNING ref",
                      .visit = sql_take_text, .context = refs},
               err);
}

int ledger_forget_rubbish(Store *store, const TextList *refs, Error *err)
{
    return run(store,
               &(Sql){"DELETE FROM object_rubbish WHERE ref = ANY ($1)",
                      SQL_VALUES(SQL_TEXTS((const char *const *)refs->items)), .flags = SQL_REPEATABLE},
               err);
}

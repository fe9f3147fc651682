#include "store/postgres_schema.h"

/*
 * Entry N takes the schema from version N to the next. Released entries never change. Text that is compared
 * or ordered has the collation "C", which goes by bytes as SQLite does. JSON is kept as text, because jsonb
 * can hold no NUL and reorders members.
 */
const char *const postgres_migrations[] = {
    ("CREATE TABLE sandboxes (id text COLLATE \"C\" PRIMARY KEY, created bigint NOT NULL,"
     " desired integer NOT NULL, owner_pid integer NOT NULL, owner_started bigint NOT NULL,"
     " record text NOT NULL);"
     "CREATE INDEX sandboxes_by_age ON sandboxes (created, id);"
     "CREATE TABLE secrets (name text COLLATE \"C\" PRIMARY KEY, sealed bytea NOT NULL);"
     "CREATE TABLE documents (kind text COLLATE \"C\", tenant text COLLATE \"C\", name text COLLATE \"C\","
     " document text NOT NULL, expires_ms bigint, PRIMARY KEY (kind, tenant, name));"
     "CREATE INDEX documents_by_name ON documents (name, kind);"
     "CREATE INDEX documents_by_expiry ON documents (kind, expires_ms) WHERE expires_ms IS NOT NULL;"
     "CREATE INDEX documents_by_tenant_expiry ON documents (kind, tenant, expires_ms DESC NULLS LAST);"
     "CREATE TABLE binding (one boolean PRIMARY KEY DEFAULT true CHECK (one), id text NOT NULL, home text)"),

    ("CREATE TABLE alerts (tenant text COLLATE \"C\", number bigint, id text COLLATE \"C\" NOT NULL UNIQUE,"
     " sandbox text COLLATE \"C\" NOT NULL, kind text COLLATE \"C\" NOT NULL, time bigint NOT NULL,"
     " record text NOT NULL, delivered integer NOT NULL, PRIMARY KEY (tenant, number));"
     "CREATE INDEX alerts_by_sandbox ON alerts (tenant, sandbox, number);"
     "CREATE INDEX alerts_by_kind ON alerts (tenant, kind, number);"
     "CREATE INDEX alerts_undelivered ON alerts (number) WHERE delivered = 0;"
     "CREATE TABLE known_hosts (tenant text COLLATE \"C\", host text COLLATE \"C\", number bigint NOT NULL,"
     " PRIMARY KEY (tenant, host));"
     "CREATE INDEX known_hosts_by_age ON known_hosts (tenant, number);"
     "CREATE TABLE detectors (tenant text COLLATE \"C\", sandbox text COLLATE \"C\", changed bigint NOT NULL,"
     " state bytea NOT NULL, PRIMARY KEY (tenant, sandbox));"
     "CREATE INDEX detectors_by_age ON detectors (changed);"
     "CREATE TABLE harvest (seq bigint NOT NULL); INSERT INTO harvest VALUES (0)"),

    /* See cluster.h. A lone server leaves the new columns of `sandboxes` empty, and so is in no new index. */
    ("CREATE TABLE cluster AS SELECT gen_random_uuid()::text AS id;"
     "CREATE TABLE nodes (name text COLLATE \"C\" PRIMARY KEY, role text NOT NULL, address text NOT NULL,"
     " platform text NOT NULL, home text NOT NULL, place text NOT NULL, incarnation bigserial,"
     " lease interval NOT NULL, expires timestamptz NOT NULL,"
     " started timestamptz NOT NULL DEFAULT clock_timestamp(),"
     " heard timestamptz NOT NULL DEFAULT clock_timestamp(),"
     " steady timestamptz NOT NULL DEFAULT clock_timestamp(), dead boolean NOT NULL DEFAULT false,"
     " draining boolean NOT NULL DEFAULT false, serving boolean NOT NULL DEFAULT false,"
     " missed boolean NOT NULL DEFAULT false, is_full boolean NOT NULL DEFAULT false,"
     " drivers text[] NOT NULL, templates text[] NOT NULL DEFAULT '{}', sandboxes bigint NOT NULL DEFAULT 0,"
     " memory bigint NOT NULL DEFAULT 0, most_sandboxes bigint NOT NULL DEFAULT 0,"
     " most_memory bigint NOT NULL DEFAULT 0, host_memory bigint NOT NULL DEFAULT 0) WITH (fillfactor = 20);"
     "CREATE UNLOGGED TABLE work (id text COLLATE \"C\" PRIMARY KEY, kind integer NOT NULL, tenant text,"
     " driver text, template text, sandbox text, memory bigint NOT NULL, worker text COLLATE \"C\","
     " answered boolean NOT NULL, lapses timestamptz NOT NULL);"
     "CREATE INDEX work_unanswered ON work (worker) WHERE NOT answered;"
     "ALTER TABLE sandboxes ADD worker text COLLATE \"C\", ADD epoch bigint NOT NULL DEFAULT 0,"
     " ADD writer bigint NOT NULL DEFAULT 0, ADD serial bigint NOT NULL DEFAULT 0,"
     " ADD tenant text COLLATE \"C\", ADD name text COLLATE \"C\", ADD description text, ADD status text,"
     " ADD annex text, ADD cpus bigint, ADD memory bigint, ADD disk bigint, ADD live boolean,"
     " ADD counted boolean, ADD due bigint;"
     "CREATE UNIQUE INDEX sandboxes_by_name ON sandboxes (tenant, name) WHERE name IS NOT NULL;"
     "CREATE INDEX sandboxes_by_tenant ON sandboxes (tenant, created, id) WHERE tenant IS NOT NULL;"
     "CREATE INDEX sandboxes_by_worker ON sandboxes (worker) WHERE worker IS NOT NULL;"
     "CREATE INDEX sandboxes_by_due ON sandboxes (due) WHERE worker IS NULL AND due IS NOT NULL;"
     "CREATE INDEX sandboxes_counted ON sandboxes (tenant) INCLUDE (id, cpus, memory, disk, live)"
     " WHERE counted"),

    /* See core/cluster/evidence_state.h. Hashes and signatures are in hexadecimal. */
    ("CREATE SEQUENCE audit_tickets;"
     "CREATE TABLE audit_register (count bigint NOT NULL, signature text NOT NULL);"
     "INSERT INTO audit_register VALUES (0, '');"
     "CREATE TABLE audit_chains (id text COLLATE \"C\" PRIMARY KEY, number bigint NOT NULL UNIQUE,"
     " node text NOT NULL, process text NOT NULL, seq bigint NOT NULL DEFAULT 0,"
     " hash text NOT NULL DEFAULT '', signature text NOT NULL, first bigint NOT NULL DEFAULT 1,"
     " first_signature text, flushed bigint NOT NULL DEFAULT 0) WITH (fillfactor = 50);"
     "CREATE INDEX audit_chains_by_process ON audit_chains (process);"
     "CREATE TABLE audit_entries (chain text COLLATE \"C\", seq bigint, time bigint NOT NULL,"
     " line text NOT NULL, PRIMARY KEY (chain, seq));"
     "CREATE INDEX audit_entries_by_time ON audit_entries (time);"
     "CREATE TABLE audit_spools (tenant text COLLATE \"C\", sandbox text COLLATE \"C\","
     " length bigint NOT NULL DEFAULT 0, digest text, signature text, began bigint NOT NULL DEFAULT 0,"
     " written bigint NOT NULL DEFAULT 0, pruned bigint NOT NULL DEFAULT 0,"
     " disordered boolean NOT NULL DEFAULT false, policy text, given bigint NOT NULL DEFAULT 0,"
     " changed bigint NOT NULL DEFAULT 0, PRIMARY KEY (tenant, sandbox));"
     "CREATE INDEX audit_spools_by_time ON audit_spools (written);"
     "CREATE INDEX audit_spools_by_change ON audit_spools (tenant, changed);"
     "CREATE INDEX audit_spools_by_policy ON audit_spools (tenant, given) WHERE policy IS NOT NULL;"
     "CREATE TABLE audit_extents (tenant text COLLATE \"C\", sandbox text COLLATE \"C\", start bigint,"
     " chain text COLLATE \"C\" NOT NULL, seq bigint NOT NULL, records bytea NOT NULL,"
     " PRIMARY KEY (tenant, sandbox, start));"
     "CREATE INDEX audit_extents_by_entry ON audit_extents (chain, seq);"
     "CREATE TABLE audit_policies (tenant text COLLATE \"C\", digest text COLLATE \"C\", text bytea NOT NULL,"
     " used bigint NOT NULL, PRIMARY KEY (tenant, digest));"
     "CREATE TABLE audit_stays (tenant text COLLATE \"C\", sandbox text COLLATE \"C\","
     " chain text COLLATE \"C\", ticket bigint NOT NULL, roster text NOT NULL,"
     " PRIMARY KEY (tenant, sandbox, chain));"
     "CREATE INDEX audit_stays_by_chain ON audit_stays (chain);"
     "ALTER TABLE alerts ADD owner text NOT NULL DEFAULT '';"
     "ALTER TABLE harvest ADD owner text NOT NULL DEFAULT '' UNIQUE"),

    /* See core/cluster/follower.c and vault/turns.h. */
    ("CREATE SEQUENCE rounds;"
     "CREATE TABLE followed (topic text, node text, round bigint NOT NULL, PRIMARY KEY (topic, node));"
     "CREATE TABLE renewals (name text PRIMARY KEY, node text NOT NULL, until timestamptz NOT NULL)"),

    /* See objects/ledger.h. */
    ("CREATE TABLE objects (ref text COLLATE \"C\" PRIMARY KEY, name text COLLATE \"C\" NOT NULL UNIQUE,"
     " due timestamptz, damaged boolean NOT NULL DEFAULT false);"
     "CREATE INDEX objects_by_due ON objects (due) WHERE due IS NOT NULL;"
     "CREATE TABLE object_parts (whole text COLLATE \"C\" REFERENCES objects ON DELETE CASCADE,"
     " part text COLLATE \"C\" REFERENCES objects, PRIMARY KEY (whole, part));"
     "CREATE INDEX object_parts_by_part ON object_parts (part);"
     "CREATE TABLE object_pins (holder text COLLATE \"C\", ref text COLLATE \"C\" REFERENCES objects,"
     " made timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (holder, ref));"
     "CREATE INDEX object_pins_by_ref ON object_pins (ref);"
     "CREATE TABLE object_aliases (alias text COLLATE \"C\" PRIMARY KEY,"
     " ref text COLLATE \"C\" NOT NULL REFERENCES objects ON DELETE CASCADE);"
     "CREATE INDEX object_aliases_by_ref ON object_aliases (ref);"
     "CREATE TABLE object_rubbish (ref text COLLATE \"C\" PRIMARY KEY, due timestamptz NOT NULL)"),

    /*
     * Most rows are of sandboxes that no worker has, and no request should have to read all those. Their
     * share of a quota is kept as a total, which a create neither changes nor waits for.
     */
    ("CREATE TABLE resting (tenant text COLLATE \"C\" PRIMARY KEY, sandboxes bigint NOT NULL,"
     " disk bigint NOT NULL) WITH (fillfactor = 20);"
     "CREATE FUNCTION count_resting() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
     " IF OLD.counted AND OLD.worker IS NULL THEN UPDATE resting"
     " SET sandboxes = sandboxes - 1, disk = disk - OLD.disk WHERE tenant = OLD.tenant; END IF;"
     " IF NEW.counted AND NEW.worker IS NULL THEN INSERT INTO resting AS r VALUES (NEW.tenant, 1, NEW.disk)"
     " ON CONFLICT (tenant) DO UPDATE SET sandboxes = r.sandboxes + 1, disk = r.disk + NEW.disk; END IF;"
     " RETURN NULL; END $$;"
     "CREATE TRIGGER count_resting AFTER INSERT OR DELETE OR UPDATE OF worker ON sandboxes"
     " FOR EACH ROW EXECUTE FUNCTION count_resting();"
     "INSERT INTO resting SELECT tenant, count(*), sum(disk) FROM sandboxes"
     " WHERE counted AND worker IS NULL GROUP BY tenant;"
     "DROP INDEX sandboxes_counted;"
     "CREATE INDEX sandboxes_counted ON sandboxes (tenant) INCLUDE (id, cpus, memory, disk, live)"
     " WHERE counted AND worker IS NOT NULL;"
     /* These conditions are those of cluster/listings.c and cluster/traffic.c. */
     "CREATE INDEX sandboxes_unpaused ON sandboxes (tenant, created, id)"
     " WHERE tenant IS NOT NULL AND desired <> 2 AND NOT status::jsonb @> '{\"shelved\":true}';"
     "CREATE INDEX sandboxes_wakeable ON sandboxes (id) WHERE worker IS NULL AND desired <> 2"
     " AND (NOT status::jsonb @> '{\"shelved\":true}' OR annex::jsonb @> '{\"autoResume\":true}')"),
};

const size_t postgres_migration_count = COUNT_OF(postgres_migrations);

/* Taking over from the last cordond, which may have been killed at any step. */

#include "base/directory.h"
#include "base/log.h"
#include "core/alerts/quarantine_state.h"
#include "core/cluster/moves_state.h"
#include "core/cluster/node.h"
#include "core/sandbox/pools.h"
#include "core/sandbox/snapshots.h"
#include "core/volume/volume_state.h"

/* One whose record cannot be read can still be listed and removed, and is not removed unasked. */
int core_load_sandbox(Core *core, const HeldRow *held, Sandbox **ret, Error *err)
{
    const SandboxRow *row = &held->row;
    if (!is_sandbox_id(row->id))
        return error_set(err, -EBADMSG, "the store holds a sandbox whose id is damaged");
    SandboxRecord record;
    const bool readable = sandbox_record_parse(row->record, &record);
    Sandbox *sandbox = sandbox_new(core, row->id, record);
    sandbox->epoch = held->epoch;
    if (readable && row->desired >= DESIRED_RUNNING && row->desired <= DESIRED_SUSPENDED) {
        sandbox->desired = record.pending ? DESIRED_DELETED : row->desired;
        sandbox_restore_owner(sandbox, row->owner);
    } else {
        log_line("%s: its record is damaged, or from a newer Cordon than this", row->id);
        sandbox->desired = DESIRED_STOPPED;
    }
    text_print(sandbox->standing.name, sizeof sandbox->standing.name, "%s", record.name);
    sandbox->standing.pooling = record.pool[0] ? POOLING_READY : POOLING_NONE;
    HOLD(&core->lock);
    list_append(&core->sandboxes, &sandbox->node);
    *ret = sandbox_ref(sandbox);
    return 0;
}

static int load_held(void *context, const HeldRow *held, Error *err)
{
    AUTO(sandbox_unref_pointer) Sandbox *sandbox = NULL;
    return core_load_sandbox(context, held, &sandbox, err);
}

static int load_sandbox(void *context, const SandboxRow *row, Error *err)
{
    return load_held(context, &(HeldRow){.row = *row}, err);
}

static int load_sandboxes(Core *core, Error *err)
{
    if (cluster_is_worker())
        return store_each_sandbox_of(core->store, cluster_settings()->node, load_held, core, err);
    return cluster_is_api() ? 0 : store_each_sandbox(core->store, load_sandbox, core, err);
}

/* Left to run, it would have a policy that nobody could change. It syncs its disk as it stops. */
static void dismiss_foreign_warden(Sandbox *sandbox)
{
    log_line("%s was started by another version of Cordon, so it is stopped and keeps its files: "
             "`cordon resume` starts it again",
             sandbox->id);
    sandbox_note(sandbox, "upgrade", "it was started by another version of Cordon");
    warden_process_end(&sandbox->warden, false);
}

static void adopt(UNUSED void *context, Sandbox *sandbox)
{
    HOLD(&sandbox->lock);
    Usage usage;
    sandbox_check_arrival(sandbox);
    if (warden_process_adopt(sandbox->directory, &sandbox->warden) == 0 &&
        warden_process_is_foreign(&sandbox->warden))
        dismiss_foreign_warden(sandbox);
    /* It answers once it has finished whatever it was last asked. */
    if (sandbox->warden.process >= 0 && !sandbox->quarantined)
        (void)warden_process_usage(&sandbox->warden, false, &usage, NULL);
    sandbox->authority_due_ms = moment_now();
    if (!sandbox->quarantined)
        ceiling_enforce(sandbox);
    sandbox_publish(sandbox);
}

static void converge(UNUSED void *context, Sandbox *sandbox)
{
    HOLD(&sandbox->lock);
    Error err = {0};
    if (sandbox->pool[0] && !pools_can_hand_out(sandbox))
        sandbox->desired = DESIRED_DELETED;
    /* Fetching one that is to run on is left to its keeper, so that the server starts meanwhile. */
    sandbox->moving.has_tried = true;
    const int r = sandbox_reconcile(sandbox, &err);
    sandbox->moving.has_tried = false;
    if (r < 0 || keeper_notify(sandbox, &err) < 0)
        log_line("%s: %s", sandbox->id, err.message);
    if (sandbox->quarantined) {
        quarantine_complete_later(sandbox);
        return;
    }
    sandbox_start_programs_later(sandbox);
    /* Its policy may have been stored and not yet sent. */
    if (!sandbox->record.offline)
        sandbox_reconfigure(sandbox);
}

/* These go first, so that nothing that follows waits for a volume that one has. */
static void converge_porter(void *context, Sandbox *sandbox)
{
    if (sandbox->is_porter)
        converge(context, sandbox);
}

static bool is_listed(Core *core, const char *name, bool as_family)
{
    HOLD(&core->lock);
    LIST_FOR_EACH (node, &core->sandboxes) {
        const Sandbox *sandbox = CONTAINER_OF(node, Sandbox, node);
        if (text_equal(as_family ? sandbox->family : sandbox->id, name))
            return true;
    }
    return false;
}

/* The host may have crashed before a sandbox's row reached the disk. */
static int sweep_sandbox(Core *core, const char *name, const char *path, Error *err)
{
    WardenProcess warden = WARDEN_NONE;
    if (!is_sandbox_id(name) || is_listed(core, name, false))
        return 0;
    if (warden_process_adopt(path, &warden) == 0)
        warden_process_end(&warden, true);
    return warden_process_purge(path, err);
}

static int sweep_ledger(Core *core, const char *name, const char *path, Error *err)
{
    const bool is_left_over = is_sandbox_id(name) && !is_listed(core, name, true);
    return is_left_over && unlink(path) < 0 ? error_system(err, "remove %s", path) : 0;
}

static void sweep(Core *core, const char *folder,
                  int (*visit)(Core *, const char *name, const char *path, Error *))
{
    AUTO_FREE char *parent = text_format("%s/%s", core->home, folder);
    AUTO(closedir_pointer) DIR *listing = opendir(parent);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        AUTO_FREE char *path = text_format("%s/%s", parent, entry->d_name);
        Error err = {0};
        if (visit(core, entry->d_name, path, &err) < 0)
            log_line("%s", err.message);
    }
}

int core_recover(Core *core, Error *err)
{
    int r = load_sandboxes(core, err);
    if (r < 0 || (r = quarantine_recover(core, err)) < 0)
        return r;
    core_each_sandbox(core, adopt, NULL);
    sweep(core, "sandboxes", sweep_sandbox);
    if (in_cluster())
        node_note_vetted();
    sweep(core, "ledgers", sweep_ledger);
    sweep(core, "snapshots", snapshot_sweep);
    core_each_sandbox(core, converge_porter, NULL);
    if ((r = volumes_load(core, err)) < 0)
        return r;
    core_each_sandbox(core, converge, NULL);
    pools_resume(core);
    return 0;
}

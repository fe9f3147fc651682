/* Where each sandbox's audit records are. They outlive it, so their place says whose they are. */
#include "core/audit/trail.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/directory.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "core/audit/journal.h"
#include "core/cluster/cluster.h"
#include "core/cluster/evidence.h"
#include "core/state.h"

#define POLICY_SUFFIX ".policy"

bool trail_is_host_volume(const char *id)
{
    return text_after(id, TRAIL_HOST "-") != NULL;
}

char *trail_directory(const Core *core, const char *tenant)
{
    return text_equal(tenant, TENANT_DEFAULT) ? text_format("%s/audit", core->home)
                                              : text_format("%s/audit/tenant-%s", core->home, tenant);
}

char *trail_path(const Core *core, const char *tenant, const char *id)
{
    AUTO_FREE char *directory = trail_directory(core, tenant);
    return text_format("%s/%s.jsonl", directory, id);
}

char *trail_policy_path(const Core *core, const char *tenant, const char *id)
{
    AUTO_FREE char *directory = trail_directory(core, tenant);
    return text_format("%s/%s" POLICY_SUFFIX, directory, id);
}

int trail_prepare(const Sandbox *sandbox, Error *err)
{
    AUTO_FREE char *directory = trail_directory(sandbox->core, sandbox->tenant);
    int r = directory_make(AT_FDCWD, directory, 0700, err);
    if (r < 0)
        return r;
    journal_expect(sandbox->core, sandbox->tenant, sandbox->id);
    trail_keep_policy(sandbox);
    return 0;
}

/* Not synced, since every start would wait for that, and the store has it too while the sandbox exists. */
void trail_keep_policy(const Sandbox *sandbox)
{
    if (sandbox->record.pool[0] || sandbox->is_porter)
        return;
    AUTO_FREE char *path = trail_policy_path(sandbox->core, sandbox->tenant, sandbox->id);
    AUTO_FREE char *draft = text_format("%s.new", path);
    const char *policy = sandbox->record.policy;
    Error err = {0};
    int r = file_write(AT_FDCWD, draft, policy, strlen(policy), 0600, &err);
    if (r == 0 && rename(draft, path) < 0)
        r = error_system(&err, "rename %s", draft);
    if (r < 0) {
        log_line("%s: %s", sandbox->id, err.message);
        (void)unlink(draft);
        (void)unlink(path);
    }
}

int trail_write(Core *core, const char *tenant, const char *id, AuditRecord record, const json_t *details,
                Error *err)
{
    AUTO_FREE char *members = details ? json_dumps(details, JSON_COMPACT | JSON_ENSURE_ASCII) : NULL;
    record.details = members;
    AUTO_FREE char *path = trail_path(core, tenant, id);
    journal_expect(core, tenant, id);
    AUTO_CLOSE int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    Loop *loop = NULL;
    int r = file < 0 ? error_system(err, "open %s", path) : loop_new(&loop, err);
    if (r < 0)
        return r;
    Spool *spool = spool_new(loop, fd_take(&file), trail_is_host_volume(id) ? TRAIL_HOST : id, NULL, NULL);
    r = spool_write(spool, &record);
    spool_free(spool);
    loop_free(loop);
    /* The collector may have come between, and found nothing. */
    journal_expect(core, tenant, id);
    return r < 0 ? error_errno(err, r, "write %s", path) : 0;
}

void trail_note(Core *core, const char *tenant, const char *id, AuditRecord record, const json_t *details)
{
    Error err = {0};
    if (trail_write(core, tenant, id, record, details, &err) < 0)
        log_line("%s: %s", id, err.message);
}

void sandbox_note(const Sandbox *sandbox, const char *action, const char *reason)
{
    trail_note(sandbox->core, sandbox->tenant, sandbox->id,
               (AuditRecord){.event = AUDIT_LIFECYCLE, .action = action, .reason = reason}, NULL);
}

int trail_identify(Core *core, const Caller *caller, const char *name, char **ret_id, Error *err)
{
    if (cluster_is_api() && !is_sandbox_id(name)) {
        AUTO_JSON json_t *row = NULL;
        const int r = store_find_sandbox(core->store, caller->tenant, name, &row, err);
        if (r == 0)
            *ret_id = text_copy(json_text_or(row, "id", ""));
        return r;
    }
    AUTO(sandbox_unref_pointer) Sandbox *named = NULL;
    if (!is_sandbox_id(name) && core_find(core, caller, name, &named, err) < 0)
        return -ENOENT;
    *ret_id = text_copy(named ? named->id : name);
    return 0;
}

int trail_check_known(Core *core, const Caller *caller, const char *id, Error *err)
{
    if (cluster_is_api())
        return evidence_check_known(core, caller->tenant, id, err);
    AUTO_CLOSE int spool = core_open_audit(core, caller, id, err);
    return MIN(spool, 0);
}

static int write_bytes(void *file, Reader bytes, Error *err)
{
    const int r = fd_write_all(*(const int *)file, bytes.next, bytes.left);
    return r < 0 ? error_errno(err, r, "copy the audit records") : 0;
}

static int copy_shared(Core *core, const char *tenant, const char *id, Error *err)
{
    int r = evidence_gather(core, tenant, id, NULL, err) ?: evidence_check_known(core, tenant, id, err);
    if (r < 0)
        return r;
    AUTO_FREE char *path = text_format("%s/records-XXXXXX", core->home);
    AUTO_CLOSE int file = mkostemp(path, O_CLOEXEC);
    if (file < 0 || unlink(path) < 0)
        return error_errno(err, -EIO, "make a file in %s", core->home);
    r = evidence_read_bytes(core, tenant, id, &(uint64_t){0}, write_bytes, &file, err);
    if (r == 0 && lseek(file, 0, SEEK_SET) < 0)
        r = error_system(err, "copy the audit records");
    return r < 0 ? r : fd_take(&file);
}

int core_open_audit(Core *core, const Caller *caller, const char *name, Error *err)
{
    AUTO_FREE char *id = NULL;
    int r = trail_identify(core, caller, name, &id, err);
    if (r < 0)
        return r;
    if (cluster_is_api())
        return copy_shared(core, caller->tenant, id, err);
    AUTO_FREE char *path = trail_path(core, caller->tenant, id);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return error_set(err, -ENOENT, "there are no records of a sandbox '%.64s'", name);
    return fd < 0 ? error_system(err, "open %s", path) : fd;
}

int core_read_last_policy(Core *core, const Caller *caller, const char *name, Buffer *ret, Error *err)
{
    AUTO_FREE char *id = NULL;
    int r = trail_identify(core, caller, name, &id, err);
    if (r < 0)
        return r;
    if (cluster_is_api())
        return evidence_read_last_policy(core, caller->tenant, id, ret, err);
    AUTO_FREE char *directory = trail_directory(core, caller->tenant);
    AUTO_FREE char *path = text_format("%s/%s" POLICY_SUFFIX, directory, id);
    AUTO(buffer_done) Buffer policy = {0};
    r = file_read(AT_FDCWD, path, POLICY_SIZE_LIMIT, &policy, err);
    /* A crash of the host can leave it empty. */
    if (r == -ENOENT || (r == 0 && buffer_length(&policy) == 0))
        return error_set(err, -ENOENT, "no policy is kept of a sandbox '%.64s'", name);
    if (r == 0)
        *ret = TAKE(policy);
    return r;
}

int core_find_latest(Core *core, const Caller *caller, char **ret_id, Error *err)
{
    if (cluster_is_api())
        return evidence_find_latest(core, caller->tenant, ret_id, err);
    AUTO_FREE char *path = trail_directory(core, caller->tenant);
    AUTO(closedir_pointer) DIR *directory = opendir(path);
    if (!directory && errno != ENOENT)
        return error_system(err, "open %s", path);
    char *latest = NULL;
    struct timespec when = {0};
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        struct stat status;
        if (!text_ends_with(entry->d_name, POLICY_SUFFIX) ||
            fstatat(dirfd(directory), entry->d_name, &status, 0) < 0 || status.st_mtim.tv_sec < when.tv_sec ||
            (status.st_mtim.tv_sec == when.tv_sec && status.st_mtim.tv_nsec < when.tv_nsec))
            continue;
        when = status.st_mtim;
        free(latest);
        latest = text_copy_part(entry->d_name, strlen(entry->d_name) - strlen(POLICY_SUFFIX));
    }
    *ret_id = latest;
    return 0;
}

#include "core/sandbox/history.h"

#include <stdio.h>
#include <sys/stat.h>

#include "audit/filter.h"
#include "base/directory.h"
#include "base/file.h"
#include "core/audit/journal.h"
#include "core/audit/trail.h"
#include "core/cluster/cluster.h"
#include "core/cluster/evidence.h"
#include "core/state.h"
#include "image/sha256.h"

#define TIME_SIZE 64
#define CLOCK_SLACK_MS 2000

static pthread_mutex_t texts_lock = PTHREAD_MUTEX_INITIALIZER;

static char *policies_directory(const Core *core, const char *tenant)
{
    AUTO_FREE char *directory = trail_directory(core, tenant);
    return text_format("%s/policies", directory);
}

static char *policy_path(const Core *core, const char *tenant, const char *hex)
{
    AUTO_FREE char *directory = policies_directory(core, tenant);
    return text_format("%s/%s.json", directory, hex);
}

/* A text's time is that of its last use, which history_trim() goes by. A crash can leave a new one short. */
static bool renew(const char *path, size_t size)
{
    HOLD(&texts_lock);
    struct stat status;
    return stat(path, &status) == 0 && (uint64_t)status.st_size == size &&
           utimensat(AT_FDCWD, path, NULL, 0) == 0;
}

/* Most sandboxes have a policy that an earlier one had. */
static int keep_text(const Sandbox *sandbox, const char *hex, Reader text, Error *err)
{
    AUTO_FREE char *path = policy_path(sandbox->core, sandbox->tenant, hex);
    if (renew(path, text.left))
        return 0;
    AUTO_FREE char *directory = policies_directory(sandbox->core, sandbox->tenant);
    AUTO_FREE char *draft = text_format("%s/%s.new", directory, sandbox->id);
    int r = directory_make(AT_FDCWD, directory, 0700, err);
    if (r == 0)
        r = file_write(AT_FDCWD, draft, text.next, text.left, 0600, err);
    if (r == 0 && rename(draft, path) < 0)
        r = error_system(err, "rename %s", draft);
    if (r < 0)
        (void)unlink(draft);
    return r;
}

static Reader text_in_force(const Sandbox *sandbox)
{
    return reader_of(sandbox->record.policy_in_force, strlen(sandbox->record.policy_in_force));
}

static int write_policy(Sandbox *sandbox, const Sha256 *digest, AuditRecord record, Error *err)
{
    AUTO_JSON json_t *details = json_pack("{s:s+}", "digest", SHA256_PREFIX, digest->hex);
    record.event = AUDIT_POLICY;
    int r = keep_text(sandbox, digest->hex, text_in_force(sandbox), err);
    if (r == 0)
        r = trail_write(sandbox->core, sandbox->tenant, sandbox->id, record, details, err);
    if (r < 0)
        return error_prefix(err, -EIO, "record the policy");
    memcpy(sandbox->recorded_policy, digest->hex, sizeof sandbox->recorded_policy);
    return 0;
}

int history_note_policy(Sandbox *sandbox, const char *action, const char *reason, const char *by, Error *err)
{
    const Sha256 digest = sha256_of(text_in_force(sandbox));
    return write_policy(sandbox, &digest, (AuditRecord){.action = action, .reason = reason, .by = by}, err);
}

int history_cover_policy(Sandbox *sandbox, Error *err)
{
    const Sha256 digest = sha256_of(text_in_force(sandbox));
    if (sandbox->record.pool[0] || text_equal(digest.hex, sandbox->recorded_policy))
        return 0;
    const bool is_offline = !text_equal(sandbox->record.policy_in_force, sandbox->record.policy);
    const char *action = is_offline ? "offline" : sandbox->recorded_policy[0] ? "restore" : "keep";
    /* A full log must not keep a network open, or anybody from their files. What is kept, an earlier server
     * has recorded. */
    const bool is_needed = text_equal(action, "restore");
    int r = write_policy(sandbox, &digest, (AuditRecord){.action = action}, err);
    return is_needed ? r : 0;
}

static int sync_path(const char *path, Error *err)
{
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC);
    return file < 0 || fsync(file) < 0 ? error_errno(err, -EIO, "sync %s", path) : 0;
}

int history_sync(const Sandbox *sandbox, Error *err)
{
    AUTO_FREE char *text = policy_path(sandbox->core, sandbox->tenant, sandbox->recorded_policy);
    AUTO_FREE char *directory = policies_directory(sandbox->core, sandbox->tenant);
    AUTO_FREE char *trail = trail_path(sandbox->core, sandbox->tenant, sandbox->id);
    int r = 0;
    for (const char *const *path = TEXTS(text, directory, trail); r == 0 && *path; path++)
        r = sync_path(*path, err);
    return r;
}

int history_read_policy(const Core *core, const char *tenant, const char *digest, Buffer *ret, Error *err)
{
    Sha256 expected;
    if (!sha256_parse(digest, &expected))
        return error_set(err, -EINVAL, "a policy's digest is " SHA256_PREFIX " and 64 hexadecimal digits");
    AUTO_FREE char *path = policy_path(core, tenant, expected.hex);
    AUTO(buffer_done) Buffer text = buffer_with_limit(POLICY_SIZE_LIMIT);
    int r = cluster_is_api() ? evidence_read_policy(core, tenant, expected.hex, &text, err)
                             : file_read(AT_FDCWD, path, POLICY_SIZE_LIMIT, &text, err);
    if (r == -ENOENT)
        return error_set(err, r, "the policy %s is not kept", digest);
    if (r < 0)
        return r;
    if (!text_equal(sha256_of(buffer_reader(&text)).hex, expected.hex))
        return error_set(err, -EBADMSG, "what is kept of the policy %s does not have that digest", digest);
    *ret = TAKE(text);
    return 0;
}

/* Returns when the oldest of the spools in @path began, or 0 if that cannot be told. */
static uint64_t find_beginning(const char *path)
{
    AUTO(closedir_pointer) DIR *directory = opendir(path);
    if (!directory)
        return 0;
    uint64_t earliest = moment_now();
    for (const struct dirent *entry; earliest > 0 && (entry = readdir(directory));) {
        AUTO_FREE char *id = text_copy_part(entry->d_name, strcspn(entry->d_name, "."));
        if (!is_sandbox_id(id) || !text_equal(entry->d_name + strlen(id), ".jsonl"))
            continue;
        AUTO_CLOSE int spool = openat(dirfd(directory), entry->d_name, O_RDONLY | O_CLOEXEC);
        char start[TIME_SIZE];
        const ssize_t got = spool < 0 ? -1 : read(spool, start, sizeof start);
        const uint64_t began = got > 0 ? record_time(reader_of(start, (size_t)got)) : 0;
        if (got != 0)
            earliest = MIN(earliest, began);
    }
    return earliest;
}

/* A spool names a text only after it has begun, so none names one that was last used before they all had. */
static void trim_tenant(const Core *core, const char *tenant)
{
    AUTO_FREE char *spools = trail_directory(core, tenant);
    AUTO_FREE char *texts = policies_directory(core, tenant);
    const uint64_t beginning = find_beginning(spools);
    AUTO(closedir_pointer) DIR *directory = opendir(texts);
    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        HOLD(&texts_lock);
        struct stat status;
        if (fstatat(dirfd(directory), entry->d_name, &status, 0) == 0 && S_ISREG(status.st_mode) &&
            (uint64_t)status.st_mtim.tv_sec * 1000 + CLOCK_SLACK_MS < beginning)
            (void)unlinkat(dirfd(directory), entry->d_name, 0);
    }
}

void history_trim(const Core *core)
{
    trim_tenant(core, TENANT_DEFAULT);
    AUTO_FREE char *path = trail_directory(core, TENANT_DEFAULT);
    AUTO(text_list_done) TextList names = {0};
    (void)directory_list(AT_FDCWD, path, &names);
    for (size_t i = 0; i < names.count; i++)
        if (text_after(names.items[i], "tenant-"))
            trim_tenant(core, text_after(names.items[i], "tenant-"));
}

static int enrol(const Sandbox *sandbox, const json_t *labels, Error *err)
{
    if (json_object_size(labels) == 0)
        return 0;
    AUTO_JSON json_t *details = json_pack("{s:s,s:o}", "of", sandbox->id, "labels", json_deep_copy(labels));
    /* Or a report would not know of a sandbox whose worker died before it had shipped this. */
    AUTO_FREE char *members = in_cluster() ? json_dumps(details, JSON_COMPACT | JSON_ENSURE_ASCII) : NULL;
    AUTO_FREE char *line = members ? text_format("%s\n", members) : NULL;
    const int r = evidence_begin_stay(sandbox, line, err);
    if (r < 0)
        return r;
    AUTO_FREE char *roster = journal_current_volume(sandbox->core, TRAIL_ROSTER);
    return trail_write(sandbox->core, sandbox->tenant, roster,
                       (AuditRecord){.event = AUDIT_LIFECYCLE, .action = "label"}, details, err);
}

static const char *unless_empty(const char *text)
{
    return text[0] ? text : NULL;
}

int history_note_creation(Sandbox *sandbox, bool was_pooled, const char *by, Error *err)
{
    const SandboxRecord *record = &sandbox->record;
    /* clang-format off */
    AUTO_JSON json_t *details = json_pack("{s:s*,s:o,s:s*,s:s*,s:s*,s:s*,s:s*,s:o*}",
        "name", unless_empty(record->name),
        "labels", json_is_object(record->labels) ? json_deep_copy(record->labels) : json_object(),
        "template", unless_empty(record->template),
        "digest", unless_empty(record->digest),
        "driver", record->driver,
        "parent", unless_empty(record->parent),
        "snapshot", is_snapshot_id(record->origin) ? record->origin : NULL,
        "volumes", json_array_size(sandbox->volumes) > 0 ? json_deep_copy(sandbox->volumes) : NULL);
    /* clang-format on */
    int r = trail_write(sandbox->core, sandbox->tenant, sandbox->id,
                        (AuditRecord){.event = AUDIT_LIFECYCLE, .action = "create", .by = by}, details, err);
    if (r == 0)
        r = enrol(sandbox, record->labels, err);
    if (r < 0)
        return error_prefix(err, -EIO, "record the creation");
    const char *action = was_pooled ? "pool" : record->parent[0] ? "fork" : "create";
    return history_note_policy(sandbox, action, NULL, by, err);
}

int history_note_labels(const Sandbox *sandbox, const json_t *labels, const char *by, Error *err)
{
    if (json_equal(labels, sandbox->record.labels))
        return 0;
    AUTO_JSON json_t *details = json_pack("{s:o}", "labels", json_deep_copy(labels));
    int r = trail_write(sandbox->core, sandbox->tenant, sandbox->id,
                        (AuditRecord){.event = AUDIT_LIFECYCLE, .action = "label", .by = by}, details, err);
    if (r == 0)
        r = enrol(sandbox, labels, err);
    return r < 0 ? error_prefix(err, -EIO, "record the labels") : 0;
}

void history_note_setting(Core *core, const Caller *caller, const char *action, json_t *details)
{
    AUTO_FREE char *volume = journal_current_volume(core, TRAIL_HOST);
    trail_note(core, TENANT_DEFAULT, volume,
               (AuditRecord){.event = AUDIT_POLICY, .action = action, .by = caller->by}, details);
    json_decref(details);
}

#include "workspace/guest_commands.h"

#include <stdio.h>
#include <sys/file.h>
#include <time.h>

#include "base/fd.h"
#include "base/file.h"
#include "workspace/agreement.h"
#include "workspace/content.h"
#include "workspace/git_layout.h"
#include "workspace/guest.h"
#include "workspace/guest_put.h"
#include "workspace/guest_receive.h"
#include "workspace/guest_scan.h"
#include "workspace/guest_upper.h"
#include "workspace/guest_watch.h"
#include "workspace/path.h"
#include "workspace/tree.h"

#define RECORD_NAME "workspace"
#define RECORD_FORMAT "cordon workspace record 2"

typedef struct Guest {
    const GuestSetting *setting;
    Stream stream;
    int root, lock;
    Scope scope;
    Manifest known;
} Guest;

static void guest_done(Guest *guest)
{
    stream_done(&guest->stream);
    fd_close(&guest->root);
    fd_close(&guest->lock);
    scope_done(&guest->scope);
    manifest_done(&guest->known);
}

/* An entry's own encoding has no stamp for a directory. */
static void encode_directory_stamps(const Manifest *known, Buffer *out)
{
    for (size_t i = 0; i < known->count; i++)
        if (known->entries[i].kind == ENTRY_DIRECTORY)
            buffer_add_u8(out, (known->entries[i].changed_ns & STAMP_BEFORE) != 0);
}

static int decode_record(Reader reader, Guest *guest)
{
    Manifest *known = &guest->known;
    if (!text_equal(reader_string(&reader), RECORD_FORMAT) || scope_decode(&reader, &guest->scope) < 0 ||
        manifest_decode(&reader, known, NULL) < 0)
        return -EBADMSG;
    for (size_t i = 0; i < known->count; i++)
        if (known->entries[i].kind == ENTRY_DIRECTORY && reader_u8(&reader))
            known->entries[i].changed_ns = STAMP_BEFORE;
    return reader_finish(&reader);
}

static int save_record(const Guest *guest, Error *err)
{
    AUTO(buffer_done) Buffer record = buffer_with_limit(MANIFEST_MAX_ENCODED);
    buffer_add_string(&record, RECORD_FORMAT);
    scope_encode(&guest->scope, &record);
    manifest_encode(&guest->known, &record);
    encode_directory_stamps(&guest->known, &record);
    if (buffer_status(&record) < 0)
        return error_set(err, -EFBIG, "the record of the workspace is too large");

    int r = directory_make(AT_FDCWD, guest->setting->state, 0755, err);
    AUTO_CLOSE int state = r < 0 ? r : directory_open(AT_FDCWD, guest->setting->state, err);
    if (state < 0)
        return state;
    return file_replace(state, RECORD_NAME, buffer_data(&record), buffer_length(&record), 0600, err);
}

/* Fails with -ENOENT if no copy ever finished. */
static int load_record(Guest *guest, Error *err)
{
    AUTO_FREE char *path = path_join(guest->setting->state, RECORD_NAME);
    AUTO(buffer_done) Buffer record = {0};
    int r = file_read(AT_FDCWD, path, MANIFEST_MAX_ENCODED, &record, err);
    if (r < 0)
        return r;
    if (decode_record(buffer_reader(&record), guest) < 0)
        return error_set(err, -EBADMSG, "%s is damaged, or from another version", path);
    return 0;
}

static int open_root(Guest *guest, Error *err)
{
    guest->root = open(guest->setting->workspace, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return guest->root < 0 ? error_system(err, "open %s", guest->setting->workspace) : 0;
}

/* A command whose caller was killed may still be at work. */
static int begin(Guest *guest, Error *err)
{
    guest->lock = directory_open(AT_FDCWD, guest->setting->state, NULL);
    if (guest->lock >= 0)
        (void)flock(guest->lock, LOCK_EX);
    int r = load_record(guest, err);
    return r < 0 ? r : open_root(guest, err);
}

static int add_mark(const Guest *guest, const char *path, Manifest *marks, Error *err)
{
    AUTO_CLOSE int fd = tree_open(guest->root, path, O_WRONLY | O_CREAT, 0644);
    if (fd < 0)
        return error_errno(err, fd, "create %s", path);
    if (fchown(fd, guest->setting->uid, guest->setting->gid) < 0)
        return error_system(err, "set the owner of %s", path);
    AUTO(entry_done) Entry entry = {0};
    int r = tree_describe(guest->root, path, &entry, err);
    if (r < 0)
        return r;
    Entry copy = entry_copy(&entry);
    return manifest_add(marks, &copy, err);
}

/* A mark is recorded as if it had been received, so that its loss is listed. */
static int mark_repositories(Guest *guest, Error *err)
{
    AUTO(manifest_done) Manifest marks = {0};
    int r = 0;
    for (size_t i = 0; r == 0 && i < guest->known.count; i++) {
        const char *path = guest->known.entries[i].path;
        if (!text_equal(path_name(path), "HEAD") || !(text_after(path, ".git/") || strstr(path, "/.git/")))
            continue;
        AUTO_FREE char *directory = path_parent(path);
        AUTO_FREE char *objects = path_join(directory, "objects");
        AUTO_FREE char *mark = path_join(directory, GIT_MARK_NAME);
        if (manifest_find(&guest->known, objects))
            r = add_mark(guest, mark, &marks, err);
    }
    if (r < 0 || marks.count == 0)
        return r;
    manifest_sort(&marks);
    return manifest_update(&guest->known, &marks, err);
}

static int read_scope(Guest *guest, Error *err)
{
    Reader scope = {0};
    int r = open_root(guest, err);
    if (r < 0 || (r = stream_read_greeting(&guest->stream, err)) < 0 ||
        (r = stream_read(&guest->stream, &scope, err)) < 0)
        return r;
    if (scope_decode(&scope, &guest->scope) < 0 || reader_finish(&scope) < 0)
        return error_set(err, -EBADMSG, "the stream of files starts badly");
    return 0;
}

static int command_receive(Guest *guest, bool durable, Error *err)
{
    int r = read_scope(guest, err);
    if (r < 0)
        return r;
    r = guest_receive(&guest->stream, guest->root, guest->setting->uid, guest->setting->gid, &guest->known,
                      err);
    if (r < 0 || (r = mark_repositories(guest, err)) < 0)
        return r;
    /*
     * After a VM is killed, a file that never reached its disk would pass for one that was emptied. A
     * container's volatile overlay ignores this; plan_hold_losses() covers a crash of the host.
     */
    if (durable && syncfs(guest->root) < 0)
        return error_system(err, "sync %s", guest->setting->workspace);
    return save_record(guest, err);
}

static int scan(Guest *guest, const Scope *scope, const Focus *focus, Manifest *changes, Error *err)
{
    const GuestSetting *setting = guest->setting;
    AUTO_CLOSE int upper = upper_open_workspace(setting->upper_layer, setting->workspace, guest->root);
    return guest_scan(guest->root, upper, scope, focus, &guest->known, changes, err);
}

static int command_changed(Guest *guest, Error *err)
{
    int r = load_record(guest, err);
    if (r == -ENOENT)
        return 0;
    AUTO(manifest_done) Manifest changes = {0};
    if (r < 0 || (r = open_root(guest, err)) < 0 || (r = scan(guest, &guest->scope, NULL, &changes, err)) < 0)
        return r;
    return changes.count > 0;
}

static int send_changes(Guest *guest, const Focus *focus, const char *const *include, Error *err)
{
    Scope scope = guest->scope;
    AUTO(text_list_done) TextList all_included = {0};
    text_list_add_all(&all_included, (const char *const *)scope.include.items);
    text_list_add_all(&all_included, include);
    scope.include = all_included;

    AUTO(manifest_done) Manifest changes = {0};
    int r = scan(guest, &scope, focus, &changes, err);
    if (r > 0)
        (void)save_record(guest, NULL);
    if (r < 0)
        return r;
    stream_write_greeting(&guest->stream);
    stream_write_manifest(&guest->stream, &changes);
    return stream_flush(&guest->stream, err);
}

static int send_wanted(Guest *guest, Error *err)
{
    AUTO(manifest_done) Manifest wanted = {0};
    int r = stream_read_manifest(&guest->stream, &wanted, err);
    for (size_t i = 0; r == 0 && i < wanted.count; i++) {
        AUTO(entry_done) Entry entry = {0};
        AUTO_CLOSE int fd = tree_open_file(guest->root, wanted.entries[i].path, &entry);
        if (fd < 0)
            stream_write_entry(&guest->stream, &(Entry){.path = wanted.entries[i].path});
        else
            r = content_send(&guest->stream, fd, &entry, err);
    }
    return r < 0 ? r : stream_flush(&guest->stream, err);
}

static int record_settled(Guest *guest, Error *err)
{
    AUTO(manifest_done) Manifest settled = {0};
    int r = stream_read_manifest(&guest->stream, &settled, err);
    if (r < 0 || settled.count == 0)
        return r;
    /* These may have been written again within the same tick, so only their content can tell. */
    for (size_t i = 0; i < settled.count; i++)
        settled.entries[i].changed_ns = STAMP_PENDING;
    r = manifest_update(&guest->known, &settled, err);
    return r < 0 ? r : save_record(guest, err);
}

static int command_changes(Guest *guest, const Focus *focus, const char *const *include, Error *err)
{
    int r = begin(guest, err);
    if (r < 0 || (r = send_changes(guest, focus, include, err)) < 0 ||
        (r = stream_read_greeting(&guest->stream, err)) < 0 || (r = send_wanted(guest, err)) < 0)
        return r;
    return record_settled(guest, err);
}

static int command_changes_within(Guest *guest, int argc, char **argv, Error *err)
{
    uint64_t count = 0;
    if (text_to_number(argv[1], (uint64_t)argc - 2, &count) < 0)
        return error_set(err, -EINVAL, "changes-within needs a count of its paths");
    AUTO(focus_done) Focus focus = {0};
    for (uint64_t i = 0; i < count; i++)
        focus_add(&focus, argv[2 + i]);
    return command_changes(guest, &focus, (const char *const *)argv + 2 + count, err);
}

static int answer(const Guest *guest, const Buffer *bytes, Error *err)
{
    int r = fd_write_all(guest->setting->output, buffer_data(bytes), buffer_length(bytes));
    return r < 0 ? error_errno(err, r, "answer the host") : 0;
}

static int command_put(Guest *guest, Error *err)
{
    AUTO(buffer_done) Buffer verdicts = buffer_with_limit(MANIFEST_MAX_ENTRIES + 1);
    int r = begin(guest, err);
    if (r == 0)
        r = guest_put(guest->setting, &guest->stream, guest->root, &guest->known, &verdicts, err);
    if (r == PUT_FIRST)
        r = mark_repositories(guest, err);
    /* A record that outlived its renames would have the old files pass for the sandbox's changes. */
    if (r >= 0 && syncfs(guest->root) < 0)
        return error_system(err, "sync %s", guest->setting->workspace);
    if (r >= 0)
        r = save_record(guest, err);
    return r < 0 ? r : answer(guest, &verdicts, err);
}

static int command_agrees(Guest *guest, const char *summary, Error *err)
{
    int r = begin(guest, err);
    return r < 0 ? r : !text_equal(summary, agreement_summary(&guest->known).text);
}

static int command_agree(Guest *guest, Error *err)
{
    AUTO(manifest_done) Manifest hosts = {0};
    AUTO(manifest_done) Manifest forgotten = {0};
    AUTO(buffer_done) Buffer kept = buffer_with_limit(MANIFEST_MAX_ENTRIES);
    int r = begin(guest, err);
    if (r < 0 || (r = stream_read_greeting(&guest->stream, err)) < 0 ||
        (r = stream_read_manifest(&guest->stream, &hosts, err)) < 0)
        return r;
    for (size_t i = 0; i < hosts.count; i++)
        buffer_add_u8(&kept, agreement_keeps(&hosts.entries[i], &guest->known));
    for (size_t i = 0; r == 0 && i < guest->known.count; i++)
        if (!agreement_keeps(&guest->known.entries[i], &hosts))
            r = manifest_add(&forgotten, &(Entry){.path = text_copy(guest->known.entries[i].path)}, err);
    if (r < 0 || (r = manifest_update(&guest->known, &forgotten, err)) < 0 ||
        (r = save_record(guest, err)) < 0)
        return r;
    return answer(guest, &kept, err);
}

static int load_known(void *context, Manifest *known, Error *err)
{
    Guest *guest = context;
    int r = load_record(guest, err);
    *known = TAKE(guest->known);
    scope_done(&guest->scope);
    return r;
}

static int command_watch(Guest *guest, Error *err)
{
    int r = open_root(guest, err);
    return r < 0 ? r
                 : guest_watch(guest->root, guest->setting->input, guest->setting->output, load_known, guest,
                               err);
}

static int command_owner(Guest *guest, Error *err)
{
    AUTO(text_list_done) TextList names = {0};
    AUTO(buffer_done) Buffer owner = buffer_with_limit(KIB);
    int r = open_root(guest, err);
    if (r == 0 && tree_list(guest->root, &names) == 0 && names.count == 0)
        buffer_add_format(&owner, "%u:%u", guest->setting->uid, guest->setting->gid);
    return r < 0 ? r : answer(guest, &owner, err);
}

static int empty_workspace(const Guest *guest, Error *err)
{
    int r = 0;
    for (size_t i = 0; r == 0 && i < guest->known.count; i++)
        if (!strchr(guest->known.entries[i].path, '/'))
            r = tree_remove(guest->root, guest->known.entries[i].path, err);
    return r;
}

/* No file of the layer is looked at: whichever has not changed since now is as the host says. */
static int command_adopt(Guest *guest, Error *err)
{
    Manifest *known = &guest->known;
    int r = read_scope(guest, err);
    if (r < 0 || (r = stream_read_manifest(&guest->stream, known, err)) < 0)
        return r;
    struct stat status;
    if (known->count > 0 && (tree_status(guest->root, known->entries[0].path, &status) < 0 ||
                             status.st_uid != guest->setting->uid || status.st_gid != guest->setting->gid))
        return (r = empty_workspace(guest, err)) < 0 ? r : 1;

    struct timespec now = {0};
    (void)clock_gettime(CLOCK_REALTIME_COARSE, &now);
    for (size_t i = 0; i < known->count; i++) {
        Entry *entry = &known->entries[i];
        entry->modified_ns -= entry->modified_ns % 1000000000;
        entry->changed_ns = STAMP_BEFORE | ((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec);
        if (entry->kind == ENTRY_DIRECTORY)
            entry->mode |= 0700;
    }
    manifest_unstamp_twins(known);
    return save_record(guest, err);
}

int guest_command_run(const GuestSetting *setting, int argc, char **argv)
{
    AUTO(guest_done) Guest guest = {.setting = setting, .root = -1, .lock = -1};
    guest.stream = stream_over(setting->input, setting->output);
    Error err = {0};
    int r = 0;
    if (argc == 1 && text_equal(argv[0], "receive"))
        r = command_receive(&guest, false, &err);
    else if (argc == 2 && text_equal(argv[0], "receive") && text_equal(argv[1], "--sync"))
        r = command_receive(&guest, true, &err);
    else if (argc == 1 && text_equal(argv[0], "changed"))
        r = command_changed(&guest, &err);
    else if (argc >= 1 && text_equal(argv[0], "changes"))
        r = command_changes(&guest, NULL, (const char *const *)argv + 1, &err);
    else if (argc >= 2 && text_equal(argv[0], "changes-within"))
        r = command_changes_within(&guest, argc, argv, &err);
    else if (argc == 1 && text_equal(argv[0], "put"))
        r = command_put(&guest, &err);
    else if (argc == 2 && text_equal(argv[0], "agrees"))
        r = command_agrees(&guest, argv[1], &err);
    else if (argc == 1 && text_equal(argv[0], "agree"))
        r = command_agree(&guest, &err);
    else if (argc == 1 && text_equal(argv[0], "watch"))
        r = command_watch(&guest, &err);
    else if (argc == 1 && text_equal(argv[0], "owner"))
        r = command_owner(&guest, &err);
    else if (argc == 1 && text_equal(argv[0], "adopt"))
        r = command_adopt(&guest, &err);
    else
        r = error_set(&err, -EINVAL,
                      "usage: workspace receive [--sync] | changes [INCLUDE...] | changed | put | watch");
    if (r >= 0)
        return r;
    /* The host escapes this, and shows it as part of its own message. */
    (void)fprintf(stderr, "%s\n", err.message);
    return 2;
}

int workspace_guest_main(int argc, char **argv, uid_t uid, gid_t gid, int upper_layer)
{
    const GuestSetting setting = {
        .workspace = WORKSPACE_DIRECTORY,
        .state = "/var/lib/cordon",
        .input = STDIN_FILENO,
        .output = STDOUT_FILENO,
        .uid = uid,
        .gid = gid,
        .upper_layer = upper_layer,
    };
    return guest_command_run(&setting, argc - 1, argv + 1);
}

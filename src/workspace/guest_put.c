#include "workspace/guest_put.h"

#include <stdio.h>

#include "base/file.h"
#include "workspace/content.h"
#include "workspace/git_layout.h"
#include "workspace/guest_aside.h"
#include "workspace/guest_receive.h"
#include "workspace/path.h"
#include "workspace/tree.h"

#define STAGE_NAME STAGED_PREFIX "000000000000000000000000"

typedef struct Put {
    PutHeader header;
    Stream *stream;
    int root, stage;
    const Manifest *known;
    Manifest incoming; /* deletions, the deepest first, and then the rest in order */
    Buffer *verdicts;  /* VERDICT_COUNT for one that is yet to be applied */
} Put;

static void put_done(Put *put)
{
    text_list_done(&put->header.git_directories);
    manifest_done(&put->incoming);
    fd_close(&put->stage);
}

static int read_header(Put *put, Error *err)
{
    Reader record = {0};
    int r = stream_read_greeting(put->stream, err);
    if (r < 0 || (r = stream_read(put->stream, &record, err)) < 0)
        return r;
    PutHeader *header = &put->header;
    header->mode = (PutMode)reader_u8(&record);
    const bool fits = text_print(header->suffix, sizeof header->suffix, "%s", reader_string(&record));
    path_list_decode(&record, &header->git_directories);
    if (reader_finish(&record) < 0 || !fits || header->mode >= PUT_MODE_COUNT || strchr(header->suffix, '/'))
        return error_set(err, -EBADMSG, "the stream of files starts badly");
    return 0;
}

/* Returns 1 if the file changed while it was sent. */
static int stage_file(Put *put, const char *name, Entry *entry, Error *err)
{
    AUTO_CLOSE int fd = tree_open(put->stage, name, O_WRONLY | O_CREAT | O_EXCL, entry->mode);
    uint64_t budget = UINT64_MAX;
    Receipt receipt = {.write_error = fd};
    int r = fd < 0 ? 0 : content_receive(put->stream, entry, fd, &budget, &receipt, err);
    if (r < 0)
        return r;
    if (receipt.write_error < 0)
        return error_errno(err, receipt.write_error, "write %s in the sandbox", entry->path);
    const struct timespec time = {(time_t)(entry->modified_ns / 1000000000),
                                  (long)(entry->modified_ns % 1000000000)};
    /* Later versions bear the time of their arrival, or make would take its output for the newer. */
    if (put->header.mode == PUT_FIRST && futimens(fd, (struct timespec[]){time, time}) < 0)
        return error_system(err, "set the time of %s", entry->path);
    entry->digest = receipt.digest;
    entry->changed_ns = STAMP_PENDING;
    return receipt.torn && put->header.mode != PUT_FIRST;
}

static int stage_all(Put *put, Error *err)
{
    for (;;) {
        AUTO(entry_done) Entry entry = {0};
        int r = stream_read_entry(put->stream, &entry, err);
        if (r <= 0)
            return r;
        if (entry.kind > ENTRY_LINK)
            return error_set(err, -EBADMSG, "%s is no file, directory or link", entry.path);
        AUTO_FREE char *name = text_format("%zu", put->incoming.count);
        r = entry.kind == ENTRY_FILE ? stage_file(put, name, &entry, err) : 0;
        if (entry.kind == ENTRY_LINK && symlinkat(entry.target, put->stage, name) < 0)
            r = error_system(err, "create %s", entry.path);
        if (entry.kind == ENTRY_DIRECTORY)
            entry.mode |= 0700;
        buffer_add_u8(put->verdicts, r > 0 ? VERDICT_BUSY : VERDICT_COUNT);
        if (r < 0 || (r = manifest_add(&put->incoming, &entry, err)) < 0)
            return r;
    }
}

/* @b may be NULL, for nothing. */
static bool is_alike(const Entry *a, const Entry *b)
{
    if (!b)
        return a->kind == ENTRY_ABSENT;
    return entry_same_content(a, b) && (a->kind != ENTRY_FILE || a->mode == b->mode);
}

static bool is_changed_here(const Put *put, const char *path)
{
    AUTO(entry_done) Entry here = {0};
    return tree_describe(put->root, path, &here, NULL) < 0 ||
           (here.kind != ENTRY_DIRECTORY && !is_alike(&here, manifest_find(put->known, path)));
}

/* Returns the git directory, if @entry is of its refs, reflogs or index. */
static const char *state_of(const Put *put, const Entry *entry)
{
    const char *directory = path_list_innermost(&put->header.git_directories, entry->path);
    return directory &&
                   git_part(path_below(entry->path, directory), entry->kind == ENTRY_DIRECTORY) == GIT_STATE
               ? directory
               : NULL;
}

/* Makes each directory above @path. Returns 1 if something else had to make way. */
static int make_way(const Put *put, const char *path)
{
    int moved = 0;
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        AUTO_FREE char *above = text_copy_part(path, (size_t)(slash - path));
        struct stat status;
        if (tree_status(put->root, above, &status) == 0 && !S_ISDIR(status.st_mode))
            moved = aside_file(put->root, above, put->header.suffix) == 0;
    }
    return moved;
}

static Verdict place(const Put *put, size_t index, Verdict verdict)
{
    const Entry *entry = &put->incoming.entries[index];
    if (make_way(put, entry->path))
        verdict = VERDICT_SET_ASIDE;
    AUTO_CLOSE int parent = tree_make_parent(put->root, entry->path);
    AUTO_FREE char *staged = text_format("%zu", index);
    if (parent < 0)
        return VERDICT_FAILED;
    if (entry->kind != ENTRY_DIRECTORY)
        return renameat(put->stage, staged, parent, path_name(entry->path)) < 0 ? VERDICT_FAILED : verdict;
    (void)mkdirat(parent, path_name(entry->path), entry->mode);
    AUTO_CLOSE int fd = tree_open(put->root, entry->path, O_RDONLY | O_DIRECTORY, 0);
    return fd < 0 || fchmod(fd, entry->mode) < 0 ? VERDICT_FAILED : verdict;
}

static int remove_entry(int root, const Entry *entry)
{
    AUTO_CLOSE int parent = tree_open_parent(root, entry->path);
    if (parent < 0)
        return parent;
    const int flags = entry->kind == ENTRY_DIRECTORY ? AT_REMOVEDIR : 0;
    return unlinkat(parent, path_name(entry->path), flags) < 0 ? last_error() : 0;
}

/* @here differs from what comes. If it has changed in the sandbox too, it is kept or set aside. */
static Verdict replace(const Put *put, size_t index, const Entry *here)
{
    const Entry *entry = &put->incoming.entries[index];
    const Entry *known = manifest_find(put->known, entry->path);
    const char *repository = state_of(put, entry);
    const bool deletes = entry->kind == ENTRY_ABSENT;
    bool is_in_way = put->header.mode != PUT_FIRST && !is_alike(here, known);
    if (!is_in_way && (deletes || (here->kind == ENTRY_DIRECTORY) != (entry->kind == ENTRY_DIRECTORY))) {
        const int r = remove_entry(put->root, here);
        is_in_way = r == -ENOTEMPTY || r == -EEXIST;
        if (r < 0 && !is_in_way)
            return VERDICT_FAILED;
    }
    if (is_in_way && deletes && (!repository || here->kind == ENTRY_DIRECTORY))
        return here->kind == ENTRY_DIRECTORY ? VERDICT_SAME : VERDICT_KEPT;
    if (is_in_way && (repository ? aside_git_state(put->root, repository, entry->path, put->header.suffix)
                                 : aside_file(put->root, entry->path, put->header.suffix)) < 0)
        return VERDICT_FAILED;
    const Verdict verdict = is_in_way ? VERDICT_SET_ASIDE : VERDICT_APPLIED;
    return deletes ? verdict : place(put, index, verdict);
}

static Verdict apply(const Put *put, size_t index)
{
    const Entry *entry = &put->incoming.entries[index];
    AUTO(entry_done) Entry here = {0};
    int r = tree_describe(put->root, entry->path, &here, NULL);
    if (r < 0)
        return r == -EBUSY ? VERDICT_BUSY : VERDICT_FAILED;
    if (is_alike(&here, entry))
        return entry->kind == ENTRY_DIRECTORY && here.mode != entry->mode ? place(put, index, VERDICT_APPLIED)
                                                                          : VERDICT_SAME;
    if (here.kind != ENTRY_ABSENT)
        return replace(put, index, &here);
    const bool was_deleted = manifest_find(put->known, entry->path) && !state_of(put, entry);
    return place(put, index, was_deleted ? VERDICT_RESTORED : VERDICT_APPLIED);
}

static bool clashes(const Put *put, const char *repository, const Entry *entry)
{
    AUTO(entry_done) Entry here = {0};
    if (entry->kind == ENTRY_DIRECTORY ||
        (tree_describe(put->root, entry->path, &here, NULL) == 0 && is_alike(&here, entry)))
        return false;
    /* These two decide what the other refs, and the index, mean. */
    AUTO_FREE char *head = path_join(repository, "HEAD");
    AUTO_FREE char *index = path_join(repository, "index");
    AUTO_FREE char *packed = path_join(repository, "packed-refs");
    const bool is_branch = text_after(path_below(entry->path, repository), "refs/heads/");
    return is_changed_here(put, entry->path) || (is_branch && is_changed_here(put, packed)) ||
           (text_equal(entry->path, index) && is_changed_here(put, head)) ||
           (text_equal(entry->path, head) && is_changed_here(put, index));
}

/* A repository's state is applied together, after its objects, or not at all. */
static void settle_repository(const Put *put, const char *repository)
{
    uint8_t *verdicts = buffer_data(put->verdicts);
    AUTO_FREE char *mark = path_join(repository, GIT_MARK_NAME);
    Verdict refusal = git_is_busy(put->root, repository) ? VERDICT_BUSY : VERDICT_COUNT;
    if (manifest_find(put->known, mark) && !tree_may_have(put->root, repository, GIT_MARK_NAME))
        refusal = VERDICT_FAILED;
    for (size_t i = 0; refusal == VERDICT_COUNT && i < put->incoming.count; i++)
        if (path_below(put->incoming.entries[i].path, repository) && verdicts[i] < VERDICT_SAME)
            refusal = VERDICT_BUSY;
    for (size_t i = 0; refusal == VERDICT_COUNT && put->header.mode == PUT_MERGE && i < put->incoming.count;
         i++)
        if (state_of(put, &put->incoming.entries[i]) == repository &&
            clashes(put, repository, &put->incoming.entries[i]))
            refusal = VERDICT_CLASH;
    for (size_t i = 0; i < put->incoming.count; i++)
        if (state_of(put, &put->incoming.entries[i]) == repository)
            verdicts[i] = (uint8_t)(refusal == VERDICT_COUNT ? apply(put, i) : refusal);
}

static int stage_and_apply(void *context, Error *err)
{
    Put *put = context;
    int r = stage_all(put, err);
    if (r < 0)
        return r;
    /* No rename may reach the disk before its content does. */
    if (syncfs(put->stage) < 0)
        return error_system(err, "sync the sandbox's disk");
    umask(022);
    uint8_t *verdicts = buffer_data(put->verdicts);
    for (size_t i = 0; i < put->incoming.count; i++)
        if (verdicts[i] == VERDICT_COUNT && !state_of(put, &put->incoming.entries[i]))
            verdicts[i] = (uint8_t)apply(put, i);
    for (size_t i = 0; i < put->header.git_directories.count; i++)
        settle_repository(put, put->header.git_directories.items[i]);
    return 0;
}

/* Nothing has been run on it yet, and a write would have changed the time that it was given. */
static void take_first_stamp(const Put *put, Entry *entry)
{
    struct stat status;
    if (tree_status(put->root, entry->path, &status) < 0)
        return;
    AUTO(entry_done) Entry here = entry_from_status(entry->path, &status);
    if (here.kind == ENTRY_FILE && here.size == entry->size && here.modified_ns == entry->modified_ns)
        entry->changed_ns = here.changed_ns;
}

static int record(const Put *put, Manifest *known, Error *err)
{
    AUTO(manifest_done) Manifest updates = {0};
    for (size_t i = 0; i < put->incoming.count; i++) {
        const bool is_settled = buffer_data(put->verdicts)[i] >= VERDICT_SAME;
        if (!is_settled && put->header.mode == PUT_FIRST)
            return error_set(err, -EIO, "cannot create %s in the sandbox", put->incoming.entries[i].path);
        AUTO(entry_done) Entry entry = entry_copy(&put->incoming.entries[i]);
        if (put->header.mode == PUT_FIRST && entry.kind == ENTRY_FILE &&
            buffer_data(put->verdicts)[i] == VERDICT_APPLIED)
            take_first_stamp(put, &entry);
        int r = is_settled ? manifest_add(&updates, &entry, err) : 0;
        if (r < 0)
            return r;
    }
    manifest_sort(&updates);
    int r = put->header.mode == PUT_FIRST ? guest_settle_stamps(put->root, &updates, err) : 0;
    return r < 0 ? r : manifest_update(known, &updates, err);
}

/* Out of sight of the sandbox's tools, unless the workspace is on another file system. */
static const char *stage_parent(const GuestSetting *setting)
{
    struct stat state;
    struct stat workspace;
    return stat(setting->state, &state) == 0 && stat(setting->workspace, &workspace) == 0 &&
                   state.st_dev == workspace.st_dev
               ? setting->state
               : setting->workspace;
}

int guest_put(const GuestSetting *setting, Stream *stream, int root, Manifest *known, Buffer *verdicts,
              Error *err)
{
    AUTO(put_done)
    Put put = {.stream = stream, .root = root, .stage = -1, .known = known, .verdicts = verdicts};
    int r = read_header(&put, err);
    AUTO_CLOSE int parent = r < 0 ? r : directory_open(AT_FDCWD, stage_parent(setting), err);
    r = parent < 0 ? parent : tree_remove(parent, STAGE_NAME, err);
    if (r < 0)
        return r;
    if (mkdirat(parent, STAGE_NAME, 0700) < 0 ||
        (put.stage = tree_open(parent, STAGE_NAME, O_RDONLY | O_DIRECTORY, 0)) < 0 ||
        fchown(put.stage, setting->uid, setting->gid) < 0)
        return error_system(err, "make room for the host's files");
    r = guest_create_as(setting->uid, setting->gid, stage_and_apply, &put, err);
    (void)tree_remove(parent, STAGE_NAME, NULL);
    if (r == 0)
        r = record(&put, known, err);
    return r < 0 ? r : (int)put.header.mode;
}

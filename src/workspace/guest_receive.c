#include "workspace/guest_receive.h"

#include <sys/fsuid.h>
#include <time.h>

#include "workspace/content.h"
#include "workspace/path.h"
#include "workspace/tree.h"

#define SECOND 1000000000

static int receive_file(Stream *stream, int root, Entry *entry, Error *err)
{
    AUTO_CLOSE int fd = tree_open(root, entry->path, O_WRONLY | O_CREAT | O_EXCL, entry->mode);
    if (fd < 0)
        return error_errno(err, fd, "create %s", entry->path);
    uint64_t budget = UINT64_MAX;
    Receipt receipt = {0};
    int r = content_receive(stream, entry, fd, &budget, &receipt, err);
    if (r < 0)
        return r;
    if (receipt.write_error == -ENOSPC)
        return error_set(err, -ENOSPC, "the sandbox's disk is full at %s (raise --disk, or use --exclude)",
                         entry->path);
    if (receipt.write_error < 0)
        return error_errno(err, receipt.write_error, "write %s", entry->path);

    struct timespec time = {(time_t)(entry->modified_ns / SECOND), (long)(entry->modified_ns % SECOND)};
    struct stat status;
    if (futimens(fd, (struct timespec[]){time, time}) < 0 || fstat(fd, &status) < 0)
        return error_system(err, "set the time of %s", entry->path);
    Entry written = entry_from_status(entry->path, &status);
    written.digest = receipt.digest;
    entry_done(entry);
    *entry = written;
    return 0;
}

static int receive_entry(Stream *stream, int root, Entry *entry, Error *err)
{
    if (entry->kind == ENTRY_FILE)
        return receive_file(stream, root, entry, err);
    if (entry->kind != ENTRY_DIRECTORY && entry->kind != ENTRY_LINK)
        return error_set(err, -EBADMSG, "%s is no file, directory or link", entry->path);

    AUTO_CLOSE int parent = tree_open_parent(root, entry->path);
    if (parent < 0)
        return error_errno(err, parent, "reach %s", entry->path);
    entry->mode |= 0700;
    const char *name = path_name(entry->path);
    if ((entry->target ? symlinkat(entry->target, parent, name) : mkdirat(parent, name, entry->mode)) < 0)
        return error_system(err, "create %s", entry->path);
    return 0;
}

typedef struct Reception {
    Stream *stream;
    int root;
    Manifest *known;
} Reception;

static int receive_all(void *context, Error *err)
{
    const Reception *reception = context;
    for (;;) {
        AUTO(entry_done) Entry entry = {0};
        int r = stream_read_entry(reception->stream, &entry, err);
        if (r <= 0)
            return r;
        r = receive_entry(reception->stream, reception->root, &entry, err);
        if (r == 0)
            r = manifest_add_in_order(reception->known, &entry, err);
        if (r < 0)
            return r;
    }
}

/* Waits out the tick of the file system's clock in which the last file was written. */
int guest_settle_stamps(int root, Manifest *known, Error *err)
{
    manifest_unstamp_twins(known);
    uint64_t latest = 0;
    for (size_t i = 0; i < known->count; i++)
        if (known->entries[i].kind == ENTRY_FILE)
            latest = MAX(latest, known->entries[i].changed_ns);

    uint64_t now = 0;
    for (int waited_ms = 0; waited_ms < 50; waited_ms++) {
        struct stat status;
        if (futimens(root, NULL) < 0 || fstat(root, &status) < 0)
            return error_system(err, "read the file system's clock");
        now = (uint64_t)status.st_ctim.tv_sec * SECOND + (uint64_t)status.st_ctim.tv_nsec;
        if (now > latest)
            return 0;
        nanosleep(&(struct timespec){.tv_nsec = SECOND / 1000}, NULL);
    }
    /* The ticks are long, or the clock was set back. */
    for (size_t i = 0; i < known->count; i++)
        if (known->entries[i].changed_ns >= now)
            known->entries[i].changed_ns = 0;
    return 0;
}

int guest_create_as(uid_t uid, gid_t gid, int (*work)(void *context, Error *err), void *context, Error *err)
{
    mode_t mask = umask(0);
    gid_t own_gid = (gid_t)setfsgid(gid);
    uid_t own_uid = (uid_t)setfsuid(uid);
    int r = (uid_t)setfsuid(uid) == uid ? work(context, err)
                                        : error_set(err, -EPERM, "cannot create files as user %u", uid);
    setfsuid(own_uid);
    setfsgid(own_gid);
    umask(mask);
    return r;
}

int guest_receive(Stream *stream, int root, uid_t uid, gid_t gid, Manifest *known, Error *err)
{
    int r = guest_create_as(uid, gid, receive_all, &(Reception){stream, root, known}, err);
    return r < 0 ? r : guest_settle_stamps(root, known, err);
}

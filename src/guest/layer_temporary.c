/* A sandbox may not be able to mount, so what a step mounts is put in place as files, and taken away after
 * it. */
#include <stdio.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/units.h"
#include "guest/layer.h"
#include "workspace/tree.h"

/* For each: its path, the nearest directory above that was there, and where what it covers has gone, or "".
 */
#define JOURNAL LAYER_DIRECTORY "/temporary"

static bool exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

static int note(const char *path, const char *moved_to, Error *err)
{
    AUTO_FREE char *above = text_copy(path);
    do
        *strrchr(above, '/') = '\0';
    while (above[0] && !exists(above));
    AUTO(buffer_done) Buffer record = buffer_with_limit(MIB);
    buffer_add_string(&record, path);
    buffer_add_string(&record, above);
    buffer_add_string(&record, moved_to);
    AUTO_CLOSE int fd = open(JOURNAL, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    int r = fd < 0 ? last_error() : fd_write_all(fd, buffer_data(&record), buffer_length(&record));
    return r < 0 ? error_errno(err, r, "write " JOURNAL) : 0;
}

int layer_add_scratch(const char *path, const Ownership *owner, Error *err)
{
    if (exists(path))
        return 0;
    int r = note(path, "", err);
    return r < 0 ? r : layer_make_directory(path, owner, err);
}

/* NOLINTBEGIN(misc-no-recursion): bounded by the length of a path, and by the size of the journal */
/* A container's overlay cannot rename a directory of the template, only the files in it. */
static int move(const char *from, const char *to, Error *err)
{
    if (rename(from, to) == 0)
        return 0;
    struct stat status;
    if (errno != EXDEV || lstat(from, &status) < 0 || mkdir(to, 0700) < 0 ||
        chown(to, status.st_uid, status.st_gid) < 0 || chmod(to, status.st_mode & 07777) < 0)
        return error_system(err, "move %s", from);
    AUTO(text_list_done) TextList names = {0};
    AUTO_CLOSE int directory = open(from, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int r = directory < 0 ? last_error() : tree_list(directory, &names);
    if (r < 0)
        return error_set(err, r, "list %s: %s", from, tree_list_failure(r));
    for (size_t i = 0; r == 0 && i < names.count; i++) {
        AUTO_FREE char *inner_from = text_format("%s/%s", from, names.items[i]);
        AUTO_FREE char *inner_to = text_format("%s/%s", to, names.items[i]);
        r = move(inner_from, inner_to, err);
    }
    return r == 0 && rmdir(from) < 0 ? error_system(err, "move %s", from) : r;
}

int layer_cover(const char *path, Error *err)
{
    if (!exists(path))
        return note(path, "", err);
    char aside[64];
    for (unsigned i = 0; text_print(aside, sizeof aside, LAYER_DIRECTORY "/covered-%u", i) && exists(aside);
         i++)
        continue;
    int r = note(path, aside, err);
    return r < 0 ? r : move(path, aside, err);
}

/* The last goes first. */
static int undo(Reader journal, Error *err)
{
    if (journal.left == 0)
        return 0;
    AUTO_FREE char *path = text_copy(reader_string(&journal));
    const char *above = reader_string(&journal);
    const char *moved_to = reader_string(&journal);
    int r = journal.failed ? error_set(err, -EBADMSG, JOURNAL " is damaged") : undo(journal, err);
    if (r == 0)
        r = tree_remove(AT_FDCWD, path, err);
    if (r < 0 || moved_to[0])
        return r < 0 ? r : move(moved_to, path, err);
    for (char *slash; (slash = strrchr(path, '/')) && (size_t)(slash - path) > strlen(above);) {
        *slash = '\0';
        (void)rmdir(path);
    }
    return 0;
}
/* NOLINTEND(misc-no-recursion) */

int layer_undo_temporary(Error *err)
{
    AUTO(buffer_done) Buffer journal = {0};
    int r = file_read(AT_FDCWD, JOURNAL, MIB, &journal, err);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    (void)unlink(JOURNAL);
    return undo(buffer_reader(&journal), err);
}

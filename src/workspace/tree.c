#include "workspace/tree.h"

#include <assert.h>
#include <dirent.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include "workspace/content.h"
#include "workspace/path.h"

DEFINE_CLEANUP(DIR *, closedir)

int tree_open(int root, const char *path, int flags, mode_t mode)
{
    struct open_how how = {
        .flags = (unsigned)(flags | O_CLOEXEC),
        .mode = mode,
        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
    };
    int fd = (int)syscall(SYS_openat2, root, path[0] ? path : ".", &how, sizeof how);
    return fd < 0 ? last_error() : fd;
}

int tree_open_parent(int root, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    return tree_open(root, parent, O_PATH | O_DIRECTORY, 0);
}

int tree_make_parent(int root, const char *path)
{
    int parent = tree_open_parent(root, path);
    if (parent != -ENOENT)
        return parent;
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        AUTO_FREE char *directory = text_copy_part(path, (size_t)(slash - path));
        AUTO_CLOSE int above = tree_open_parent(root, directory);
        if (above < 0)
            return above;
        if (mkdirat(above, path_name(directory), 0777) < 0 && errno != EEXIST)
            return last_error();
    }
    return tree_open_parent(root, path);
}

int tree_open_file(int root, const char *path, Entry *ret)
{
    AUTO_CLOSE int fd = tree_open(root, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    if (fd < 0)
        return fd;
    struct stat status;
    if (fstat(fd, &status) < 0)
        return last_error();
    AUTO(entry_done) Entry entry = entry_from_status(path, &status);
    if (entry.kind != ENTRY_FILE)
        return -ENOENT;
    *ret = TAKE(entry);
    return fd_take(&fd);
}

bool tree_is_missing(int code)
{
    return code == -ENOENT || code == -ENOTDIR || code == -ELOOP;
}

int tree_status(int root, const char *path, struct stat *ret)
{
    AUTO_CLOSE int fd = tree_open(root, path, O_PATH | O_NOFOLLOW, 0);
    if (fd < 0)
        return fd;
    return fstat(fd, ret) < 0 ? last_error() : 0;
}

bool tree_may_have(int root, const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    AUTO_CLOSE int fd = tree_open(root, path, O_PATH | O_NOFOLLOW, 0);
    return !tree_is_missing(fd);
}

int tree_describe_in(int parent, const char *path, Entry *ret, Error *err)
{
    struct stat status;
    if (fstatat(parent, path_name(path), &status, AT_SYMLINK_NOFOLLOW) < 0) {
        if (errno != ENOENT)
            return error_system(err, "examine %s", path);
        *ret = (Entry){.path = text_copy(path)};
        return 0;
    }
    AUTO(entry_done) Entry entry = entry_from_status(path, &status);
    if (entry.kind == ENTRY_LINK) {
        char target[PATH_MAX];
        ssize_t length = readlinkat(parent, path_name(path), target, sizeof target - 1);
        if (length <= 0)
            return error_system(err, "read the link %s", path);
        entry.target = text_copy_part(target, (size_t)length);
    }
    *ret = TAKE(entry);
    return 0;
}

static int describe_file(int root, const char *path, Entry *ret, Error *err)
{
    AUTO(entry_done) Entry entry = {0};
    AUTO_CLOSE int fd = tree_open_file(root, path, &entry);
    if (fd < 0)
        return error_errno(err, fd, "open %s", path);
    int r = content_digest(fd, &entry, err);
    if (r < 0)
        return r;

    struct stat status;
    r = tree_status(root, path, &status);
    if (r < 0)
        return error_errno(err, r, "examine %s", path);
    AUTO(entry_done) Entry after = entry_from_status(path, &status);
    if (after.size != entry.size || after.changed_ns != entry.changed_ns)
        return error_set(err, -EBUSY, "%s changed while it was read", path);
    *ret = TAKE(entry);
    return 0;
}

int tree_describe(int root, const char *path, Entry *ret, Error *err)
{
    AUTO_CLOSE int parent = tree_open_parent(root, path);
    if (tree_is_missing(parent)) {
        *ret = (Entry){.path = text_copy(path)};
        return 0;
    }
    if (parent < 0)
        return error_errno(err, parent, "reach %s", path);
    AUTO(entry_done) Entry entry = {0};
    int r = tree_describe_in(parent, path, &entry, err);
    if (r < 0)
        return r;
    if (entry.kind == ENTRY_FILE)
        return describe_file(root, path, ret, err);
    *ret = TAKE(entry);
    return 0;
}

int tree_list(int directory, TextList *names)
{
    AUTO_CLOSE int fd = fcntl(directory, F_DUPFD_CLOEXEC, 0);
    AUTO(closedir_pointer) DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing)
        return last_error();
    fd_take(&fd);

    for (;;) {
        errno = 0;
        const struct dirent *found = readdir(listing);
        if (!found && errno != 0)
            return last_error();
        if (!found)
            break;
        if (text_equal(found->d_name, ".") || text_equal(found->d_name, ".."))
            continue;
        if (names->count == MANIFEST_MAX_ENTRIES)
            return -E2BIG;
        text_list_add(names, found->d_name);
    }
    path_list_sort(names);
    return 0;
}

const char *tree_list_failure(int code)
{
    static_assert(MANIFEST_MAX_ENTRIES == 1000000, "the message names it");
    return code == -E2BIG ? "a directory has more than 1000000 entries" : strerrordesc_np(-code);
}

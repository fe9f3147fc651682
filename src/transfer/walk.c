#include "transfer/walk.h"

#include "workspace/path.h"
#include "workspace/tree.h"

/* What has gone since it was listed is no trouble. */
static int report(const Walk *walk, const char *path, int code, Error *err)
{
    return walk->trouble && code != -ENOENT ? walk->trouble(walk->context, path, code, err) : 0;
}

/* NOLINTBEGIN(misc-no-recursion): path_is_valid() limits the depth */
static int walk_directory(int directory, const char *path, unsigned level, const Walk *walk, Error *err);

static int walk_entry(Visit *visit, unsigned level, const Walk *walk, Error *err)
{
    const bool is_due = !walk->after || path_compare(visit->path, walk->after) > 0;
    if (!is_due && !path_below(walk->after, visit->path))
        return 0;
    if (!path_is_valid(visit->path))
        return report(walk, visit->path, -ENAMETOOLONG, err);
    if (fstatat(visit->parent, visit->name, &visit->status, AT_SYMLINK_NOFOLLOW) < 0)
        return report(walk, visit->path, last_error(), err);
    int r = is_due && walk->visit ? walk->visit(walk->context, visit, err) : 0;
    if (r != 0 || !S_ISDIR(visit->status.st_mode) || level == walk->depth)
        return r;

    AUTO_CLOSE int below =
        openat(visit->parent, visit->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    r = below < 0 ? report(walk, visit->path, last_error(), err)
                  : walk_directory(below, visit->path, level + 1, walk, err);
    return r == 0 && walk->leave ? walk->leave(walk->context, visit, err) : r;
}

static int walk_directory(int directory, const char *path, unsigned level, const Walk *walk, Error *err)
{
    int r = walk->enter ? walk->enter(walk->context, path, err) : 0;
    if (r != 0)
        return r;
    AUTO(text_list_done) TextList names = {0};
    r = tree_list(directory, &names);
    if (r == -E2BIG)
        return error_set(err, -EINVAL, "%s", tree_list_failure(r));
    if (r < 0)
        return report(walk, path, r, err);
    for (size_t i = 0; r == 0 && i < names.count; i++) {
        AUTO_FREE char *child = path_join(path, names.items[i]);
        r = walk_entry(&(Visit){.parent = directory, .name = names.items[i], .path = child}, level, walk,
                       err);
    }
    return r;
}
/* NOLINTEND(misc-no-recursion) */

int walk_below(int directory, const char *path, const Walk *walk, Error *err)
{
    return walk_directory(directory, path, 1, walk, err);
}

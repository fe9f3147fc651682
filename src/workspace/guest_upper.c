#include "workspace/guest_upper.h"

#include <sys/xattr.h>

#include "base/file.h"
#include "workspace/tree.h"

#define MOUNT_TABLE_MAX_SIZE (4 * MIB)

/* An opaque directory needs no such care: it hides the lower layers, so all that it shows is in the upper. */
int upper_open_below(int upper, const char *name)
{
    AUTO_CLOSE int fd = upper < 0 ? upper : tree_open(upper, name, O_RDONLY | O_DIRECTORY, 0);
    if (fd < 0)
        return fd;
    if (fgetxattr(fd, "trusted.overlay.redirect", NULL, 0) >= 0 || errno != ENODATA)
        return -EXDEV;
    return fd_take(&fd);
}

/* A mount copies nothing up. Any mention will do, since a false alarm only costs time. */
static bool may_have_mounts(const char *workspace)
{
    AUTO(buffer_done) Buffer table = {0};
    AUTO_FREE char *field = text_format(" %s", workspace);
    return file_read(AT_FDCWD, "/proc/self/mountinfo", MOUNT_TABLE_MAX_SIZE, &table, NULL) < 0 ||
           strstr(buffer_text(&table), field);
}

/* An overlay gives a directory the times of its upper one. They differ if we have been given another root. */
static bool is_upper_of(int upper, int root)
{
    struct stat ours;
    struct stat shown;
    return fstat(upper, &ours) == 0 && fstat(root, &shown) == 0 &&
           ours.st_ctim.tv_sec == shown.st_ctim.tv_sec && ours.st_ctim.tv_nsec == shown.st_ctim.tv_nsec;
}

/* An overlay gives this one to each directory that it copies up. Who cannot see it would see no redirect. */
static bool shows_attributes(int upper)
{
    return fgetxattr(upper, "trusted.overlay.origin", NULL, 0) >= 0;
}

int upper_open_workspace(int layer, const char *workspace, int root)
{
    if (layer < 0 || workspace[0] != '/' || strchr(workspace + 1, '/'))
        return -ENOTSUP;
    AUTO_CLOSE int upper = upper_open_below(layer, workspace + 1);
    if (upper < 0 || !is_upper_of(upper, root) || !shows_attributes(upper) || may_have_mounts(workspace))
        return -EXDEV;
    return fd_take(&upper);
}

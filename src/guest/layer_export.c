#include <fnmatch.h>

#include "base/file.h"
#include "dockerfile/path.h"
#include "guest/layer.h"
#include "workspace/tree.h"

typedef struct Export {
    Packer packer;
    size_t matches;
    Error *err;
} Export;

/* The root is "". */
static int list(const char *directory, TextList *names, Error *err)
{
    AUTO_CLOSE int fd = open(directory[0] ? directory : "/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int r = fd < 0 ? last_error() : tree_list(fd, names);
    return r < 0 ? error_set(err, r, "list %s: %s", directory, tree_list_failure(r)) : 0;
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than a path is long */
static int add_tree(Export *export, const char *directory, const char *prefix)
{
    AUTO(text_list_done) TextList names = {0};
    int r = list(directory, &names, export->err);
    for (size_t i = 0; r == 0 && i < names.count; i++) {
        AUTO_FREE char *path = text_format("%s/%s", directory, names.items[i]);
        AUTO_FREE char *name = text_format("%s%s", prefix, names.items[i]);
        AUTO_FREE char *below = text_format("%s/", name);
        if (!packer_leaves_out(path) && (r = packer_add(&export->packer, path, name, export->err)) > 0)
            r = add_tree(export, path, below);
    }
    return r;
}

static int add_source(Export *export, const char *path)
{
    AUTO_FREE char *real = realpath(path[0] ? path : "/", NULL);
    struct stat status;
    if (!real || packer_leaves_out(real) || stat(real, &status) < 0)
        return 0;
    export->matches++;
    AUTO_FREE char *name = S_ISDIR(status.st_mode) ? text_copy(PARCEL_TREE)
                                                   : text_format(PARCEL_FILE "%s", strrchr(path, '/') + 1);
    int r = packer_add(&export->packer, real, name, export->err);
    return r > 0 ? add_tree(export, real[1] ? real : "", PARCEL_TREE) : r;
}

/* Adds what @pattern matches, from @path on. */
static int add_matches(Export *export, const char *path, const char *pattern)
{
    if (!pattern[0])
        return add_source(export, path);
    AUTO_FREE char *part = text_copy_part(pattern, strcspn(pattern, "/"));
    const char *rest = pattern + strlen(part) + (pattern[strlen(part)] == '/');
    const bool is_pattern = path_is_pattern(part);
    AUTO(text_list_done) TextList names = {0};
    /* What cannot be listed is no directory, and so no match. */
    if (is_pattern)
        (void)list(path, &names, NULL);
    else
        text_list_add(&names, part);
    int r = 0;
    for (size_t i = 0; r == 0 && i < names.count; i++) {
        AUTO_FREE char *next = text_format("%s/%s", path, names.items[i]);
        if (!is_pattern || fnmatch(part, names.items[i], 0) == 0)
            r = add_matches(export, next, rest);
    }
    return r;
}
/* NOLINTEND(misc-no-recursion) */

int layer_export(const TextList *patterns, Error *err)
{
    const TextList no_placeholders = {0};
    Export export = {.err = err};
    int r = packer_init(&export.packer, &no_placeholders, err);
    for (size_t i = 0; r == 0 && i < patterns->count; i++) {
        export.matches = 0;
        r = add_matches(&export, "", patterns->items[i]);
        if (r == 0 && export.matches == 0 && !path_is_pattern(patterns->items[i]))
            r = error_set(err, -ENOENT, "there is no /%s to copy", patterns->items[i]);
    }
    if (r == 0)
        r = tar_write_end(&export.packer.tar, err);
    packer_done(&export.packer);
    return r;
}

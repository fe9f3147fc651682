/* Reaching into a directory that others write to. Nothing here follows a link or leaves @root. */
#pragma once

#include <fcntl.h>

#include "base/text.h"
#include "workspace/manifest.h"

/* These return a descriptor or a negative errno. "" is @root itself. */
int tree_open(int root, const char *path, int flags, mode_t mode);
/* The directory that holds @path, for the *at() calls with path_name(). */
int tree_open_parent(int root, const char *path);
/* The same, after creating the directories that are missing. */
int tree_make_parent(int root, const char *path);
/* Opens for reading, and describes. Fails with -ENOENT unless it is a regular file. */
int tree_open_file(int root, const char *path, Entry *ret);

/* Whether @code, from one of those, means that no such thing is there without following a link. */
bool tree_is_missing(int code);

int tree_status(int root, const char *path, struct stat *ret);
/* True also if it cannot be told. */
bool tree_may_have(int root, const char *directory, const char *name);

/* Describes @path, which is in the directory @parent, all but its digest. It may be absent. */
int tree_describe_in(int parent, const char *path, Entry *ret, Error *err);
/* Describes @path with its digest. Fails with -EBUSY if it changed while it was read. */
int tree_describe(int root, const char *path, Entry *ret, Error *err);

/* Adds the names in @directory, a descriptor opened for reading, to @names, and sorts them. */
int tree_list(int directory, TextList *names);
/* Why that failed with @code, in words. */
const char *tree_list_failure(int code);

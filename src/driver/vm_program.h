/* The installed programs that run VMs: where they are, and of what version. */
#pragma once

#include <limits.h>

#include "base/buffer.h"
#include "base/error.h"

typedef struct VmVersion {
    unsigned major, minor, patch;
} VmVersion;

typedef struct VmVersionText {
    char text[36];
} VmVersionText;

/* @name is a path, or a name to find as process_find() does. Links are followed. Fails with -ENOENT. */
int vm_program_find(const char *name, char ret_path[PATH_MAX]);

/* Adds what changes when the program is replaced. */
int vm_program_identify(const char *path, Buffer *out, Error *err);

/* Runs it with --version, once for as long as the file stays the same. One that hangs is killed. */
int vm_program_version(const char *path, VmVersion *ret, Error *err);

/* Takes the first A.B.C on the first line of @text. Fails with -EINVAL if there is none. */
int vm_version_parse(const char *text, VmVersion *ret);
VmVersionText vm_version_text(VmVersion version);
/* As strcmp() does. */
int vm_version_compare(VmVersion a, VmVersion b);

/*
 * Taking a pack of git's from a guest. A confined child measures it first. Then the host's git unpacks and
 * checks it, confined to a scratch repository: it can read the user's objects and no other file of theirs,
 * and has no sockets. Only files with the names of objects leave there, and none replaces another.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

typedef struct GitUnpacker {
    int objects, scratch;
    int pack;    /* an empty file with no name, for the caller to fill */
    char *path;  /* of the scratch repository */
    char *tools; /* the libraries that were installed with git */
    char *program;
    bool is_sha256;
} GitUnpacker;

#define GIT_UNPACKER_EMPTY ((GitUnpacker){.objects = -1, .scratch = -1, .pack = -1})

/* For the absolute @git_directory. */
int git_unpacker_open(GitUnpacker *unpacker, const char *git_directory, bool is_sha256, Error *err);
/* How much the pack may take, and then how much its objects may. */
uint64_t git_unpacker_room(const GitUnpacker *unpacker);
/* Into the scratch repository. Fails with -EFBIG past git_pack.h's limits, and -EBADMSG if git refuses. */
int git_unpacker_unpack(GitUnpacker *unpacker, Error *err);
/* Moves what was unpacked in, if anything. It moves nothing unless git_checkout_check() passes @commit. */
int git_unpacker_accept(GitUnpacker *unpacker, const char *commit, Error *err);
void git_unpacker_done(GitUnpacker *unpacker);

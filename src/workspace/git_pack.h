/* What a pack of git's would expand to, found without expanding it. See gitformat-pack(5). */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/units.h"

#define GIT_PACK_MAX_OBJECTS 1000000
#define GIT_PACK_MAX_OBJECT_SIZE (512 * MIB) /* also of a delta, its base and its result */
#define GIT_PACK_MAX_BYTES (16 * GIB)

/* Loads what git_pack_check() needs, for a caller that will not be able to by then. Not for threads. */
int git_pack_load(Error *err);

/*
 * Fails with -EFBIG past a limit, or if the objects take more than @room; and with -EBADMSG if they cannot be
 * told apart. Each takes whole blocks of 4 KiB, and a delta the most of itself, its base and its result.
 * Whatever else may be wrong with @pack is left for git to find. An object's name has @id_size bytes.
 */
int git_pack_check(Reader pack, size_t id_size, uint64_t room, Error *err);

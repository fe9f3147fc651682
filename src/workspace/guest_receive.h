#pragma once

#include "workspace/stream.h"

/*
 * Creates, below @root and owned by @uid and @gid, a list of entries with their content, and adds each
 * to @known. Once it has returned, any change to one of them shows in its size or times.
 */
int guest_receive(Stream *stream, int root, uid_t uid, gid_t gid, Manifest *known, Error *err);

/* Runs @work with that user's access to files, and no umask. */
int guest_create_as(uid_t uid, gid_t gid, int (*work)(void *context, Error *err), void *context, Error *err);

/* For files in @known that were just written: afterwards any change to one shows in its stamp, or it has
 * none. */
int guest_settle_stamps(int root, Manifest *known, Error *err);

/* Asking a guest for the content of the files that it has listed. */
#pragma once

#include "workspace/change.h"
#include "workspace/stream.h"

#define FETCH_MAX_BYTES (64 * GIB) /* holes do not count */

typedef struct Fetch {
    Stream *stream;
    uint64_t budget, limit;
    size_t count; /* of the files asked for */
} Fetch;

bool fetch_wants(const Change *change);

/* FETCH_MAX_BYTES, or nine tenths of the free space at @directory if that is less. */
uint64_t fetch_room(int directory);

/* Asks for each change that fetch_wants(). They may take the fetch_room() of @root. */
int fetch_start(Fetch *fetch, Stream *stream, int root, const Changes *changes, Error *err);

/*
 * Receives the next of them, @change, into @fd, which may instead be a negative errno. Trouble with
 * this one file fails @change; only trouble with the stream fails the call.
 */
int fetch_next(Fetch *fetch, Change *change, int fd, Error *err);

/*
 * A cluster's files, in S3: named by their content, compressed, encrypted, and checked when they are read.
 * Only what the bucket lacks is uploaded. Any thread may call any of these; they wait for the network.
 *
 * What was put stays for OBJECTS_GRACE_SECONDS, and after that for as long as some holder pins it. So put,
 * pin, and only then store the reference; remove the stored reference, and only then unpin.
 *
 * Failures: STORE_AWAY if the bucket or the database did not answer, -EBADMSG if an object is damaged or
 * missing, -ESTALE if it has been collected, and -EIO otherwise.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "store/store.h"

#define OBJECTS_GRACE_SECONDS 3600
#define OBJECTS_ABANDONED_SECONDS 86400
#define OBJECTS_HOLDER_LIMIT 512

typedef struct Objects Objects; /* core_objects() gives the server's */

/* Fit for JSON and for messages. The same content has the same reference for as long as it stays. */
typedef struct ObjectRef {
    char text[96];
} ObjectRef;

/* Makes no connection. The cluster key must be in use. It lasts as long as the process. */
int objects_open(Store *store, const char *location, Objects **ret, Error *err);
/* Whether there are keys for S3, and the libraries. Pins and aliases need neither. */
int objects_check_settings(Error *err);

int object_ref_parse(const char *text, ObjectRef *ret, Error *err);

/* @file is a regular file or a memfd that nobody is writing. Its offset may move. */
int objects_put_file(Objects *objects, int file, ObjectRef *ret, Error *err);
/* Replaces the content of @file, with holes for zeros. After a failure that is of no use. Does not sync. */
int objects_get_file(Objects *objects, const ObjectRef *ref, int file, Error *err);

/* Regular files and directories, to any modest depth, with their permissions. Anything else is an error. */
int objects_put_directory(Objects *objects, int directory, ObjectRef *ret, Error *err);
/* Fills an empty directory, and syncs it. After a failure the caller removes what is there. */
int objects_get_directory(Objects *objects, const ObjectRef *ref, int directory, Error *err);

/*
 * A holder is any name, such as "snapshot/ID" or "sandbox/ID/TOKEN", and may pin many references.
 * Pinning and unpinning twice do no harm. What is unpinned has the grace again, for those who are reading it.
 */
int objects_pin(Objects *objects, const char *holder, const ObjectRef *ref, Error *err);
/* With no @ref, all that the holder has. */
int objects_unpin(Objects *objects, const char *holder, const ObjectRef *ref, Error *err);
/* All that is held by those whose names are @holder, or start with that and a slash. */
int objects_unpin_below(Objects *objects, const char *holder, Error *err);
/*
 * All that is held for a sandbox or a snapshot which the store does not have. A worker leaves that when it
 * dies between the pin and the row, or uploads a sandbox that another has since taken over and deleted.
 * A pin comes before its row, so it is left alone for OBJECTS_ABANDONED_SECONDS.
 */
int objects_unpin_abandoned(Objects *objects, Error *err);

/* Gives @ref a second name, such as a layer's digest, for as long as it stays; which is at least @seconds. */
int objects_remember(Objects *objects, const char *alias, const ObjectRef *ref, uint64_t seconds, Error *err);
/*
 * What it gives has the grace again. Returns 1 if a read found it damaged, which putting it again repairs.
 * Fails with -ENOENT.
 */
int objects_recall(Objects *objects, const char *alias, ObjectRef *ret, Error *err);

/* Deletes what nothing keeps. Any number of workers may, at once. */
int objects_collect(Objects *objects, Error *err);

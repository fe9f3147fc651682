/* An Entry says what is at one path. A Manifest is a list of them, in the order of path_compare(). */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/units.h"

#define MANIFEST_MAX_ENTRIES 1000000
#define MANIFEST_MAX_TEXT (128 * MIB) /* all paths and link targets together */
#define MANIFEST_MAX_ENCODED (256 * MIB)
#define ENTRY_MAX_SIZE (1024 * GIB) /* holes included */

/* The numbers are stored and sent. */
typedef enum EntryKind {
    ENTRY_ABSENT = 0,
    ENTRY_FILE = 1,
    ENTRY_DIRECTORY = 2,
    ENTRY_LINK = 3,
    ENTRY_SPECIAL = 4,   /* a socket, pipe or device */
    ENTRY_IGNORED = 5,   /* new, and ignored or excluded; a directory's content is not listed */
    ENTRY_OVERSIZED = 6, /* a file past the limit of size, or a directory at that of depth or length */
    ENTRY_KIND_COUNT
} EntryKind;

typedef struct Digest {
    uint8_t bytes[16];
} Digest;

typedef struct Entry {
    char *path;
    char *target; /* of a link; otherwise NULL */
    EntryKind kind;
    uint32_t mode; /* the nine permission bits */
    uint64_t size;
    uint64_t modified_ns, changed_ns;
    Digest digest; /* of a file; see content.h */
} Entry;

void entry_done(Entry *entry);
Entry entry_copy(const Entry *entry);
/* Fills in all but the target and the digest. */
Entry entry_from_status(const char *path, const struct stat *status);
/* The same kind, and the same content or target. Modes and times do not count. */
bool entry_same_content(const Entry *a, const Entry *b);

/*
 * In the changed_ns of what is recorded as a layer has it. For a file, the rest is a time that its own must
 * be before. A directory has it only while the same is so of all that is, or ever was, recorded below it.
 */
#define STAMP_BEFORE (UINT64_C(1) << 63)
/* A changed_ns that no file has, for one whose stamp is yet to be taken. */
#define STAMP_PENDING 1
/* Whether its size and times show that the file @now is still as it was @recorded. */
bool entry_same_stamp(const Entry *now, const Entry *recorded);
/* Whether the file system's clock has moved on since @entry changed, so that another change would show. */
bool entry_has_settled(const Entry *entry);

void entry_encode(const Entry *entry, Buffer *out);
/* The bytes may be hostile. An entry that comes out has a valid path and is within every limit. */
int entry_decode(Reader *reader, Entry *ret, Error *err);

typedef struct Manifest {
    Entry *entries;
    size_t count, capacity, text_bytes;
} Manifest;

void manifest_done(Manifest *manifest);
/* Takes @entry, even when it fails with -E2BIG. The order is up to the caller. */
int manifest_add(Manifest *manifest, Entry *entry, Error *err);
/* The same, but refuses an entry that does not come after the last. */
int manifest_add_in_order(Manifest *manifest, Entry *entry, Error *err);
void manifest_truncate(Manifest *manifest, size_t count);
void manifest_sort(Manifest *manifest);
Entry *manifest_find(const Manifest *manifest, const char *path);
/* How many entries are at or below the path of @entry, which is in @manifest. They follow it. */
size_t manifest_count_from(const Manifest *manifest, const Entry *entry);
/*
 * Renaming a directory leaves the times of its files alone. Files that differ only in content could
 * so trade places unseen; they lose their stamp, and are compared by content.
 */
void manifest_unstamp_twins(Manifest *manifest);
/* Copies @updates in. An absent one removes its path. The directories above each lose STAMP_BEFORE. */
int manifest_update(Manifest *manifest, const Manifest *updates, Error *err);

void manifest_encode(const Manifest *manifest, Buffer *out);
/* Adds to @manifest, which the caller frees whatever happens. */
int manifest_decode(Reader *reader, Manifest *manifest, Error *err);

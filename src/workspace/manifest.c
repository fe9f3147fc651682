#include "workspace/manifest.h"

#include <time.h>

#include "base/hash.h"
#include "base/memory.h"
#include "workspace/path.h"

void entry_done(Entry *entry)
{
    free(entry->path);
    free(entry->target);
    *entry = (Entry){0};
}

Entry entry_copy(const Entry *entry)
{
    Entry copy = *entry;
    copy.path = text_copy(entry->path);
    copy.target = entry->target ? text_copy(entry->target) : NULL;
    return copy;
}

static uint64_t nanoseconds(struct timespec time)
{
    return time.tv_sec < 0 ? 0 : (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static EntryKind kind_of(const char *path, const struct stat *status)
{
    if (S_ISREG(status->st_mode))
        return (uint64_t)status->st_size <= ENTRY_MAX_SIZE ? ENTRY_FILE : ENTRY_OVERSIZED;
    if (S_ISDIR(status->st_mode))
        return path_has_room_below(path) ? ENTRY_DIRECTORY : ENTRY_OVERSIZED;
    return S_ISLNK(status->st_mode) ? ENTRY_LINK : ENTRY_SPECIAL;
}

Entry entry_from_status(const char *path, const struct stat *status)
{
    EntryKind kind = kind_of(path, status);
    return (Entry){
        .path = text_copy(path),
        .kind = kind,
        .mode = status->st_mode & 0777,
        .size = kind == ENTRY_FILE ? (uint64_t)status->st_size : 0,
        .modified_ns = nanoseconds(status->st_mtim),
        .changed_ns = nanoseconds(status->st_ctim),
    };
}

bool entry_same_content(const Entry *a, const Entry *b)
{
    if (a->kind != b->kind)
        return false;
    if (a->kind == ENTRY_FILE)
        return memcmp(&a->digest, &b->digest, sizeof a->digest) == 0;
    return a->kind != ENTRY_LINK || text_equal(a->target, b->target);
}

bool entry_same_stamp(const Entry *now, const Entry *recorded)
{
    return now->kind == recorded->kind && now->size == recorded->size &&
           now->modified_ns == recorded->modified_ns &&
           (recorded->changed_ns & STAMP_BEFORE ? now->changed_ns < (recorded->changed_ns & ~STAMP_BEFORE)
                                                : now->changed_ns == recorded->changed_ns);
}

bool entry_has_settled(const Entry *entry)
{
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_REALTIME_COARSE, &now);
    /* Some file systems count in whole seconds, or in twos. */
    const uint64_t tick = entry->changed_ns % 1000000000 == 0 ? 2000000000 : 0;
    return entry->changed_ns + tick < nanoseconds(now);
}

void entry_encode(const Entry *entry, Buffer *out)
{
    buffer_add_u8(out, (uint8_t)entry->kind);
    buffer_add_string(out, entry->path);
    buffer_add_u16(out, (uint16_t)entry->mode);
    if (entry->kind == ENTRY_LINK)
        buffer_add_string(out, entry->target);
    if (entry->kind == ENTRY_FILE) {
        buffer_add_u64(out, entry->size);
        buffer_add_u64(out, entry->modified_ns);
        buffer_add_u64(out, entry->changed_ns);
        buffer_add(out, &entry->digest, sizeof entry->digest);
    }
}

int entry_decode(Reader *reader, Entry *ret, Error *err)
{
    uint8_t kind = reader_u8(reader);
    const char *path = reader_string(reader);
    Entry entry = {.kind = (EntryKind)kind, .mode = reader_u16(reader)};
    const char *target = kind == ENTRY_LINK ? reader_string(reader) : NULL;
    if (kind == ENTRY_FILE) {
        entry.size = reader_u64(reader);
        entry.modified_ns = reader_u64(reader);
        entry.changed_ns = reader_u64(reader);
        reader_copy(reader, &entry.digest, sizeof entry.digest);
    }

    if (reader->failed || kind >= ENTRY_KIND_COUNT)
        return error_set(err, -EBADMSG, "an entry is malformed");
    if (!path_is_valid(path))
        return error_set(err, -EBADMSG, "\"%.200s\" is not a path inside the workspace", path);
    if (entry.mode > 0777 || entry.size > ENTRY_MAX_SIZE ||
        (target && (target[0] == '\0' || strlen(target) >= PATH_MAX)))
        return error_set(err, -EBADMSG, "%.200s has an impossible mode, size or target", path);
    entry.path = text_copy(path);
    entry.target = target ? text_copy(target) : NULL;
    *ret = entry;
    return 0;
}

static size_t text_bytes(const Entry *entry)
{
    return strlen(entry->path) + (entry->target ? strlen(entry->target) : 0);
}

void manifest_truncate(Manifest *manifest, size_t count)
{
    while (manifest->count > count) {
        Entry *last = &manifest->entries[--manifest->count];
        manifest->text_bytes -= text_bytes(last);
        entry_done(last);
    }
}

void manifest_done(Manifest *manifest)
{
    for (size_t i = 0; i < manifest->count; i++)
        entry_done(&manifest->entries[i]);
    free(manifest->entries);
    *manifest = (Manifest){0};
}

static int refuse_size(Error *err)
{
    return error_set(err, -E2BIG, "there are more than %d files, or more than %s of names",
                     MANIFEST_MAX_ENTRIES, size_text(MANIFEST_MAX_TEXT).text);
}

int manifest_add(Manifest *manifest, Entry *entry, Error *err)
{
    size_t total = manifest->text_bytes + text_bytes(entry);
    if (manifest->count == MANIFEST_MAX_ENTRIES || total > MANIFEST_MAX_TEXT) {
        entry_done(entry);
        return refuse_size(err);
    }
    if (manifest->count == manifest->capacity) {
        manifest->capacity = MAX(2 * manifest->capacity, 64);
        manifest->entries = memory_resize(manifest->entries, manifest->capacity, sizeof(Entry));
    }
    manifest->text_bytes = total;
    manifest->entries[manifest->count++] = TAKE(*entry);
    return 0;
}

int manifest_add_in_order(Manifest *manifest, Entry *entry, Error *err)
{
    if (manifest->count == 0 || path_compare(manifest->entries[manifest->count - 1].path, entry->path) < 0)
        return manifest_add(manifest, entry, err);
    int r = error_set(err, -EBADMSG, "%.200s is repeated or out of order", entry->path);
    entry_done(entry);
    return r;
}

static int compare_entries(const void *a, const void *b)
{
    return path_compare(((const Entry *)a)->path, ((const Entry *)b)->path);
}

void manifest_sort(Manifest *manifest)
{
    if (manifest->count > 1)
        qsort(manifest->entries, manifest->count, sizeof(Entry), compare_entries);
}

Entry *manifest_find(const Manifest *manifest, const char *path)
{
    if (manifest->count == 0)
        return NULL;
    const Entry key = {.path = (char *)path};
    return bsearch(&key, manifest->entries, manifest->count, sizeof(Entry), compare_entries);
}

size_t manifest_count_from(const Manifest *manifest, const Entry *entry)
{
    size_t low = 1;
    for (size_t high = manifest->count - (size_t)(entry - manifest->entries); low < high;) {
        size_t middle = low + (high - low) / 2;
        if (path_below(entry[middle].path, entry->path))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The files that have one name and one stamp. */
typedef struct Twins {
    const Entry *first;
    bool differ;
} Twins;

static bool are_twins(const Entry *a, const Entry *b)
{
    return a->changed_ns == b->changed_ns && a->modified_ns == b->modified_ns && a->size == b->size &&
           text_equal(path_name(a->path), path_name(b->path));
}

/* @table has more than enough @slots. */
static Twins *find_twins(Twins *table, size_t slots, const Entry *file)
{
    const char *name = path_name(file->path);
    const uint64_t key[] = {hash_bytes(name, strlen(name)), file->changed_ns, file->modified_ns, file->size};
    size_t at = hash_bytes(key, sizeof key) % slots;
    while (table[at].first && !are_twins(table[at].first, file))
        at = (at + 1) % slots;
    return &table[at];
}

void manifest_unstamp_twins(Manifest *manifest)
{
    const size_t slots = 2 * manifest->count + 1;
    AUTO_FREE Twins *table = memory_new(slots, sizeof(Twins));
    AUTO_FREE Twins **groups = memory_new(manifest->count, sizeof(Twins *));
    for (size_t i = 0; i < manifest->count; i++) {
        const Entry *entry = &manifest->entries[i];
        if (entry->kind != ENTRY_FILE)
            continue;
        Twins *twins = groups[i] = find_twins(table, slots, entry);
        if (twins->first)
            twins->differ = twins->differ || !entry_same_content(twins->first, entry);
        else
            twins->first = entry;
    }
    for (size_t i = 0; i < manifest->count; i++)
        if (groups[i] && groups[i]->differ)
            manifest->entries[i].changed_ns = 0;
}

/* Those that are also above @previous have been seen to. */
static void unstamp_above(Manifest *manifest, const char *path, const char *previous)
{
    AUTO_FREE char *above = text_copy(path);
    for (char *slash; (slash = strrchr(above, '/'));) {
        *slash = '\0';
        if (path_below(previous, above))
            return;
        Entry *directory = manifest_find(manifest, above);
        if (directory && directory->kind == ENTRY_DIRECTORY)
            directory->changed_ns &= ~STAMP_BEFORE;
    }
}

int manifest_update(Manifest *manifest, const Manifest *updates, Error *err)
{
    size_t count = manifest->count;
    size_t text = manifest->text_bytes;
    for (size_t i = 0; i < updates->count; i++) {
        const Entry *update = &updates->entries[i];
        if (i > 0 && compare_entries(update - 1, update) >= 0)
            return error_set(err, -EBADMSG, "%.200s is repeated or out of order", update->path);
        const Entry *old = manifest_find(manifest, update->path);
        const bool stays = update->kind != ENTRY_ABSENT;
        count = count - (old != NULL) + stays;
        text = text - (old ? text_bytes(old) : 0) + (stays ? text_bytes(update) : 0);
    }
    if (count > MANIFEST_MAX_ENTRIES || text > MANIFEST_MAX_TEXT)
        return refuse_size(err);

    for (size_t i = 0; i < updates->count; i++)
        unstamp_above(manifest, updates->entries[i].path, i > 0 ? updates->entries[i - 1].path : "");

    /* Nothing can fail from here on, so the entries that stay are moved, not copied. */
    Entry *merged = memory_new(count + 1, sizeof(Entry));
    for (size_t old = 0, new = 0, at = 0; old < manifest->count || new < updates->count;) {
        int order = old == manifest->count ? 1 : -1;
        if (old < manifest->count && new < updates->count)
            order = compare_entries(&manifest->entries[old], &updates->entries[new]);
        if (order < 0)
            merged[at++] = manifest->entries[old];
        else if (updates->entries[new].kind != ENTRY_ABSENT)
            merged[at++] = entry_copy(&updates->entries[new]);
        if (order == 0)
            entry_done(&manifest->entries[old]);
        old += order <= 0;
        new += order >= 0;
    }
    free(manifest->entries);
    *manifest = (Manifest){merged, count, count + 1, text};
    return 0;
}

void manifest_encode(const Manifest *manifest, Buffer *out)
{
    buffer_add_u32(out, (uint32_t)manifest->count);
    for (size_t i = 0; i < manifest->count; i++)
        entry_encode(&manifest->entries[i], out);
}

int manifest_decode(Reader *reader, Manifest *manifest, Error *err)
{
    for (uint32_t left = reader_u32(reader); left > 0; left--) {
        Entry entry = {0};
        int r = entry_decode(reader, &entry, err);
        if (r == 0)
            r = manifest_add_in_order(manifest, &entry, err);
        if (r < 0)
            return r;
    }
    return reader->failed ? error_set(err, -EBADMSG, "the list of files is cut short") : 0;
}

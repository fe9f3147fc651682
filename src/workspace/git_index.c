#include "workspace/git_index.h"

#include "workspace/digest.h"
#include "workspace/path.h"

#define INDEX_MAX_SIZE (256 * MIB)
#define FLAG_ASSUME_UNCHANGED 0x8000
#define MORE_FLAG_SKIP_WORKTREE 0x4000
#define FLAG_EXTENDED 0x4000
#define FLAG_LENGTH 0x0fff

typedef struct IndexParser {
    Reader reader;
    uint32_t version;
    size_t hash_size;
    char path[PATH_MAX_LENGTH + 1];
    size_t path_length;
    size_t text_bytes;
    Digest digest;
    IndexVisitor *visit; /* or NULL, to take the digest instead */
    void *context;
} IndexParser;

/* Version 4 says how much of the previous path to drop. Two bytes reach past the longest path. */
static size_t read_drop(Reader *reader)
{
    uint8_t first = reader_u8(reader);
    if (first < 0x80)
        return first;
    uint8_t second = reader_u8(reader);
    return second < 0x80 ? ((size_t)(first & 0x7f) + 1) << 7 | second : SIZE_MAX;
}

static bool read_path(IndexParser *parser)
{
    Reader *reader = &parser->reader;
    size_t drop = parser->version == 4 ? read_drop(reader) : parser->path_length;
    if (reader->failed || drop > parser->path_length)
        return false;
    size_t kept = parser->path_length - drop;
    size_t added = strnlen((const char *)reader->next, reader->left);
    if (kept + added > PATH_MAX_LENGTH)
        return false;
    reader_copy(reader, parser->path + kept, added + 1);
    parser->path_length = kept + added;
    parser->text_bytes += parser->path_length;
    if (reader->failed || parser->text_bytes > MANIFEST_MAX_TEXT || !path_is_valid(parser->path))
        return false;

    AUTO_FREE char *folded = path_fold(parser->path);
    for (const char *found = folded; (found = strstr(found, ".git")); found++)
        if ((found == folded || found[-1] == '/') && (found[4] == '/' || found[4] == '\0'))
            return false;
    return true;
}

static bool read_entry(IndexParser *parser)
{
    Reader *reader = &parser->reader;
    size_t before = reader->left;
    IndexEntry entry = {.path = parser->path};
    reader_bytes(reader, 8); /* time of change */
    entry.modified.tv_sec = reader_u32(reader);
    entry.modified.tv_nsec = reader_u32(reader);
    reader_bytes(reader, 8); /* device and inode */
    Reader mode = reader_part(reader, 4);
    reader_bytes(reader, 8); /* owner and group */
    entry.size = reader_u32(reader);
    Reader object = reader_part(reader, parser->hash_size);
    uint16_t flags = reader_u16(reader);
    uint16_t more_flags = flags & FLAG_EXTENDED ? reader_u16(reader) : 0;
    if (!read_path(parser) || (flags & FLAG_LENGTH) != parser->path_length)
        return false;
    if (parser->version < 4)
        reader_bytes(reader, (8 - (before - reader->left) % 8) % 8);

    const uint8_t state[] = {(uint8_t)(flags >> 12), (uint8_t)(more_flags >> 8)};
    if (!parser->visit) {
        digest_extend(&parser->digest, mode.next, mode.left);
        digest_extend(&parser->digest, object.next, object.left);
        digest_extend(&parser->digest, state, sizeof state);
        digest_extend(&parser->digest, parser->path, parser->path_length);
    }
    entry.hidden = (flags & FLAG_ASSUME_UNCHANGED) || (more_flags & MORE_FLAG_SKIP_WORKTREE);
    if (parser->visit && !reader->failed)
        parser->visit(parser->context, &entry);
    return !reader->failed;
}

static bool read_extension(Reader *reader)
{
    char name[5] = "";
    reader_copy(reader, name, 4);
    reader_field(reader);
    return !reader->failed && (text_equal(name, "TREE") || text_equal(name, "REUC") ||
                               text_equal(name, "UNTR") || text_equal(name, "FSMN"));
}

static int parse(Reader index, size_t hash_size, IndexVisitor *visit, void *context, Digest *ret)
{
    /* git finds this marker from the end, and may then read entries from offsets that it leads to. */
    size_t tail = MIN(index.left, 2 * hash_size + 12);
    if (tail < hash_size + 12 || memmem(index.next + index.left - tail, tail - hash_size, "EOIE", 4))
        return -EBADMSG;

    IndexParser parser = {.reader = reader_part(&index, index.left - hash_size),
                          .hash_size = hash_size,
                          .visit = visit,
                          .context = context};
    char magic[5] = "";
    reader_copy(&parser.reader, magic, 4);
    parser.version = reader_u32(&parser.reader);
    uint32_t count = reader_u32(&parser.reader);
    if (!text_equal(magic, "DIRC") || parser.version < 2 || parser.version > 4 ||
        count > MANIFEST_MAX_ENTRIES)
        return -EBADMSG;
    for (uint32_t i = 0; i < count; i++)
        if (!read_entry(&parser))
            return -EBADMSG;
    while (parser.reader.left > 0)
        if (!read_extension(&parser.reader))
            return -EBADMSG;
    *ret = parser.digest;
    return 0;
}

static int parse_file(int fd, size_t hash_size, IndexVisitor *visit, void *context, Digest *ret)
{
    AUTO(buffer_done) Buffer index = buffer_with_limit(INDEX_MAX_SIZE);
    int r = lseek(fd, 0, SEEK_SET) < 0 ? last_error() : buffer_read_all(&index, fd);
    return r < 0 ? r : parse(buffer_reader(&index), hash_size, visit, context, ret);
}

int git_index_parse(Reader index, size_t hash_size, Digest *ret)
{
    return parse(index, hash_size, NULL, NULL, ret);
}

int git_index_read(int fd, size_t hash_size, Digest *ret)
{
    return parse_file(fd, hash_size, NULL, NULL, ret);
}

int git_index_visit(int fd, size_t hash_size, IndexVisitor *visit, void *context)
{
    return parse_file(fd, hash_size, visit, context, &(Digest){0});
}

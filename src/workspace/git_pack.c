#include "workspace/git_pack.h"

#define ZLIB_CONST
#include <zlib.h>

#include "base/library.h"
#include "base/memory.h"

#define SIGNATURE 0x5041434bU /* "PACK" */
#define ZLIB_LIBRARY "libz.so.1"
#define DISK_BLOCK (4 * KIB)
#define MORE 0x80
#define NUMBER_MAX_LENGTH 9

enum { TYPE_COMMIT = 1, TYPE_TAG = 4, TYPE_OFFSET_DELTA = 6, TYPE_NAMED_DELTA };

typedef struct Gauge {
    Reader pack;
    size_t id_size;
    uint64_t room, taken;
    z_stream stream;
    uint8_t start[2 * NUMBER_MAX_LENGTH]; /* of the last object's data; a delta's has two sizes */
} Gauge;

/* Loaded on demand: one more shared library would slow the start of every command. */
static struct {
    __typeof__(inflateInit_) *inflateInit_;
    __typeof__(inflateReset) *inflateReset;
    __typeof__(inflate) *inflate;
    __typeof__(inflateEnd) *inflateEnd;
} zlib;

int git_pack_load(Error *err)
{
    static bool loaded;
    if (loaded)
        return 0;
    loaded = true;
#define FIND(name) (zlib.name = library_find(ZLIB_LIBRARY, #name, &loaded))
    FIND(inflateInit_);
    FIND(inflateReset);
    FIND(inflate);
    FIND(inflateEnd);
#undef FIND
    return loaded ? 0 : error_set(err, -ELIBACC, "cannot load %s: install zlib", ZLIB_LIBRARY);
}

static void gauge_done(Gauge *gauge)
{
    (void)zlib.inflateEnd(&gauge->stream);
}

static int refuse_malformed(Error *err)
{
    return error_set(err, -EBADMSG, "the sandbox's pack is malformed, or cut short");
}

/* Seven bits a byte, the lowest first, above the @shift bits of @value. One that overflows fails @reader. */
static uint64_t read_number(Reader *reader, uint64_t value, unsigned shift)
{
    for (uint8_t byte = MORE; byte & MORE; shift += 7) {
        if (shift + 7 > 64) {
            reader->failed = true;
            break;
        }
        byte = reader_u8(reader);
        value |= (uint64_t)(byte & ~MORE) << shift;
    }
    return value;
}

/* Counts an object of @size, on top of those before it. */
static int check_size(const Gauge *gauge, uint64_t size, uint64_t *ret_taken, Error *err)
{
    if (size > GIT_PACK_MAX_OBJECT_SIZE)
        return error_set(err, -EFBIG, "the sandbox's work has an object of %s, and the limit is %s",
                         size_text(size).text, size_text(GIT_PACK_MAX_OBJECT_SIZE).text);
    const uint64_t taken = gauge->taken + (MAX(size, 1) + DISK_BLOCK - 1) / DISK_BLOCK * DISK_BLOCK;
    if (taken > gauge->room)
        return error_set(err, -EFBIG, "the sandbox's objects expand to more than %s%s",
                         gauge->room < GIT_PACK_MAX_BYTES ? "there is room for, which is " : "the limit of ",
                         size_text(gauge->room).text);
    *ret_taken = taken;
    return 0;
}

/* Only inflating shows where an object ends. Returns whether it has just the @size that it declared. */
static bool skip_data(Gauge *gauge, uint64_t size)
{
    uint8_t discarded[32 * KIB];
    z_stream *stream = &gauge->stream;
    int status = zlib.inflateReset(stream);
    while (status == Z_OK && stream->total_out <= size) {
        const bool is_start = stream->total_out < sizeof gauge->start;
        const uInt offered = (uInt)MIN(gauge->pack.left, GIB);
        stream->next_in = gauge->pack.next;
        stream->avail_in = offered;
        stream->next_out = is_start ? gauge->start + stream->total_out : discarded;
        stream->avail_out = (uInt)(is_start ? sizeof gauge->start - stream->total_out : sizeof discarded);
        status = zlib.inflate(stream, Z_NO_FLUSH);
        reader_bytes(&gauge->pack, offered - stream->avail_in);
    }
    stream->next_out = NULL;
    return status == Z_STREAM_END && stream->total_out == size;
}

static int check_object(Gauge *gauge, Error *err)
{
    Reader *pack = &gauge->pack;
    const uint8_t first = reader_u8(pack);
    const unsigned type = first >> 4 & 7;
    const bool is_delta = type >= TYPE_OFFSET_DELTA;
    uint64_t size = first & MORE ? read_number(pack, first & 15, 4) : first & 15;
    /* An offset has another order of bytes, but ends as a size does. */
    if (type == TYPE_OFFSET_DELTA)
        (void)read_number(pack, 0, 0);
    else if (type == TYPE_NAMED_DELTA)
        reader_bytes(pack, gauge->id_size);
    if (pack->failed || (!is_delta && (type < TYPE_COMMIT || type > TYPE_TAG)))
        return refuse_malformed(err);

    uint64_t unused = 0;
    const int r = check_size(gauge, size, &unused, err);
    if (r < 0)
        return r;
    if (!skip_data(gauge, size))
        return refuse_malformed(err);
    if (is_delta) {
        /* git holds a delta to both. The base counts because it is read anew for each. */
        Reader sizes = reader_of(gauge->start, MIN(size, sizeof gauge->start));
        const uint64_t base = read_number(&sizes, 0, 0);
        const uint64_t result = read_number(&sizes, 0, 0);
        if (sizes.failed)
            return refuse_malformed(err);
        size = MAX(size, base);
        size = MAX(size, result);
    }
    return check_size(gauge, size, &gauge->taken, err);
}

int git_pack_check(Reader pack, size_t id_size, uint64_t room, Error *err)
{
    const uint32_t signature = reader_u32(&pack);
    const uint32_t version = reader_u32(&pack);
    const uint32_t count = reader_u32(&pack);
    if (pack.failed || signature != SIGNATURE || version < 2 || version > 3)
        return refuse_malformed(err);
    if (count > GIT_PACK_MAX_OBJECTS)
        return error_set(err, -EFBIG, "the sandbox's work has %u new objects, and the limit is %d", count,
                         GIT_PACK_MAX_OBJECTS);

    int r = git_pack_load(err);
    if (r < 0)
        return r;
    AUTO(gauge_done) Gauge gauge = {.pack = pack, .id_size = id_size, .room = MIN(room, GIT_PACK_MAX_BYTES)};
    if (zlib.inflateInit_(&gauge.stream, ZLIB_VERSION, sizeof gauge.stream) != Z_OK)
        memory_exhausted();
    for (uint32_t i = 0; i < count; i++)
        if ((r = check_object(&gauge, err)) < 0)
            return r;
    /* Only the checksum is left. */
    return gauge.pack.left == id_size ? 0 : refuse_malformed(err);
}

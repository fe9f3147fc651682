/* Files and directories, on their way from the bucket. */
#include <sys/stat.h>

#include "base/file.h"
#include "objects/ledger.h"
#include "objects/manifest.h"
#include "objects/objects_state.h"

#define HOLE_SIZE (4 * KIB)

typedef struct Download {
    Objects *objects;
    const ObjectRef *ref;
    Manifest manifest;
    const ManifestEntry *entry; /* the one that is being written */
    int file;
} Download;

static void download_done(Download *download)
{
    manifest_done(&download->manifest);
}

static int load_manifest(Download *download, Error *err)
{
    AUTO(buffer_done) Buffer bytes = {0};
    int r = object_load(download->objects, OBJECT_MANIFEST, download->ref, MANIFEST_LIMIT, &bytes, err);
    if (r < 0)
        return r;
    r = manifest_parse(buffer_reader(&bytes), &download->manifest, err);
    return r < 0 ? error_prefix(err, r, "the object %s", download->ref->text) : 0;
}

static int load_file_manifest(Download *download, Error *err)
{
    int r = load_manifest(download, err);
    if (r == 0 && !manifest_is_one_file(&download->manifest))
        return error_set(err, -EIO, "the object %s is a directory, not a file", download->ref->text);
    return r;
}

/* Takes the blocks at the start of @content that are all zeros, or those that are not. */
static Reader take_run(Reader *content, bool of_zeros)
{
    Reader ahead = *content;
    size_t length = 0;
    while (ahead.left > 0 && is_zeros(reader_part(&ahead, MIN(ahead.left, HOLE_SIZE))) == of_zeros)
        length = content->left - ahead.left;
    return reader_part(content, length);
}

static int write_sparse(int file, uint64_t offset, Reader content, Error *err)
{
    while (content.left > 0) {
        offset += take_run(&content, true).left;
        for (Reader run = take_run(&content, false); run.left > 0;) {
            const ssize_t written = pwrite(file, run.next, run.left, (off_t)offset);
            if (written < 0 && errno != EINTR)
                return error_system(err, "write a file from the object store");
            offset += reader_part(&run, (size_t)MAX(written, 0)).left;
        }
    }
    return 0;
}

static int get_chunk(void *context, size_t index, Error *err)
{
    const Download *download = context;
    const Chunk *chunk = &download->entry->chunks[index];
    AUTO(buffer_done) Buffer content = {0};
    int r = object_load(download->objects, OBJECT_CHUNK, &chunk->ref, CHUNK_SIZE, &content, err);
    if (r < 0)
        return r;
    if (buffer_length(&content) != chunk_length(download->entry, chunk))
        return error_set(err, -EBADMSG, "the object %s does not fit its place in a file", chunk->ref.text);
    return write_sparse(download->file, chunk->number * CHUNK_SIZE, buffer_reader(&content), err);
}

static int fill(Download *download, const ManifestEntry *entry, int file, Error *err)
{
    if (ftruncate(file, 0) < 0 || ftruncate(file, (off_t)entry->size) < 0)
        return error_system(err, "size a file from the object store");
    download->entry = entry;
    download->file = file;
    int r = tasks_run(entry->count, get_chunk, download, err);
    if (r == -EBADMSG)
        (void)ledger_set_damaged(download->objects->store, download->ref, true, NULL);
    return r;
}

int objects_get_file(Objects *objects, const ObjectRef *ref, int file, Error *err)
{
    AUTO(download_done) Download download = {.objects = objects, .ref = ref};
    int r = load_file_manifest(&download, err);
    return r < 0 ? r : fill(&download, download.manifest.entries, file, err);
}

static int make_member(Download *download, const ManifestEntry *entry, int top, Error *err)
{
    if (S_ISDIR(entry->mode))
        return mkdirat(top, entry->path, 0700) < 0 ? error_system(err, "create %s", entry->path) : 0;
    AUTO_CLOSE int file = openat(top, entry->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return file < 0 ? error_system(err, "create %s", entry->path) : fill(download, entry, file, err);
}

static int finish_member(int top, const ManifestEntry *entry, Error *err)
{
    AUTO_CLOSE int fd = openat(top, entry->path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fchmod(fd, entry->mode & ACCESSPERMS) < 0 || fsync(fd) < 0)
        return error_system(err, "store %s", entry->path);
    return 0;
}

int objects_get_directory(Objects *objects, const ObjectRef *ref, int directory, Error *err)
{
    AUTO(download_done) Download download = {.objects = objects, .ref = ref};
    const Manifest *manifest = &download.manifest;
    int r = load_manifest(&download, err);
    if (r == 0 && manifest_is_one_file(manifest))
        return error_set(err, -EIO, "the object %s is a file, not a directory", ref->text);
    for (size_t i = 0; r == 0 && i < manifest->count; i++)
        r = make_member(&download, &manifest->entries[i], directory, err);
    /* Backwards, since a directory's own mode may shut us out of it. */
    for (size_t i = manifest->count; r == 0 && i-- > 0;)
        r = finish_member(directory, &manifest->entries[i], err);
    AUTO_CLOSE int top = r < 0 ? r : directory_open(directory, ".", err);
    if (top < 0)
        return top;
    return fsync(top) < 0 ? error_system(err, "sync a directory from the object store") : 0;
}

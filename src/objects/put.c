/* Files and directories, on their way to the bucket. */
#include <dirent.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "objects/manifest.h"
#include "objects/objects_state.h"

typedef struct Upload {
    Objects *objects;
    int file;
    ManifestEntry *entry;
} Upload;

/* Lists the chunks that are not wholly in a hole. */
static int find_chunks(int file, ManifestEntry *entry, Error *err)
{
    size_t room = 0;
    for (uint64_t offset = 0; offset < entry->size;) {
        const off_t data = lseek(file, (off_t)offset, SEEK_DATA);
        if (data < 0 || (uint64_t)data >= entry->size)
            return data >= 0 || errno == ENXIO ? 0 : error_system(err, "find the data of a file to upload");
        if (entry->count == MANIFEST_CHUNK_LIMIT)
            return error_set(err, -EFBIG, "a file has more data than the object store's limit of %s",
                             size_text(MANIFEST_CHUNK_LIMIT * CHUNK_SIZE).text);
        if (entry->count == room) {
            room = 2 * room + 16;
            entry->chunks = memory_resize(entry->chunks, room, sizeof *entry->chunks);
        }
        const uint64_t number = (uint64_t)data / CHUNK_SIZE;
        entry->chunks[entry->count++] = (Chunk){.number = (uint32_t)number};
        offset = (number + 1) * CHUNK_SIZE;
    }
    return 0;
}

static int put_chunk(void *context, size_t index, Error *err)
{
    const Upload *upload = context;
    Chunk *chunk = &upload->entry->chunks[index];
    const size_t length = chunk_length(upload->entry, chunk);
    AUTO_FREE uint8_t *bytes = memory_resize(NULL, length, 1);
    for (size_t done = 0; done < length;) {
        const ssize_t got =
            pread(upload->file, bytes + done, length - done, (off_t)(chunk->number * CHUNK_SIZE + done));
        if (got == 0 || (got < 0 && errno != EINTR))
            return error_errno(err, got < 0 ? last_error() : -ENODATA, "read a file to upload");
        done += (size_t)MAX(got, 0);
    }
    const Reader content = reader_of(bytes, length);
    return is_zeros(content) ? 0
                             : object_store(upload->objects, OBJECT_CHUNK, content, NULL, &chunk->ref, err);
}

static int add_file(Objects *objects, int file, const char *path, mode_t mode, Manifest *manifest, Error *err)
{
    struct stat status;
    if (fstat(file, &status) < 0)
        return error_system(err, "inspect a file to upload");
    if (!S_ISREG(status.st_mode) || (uint64_t)status.st_size > MANIFEST_FILE_LIMIT)
        return error_set(err, -EIO, "only a regular file of up to %s can be uploaded",
                         size_text(MANIFEST_FILE_LIMIT).text);
    ManifestEntry *entry = manifest_add(manifest, path, S_IFREG | mode, (uint64_t)status.st_size);
    int r = find_chunks(file, entry, err);
    if (r < 0 || (r = tasks_run(entry->count, put_chunk, &(Upload){objects, file, entry}, err)) < 0)
        return r;
    size_t kept = 0;
    for (size_t i = 0; i < entry->count; i++)
        if (entry->chunks[i].ref.text[0])
            entry->chunks[kept++] = entry->chunks[i];
    entry->count = kept;
    return 0;
}

static int put_manifest(Objects *objects, const Manifest *manifest, ObjectRef *ret, Error *err)
{
    AUTO(text_list_done) TextList parts = {0};
    for (size_t i = 0; i < manifest->count; i++)
        for (size_t j = 0; j < manifest->entries[i].count; j++)
            text_list_add(&parts, manifest->entries[i].chunks[j].ref.text);
    AUTO(buffer_done) Buffer bytes = {0};
    int r = manifest_write(manifest, &bytes, err);
    return r < 0 ? r : object_store(objects, OBJECT_MANIFEST, buffer_reader(&bytes), &parts, ret, err);
}

int objects_put_file(Objects *objects, int file, ObjectRef *ret, Error *err)
{
    AUTO(manifest_done) Manifest manifest = {0};
    int r = add_file(objects, file, "", 0, &manifest, err);
    return r < 0 ? r : put_manifest(objects, &manifest, ret, err);
}

static int is_member(const struct dirent *entry)
{
    return !text_equal(entry->d_name, ".") && !text_equal(entry->d_name, "..");
}

static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

/* Adds the paths of what is in @path, which is "" for the top, in an order that depends on nothing else. */
static int list_members(int top, const char *path, TextList *paths, Error *err)
{
    struct dirent **members = NULL;
    const int count = scandirat(top, path[0] ? path : ".", &members, is_member, compare_names);
    if (count < 0)
        return error_system(err, "list a directory to upload");
    for (int i = 0; i < count; i++) {
        text_list_add_format(paths, "%s%s%s", path, path[0] ? "/" : "", members[i]->d_name);
        free(members[i]);
    }
    free(members);
    if (paths->count > MANIFEST_ENTRY_LIMIT)
        return error_set(err, -EFBIG, "a directory has more than the %d files that can be uploaded",
                         MANIFEST_ENTRY_LIMIT);
    return 0;
}

static int add_member(Objects *objects, int top, const char *path, TextList *paths, Manifest *manifest,
                      Error *err)
{
    struct stat status;
    if (fstatat(top, path, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return error_system(err, "inspect %s", path);
    if (strlen(path) > MANIFEST_PATH_LIMIT)
        return error_set(err, -EIO, "a path to upload is longer than %d bytes", MANIFEST_PATH_LIMIT);
    const mode_t mode = status.st_mode & ACCESSPERMS;
    if (S_ISDIR(status.st_mode)) {
        manifest_add(manifest, path, S_IFDIR | mode, 0);
        return list_members(top, path, paths, err);
    }
    if (!S_ISREG(status.st_mode))
        return error_set(err, -EIO, "%s cannot be uploaded: it is neither a file nor a directory", path);
    AUTO_CLOSE int file = openat(top, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    return file < 0 ? error_system(err, "open %s", path) : add_file(objects, file, path, mode, manifest, err);
}

int objects_put_directory(Objects *objects, int directory, ObjectRef *ret, Error *err)
{
    AUTO(manifest_done) Manifest manifest = {0};
    AUTO(text_list_done) TextList paths = {0};
    int r = list_members(directory, "", &paths, err);
    for (size_t i = 0; r == 0 && i < paths.count; i++)
        r = add_member(objects, directory, paths.items[i], &paths, &manifest, err);
    return r < 0 ? r : put_manifest(objects, &manifest, ret, err);
}

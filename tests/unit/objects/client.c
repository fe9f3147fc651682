/*
 * The object store by itself, with a worker's variables:
 *
 *     objects-client put PATH | get REF PATH | copy TEXT | pin HOLDER REF | unpin HOLDER | collect
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "objects/objects.h"
#include "vault/seal.h"

static bool is_directory(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISDIR(status.st_mode);
}

static int put(Objects *objects, const char *path, Error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ObjectRef ref;
    int r = (is_directory(fd) ? objects_put_directory : objects_put_file)(objects, fd, &ref, err);
    return r < 0 ? r : puts(ref.text);
}

static int get(Objects *objects, const ObjectRef *ref, const char *path, Error *err)
{
    AUTO_CLOSE int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory >= 0)
        return objects_get_directory(objects, ref, directory, err);
    AUTO_CLOSE int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return objects_get_file(objects, ref, file, err);
}

static int copy(Objects *objects, const char *text, Error *err)
{
    AUTO_CLOSE int original = fd_sealed_with("original", text, strlen(text));
    AUTO_CLOSE int returned = memfd_create("returned", MFD_CLOEXEC);
    AUTO(buffer_done) Buffer back = buffer_with_limit(strlen(text));
    ObjectRef ref;
    const int r = objects_put_file(objects, original, &ref, err)
                      ?: objects_get_file(objects, &ref, returned, err)
                      ?: buffer_read_all(&back, returned);
    return r < 0 ? r : puts(buffer_text(&back));
}

static int run(Objects *objects, int count, char **words, Error *err)
{
    ObjectRef ref;
    if (count == 2 && text_equal(words[0], "put"))
        return put(objects, words[1], err);
    if (count == 3 && text_equal(words[0], "get") && object_ref_parse(words[1], &ref, err) == 0)
        return get(objects, &ref, words[2], err);
    if (count == 2 && text_equal(words[0], "copy"))
        return copy(objects, words[1], err);
    if (count == 3 && text_equal(words[0], "pin") && object_ref_parse(words[2], &ref, err) == 0)
        return objects_pin(objects, words[1], &ref, err);
    if (count == 2 && text_equal(words[0], "unpin"))
        return objects_unpin_below(objects, words[1], err);
    if (count == 1 && text_equal(words[0], "collect"))
        return objects_collect(objects, err);
    return error_set(err, -EINVAL, "those are not its arguments");
}

int main(int count, char **words)
{
    static Objects *objects;
    Store *store = NULL;
    int status = 0;
    Error err = {0};
    if (seal_use_cluster_key(getenv("CORDON_CLUSTER_KEY") ?: "", &err) < 0 ||
        store_open_postgres(getenv("CORDON_DATABASE") ?: "", true, &store, &err) < 0 ||
        objects_open(store, getenv("CORDON_OBJECTS") ?: "", &objects, &err) < 0 ||
        run(objects, count - 1, words + 1, &err) < 0) {
        (void)fprintf(stderr, "%s\n", err.message);
        status = 1;
    }
    store_free(store);
    return status;
}

#include "cli/image/template_build_context.h"

#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/units.h"
#include "dockerfile/context.h"
#include "workspace/tree.h"

#define IGNORE_FILE ".dockerignore"

typedef struct Packing {
    int root;
    const Ignore *ignore;
    TarWriter tar;
    size_t count;
    int pipe[2];
    pthread_t thread;
    bool joined;
    int result;
    Error err;
} Packing;

static int read_ignore(int directory, const char *path, Ignore *ret, Error *err)
{
    AUTO(buffer_done) Buffer text = {0};
    int r = file_read(directory, path, IGNORE_SIZE_LIMIT, &text, err);
    return r < 0 ? r : ignore_parse(path, buffer_reader(&text), ret, err);
}

int context_read_ignore(int directory, const char *dockerfile, Ignore *ret, Error *err)
{
    AUTO_FREE char *own = dockerfile ? text_format("%s" IGNORE_FILE, dockerfile) : NULL;
    int r = own ? read_ignore(AT_FDCWD, own, ret, err) : -ENOENT;
    if (r == -ENOENT)
        r = read_ignore(directory, IGNORE_FILE, ret, err);
    return r == 0 || r == -ENOENT ? 0 : -EINVAL;
}

static int add_header(Packing *packing, char type, const char *path, const struct stat *status,
                      const char *link)
{
    const TarEntry entry = {.type = type,
                            .path = path,
                            .link = link,
                            .mode = status->st_mode,
                            .size = type == REGTYPE ? (uint64_t)status->st_size : 0,
                            .mtime = (uint64_t)MAX(status->st_mtime, 0)};
    if (++packing->count > CONTEXT_ENTRY_LIMIT ||
        packing->tar.total + entry.size + 64 * KIB > CONTEXT_SIZE_LIMIT)
        return error_set(
            &packing->err, -EINVAL,
            "with %s, the context is past the limit of %s or %d files: name what the build does not "
            "need in " IGNORE_FILE,
            path, size_text(CONTEXT_SIZE_LIMIT).text, CONTEXT_ENTRY_LIMIT);
    tar_write_header(&packing->tar, &entry);
    return packing->tar.error;
}

static int add_file(Packing *packing, int parent, const char *name, const char *path)
{
    AUTO_CLOSE int fd = openat(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_system(&packing->err, "read %s in the context", path);
    int r = add_header(packing, REGTYPE, path, &status, NULL);
    if (r < 0)
        return r;
    r = S_ISREG(status.st_mode) ? tar_write_data_from(&packing->tar, fd, 0, (uint64_t)status.st_size)
                                : -ENODATA;
    if (r == -ENODATA)
        return error_set(&packing->err, r, "%s in the context changed while it was read", path);
    return r < 0 ? error_errno(&packing->err, r, "read %s in the context", path) : 0;
}

static int add_directory(Packing *packing, int parent, const char *name, const char *path);

/* NOLINTBEGIN(misc-no-recursion): no deeper than a path is long */
static int add_entry(Packing *packing, int parent, const char *name, const char *path)
{
    if (strlen(path) + 2 > TAR_PATH_LIMIT)
        return error_set(&packing->err, -EINVAL, "a path in the context is too long: %.200s...", path);
    const bool excluded = ignore_excludes(packing->ignore, path);
    if (excluded && !ignore_may_except_below(packing->ignore, path))
        return 0;
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return error_system(&packing->err, "examine %s in the context", path);
    if (S_ISDIR(status.st_mode)) {
        /* The server supplies one that is excluded, if something in it is not. */
        int r = excluded ? 0 : add_header(packing, DIRTYPE, path, &status, NULL);
        return r < 0 ? r : add_directory(packing, parent, name, path);
    }
    if (excluded || !(S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)))
        return 0;
    if (S_ISREG(status.st_mode))
        return add_file(packing, parent, name, path);
    AUTO_FREE char *link = calloc(TAR_PATH_LIMIT + 1, 1);
    if (!link || readlinkat(parent, name, link, TAR_PATH_LIMIT) < 0)
        return error_system(&packing->err, "read the link %s in the context", path);
    return add_header(packing, SYMTYPE, path, &status, link);
}

static int add_directory(Packing *packing, int parent, const char *name, const char *path)
{
    AUTO(text_list_done) TextList names = {0};
    AUTO_CLOSE int directory = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    int r = directory < 0 ? last_error() : tree_list(directory, &names);
    if (r < 0)
        return error_set(&packing->err, r, "list %s in the context: %s", path[0] ? path : ".",
                         tree_list_failure(r));
    for (size_t i = 0; r == 0 && i < names.count; i++) {
        AUTO_FREE char *below = text_format("%s%s%s", path, path[0] ? "/" : "", names.items[i]);
        r = add_entry(packing, directory, names.items[i], below);
    }
    return r;
}
/* NOLINTEND(misc-no-recursion) */

static void *pack(void *argument)
{
    /* The reader's leaving is to be an error, and no signal. */
    sigset_t broken_pipe;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, NULL);

    Packing *packing = argument;
    packing->result = add_directory(packing, packing->root, ".", "");
    if (packing->result == 0)
        packing->result = tar_write_end(&packing->tar, &packing->err);
    fd_close(&packing->pipe[1]);
    return NULL;
}

static ssize_t take_packed(void *context, void *bytes, size_t size, Error *err)
{
    Packing *packing = context;
    const ssize_t got = fd_read(packing->pipe[0], bytes, size);
    if (got != 0 || packing->joined)
        return got < 0 ? error_errno(err, (int)got, "pack the context") : got;
    packing->joined = pthread_join(packing->thread, NULL) == 0;
    return packing->result < 0 ? error_set(err, -EINVAL, "%s", packing->err.message) : 0;
}

int context_upload(Client *client, const char *path, int directory, const Ignore *ignore, Error *err)
{
    Packing packing = {.root = directory, .ignore = ignore};
    if (pipe2(packing.pipe, O_CLOEXEC) < 0)
        return error_system(err, "pack the context");
    packing.tar = tar_writer_to(packing.pipe[1]);
    int r = -pthread_create(&packing.thread, NULL, pack, &packing);
    packing.joined = r < 0;
    const ClientRequest request = {.method = "PUT",
                                   .path = path,
                                   .fields = "Content-Type: application/x-tar\r\n",
                                   .source = take_packed,
                                   .context = &packing};
    r = r < 0 ? error_errno(err, r, "pack the context") : client_request(client, &request, err);
    fd_close(&packing.pipe[0]);
    if (!packing.joined)
        pthread_join(packing.thread, NULL);
    fd_close(&packing.pipe[1]);
    tar_writer_done(&packing.tar);
    return r;
}

#include "workspace/git_unpack.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "jail/landlock.h"
#include "jail/resources.h"
#include "jail/seccomp.h"
#include "workspace/fetch.h"
#include "workspace/git_checkout.h"
#include "workspace/git_index.h"
#include "workspace/git_pack.h"
#include "workspace/guest_call.h"
#include "workspace/path.h"
#include "workspace/tree.h"

#define HEX "0123456789abcdef"
/* git keeps every tree and commit until it has checked them all, and a delta until its base has come. */
#define GIT_MAX_MEMORY (2 * GIB)
#define GIT_MAX_MINUTES 20

static int confine(void *context, Error *err)
{
    const GitUnpacker *unpacker = context;
    const PathRule rules[] = {
        {.path = unpacker->path, .access = PATH_WRITE},
        {.path = "../..", .access = PATH_READ},
        {.path = "/dev/null", .access = PATH_WRITE},
        {.path = "/dev/urandom", .access = PATH_READ},
        {.path = "/etc/ld.so.cache", .access = PATH_READ},
        {.path = unpacker->program, .access = PATH_EXECUTE},
        {.path = unpacker->tools, .access = PATH_EXECUTE},
        {.path = "/usr", .access = PATH_EXECUTE},
        {.path = "/bin", .access = PATH_EXECUTE},
        {.path = "/lib", .access = PATH_EXECUTE},
        {.path = "/lib64", .access = PATH_EXECUTE},
        {.path = "/nix/store", .access = PATH_EXECUTE},
        {.path = "/home/linuxbrew/.linuxbrew", .access = PATH_EXECUTE},
    };
    int r = landlock_confine(rules, COUNT_OF(rules), err);
    return r < 0 ? r : seccomp_confine(SECCOMP_TOOL, err);
}

static int find_git(GitUnpacker *unpacker, Error *err)
{
    AUTO_FREE char *found = process_find("git");
    unpacker->program = found ? realpath(found, NULL) : NULL;
    if (!unpacker->program)
        return error_set(err, -ENOENT, "git is not installed");
    AUTO_FREE char *directory = path_parent(unpacker->program);
    unpacker->tools = path_join(directory, "../lib");
    return 0;
}

/* By its place and name, git's own gc removes one that a kill has left, and no sync carries it. */
static int make_scratch(GitUnpacker *unpacker, const char *git_directory, Error *err)
{
    const bool is_sha256 = unpacker->is_sha256;
    AUTO_FREE char *objects = path_join(git_directory, "objects");
    int r = unpacker->objects = directory_open(AT_FDCWD, objects, err);
    if (r < 0 || (r = directory_make(unpacker->objects, "pack", 0777, err)) < 0)
        return r;
    AUTO_FREE char *path = path_join(objects, "pack/tmp_cordon_XXXXXX");
    if (!mkdtemp(path))
        return error_system(err, "create a directory in %s", objects);
    unpacker->path = TAKE(path);
    const int scratch = unpacker->scratch = directory_open(AT_FDCWD, unpacker->path, err);
    if (scratch < 0)
        return scratch;
    AUTO_FREE char *config =
        text_format("[core]\nrepositoryFormatVersion = %d\nbare = true\ncreateObject = rename\n%s", is_sha256,
                    is_sha256 ? "[extensions]\nobjectFormat = sha256\n" : "");
    static const char head[] = "ref: refs/heads/none\n";
    if ((r = directory_make(scratch, "objects", 0700, err)) < 0 ||
        (r = directory_make(scratch, "refs", 0700, err)) < 0 ||
        (r = file_write(scratch, "HEAD", head, strlen(head), 0600, err)) < 0)
        return r;
    return file_write(scratch, "config", config, strlen(config), 0600, err);
}

int git_unpacker_open(GitUnpacker *unpacker, const char *git_directory, bool is_sha256, Error *err)
{
    unpacker->is_sha256 = is_sha256;
    int r = find_git(unpacker, err);
    if (r < 0 || (r = make_scratch(unpacker, git_directory, err)) < 0)
        return r;
    /* Not every file system has O_TMPFILE. */
    unpacker->pack = openat(unpacker->scratch, "pack", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (unpacker->pack < 0 || unlinkat(unpacker->scratch, "pack", 0) < 0)
        return error_system(err, "create a file in %s", unpacker->path);
    return 0;
}

uint64_t git_unpacker_room(const GitUnpacker *unpacker)
{
    const uint64_t room = fetch_room(unpacker->scratch);
    return MIN(room, GIT_PACK_MAX_BYTES);
}

static int confine_git(void *context, Error *err)
{
    const int r = resources_limit(GIT_MAX_MEMORY, (uint64_t)GIT_MAX_MINUTES * 60, err);
    return r < 0 ? r : confine(context, err);
}

static int start_git(GitUnpacker *unpacker, const char *const *arguments, int input, int output, pid_t *ret,
                     Error *err)
{
    const ProcessSpec spec = {
        .arguments = arguments,
        .environment = TEXTS("GIT_DIR=.", "GIT_ALTERNATE_OBJECT_DIRECTORIES=../..", "GIT_CONFIG_NOSYSTEM=1"),
        .fds = (const int[]){input, output},
        .fd_count = 2,
        .directory = unpacker->path,
        .prepare = confine_git,
        .context = unpacker,
    };
    return process_start(&spec, ret, err);
}

/* For a child, which is left the pack in its memory, and no descriptor but its stdout. */
static int measure_confined(const GitUnpacker *unpacker, Error *err)
{
    const uint64_t room = git_unpacker_room(unpacker);
    const off_t size = lseek(unpacker->pack, 0, SEEK_END);
    const void *bytes = size ? mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, unpacker->pack, 0) : "";
    if (bytes == MAP_FAILED || close_range(STDERR_FILENO, ~0U, 0) < 0 || close_range(0, 0, 0) < 0)
        return error_system(err, "read the sandbox's pack");
    int r = git_pack_load(err);
    if (r == 0)
        r = seccomp_confine(SECCOMP_WAITING, err);
    const size_t id_size = unpacker->is_sha256 ? GIT_SHA256_SIZE : GIT_SHA1_SIZE;
    return r < 0 ? r : git_pack_check(reader_of(bytes, (size_t)size), id_size, room, err);
}

/* The child exits with an errno, having printed why. */
static int measure(const GitUnpacker *unpacker, Error *err)
{
    AUTO_CLOSE int reading = -1;
    AUTO_CLOSE int writing = -1;
    int r = guest_call_pipe(&reading, &writing, err);
    if (r < 0)
        return r;
    Error said = {0};
    const pid_t child = fork();
    if (child < 0)
        return error_system(err, "start a process");
    if (child == 0) {
        process_reset_signals();
        r = dup2(writing, STDOUT_FILENO) < 0 ? last_error() : measure_confined(unpacker, &said);
        (void)fd_write_all(STDOUT_FILENO, said.message, strlen(said.message));
        _exit(-r);
    }
    fd_close(&writing);
    const bool has_said = fd_read(reading, said.message, sizeof said.message - 1) > 0;
    fd_close(&reading);
    const int status = process_wait(child);
    if (status != 0 && !has_said)
        return error_set(err, -ECHILD, "the process that measures the pack ended with status %d", status);
    return status == 0 ? 0 : error_set(err, -abs(status), "%s", said.message);
}

int git_unpacker_unpack(GitUnpacker *unpacker, Error *err)
{
    int r = measure(unpacker, err);
    if (r < 0)
        return r;
    if (lseek(unpacker->pack, 0, SEEK_SET) < 0)
        return error_system(err, "read the sandbox's pack");
    pid_t git = 0;
    r = start_git(unpacker, TEXTS(unpacker->program, "unpack-objects", "-q", "--strict"), unpacker->pack, -1,
                  &git, err);
    if (r == 0 && process_wait(git) != 0)
        return error_set(
            err, -EBADMSG,
            "git refused the sandbox's objects: one is malformed, the disk is full, or they take "
            "more than %s of memory or %d minutes",
            size_text(GIT_MAX_MEMORY).text, GIT_MAX_MINUTES);
    return r;
}

static int check_listing(GitUnpacker *unpacker, const char *const *arguments, Error *err)
{
    AUTO_CLOSE int reading = -1;
    AUTO_CLOSE int writing = -1;
    pid_t git = 0;
    int r = guest_call_pipe(&reading, &writing, err);
    if (r < 0 || (r = start_git(unpacker, arguments, -1, writing, &git, err)) < 0)
        return r;
    fd_close(&writing);
    r = git_checkout_check(reading, err);
    if (r < 0)
        (void)kill(git, SIGKILL);
    if (process_wait(git) != 0 && r == 0)
        return error_set(err, -EBADMSG, "git cannot list the files of the sandbox's commit");
    return r;
}

static bool is_hex(const char *name, size_t length)
{
    return strspn(name, HEX) == length && !name[length];
}

static int move_objects(const GitUnpacker *unpacker, int unpacked, const char *prefix)
{
    AUTO(text_list_done) TextList names = {0};
    AUTO_CLOSE int from = tree_open(unpacked, prefix, O_RDONLY | O_DIRECTORY, 0);
    int r = from < 0 ? from : tree_list(from, &names);
    for (size_t i = 0; r == 0 && i < names.count; i++) {
        const char *name = names.items[i];
        struct stat status;
        if (!(is_hex(name, 38) || is_hex(name, 62)) ||
            fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
            return -EBADMSG;
        AUTO_FREE char *path = path_join(prefix, name);
        AUTO_CLOSE int to = tree_make_parent(unpacker->objects, path);
        if (to < 0)
            return to;
        /* Not every file system has RENAME_NOREPLACE, and what arrives meanwhile is the same object. */
        if (!tree_may_have(unpacker->objects, prefix, name) && renameat(from, name, to, name) < 0)
            return last_error();
    }
    return r;
}

int git_unpacker_accept(GitUnpacker *unpacker, const char *commit, Error *err)
{
    /* Counting alone opens no file's object, so it comes to the limit much sooner. */
    int r = check_listing(unpacker, TEXTS(unpacker->program, "ls-tree", "-rtz", commit), err);
    if (r < 0 || (r = check_listing(unpacker, TEXTS(unpacker->program, "ls-tree", "-rtzl", commit), err)) < 0)
        return r;
    AUTO(text_list_done) TextList prefixes = {0};
    AUTO_CLOSE int unpacked = tree_open(unpacker->scratch, "objects", O_RDONLY | O_DIRECTORY, 0);
    r = unpacked < 0 ? unpacked : tree_list(unpacked, &prefixes);
    for (size_t i = 0; r == 0 && i < prefixes.count; i++)
        if (is_hex(prefixes.items[i], 2))
            r = move_objects(unpacker, unpacked, prefixes.items[i]);
    return r < 0 ? error_errno(err, r, "move the sandbox's objects into the repository") : 0;
}

void git_unpacker_done(GitUnpacker *unpacker)
{
    fd_close(&unpacker->pack);
    if (unpacker->path)
        (void)tree_remove(AT_FDCWD, unpacker->path, NULL);
    fd_close(&unpacker->objects);
    fd_close(&unpacker->scratch);
    free(unpacker->path);
    free(unpacker->tools);
    free(unpacker->program);
    *unpacker = GIT_UNPACKER_EMPTY;
}

#include "driver/vm_program.h"

#include <ctype.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/process.h"
#include "base/text.h"
#include "base/thread.h"

#define DIGITS_LIMIT 5
#define OUTPUT_LIMIT 65536
#define PATIENCE_S 20
#define SAID_LIMIT 600

typedef struct Known {
    struct stat file;
    VmVersion version;
} Known;

int vm_program_find(const char *name, char ret_path[PATH_MAX])
{
    AUTO_FREE char *found = process_find(name);
    struct stat status;
    return found && realpath(found, ret_path) && stat(ret_path, &status) == 0 && S_ISREG(status.st_mode)
               ? 0
               : -ENOENT;
}

int vm_program_identify(const char *path, Buffer *out, Error *err)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return error_system(err, "inspect %s", path);
    buffer_add_format(out, "%s %jd %jd ", path, (intmax_t)status.st_size, (intmax_t)status.st_mtime);
    return 0;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_ctim.tv_sec == b->st_ctim.tv_sec &&
           a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

/* Returns its exit status. */
static int run_briefly(const char *path, Buffer *output, int errors, Error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(err, "run %s", path);
    AUTO_CLOSE int reading = ends[0];
    const ProcessSpec spec = {
        .arguments = TEXTS(path, "--version"), .fds = (const int[]){-1, ends[1], errors}, .fd_count = 3};
    pid_t pid = 0;
    int r = process_start(&spec, &pid, err);
    fd_close(&ends[1]);
    if (r < 0)
        return r;

    r = process_read_until_exit(pid, reading, (uint64_t)PATIENCE_S * 1000, output);
    if (r < 0)
        (void)kill(pid, SIGKILL);
    const int status = process_wait(pid);
    if (r == -ETIMEDOUT)
        return error_set(err, -EIO, "%s --version did not end in %d seconds", path, PATIENCE_S);
    return r < 0 || status < 0 ? error_errno(err, MIN(r, status), "read what %s prints", path) : status;
}

static int ask_version(const char *path, VmVersion *ret, Error *err)
{
    AUTO(buffer_done) Buffer output = buffer_with_limit(OUTPUT_LIMIT);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_system(err, "run %s", path);
    AUTO_CLOSE int errors = ends[0];
    const int status = run_briefly(path, &output, ends[1], err);
    fd_close(&ends[1]);
    if (status > 0) {
        char said[SAID_LIMIT] = {0};
        const bool has_said = fd_read(errors, said, sizeof said - 1) > 0;
        return error_set(err, -ECHILD, "%s failed with status %d%s%.*s", path, status, has_said ? ": " : "",
                         (int)strcspn(said, "\n"), said);
    }
    if (status == 0 && vm_version_parse(buffer_text(&output), ret) < 0)
        return error_set(err, -EINVAL, "%s --version prints no version", path);
    return status;
}

int vm_program_version(const char *path, VmVersion *ret, Error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static Known known[4];
    static size_t next;

    Known found;
    if (stat(path, &found.file) < 0)
        return error_system(err, "inspect %s", path);
    HOLD(&lock);
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (is_same_file(&known[i].file, &found.file)) {
            *ret = known[i].version;
            return 0;
        }

    const int r = ask_version(path, &found.version, err);
    if (r < 0)
        return r;
    known[next++ % COUNT_OF(known)] = found;
    *ret = found.version;
    return 0;
}

/* Returns what follows the number, or NULL. */
static const char *take_number(const char *text, unsigned *ret)
{
    const size_t length = strspn(text, "0123456789");
    if (length == 0 || length > DIGITS_LIMIT)
        return NULL;
    *ret = (unsigned)strtoul(text, NULL, 10);
    return text + length;
}

int vm_version_parse(const char *text, VmVersion *ret)
{
    for (const char *start = text; *start && *start != '\n'; start++) {
        if (start > text && isdigit((unsigned char)start[-1]))
            continue;
        VmVersion version;
        const char *rest = take_number(start, &version.major);
        rest = rest && *rest == '.' ? take_number(rest + 1, &version.minor) : NULL;
        if (rest && *rest == '.' && take_number(rest + 1, &version.patch)) {
            *ret = version;
            return 0;
        }
    }
    return -EINVAL;
}

VmVersionText vm_version_text(VmVersion version)
{
    VmVersionText out;
    text_print(out.text, sizeof out.text, "%u.%u.%u", version.major, version.minor, version.patch);
    return out;
}

int vm_version_compare(VmVersion a, VmVersion b)
{
    if (a.major != b.major)
        return (int)a.major - (int)b.major;
    return a.minor != b.minor ? (int)a.minor - (int)b.minor : (int)a.patch - (int)b.patch;
}

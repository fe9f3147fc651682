#include "base/process.h"

#include <ctype.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/loop.h"
#include "base/memory.h"
#include "base/text.h"

char *process_find(const char *name)
{
    if (strchr(name, '/'))
        return text_copy(name);

    const char *path = getenv("PATH");
    AUTO_FREE char *places =
        text_format("%s:/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin", path ? path : "");
    char *rest = places;
    for (const char *place; (place = strsep(&rest, ":"));) {
        AUTO_FREE char *candidate = text_format("%s/%s", place, name);
        if (place[0] == '/' && access(candidate, X_OK) == 0)
            return TAKE(candidate);
    }
    return NULL;
}

void process_reset_signals(void)
{
    /* The kernel's own call, in which zeros mean the default: glibc's skips two that posix_spawn() leaves
     * ignored. */
    const uint64_t standard[4] = {0};
    for (int number = 1; number < NSIG; number++)
        (void)syscall(SYS_rt_sigaction, number, standard, NULL, sizeof(uint64_t));
    sigset_t none;
    sigemptyset(&none);
    (void)sigprocmask(SIG_SETMASK, &none, NULL);
}

int process_arrange_fds(const int *fds, size_t count, int *keep)
{
    int total = (int)MAX(count, 3);
    int moved[PROCESS_MAX_FDS];
    if (total > PROCESS_MAX_FDS)
        return -EMFILE;

    /* Everything moves out of the way first, since a source may sit where another is to go. */
    int kept = fcntl(*keep, F_DUPFD_CLOEXEC, total);
    if (kept < 0)
        return last_error();
    *keep = kept;
    for (int i = 0; i < total; i++) {
        int source = (size_t)i < count && fds[i] >= 0 ? fds[i] : open("/dev/null", O_RDWR | O_CLOEXEC);
        moved[i] = source < 0 ? -1 : fcntl(source, F_DUPFD_CLOEXEC, total);
        if (moved[i] < 0)
            return last_error();
    }
    for (int i = 0; i < total; i++)
        if (dup2(moved[i], i) < 0)
            return last_error();
    return close_range((unsigned)total, ~0U, CLOSE_RANGE_CLOEXEC) < 0 ? last_error() : 0;
}

typedef struct Launch {
    const ProcessSpec *spec;
    const char *path;
    pid_t parent;
    int report;
} Launch;

typedef struct Failure {
    int code;
    Error err;
} Failure;

static int become_program(Launch *launch, Error *err)
{
    const ProcessSpec *spec = launch->spec;
    process_reset_signals();
    int r = process_arrange_fds(spec->fds, spec->fd_count, &launch->report);
    if (r < 0)
        return r;
    if ((spec->detached && setsid() < 0) || (spec->directory && chdir(spec->directory) < 0))
        return last_error();
    if (spec->prepare && (r = spec->prepare(spec->context, err)) < 0)
        return r;
    /* After the hook, since a change of credentials clears it. */
    if (!spec->detached && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != launch->parent))
        return -ESRCH;
    execve(launch->path, (char *const *)spec->arguments,
           spec->environment ? (char *const *)spec->environment : environ);
    return last_error();
}

static int child_main(void *context)
{
    Launch launch = *(Launch *)context;
    Failure failure = {0};
    failure.code = become_program(&launch, &failure.err);
    (void)fd_write_all(launch.report, &failure, sizeof failure);
    _exit(127);
}

static pid_t start_child(Launch *launch)
{
    enum { STACK_SIZE = 64 * 1024 };
#ifndef CORDON_SANITIZED
    if (!launch->spec->prepare) {
        AUTO_FREE char *stack = memory_resize(NULL, STACK_SIZE, 1);
        return clone(child_main, stack + STACK_SIZE, CLONE_VM | CLONE_VFORK | SIGCHLD, launch);
    }
#endif
    pid_t pid = fork();
    if (pid == 0)
        child_main(launch);
    return pid;
}

int process_start(const ProcessSpec *spec, pid_t *ret, Error *err)
{
    const char *name = spec->arguments[0];
    AUTO_FREE char *path = process_find(name);
    if (!path)
        return error_set(err, -ENOENT, "%s is not installed, or not on PATH", name);

    int report[2];
    if (pipe2(report, O_CLOEXEC) < 0)
        return error_system(err, "run %s", name);
    AUTO_CLOSE int reading = report[0];

    /* No handler of ours may run in the child before it has reset them. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    (void)sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = start_child(&(Launch){.spec = spec, .path = path, .parent = getpid(), .report = report[1]});
    int r = pid < 0 ? last_error() : 0;
    (void)sigprocmask(SIG_SETMASK, &before, NULL);
    fd_close(&report[1]);
    if (r < 0)
        return error_errno(err, r, "run %s", name);

    Failure failure;
    if (fd_read_exact(reading, &failure, sizeof failure) == 0) {
        process_wait(pid);
        if (failure.err.message[0])
            return error_set(err, failure.code, "run %s: %s", name, failure.err.message);
        return error_errno(err, failure.code, "run %s", name);
    }
    *ret = pid;
    return 0;
}

int process_exit_code(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

int process_wait(pid_t pid)
{
    int status = 0;
    while (waitpid(pid, &status, 0) < 0)
        if (errno != EINTR)
            return last_error();
    return process_exit_code(status);
}

/* Reads both pipes to their ends. Only the last of stderr is kept. */
static void collect(int out, int errors, Buffer *output, Buffer *tail)
{
    struct pollfd pipes[] = {{.fd = out, .events = POLLIN}, {.fd = errors, .events = POLLIN}};
    while ((pipes[0].fd >= 0 || pipes[1].fd >= 0) && (poll(pipes, 2, -1) >= 0 || errno == EINTR)) {
        for (size_t i = 0; i < 2; i++) {
            if (pipes[i].fd < 0 || !pipes[i].revents)
                continue;
            uint8_t chunk[16384];
            ssize_t got = fd_read(pipes[i].fd, chunk, i == 0 ? sizeof chunk : tail->limit);
            if (got <= 0) {
                pipes[i].fd = -1;
            } else if (i == 1) {
                buffer_consume(tail, (size_t)got - MIN((size_t)got, buffer_room(tail)));
                buffer_add(tail, chunk, (size_t)got);
            } else if (output) {
                buffer_add(output, chunk, (size_t)got);
            }
        }
    }
}

int process_run(const ProcessSpec *spec, Buffer *output, Error *err)
{
    const char *name = spec->arguments[0];
    int out[2] = {-1, -1};
    int errors[2] = {-1, -1};
    int r = pipe2(out, O_CLOEXEC) < 0 || pipe2(errors, O_CLOEXEC) < 0 ? error_system(err, "run %s", name) : 0;
    AUTO_CLOSE int out_reading = out[0];
    AUTO_CLOSE int errors_reading = errors[0];

    ProcessSpec piped = *spec;
    piped.fds = (const int[]){-1, out[1], errors[1]};
    piped.fd_count = 3;
    pid_t pid = 0;
    if (r == 0)
        r = process_start(&piped, &pid, err);
    fd_close(&out[1]);
    fd_close(&errors[1]);
    if (r < 0)
        return r;

    AUTO(buffer_done) Buffer tail = buffer_with_limit(600);
    collect(out_reading, errors_reading, output, &tail);
    int code = process_wait(pid);
    if (code != 0) {
        const char *said = buffer_text(&tail);
        size_t length = strlen(said);
        while (length > 0 && isspace((unsigned char)said[length - 1]))
            length--;
        return error_set(err, -ECHILD, "%s failed with status %d%s%.*s", name, code, length ? ": " : "",
                         (int)length, said);
    }
    if (output && buffer_status(output) < 0)
        return error_set(err, -EFBIG, "%s printed more than the limit of %zu bytes", name, output->limit);
    return 0;
}

int process_read_until_exit(pid_t pid, int pipe, uint64_t timeout_ms, Buffer *output)
{
    AUTO_CLOSE int process = process_open(pid);
    int r = process < 0 ? process : fd_set_nonblocking(pipe);
    const uint64_t deadline = clock_now_ms() + timeout_ms;
    struct pollfd events[] = {{.fd = process, .events = POLLIN}, {.fd = pipe, .events = POLLIN}};
    while (r >= 0 && !events[0].revents) {
        const uint64_t now = clock_now_ms();
        if (now >= deadline)
            return -ETIMEDOUT;
        if (poll(events, COUNT_OF(events), (int)(deadline - now)) < 0 && errno != EINTR)
            return last_error();
        r = buffer_read_all(output, pipe);
        if (r == 0)
            events[1].fd = -1;
        if (r == -EAGAIN)
            r = 0;
    }
    return r;
}

int process_open(pid_t pid)
{
    int fd = (int)syscall(SYS_pidfd_open, pid, 0);
    return fd < 0 ? last_error() : fd;
}

int process_start_time(pid_t pid, uint64_t *ret)
{
    AUTO_FREE char *path = text_format("/proc/%d/stat", pid);
    AUTO(buffer_done) Buffer status = {0};
    int r = file_read(AT_FDCWD, path, 4096, &status, NULL);
    if (r < 0)
        return r;

    /* It is the 22nd field. The second is the name, in parentheses, which may hold anything. */
    const char *field = strrchr(buffer_text(&status), ')');
    for (int number = 2; field && number < 22; number++)
        field = strchr(field + 1, ' ');
    if (!field)
        return -EBADMSG;
    *ret = strtoull(field, NULL, 10);
    return 0;
}

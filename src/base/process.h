/* Starting other programs, by argument vector, with exactly the descriptors and environment named. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

#define PROCESS_MAX_FDS 16

typedef struct ProcessSpec {
    const char *const *arguments;   /* the first is a path, or a name to find as process_find() does */
    const char *const *environment; /* NULL: this process's */
    /* fds[i] becomes descriptor i. A negative one, or a missing one below 3, becomes /dev/null. */
    const int *fds;
    size_t fd_count;
    const char *directory; /* NULL: this process's */
    bool detached;         /* a session of its own; otherwise it is killed when the calling thread ends */
    /* Runs in the forked child just before the program. Without it the child is started by vfork. */
    int (*prepare)(void *context, Error *err);
    void *context;
} ProcessSpec;

/* The child has default signal handling and an empty signal mask. Fails if the program cannot be run. */
int process_start(const ProcessSpec *spec, pid_t *ret, Error *err);

/* Reaps @pid. Returns its exit status, or 128+N for a signal. */
int process_wait(pid_t pid);

/*
 * Runs a program to its end, with spec->fds ignored. Its stdout goes to @output, which may be NULL.
 * Fails, quoting the end of its stderr, unless it exits 0.
 */
int process_run(const ProcessSpec *spec, Buffer *output, Error *err);

/*
 * Reads @pipe into @output until @pid has ended, and not until the pipe has: a child that it left running may
 * hold that open. Fails with -ETIMEDOUT, or -EFBIG past the buffer's limit. It neither kills nor reaps.
 */
int process_read_until_exit(pid_t pid, int pipe, uint64_t timeout_ms, Buffer *output);

/* Looks on PATH and then in the system's directories, sbin included. Returns NULL if it is nowhere. */
char *process_find(const char *name);

/* For a child that is about to run a program: puts @fds in place as ProcessSpec says, and closes the rest
 * on exec. *@keep stays open until then, under a new number. Safe after vfork. */
int process_arrange_fds(const int *fds, size_t count, int *keep);
void process_reset_signals(void);

/* A wait() status as a shell reports it. */
int process_exit_code(int wait_status);

/* Returns a pidfd, which polls readable once @pid has ended. */
int process_open(pid_t pid);
/* When @pid started, in clock ticks since boot. With the pid, that names one process. */
int process_start_time(pid_t pid, uint64_t *ret);

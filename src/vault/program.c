#include "vault/program.h"

#include <fcntl.h>
#include <signal.h>

#include "base/fd.h"
#include "base/process.h"

/* So that what it starts can be ended with it. */
static int lead_a_session(UNUSED void *context, UNUSED Error *err)
{
    return setsid() < 0 ? last_error() : 0;
}

int program_run(const Source *source, Buffer *output, Error *err)
{
    const char *name = source->command.items[0];
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(err, "run %s", name);
    AUTO_CLOSE int reading = ends[0];
    const ProcessSpec spec = {
        .arguments = (const char *const *)source->command.items,
        .environment = (const char *const *)source->environment.items ?: (const char *const[]){NULL},
        .fds = (const int[]){-1, ends[1]},
        .fd_count = 2,
        .directory = "/",
        .prepare = lead_a_session,
    };
    pid_t pid = 0;
    int r = process_start(&spec, &pid, err);
    fd_close(&ends[1]);
    if (r < 0)
        return r;

    r = process_read_until_exit(pid, reading, source->timeout_ms, output);
    if (r < 0)
        (void)kill(-pid, SIGKILL);
    const int status = process_wait(pid);
    if (r == -ETIMEDOUT)
        return error_set(err, r, "%s did not end within %g s", name, (double)source->timeout_ms / 1000);
    if (r < 0)
        return r == -EFBIG ? r : error_errno(err, r, "wait for %s", name);
    return status == 0 ? 0
                       : error_set(err, -ECHILD, "%s failed with status %d (run it yourself to see why)",
                                   name, status);
}

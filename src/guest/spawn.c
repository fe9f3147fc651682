#include "guest/spawn.h"

#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "guest/account.h"
#include "guest/builtin.h"
#include "guest/confine.h"
#include "guest/environment.h"
#include "guest/family.h"
#include "guest/trust.h"

enum { STATUS_CORDON = 125, STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127 };

void child_complete_environment(CommandRequest *request, const Account *account, const char *sandbox)
{
    TextList *environment = &request->environment;
    AUTO_FREE char *path = text_format(
        "%s/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", account->home);
    environment_default(environment, "PATH", path);
    environment_default(environment, "HOME", account->home);
    environment_default(environment, "USER", account->name);
    environment_default(environment, "LOGNAME", account->name);
    environment_default(environment, "SHELL", account->shell);
    environment_default(environment, "LANG", "C.UTF-8");
    environment_default(environment, "CORDON_SANDBOX", sandbox);
    if (request->flags & COMMAND_TERMINAL)
        environment_default(environment, "TERM", "xterm-256color");
    trust_add_variables(environment);
}

static int enter_directory(const CommandRequest *request, const Account *account, Error *err)
{
    const char *path = request->directory;
    AUTO_FREE char *in_home = NULL;
    if ((request->flags & COMMAND_FROM_HOME) && path[0] && path[0] != '/')
        path = in_home =
            text_format("%s/%s", account->home, text_equal(path, "~") ? "" : text_after(path, "~/") ?: path);
    if (path[0] ? chdir(path) < 0 : chdir(account->home) < 0 && chdir("/") < 0)
        return error_system(err, "enter the directory %s", path);
    return 0;
}

static int take_descriptors(const CommandRequest *request, const Account *account, Error *err)
{
    /* So that the command can open /dev/stdout and its kin. */
    for (int fd = 0; fd < 3; fd++)
        if (fchown(fd, account->uid, (gid_t)-1) < 0)
            return account_refuse(account, err);
    if (!(request->flags & COMMAND_NO_INPUT))
        return 0;
    AUTO_CLOSE int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return nothing < 0 || dup2(nothing, STDIN_FILENO) < 0 ? error_system(err, "open /dev/null") : 0;
}

static StartRefusal enter(const CommandRequest *request, const Guest *guest, const Account *account,
                          Error *err)
{
    /* When memory runs out, the kernel is to kill a command and not us. It spares a machine's PID 1 anyway.
     */
    if (!guest->in_machine) {
        (void)prctl(PR_SET_DUMPABLE, 1);
        (void)file_write_text(AT_FDCWD, "/proc/self/oom_score_adj", "500", NULL);
    }

    if ((request->flags & COMMAND_FAMILY) || (request->timeout_ms && request->id))
        family_found(request->id);
    if (take_descriptors(request, account, err) < 0)
        return REFUSAL_OTHER;
    if (confine_command(guest, account, err) < 0)
        return REFUSAL_POLICY;
    if (account_become(account, err) < 0)
        return REFUSAL_OTHER;
    return enter_directory(request, account, err) < 0 ? REFUSAL_DIRECTORY : REFUSAL_NONE;
}

static int run(CommandRequest *request, const Guest *guest, StartRefusal *ret_refusal)
{
    Error err = {0};
    Account account;
    int r = account_find(request->user, &account, &err);
    if (r == 0 && (request->flags & COMMAND_BUILTIN) &&
        (r = confine_check_builtin(guest, &request->arguments, &err)) == 0)
        return builtin_run(&(BuiltinCall){request, guest, &account});
    *ret_refusal = r < 0 ? REFUSAL_USER : enter(request, guest, &account, &err);
    if (*ret_refusal != REFUSAL_NONE) {
        log_line("%s", err.message);
        return STATUS_CORDON;
    }

    child_complete_environment(request, &account, guest->sandbox);
    const char *program = request->arguments.items[0];
    environ = request->environment.items;
    execvp(program, request->arguments.items);

    /* A directory on PATH that the user may not search turns "not found" into EACCES. */
    int cause = errno;
    *ret_refusal = REFUSAL_PROGRAM;
    AUTO_FREE char *found = process_find(program);
    bool missing = cause == ENOENT || cause == ENOTDIR || (cause == EACCES && !found);
    log_line("%s: %s", program, missing && !strchr(program, '/') ? "command not found" : strerror(cause));
    if (!missing && cause == EACCES && guest->confinement.limits_files)
        log_line("a program must lie under one of the paths in the policy's filesystem");
    return missing ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
}

__attribute__((noreturn)) static void child_main(CommandRequest *request, const Guest *guest,
                                                 const int theirs[4])
{
    log_set_name("cordon");
    int kept = theirs[3] >= 0 ? theirs[3] : theirs[0];
    if (setsid() < 0 || process_arrange_fds(theirs, 3, &kept) < 0 ||
        ((request->flags & COMMAND_TERMINAL) && ioctl(0, TIOCSCTTY, 0) < 0))
        _exit(STATUS_CORDON);
    process_reset_signals();
    StartRefusal refusal = REFUSAL_OTHER;
    const int status = run(request, guest, &refusal);
    if (theirs[3] >= 0)
        (void)fd_write_all(kept, &(uint8_t){(uint8_t)refusal}, 1);
    exit(status);
}

static int open_terminal(const CommandRequest *request, int ours[3], int theirs[3])
{
    const struct winsize size = {.ws_row = request->rows, .ws_col = request->columns};
    struct termios modes;
    if (openpty(&ours[1], &theirs[0], NULL, NULL, &size) < 0 || tcgetattr(theirs[0], &modes) < 0)
        return last_error();
    modes.c_iflag |= IUTF8;
    return tcsetattr(theirs[0], TCSANOW, &modes) < 0 ? last_error() : 0;
}

static int open_pipe(int *ret_reading, int *ret_writing)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return last_error();
    *ret_reading = ends[0];
    *ret_writing = ends[1];
    return 0;
}

static int open_pipes(const CommandRequest *request, int ours[3], int theirs[3])
{
    int r = open_pipe(&theirs[0], &ours[0]);
    for (int fd = 1; r == 0 && fd < (request->flags & COMMAND_MERGE_OUTPUT ? 2 : 3); fd++)
        r = open_pipe(&ours[fd], &theirs[fd]);
    return r;
}

int child_start(CommandRequest *request, const Guest *guest, Child *ret, Error *err)
{
    int ours[4] = {-1, -1, -1, -1};
    int theirs[4] = {-1, -1, -1, -1};
    int r = (request->flags & COMMAND_TERMINAL ? open_terminal : open_pipes)(request, ours, theirs);
    if (r == 0 && (request->flags & (COMMAND_DETACHED | COMMAND_ANNOUNCED)))
        r = open_pipe(&ours[3], &theirs[3]);
    pid_t pid = r < 0 ? -1 : fork();
    if (pid == 0) {
        for (int fd = 1; fd < 3; fd++)
            if (theirs[fd] < 0)
                theirs[fd] = theirs[fd - 1];
        child_main(request, guest, theirs);
    }
    if (r == 0 && pid < 0)
        r = last_error();

    for (size_t fd = 0; fd < COUNT_OF(ours); fd++) {
        fd_close(&theirs[fd]);
        if (r < 0)
            fd_close(&ours[fd]);
    }
    if (r < 0)
        return error_errno(err, r, "start %s", request->arguments.items[0]);
    *ret = (Child){pid, ours[0], ours[1], ours[2], ours[3]};
    return 0;
}

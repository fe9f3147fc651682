#include "core/sandbox/warden_process.h"

#include <poll.h>
#include <signal.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/places.h"
#include "base/process.h"
#include "base/text.h"
#include "base/unix_socket.h"
#include "channel/host_protocol.h"
#include "channel/question.h"

#define PATIENCE_S 30
/* Longer than the warden gives a guest, so that it is the warden that says what went wrong. */
#define ANSWER_PATIENCE_S 180
/* For whatever waits on the host's disk. */
#define DISK_PATIENCE_S 3600

/* A warden has no use for the keys to the database or the bucket. */
static void inherit_environment(TextList *environment)
{
    for (char **entry = environ; *entry; entry++)
        if (!text_after(*entry, "AWS_") && !text_after(*entry, "PG"))
            text_list_add(environment, *entry);
}

static int start_warden(const char *mode, const char *subject, int socket, pid_t *ret, Error *err)
{
    AUTO_FREE char *program = NULL;
    int r = place_of_program("cordon-warden", &program, err);
    if (r < 0)
        return r;
    AUTO(text_list_done) TextList environment = {0};
    inherit_environment(&environment);
    const ProcessSpec spec = {
        .arguments = TEXTS(program, mode, subject),
        .environment = (const char *const *)environment.items ?: (const char *const[]){NULL},
        .fds = (const int[]){-1, -1, STDERR_FILENO, socket},
        .fd_count = WARDEN_SERVER_FD + 1,
        .detached = text_equal(mode, "run"),
    };
    return process_start(&spec, ret, err);
}

/* Takes @socket. A warden that has stopped reading must not hold a thread of ours for ever. */
static int hold(pid_t pid, int *socket, WardenProcess *ret)
{
    (void)setsockopt(*socket, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = PATIENCE_S},
                     sizeof(struct timeval));
    int process = process_open(pid);
    if (process < 0)
        return process;
    *ret = (WardenProcess){process, fd_take(socket)};
    return 0;
}

int warden_process_start(const char *mode, const Launch *launch, WardenProcess *ret, Error *err)
{
    AUTO(buffer_wipe) Buffer encoded = buffer_with_limit(MESSAGE_LIMIT);
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    int r = unix_pair(SOCK_SEQPACKET, &ours, &theirs, err);
    if (r < 0)
        return r;
    r = launch_encode(launch, &encoded);
    if (r == 0)
        r = message_send(ours, MESSAGE_LAUNCH, buffer_reader(&encoded), launch->machine.memory);
    if (r < 0)
        return error_errno(err, r, "instruct a warden");

    pid_t pid = 0;
    r = start_warden(mode, launch->machine.sandbox, theirs, &pid, err);
    if (r == 0 && (r = hold(pid, &ours, ret)) < 0) {
        (void)kill(pid, SIGKILL);
        process_wait(pid);
        return error_errno(err, r, "watch a warden");
    }
    return r;
}

/* What a warden's system call said is nothing that a caller could act on. */
static int public_code(int code)
{
    return code == -EBADMSG || code == -ENOSPC ? code : -EIO;
}

int warden_process_await_ready(const WardenProcess *warden, Error *err)
{
    AUTO(message_done) Message answer = MESSAGE_EMPTY;
    if (message_receive(warden->socket, MESSAGE_PACKET_LIMIT, &answer) < 0)
        return error_set(err, -EIO, "the sandbox's warden ended without a word");
    if (answer.type == MESSAGE_READY)
        return 0;
    const char *text = buffer_text(&answer.payload);
    const size_t length = strlen(text);
    return error_set(err, public_code(length + 1 < buffer_length(&answer.payload) ? -text[length + 1] : -EIO),
                     "%s", text);
}

int warden_process_adopt(const char *directory, WardenProcess *ret)
{
    AUTO_CLOSE int opened = directory_open(AT_FDCWD, directory, NULL);
    AUTO_CLOSE int socket = opened < 0 ? opened : unix_connect(opened, WARDEN_SOCKET, SOCK_SEQPACKET, NULL);
    if (socket < 0)
        return socket;
    struct ucred peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0)
        return last_error();
    return hold(peer.pid, &socket, ret);
}

bool warden_process_is_foreign(const WardenProcess *warden)
{
    struct sockaddr_un address = {0};
    if (getpeername(warden->socket, (struct sockaddr *)&address, &(socklen_t){sizeof address - 1}) < 0)
        return true;
    const char *slash = strrchr(address.sun_path, '/');
    return !slash || !text_equal(slash + 1, host_protocol);
}

bool warden_process_is_alive(const WardenProcess *warden)
{
    return warden->process >= 0 && fd_wait(warden->process, POLLIN, 0) == -ETIMEDOUT;
}

void warden_process_kill(const WardenProcess *warden)
{
    (void)syscall(SYS_pidfd_send_signal, warden->process, SIGKILL, NULL, 0);
}

void warden_process_end(WardenProcess *warden, bool purge)
{
    if (warden->process < 0)
        return;
    (void)message_send(warden->socket, MESSAGE_STOP, reader_of(&(uint8_t){purge}, 1), -1);
    if (fd_wait(warden->process, POLLIN, (purge ? PATIENCE_S : ANSWER_PATIENCE_S) * 1000) < 0) {
        warden_process_kill(warden);
        (void)fd_wait(warden->process, POLLIN, -1);
    }
    /* One that we adopted is not ours to reap. */
    siginfo_t status;
    (void)waitid(P_PIDFD, (id_t)warden->process, &status, WEXITED);
    fd_close(&warden->process);
    fd_close(&warden->socket);
}

int warden_process_purge(const char *directory, Error *err)
{
    if (access(directory, F_OK) < 0)
        return 0;
    pid_t pid = 0;
    int r = start_warden("purge", directory, -1, &pid, err);
    if (r == 0 && process_wait(pid) != 0)
        return error_set(err, -EIO, "cannot delete %s; %s says why", directory, SERVER_LOG);
    return r;
}

static int await_answer(const WardenProcess *warden, uint64_t serial, unsigned patience_s, Buffer *body,
                        Error *err)
{
    for (;;) {
        AUTO(message_done) Message message = MESSAGE_EMPTY;
        if (fd_wait(warden->socket, POLLIN, (int)patience_s * 1000) < 0)
            return error_set(err, -ETIMEDOUT, "the sandbox's warden did not answer in %u seconds",
                             patience_s);
        if (message_receive(warden->socket, MESSAGE_LIMIT, &message) < 0)
            return error_set(err, -EPIPE, "the sandbox has stopped; %s says why", SERVER_LOG);
        Answer answer;
        if (message.type != MESSAGE_ANSWER || answer_decode(buffer_reader(&message.payload), &answer) < 0 ||
            answer.serial != serial)
            continue;
        if (body)
            buffer_add(body, answer.body.next, answer.body.left);
        return answer_status(&answer, err);
    }
}

/* @body, which takes the answer's, may be NULL. */
static int ask(const WardenProcess *warden, MessageType type, Reader details, Buffer *body, Error *err)
{
    uint64_t serial = 0;
    if (getentropy(&serial, sizeof serial) < 0)
        return error_system(err, "number a question");
    AUTO(buffer_wipe) Buffer question = question_encode(serial, details);
    if (message_send(warden->socket, type, buffer_reader(&question), -1) < 0)
        return error_set(err, -EPIPE, "the sandbox has stopped; %s says why", SERVER_LOG);
    int r =
        await_answer(warden, serial, type == MESSAGE_SAVE ? DISK_PATIENCE_S : ANSWER_PATIENCE_S, body, err);
    const bool is_refusal =
        (r == -EINVAL && type == MESSAGE_CONFIGURE) || (r == -ENOENT && type == MESSAGE_RULING);
    return r == 0 || r == -EPIPE || is_refusal ? r : public_code(r);
}

int warden_process_pause(const WardenProcess *warden, Error *err)
{
    return ask(warden, MESSAGE_PAUSE, reader_of("", 0), NULL, err);
}

int warden_process_freeze(const WardenProcess *warden, Error *err)
{
    return ask(warden, MESSAGE_FREEZE, reader_of("", 0), NULL, err);
}

int warden_process_continue(const WardenProcess *warden, Error *err)
{
    return ask(warden, MESSAGE_CONTINUE, reader_of("", 0), NULL, err);
}

int warden_process_save(const WardenProcess *warden, const char *directory, unsigned flags, Error *err)
{
    AUTO(buffer_done) Buffer details = buffer_with_limit(MESSAGE_LIMIT);
    buffer_add_u8(&details, (uint8_t)flags);
    buffer_add_string(&details, directory);
    return ask(warden, MESSAGE_SAVE, buffer_reader(&details), NULL, err);
}

int warden_process_save_stopped(const Launch *launch, const char *directory, unsigned flags, Error *err)
{
    if ((flags & (SAVE_DISK | SAVE_MEMORY)) != SAVE_DISK)
        return error_set(err, -EINVAL, "only the disk of a stopped sandbox can be saved");
    Launch saving = *launch;
    saving.machine.snapshot = directory;
    saving.machine.memory = -1;
    WardenProcess warden = WARDEN_NONE;
    int r = warden_process_start("save", &saving, &warden, err);
    if (r == 0)
        r = warden_process_await_ready(&warden, err);
    warden_process_end(&warden, false);
    return r;
}

int warden_process_configure(const WardenProcess *warden, const Launch *launch, Error *err)
{
    AUTO(buffer_wipe) Buffer encoded = buffer_with_limit(MESSAGE_LIMIT - sizeof(uint64_t));
    int r = launch_encode(launch, &encoded);
    return r < 0 ? error_errno(err, r, "instruct a warden")
                 : ask(warden, MESSAGE_CONFIGURE, buffer_reader(&encoded), NULL, err);
}

int warden_process_rule(const WardenProcess *warden, const Ruling *ruling, Error *err)
{
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(MESSAGE_PACKET_LIMIT);
    int r = ruling_encode(ruling, &encoded);
    return r < 0 ? error_errno(err, r, "instruct a warden")
                 : ask(warden, MESSAGE_RULING, buffer_reader(&encoded), NULL, err);
}

int warden_process_usage(const WardenProcess *warden, bool sizes, Usage *ret, Error *err)
{
    AUTO(buffer_done) Buffer body = buffer_with_limit(MESSAGE_PACKET_LIMIT);
    int r = ask(warden, MESSAGE_USAGE, reader_of(&(uint8_t){sizes}, 1), &body, err);
    if (r == 0 && (r = usage_decode(buffer_reader(&body), ret)) < 0)
        return error_errno(err, r, "read the warden's answer");
    return r;
}

int warden_process_policy(const WardenProcess *warden, Buffer *out, Error *err)
{
    return ask(warden, MESSAGE_IN_FORCE, reader_of("", 0), out, err);
}

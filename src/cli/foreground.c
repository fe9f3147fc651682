/*
 * Three threads, since our descriptors are shared with other processes and must stay blocking: the feeder
 * carries stdin, another carries the output, and the first sees to signals and the timeout. So a signal gets
 * through, and the timeout holds, however full the pipes are.
 */
#include "cli/foreground.h"

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/thread.h"
#include "channel/petition.h"
#include "cli/commands.h"
#include "cli/feeder.h"
#include "cli/prompter.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "cli/tether.h"

#define GRACE_MS 2000
/* The guest enforces a timeout. If it has not done so this long after, the command is left behind. */
#define TIMEOUT_MARGIN_MS (COMMAND_GRACE_MS + 1000)
#define HELD_NOTICE_LIMIT 1000
/* More than all the buffers between a command and us can hold. */
#define BACKLOG_LIMIT (8 << 20)

typedef struct Session {
    Tether tether;
    bool owns;         /* we started the command, and it ends with us */
    bool on_terminal;  /* the command's */
    bool closes_input; /* at the end of ours */
    bool is_joining;   /* the sandbox was there before this run of ours */
    bool interrupted;
    uint64_t timeout_ms;
    Feeder feeder;
    Terminal terminal;
    Prompter prompter;
    bool is_screen[STDERR_FILENO + 1];
    atomic_bool writing; /* the output thread is waiting for our reader */
    atomic_size_t written;
    pthread_mutex_t notices_lock;
    TextList held_notices;
    int finished; /* an eventfd. The rest is the output thread's until it is written */
    bool closed[STDERR_FILENO + 1];
    int status;
    Error failure;
} Session;

/* Takes @body. Returns -EEXIST if the command has ended, and another error if the guest does not say. */
static int control(const Session *session, const char *action, json_t *body)
{
    return tether_call(&session->tether, "POST", action, body, NULL, NULL);
}

static int send_signal(const Session *session, int number)
{
    return control(session, "/signal", json_pack("{s:i}", "signal", number));
}

static void send_size(const Session *session)
{
    json_t *size = json_object();
    terminal_describe(size);
    control(session, "/resize", size);
}

/* A refusal ends by naming an option, which only a command that makes a sandbox has. */
static char *advise_on_live_sandbox(const char *line, const char *sandbox)
{
    const char *remedy = strrchr(line, '(');
    const char *host = remedy ? text_after(remedy, "(add --allow ") : NULL;
    return host ? text_format("%.*s(to allow it: cordon policy allow %s %s", (int)(remedy - line), line,
                              sandbox, host)
                : text_copy(line);
}

/* Takes @notice. */
static void take_notice(Session *session, char *notice)
{
    UNUSED AUTO_FREE char *owned = notice;
    AUTO_FREE char *line =
        session->is_joining ? advise_on_live_sandbox(notice, session->tether.sandbox) : TAKE(owned);
    const bool is_question = text_after(line, HOLDING_NOTICE) != NULL;
    if (is_question && prompter_notify(&session->prompter))
        return;
    if (is_question || !session->on_terminal) {
        HOLD(&session->prompter.screen);
        log_line("%s", line);
        return;
    }
    HOLD(&session->notices_lock);
    if (session->held_notices.count < HELD_NOTICE_LIMIT)
        text_list_add(&session->held_notices, line);
}

static int write_bytes(Session *session, int fd, Reader bytes)
{
    if (!session->is_screen[fd])
        return fd_write_all(fd, bytes.next, bytes.left);
    HOLD(&session->prompter.screen);
    return fd_write_all(fd, bytes.next, bytes.left);
}

static int write_output(Session *session, int fd, Reader bytes, Error *err)
{
    session->writing = true;
    int r = session->closed[fd] ? 0 : write_bytes(session, fd, bytes);
    session->writing = false;
    session->written += bytes.left;
    if (r < 0 && (!session->owns || (r != -EPIPE && r != -EBADF && r != -EIO)))
        return error_set(err, -EIO, "write the command's output: %s", strerror(-r));
    /* The command finds out as it would have: by SIGPIPE, or a hang-up. */
    if (r < 0) {
        session->closed[fd] = true;
        control(session, "/close", json_pack("{s:i}", "descriptor", fd));
    }
    return 0;
}

static int refuse_to_go_on(const Tether *tether, Outcome outcome, Error *err)
{
    if (outcome != OUTCOME_LOST)
        return error_set(err, -EIO, "the sandbox no longer has the command %s as it was", tether->command);
    return error_set(err, -EIO,
                     "the command was cut off, and some of its input or output was lost; to see how it is: "
                     "cordon attach %s %s",
                     tether->sandbox, tether->command);
}

/* Fails with -EPIPE only if the stream is cut. */
static int carry_output(Session *session, Error *err)
{
    Record record;
    int r = 0;
    while (r == 0 && (r = tether_next(&session->tether, &record)) == 0) {
        const Reader payload = record.payload;
        if (record.type == RECORD_EXIT)
            return payload.next[0];
        if (record.type == RECORD_END)
            r = refuse_to_go_on(&session->tether, payload.next[0], err);
        else if (record.type == RECORD_NOTICE)
            take_notice(session, text_copy_part((const char *)payload.next, payload.left));
        else if (record.type == RECORD_GAP)
            take_notice(session, tether_describe_gap(payload));
        else if (record.type == RECORD_STDOUT || record.type == RECORD_STDERR)
            r = write_output(session, record.type == RECORD_STDERR ? STDERR_FILENO : STDOUT_FILENO, payload,
                             err);
    }
    return r;
}

static void *output_main(void *context)
{
    Session *session = context;
    session->status = carry_output(session, &session->failure);
    (void)eventfd_write(session->finished, 1);
    return NULL;
}

static void forward_signal(Session *session, int number)
{
    if (number == SIGWINCH) {
        send_size(session);
    } else if (number == SIGTSTP) {
        /* The command's group has no shell in its session, so the kernel would discard SIGTSTP. */
        send_signal(session, SIGSTOP);
        terminal_restore(&session->terminal);
        (void)raise(SIGSTOP);
        if (session->on_terminal)
            terminal_make_raw(&session->terminal);
        send_signal(session, SIGCONT);
    } else {
        send_signal(session, number);
    }
}

static sigset_t signals_to_forward(bool terminal)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP};
    sigset_t signals = signals_unless_ignored(numbers, COUNT_OF(numbers));
    if (terminal)
        sigaddset(&signals, SIGWINCH);
    return signals;
}

/* A moment at which to look at the command again. */
typedef struct Alarm {
    uint64_t at; /* UINT64_MAX while it is not set */
    int signal;
    size_t written;
} Alarm;

/* Returns whether to stop waiting: after a fatal signal, a command that is gone must not hold us by its
 * output. */
static bool after_signal(const Session *session, Alarm *alarm)
{
    bool stalled = session->written == alarm->written;
    *alarm = (Alarm){clock_now_ms() + GRACE_MS, alarm->signal, session->written};
    return stalled && send_signal(session, 0) < 0;
}

static bool ended_in_time(const Session *session)
{
    /* The signal comes first since it does not wait long for a guest that is silent. */
    AUTO_JSON json_t *command = NULL;
    return send_signal(session, 0) == -EEXIST &&
           tether_call(&session->tether, "GET", "", NULL, &command, NULL) == 0 &&
           json_is_false(json_object_get(command, "timed_out"));
}

/* The same. The guest's word is taken only while it is our own reader that we wait for. */
static bool after_timeout(const Session *session, Alarm *alarm)
{
    alarm->written = MIN(alarm->written, session->written);
    bool only_draining =
        ended_in_time(session) &&
        (session->writing || fd_wait(session->finished, POLLIN, GRACE_MS) >= 0 || session->writing) &&
        session->written - alarm->written < BACKLOG_LIMIT;
    alarm->at = clock_now_ms() + GRACE_MS;
    return !only_draining;
}

/* Returns the signal if it is to end us alone, and leave running a command that is not ours. */
static int take_signal(Session *session, int signals, Alarm *fatal)
{
    struct signalfd_siginfo received;
    if (read(signals, &received, sizeof received) != sizeof received)
        return 0;
    int number = (int)received.ssi_signo;
    if (!session->owns && (number == SIGHUP || number == SIGTERM))
        return number;
    forward_signal(session, number);
    if (number == SIGINT && received.ssi_code == SI_KERNEL)
        session->interrupted = true;
    if (number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM)
        *fatal = (Alarm){MIN(fatal->at, clock_now_ms() + GRACE_MS), number, session->written};
    return 0;
}

static int supervise(Session *session, int signals, Error *err)
{
    const uint64_t timeout_ms = session->timeout_ms;
    Alarm timeout = {.at = timeout_ms ? clock_now_ms() + timeout_ms + TIMEOUT_MARGIN_MS : UINT64_MAX,
                     .written = SIZE_MAX};
    Alarm fatal = {.at = UINT64_MAX};
    for (;;) {
        uint64_t now = clock_now_ms();
        uint64_t next = MIN(timeout.at, fatal.at);
        struct pollfd events[] = {{.fd = session->finished, .events = POLLIN},
                                  {.fd = signals, .events = POLLIN}};
        if (poll(events, COUNT_OF(events), next > now ? (int)MIN(next - now, INT32_MAX) : 0) > 0 &&
            events[0].revents) {
            (void)eventfd_read(session->finished, &(eventfd_t){0});
            *err = session->failure;
            return session->status;
        }
        const int ours = take_signal(session, signals, &fatal);
        if (ours)
            return 128 + ours;
        now = clock_now_ms();
        if (now >= fatal.at && after_signal(session, &fatal))
            return 128 + fatal.signal;
        if (now >= timeout.at && after_timeout(session, &timeout))
            return EXIT_TIMEOUT;
    }
}

static bool outputs_are_one_file(void)
{
    struct stat out;
    struct stat errors;
    return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &errors) == 0 &&
           out.st_dev == errors.st_dev && out.st_ino == errors.st_ino;
}

/* Returns when the stream ends. */
static int carry(Session *session, int signals, Error *err)
{
    session->prompter.demands_code = session->on_terminal;
    prompter_enable(&session->prompter);
    int r = feeder_start(&session->feeder, STDIN_FILENO, session->tether.stream.socket, err);
    if (r == 0 && (r = thread_start(output_main, session)) < 0)
        r = error_errno(err, r, "start a thread");
    if (r == 0)
        r = supervise(session, signals, err);
    prompter_disable(&session->prompter);
    feeder_stop(&session->feeder);
    return r;
}

static void show_held_notices(Session *session)
{
    HOLD(&session->notices_lock);
    for (size_t i = 0; i < session->held_notices.count; i++)
        log_line("%s", session->held_notices.items[i]);
    text_list_done(&session->held_notices);
}

static int attach(Session *session, Error *err)
{
    AUTO_JSON json_t *request = json_pack("{s:b,s:b,s:I}", "close_stdin", session->closes_input, "reclaim",
                                          session->owns, "stdin_bytes", (json_int_t)session->feeder.taken);
    return tether_attach(&session->tether, request, err);
}

/* Starts the command that @request describes or, without one, joins the session's. */
static int connect_and_carry(Session *session, const json_t *request, Error *err)
{
    const sigset_t forwarded = signals_to_forward(session->on_terminal);
    sigset_t blocked = forwarded;
    sigset_t before;
    sigaddset(&blocked, SIGTTIN);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    AUTO_CLOSE int signals = signalfd(-1, &forwarded, SFD_CLOEXEC | SFD_NONBLOCK);

    int r = signals < 0 || session->finished < 0 ? error_system(err, "watch for signals")
            : request                            ? tether_start(&session->tether, request, err)
                                                 : attach(session, err);
    if (r == 0 && session->on_terminal)
        terminal_make_raw(&session->terminal);
    if (r == 0 && session->terminal.raw && !request)
        send_size(session);
    r = r == 0 ? carry(session, signals, err) : r == -EPIPE ? -EIO : r;
    terminal_restore(&session->terminal);
    show_held_notices(session);

    /* Those that came too late for the command were not meant for us. */
    for (struct signalfd_siginfo late; read(signals, &late, sizeof late) > 0;)
        ;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return r;
}

/* A stream that is cut is taken up again where it was. */
static int stay_with(Session *session, const json_t *request, Error *err)
{
    int r = connect_and_carry(session, request, err);
    while (r == -EPIPE && !session->feeder.detached) {
        r = tether_await_sandbox(&session->tether, err);
        if (r < 0)
            return r;
        r = connect_and_carry(session, NULL, err);
        if (r == -ENOENT || r == -EINVAL)
            return refuse_to_go_on(&session->tether, OUTCOME_UNKNOWN, err);
        /* The server had yet to learn what became of the sandbox. */
        if (r == -EEXIST)
            r = -EPIPE;
    }
    if (r == -EPIPE)
        log_line("detached; to come back: cordon attach %s %s", session->tether.sandbox,
                 session->tether.command);
    return r == -EPIPE ? 0 : r;
}

static Session *session_new(Client *client, const char *sandbox, const char *command)
{
    /* An output thread that is stuck in a write outlives its caller. */
    static Session session = {.notices_lock = PTHREAD_MUTEX_INITIALIZER, .prompter = PROMPTER_INITIALIZER};
    session.prompter.client = client;
    session.prompter.sandbox = sandbox;
    session.feeder.keyboard = isatty(STDIN_FILENO) ? &session.prompter.keyboard : NULL;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        session.is_screen[fd] = isatty(fd);
    session.tether = tether_of(client, sandbox, command);
    session.finished = eventfd(0, EFD_CLOEXEC);
    return &session;
}

int foreground_run(Client *client, const char *sandbox, CommandOptions *command, Error *err)
{
    Session *session = session_new(client, sandbox, NULL);
    session->owns = session->closes_input = true;
    session->on_terminal = command->terminal;
    session->is_joining = command->is_joining;
    session->timeout_ms = command->timeout_ms;

    AUTO_JSON json_t *request = command_options_to_json(command);
    json_object_set_new(request, "merge_output", json_boolean(outputs_are_one_file()));
    int r = stay_with(session, request, err);
    command->interrupted = session->interrupted;
    return r;
}

int foreground_attach(Client *client, const char *sandbox, const AttachOptions *options, Error *err)
{
    Session *session = session_new(client, sandbox, options->command);
    AUTO_JSON json_t *command = NULL;
    int r = tether_call(&session->tether, "GET", "", NULL, &command, err);
    if (r < 0)
        return r;
    tether_done(&session->tether);
    session->tether = tether_of(client, sandbox, json_text_or(command, "id", ""));
    session->tether.offset = options->skips_replay
                                 ? (uint64_t)json_integer_value(json_object_get(command, "output_end"))
                                 : options->offset;
    session->is_joining = true;
    session->closes_input = options->closes_input;
    session->on_terminal = json_is_true(json_object_get(command, "terminal"));
    if (isatty(STDIN_FILENO) && session->on_terminal)
        session->feeder.keys = options->keys;
    return stay_with(session, NULL, err);
}

int foreground_exit(const CommandOptions *command, int result, const Error *err)
{
    if (result < 0)
        log_line("%s", err->message);
    /* A shell abandons its script only if we die of the Ctrl-C, as the command did. */
    if (result == 128 + SIGINT && command->interrupted)
        (void)raise(SIGINT);
    return result < 0 ? EXIT_CORDON : result;
}

int background_start(Client *client, const char *sandbox, const CommandOptions *command, char **ret_id,
                     Error *err)
{
    AUTO_JSON json_t *request = command_options_to_json(command);
    AUTO_JSON json_t *started = NULL;
    AUTO_FREE char *path = client_sandbox_path(sandbox, "/commands");
    json_object_set_new(request, "detached", json_true());
    int r = client_call(client, "POST", path, request, &started, err);
    if (r == 0 && text_equal(json_text_or(started, "state", ""), "failed")) {
        log_line("%s", json_text_or(started, "message", ""));
        return (uint8_t)json_integer_value(json_object_get(started, "status")) ?: EXIT_CORDON;
    }
    if (r == 0 && ret_id)
        *ret_id = text_copy(json_text_or(started, "id", ""));
    return r;
}

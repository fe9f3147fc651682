/* Requests to a sandbox's guest. Each is a stream whose other end goes to the gateway, by way of the warden.
 */
#include <fcntl.h>
#include <poll.h>

#include "base/fd.h"
#include "base/unix_socket.h"
#include "core/alerts/quarantine.h"
#include "core/inside/command_reader.h"
#include "core/state.h"

#define CONTROL_PATIENCE_MS 2000
#define ENDING_PATIENCE_MS 1000

static int hand_over(const Sandbox *sandbox, const Buffer *request, int client, Error *err)
{
    if (sandbox->quarantined)
        return sandbox_refuse_quarantined(sandbox, err);
    if (sandbox->warden.socket < 0 ||
        message_send(sandbox->warden.socket, MESSAGE_STREAM, buffer_reader(request), client) < 0)
        return error_set(err, -EEXIST, "the sandbox %s is not running", sandbox->id);
    return 0;
}

/* Returns our end of the stream. */
static int open_stream(const Sandbox *sandbox, const Buffer *request, Error *err)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    int r = unix_pair(SOCK_STREAM, &ours, &theirs, err);
    if (r == 0)
        r = hand_over(sandbox, request, theirs, err);
    return r < 0 ? r : fd_take(&ours);
}

static int encode(const Sandbox *sandbox, CommandRequest *request, Buffer *out, Error *err)
{
    int r = sandbox_complete_request(sandbox, request, err);
    if (r < 0)
        return r;
    if (command_request_encode(request, out) < 0)
        return error_set(err, -EINVAL,
                         "the command and its environment are larger than the limit of %zu bytes",
                         RECORD_REQUEST_LIMIT);
    return 0;
}

static int prepare(Sandbox *sandbox, const Caller *caller, CommandRequest *request, Buffer *encoded,
                   Error *err)
{
    int r = caller ? sandbox_wake(sandbox, caller, request->flags & COMMAND_BUILTIN, err) : 0;
    return r < 0 ? r : encode(sandbox, request, encoded, err);
}

int sandbox_run(Sandbox *sandbox, const Caller *caller, CommandRequest *request, int client,
                int (*accept)(void *context), void *context, Error *err)
{
    AUTO(buffer_wipe) Buffer encoded = buffer_with_limit(RECORD_HEADER_SIZE + RECORD_REQUEST_LIMIT);
    HOLD(&sandbox->lock);
    int r = prepare(sandbox, caller, request, &encoded, err);
    if (r == 0 && (r = accept(context)) < 0)
        return error_errno(err, r, "answer the client");
    return r < 0 ? r : hand_over(sandbox, &encoded, client, err);
}

int sandbox_spawn(Sandbox *sandbox, const Caller *caller, CommandRequest *request, Error *err)
{
    AUTO(buffer_wipe) Buffer encoded = buffer_with_limit(RECORD_HEADER_SIZE + RECORD_REQUEST_LIMIT);
    HOLD(&sandbox->lock);
    int r = prepare(sandbox, caller, request, &encoded, err);
    return r < 0 ? r : open_stream(sandbox, &encoded, err);
}

int sandbox_rouse(Sandbox *sandbox, const Caller *caller, Error *err)
{
    HOLD(&sandbox->lock);
    return sandbox_wake(sandbox, caller, false, err);
}

static int copy_running_warden(Sandbox *sandbox)
{
    HOLD(&sandbox->lock);
    return sandbox->desired == DESIRED_RUNNING ? fcntl(sandbox->warden.process, F_DUPFD_CLOEXEC, 0) : -1;
}

void sandbox_look_into_cut(Sandbox *sandbox)
{
    AUTO_CLOSE int warden = copy_running_warden(sandbox);
    if (warden >= 0)
        (void)fd_wait(warden, POLLIN, ENDING_PATIENCE_MS);
    (void)sandbox_rouse(sandbox, &(Caller){.tenant = sandbox->tenant, .waking = WAKING_NONE}, NULL);
}

int sandbox_attach(Sandbox *sandbox, const Caller *caller, const Attachment *attachment, int client,
                   int (*accept)(void *context), void *context, Error *err)
{
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(RECORD_REQUEST_LIMIT);
    attachment_encode(attachment, &encoded);
    HOLD(&sandbox->lock);
    int r = sandbox_wake(sandbox, caller, false, err);
    if (r == 0 && (r = accept(context)) < 0)
        return error_errno(err, r, "answer the client");
    return r < 0 ? r : hand_over(sandbox, &encoded, client, err);
}

static int wake_and_open(Sandbox *sandbox, const Caller *caller, const Buffer *request, Error *err)
{
    HOLD(&sandbox->lock);
    int r = caller ? sandbox_wake(sandbox, caller, false, err) : 0;
    return r < 0 ? r : open_stream(sandbox, request, err);
}

int sandbox_open_command(Sandbox *sandbox, const Caller *caller, const Attachment *attachment, Error *err)
{
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(RECORD_REQUEST_LIMIT);
    attachment_encode(attachment, &encoded);
    return wake_and_open(sandbox, caller, &encoded, err);
}

static int open_listing(Sandbox *sandbox, const Caller *caller, RecordType type, Error *err)
{
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(RECORD_HEADER_SIZE);
    record_add(&encoded, type, "", 0);
    return wake_and_open(sandbox, caller, &encoded, err);
}

int sandbox_open_commands(Sandbox *sandbox, const Caller *caller, Error *err)
{
    return open_listing(sandbox, caller, RECORD_LIST, err);
}

int sandbox_open_labels(Sandbox *sandbox, const Caller *caller, Error *err)
{
    return open_listing(sandbox, caller, RECORD_LABELS, err);
}

int sandbox_open_control(Sandbox *sandbox, const Caller *caller, const Control *control, Error *err)
{
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(RECORD_REQUEST_LIMIT);
    control_encode(control, &encoded);
    return wake_and_open(sandbox, caller, &encoded, err);
}

int sandbox_environment(Sandbox *sandbox, TextList *out, Error *err)
{
    AUTO(command_request_done) CommandRequest request = {.user = "", .directory = ""};
    HOLD(&sandbox->lock);
    int r = sandbox_complete_request(sandbox, &request, err);
    for (size_t i = 0; r == 0 && i < request.environment.count; i++)
        text_list_add(out, request.environment.items[i]);
    return r;
}

int command_outcome(uint8_t outcome, uint64_t command, Error *err)
{
    switch (outcome) {
    case OUTCOME_DONE:
        return 0;
    case OUTCOME_ENDED:
        return error_set(err, -EEXIST, "the command is not running");
    case OUTCOME_UNKNOWN:
        return command == COMMAND_LATEST
                   ? error_set(err, -ENOENT, "the sandbox has run no command since it started")
                   : error_set(err, -ENOENT, "the sandbox has no command %s", command_id_text(command).text);
    case OUTCOME_NO_INPUT:
        return error_set(err, -EEXIST, "the command's stdin is closed");
    case OUTCOME_AHEAD:
        return error_set(err, -EINVAL, "the offset is past the end of the command's output");
    default:
        return error_set(err, -EBADMSG, "the guest's answer makes no sense");
    }
}

/* For requests whose first record decides. Returns the byte of a @wanted one, or else @otherwise. */
static int await_byte(int stream, RecordType wanted, int otherwise, uint64_t patience_ms, Error *err)
{
    AUTO(command_reader_done) CommandReader reader = command_reader_of(stream);
    if (stream < 0)
        return stream;
    reader.deadline = clock_now_ms() + patience_ms;
    command_reader_feed(&reader, reader_of("", 0));
    Record answer;
    int r = command_reader_next(&reader, &answer, err);
    return r < 0 ? r : answer.type == wanted ? answer.payload.next[0] : otherwise;
}

int sandbox_control(Sandbox *sandbox, const Caller *caller, const Control *control, Error *err)
{
    int stream = sandbox_open_control(sandbox, caller, control, err);
    int r = await_byte(stream, RECORD_END, UINT8_MAX, CONTROL_PATIENCE_MS, err);
    return r < 0 ? r : command_outcome((uint8_t)r, control->command, err);
}

int sandbox_run_builtin(Sandbox *sandbox, const char *const *arguments, Error *err)
{
    AUTO(command_request_done)
    CommandRequest request = {.flags = COMMAND_BUILTIN, .user = "", .directory = ""};
    text_list_add_all(&request.arguments, arguments);
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(RECORD_REQUEST_LIMIT);
    int r = encode(sandbox, &request, &encoded, err);
    int stream = r < 0 ? r : open_stream(sandbox, &encoded, err);
    /* None of these prints unless it fails. */
    pthread_mutex_unlock(&sandbox->lock);
    r = await_byte(stream, RECORD_EXIT, 1, BUILTIN_PATIENCE_MS, err);
    pthread_mutex_lock(&sandbox->lock);
    return r;
}

#include "cli/builtin.h"

#include <poll.h>

#include "base/fd.h"
#include "base/loop.h"
#include "base/text.h"
#include "base/units.h"
#include "channel/record.h"
#include "cli/feeder.h"

/* Long enough to read through a large workspace in an emulated VM. */
#define SILENCE_MS ((uint64_t)10 * 60 * 1000)

/* Only input that is taken and stdout are signs of life. The gateway sends pulses whatever the guest does. */
typedef struct Vigil {
    uint64_t began_ms, heard_ms;
    uint64_t taken;
} Vigil;

/* The gateway writes whole records, so only the first byte of one can be long in coming. */
static int await_record(const CommandStream *stream, const Feeder *feeder, PipeLimits limits, Vigil *vigil,
                        Error *err)
{
    const uint64_t silence = limits.silence_ms ?: SILENCE_MS;
    const uint64_t end = limits.total_ms ? vigil->began_ms + limits.total_ms : UINT64_MAX;
    for (;;) {
        const uint64_t now = clock_now_ms();
        if (vigil->taken != feeder->taken) {
            vigil->taken = feeder->taken;
            vigil->heard_ms = now;
        }
        if (now >= end)
            return error_set(err, -ETIMEDOUT, "the sandbox has not finished in %s",
                             duration_text(limits.total_ms).text);
        if (now >= vigil->heard_ms + silence)
            return error_set(err, -ETIMEDOUT, "the sandbox has neither taken nor sent anything for %s",
                             duration_text(silence).text);
        const uint64_t left = MIN(end, vigil->heard_ms + silence) - now;
        if (buffer_length(&stream->received) > 0 || fd_wait(stream->socket, POLLIN, (int)left) != -ETIMEDOUT)
            return 0;
    }
}

static int receive(CommandStream *stream, const Feeder *feeder, int output, PipeLimits limits, Buffer *said,
                   Error *err)
{
    Vigil vigil = {.began_ms = clock_now_ms(), .heard_ms = clock_now_ms()};
    uint64_t total = 0;
    for (Record record;; buffer_consume(&stream->received, record.size)) {
        int r = await_record(stream, feeder, limits, &vigil, err);
        if (r < 0)
            return r;
        r = record_receive(stream->socket, &stream->received, &record);
        if (r < 0)
            return error_set(err, -EIO, "the sandbox stopped unexpectedly");
        Reader payload = record.payload;
        if (record.type == RECORD_EXIT)
            return payload.next[0];
        if (record.type == RECORD_STDERR)
            buffer_add(said, payload.next, MIN(payload.left, buffer_room(said)));
        total += record.type == RECORD_STDOUT ? payload.left : 0;
        if (total > limits.bytes)
            return error_set(err, -EFBIG, "the sandbox sent more than the limit of %s",
                             size_text(limits.bytes).text);
        if (record.type == RECORD_STDOUT && output >= 0 &&
            (r = fd_write_all(output, payload.next, payload.left)) < 0)
            return error_errno(err, r, "pass on what the sandbox sent");
        if (record.type == RECORD_STDOUT && payload.left > 0)
            vigil.heard_ms = clock_now_ms();
    }
}

int builtin_run(Client *client, const char *sandbox, const char *const *arguments, int input, int output,
                Error *err)
{
    json_t *words = json_array();
    for (; *arguments; arguments++)
        json_array_append_new(words, json_from_text(*arguments));
    AUTO_JSON json_t *command = json_pack("{s:o,s:b}", "arguments", words, "builtin", true);
    return command_pipe(client, sandbox, command, input, output, (PipeLimits){.bytes = UINT64_MAX}, err);
}

int command_pipe(Client *client, const char *sandbox, const json_t *command, int input, int output,
                 PipeLimits limits, Error *err)
{
    AUTO(command_stream_done) CommandStream stream = COMMAND_STREAM_EMPTY;
    AUTO(feeder_stop) Feeder feeder = {0};
    int r = client_open_stream(client, sandbox, command, &stream, err);
    if (r == 0)
        r = feeder_start(&feeder, input, stream.socket, err);
    if (r < 0)
        return r;

    AUTO(buffer_done) Buffer said = buffer_with_limit(sizeof(Error) / 2);
    int status = receive(&stream, &feeder, output, limits, &said, err);
    if (status > 0) {
        const char *text = text_after(buffer_text(&said), "cordon: ") ?: buffer_text(&said);
        if (text[0])
            error_format(err, "%.*s", (int)strcspn(text, "\n"), text);
        else
            error_format(err, "the guest failed with status %d", status);
    }
    return status;
}

#include "e2b/connect.h"

#include <strings.h>

#include "api/bytes.h"
#include "base/loop.h"
#include "base/memory.h"

#define UNARY_TYPE "application/json"
#define STREAM_TYPE "application/connect+json"
#define ENVELOPE_HEADER_SIZE 5
#define FLAG_CLOSING 2
/* The protocol allows ten digits. */
#define TIMEOUT_MAXIMUM_MS UINT64_C(9999999999)
#define KEEPALIVE_DEFAULT_S 90
#define KEEPALIVE_MAXIMUM_S 86400

int connect_user_parse(const char *authorization, ConnectUser *ret, Error *err)
{
    static const char scheme[] = "Basic ";
    ConnectUser user = {0};
    if (authorization && strncasecmp(authorization, scheme, strlen(scheme)) == 0) {
        AUTO(buffer_wipe) Buffer pair = buffer_with_limit(KIB);
        if (bytes_from_base64(authorization + strlen(scheme), &pair) < 0)
            return error_set(err, -EINVAL, "the Authorization field is not the base64 of NAME:");
        const char *text = buffer_text(&pair);
        const size_t length = strcspn(text, ":");
        if (text[length] != ':' || !text_print(user.name, sizeof user.name, "%.*s", (int)length, text))
            return error_set(err, -EINVAL, "the Authorization field must name a user in at most %d bytes",
                             CONNECT_USER_LIMIT);
    }
    *ret = user;
    return 0;
}

int connect_user(const Call *call, ConnectUser *ret, Error *err)
{
    return connect_user_parse(http_head_get(&call->head, "Authorization"), ret, err);
}

static int check_codec(const Call *call, const char *wanted, const char *encoding_field, Error *err)
{
    const char *type = http_head_get(&call->head, "Content-Type") ?: "";
    const char *encoding = http_head_get(&call->head, encoding_field) ?: "identity";
    const size_t length = strcspn(type, "; \t");
    if (length != strlen(wanted) || strncasecmp(type, wanted, length) != 0)
        return error_set(err, -ENOTSUP, "the Content-Type '%.64s' is not supported: use %s", type, wanted);
    if (strcasecmp(encoding, "identity") != 0)
        return error_set(err, -ENOTSUP, "the compression '%.64s' is not supported", encoding);
    return 0;
}

static int take_object(json_t **message, json_t **ret, Error *err)
{
    if (!json_is_object(*message))
        return error_set(err, -EINVAL, "the message must be a JSON object");
    *ret = TAKE(*message);
    return 0;
}

int connect_read_unary(Call *call, json_t **ret, Error *err)
{
    AUTO_JSON json_t *message = NULL;
    int r = check_codec(call, UNARY_TYPE, "Content-Encoding", err);
    if (r == 0)
        r = call_read_json(call, &message, err);
    return r < 0 ? r : take_object(&message, ret, err);
}

int connect_envelope_peek(Reader input, Reader *ret_message, Error *err)
{
    const uint8_t flags = reader_u8(&input);
    const uint32_t length = reader_u32(&input);
    if (input.failed)
        return -EAGAIN;
    if (flags != 0)
        return error_set(err, -EINVAL, "a message has the flags %u, and none is supported", flags);
    if (length > CONNECT_MESSAGE_LIMIT)
        return error_set(err, -EINVAL, "a message is larger than the limit of %s",
                         size_text(CONNECT_MESSAGE_LIMIT).text);
    const Reader message = reader_part(&input, length);
    if (input.failed)
        return -EAGAIN;
    *ret_message = message;
    return (int)(ENVELOPE_HEADER_SIZE + length);
}

int connect_read_message(ConnectStream *stream, json_t **ret, Error *err)
{
    Reader text = {0};
    int size = 0;
    while ((size = connect_envelope_peek(buffer_reader(&stream->received), &text, err)) == -EAGAIN) {
        Reader piece;
        int r = call_read_piece(stream->call, &piece, err);
        if (r == 0 && buffer_length(&stream->received) > 0)
            return error_set(err, -EINVAL, "the request ends in the middle of a message");
        if (r <= 0)
            return r;
        if ((r = buffer_add(&stream->received, piece.next, piece.left)) < 0)
            return error_errno(err, r, "read the request");
    }
    AUTO_JSON json_t *message = NULL;
    int r = size < 0 ? size : call_parse_json(text, &message, err);
    if (r == 0)
        r = take_object(&message, ret, err);
    if (r < 0)
        return r;
    buffer_consume(&stream->received, (size_t)size);
    return 1;
}

int connect_read_request(ConnectStream *stream, json_t **ret, Error *err)
{
    AUTO_JSON json_t *first = NULL;
    AUTO_JSON json_t *second = NULL;
    int r = connect_read_message(stream, &first, err);
    if (r > 0)
        r = connect_read_message(stream, &second, err);
    if (r < 0)
        return r;
    if (!first || second)
        return error_set(err, -EINVAL, "the request must have exactly one message");
    buffer_wipe(&stream->received);
    *ret = TAKE(first);
    return 0;
}

static void add_envelope(ConnectStream *stream, uint8_t flags, Reader message)
{
    buffer_add_u8(&stream->unsent, flags);
    buffer_add_u32(&stream->unsent, (uint32_t)message.left);
    buffer_add(&stream->unsent, message.next, message.left);
}

/* Takes @message. */
static void add_json(ConnectStream *stream, uint8_t flags, json_t *message)
{
    AUTO_JSON json_t *owned = message;
    AUTO_FREE char *text = json_dumps(owned, JSON_COMPACT);
    if (!text)
        memory_exhausted();
    add_envelope(stream, flags, reader_of(text, strlen(text)));
}

static int flush(ConnectStream *stream, Error *err)
{
    int r = buffer_status(&stream->unsent);
    if (r < 0)
        return error_errno(err, r, "send a message");
    if (!stream->call->answered)
        r = call_start_chunks(stream->call, 200, STREAM_TYPE, NULL);
    if (r == 0)
        r = call_send_chunk(stream->call, buffer_reader(&stream->unsent));
    buffer_clear(&stream->unsent);
    stream->last_sent = clock_now_ms();
    return r < 0 ? error_set(err, -ECANCELED, "the client has gone") : 0;
}

void connect_send_later(ConnectStream *stream, json_t *message)
{
    add_json(stream, 0, message);
}

int connect_send(ConnectStream *stream, json_t *message, Error *err)
{
    connect_send_later(stream, message);
    return flush(stream, err);
}

int connect_send_text(ConnectStream *stream, Reader message, Error *err)
{
    add_envelope(stream, 0, message);
    return flush(stream, err);
}

int connect_next_record(ConnectStream *stream, CommandReader *reader, Record *ret, Error *err)
{
    const uint64_t deadline = stream->deadline ?: UINT64_MAX;
    while (clock_now_ms() < deadline) {
        const uint64_t due = stream->keepalive ? stream->last_sent + stream->keepalive_ms : UINT64_MAX;
        reader->deadline = MIN(due, deadline);
        int r = command_reader_next(reader, ret, err);
        if (r == 0 && ret->type != RECORD_NOTICE && ret->type != RECORD_PULSE)
            return 0;
        if (r == -EPIPE)
            return error_set(err, r, "the connection to the sandbox has ended");
        if (r == -ETIMEDOUT && due < deadline)
            r = connect_send_text(stream, reader_of(stream->keepalive, strlen(stream->keepalive)), err);
        if (r < 0 && r != -ETIMEDOUT)
            return r;
    }
    return error_set(err, -ETIMEDOUT, "the deadline has passed");
}

static int read_number(const Call *call, const char *name, uint64_t maximum, uint64_t *value, Error *err)
{
    const char *text = http_head_get(&call->head, name);
    if (text && text_to_number(text, maximum, value) < 0)
        return error_set(err, -EINVAL, "%s must be a whole number up to %ju", name, (uintmax_t)maximum);
    return 0;
}

static int read_head(ConnectStream *stream, Error *err)
{
    const Call *call = stream->call;
    uint64_t interval = 0;
    int r = check_codec(call, STREAM_TYPE, "Connect-Content-Encoding", err);
    if (r == 0)
        r = read_number(call, "Connect-Timeout-Ms", TIMEOUT_MAXIMUM_MS, &stream->timeout_ms, err);
    if (r == 0)
        r = read_number(call, "Keepalive-Ping-Interval", KEEPALIVE_MAXIMUM_S, &interval, err);
    stream->last_sent = clock_now_ms();
    stream->deadline = stream->timeout_ms ? stream->last_sent + stream->timeout_ms : 0;
    stream->keepalive_ms = 1000 * (interval ?: KEEPALIVE_DEFAULT_S);
    return r;
}

static const char *code_for(int error)
{
    static const struct {
        int error;
        const char *code;
    } codes[] = {
        {-EINVAL, "invalid_argument"},     {-ENOENT, "not_found"},          {-EEXIST, "failed_precondition"},
        {-EACCES, "unauthenticated"},      {-EPERM, "permission_denied"},   {-EDQUOT, "resource_exhausted"},
        {-EBUSY, "resource_exhausted"},    {-ENOSPC, "resource_exhausted"}, {-ENOTSUP, "unimplemented"},
        {-ETIMEDOUT, "deadline_exceeded"}, {-EPIPE, "unavailable"},         {-ECANCELED, "canceled"},
    };
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (codes[i].error == error)
            return codes[i].code;
    return "internal";
}

static json_t *closing_for(int result, const Error *err)
{
    if (result >= 0)
        return json_object();
    char printable[2 * sizeof *err];
    text_escape(printable, sizeof printable, err->message, strlen(err->message));
    return json_pack("{s:{s:s,s:s}}", "error", "code", code_for(result), "message", printable);
}

int connect_serve(Call *call, Sandbox *sandbox, ConnectHandler handle, Error *err)
{
    ConnectStream stream = {
        .call = call,
        .received = buffer_with_limit(2 * CONNECT_MESSAGE_LIMIT),
        .unsent = buffer_with_limit(2 * CONNECT_MESSAGE_LIMIT),
    };
    int r = read_head(&stream, err);
    if (r == 0)
        r = handle(&stream, sandbox, err);
    /* The SDKs ask /health at once, which must by then know what has cut the stream. */
    if (r == -EPIPE)
        sandbox_look_into_cut(sandbox);
    add_json(&stream, FLAG_CLOSING, closing_for(r, err));
    if (flush(&stream, NULL) == 0)
        (void)call_end_chunks(call);
    buffer_wipe(&stream.received);
    buffer_done(&stream.unsent);
    return 0;
}

#include "api/call.h"

#include <strings.h>
#include <sys/socket.h>

#include "api/metrics.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/units.h"
#include "core/access/ceiling.h"
#include "http/writer.h"

#define JSON_LIMIT (32 * MIB)
/* Each takes up to 300 bytes once it is parsed, however few it was written in. */
#define JSON_VALUE_LIMIT 250000
#define SEND_PATIENCE_MS 60000
#define RETRY_AFTER "Retry-After: 2\r\n"

typedef struct Failure {
    int error;
    unsigned status;
    const char *code; /* clients depend on these */
} Failure;

/* The first with a status is the usual meaning of that status, and the last stands for all others. */
static const Failure failures[] = {
    {-EINVAL, 400, "invalid_request"},
    {0, 401, "unauthenticated"},
    {-EPERM, 403, "forbidden"},
    {-EDQUOT, 403, "quota_exceeded"},
    {-ENOENT, 404, "not_found"},
    {0, 405, "method_not_allowed"},
    {-EEXIST, 409, "conflict"},
    {-ENOTSUP, 409, "not_supported"},
    {0, 422, "idempotency_key_reused"},
    {0, 416, "range_not_satisfiable"},
    {0, 426, "upgrade_required"},
    {-EBUSY, 429, "busy"},
    {0, 502, "unreachable"},
    {STORE_AWAY, 503, "unavailable"},
    {STORE_UNSURE, 503, "outcome_unknown"},
    {-ESTALE, 503, "unavailable"},
    {0, 504, "timed_out"},
    {-ENOSPC, 507, "no_space"},
    {0, 500, "internal"},
};

/* Drops a client that makes no room for @patience_ms. With 0 it never waits, and may be called under a lock.
 */
static int send_or_drop(const Call *call, Reader bytes, int patience_ms)
{
    while (bytes.left > 0) {
        const ssize_t sent = send(call->socket, bytes.next, bytes.left, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent >= 0) {
            reader_bytes(&bytes, (size_t)sent);
            continue;
        }
        const int r = errno == EAGAIN ? fd_wait(call->socket, POLLOUT, patience_ms) : last_error();
        if (r == -ETIMEDOUT)
            (void)call->peer->enter(call->peer, PHASE_DROPPED);
        if (r < 0)
            return r;
    }
    return 0;
}

int call_read_piece(Call *call, Reader *ret, Error *err)
{
    static const char invitation[] = "HTTP/1.1 100 Continue\r\n\r\n";
    if (call->body_ended)
        return 0;
    if (call->head.expects_continue && !call->body_invited)
        (void)send_or_drop(call, reader_of(invitation, strlen(invitation)), SEND_PATIENCE_MS);
    call->body_invited = true;
    int event = http_reader_next(&call->reader, ret);
    if (event < 0)
        return error_set(err, -EINVAL, "the request's body is malformed or cut short");
    call->body_ended = event != HTTP_EVENT_DATA;
    return !call->body_ended;
}

static int refuse_size(uint64_t limit, Error *err)
{
    return error_set(err, -EINVAL, "the request is larger than the limit of %s", size_text(limit).text);
}

int call_copy_body(Call *call, int fd, uint64_t limit, Error *err)
{
    if (call->head.length > limit)
        return refuse_size(limit, err);
    Reader piece;
    int r = 0;
    for (uint64_t total = 0; (r = call_read_piece(call, &piece, err)) > 0;) {
        total += piece.left;
        if (total > limit)
            return refuse_size(limit, err);
        r = fd_write_all(fd, piece.next, piece.left);
        if (r < 0)
            return error_errno(err, r, "store the request's body");
    }
    return r;
}

int call_read_body(Call *call, size_t limit, Buffer *ret, Error *err)
{
    if (call->head.length > limit)
        return refuse_size(limit, err);
    AUTO(buffer_wipe) Buffer body = buffer_with_limit(limit);
    /* A buffer that grew would leave copies of any secret behind. */
    buffer_reserve(&body, call->head.length);
    Reader piece;
    int r = 0;
    while ((r = call_read_piece(call, &piece, err)) > 0)
        if (buffer_add(&body, piece.next, piece.left) < 0)
            return refuse_size(limit, err);
    if (r == 0)
        *ret = TAKE(body);
    return r;
}

int call_parse_json(Reader text, json_t **ret, Error *err)
{
    if (json_count_values(text) > JSON_VALUE_LIMIT)
        return error_set(err, -EINVAL, "the request has more than the limit of %d JSON values",
                         JSON_VALUE_LIMIT);
    json_error_t why;
    *ret = json_loadb((const char *)text.next, text.left, JSON_REJECT_DUPLICATES, &why);
    if (*ret)
        return 0;
    /* Jansson goes on to quote the text, which may be a secret. */
    const char *quote = strstr(why.text, " near ");
    return error_set(err, -EINVAL, "the request is not JSON: line %d, column %d: %.*s", why.line, why.column,
                     (int)(quote ? (size_t)(quote - why.text) : strlen(why.text)), why.text);
}

int call_read_json(Call *call, json_t **ret, Error *err)
{
    if (call->capture) {
        *ret = json_incref(call->capture->request);
        return 0;
    }
    AUTO(buffer_wipe) Buffer body = {0};
    int r = call_read_body(call, JSON_LIMIT, &body, err);
    return r < 0 || buffer_length(&body) == 0 ? r : call_parse_json(buffer_reader(&body), ret, err);
}

Reader call_read_ahead(const Call *call)
{
    Reader input = buffer_reader(&call->reader.input);
    reader_bytes(&input, call->reader.used);
    return input;
}

static void note_answer(Call *call, unsigned status)
{
    call->answered = true;
    call->answered_at = metrics_now();
    call->status = status;
}

static void note_stream(Call *call, const char *text)
{
    if (!call->answered && call->peer) {
        note_answer(call, (unsigned)strtoul(text_after(text, "HTTP/1.1 ") ?: "", NULL, 10));
        (void)call->peer->enter(call->peer, PHASE_STREAMING);
    }
}

int call_send(Call *call, const char *text)
{
    note_stream(call, text);
    return fd_write_all(call->socket, text, strlen(text));
}

bool call_keeps_alive(const Call *call)
{
    return call->admitted && call->head.keep_alive && !call->head.is_http_1_0 &&
           (call->body_ended || call->head.body == HTTP_BODY_NONE);
}

static const char *phrase_for(unsigned status)
{
    return status < 400 ? "OK" : status < 500 ? "Refused" : "Failed";
}

int call_answer(Call *call, unsigned status, const char *type, Reader body)
{
    AUTO(buffer_wipe) Buffer answer = buffer_with_limit(body.left + 4 * KIB);
    buffer_reserve(&answer, body.left + 512);
    buffer_add_format(
        &answer, "HTTP/1.1 %u %s\r\nCache-Control: no-store\r\nCordon-Version: " CORDON_VERSION "\r\n%s%s%s",
        status, phrase_for(status), call_keeps_alive(call) ? "" : "Connection: close\r\n",
        status == 429 || status == 503 ? RETRY_AFTER : "", call->fields ?: "");
    if (status != 204)
        buffer_add_format(&answer,
                          "Content-Type: %s\r\nX-Content-Type-Options: nosniff\r\nContent-Length: %zu\r\n",
                          type, body.left);
    buffer_add_text(&answer, "\r\n");
    if (!text_equal(call->head.method, "HEAD"))
        buffer_add(&answer, body.next, body.left);
    note_answer(call, status);
    call->answered_whole = true;
    (void)send_or_drop(call, buffer_reader(&answer), SEND_PATIENCE_MS);
    return 0;
}

int call_answer_json(Call *call, unsigned status, json_t *body)
{
    AUTO_JSON json_t *owned = body;
    if (call->capture) {
        call->answered = true;
        call->capture->status = status;
        call->capture->answer = TAKE(owned);
        return 0;
    }
    AUTO_FREE char *text = owned ? json_dumps(owned, JSON_COMPACT) : text_copy("");
    if (!text)
        memory_exhausted();
    return call_answer(call, status, "application/json", reader_of(text, strlen(text)));
}

bool call_has_missed_sandbox(const Call *call)
{
    const Voucher *voucher = call->peer ? call->peer->voucher : NULL;
    return voucher && voucher->has_moved(voucher);
}

static int answer_failure(Call *call, unsigned status, const char *code, const char *message)
{
    if (status == 404 && call_has_missed_sandbox(call)) {
        status = 503;
        code = "unavailable";
        message = CALL_SANDBOX_MOVED;
    }
    char printable[2 * sizeof(Error)];
    text_escape(printable, sizeof printable, message, strlen(message));
    if (call->failure_shape)
        return call_answer_json(call, status, call->failure_shape(status, code, printable));
    json_t *counterexample = status == 403 ? ceiling_counterexample(message) : NULL;
    return call_answer_json(call, status,
                            json_pack("{s:{s:s,s:s,s:o*}}", "error", "code",
                                      counterexample ? "exceeds_ceiling" : code, "message", printable,
                                      "counterexample", counterexample));
}

int call_refuse(Call *call, unsigned status, const char *message)
{
    for (size_t i = 0; i < COUNT_OF(failures); i++)
        if (failures[i].status == status)
            return answer_failure(call, status, failures[i].code, message);
    return answer_failure(call, status, status < 500 ? "invalid_request" : "internal", message);
}

int call_fail(Call *call, int error, const char *message)
{
    const Failure *failure = failures;
    while (failure->error != error && failure->status != 500)
        failure++;
    return answer_failure(call, failure->status, failure->code, message);
}

void call_conclude(Call *call, int result, const Error *err)
{
    if (result < 0 && call->answered)
        log_line("%s", err->message);
    else if (result < 0)
        call_fail(call, result, err->message);
}

int call_start_chunks(Call *call, unsigned status, const char *type, const char *fields)
{
    call->head.keep_alive = call_keeps_alive(call);
    AUTO_FREE char *head = text_format(
        "HTTP/1.1 %u %s\r\n%sCache-Control: no-store\r\n"
        "Content-Type: %s\r\nX-Content-Type-Options: nosniff\r\n"
        "Transfer-Encoding: chunked\r\n%s\r\n",
        status, phrase_for(status), call->head.keep_alive ? "" : "Connection: close\r\n", type, fields ?: "");
    return call_send(call, head);
}

int call_send_chunk(Call *call, Reader data)
{
    if (data.left == 0)
        return 0;
    AUTO(buffer_done) Buffer framed = buffer_with_limit(data.left + 64);
    http_write_chunk(&framed, data);
    return fd_write_all(call->socket, buffer_data(&framed), buffer_length(&framed));
}

int call_end_chunks(Call *call)
{
    const int r = call_send(call, "0\r\n\r\n");
    call->answered_whole = r == 0;
    return r;
}

bool call_asks_upgrade(const Call *call, const char *protocol)
{
    return http_head_lists(&call->head, HTTP_FIELD_UPGRADE, protocol);
}

int call_switch(Call *call, const char *protocol, const char *fields)
{
    /* A stream may be silent for as long as it likes. */
    (void)setsockopt(call->socket, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0}, sizeof(struct timeval));
    AUTO_FREE char *head =
        text_format("HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: %s\r\n%s\r\n",
                    protocol, fields ?: "");
    note_stream(call, head);
    return send_or_drop(call, reader_of(head, strlen(head)), 0);
}

bool call_is_abandoned(const Call *call)
{
    struct pollfd departure = call_departure(call);
    return poll(&departure, 1, 0) > 0;
}

bool call_prefers(const Call *call, const char *preference)
{
    HttpField field;
    for (size_t cursor = 0; http_head_next(&call->head, &cursor, &field);) {
        if (strcasecmp(field.name, "Prefer") != 0)
            continue;
        for (const char *next = field.value; *next; next += strcspn(next, ",")) {
            next += strspn(next, ", \t");
            const size_t length = strcspn(next, ",;= \t");
            if (length == strlen(preference) && strncasecmp(next, preference, length) == 0)
                return true;
        }
    }
    return false;
}

static void report_progress(void *context, const char *line)
{
    const Call *call = context;
    if (call->answered)
        return;
    char printable[1024];
    text_escape(printable, sizeof printable, line, strlen(line));
    AUTO_FREE char *interim =
        text_format("HTTP/1.1 102 Processing\r\nCordon-Progress: %s\r\n\r\n", printable);
    (void)send_or_drop(call, reader_of(interim, strlen(interim)), 0);
}

static bool has_departed(void *context)
{
    return call_is_abandoned(context);
}

Progress call_progress(Call *call)
{
    const bool wants_lines = call_prefers(call, "progress") && !call->head.is_http_1_0;
    return (Progress){wants_lines ? report_progress : NULL, call, has_departed};
}

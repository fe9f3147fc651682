#include "cli/client.h"

#include <poll.h>
#include <stdatomic.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/places.h"
#include "base/text.h"
#include "base/units.h"
#include "channel/record.h"
#include "cli/arguments.h"
#include "cli/contact.h"
#include "http/blocking.h"
#include "http/writer.h"
#include "policy/percent.h"

#define ANSWER_LIMIT (64 * MIB)
#define PIECE_SIZE (128 * KIB)
#define TRIES 3

struct Client {
    Contact contact;
};

/* One request, on a connection of its own. */
typedef struct Exchange {
    int socket;
    HttpReader reader;
} Exchange;

int client_new(Client **ret, Error *err)
{
    Contact contact;
    int r = contact_from_environment(&contact, err);
    if (r < 0)
        return r;
    *ret = NEW(Client);
    (*ret)->contact = contact;
    return 0;
}

void client_free(Client *client)
{
    if (client)
        contact_done(&client->contact);
    free(client);
}

bool client_is_remote(const Client *client)
{
    return !client->contact.home;
}

bool client_is_watched(const Client *client)
{
    AUTO_FREE char *mark =
        client_is_remote(client) ? NULL : text_format("%s/" NODE_FILE, client->contact.home);
    return mark && access(mark, F_OK) < 0;
}

void client_never_start_server(Client *client)
{
    client->contact.never_starts = true;
}

static void exchange_done(Exchange *exchange)
{
    if (exchange->socket >= 0)
        http_reader_done(&exchange->reader);
    fd_close(&exchange->socket);
}

/* Reads up to the next head, shows it if it is progress, and returns its status. */
static int next_head(Exchange *exchange)
{
    Reader unused;
    int event = 0;
    while ((event = http_reader_next(&exchange->reader, &unused)) != HTTP_EVENT_HEAD)
        if (event < 0)
            return event;
    const HttpHead *head = &exchange->reader.parser.head;
    const char *progress = head->status == 102 ? http_head_get(head, "Cordon-Progress") : NULL;
    if (progress)
        log_line("%s", progress);
    return (int)head->status;
}

static bool is_interim(int status)
{
    return status >= 100 && status < 200 && status != 101;
}

/* Returns the status of the final answer, or 100 if we @await_invitation and that comes first. */
static int await_answer(Exchange *exchange, bool await_invitation)
{
    int status = 0;
    do
        status = next_head(exchange);
    while (is_interim(status) && !(await_invitation && status == 100));
    return status;
}

static int read_refusal(Exchange *exchange, Error *err)
{
    static const struct {
        const char *code;
        int error;
    } meanings[] = {
        {"invalid_request", -EINVAL}, {"forbidden", -EPERM},  {"exceeds_ceiling", EXCEEDS_CEILING},
        {"quota_exceeded", -EDQUOT},  {"not_found", -ENOENT}, {"conflict", -EEXIST},
        {"not_supported", -ENOTSUP},  {"busy", -EBUSY},       {"no_space", -ENOSPC},
    };
    const unsigned status = exchange->reader.parser.head.status;
    AUTO(buffer_done) Buffer body = buffer_with_limit(MIB);
    (void)http_reader_body(&exchange->reader, &body);
    AUTO_JSON json_t *json = json_loads(buffer_text(&body), 0, NULL);
    const json_t *failure = json_object_get(json, "error");
    const char *message = json_text_or(failure, "message", NULL);
    if (!message)
        return error_set(err, -EIO, "the server answered with status %u, and not as cordond does", status);
    for (size_t i = 0; i < COUNT_OF(meanings); i++)
        if (text_equal(meanings[i].code, json_text_or(failure, "code", "")))
            return error_set(err, meanings[i].error, "%s", message);
    return error_set(err, -EIO, "%s", message);
}

static Buffer write_request(const Contact *contact, const ClientRequest *request)
{
    AUTO_FREE char *text = request->json ? json_dumps(request->json, JSON_COMPACT) : NULL;
    if (request->json && !text)
        memory_exhausted();
    const Reader body = text ? reader_of(text, strlen(text)) : request->bytes;
    Buffer out = buffer_with_limit(body.left + strlen(request->path) + 64 * KIB);
    buffer_reserve(&out, body.left + KIB);
    buffer_add_format(&out, "%s %s%s HTTP/1.1\r\n%sPrefer: progress\r\n%s%s", request->method,
                      contact->prefix, request->path, contact->fields, request->fields ?: "",
                      text ? "Content-Type: application/json\r\n" : "");
    if (request->source)
        buffer_add_text(&out, "Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n");
    else
        buffer_add_format(&out, "Content-Length: %zu\r\n\r\n", body.left);
    if (body.left > 0)
        buffer_add(&out, body.next, body.left);
    if (text)
        explicit_bzero(text, body.left);
    return out;
}

/* Returns a status, as await_answer() does. */
static int send_head(const Contact *contact, const ClientRequest *request, Exchange *exchange, Error *err)
{
    AUTO(buffer_wipe) Buffer out = write_request(contact, request);
    /* On a Unix socket, a reset means that the request was never read: the server was leaving, or killed. */
    int r = -ECONNRESET;
    for (int tries = contact->home ? TRIES : 1; r == -ECONNRESET && tries > 0; tries--) {
        exchange_done(exchange);
        int socket = contact_connect(contact, err);
        if (socket < 0)
            return -EIO;
        exchange->socket = socket;
        http_reader_init(&exchange->reader, socket, HTTP_RESPONSE);
        if (request->connected && (r = request->connected(request->watcher, socket)) < 0)
            return error_errno(err, r, "send the request");
        /* A server that stops reading may still have answered. */
        bool sent = fd_write_all(socket, buffer_data(&out), buffer_length(&out)) == 0;
        r = await_answer(exchange, request->source != NULL);
        if (r < 0 && !sent)
            r = -ECONNRESET;
    }
    return r < 0 ? contact_blame(contact, err) : r;
}

/* Returns the status of the final answer, which may come before all is sent. */
static int send_source(const Contact *contact, const ClientRequest *request, Exchange *exchange, Error *err)
{
    AUTO_FREE uint8_t *piece = memory_new(PIECE_SIZE, 1);
    AUTO(buffer_done) Buffer framed = buffer_with_limit(PIECE_SIZE + 64);
    int status = 100;
    for (ssize_t got = 1; got > 0 && is_interim(status); buffer_clear(&framed)) {
        got = request->source(request->context, piece, PIECE_SIZE, err);
        if (got < 0)
            return (int)got;
        if (got > 0)
            http_write_chunk(&framed, reader_of(piece, (size_t)got));
        else
            http_write_last_chunk(&framed, NULL);
        if (fd_write_all(exchange->socket, buffer_data(&framed), buffer_length(&framed)) < 0)
            break;
        if (fd_wait(exchange->socket, POLLIN, 0) > 0)
            status = next_head(exchange);
    }
    if (is_interim(status))
        status = await_answer(exchange, false);
    return status < 0 ? contact_blame(contact, err) : status;
}

/*
 * The API is the same in both but for what one has added, so we carry on. A home's server is stale after an
 * upgrade, which its user can mend. Another's is worth a word only where it may be why we were refused.
 */
static void mention_other_version(const Client *client, const HttpHead *answer)
{
    static atomic_flag has_mentioned = ATOMIC_FLAG_INIT;
    const char *version = http_head_get(answer, "Cordon-Version") ?: CORDON_VERSION;
    const bool may_matter =
        !client_is_remote(client) || answer->status == 400 || answer->status == 404 || answer->status == 405;
    if (text_equal(version, CORDON_VERSION) || !may_matter || atomic_flag_test_and_set(&has_mentioned))
        return;
    if (client_is_remote(client))
        log_line("this is Cordon " CORDON_VERSION ", and the server is %.32s", version);
    else
        log_line("this is Cordon " CORDON_VERSION ", and the server is %.32s: restart cordon serve, or end "
                 "the process that %s/" SERVER_PID_FILE " names",
                 version, client->contact.home);
}

/* Goes as far as the head of an answer that is no refusal. */
static int exchange_start(const Client *client, const ClientRequest *request, Exchange *exchange, Error *err)
{
    int status = send_head(&client->contact, request, exchange, err);
    if (status == 100 && request->source)
        status = send_source(&client->contact, request, exchange, err);
    if (status > 0)
        mention_other_version(client, &exchange->reader.parser.head);
    return status >= 300 ? read_refusal(exchange, err) : MIN(status, 0);
}

static int read_answer(Exchange *exchange, ClientSink sink, void *context, Error *err)
{
    Reader data;
    int r = 0;
    while ((r = http_reader_next(&exchange->reader, &data)) == HTTP_EVENT_DATA)
        if (sink && (r = sink(context, data, err)) < 0)
            return r;
    return r < 0 ? error_set(err, -EIO, "cordond's answer was cut short") : 0;
}

static int add_to_buffer(void *buffer, Reader data, Error *err)
{
    int r = buffer_add(buffer, data.next, data.left);
    return r < 0 ? error_errno(err, r, "read cordond's answer") : 0;
}

int client_request(Client *client, const ClientRequest *request, Error *err)
{
    AUTO(exchange_done) Exchange exchange = {.socket = -1};
    int r = exchange_start(client, request, &exchange, err);
    if (r < 0)
        return r;
    if (request->ret_head)
        *request->ret_head = TAKE(exchange.reader.parser.head);
    if (!request->ret_json)
        return read_answer(&exchange, request->sink, request->context, err);

    AUTO(buffer_done) Buffer answer = buffer_with_limit(ANSWER_LIMIT);
    r = read_answer(&exchange, add_to_buffer, &answer, err);
    if (r < 0)
        return r;
    *request->ret_json = json_loads(buffer_text(&answer), 0, NULL);
    return *request->ret_json ? 0 : error_set(err, -EBADMSG, "cordond's answer is not JSON");
}

int client_call(Client *client, const char *method, const char *path, const json_t *body, json_t **ret,
                Error *err)
{
    return client_request(client, &(ClientRequest){method, path, .json = body, .ret_json = ret}, err);
}

int client_call_raw(Client *client, const char *method, const char *path, const Buffer *body, Buffer *answer,
                    Error *err)
{
    const ClientRequest request = {method, path, .bytes = body ? buffer_reader(body) : (Reader){0},
                                   .sink = answer ? add_to_buffer : NULL, .context = answer};
    return client_request(client, &request, err);
}

int client_list(Client *client, const char *path, const char *member, json_t **ret, Error *err)
{
    AUTO_JSON json_t *items = json_array();
    AUTO_FREE char *next = text_copy(path);
    while (next) {
        AUTO_JSON json_t *page = NULL;
        int r = client_call(client, "GET", next, NULL, &page, err);
        if (r < 0)
            return r;
        if (json_array_extend(items, json_object_get(page, member)) < 0)
            return error_set(err, -EBADMSG, "cordond's answer has no list of %s", member);
        AUTO_FREE char *cursor = client_escape(json_text_or(page, "next", ""));
        free(next);
        next = cursor[0] ? text_format("%s%ccursor=%s", path, strchr(path, '?') ? '&' : '?', cursor) : NULL;
    }
    *ret = TAKE(items);
    return 0;
}

static ssize_t read_from_fd(void *fd, void *bytes, size_t size, Error *err)
{
    ssize_t got = fd_read(*(int *)fd, bytes, size);
    return got < 0 ? error_errno(err, (int)got, "read") : got;
}

int client_upload(Client *client, const char *method, const char *path, int input, json_t **ret, Error *err)
{
    const ClientRequest request = {method, path, .source = read_from_fd, .ret_json = ret, .context = &input};
    return client_request(client, &request, err);
}

static int write_to_fd(void *fd, Reader data, Error *err)
{
    int r = fd_write_all(*(int *)fd, data.next, data.left);
    return r < 0 ? error_errno(err, r, "write") : 0;
}

int client_download(Client *client, const char *path, int output, Error *err)
{
    return client_request(client, &(ClientRequest){"GET", path, .sink = write_to_fd, .context = &output},
                          err);
}

int client_upgrade(Client *client, const char *method, const char *path, const char *protocol,
                   const json_t *body, ClientStream *ret, Error *err)
{
    AUTO_FREE char *fields = text_format("Connection: upgrade\r\nUpgrade: %s\r\n", protocol);
    AUTO(exchange_done) Exchange exchange = {.socket = -1};
    int r = exchange_start(client, &(ClientRequest){method, path, fields, .json = body}, &exchange, err);
    if (r < 0)
        return r;
    HttpReader *reader = &exchange.reader;
    if (reader->parser.head.status != 101)
        return error_set(err, -EBADMSG, "cordond did not switch to a stream");

    buffer_consume(&reader->input, reader->used);
    ret->received = TAKE(reader->input);
    ret->head = TAKE(reader->parser.head);
    http_reader_done(reader);
    ret->socket = fd_take(&exchange.socket);
    return 0;
}

void client_stream_done(ClientStream *stream)
{
    fd_close(&stream->socket);
    buffer_done(&stream->received);
    http_head_done(&stream->head);
}

int client_open_stream(Client *client, const char *sandbox, const json_t *command, CommandStream *ret,
                       Error *err)
{
    AUTO_FREE char *path = client_sandbox_path(sandbox, "/commands");
    AUTO(client_stream_done) ClientStream stream = CLIENT_STREAM_EMPTY;
    int r = client_upgrade(client, "POST", path, "cordon-stream", command, &stream, err);
    if (r < 0)
        return r;
    AUTO_FREE char *id = client_escape(http_head_get(&stream.head, "Cordon-Command") ?: "");
    ret->path = text_format("%s/%s", path, id);
    ret->received = TAKE(stream.received);
    ret->received.limit = 2 * (RECORD_HEADER_SIZE + RECORD_OUTPUT_LIMIT);
    ret->socket = fd_take(&stream.socket);
    return 0;
}

void command_stream_done(CommandStream *stream)
{
    fd_close(&stream->socket);
    buffer_done(&stream->received);
    free(TAKE(stream->path));
}

char *client_escape(const char *text)
{
    AUTO(buffer_done) Buffer escaped = buffer_with_limit(3 * strlen(text) + 1);
    for (const uint8_t *next = (const uint8_t *)text; *next; next++)
        if (ascii_is_alphanumeric(*next) || strchr("-_.", *next))
            buffer_add_u8(&escaped, *next);
        else
            buffer_add_format(&escaped, "%%%02X", *next);
    return text_copy(buffer_text(&escaped));
}

char *client_path(const char *collection, const char *name, const char *rest)
{
    AUTO_FREE char *escaped = client_escape(name);
    return text_format("/v1/%s/%s%s", collection, escaped, rest);
}

char *client_sandbox_path(const char *sandbox, const char *rest)
{
    return client_path("sandboxes", sandbox, rest);
}

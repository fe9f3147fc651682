#include "gateway/echo.h"

#include <llhttp.h>
#include <strings.h>

#include "base/budget.h"
#include "base/memory.h"
#include "base/text.h"
#include "gateway/encoding.h"
#include "gateway/fields.h"
#include "gateway/inflater.h"

enum { SLICE = 16 << 10, QUEUE_LIMIT = 16 << 20, SCRUBBED_LIMIT = 256 << 10, GRPC_PREFIX = 5 };
/* What a message's first byte may say: that it is compressed, and in gRPC-Web that it is the trailers. */
enum { GRPC_FLAGS = 0x01 | 0x80 };

/* Where a gRPC stream is. A peer may wait for an answer to a message, so none is held back past its end. */
typedef struct Messages {
    size_t prefix_seen;
    uint32_t left;
} Messages;

struct Echo {
    Loop *loop;
    Side *guest;
    EchoRules rules;
    EchoHooks hooks;
    Task task;
    Buffer queue;       /* as the server sent it */
    Inflater *inflater; /* NULL unless the body is compressed */
    bool is_grpc;
    Messages messages;
    bool has_end;
    HttpHead trailers; /* as the server sent them */
    const char *failure;
    size_t charged;
};

static void charge(Echo *echo)
{
    const Scrubber *scrubber = &echo->rules.scrubber;
    budget_charge(&echo->charged, echo->queue.capacity + echo->trailers.text.capacity + scrubber->size +
                                      scrubber->held.capacity + (echo->inflater ? INFLATER_SIZE : 0));
}

Echo *echo_new(Loop *loop, Side *guest, EchoRules *rules, const EchoHooks *hooks)
{
    Echo *echo = NEW(Echo);
    echo->loop = loop;
    echo->guest = guest;
    echo->rules = TAKE(*rules);
    echo->hooks = *hooks;
    echo->queue = buffer_with_limit(QUEUE_LIMIT);
    charge(echo);
    return echo;
}

void echo_free(Echo *echo)
{
    if (!echo)
        return;
    task_cancel(&echo->task);
    scrubber_done(&echo->rules.scrubber);
    buffer_wipe(&echo->queue);
    inflater_free(echo->inflater);
    fields_wipe(&echo->trailers);
    budget_charge(&echo->charged, 0);
    free(echo);
}

static bool is_left_out(const Echo *echo, const HttpField *field)
{
    if (field->kind > HTTP_FIELD_METHOD_OVERRIDE)
        return true;
    if (echo->rules.drops_cookies && strcasecmp(field->name, "set-cookie") == 0)
        return true;
    static const char *const of_the_coding[] = {"content-encoding", "content-md5", "content-digest",
                                                "repr-digest", "digest"};
    for (size_t i = 0; echo->inflater && i < COUNT_OF(of_the_coding); i++)
        if (strcasecmp(field->name, of_the_coding[i]) == 0)
            return true;
    return false;
}

/* Fails if placeholders make it too large. */
static int scrub_head(Echo *echo, HttpHead *head)
{
    Scrubber *scrubber = &echo->rules.scrubber;
    scrubber->keeps_length = false;
    AUTO(buffer_done) Buffer word = buffer_with_limit(HTTP_HEAD_LIMIT);
    scrubber_feed(scrubber, reader_of_text(http_head_subject(head)), true, &word);
    HttpHead clean = fields_begin(head, buffer_reader(&word), buffer_length(&head->text));

    HttpField field;
    for (size_t cursor = 0; http_head_next(head, &cursor, &field);) {
        buffer_clear(&word);
        scrubber_feed(scrubber, reader_of_text(field.name), true, &word);
        /* A replacement need not be a valid name. */
        if (is_left_out(echo, &field) || !reader_equals(buffer_reader(&word), field.name))
            continue;
        fields_open(&clean, field.kind, field.name);
        scrubber_feed(scrubber, reader_of_text(field.value), true, &clean.text);
        fields_close(&clean);
    }
    fields_wipe(head);
    *head = clean;
    return buffer_status(&head->text);
}

static void pass_on(Echo *echo, Reader plain)
{
    AUTO(buffer_done) Buffer clean = buffer_with_limit(SCRUBBED_LIMIT);
    Messages *messages = &echo->messages;
    while (echo->is_grpc && plain.left > 0) {
        if (messages->prefix_seen < GRPC_PREFIX) {
            /* A flag, which is shifted out again, and four bytes of length. */
            const uint8_t byte = reader_u8(&plain);
            /* The prefix is not searched, so other text must not be able to pass for one. */
            if (messages->prefix_seen == 0 && (byte & ~GRPC_FLAGS) != 0) {
                echo->failure = "the response's Content-Type is gRPC's, and its body is not";
                return;
            }
            messages->left = messages->left << 8 | byte;
            messages->prefix_seen++;
            buffer_add_u8(&clean, byte);
        } else {
            const Reader part = reader_part(&plain, MIN(plain.left, messages->left));
            messages->left -= (uint32_t)part.left;
            scrubber_feed(&echo->rules.scrubber, part, messages->left == 0, &clean);
        }
        if (messages->prefix_seen == GRPC_PREFIX && messages->left == 0)
            messages->prefix_seen = 0;
    }
    if (plain.left > 0)
        scrubber_feed(&echo->rules.scrubber, plain, false, &clean);

    if (buffer_status(&clean) < 0)
        echo->failure = "the response repeats a secret too often";
    else if (buffer_length(&clean) > 0)
        echo->guest->operations->send_data(echo->guest, buffer_reader(&clean));
}

/* Returns whether there was anything to pass on. */
static bool pass_slice(Echo *echo)
{
    uint8_t inflated[SLICE];
    Reader queued = buffer_reader(&echo->queue);
    Reader plain = reader_of(inflated, 0);
    if (echo->inflater) {
        const ssize_t got = inflater_read(echo->inflater, &queued, inflated, sizeof inflated);
        if (got < 0)
            echo->failure = "the response's compressed body is damaged";
        else
            plain.left = (size_t)got;
    } else {
        plain = reader_part(&queued, MIN(queued.left, SLICE));
    }
    pass_on(echo, plain);
    if (echo->inflater)
        explicit_bzero(inflated, sizeof inflated);
    buffer_consume(&echo->queue, buffer_length(&echo->queue) - queued.left);
    return plain.left > 0;
}

static void finish(Echo *echo)
{
    AUTO(buffer_done) Buffer rest = buffer_with_limit(SCRUBBED_LIMIT);
    scrubber_feed(&echo->rules.scrubber, reader_of("", 0), true, &rest);
    if (echo->inflater && !inflater_is_whole(echo->inflater)) {
        echo->failure = "the response's compressed body ends early";
    } else if (buffer_status(&rest) < 0 || scrub_head(echo, &echo->trailers) < 0) {
        echo->failure = "the response repeats a secret too often";
    } else {
        if (buffer_length(&rest) > 0)
            echo->guest->operations->send_data(echo->guest, buffer_reader(&rest));
        echo->guest->operations->send_end(echo->guest, &echo->trailers);
    }
}

static void pump(void *context)
{
    Echo *echo = context;
    bool more = true;
    while (more && !echo->failure && echo->guest->operations->backlog(echo->guest) < budget_read_size())
        more = pass_slice(echo);
    if (buffer_length(&echo->queue) == 0)
        buffer_wipe(&echo->queue);
    charge(echo);
    if (!more && !echo->failure && echo->has_end)
        finish(echo);

    if (echo->failure)
        echo->hooks.failed(echo->hooks.context, echo->failure);
    else if (!more && echo->has_end)
        echo->hooks.ended(echo->hooks.context);
    else if (echo_has_room(echo))
        echo->hooks.has_room(echo->hooks.context);
}

void echo_resume(Echo *echo)
{
    task_schedule(&echo->task, echo->loop, pump, echo);
}

/* Decides how the body is read, and returns whether its length must stay as it is. */
static bool plan_body(Echo *echo, const HttpHead *response)
{
    if (echo->rules.serves_objects && response->status < HTTP_STATUS_MULTIPLE_CHOICES)
        return true;

    const bool is_part = response->status == HTTP_STATUS_PARTIAL_CONTENT;
    const char *coding = NULL;
    const size_t codings = fields_find(response, "content-encoding", &coding);
    if (codings > 1 || (coding[0] != '\0' && strcasecmp(coding, "identity") != 0)) {
        if (codings == 1 && !is_part && inflater_reads(reader_of_text(coding)))
            echo->inflater = inflater_new();
        else
            echo->failure = "the response has a Content-Encoding that cannot be searched for secrets";
    }
    const char *type = NULL;
    fields_find(response, "content-type", &type);
    echo->is_grpc = text_after(type, "application/grpc") && !text_after(type, "application/grpc-web-text");
    return is_part || echo->is_grpc;
}

bool echo_head(Echo *echo, HttpHead *response)
{
    const bool has_body = response->body != HTTP_BODY_NONE;
    const bool keeps_length = has_body && plan_body(echo, response);
    if (scrub_head(echo, response) < 0)
        echo->failure = "the response repeats a secret too often";
    echo->rules.scrubber.keeps_length = keeps_length;
    if (has_body && (!keeps_length || echo->inflater)) {
        response->body = HTTP_BODY_STREAMED;
        response->has_length = false;
    }
    /* Ahead of the guest's turn, so that a body that came with the head leaves in the same write. */
    echo_resume(echo);
    return !echo->failure;
}

void echo_data(Echo *echo, Reader data)
{
    if (buffer_add(&echo->queue, data.next, data.left) < 0)
        echo->failure = BUDGET_OVERRUN_TEXT;
    charge(echo);
    echo_resume(echo);
}

void echo_end(Echo *echo, const HttpHead *trailers)
{
    HttpField field;
    echo->trailers.text = buffer_with_limit(HTTP_HEAD_LIMIT);
    for (size_t cursor = 0; trailers && http_head_next(trailers, &cursor, &field);)
        fields_add(&echo->trailers, field.kind, field.name, reader_of_text(field.value));
    echo->has_end = true;
    echo_resume(echo);
}

bool echo_has_room(const Echo *echo)
{
    return !echo->failure && buffer_length(&echo->queue) == 0;
}

bool echo_has_all(const Echo *echo)
{
    return echo->has_end || echo->failure;
}

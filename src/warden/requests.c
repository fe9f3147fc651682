/* cordond's questions, one at a time and in order, and the streams that wait for the guest. */
#include "base/memory.h"
#include "warden/request_steps.h"

enum { QUEUE_LIMIT = 512 };

typedef struct Queued {
    ListNode node;
    Message message;
} Queued;

void request_finish_with(Warden *warden, int r, Reader body)
{
    Requests *requests = &warden->requests;
    if (warden->server)
        answer_send(warden->server, &(Answer){requests->serial, r, body});
    message_done(&requests->current);
    requests->busy = false;
    requests_advance(warden);
}

void request_finish(Warden *warden, int r, const Error *err)
{
    request_finish_with(warden, r, r < 0 ? reader_of(err->message, strlen(err->message)) : NO_DETAILS);
}

static void on_errand(void *context, UNUSED uint32_t events)
{
    Warden *warden = context;
    Requests *requests = &warden->requests;
    watch_stop(&requests->errand_watch);
    Error err = {0};
    int r = errand_finish(&requests->errand, &requests->usage, sizeof requests->usage, &err);
    requests->after_errand(warden, r, &err);
}

void request_run_errand(Warden *warden, ErrandFunction function, void (*then)(Warden *, int, const Error *))
{
    Requests *requests = &warden->requests;
    Error err = {0};
    requests->after_errand = then;
    int r = errand_start(function, warden, &requests->usage, sizeof requests->usage, &requests->errand, &err);
    if (r < 0)
        then(warden, r, &err);
    else if (watch_start(&requests->errand_watch, warden->loop, requests->errand.done, EPOLLIN, on_errand,
                         warden) < 0)
        on_errand(warden, 0);
}

static void serve_unknown(Warden *warden, UNUSED Reader details)
{
    const Error err = {"cordond asked something that the sandbox's warden does not know"};
    request_finish(warden, -ENOSYS, &err);
}

static Message take_first(List *list)
{
    AUTO_FREE Queued *queued = CONTAINER_OF(list_pop(list), Queued, node);
    return queued->message;
}

static bool takes_streams(const Warden *warden)
{
    return warden->ready && !warden->paused && !warden->held && !warden->settings.guest_is_behind;
}

static void pass_stream(const Warden *warden, Message *stream)
{
    if (breaker_add(warden->breaker, stream->fd, WIRE_CLIENT) < 0)
        return;
    mailbox_send(warden->gateway.mailbox, MESSAGE_STREAM, buffer_reader(&stream->payload),
                 fd_take(&stream->fd));
}

static void serve_next(void *context)
{
    static void (*const servers[])(Warden *, Reader) = {
        [MESSAGE_STOP] = serve_stop,           [MESSAGE_PAUSE] = serve_pause,
        [MESSAGE_CONTINUE] = serve_continue,   [MESSAGE_SAVE] = serve_save,
        [MESSAGE_CONFIGURE] = serve_configure, [MESSAGE_USAGE] = serve_usage,
        [MESSAGE_IN_FORCE] = serve_in_force,   [MESSAGE_FREEZE] = serve_freeze,
    };
    Warden *warden = context;
    Requests *requests = &warden->requests;
    while (requests->streams.first && takes_streams(warden)) {
        AUTO(message_done) Message stream = take_first(&requests->streams);
        pass_stream(warden, &stream);
    }
    if (!warden->ready || requests->busy || !requests->waiting.first)
        return;

    requests->busy = true;
    requests->current = take_first(&requests->waiting);
    Reader details = buffer_reader(&requests->current.payload);
    requests->serial = reader_u64(&details);
    const MessageType type = requests->current.type;
    requests->insists = type == MESSAGE_FREEZE;
    (type < COUNT_OF(servers) && servers[type] ? servers[type] : serve_unknown)(warden, details);
}

void requests_advance(Warden *warden)
{
    task_schedule(&warden->requests.next, warden->loop, serve_next, warden);
}

int requests_add(Warden *warden, Message *message)
{
    const bool is_stream = message->type == MESSAGE_STREAM;
    List *list = is_stream ? &warden->requests.streams : &warden->requests.waiting;
    if (is_stream && !list->first && takes_streams(warden)) {
        pass_stream(warden, message);
        return 0;
    }
    /* A client that is turned away sees its connection closed. */
    if (is_stream && breaker_has(warden->breaker, BAR_QUARANTINE))
        return 0;
    if (list->count == QUEUE_LIMIT)
        return is_stream ? 0 : -ENOBUFS;
    Queued *queued = NEW(Queued);
    queued->message = *message;
    *message = MESSAGE_EMPTY;
    list_append(list, &queued->node);
    requests_advance(warden);
    return 0;
}

static void drop_all(List *list)
{
    while (list->first) {
        Message message = take_first(list);
        message_done(&message);
    }
}

void requests_drop_streams(Requests *requests)
{
    drop_all(&requests->streams);
}

void requests_done(Requests *requests)
{
    task_cancel(&requests->next);
    watch_stop(&requests->errand_watch);
    errand_cancel(&requests->errand);
    message_done(&requests->current);
    drop_all(&requests->waiting);
    drop_all(&requests->streams);
}

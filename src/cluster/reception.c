#include "cluster/reception.h"

#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "base/unix_socket.h"
#include "cluster/wire.h"
#include "core/cluster/cluster.h"
#include "core/state.h"
#include "e2b/e2b.h"

#define REQUEST_PATIENCE_S 60

typedef struct Reception {
    Core *core;
    Peer *peer;
    Wire wire;
    bool is_foreign; /* the API server is of another version, so each visit is declined unread */

    /* Of the visit. */
    Voucher voucher;
    const char *sandbox;
    bool is_adapted, keeps;
} Reception;

static const Adapter *adapter;

void reception_start(const Adapter *workers)
{
    adapter = workers;
}

static int receive_json(Wire *wire, FrameType type, json_t **ret, Error *err)
{
    Frame frame;
    const int r = wire_receive(wire, &frame, &(Vigil){0}, err);
    if (r < 0)
        return r;
    *ret =
        frame.type == type ? json_loadb((const char *)frame.payload.next, frame.payload.left, 0, NULL) : NULL;
    return *ret ? 0 : error_set(err, -EBADMSG, "it spoke out of turn");
}

static int greet(Reception *reception, Error *err)
{
    AUTO_JSON json_t *hello = NULL;
    const int r = receive_json(&reception->wire, FRAME_HELLO, &hello, err);
    if (r < 0)
        return r;
    reception->is_foreign = !text_equal(json_text_or(hello, "version", ""), peer_protocol);
    return 0;
}

/* It never waits for what the sandbox is doing, which a quarantine must not. */
static bool has_sandbox(Core *core, const char *id)
{
    AUTO(sandbox_unref_pointer) Sandbox *sandbox = core_look_up(core, NULL, id);
    return sandbox != NULL;
}

static bool has_moved(const Voucher *voucher)
{
    const Reception *reception = CONTAINER_OF(voucher, Reception, voucher);
    AUTO_JSON json_t *row = NULL;
    Error ignored = {0};
    return reception->sandbox && !has_sandbox(reception->core, reception->sandbox) &&
           store_find_sandbox(core_store(reception->core), NULL, reception->sandbox, &row, &ignored) !=
               -ENOENT &&
           json_integer_value(json_object_get(row, "desired")) != DESIRED_DELETED;
}

static void read_word(Reception *reception, const json_t *word)
{
    const json_t *caller = json_object_get(word, "caller");
    Voucher *voucher = &reception->voucher;
    *voucher = (Voucher){
        .by = json_text_or(caller, "by", NULL),
        .holder.role = (Role)json_integer_value(json_object_get(caller, "role")),
        .fields = json_text_or(word, "fields", NULL),
        .closes = json_is_true(json_object_get(word, "closes")),
        .has_moved = has_moved,
    };
    text_print(voucher->holder.tenant, sizeof voucher->holder.tenant, "%s",
               json_text_or(caller, "tenant", ""));
    text_print(voucher->holder.id, sizeof voucher->holder.id, "%s", json_text_or(caller, "key", ""));
    reception->sandbox = json_text_or(word, "sandbox", NULL);
    reception->is_adapted = json_is_true(json_object_get(word, "adapted"));
    reception->keeps = false;
}

static int consider(const Reception *reception, Error *err)
{
    const int r = cluster_check_lease(err);
    if (r == 0 && reception->sandbox && !has_sandbox(reception->core, reception->sandbox))
        return error_set(err, -EHOSTDOWN, "the sandbox %.64s is being moved", reception->sandbox);
    return r;
}

static void *answer(void *context)
{
    Reception *reception = context;
    Peer *peer = reception->peer;
    (void)setsockopt(peer->socket, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = REQUEST_PATIENCE_S},
                     sizeof(struct timeval));
    reception->keeps = api_serve_one(reception->core, reception->is_adapted ? adapter : NULL, peer);
    fd_close(&peer->socket);
    return NULL;
}

/* The visit goes on for as long as anyone has the plain socket, which may be a gateway. */
static int host_visit(Reception *reception, Error *err)
{
    Peer *peer = reception->peer;
    AUTO_CLOSE int plain = -1;
    pthread_t thread = {0};
    int r = unix_pair(SOCK_STREAM, &peer->socket, &plain, err);
    if (r == 0 && pthread_create(&thread, NULL, answer, reception) != 0)
        r = error_set(err, -EBUSY, "there is no thread to spare");
    if (r < 0) {
        fd_close(&peer->socket);
        return r;
    }
    r = wire_send(&reception->wire, FRAME_ACCEPT, (Reader){0}, &(Vigil){0}, err);
    if (r == 0)
        r = wire_carry(&reception->wire, &(Terminal){.socket = plain}, &(Vigil){0}, err);
    fd_close(&plain);
    pthread_join(thread, NULL);
    if (r == 0)
        r = wire_close(&reception->wire, reception->keeps, &(Vigil){0}, err);
    peer->carry(peer, "");
    return r;
}

static int decline_foreign(Reception *reception, Error *err)
{
    static const char why[] =
        "it and the API server are of different versions of Cordon: give every node the same";
    Frame unread;
    return wire_receive(&reception->wire, &unread, &(Vigil){0}, err)
               ?: wire_send(&reception->wire, FRAME_DECLINE, reader_of(why, strlen(why)), &(Vigil){0}, err);
}

static int serve_next(Reception *reception, Error *err)
{
    if (reception->is_foreign)
        return decline_foreign(reception, err);
    Peer *peer = reception->peer;
    AUTO_JSON json_t *word = NULL;
    const int r = receive_json(&reception->wire, FRAME_OPEN, &word, err);
    if (r < 0)
        return r;
    /* The first of these fails if the server has begun to end meanwhile. */
    if (!peer->enter(peer, PHASE_IDLE) || !peer->enter(peer, PHASE_WORKING))
        return -ESHUTDOWN;
    read_word(reception, word);
    Error why = {0};
    if (consider(reception, &why) < 0)
        return wire_send(&reception->wire, FRAME_DECLINE, reader_of(why.message, strlen(why.message)),
                         &(Vigil){0}, err);
    return host_visit(reception, err);
}

void reception_serve(Core *core, Peer *peer)
{
    Reception reception = {.core = core, .peer = peer};
    const int socket = peer->socket;
    peer->socket = -1;
    peer->voucher = &reception.voucher;
    Error err = {0};
    if (wire_open(&reception.wire, socket, &(Vigil){0}, &err) == 0 && peer->enter(peer, PHASE_WORKING)) {
        const int r = greet(&reception, &err);
        if (r < 0)
            log_line("an API server is refused: %s", err.message);
        while (r == 0 && peer->enter(peer, PHASE_IDLE) && serve_next(&reception, &err) == 0)
            continue;
    }
    peer->voucher = NULL;
    wire_done(&reception.wire);
}

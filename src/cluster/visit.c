#include "cluster/visit.h"

#include <netdb.h>

#include "base/fd.h"
#include "base/list.h"
#include "base/loop.h"
#include "base/memory.h"
#include "base/thread.h"

enum {
    DIAL_PATIENCE_MS = 3000,
    CLOSE_PATIENCE_MS = 2000,
    SPARE_LIMIT = 256,
    /* No visit begins on a wire whose certificates may have expired. */
    WIRE_LIFETIME_MS = 30 * 60 * 1000,
};

struct Visit {
    ListNode node;
    Worker worker;
    int socket;
    Wire wire;
    uint64_t dialed;
    bool is_sound; /* its wire is between two visits */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static List spares; /* the longest unused first */
static char *hello;

static char *text_of(const json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT);
    if (!text)
        memory_exhausted();
    return text;
}

void visits_start(void)
{
    AUTO_JSON json_t *json = json_pack("{s:s}", "version", peer_protocol);
    hello = text_of(json);
}

json_t *visit_word(const Call *call)
{
    const Caller *caller = &call->caller;
    json_t *word = json_pack("{s:b}", "adapted", call->failure_shape != NULL);
    if (caller->by[0])
        json_object_set_new(word, "caller",
                            json_pack("{s:s,s:i,s:s,s:s}", "tenant", caller->tenant, "role",
                                      (int)caller->role, "key", call->key_id, "by", caller->by));
    return word;
}

static void discard(Visit *visit)
{
    wire_done(&visit->wire);
    /* A reset is noticed at once, even by a worker that is not reading. */
    (void)setsockopt(visit->socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    fd_close(&visit->socket);
    free(visit);
}

void visit_free(Visit *visit)
{
    if (!visit->is_sound) {
        discard(visit);
        return;
    }
    HOLD(&lock);
    list_append(&spares, &visit->node);
    if (spares.count > SPARE_LIMIT)
        discard(CONTAINER_OF(list_pop(&spares), Visit, node));
}

static Visit *take_spare(const Worker *worker)
{
    const uint64_t now = clock_now_ms();
    Visit *found = NULL;
    HOLD(&lock);
    LIST_FOR_EACH (node, &spares) {
        Visit *spare = CONTAINER_OF(node, Visit, node);
        if (now >= spare->dialed + WIRE_LIFETIME_MS) {
            list_remove(node);
            discard(spare);
        } else if (text_equal(spare->worker.name, worker->name) &&
                   text_equal(spare->worker.address, worker->address)) {
            found = spare;
        }
    }
    if (found) {
        list_remove(&found->node);
        found->is_sound = false;
    }
    return found;
}

static int connect_to(const struct addrinfo *address)
{
    AUTO_CLOSE int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || (connect(fd, address->ai_addr, address->ai_addrlen) < 0 && errno != EINPROGRESS))
        return last_error();
    int failure = 0;
    const int r = fd_wait(fd, POLLOUT, DIAL_PATIENCE_MS);
    (void)getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    return r < 0 ? r : failure ? -failure : fd_take(&fd);
}

DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo)

static int connect_by_name(const char *address, Error *err)
{
    Host host;
    uint16_t port = 0;
    int r = host_parse_authority(address, strlen(address), &host, &port, err);
    if (r < 0)
        return r;
    AUTO_FREE char *service = text_format("%u", port);
    AUTO(freeaddrinfo_pointer) struct addrinfo *found = NULL;
    r = getaddrinfo(host.text, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (r != 0)
        return error_set(err, -EHOSTDOWN, "look up its address: %s", gai_strerror(r));
    r = -EHOSTDOWN;
    for (const struct addrinfo *next = found; next && r < 0; next = next->ai_next)
        r = connect_to(next);
    return r < 0 ? error_errno(err, r, "connect") : r;
}

static int dial(const Worker *worker, Visit **ret, Error *err)
{
    const int socket = connect_by_name(worker->address, err);
    if (socket < 0)
        return socket;
    AUTO(visit_free_pointer) Visit *visit = NEW(Visit);
    *visit = (Visit){.worker = *worker, .socket = socket, .dialed = clock_now_ms()};
    const Vigil vigil = {clock_now_ms() + cluster_settings()->lease_ms, worker->name};
    int r = wire_open(&visit->wire, socket, &vigil, err);
    if (r == 0)
        r = wire_send(&visit->wire, FRAME_HELLO, reader_of(hello, strlen(hello)), &vigil, err);
    if (r == 0)
        *ret = TAKE(visit);
    return r;
}

/* Fails with -EAGAIN if the worker declines. */
static int knock(Visit *visit, const char *word, bool takes_long, Error *err)
{
    const Vigil vigil = {takes_long ? 0 : clock_now_ms() + cluster_settings()->lease_ms, visit->worker.name};
    Frame answer = {0};
    int r = wire_send(&visit->wire, FRAME_OPEN, reader_of(word, strlen(word)), &vigil, err);
    if (r == 0)
        r = wire_receive(&visit->wire, &answer, &vigil, err);
    if (r < 0 || answer.type == FRAME_ACCEPT)
        return r;
    visit->is_sound = answer.type == FRAME_DECLINE;
    return error_set(err, -EAGAIN, "%.*s", (int)MIN(answer.payload.left, 256), answer.payload.next);
}

int visit_begin(const Worker *worker, const json_t *word, Visit **ret, Error *err)
{
    AUTO_FREE char *text = text_of(word);
    for (;;) {
        AUTO(visit_free_pointer) Visit *visit = take_spare(worker);
        const bool is_spare = visit != NULL;
        int r = is_spare ? 0 : dial(worker, &visit, err);
        if (r == 0)
            r = knock(visit, text, json_is_true(json_object_get(word, "takes_up")), err);
        if (r == 0) {
            *ret = TAKE(visit);
            return 0;
        }
        /* A spare may be from before the worker started again. */
        if (!is_spare || r != -ECONNRESET)
            return error_prefix(err, -EHOSTDOWN, "the worker %s is not available", worker->name);
    }
}

int visit_carry(Visit *visit, Terminal *terminal, Error *err)
{
    Vigil vigil = {.worker = visit->worker.name};
    if (wire_carry(&visit->wire, terminal, &vigil, err) < 0)
        return error_prefix(err, -EHOSTDOWN, "the worker %s was lost", visit->worker.name);
    const bool keeps = visit->wire.is_closed && visit->wire.keeps;
    Error ignored = {0};
    vigil.deadline = clock_now_ms() + CLOSE_PATIENCE_MS;
    visit->is_sound = wire_close(&visit->wire, false, &vigil, &ignored) == 0;
    return keeps;
}

/* The input's first byte chooses a request. The rest is what a guest writes to the channel after it. */
#include <fcntl.h>

#include "base/unix_socket.h"
#include "channel/opening.h"
#include "channel/request.h"
#include "gateway/bridge.h"
#include "target.h"

#define EXITS_ALLOWED 2

/* Sets of RecordType. */
enum {
    PLAIN = 1 << RECORD_STDOUT | 1 << RECORD_STDERR | 1 << RECORD_EXIT,
    STATES = 1 << RECORD_STATE,
    FULL = PLAIN | STATES | 1 << RECORD_GAP | 1 << RECORD_END,
};

typedef struct Request {
    RecordType type;
    unsigned answers; /* that its client may get */
    uint64_t command;
    unsigned flags;
} Request;

/* The seeds depend on the order. */
static const Request requests[] = {
    {RECORD_COMMAND, PLAIN, 0, 0},
    {RECORD_COMMAND, FULL, 1, 0},
    {RECORD_COMMAND, PLAIN, 1, COMMAND_BUILTIN},
    {RECORD_ATTACH, FULL, 1, ATTACH_OUTPUT | ATTACH_FOLLOW},
    {RECORD_ATTACH, FULL, 1, ATTACH_INPUT},
    {RECORD_CONTROL, FULL, 1, 0},
    {RECORD_LIST, FULL, 0, 0},
    {RECORD_LABELS, FULL, 0, 0},
    {RECORD_EXITS, STATES, 0, 0},
    {RECORD_SETUP, 0, 0, 0}, /* the gateway's own, whose success opens the reporter's stream */
};

typedef struct Accepted {
    Link *streams[MUX_STREAM_LIMIT];
    size_t count;
} Accepted;

static void echo(void *context)
{
    uint8_t bytes[3000];
    for (ssize_t got; (got = link_read(context, bytes, sizeof bytes)) > 0;)
        (void)link_write(context, bytes, (size_t)got);
}

static void on_stream(void *context, Link *stream, Reader opening)
{
    Accepted *accepted = context;
    Opening decoded;
    if (opening_decode(opening, &decoded) < 0) {
        link_close(stream, LINK_ABORT);
        return;
    }
    accepted->streams[accepted->count++] = stream;
    link_set_handler(stream, echo, stream);
}

static void on_ended(UNUSED void *context, UNUSED int error)
{
}

static Link *connect_pair(Loop *loop, int *ret_far)
{
    int near = -1;
    Link *link = NULL;
    if (unix_pair(SOCK_STREAM | SOCK_NONBLOCK, &near, ret_far, NULL) < 0 ||
        link_from_socket(loop, near, &link) < 0)
        abort();
    return link;
}

static void on_answer(void *count, const char *complaint)
{
    ++*(size_t *)count;
    REQUIRE(!complaint || complaint[0]);
}

static int encode(const Request *request, Buffer *out)
{
    const CommandRequest command = {
        .id = request->command,
        .flags = request->flags,
        .user = "",
        .directory = "",
        .arguments = {(char *[]){"file", "", "read", "/a", NULL}, 4},
    };
    switch (request->type) {
    case RECORD_COMMAND:
        return command_request_encode(&command, out);
    case RECORD_ATTACH:
        return attachment_encode(&(Attachment){.command = request->command, .flags = request->flags}, out);
    case RECORD_CONTROL:
        return control_encode(&(Control){.command = request->command, .action = CONTROL_SIGNAL}, out);
    default:
        return record_add(out, request->type, "", 0);
    }
}

/* Whatever the guest did, the client gets only what answers its request, and nothing after a status. */
static void check_client(int client, const Request *request)
{
    AUTO(buffer_done) Buffer received = buffer_with_limit(1 << 20);
    REQUIRE(buffer_read_all(&received, client) >= 0);
    size_t count = 0;
    for (Record record; buffer_length(&received) > 0; buffer_consume(&received, record.size), count++) {
        REQUIRE(record_peek(buffer_reader(&received), &record) == 0 &&
                (request->answers & 1U << record.type));
        if (record.type == RECORD_EXIT || record.type == RECORD_END)
            REQUIRE(record.size == buffer_length(&received));
        AUTO(command_state_done) CommandState state = {0};
        REQUIRE(record.type != RECORD_STATE || command_state_decode(record.payload, &state) == 0);
    }
    REQUIRE(request->type != RECORD_EXITS || count <= EXITS_ALLOWED);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(loop_free_pointer) Loop *loop = NULL;
    AUTO_CLOSE int guest = -1;
    AUTO_CLOSE int client = -1;
    if (size == 0 || size > 16384 || loop_new(&loop, NULL) < 0)
        return 0;
    static Accepted accepted;
    Bridges bridges = {
        .mux = mux_new(connect_pair(loop, &guest), MUX_HOST,
                       &(MuxHooks){on_stream, on_ended, &accepted, NULL, NULL}),
        .spool = spool_new(loop, open("/dev/null", O_WRONLY | O_CLOEXEC), "fuzz", NULL, NULL),
        .exits_allowed = EXITS_ALLOWED,
    };
    const Request *request = &requests[data[0] % COUNT_OF(requests)];
    const bool is_own = request->type == RECORD_SETUP;
    size_t answers = 0;
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(1024);
    REQUIRE(encode(request, &encoded) == 0);
    if (is_own)
        bridge_ask(&bridges, buffer_reader(&encoded), on_answer, &answers);
    else
        bridge_start(&bridges, buffer_reader(&encoded), connect_pair(loop, &client));

    /* In pieces, so that frames and records are split anywhere. */
    for (size_t at = 1, piece = 1 + size % 97; at < size; at += piece) {
        if (at / piece % 7 == 2)
            mux_hold(bridges.mux);
        else if (at / piece % 7 == 5)
            mux_release(bridges.mux, at);
        (void)send(guest, data + at, MIN(piece, size - at), MSG_NOSIGNAL);
        while (loop_turn(loop, 0) > 0)
            ;
    }

    bridges_done(&bridges);
    REQUIRE(answers == is_own && !bridges.reporter && bridges.exits_allowed <= COMMAND_KEPT_LIMIT);
    mux_free(bridges.mux);
    while (accepted.count > 0)
        link_close(accepted.streams[--accepted.count], LINK_ABORT);
    spool_free(bridges.spool);
    if (!is_own)
        check_client(client, request);
    return 0;
}

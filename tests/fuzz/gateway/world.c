#include "gateway/world.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <nghttp2/nghttp2.h>
#include <openssl/sha.h>
#define ZLIB_CONST
#include <zlib.h>

#include "base/budget.h"
#include "base/text.h"
#include "base/units.h"
#include "channel/addresses.h"
#include "gateway/hello.h"
#include "gateway/tls.h"
#include "http/parser.h"
#include "target.h"

enum { DNS_PORT = 53, DNS_ANSWER_LIMIT = 512 };

typedef struct World {
    const Scene *scene;
    Loop *loop;
    Egress *egress;
    IpAddress site;
    int client, server;
    bool dialling, switching;
    uint32_t dial_id, petition;
    bool server_heard;
    HttpParser seen;             /* of what the server gets */
    nghttp2_session *seen_in_h2; /* in its place, after that version's preface */
    Buffer from_client, from_server, to_client;
} World;

static void on_dial(void *context, const DialRequest *request)
{
    World *world = context;
    world->scene->check_dial(request);
    world->dialling = true;
    world->dial_id = request->id;
}

static void on_notice(UNUSED void *context, const char *text)
{
    for (; *text; text++)
        REQUIRE((uint8_t)*text >= ' ');
}

/* The warden must be able to read whatever a guest makes the gateway ask. */
static void on_petition(void *context, const Petition *petition)
{
    World *world = context;
    AUTO(buffer_done) Buffer message = buffer_with_limit(MIB);
    REQUIRE(petition_encode(petition, &message) == 0);
    REQUIRE(petition_decode(buffer_reader(&message), &(Petition){0}) == 0);
    world->petition = petition->number;
}

static void on_attendance(UNUSED void *context, const Attendance *attendance)
{
    REQUIRE(attendance->number != 0);
}

static void check_request(World *world, const HttpHead *head)
{
    const char *value = NULL;
    REQUIRE(http_head_find(head, HTTP_FIELD_HOST, &value) == 1);
    REQUIRE(http_head_find(head, HTTP_FIELD_DROPPED, &value) == 0);
    REQUIRE(http_head_find(head, HTTP_FIELD_UPGRADE, &value) == head->websocket);
    world->scene->check_head(head);
    world->switching = head->websocket;
}

static int check_field(UNUSED nghttp2_session *session, UNUSED const nghttp2_frame *frame,
                       const uint8_t *name, size_t name_length, const uint8_t *value,
                       UNUSED size_t value_length, UNUSED uint8_t flags, void *context)
{
    const World *world = context;
    HttpFieldKind kind = http_field_kind((const char *)name, name_length);
    REQUIRE(kind != HTTP_FIELD_HOST && kind != HTTP_FIELD_DROPPED);
    world->scene->check_field((const char *)name, (const char *)value);
    return 0;
}

static void listen_in_h2(World *world)
{
    nghttp2_session_callbacks *callbacks = NULL;
    REQUIRE(nghttp2_session_callbacks_new(&callbacks) == 0);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, check_field);
    REQUIRE(nghttp2_session_server_new(&world->seen_in_h2, callbacks, world) == 0);
    nghttp2_session_callbacks_del(callbacks);
}

/* Returns whether anything had arrived. */
static bool read_ends(World *world)
{
    uint8_t chunk[4096];
    ssize_t got = read(world->client, chunk, sizeof chunk);
    const bool client_got = got > 0;
    if (client_got)
        buffer_add(&world->to_client, chunk, (size_t)got);
    got = read(world->server, chunk, sizeof chunk);
    Reader input = reader_of(chunk, got > 0 ? (size_t)got : 0);
    if (input.left > 0 && !world->server_heard && memcmp(chunk, "PRI ", MIN(input.left, 4)) == 0)
        listen_in_h2(world);
    world->server_heard |= input.left > 0;
    if (world->seen_in_h2) {
        (void)nghttp2_session_mem_recv(world->seen_in_h2, input.next, input.left);
        return client_got || got > 0;
    }
    Reader data;
    for (int event; !world->switching && (event = http_parser_next(&world->seen, &input, &data));) {
        REQUIRE(event > 0 || event == -EMSGSIZE);
        if (event < 0)
            break;
        if (event == HTTP_EVENT_HEAD)
            check_request(world, &world->seen.head);
    }
    return client_got || got > 0;
}

/* Replaces *@ours with one end of a new connection, and returns the other. */
static int reconnect(int *ours)
{
    int pair[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == 0);
    fd_close(ours);
    *ours = pair[0];
    return pair[1];
}

static IpAddress address_of(uint32_t number)
{
    char text[INET_ADDRSTRLEN];
    IpAddress address;
    REQUIRE(inet_ntop(AF_INET, &(struct in_addr){htonl(number)}, text, sizeof text));
    REQUIRE(ip_address_parse(text, &address) == 0);
    return address;
}

/* Returns the last four bytes of the answer, which are the address if there is one. */
static uint32_t look_up(World *world, Reader query)
{
    AUTO(buffer_done) Buffer answer = buffer_with_limit(DNS_ANSWER_LIMIT);
    if (egress_answer_dns(world->egress, query, &answer) < 0)
        return 0;
    REQUIRE(buffer_length(&answer) >= 12 && memcmp(buffer_data(&answer), query.next, 2) == 0);
    Reader end = reader_of(buffer_data(&answer) + buffer_length(&answer) - 4, 4);
    return reader_u32(&end);
}

static IpAddress find_site(World *world)
{
    IpAddress address;
    if (ip_address_parse(world->scene->site, &address) == 0)
        return address;
    AUTO(buffer_done) Buffer query = buffer_with_limit(DNS_ANSWER_LIMIT);
    buffer_add(&query, "id\1\0\0\1\0\0\0\0\0\0", 12);
    for (const char *label = world->scene->site; *label; label += *label == '.') {
        const size_t length = strcspn(label, ".");
        buffer_add_u8(&query, (uint8_t)length);
        buffer_add(&query, label, length);
        label += length;
    }
    buffer_add(&query, "\0\0\1\0\1", 5);
    const uint32_t number = look_up(world, buffer_reader(&query));
    REQUIRE((number & SANDBOX_RANGE_MASK) == SANDBOX_RANGE);
    return address_of(number);
}

static void connect_client(World *world, IpAddress address, uint16_t port)
{
    Link *link = NULL;
    REQUIRE(link_from_socket(world->loop, reconnect(&world->client), &link) == 0);
    egress_accept(world->egress, link, &(Endpoint){.address = address, .port = port}, NULL);
}

static void answer_dial(World *world, DialOutcome outcome)
{
    if (!TAKE(world->dialling))
        return;
    int fd = -1;
    if (outcome == DIAL_CONNECTED) {
        fd = reconnect(&world->server);
        world->switching = world->server_heard = false;
        nghttp2_session_del(TAKE(world->seen_in_h2));
        http_parser_done(&world->seen);
        http_parser_init(&world->seen, HTTP_REQUEST);
    }
    egress_dialled(world->egress, &(DialResult){.id = world->dial_id, .outcome = outcome}, fd);
}

static void set_policy(World *world)
{
    Policy *policy = NULL;
    REQUIRE(policy_parse("policy", world->scene->policy, strlen(world->scene->policy), &policy, NULL) == 0);
    egress_set_policy(world->egress, policy);
}

static void set_grants(World *world)
{
    if (!world->scene->make_grants)
        return;
    Grants grants = world->scene->make_grants();
    egress_set_grants(world->egress, &grants);
}

static void conclude(World *world, Reader choice)
{
    const Finding finding = (Finding)(reader_u8(&choice) % (FINDING_FOR_GOOD + 1));
    egress_conclude(world->egress, &(PetitionOutcome){world->petition, finding, {"ask-0123456789ab"}, "no"});
}

static void write_as(World *world, bool is_server, Reader bytes)
{
    buffer_add(is_server ? &world->from_server : &world->from_client, bytes.next, bytes.left);
    (void)send(is_server ? world->server : world->client, bytes.next, bytes.left, MSG_NOSIGNAL);
}

/* As one chunk of gzip, since few mutations of what is compressed would get past its checksum. */
static void write_compressed(World *world, bool is_server, Reader bytes)
{
    enum { SMALL_GZIP = 16 + 9 };
    uint8_t packed[4096];
    z_stream stream = {
        .next_in = bytes.next, .avail_in = (uInt)bytes.left, .next_out = packed, .avail_out = sizeof packed};
    REQUIRE(deflateInit2(&stream, 1, Z_DEFLATED, SMALL_GZIP, 1, Z_DEFAULT_STRATEGY) == Z_OK);
    (void)deflate(&stream, Z_FINISH);
    (void)deflateEnd(&stream);
    AUTO(buffer_done) Buffer chunk = buffer_with_limit(2 * sizeof packed);
    buffer_add_format(&chunk, "%lx\r\n", stream.total_out);
    buffer_add(&chunk, packed, stream.total_out);
    buffer_add_text(&chunk, "\r\n");
    buffer_add(is_server ? &world->from_server : &world->from_client, bytes.next, bytes.left);
    write_as(world, is_server, buffer_reader(&chunk));
}

static void take_step(World *world, uint8_t letter, Reader bytes)
{
    switch (letter) {
    case 'n':
        connect_client(world, world->site, PORT_HTTP);
        break;
    case 'k':
        connect_client(world, address_of(SANDBOX_DESK), PORT_HTTP);
        break;
    case 't':
        connect_client(world, address_of(SANDBOX_RESOLVER), DNS_PORT);
        break;
    case 'u':
        buffer_add(&world->from_client, bytes.next, bytes.left);
        (void)look_up(world, bytes);
        break;
    case 'p':
        set_policy(world);
        break;
    case 'g':
        set_grants(world);
        break;
    case 'a':
        conclude(world, bytes);
        break;
    case 'y':
    case 'z':
        write_compressed(world, letter == 'z', bytes);
        break;
    case 'd':
        answer_dial(world, DIAL_CONNECTED);
        break;
    case 'f':
        answer_dial(world, bytes.left > 0 ? DIAL_DENIED : DIAL_FAILED);
        break;
    case 'h':
        shutdown(world->client, SHUT_WR);
        break;
    case 'x':
        fd_close(&world->server);
        break;
    default:
        write_as(world, letter == 's', bytes);
    }
    /* After a "q" the next step happens in the same turn of the loop. */
    while (letter != 'q' && (loop_turn(world->loop, 0) > 0 || read_ends(world)))
        continue;
}

void world_play(const Scene *scene, Reader script)
{
    /* OpenSSL keeps some memory for good: at its first digest, and once a client has spoken TLS. */
    uint8_t digest[SHA256_DIGEST_LENGTH];
    REQUIRE(tls_start_library() && SHA256(script.next, 0, digest));
    const size_t before = budget_used();
    const bool may_speak_tls = memchr(script.next, TLS_RECORD_HANDSHAKE, script.left);
    World world = {.scene = scene, .client = -1, .server = -1};
    world.from_client = world.from_server = world.to_client = buffer_with_limit(MIB);
    http_parser_init(&world.seen, HTTP_REQUEST);
    REQUIRE(loop_new(&world.loop, NULL) == 0);
    Spool *spool = spool_new(world.loop, open("/dev/null", O_WRONLY | O_CLOEXEC), "box", NULL, NULL);
    world.egress =
        egress_new(world.loop, spool, &(EgressHooks){on_dial, on_notice, on_petition, on_attendance, &world});
    set_policy(&world);
    set_grants(&world);

    world.site = find_site(&world);
    connect_client(&world, world.site, PORT_HTTP);
    while (script.left > 2) {
        uint8_t letter = (uint8_t)reader_u16(&script);
        const uint8_t *end = memchr(script.next, 0xff, script.left);
        take_step(&world, letter, reader_part(&script, end ? (size_t)(end - script.next) : script.left));
    }
    if (scene->check_streams)
        scene->check_streams(buffer_reader(&world.from_client), buffer_reader(&world.from_server),
                             buffer_reader(&world.to_client));

    egress_free(world.egress);
    spool_free(spool);
    loop_free(world.loop);
    fd_close(&world.client);
    fd_close(&world.server);
    http_parser_done(&world.seen);
    nghttp2_session_del(world.seen_in_h2);
    buffer_done(&world.from_client);
    buffer_done(&world.from_server);
    buffer_done(&world.to_client);
    REQUIRE(budget_used() == before || may_speak_tls);
}

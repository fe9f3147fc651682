/*
 * A host with a credential, bodies that are inspected, a question and a decoy. The server gets no decoy in a
 * head, and the secret only in its field. The client never gets the secret.
 */
#include "base/memory.h"
#include "base/text.h"
#include "gateway/carrier.h"
#include "gateway/world.h"
#include "target.h"

#define SITE "a.test"
#define MARK "placeholder_0123456789abcdefgh"
#define DECOY "decoy_9876543210zyxwvutsrqponm"
#define SECRET "the-real-value"

static const char policy[] =
    "{version: 1, alerts: {decoys: [BAIT]},"
    " credentials: [{env: KEY, host: " SITE ", ports: [80], allow_plaintext: true}],"
    " network: {ask: [{host: " SITE ", paths: [/ask]}], allow: ["
    "  {host: " SITE ", paths: [/a], max_upload: 8KiB},"
    "  {host: " SITE ", paths: [/model], provider_tools: deny},"
    "  {host: " SITE ", paths: [/graphql], graphql: {operations: [query]}},"
    "  {host: " SITE ", paths: [/rpc], jsonrpc: {methods: [ping]}},"
    "  {host: " SITE ", paths: [/a.git/git-receive-pack], git: {push: ['refs/heads/a*']}}]}}";

static Grants make_grants(void)
{
    Grants grants = {memory_new(2, sizeof(Grant)), 2};
    grants.items[0] = (Grant){.name = text_copy("KEY"),
                              .placeholder = text_copy(MARK),
                              .value = secret_new(SECRET, strlen(SECRET))};
    grants.items[1] = (Grant){.name = text_copy("BAIT"), .placeholder = text_copy(DECOY)};
    return grants;
}

static void check_dial(const DialRequest *request)
{
    REQUIRE(text_equal(request->host.text, SITE));
}

static bool has_misplaced_secret;

static void check_field(const char *name, const char *value)
{
    REQUIRE(!strstr(value, DECOY) && !strstr(value, MARK));
    has_misplaced_secret |= strstr(value, SECRET) && carrier_field_kind(name) != CARRIER_USUAL;
}

static void check_head(const HttpHead *head)
{
    check_field(":path", http_head_subject(head));
    HttpField field;
    for (size_t cursor = 0; http_head_next(head, &cursor, &field);)
        check_field(field.name, field.value);
}

static bool has(Reader bytes, const char *text)
{
    return bytes.left > 0 && memmem(bytes.next, bytes.left, text, strlen(text));
}

static void check_streams(Reader client, Reader server, Reader gateway_to_client)
{
    /* A client that has guessed it, or some of it, may be told it back. */
    if (has(client, "real") || has(client, "value"))
        return;
    REQUIRE(!has_misplaced_secret);
    /* A gRPC message's length is not searched, so a server can spell the first four bytes of a text with it.
     */
    const char *leak = has(server, "grpc") ? "it is " SECRET : SECRET;
    const bool is_websocket = has(gateway_to_client, "HTTP/1.1 101 ");
    REQUIRE(!has(gateway_to_client, leak) || is_websocket);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const Scene scene = {policy,      SITE,        check_dial,   check_head,
                                check_field, make_grants, check_streams};
    has_misplaced_secret = false;
    world_play(&scene, reader_of(data, size));
    return 0;
}

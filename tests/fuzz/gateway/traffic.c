/* The server gets only what one plain rule allows. It is built twice, with seeds in HTTP/1.1 and in HTTP/2.
 */
#include "base/text.h"
#include "gateway/world.h"
#include "target.h"

#define SITE "203.0.113.7"
#define POLICY                                                                                               \
    "{version: 1, network: {allow: [{cidr: " SITE                                                            \
    "/32, ports: [80], methods: [GET, HEAD, POST], paths: [/a]}]}}"

static void check_dial(const DialRequest *request)
{
    REQUIRE(text_equal(request->host.text, SITE) && text_equal(request->target.path, "/a"));
}

static void check_field(const char *name, const char *value)
{
    if (text_equal(name, ":method"))
        REQUIRE(text_equal(value, "GET") || text_equal(value, "HEAD") || text_equal(value, "POST"));
    if (text_equal(name, ":path"))
        REQUIRE(text_equal(value, "/a") || text_after(value, "/a?"));
    if (text_equal(name, ":authority"))
        REQUIRE(text_equal(value, SITE) || text_equal(value, SITE ":80"));
}

static void check_head(const HttpHead *head)
{
    const char *host = NULL;
    http_head_find(head, HTTP_FIELD_HOST, &host);
    check_field(":method", head->method);
    check_field(":path", http_head_subject(head));
    check_field(":authority", host);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const Scene scene = {POLICY, SITE, check_dial, check_head, check_field, NULL, NULL};
    world_play(&scene, reader_of(data, size));
    return 0;
}

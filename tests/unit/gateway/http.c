/* The parser and the writer together: what a message is rewritten as, however it is cut into reads. */
#include "cmocka_all.h"

#include "base/text.h"
#include "http/parser.h"
#include "http/writer.h"

#define POST "POST / HTTP/1.1\r\nHost: a\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"

static void write_event(Buffer *out, const HttpParser *parser, int event, Reader data)
{
    const HttpHead *head = &parser->head;
    const HttpAddress address = {.authority = "a", .path = http_head_subject(head)};
    if (event == HTTP_EVENT_HEAD && head->method[0])
        http_write_request(out, head, &address);
    else if (event == HTTP_EVENT_HEAD)
        http_write_response(out, head, false, head->keep_alive);
    else if (event == HTTP_EVENT_DATA)
        buffer_add(out, data.next, data.left);
    else if (event == HTTP_EVENT_END)
        http_write_last_chunk(out, head);
}

/* Bodies come out bare, and each message's end as a last chunk. */
static int rewrite(const char *text, size_t step, Buffer *out)
{
    AUTO(http_parser_done) HttpParser parser;
    http_parser_init(&parser, text_after(text, "HTTP/") ? HTTP_RESPONSE : HTTP_REQUEST);
    for (Reader all = reader_of(text, strlen(text)); all.left > 0;) {
        Reader input = reader_part(&all, MIN(step, all.left));
        Reader data;
        for (int event; (event = http_parser_next(&parser, &input, &data)) != HTTP_EVENT_NONE;) {
            if (event < 0)
                return parser.failure ? event : 0;
            write_event(out, &parser, event, data);
        }
    }
    return 0;
}

static const size_t steps[] = {1, 2, 3, 7, SIZE_MAX};

static void messages_are_rewritten(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"\r\nGET /a HTTP/1.0\r\nA:  b \t\r\nEmpty:\r\n\r\nGET /b HTTP/1.1\r\n\r\n",
         "GET /a HTTP/1.1\r\nHost: a\r\nA: b\r\nEmpty: \r\n\r\n0\r\n\r\nGET /b HTTP/1.1\r\nHost: "
         "a\r\n\r\n0\r\n\r\n"},
        {"GET /\u00e9?\u00e9 HTTP/1.1\r\nA: \u00e9\r\n\r\n",
         "GET /%C3%A9?%C3%A9 HTTP/1.1\r\nHost: a\r\nA: \u00e9\r\n\r\n0\r\n\r\n"},
        {POST "content-length: 003\r\n\r\nabc", POST "Content-Length: 3\r\n\r\nabc0\r\n\r\n"},
        {CHUNKED "2;x=\"y\"\r\na\r\r\n1\r\n\n\r\n0\r\nSum: 1\r\nHost: b\r\nX-HTTP-Method: PUT\r\n\r\n",
         CHUNKED "a\r\n0\r\nSum: 1\r\n\r\n"},
        {POST "Connection: x, content-length, host\r\nX: 1\r\nContent-Length: 1\r\nKeep-Alive: 1\r\n\r\nz",
         POST "Content-Length: 1\r\n\r\nz0\r\n\r\n"},
        {POST "Close: 1\r\n\r\n", POST "\r\n0\r\n\r\n"},
        {POST "Transfer_Encoding: chunked\r\nx_original_url: /b\r\nX-Forwarded-Host: b\r\n\r\n",
         POST "\r\n0\r\n\r\n"},
        {POST "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: A\r\n\r\n" POST "\r\n",
         POST "\r\n0\r\n\r\n" POST "\r\n0\r\n\r\n"},
        {POST "Connection: upgrade\r\nUpgrade: websocket, h2c\r\n\r\n", POST "\r\n0\r\n\r\n"},
        {"HTTP/1.1 304 Same\r\nContent-Length: 5\r\n\r\nHTTP/1.1 204\r\nContent-Length: 5\r\n\r\n",
         "HTTP/1.1 304 Same\r\nContent-Length: 5\r\n\r\n0\r\n\r\nHTTP/1.1 204 \r\n\r\n0\r\n\r\n"},
        {"HTTP/1.0 200 OK\r\n\r\nabc",
         "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\nabc"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        for (size_t j = 0; j < COUNT_OF(steps); j++) {
            AUTO(buffer_done) Buffer out = buffer_with_limit(4096);
            int r = rewrite(cases[i][0], steps[j], &out);
            assert_string_equal(buffer_text(&out), cases[i][1]);
            assert_int_equal(r, 0);
        }
}

static void ambiguous_messages_are_refused(UNUSED void **state)
{
    static const char *const cases[] = {
        POST "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        POST "Transfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n",
        POST "Transfer-Encoding:\r\nContent-Length: 1\r\n\r\n",
        POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\n",
        POST "Content-Length: 1, 1\r\n\r\n",
        POST "Content-Length: +1\r\n\r\n",
        POST "Content-Length: 1 2\r\n\r\n",
        POST "Content-Length: 18446744073709551615\r\n\r\n",
        POST "Content-Length : 1\r\n\r\n",
        POST "Transfer-Encoding: gzip, chunked\r\n\r\n",
        POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n",
        POST "Transfer-Encoding: xchunked\r\n\r\n",
        POST "Transfer-Encoding:\r\n chunked\r\n\r\n",
        POST "A: b\r\n c\r\n\r\n",
        POST "A: b\nC: d\r\n\r\n",
        POST "A:\rC: d\r\n\r\n",
        POST "A b: c\r\n\r\n",
        POST ": c\r\n\r\n",
        POST "A: \x01\r\n\r\n",
        POST "\n",
        "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
        "GET / HTTP/1.1\nHost: a\r\n\r\n",
        "GET /\r\n\r\n",
        "GET / HTTP/2.0\r\n\r\n",
        "GET /a\tb HTTP/1.1\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        CHUNKED "1\na\r\n",
        CHUNKED "1\r\nab\r\n",
        CHUNKED "1\r\naXX0\r\n\r\n",
        CHUNKED "1;a\nb\r\n",
        CHUNKED "1;a=\"\n\"\r\n",
        CHUNKED "0x1\r\n",
        CHUNKED "10000000000000001\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\n",
        "HTTP/1.1 20 OK\r\n\r\n",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        for (size_t j = 0; j < COUNT_OF(steps); j++) {
            AUTO(buffer_done) Buffer out = buffer_with_limit(4096);
            if (rewrite(cases[i], steps[j], &out) != -EBADMSG)
                fail_msg("not refused: %s", cases[i]);
        }
}

static int rewrite_repeated(const char *start, const char *piece, size_t count, const char *end)
{
    AUTO(buffer_done) Buffer in = buffer_with_limit(1 << 20);
    AUTO(buffer_done) Buffer out = buffer_with_limit(1 << 20);
    buffer_add_text(&in, start);
    for (size_t i = 0; i < count; i++)
        buffer_add_text(&in, piece);
    buffer_add_text(&in, end);
    return rewrite(buffer_text(&in), 1000, &out);
}

static void limits_hold(UNUSED void **state)
{
    assert_int_equal(rewrite_repeated(POST "A: ", "a", HTTP_HEAD_LIMIT - 100, "\r\n\r\n"), 0);
    assert_int_equal(rewrite_repeated(POST "A: ", "a", HTTP_HEAD_LIMIT, ""), -EMSGSIZE);
    assert_int_equal(rewrite_repeated(POST, "A: b\r\n", HTTP_FIELD_LIMIT - 1, "\r\n"), 0);
    assert_int_equal(rewrite_repeated(POST, "A: b\r\n", HTTP_FIELD_LIMIT, "\r\n"), -EMSGSIZE);
    assert_int_equal(rewrite_repeated("", "\r\n", HTTP_HEAD_LIMIT, ""), -EMSGSIZE);
    assert_int_equal(rewrite_repeated(CHUNKED "1;", "a", HTTP_HEAD_LIMIT, ""), -EMSGSIZE);
    assert_int_equal(rewrite_repeated(CHUNKED, "1\r\na\r\n", HTTP_HEAD_LIMIT, "0\r\n\r\n"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_are_rewritten),
        cmocka_unit_test(ambiguous_messages_are_refused),
        cmocka_unit_test(limits_hold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Placeholders on their way out, and secrets on their way back. */
#define ZLIB_CONST
#include <zlib.h>

#include "base/budget.h"
#include "base/memory.h"
#include "gateway/encoding.h"
#include "gateway/fields.h"
#include "gateway/sigv4.h"
#include "rig.h"

#define PUBLIC "203.0.113.7"
#define MARK "placeholder_0123456789abcdefgh"
#define MARK_ESCAPED "%70laceholder_0123456789abcdefgh"
#define SECRET "real/Secret+Value=42"
#define SECRET_ESCAPED "real%2FSecret%2BValue%3D42"
#define HOST " HTTP/1.1\r\nHost: a.test\r\n"
#define BEARER "Authorization: Bearer " MARK "\r\n"
#define OLD_CLIENT "GET / HTTP/1.0\r\n" BEARER "\r\n"
#define OK "HTTP/1.1 200 OK\r\n"
#define SIGNED                                                                                               \
    "Authorization: AWS4-HMAC-SHA256 Credential=" MARK                                                       \
    "/20150830/us-east-1/iam/aws4_request, SignedHeaders=content-type;host, Signature=0\r\n"

typedef struct Pair {
    End *client, *server;
} Pair;

static Secret *secret_of(const char *text)
{
    return text ? secret_new(text, strlen(text)) : NULL;
}

static void grant(Rig *rig, const char *value, uint64_t expires_ms)
{
    Grants grants = {NEW(Grant), 1};
    grants.items[0] = (Grant){text_copy("acme"), text_copy(MARK),        secret_of(value),
                              expires_ms,        secret_of("REALKEYID"), secret_of("real-session")};
    egress_set_grants(rig->egress, &grants);
}

static void bind_exactly(Rig *rig, const char *options)
{
    AUTO_FREE char *text = text_format(
        "{version: 1, network: {allow: [a.test, b.test]}, credentials: [{env: KEY, host: a.test, %s}]}",
        options);
    Policy *policy = NULL;
    Error err;
    if (policy_parse("policy", text, strlen(text), &policy, &err) < 0)
        fail_msg("%s", err.message);
    egress_set_policy(rig->egress, policy);
    grant(rig, SECRET, 0);
}

static void bind_with(Rig *rig, const char *options)
{
    AUTO_FREE char *all = text_format("allow_plaintext: true, %s", options);
    bind_exactly(rig, all);
}

static Pair open_with(Rig *rig, const char *request)
{
    End *client = rig_connect(rig, "a.test", 80);
    end_send(rig, client, request);
    return (Pair){client, rig_accept(rig, PUBLIC)};
}

static void assert_sent_as(Rig *rig, const char *request, const char *expected)
{
    assert_string_equal(end_take(rig, open_with(rig, request).server), expected);
}

/* Refusals all share one connection, and none of them dials. */
static void assert_refused(Rig *rig, End *client, const char *request, const char *reason)
{
    const size_t dials = rig->dial_count;
    end_send(rig, client, request);
    const char *answer = end_take(rig, client);
    assert_contains(answer, "HTTP/1.1 403");
    assert_contains(answer, reason);
    assert_null(strstr(answer, SECRET));
    assert_int_equal(rig->dial_count, dials);
}

static char *with_basic(const char *pair)
{
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(1000);
    base64_add(&encoded, reader_of_text(pair));
    return text_format("GET /" HOST "Authorization: Basic %s\r\n\r\n", buffer_text(&encoded));
}

static void a_placeholder_is_swapped_where_a_credential_belongs(void **state)
{
    Rig *rig = *state;
    bind_with(rig, "header: X-Own, query: k");
#define BOTH(before, after)                                                                                  \
    {                                                                                                        \
        "GET /" HOST before MARK after "\r\n\r\n", "GET /" HOST before SECRET after "\r\n\r\n"               \
    }
    static const char *const cases[][2] = {
        BOTH("Authorization: Bearer ", ""),
        BOTH("authorization: token ", ""),
        BOTH("X-Api-Key: ", ""),
        BOTH("PRIVATE-TOKEN: ", ""),
        BOTH("x-own: key=\"", "\""),
        {"GET /?a=&&k=" MARK "&z" HOST "\r\n", "GET /?a=&&k=" SECRET_ESCAPED "&z" HOST "\r\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_sent_as(rig, cases[i][0], cases[i][1]);
    static const char *const pairs[][2] = {{"git:" MARK, "git:" SECRET}, {MARK ":", SECRET ":"}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        AUTO_FREE char *request = with_basic(pairs[i][0]);
        AUTO_FREE char *expected = with_basic(pairs[i][1]);
        assert_sent_as(rig, request, expected);
    }
    assert_non_null(rig_record(
        rig,
        "'event': 'credential', 'verdict': 'allow', 'secret': 'acme', 'rule': 'credentials[0]', 'id': 8"));
    AUTO_FREE char *all = json_dumps(rig->records, 0);
    assert_null(strstr(all, "Secret"));
}

static void a_body_is_never_altered(void **state)
{
    bind_with(*state, "");
    assert_sent_as(*state, "POST /" HOST BEARER "Content-Length: 30\r\n\r\n" MARK,
                   "POST /" HOST "Authorization: Bearer " SECRET "\r\nContent-Length: 30\r\n\r\n" MARK);
}

static void a_header_is_set_outright(void **state)
{
    Rig *rig = *state;
    bind_with(rig, "set_header: Authorization, prefix: 'Bot ', paths: [/in]");
    const char *expected = "GET /in" HOST "Authorization: Bot " SECRET "\r\n\r\n";
    assert_sent_as(rig, "GET /in" HOST "\r\n", expected);
    assert_sent_as(rig, "GET /in" HOST "authorization: theirs\r\n" BEARER "\r\n", expected);
    assert_sent_as(rig, "GET /out" HOST "\r\n", "GET /out" HOST "\r\n");
}

static void a_placeholder_elsewhere_is_refused(void **state)
{
    Rig *rig = *state;
    bind_with(rig, "query: k");
    End *client = rig_connect(rig, "a.test", 80);
    static const char *const cases[][2] = {
        {"GET /" MARK HOST "\r\n", "is in the path"},
        {"GET /?q=" MARK HOST "\r\n", "is in the query"},
        {"GET /?q=" MARK_ESCAPED HOST "\r\n", "is in the query"},
        {"GET /?q=a;k=" MARK HOST "\r\n", "is in the query"},
        {"GET /" HOST "User-Agent: " MARK "\r\n\r\n", "is in the header User-Agent"},
        {"GET /" HOST "Cookie: a=" MARK "\r\n\r\n", "is in the header Cookie"},
        {"GET /" HOST MARK ": 1\r\n\r\n", "a header's name"},
        {"GET /" HOST "Authorization: Bearer x" MARK "\r\n\r\n", "is in the header Authorization"},
        {"TRACE /" HOST BEARER "\r\n", "not bound to this method"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(rig, client, cases[i][0], cases[i][1]);
    assert_non_null(rig_record(rig, "'event': 'credential', 'verdict': 'deny', 'secret': 'acme'"));

    End *other = rig_connect(rig, "b.test", 80);
    assert_refused(rig, other, "GET / HTTP/1.1\r\nHost: b.test\r\n" BEARER "\r\n", "not bound to this host");
    AUTO_FREE char *basic = with_basic("git:" MARK);
    *strstr(basic, "a.test") = 'b';
    assert_refused(rig, other, basic, "not bound to this host");

    const Pair pair = open_with(rig, "POST /" HOST "Transfer-Encoding: chunked\r\n\r\n");
    end_take(rig, pair.server);
    assert_refused(rig, pair.client, "0\r\n" BEARER "\r\n", "not swapped");
    assert_string_equal(end_take(rig, pair.server), "");
}

static void the_scope_holds_under_every_method(void **state)
{
    Rig *rig = *state;
    bind_with(rig, "methods: [GET], paths: [/v1/**]");
    End *client = rig_connect(rig, "a.test", 80);
    static const char *const requests[] = {
        "GET /v2/a" HOST BEARER "\r\n",
        "DELETE /v1/a" HOST BEARER "\r\n",
        "GET /v1/a" HOST BEARER "X-HTTP-Method-Override: delete\r\n\r\n",
        "GET /v1/a" HOST BEARER "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
    };
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        assert_refused(rig, client, requests[i], "not bound to this method and path");
    assert_contains(end_take(rig, open_with(rig, "GET /v1/a" HOST BEARER "\r\n").server), SECRET);
}

static void an_unusable_secret_fails_closed(void **state)
{
    Rig *rig = *state;
    const char *request = "GET /" HOST BEARER "\r\n";
    bind_exactly(rig, "");
    assert_refused(rig, rig_connect(rig, "a.test", 80), request, "only over TLS");
    bind_with(rig, "");
    End *client = rig_connect(rig, "a.test", 80);
    grant(rig, NULL, 0);
    assert_refused(rig, client, request, "acme is missing");
    grant(rig, "a\r\nInjected: 1", 0);
    assert_refused(rig, client, request, "cannot be put in a header");
    grant(rig, SECRET, 1);
    assert_refused(rig, client, request, "acme has expired");

    grant(rig, SECRET, UINT64_MAX);
    end_send(rig, client, request);
    grant(rig, SECRET, 1);
    assert_string_equal(end_take(rig, rig_accept(rig, PUBLIC)), "");
    assert_contains(end_take(rig, client), "acme has expired");
}

static void a_foreign_credential_is_refused_by_default(void **state)
{
    Rig *rig = *state;
    AUTO_FREE char *beside = with_basic(MARK ":somebody-elses-long-token");
    const char *const requests[] = {
        "GET /" HOST "Authorization: Bearer theirs\r\n\r\n", "GET /" HOST BEARER "x_api_key: theirs\r\n\r\n",
        "GET /" HOST "Cookie: session=theirs\r\n\r\n",       "GET /?X-Amz-Signature=theirs" HOST "\r\n",
        "GET /?a=1;access%5ftoken=theirs" HOST "\r\n",       beside,
    };
    bind_with(rig, "");
    End *client = rig_connect(rig, "a.test", 80);
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        assert_refused(rig, client, requests[i], "a credential other than acme");
    bind_with(rig, "allow_foreign: true");
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        assert_contains(end_take(rig, open_with(rig, requests[i]).server), "GET /");
}

static void an_echo_comes_back_as_the_placeholder(void **state)
{
    Rig *rig = *state;
    bind_with(rig, "");
    grant(rig, "its-successor", 0);
    const Pair pair = open_with(rig, "GET /" HOST BEARER "\r\n");
    assert_contains(end_take(rig, pair.server), "Bearer its-successor");
    end_send(
        rig, pair.server,
        "HTTP/1.1 401 " SECRET "\r\nLocation: /?k=" SECRET_ESCAPED
        "\r\nSet-Cookie: a=b\r\nits-successor: 1\r\n"
        "Transfer-Encoding: chunked\r\n\r\nd\r\nits-successor\r\n0\r\nLast: real\\/Secret+Value=42\r\n\r\n");
    assert_string_equal(end_take(rig, pair.client), "HTTP/1.1 401 " MARK "\r\nLocation: /?k=" MARK
                                                    "\r\nTransfer-Encoding: chunked\r\n\r\n"
                                                    "1e\r\n" MARK "\r\n0\r\nLast: " MARK "\r\n\r\n");
}

static void an_echo_of_basic_is_what_the_client_sent(void **state)
{
    Rig *rig = *state;
    bind_with(rig, "");
    AUTO_FREE char *request = with_basic("git:" MARK);
    const Pair pair = open_with(rig, request);
    AUTO_FREE char *response =
        text_format("HTTP/1.1 204 \r\n%s", strstr(end_take(rig, pair.server), "Authorization"));
    end_send(rig, pair.server, response);
    assert_contains(end_take(rig, pair.client), strstr(request, "Authorization"));
}

static void only_what_starts_like_a_secret_is_held_back(void **state)
{
    Rig *rig = *state;
    bind_with(rig, "");
    const Pair pair = open_with(rig, OLD_CLIENT);
    end_send(rig, pair.server, OK "Content-Length: 46\r\n\r\n");
    assert_string_equal(end_take(rig, pair.client), OK "Connection: close\r\n\r\n");
    /* A wrong guess is held just as a right one is, so that holding tells nothing. */
    static const char *const steps[][2] = {
        {"one re", "one "},  {"d", "red"},       {"real/Sec", ""},       {"ret%2", ""},
        {"bValue=42", MARK}, {"real/Guess", ""}, {"\n", "real/Guess\n"}, {"real/S", "real/S"},
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        end_send(rig, pair.server, steps[i][0]);
        assert_string_equal(end_take(rig, pair.client), steps[i][1]);
    }
    assert_true(pair.client->ended);
}

static void lengths_that_matter_are_kept(void **state)
{
    Rig *rig = *state;
    bind_with(rig, "");
    Pair pair = open_with(rig, "GET /" HOST "Range: bytes=0-19\r\nAccept-Encoding: gzip\r\n\r\n");
    assert_contains(end_take(rig, pair.server), "Accept-Encoding: identity\r\n");
    end_send(rig, pair.server, "HTTP/1.1 206 \r\nContent-Length: 20\r\n\r\n" SECRET);
    assert_string_equal(end_take(rig, pair.client),
                        "HTTP/1.1 206 \r\nContent-Length: 20\r\n\r\nplaceholder_01234567");

    end_send(rig, pair.client, "HEAD /" HOST "\r\n");
    end_send(rig, pair.server, OK "Content-Length: 20\r\n\r\n");
    assert_string_equal(end_take(rig, pair.client), OK "Content-Length: 20\r\n\r\n");

    static const char messages[] = "\0\0\0\0\x14" SECRET "\0\0\0\0\2re";
    end_send(rig, pair.client, OLD_CLIENT);
    end_send(rig, pair.server, OK "Content-Type: application/grpc\r\n\r\n");
    end_take(rig, pair.client);
    end_send_bytes(rig, pair.server, messages, sizeof messages - 1);
    assert_memory_equal(end_take(rig, pair.client), "\0\0\0\0\x14placeholder_01234567\0\0\0\0\2re",
                        sizeof messages);
}

/* The five bytes before a message are not searched, so they must never be a part of a secret. */
static void what_only_claims_to_be_grpc_is_cut(void **state)
{
    Rig *rig = *state;
    bind_with(rig, "");
    static const char after_a_message[] = "\0\0\0\0\0" SECRET " is not valid";
    const Reader bodies[] = {reader_of_text(SECRET " is not valid"),
                             reader_of(after_a_message, sizeof after_a_message - 1)};
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        const Pair pair = open_with(rig, OLD_CLIENT);
        end_send(rig, pair.server, OK "Content-Type: application/grpc\r\n\r\n");
        end_take(rig, pair.client);
        end_send_bytes(rig, pair.server, bodies[i].next, bodies[i].left);
        end_shut_down(rig, pair.server);
        assert_string_equal(end_take(rig, pair.client), "");
        assert_true(pair.client->aborted);
    }
}

static Buffer compressed(Reader plain, int window_bits)
{
    Buffer out = buffer_with_limit(1 << 20);
    z_stream stream = {.next_in = plain.next,
                       .avail_in = (uInt)plain.left,
                       .next_out = buffer_reserve(&out, out.limit),
                       .avail_out = (uInt)out.limit};
    assert_int_equal(deflateInit2(&stream, 9, Z_DEFLATED, window_bits, 8, Z_DEFAULT_STRATEGY), Z_OK);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    buffer_commit(&out, stream.total_out);
    deflateEnd(&stream);
    return out;
}

static Pair open_compressed(Rig *rig, const char *coding)
{
    const Pair pair =
        open_with(rig, "GET / HTTP/1.0\r\nAccept-Encoding: br, gzip;q=0.5, zstd, deflate, *\r\n\r\n");
    assert_contains(end_take(rig, pair.server), "Accept-Encoding: gzip;q=0.5, deflate\r\n");
    AUTO_FREE char *head = text_format(OK "Content-Encoding: %s\r\n\r\n", coding);
    end_send(rig, pair.server, head);
    return pair;
}

static void a_compressed_echo_is_found(void **state)
{
    Rig *rig = *state;
    bind_with(rig, "");
    static const int formats[] = {MAX_WBITS + 16, MAX_WBITS, -MAX_WBITS};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        AUTO(buffer_done) Buffer body = compressed(reader_of_text("<" SECRET ">"), formats[i]);
        const Pair pair = open_compressed(rig, i == 0 ? "gzip" : "deflate");
        for (size_t at = 0; at < buffer_length(&body); at++)
            end_send_bytes(rig, pair.server, buffer_data(&body) + at, 1);
        end_shut_down(rig, pair.server);
        assert_string_equal(end_take(rig, pair.client), OK "Connection: close\r\n\r\n<" MARK ">");
        assert_true(pair.client->ended);
    }
}

static void an_unreadable_body_fails_visibly(void **state)
{
    Rig *rig = *state;
    bind_with(rig, "");
    assert_contains(end_take(rig, open_compressed(rig, "br").client), "HTTP/1.1 502");
    static const char *const bodies[] = {"\x1f\x8b", "\x1f not gzip"};
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        const Pair pair = open_compressed(rig, "gzip");
        end_send(rig, pair.server, bodies[i]);
        end_shut_down(rig, pair.server);
        end_take(rig, pair.client);
        assert_true(pair.client->aborted);
    }
}

static void inflating_waits_for_the_client(void **state)
{
    enum { SIZE = 16 << 20 };
    Rig *rig = *state;
    bind_with(rig, "");
    AUTO_FREE void *zeros = memory_new(SIZE, 1);
    AUTO(buffer_done) Buffer body = compressed(reader_of(zeros, SIZE), MAX_WBITS + 16);
    const Pair pair = open_compressed(rig, "gzip");
    end_take(rig, pair.client);
    const size_t before = budget_used();
    end_send_bytes(rig, pair.server, buffer_data(&body), buffer_length(&body));
    end_shut_down(rig, pair.server);
    assert_in_range(budget_used(), 0, before + (512 << 10));

    pair.client->received.limit = SIZE;
    end_take(rig, pair.client);
    assert_int_equal(buffer_length(&pair.client->received), SIZE);
    assert_true(pair.client->ended);
}

/* The worked example in Amazon's description of Signature Version 4. */
static void a_signature_is_amazons(UNUSED void **state)
{
    AUTO(secret_free_pointer) Secret *key_id = secret_of("AKIDEXAMPLE");
    AUTO(secret_free_pointer) Secret *key = secret_of("wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY");
    AUTO(fields_wipe) HttpHead head = fields_begin(&(HttpHead){.method = "GET"}, reader_of("", 0), 0);
    fields_add(&head, HTTP_FIELD_ORDINARY, "Content-Type",
               reader_of_text("application/x-www-form-urlencoded;  charset=utf-8"));
    const HttpAddress address = {
        .authority = "iam.amazonaws.com", .path = "/", .query = "Version=2010-05-08&Action=ListUsers"};
    Sigv4Request request = {.address = &address, .body = reader_of("", 0), .now = 1440938160};
    assert_int_equal(sigv4_parse(strchr(SIGNED, ' ') + 1, &request.claim), 0);
    assert_int_equal(sigv4_sign(&request, &(Grant){.value = key, .key_id = key_id}, &head), 0);
    const char *value = NULL;
    assert_int_equal(fields_find(&head, "authorization", &value), 1);
    assert_string_equal(value, "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20150830/us-east-1/iam/aws4_request, "
                               "SignedHeaders=content-type;host;x-amz-date, "
                               "Signature=5d672d79c15b13162d9279b0855cfba6789a8edb4c82c400e06b5924a6f2b5d7");
}

static void a_body_is_held_to_be_signed(void **state)
{
    Rig *rig = *state;
    bind_with(rig, "sign: aws-sigv4");
    End *client = rig_connect(rig, "a.test", 80);
    assert_refused(rig, client, "GET /?X-Amz-Credential=" MARK HOST "\r\n", "is in the query");
    assert_refused(rig, client, "GET /" HOST BEARER "\r\n", "signs only");
    assert_refused(rig, client,
                   "PUT /" HOST SIGNED "X-Amz-Content-Sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD\r\n\r\n",
                   "signed in chunks");

    end_send(rig, client, "POST /" HOST SIGNED "X-Amz-Security-Token: theirs\r\nContent-Length: 2\r\n\r\na");
    assert_int_equal(rig->dial_count, 0);
    end_send(rig, client, "b");
    const char *sent = end_take(rig, rig_accept(rig, PUBLIC));
    assert_contains(
        sent, "X-Amz-Security-Token: real-session\r\nAuthorization: AWS4-HMAC-SHA256 Credential=REALKEYID/");
    assert_contains(sent, "SignedHeaders=host;x-amz-date;x-amz-security-token,");
    assert_true(text_ends_with(sent, "\r\n\r\nab"));
    assert_false(strstr(sent, "theirs") || strstr(sent, MARK) || strstr(sent, SECRET));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_placeholder_is_swapped_where_a_credential_belongs),
        RIG_TEST(a_body_is_never_altered),
        RIG_TEST(a_header_is_set_outright),
        RIG_TEST(a_placeholder_elsewhere_is_refused),
        RIG_TEST(the_scope_holds_under_every_method),
        RIG_TEST(an_unusable_secret_fails_closed),
        RIG_TEST(a_foreign_credential_is_refused_by_default),
        RIG_TEST(an_echo_comes_back_as_the_placeholder),
        RIG_TEST(an_echo_of_basic_is_what_the_client_sent),
        RIG_TEST(only_what_starts_like_a_secret_is_held_back),
        RIG_TEST(lengths_that_matter_are_kept),
        RIG_TEST(what_only_claims_to_be_grpc_is_cut),
        RIG_TEST(a_compressed_echo_is_found),
        RIG_TEST(an_unreadable_body_fails_visibly),
        RIG_TEST(inflating_waits_for_the_client),
        cmocka_unit_test(a_signature_is_amazons),
        RIG_TEST(a_body_is_held_to_be_signed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "http/head.h"

#include <llhttp.h>
#include <string.h>
#include <strings.h>

void http_head_done(HttpHead *head)
{
    buffer_done(&head->text);
    *head = (HttpHead){0};
}

const char *http_head_subject(const HttpHead *head)
{
    return head->fields_start > 0 ? (const char *)buffer_data(&head->text) : "";
}

bool http_head_next(const HttpHead *head, size_t *cursor, HttpField *ret)
{
    size_t offset = head->fields_start + *cursor;
    if (offset >= buffer_length(&head->text))
        return false;
    const uint8_t *field = buffer_data(&head->text) + offset;
    const char *name = (const char *)field + 1;
    size_t name_size = strlen(name) + 1;
    *ret = (HttpField){.kind = (HttpFieldKind)field[0], .name = name, .value = name + name_size};
    *cursor += 1 + name_size + strlen(ret->value) + 1;
    return true;
}

size_t http_head_find(const HttpHead *head, HttpFieldKind kind, const char **ret_value)
{
    size_t count = 0;
    HttpField field;
    *ret_value = "";
    for (size_t cursor = 0; http_head_next(head, &cursor, &field);)
        if (field.kind == kind) {
            *ret_value = field.value;
            count++;
        }
    return count;
}

static bool list_contains(const char *list, const char *token)
{
    size_t wanted = strlen(token);
    while (*list != '\0') {
        list += strspn(list, ", \t");
        size_t length = strcspn(list, ", \t");
        if (length == wanted && strncasecmp(list, token, length) == 0)
            return true;
        list += length;
    }
    return false;
}

bool http_head_lists(const HttpHead *head, HttpFieldKind kind, const char *token)
{
    HttpField field;
    for (size_t cursor = 0; http_head_next(head, &cursor, &field);)
        if (field.kind == kind && list_contains(field.value, token))
            return true;
    return false;
}

static void drop_names(HttpHead *head, const char *list)
{
    HttpField field;
    for (size_t cursor = 0, start = 0; http_head_next(head, &cursor, &field); start = cursor)
        if (field.kind <= HTTP_FIELD_METHOD_OVERRIDE && list_contains(list, field.name))
            buffer_data(&head->text)[head->fields_start + start] = HTTP_FIELD_DROPPED;
}

void http_head_drop_listed(HttpHead *head)
{
    HttpField field;
    for (size_t cursor = 0; http_head_next(head, &cursor, &field);)
        if (field.kind == HTTP_FIELD_CONNECTION && strcasecmp(field.value, "keep-alive") != 0)
            drop_names(head, field.value);
}

static const char *reason_phrase(unsigned status)
{
    switch (status) {
    case HTTP_STATUS_OK:
        return "OK";
    case HTTP_STATUS_BAD_REQUEST:
        return "Bad Request";
    case HTTP_STATUS_FORBIDDEN:
        return "Forbidden";
    case HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE:
        return "Request Header Fields Too Large";
    case HTTP_STATUS_BAD_GATEWAY:
        return "Bad Gateway";
    case HTTP_STATUS_SERVICE_UNAVAILABLE:
        return "Service Unavailable";
    default:
        return "";
    }
}

HttpHead http_head_for_text(unsigned status, size_t length)
{
    static const char type[] = "Content-Type\0text/plain; charset=utf-8";
    const char *reason = reason_phrase(status);
    HttpHead head = {
        .status = status,
        .body = HTTP_BODY_SIZED,
        .has_length = true,
        .length = length,
        .keep_alive = true,
        .text = buffer_with_limit(HTTP_HEAD_LIMIT),
        .fields_start = strlen(reason) + 1,
    };
    buffer_add(&head.text, reason, head.fields_start);
    buffer_add_u8(&head.text, HTTP_FIELD_ORDINARY);
    buffer_add(&head.text, type, sizeof type);
    return head;
}

/* Servers in the manner of CGI read "_" and "." in a name as "-". @known is in lower case. */
static bool could_be_read_as(const char *name, const char *known)
{
    for (; *known; name++, known++) {
        bool same = *known == '-' ? *name == '-' || *name == '_' || *name == '.'
                                  : *name == *known || (*known >= 'a' && *name == *known - 'a' + 'A');
        if (!same)
            return false;
    }
    return true;
}

HttpFieldKind http_field_kind(const char *name, size_t length)
{
#define KNOWN(text, kind)                                                                                    \
    {                                                                                                        \
        text, sizeof(text) - 1, HTTP_FIELD_##kind                                                            \
    }
    static const struct {
        const char *name;
        size_t length;
        HttpFieldKind kind;
    } known[] = {
        KNOWN("host", HOST),
        KNOWN("content-length", CONTENT_LENGTH),
        KNOWN("transfer-encoding", TRANSFER_ENCODING),
        KNOWN("connection", CONNECTION),
        KNOWN("upgrade", UPGRADE),
        KNOWN("expect", EXPECT),
        KNOWN("te", TE),
        KNOWN("x-http-method-override", METHOD_OVERRIDE),
        KNOWN("x-http-method", METHOD_OVERRIDE),
        KNOWN("x-method-override", METHOD_OVERRIDE),
        KNOWN("close", DROPPED), /* our own "Connection: close" would name it */
        KNOWN("keep-alive", DROPPED),
        KNOWN("proxy-connection", DROPPED),
        KNOWN("proxy-authorization", DROPPED),
        KNOWN("proxy-authenticate", DROPPED),
        KNOWN("http2-settings", DROPPED),
        KNOWN("forwarded", DROPPED),
        KNOWN("x-forwarded-host", DROPPED),
        KNOWN("x-host", DROPPED),
        KNOWN("x-original-host", DROPPED),
        KNOWN("x-http-host-override", DROPPED),
        KNOWN("x-original-url", DROPPED),
        KNOWN("x-rewrite-url", DROPPED),
        KNOWN("x-forwarded-server", DROPPED),
        KNOWN("x-forwarded-port", DROPPED),
        KNOWN("x-forwarded-proto", DROPPED),
        KNOWN("x-forwarded-scheme", DROPPED),
        KNOWN("x-forwarded-prefix", DROPPED),
        KNOWN("x-forwarded-path", DROPPED),
        KNOWN("x-forwarded-uri", DROPPED),
        KNOWN("x-host-override", DROPPED),
        KNOWN("x-real-host", DROPPED),
        KNOWN("x-original-uri", DROPPED),
        KNOWN("x-override-url", DROPPED),
        KNOWN("x-envoy-original-dst-host", DROPPED),
        KNOWN("x-envoy-original-path", DROPPED),
        KNOWN("fastly-orig-host", DROPPED),
        KNOWN("proxy", DROPPED),
    };
#undef KNOWN

    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (known[i].length != length || !could_be_read_as(name, known[i].name))
            continue;
        bool exact = strncasecmp(name, known[i].name, length) == 0;
        return exact || known[i].kind == HTTP_FIELD_METHOD_OVERRIDE ? known[i].kind : HTTP_FIELD_DROPPED;
    }
    return HTTP_FIELD_ORDINARY;
}

bool http_request_has_odd_body(const HttpHead *head)
{
    static const char *const methods[] = {"GET", "HEAD", "OPTIONS", "TRACE", "DELETE"};
    for (size_t i = 0; head->body != HTTP_BODY_NONE && i < COUNT_OF(methods); i++)
        if (strcmp(head->method, methods[i]) == 0)
            return true;
    return false;
}

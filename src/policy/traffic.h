/* One concrete thing that a sandbox might send, and what its gateway would make of it. */
#pragma once

#include "base/json.h"
#include "base/text.h"
#include "policy/decide.h"

/* What is spoken on the connection. */
typedef enum Speech { SPEECH_HTTPS, SPEECH_HTTP, SPEECH_TLS, SPEECH_TCP } Speech;

/* It owns its strings. Zeroed, there is nothing to free. */
typedef struct Traffic {
    char *method, *target;     /* the target is a path and a query, as sent. Only for HTTP and HTTPS */
    char *content_type, *body; /* NULL for none */
    size_t body_length;
    TextList binaries; /* the paths that lead to the calling program, of those that matter */
    Speech speech;
    uint16_t port;
    Host host;
    IpAddress address;

    bool has_address; /* the name resolves to @address. Otherwise any refusal for its address is not known */
    bool address_is_local;   /* that, or a host that is an address, is one of this machine's own */
    bool has_caller;         /* otherwise any program might call */
    bool caller_is_doubtful; /* several programs hold the socket, and @binaries are among them */
    bool opens_websocket;    /* as far as the body goes. A gateway also asks whether it may POST */
} Traffic;

void traffic_done(Traffic *traffic);
Traffic traffic_copy(const Traffic *traffic);

/* In rising order. */
typedef enum Verdict { VERDICT_DENY, VERDICT_ASK, VERDICT_ALLOW } Verdict;

/* "deny", "ask" or "allow". */
const char *verdict_name(Verdict verdict);

typedef struct Judgement {
    Verdict verdict;
    Decision
        decision; /* without its obstacle. For VERDICT_ASK, with the quotas that apply once it is approved */
    Explanation why;
} Judgement;

/* Goes through the gateway's steps: the connection, what is spoken on it, the request, and its body. */
Judgement traffic_judge(const Policy *policy, const Traffic *traffic);

/* "https", "http", "tls" or "tcp". */
const char *speech_scheme(Speech speech);

static inline bool speech_has_requests(Speech speech)
{
    return speech == SPEECH_HTTPS || speech == SPEECH_HTTP;
}

/* As `policy explain` takes it, such as "https://example.org/a?b=c" or "tcp://example.org:22". */
char *traffic_url(const Traffic *traffic);
/* One line for people, such as "GET https://example.org/ from /usr/bin/curl". It is not escaped. */
char *traffic_text(const Traffic *traffic);
/* Has `text` and `url`, and the members of a Traffic that apply. */
json_t *traffic_to_json(const Traffic *traffic);

/*
 * A whole Egress between a hostile client and a hostile server. A script is a list of steps, each a 0xff, a
 * letter (see take_step) and bytes. Whatever happens, the server gets only well-formed requests, and all
 * memory comes back.
 */
#pragma once

#include "gateway/egress.h"
#include "http/head.h"

/* The policy, and what must hold under it. Those at the end may be NULL. */
typedef struct Scene {
    const char *policy;
    const char *site; /* a name or an address, which the client reaches on port 80 */
    void (*check_dial)(const DialRequest *request);
    /* These two see what the server gets, in HTTP/1.1 and in HTTP/2. */
    void (*check_head)(const HttpHead *head);
    void (*check_field)(const char *name, const char *value);

    Grants (*make_grants)(void);
    /* At the end, with all that each had written. */
    void (*check_streams)(Reader client, Reader server, Reader gateway_to_client);
} Scene;

void world_play(const Scene *scene, Reader script);

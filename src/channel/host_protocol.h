/*
 * The version of all that cordond, a warden, a gateway, cordon-proxy and cordon-image say to each other. An
 * upgrade replaces their files while some of them run, so each makes sure of the other before it reads more.
 */
#pragma once

#include "base/error.h"

/*
 * Raise it for any change to their messages, arguments or descriptors, to the files that a running warden
 * shares with cordond, or to what a policy may hold. An upgrade across that stops every running sandbox.
 */
#define HOST_PROTOCOL_VERSION 1

/* One word, which can name a file. It has the channel's versions too, since requests pass on to a guest. */
extern const char host_protocol[];

/* For a program that has just been started, by one whose host_protocol is @starters. */
int host_protocol_check(const char *starters, Error *err);

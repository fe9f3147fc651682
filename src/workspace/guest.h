#pragma once

#include <sys/types.h>

#define WORKSPACE_DIRECTORY "/workspace"

/*
 * The "workspace" command of cordon-guest. It runs in a process of its own as the sandbox's root, with
 * argv[0] "workspace"; @uid and @gid are those of the sandbox's user, and @upper_layer is that of
 * the root's overlay, or -1. Returns the exit status.
 * "workspace changed" reads nothing, and exits 0 only if nothing has changed since it was copied in.
 */
int workspace_guest_main(int argc, char **argv, uid_t uid, gid_t gid, int upper_layer);

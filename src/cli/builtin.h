#pragma once

#include "cli/client.h"

/*
 * Runs one of cordon-guest's own commands in @sandbox, which is started if it was stopped. Its stdin is
 * read from @input and its stdout written to @output; either may be -1, and neither is closed.
 * Returns its exit status. Unless that is 0, @err holds what it said on stderr.
 */
int builtin_run(Client *client, const char *sandbox, const char *const *arguments, int input, int output,
                Error *err);

/* What the guest is held to. */
typedef struct PipeLimits {
    uint64_t bytes;      /* of stdout; past it, -EFBIG */
    uint64_t silence_ms; /* in which it neither takes nor sends; 0 for ten minutes. Past it, -ETIMEDOUT */
    uint64_t total_ms;   /* the same, however much it does; 0 for no limit */
} PipeLimits;

/* The same as builtin_run() for any @command, as the API describes one. */
int command_pipe(Client *client, const char *sandbox, const json_t *command, int input, int output,
                 PipeLimits limits, Error *err);

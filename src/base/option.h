/* Options on a command line. */
#pragma once

#include <getopt.h>

#include "base/error.h"

#define OPTION_HELP 'h'
#define HELP_OPTION                                                                                          \
    {                                                                                                        \
        "help", no_argument, NULL, OPTION_HELP                                                               \
    }

/*
 * getopt_long() with errors that say what to type. Options are never abbreviated, since a later release may
 * add one that starts alike. A value that starts with "--" must be joined to its option by "=". Returns the
 * option, 0 after the last, or -EINVAL. @letters starts with ":", or with "+:" if the first operand ends the
 * options.
 */
int arguments_next(int argc, char **argv, const char *letters, const struct option *options, Error *err);

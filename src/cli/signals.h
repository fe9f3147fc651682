#pragma once

#include <signal.h>
#include <stddef.h>

/* The set of @numbers, less those that were ignored when we started, as under nohup: they stay ignored. */
sigset_t signals_unless_ignored(const int *numbers, size_t count);

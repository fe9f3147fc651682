/* Limits on what the calling process, and all that it starts, may take. They can only be lowered. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/*
 * For a child that is about to run another program on hostile input: it gets @memory bytes of private memory
 * and @seconds of processor time, unless it had less, and leaves no core file.
 */
int resources_limit(uint64_t memory, uint64_t seconds, Error *err);
/* Likewise, but all that it maps counts. That does not suit a program which maps files, or reserves
 * addresses. */
int resources_limit_strictly(uint64_t memory, uint64_t seconds, Error *err);

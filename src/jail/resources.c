#include "jail/resources.h"

#include <sys/resource.h>

#include "base/cleanup.h"
#include "base/units.h"

/* Each thread's stack is as large as this limit, and counts as memory. */
#define STACK_SIZE (8 * MIB)

int resources_limit(UNUSED uint64_t memory, uint64_t seconds, Error *err)
{
    const struct {
        __rlimit_resource_t resource;
        rlim_t most;
    } limits[] = {
        {RLIMIT_CORE, 0},
        {RLIMIT_CPU, seconds},
        {RLIMIT_STACK, STACK_SIZE},
#ifndef CORDON_SANITIZED /* whose shadow memory is past any limit */
        {RLIMIT_DATA, memory},
#endif
    };
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        struct rlimit limit;
        if (getrlimit(limits[i].resource, &limit) < 0)
            return error_system(err, "read a resource limit");
        limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_cur, limits[i].most);
        if (setrlimit(limits[i].resource, &limit) < 0)
            return error_system(err, "set a resource limit");
    }
    return 0;
}

#include "jail/resources.h"

#include <sys/resource.h>

#include "base/cleanup.h"
#include "base/units.h"

/* Each thread's stack is as large as this limit, and counts as memory. */
#define STACK_SIZE (8 * MIB)

static int lower(__rlimit_resource_t resource, rlim_t most, Error *err)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0)
        return error_system(err, "read a resource limit");
    limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_cur, most);
    return setrlimit(resource, &limit) < 0 ? error_system(err, "set a resource limit") : 0;
}

static int limit_all(UNUSED __rlimit_resource_t kind, UNUSED uint64_t memory, uint64_t seconds, Error *err)
{
    int r = lower(RLIMIT_CORE, 0, err) ?: lower(RLIMIT_CPU, seconds, err) ?: lower(RLIMIT_STACK, STACK_SIZE, err);
#ifndef CORDON_SANITIZED /* whose shadow memory is past any limit */
    if (r == 0)
        r = lower(kind, memory, err);
#endif
    return r;
}

int resources_limit(uint64_t memory, uint64_t seconds, Error *err)
{
    return limit_all(RLIMIT_DATA, memory, seconds, err);
}

int resources_limit_strictly(uint64_t memory, uint64_t seconds, Error *err)
{
    return limit_all(RLIMIT_AS, memory, seconds, err);
}

/*
 * Limits on a machine's processes, by cgroup v1 or v2. Each group is noted in the sandbox's directory before
 * it is made, so any process that has that directory can measure or remove the groups.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

typedef enum Controller {
    CONTROLLER_CPU,    /* processors */
    CONTROLLER_MEMORY, /* bytes */
    CONTROLLER_PIDS,   /* processes and threads */
    CONTROLLER_COUNT,
} Controller;

typedef struct CgroupLimit {
    uint64_t value; /* 0 for none */
    bool required;  /* fail, rather than go without, if it cannot be enforced */
} CgroupLimit;

/* Rates a second on one whole block device, for reads and for writes each. 0 is no limit. */
typedef struct CgroupThrottle {
    dev_t device;
    uint64_t bytes, operations;
} CgroupThrottle;

typedef struct Cgroup {
    int entrances[CONTROLLER_COUNT + 2]; /* v1 also has a group to throttle, and one to count time */
    size_t count;
} Cgroup;

/* Makes the groups named after @sandbox. Fails if @throttle, which may be NULL, cannot be enforced. */
int cgroup_create(int directory, const char *sandbox, const CgroupLimit limits[CONTROLLER_COUNT],
                  const CgroupThrottle *throttle, Cgroup *ret, Error *err);
void cgroup_done(Cgroup *cgroup);

/*
 * Fails, as cgroup_create() would for a required limit, unless a sandbox that @pid started could have one of
 * @controller's. It makes and removes an empty group, and changes nothing else.
 */
int cgroup_try(pid_t pid, Controller controller, Error *err);

/* Whether a throttle covers writes that the kernel makes later, from its cache. Under v1 it does not. */
bool cgroup_throttles_writeback(void);

/* Moves the caller, which has one thread, into the groups. @cgroup may be NULL. */
int cgroup_enter(const Cgroup *cgroup, Error *err);

/* A member is CGROUP_UNKNOWN if no group counts it. */
typedef struct CgroupUsage {
    uint64_t cpu_us, memory, processes;
} CgroupUsage;

#define CGROUP_UNKNOWN UINT64_MAX

CgroupUsage cgroup_usage(int directory);

/* Removes the groups, waiting briefly for processes that are still dying. */
int cgroup_remove(int directory, Error *err);

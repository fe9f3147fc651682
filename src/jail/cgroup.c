#include "jail/cgroup.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "jail/delegation.h"

#define ROOT "/sys/fs/cgroup"
#define NOTES "cgroups"
#define CPU_PERIOD_US 100000
#define PATIENCE_MS 30000

/* What a group is made for: a Controller, or one of these. */
enum { PURPOSE_THROTTLE = CONTROLLER_COUNT, PURPOSE_COUNT_TIME, PURPOSE_COUNT };

static const struct {
    const char *v1, *v2; /* the controller. Every v2 group counts time */
    const char *limit;
} purposes[PURPOSE_COUNT] = {
    [CONTROLLER_CPU] = {"cpu", "cpu", "processors"},
    [CONTROLLER_MEMORY] = {"memory", "memory", "memory"},
    [CONTROLLER_PIDS] = {"pids", "pids", "processes"},
    [PURPOSE_THROTTLE] = {"blkio", "io", "the disk's speed"},
    [PURPOSE_COUNT_TIME] = {.v1 = "cpuacct"},
};

typedef struct Plan {
    CgroupLimit limits[PURPOSE_COUNT];
    CgroupThrottle throttle;
    const char *sandbox;
    const char *membership; /* the text of /proc/self/cgroup */
    bool unified;           /* v2, where a process is in one group */
    const char *parent;     /* of that group; NULL if none is delegated to us */
    int directory, notes;
} Plan;

static bool is_unified(void)
{
    return access(ROOT "/cgroup.controllers", F_OK) == 0;
}

static bool has_word(const char *words, const char *separators, const char *word)
{
    AUTO_FREE char *copy = text_copy(words);
    char *rest = copy;
    for (const char *next; (next = strsep(&rest, separators));)
        if (text_equal(next, word))
            return true;
    return false;
}

/* Returns the caller's group in the v1 hierarchy of @controller, or for "" in v2's. NULL if there is none. */
static char *find_own(const char *membership, const char *controller)
{
    AUTO_FREE char *lines = text_copy(membership);
    char *rest = lines;
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && has_word(controllers, ",", controller))
            return text_format(ROOT "%s%s%s", *controller ? "/" : "", controller, line);
    }
    return NULL;
}

static bool lists(int group, const char *file, const char *controller)
{
    AUTO(buffer_done) Buffer listed = {0};
    return file_read(group, file, KIB, &listed, NULL) == 0 &&
           has_word(buffer_text(&listed), " \n", controller);
}

/* Returns a v2 controller that @purpose needs and the @file of @group does not list, or NULL. */
static const char *find_missing(int group, const char *file, size_t purpose)
{
    if (!lists(group, file, purposes[purpose].v2))
        return purposes[purpose].v2;
    /* It is the memory controller that knows whose data the kernel writes back. */
    return purpose == PURPOSE_THROTTLE && !lists(group, file, "memory") ? "memory" : NULL;
}

/* Whether @path can serve the plan with the controllers that its @file lists. */
static bool can_be_parent(const char *path, const char *file, const Plan *plan)
{
    AUTO_CLOSE int group = directory_open(AT_FDCWD, path, NULL);
    bool useful = false;
    for (size_t i = 0; group >= 0 && i < PURPOSE_COUNT; i++) {
        const bool served = purposes[i].v2 && !find_missing(group, file, i);
        if (!served && plan->limits[i].required)
            return false;
        useful |= served;
    }
    return useful && access(path, W_OK) == 0;
}

/* The top of a cgroup namespace has a type: it is an ordinary group, and its owner's to set up. */
static bool owns_hierarchy(void)
{
    return geteuid() == 0 && access(ROOT "/cgroup.type", F_OK) < 0;
}

/* systemd enables only the controllers that its units need: seldom "io", and "cpu" while someone is logged
 * in. */
static void enable_at_top(const Plan *plan)
{
    for (size_t i = 0; i < PURPOSE_COUNT; i++) {
        if (!purposes[i].v2 || plan->limits[i].value == 0)
            continue;
        AUTO_FREE char *change =
            text_format("+%s%s", purposes[i].v2, i == PURPOSE_THROTTLE ? " +memory" : "");
        (void)file_write_text(AT_FDCWD, ROOT "/cgroup.subtree_control", change, NULL);
    }
}

static char *find_ancestor(const Plan *plan, const char *own)
{
    AUTO_FREE char *path = text_copy(own);
    for (char *slash; strlen(path) >= strlen(ROOT) && (slash = strrchr(path, '/')); *slash = '\0')
        if (can_be_parent(path, "cgroup.subtree_control", plan))
            return TAKE(path);
    return NULL;
}

/*
 * Where no group is delegated to Cordon itself, returns one of the service manager's, or NULL. A v2 group
 * that holds processes cannot have limited children, unless it is the root. An ordinary user can write only
 * groups that were delegated to them, and so may look further up. Root could write any, and so uses the top.
 */
static char *find_shared_parent(const Plan *plan, const char *own)
{
    if (geteuid() == 0) {
        const char *offer = owns_hierarchy() ? "cgroup.controllers" : "cgroup.subtree_control";
        return can_be_parent(ROOT, offer, plan) ? text_copy(ROOT) : NULL;
    }
    /* The nearest may lack a controller that one above it has, and serve only the limits that were asked for.
     */
    Plan whole = *plan;
    for (size_t i = 0; i < CONTROLLER_COUNT; i++)
        whole.limits[i].required = whole.limits[i].value != 0;
    return find_ancestor(&whole, own) ?: find_ancestor(plan, own);
}

static char *make_unified_parent(const Plan *plan)
{
    AUTO_FREE char *own = find_own(plan->membership, "");
    char *delegated = own ? delegation_take_up(own) : NULL;
    if (!own || delegated)
        return delegated;
    AUTO_FREE char *shared = find_shared_parent(plan, own);
    if (shared && owns_hierarchy())
        enable_at_top(plan);
    return shared ? delegation_make_shelter(shared) : NULL;
}

/* Returns the group in or below which that would put it, and changes nothing. */
static char *foresee_unified_parent(const Plan *plan)
{
    AUTO_FREE char *own = find_own(plan->membership, "");
    AUTO_FREE char *delegated = own ? delegation_find(own) : NULL;
    if (delegated)
        return can_be_parent(delegated, "cgroup.controllers", plan) ? TAKE(delegated) : NULL;
    return own ? find_shared_parent(plan, own) : NULL;
}

static int set_number(int group, const char *file, uint64_t value, Error *err)
{
    AUTO_FREE char *text = text_format("%" PRIu64, value);
    return file_write_text(group, file, text, err);
}

static int set_memory(int group, bool unified, uint64_t bytes, Error *err)
{
    int r = set_number(group, unified ? "memory.max" : "memory.limit_in_bytes", bytes, err);
    if (r == 0 && !unified)
        r = set_number(group, "memory.swappiness", 0, err);
    /* It is absent where the kernel does not account for swap. */
    const char *swap = unified ? "memory.swap.max" : "memory.memsw.limit_in_bytes";
    if (r < 0 || (faccessat(group, swap, F_OK, 0) < 0 && errno == ENOENT))
        return r;
    return set_number(group, swap, unified ? 0 : bytes, err);
}

static int set_throttle(int group, bool unified, const CgroupThrottle *throttle, Error *err)
{
    const struct {
        const char *v1_file, *v2_key;
        uint64_t value;
    } rates[] = {
        {"blkio.throttle.read_bps_device", "rbps=", throttle->bytes},
        {"blkio.throttle.write_bps_device", "wbps=", throttle->bytes},
        {"blkio.throttle.read_iops_device", "riops=", throttle->operations},
        {"blkio.throttle.write_iops_device", "wiops=", throttle->operations},
    };
    int r = 0;
    for (size_t i = 0; r == 0 && i < COUNT_OF(rates); i++) {
        AUTO_FREE char *line =
            text_format("%u:%u %s%" PRIu64, major(throttle->device), minor(throttle->device),
                        unified ? rates[i].v2_key : "", rates[i].value);
        if (rates[i].value > 0)
            r = file_write_text(group, unified ? "io.max" : rates[i].v1_file, line, err);
    }
    return r;
}

static int set_limit(int group, const Plan *plan, size_t purpose, Error *err)
{
    const uint64_t value = plan->limits[purpose].value;
    switch (purpose) {
    case CONTROLLER_CPU:
        return set_number(group, plan->unified ? "cpu.max" : "cpu.cfs_quota_us", value * CPU_PERIOD_US, err);
    case CONTROLLER_MEMORY:
        return set_memory(group, plan->unified, value, err);
    case CONTROLLER_PIDS:
        return set_number(group, "pids.max", value, err);
    case PURPOSE_THROTTLE:
        return set_throttle(group, plan->unified, &plan->throttle, err);
    default:
        return 0;
    }
}

static int refuse(const char *controller, Error *err)
{
    return error_set(err, -EACCES,
                     "no cgroup with the %s controller is delegated to Cordon (docs/limits.md says how)",
                     controller);
}

static int read_notes(int directory, TextList *groups, Error *err)
{
    AUTO(buffer_done) Buffer notes = {0};
    int r = file_read(directory, NOTES, MIB, &notes, err);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    const char *end = buffer_text(&notes) + buffer_length(&notes);
    for (const char *path = buffer_text(&notes); path < end; path += strlen(path) + 1)
        text_list_add(groups, path);
    return 0;
}

/* Another worker on this host may still have a copy of the sandbox, and would wait for ours to leave its
 * group. */
static char *choose_group(const Plan *plan, const char *parent)
{
    AUTO_FREE char *path = text_format("%s/cordon-%s", parent, plan->sandbox);
    AUTO(text_list_done) TextList own = {0};
    if (access(path, F_OK) < 0 || read_notes(plan->directory, &own, NULL) < 0 ||
        text_list_contains(&own, path))
        return TAKE(path);
    return text_format("%s-%d", path, getpid());
}

/* Returns a descriptor for the sandbox's group in @parent, and adds the way into it to @cgroup. */
static int make_group(Cgroup *cgroup, const Plan *plan, const char *parent, Error *err)
{
    AUTO_FREE char *path = choose_group(plan, parent);
    int r = fd_write_all(plan->notes, path, strlen(path) + 1);
    if (r < 0)
        return error_errno(err, r, "note the cgroup %s", path);
    if (mkdir(path, 0755) < 0 && errno != EEXIST)
        return error_system(err, "create %s", path);
    AUTO_CLOSE int group = directory_open(AT_FDCWD, path, err);
    if (group < 0)
        return group;

    /* Moving one's own thread by "tasks" spares v1 a system-wide lock, and some 10 ms. */
    int entrance = openat(group, plan->unified ? "cgroup.procs" : "tasks", O_WRONLY | O_CLOEXEC);
    if (entrance < 0)
        return error_system(err, "open %s", path);
    cgroup->entrances[cgroup->count++] = entrance;
    return fd_take(&group);
}

static int serve_v1(Cgroup *cgroup, const Plan *plan, size_t purpose, Error *err)
{
    AUTO_FREE char *parent = find_own(plan->membership, purposes[purpose].v1);
    if (!parent || access(parent, W_OK) < 0)
        return refuse(purposes[purpose].v1, err);
    AUTO_CLOSE int group = make_group(cgroup, plan, parent, err);
    return group < 0 ? group : set_limit(group, plan, purpose, err);
}

/* @group is negative if none could be made. */
static int serve_v2(int group, const Plan *plan, size_t purpose, Error *err)
{
    if (!purposes[purpose].v2)
        return 0;
    const char *missing =
        group < 0 ? purposes[purpose].v2 : find_missing(group, "cgroup.controllers", purpose);
    return missing ? refuse(missing, err) : set_limit(group, plan, purpose, err);
}

static int carry_out(const Plan *plan, Cgroup *ret, Error *err)
{
    AUTO(cgroup_done) Cgroup cgroup = {0};
    AUTO_CLOSE int group = plan->parent ? make_group(&cgroup, plan, plan->parent, err) : -1;
    for (size_t purpose = 0; purpose < PURPOSE_COUNT; purpose++) {
        if (plan->limits[purpose].value == 0)
            continue;
        int r = plan->unified ? serve_v2(group, plan, purpose, err) : serve_v1(&cgroup, plan, purpose, err);
        if (r < 0 && plan->limits[purpose].required)
            return error_prefix(err, r, "cannot enforce the limit on %s", purposes[purpose].limit);
    }
    *ret = TAKE(cgroup);
    return 0;
}

int cgroup_create(int directory, const char *sandbox, const CgroupLimit limits[CONTROLLER_COUNT],
                  const CgroupThrottle *throttle, Cgroup *ret, Error *err)
{
    AUTO(buffer_done) Buffer membership = {0};
    /* Groups left by an earlier start would still have its limits. */
    int r = cgroup_remove(directory, err);
    if (r == 0)
        r = file_read(AT_FDCWD, "/proc/self/cgroup", 64 * KIB, &membership, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int notes = openat(directory, NOTES, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (notes < 0)
        return error_system(err, "create %s", NOTES);

    const bool throttled = throttle && (throttle->bytes > 0 || throttle->operations > 0);
    Plan plan = {
        .limits = {[PURPOSE_THROTTLE] = {throttled, throttled}, [PURPOSE_COUNT_TIME] = {.value = 1}},
        .throttle = throttled ? *throttle : (CgroupThrottle){0},
        .sandbox = sandbox,
        .membership = buffer_text(&membership),
        .unified = is_unified(),
        .directory = directory,
        .notes = notes,
    };
    memcpy(plan.limits, limits, CONTROLLER_COUNT * sizeof *limits);
    AUTO_FREE char *parent = plan.unified ? make_unified_parent(&plan) : NULL;
    plan.parent = parent;
    return carry_out(&plan, ret, err);
}

void cgroup_done(Cgroup *cgroup)
{
    while (cgroup->count > 0)
        fd_close(&cgroup->entrances[--cgroup->count]);
}

int cgroup_try(pid_t pid, Controller controller, Error *err)
{
    AUTO_FREE char *listing = text_format("/proc/%d/cgroup", pid);
    AUTO(buffer_done) Buffer membership = {0};
    int r = file_read(AT_FDCWD, listing, 64 * KIB, &membership, err);
    if (r < 0)
        return r;
    Plan plan = {.membership = buffer_text(&membership)};
    plan.limits[controller] = (CgroupLimit){.value = 1, .required = true};
    AUTO_FREE char *parent =
        is_unified() ? foresee_unified_parent(&plan) : find_own(plan.membership, purposes[controller].v1);
    if (!parent || access(parent, W_OK) < 0)
        return refuse(purposes[controller].v2, err);
    AUTO_FREE char *trial = text_format("%s/cordon-trial-%d", parent, getpid());
    if (mkdir(trial, 0755) < 0 && errno != EEXIST)
        return error_system(err, "create a group in %s", parent);
    return rmdir(trial) < 0 ? error_system(err, "remove %s", trial) : 0;
}

bool cgroup_throttles_writeback(void)
{
    return is_unified();
}

int cgroup_enter(const Cgroup *cgroup, Error *err)
{
    for (size_t i = 0; cgroup && i < cgroup->count; i++)
        if (write(cgroup->entrances[i], "0", 1) < 0)
            return error_system(err, "enter a cgroup");
    return 0;
}

/* Returns the path of @file in whichever group has it, or NULL. */
static char *find_file(const TextList *groups, const char *file)
{
    for (size_t i = 0; i < groups->count; i++) {
        AUTO_FREE char *path = text_format("%s/%s", groups->items[i], file);
        if (access(path, F_OK) == 0)
            return TAKE(path);
    }
    return NULL;
}

/* Returns the number that follows @key at the start of a line of @file, or CGROUP_UNKNOWN. */
static uint64_t read_figure(const TextList *groups, const char *file, const char *key)
{
    AUTO_FREE char *path = find_file(groups, file);
    AUTO(buffer_done) Buffer content = {0};
    if (!path || file_read(AT_FDCWD, path, 64 * KIB, &content, NULL) < 0)
        return CGROUP_UNKNOWN;
    AUTO_FREE char *lines = text_copy(buffer_text(&content));
    char *rest = lines;
    uint64_t figure = 0;
    for (const char *line; (line = strsep(&rest, "\n"));)
        if ((line = text_after(line, key)) && text_to_number(line, UINT64_MAX, &figure) == 0)
            return figure;
    return CGROUP_UNKNOWN;
}

static uint64_t either(uint64_t figure, uint64_t otherwise)
{
    return figure != CGROUP_UNKNOWN ? figure : otherwise;
}

CgroupUsage cgroup_usage(int directory)
{
    AUTO(text_list_done) TextList groups = {0};
    (void)read_notes(directory, &groups, NULL);
    const uint64_t cpu_ns = read_figure(&groups, "cpuacct.usage", "");
    return (CgroupUsage){
        .cpu_us = cpu_ns != CGROUP_UNKNOWN ? cpu_ns / 1000 : read_figure(&groups, "cpu.stat", "usage_usec "),
        .memory = either(read_figure(&groups, "memory.current", ""),
                         read_figure(&groups, "memory.usage_in_bytes", "")),
        .processes = read_figure(&groups, "pids.current", ""),
    };
}

/* Waits for one of the group's processes to end. Returns false if it has none, or that one lingers. */
static bool await_member(const char *group)
{
    AUTO_FREE char *path = text_format("%s/cgroup.procs", group);
    AUTO(buffer_done) Buffer members = {0};
    if (file_read(AT_FDCWD, path, MIB, &members, NULL) < 0)
        return false;
    AUTO_CLOSE int process = process_open((pid_t)strtol(buffer_text(&members), NULL, 10));
    return process < 0 || fd_wait(process, POLLIN, PATIENCE_MS) >= 0;
}

int cgroup_remove(int directory, Error *err)
{
    AUTO(text_list_done) TextList groups = {0};
    int r = read_notes(directory, &groups, err);
    if (r < 0)
        return r;

    for (size_t i = 0; i < groups.count; i++) {
        const char *path = groups.items[i];
        for (unsigned tries = 0; (r = rmdir(path) < 0 ? last_error() : 0) == -EBUSY;)
            if (++tries == 100000 || !await_member(path))
                break;
        if (r < 0 && r != -ENOENT)
            return error_errno(err, r, "remove %s", path);
    }
    return tree_remove(directory, NOTES, err);
}

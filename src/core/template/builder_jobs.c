#include "core/template/builder_jobs.h"

#include <sys/socket.h>

#include "base/deadline.h"
#include "base/loop.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/thread.h"
#include "base/unix_socket.h"
#include "core/template/builder_request.h"
#include "vault/moment.h"

/* Of each tenant. */
#define UNFINISHED_LIMIT 16
#define FINISHED_KEPT 16
/* For the client's next request. An upload that has begun has no deadline. */
#define PATIENCE_SECONDS 120

typedef enum JobState {
    JOB_WAITING,
    JOB_RUNNING,
    JOB_SUCCEEDED,
    JOB_FAILED,
    JOB_CANCELLED,
} JobState;

struct BuildJob {
    Core *core;
    char id[24];
    char tenant[TENANT_NAME_LIMIT + 1];
    Role role;
    char *name;
    uint64_t created_ms;
    BuildLog log;
    BuildRequest request; /* the thread's */

    /* The rest is under the lock. */
    ListNode node;
    pthread_cond_t changed;
    unsigned references;
    JobState state;
    bool needs_context, needs_follower, receiving, cancelled, deleted;
    int uploader; /* while receiving; not owned */
    Context *context;
    int context_file;
    int cancel[2];
    json_t *template, *error;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static List jobs; /* oldest first; each has a reference for being here */

static void drop_input(BuildJob *job)
{
    build_request_done(&job->request);
    context_free(TAKE(job->context));
    fd_close(&job->context_file);
    fd_close(&job->cancel[0]);
    fd_close(&job->cancel[1]);
}

static void release(BuildJob *job)
{
    if (--job->references > 0)
        return;
    drop_input(job);
    build_log_done(&job->log);
    json_decref(job->template);
    json_decref(job->error);
    free(job->name);
    free(job);
}

void build_job_unref(BuildJob *job)
{
    HOLD(&lock);
    if (job)
        release(job);
}

static void forget(BuildJob *job)
{
    list_remove(&job->node);
    release(job);
}

static bool is_at_work(const BuildJob *job)
{
    return job->state <= JOB_RUNNING || job->receiving;
}

/* The caller has a reference of its own. */
static void forget_if_gone(BuildJob *job)
{
    if (job->deleted && !is_at_work(job) && job->node.list) {
        list_remove(&job->node);
        job->references--;
    }
}

static void cancel(BuildJob *job)
{
    job->cancelled = true;
    if (job->receiving)
        (void)shutdown(job->uploader, SHUT_RDWR);
    fd_close(&job->cancel[1]);
    pthread_cond_broadcast(&job->changed);
}

static int await_client(BuildJob *job, Error *err)
{
    HOLD(&lock);
    for (bool patient = true; !job->cancelled && (job->needs_context || job->needs_follower);) {
        const uint64_t deadline = clock_now_ms() + (uint64_t)PATIENCE_SECONDS * 1000;
        if (!patient)
            return error_set(err, -EINVAL, "no %s came within %d seconds",
                             job->needs_context ? "context" : "request to follow the log", PATIENCE_SECONDS);
        patient = condition_wait_until(&job->changed, &lock, deadline) || job->receiving;
    }
    job->state = JOB_RUNNING;
    return job->cancelled ? -ECANCELED : 0;
}

static json_t *describe_failure(int code, const Error *err)
{
    const bool is_input = code == -EINVAL || code == -ENOENT || code == -EEXIST || code == -EPERM;
    char printable[4 * sizeof err->message + 8];
    text_escape(printable, sizeof printable, err->message, strlen(err->message));
    return json_pack("{s:s,s:s}", "cause",
                     code == BUILD_STEP_FAILED ? "step"
                     : is_input                ? "input"
                                               : "server",
                     "message", printable);
}

static void finish(BuildJob *job, int code, json_t *template, const Error *err)
{
    if (code == -ECANCELED)
        build_log_say(&job->log, "the build was cancelled");
    else if (code < 0)
        build_log_say(&job->log, "%s", err->message);
    else
        build_log_say(&job->log, "built %s", job->name);
    HOLD(&lock);
    job->state = code == -ECANCELED ? JOB_CANCELLED : code < 0 ? JOB_FAILED : JOB_SUCCEEDED;
    job->template = template;
    job->error = job->state == JOB_FAILED ? describe_failure(code, err) : NULL;
    job->needs_context = false;
    drop_input(job);
    build_log_end(&job->log);
    forget_if_gone(job);
    release(job);
}

static void *work(void *argument)
{
    BuildJob *job = argument;
    Core *core = job->core;
    json_t *template = NULL;
    Error err = {0};
    int r = await_client(job, &err);
    if (r == 0) {
        const BuildSetting setting = {.core = core,
                                      .caller = &(Caller){.tenant = job->tenant, .role = job->role},
                                      .context = job->context,
                                      .context_file = job->context_file,
                                      .cancel = job->cancel[0],
                                      .log = &job->log};
        r = build_request_perform(&job->request, setting, &template, &err);
    }
    finish(job, r, template, &err);
    core_release(core);
    return NULL;
}

static BuildJob *job_of(ListNode *node)
{
    return CONTAINER_OF(node, BuildJob, node);
}

/* Forgets the tenant's older builds, and returns how many have not ended. */
static size_t tidy(const char *tenant)
{
    size_t finished = 0;
    size_t unfinished = 0;
    for (ListNode *node = jobs.last, *before = NULL; node; node = before) {
        BuildJob *job = job_of(node);
        before = node->previous;
        if (!text_equal(job->tenant, tenant))
            continue;
        if (is_at_work(job))
            unfinished++;
        else if (++finished > FINISHED_KEPT)
            forget(job);
    }
    return unfinished;
}

static int admit(BuildJob *job, Error *err)
{
    HOLD(&lock);
    if (tidy(job->tenant) >= UNFINISHED_LIMIT)
        return error_set(err, -EBUSY, "%d builds are under way already, which is the limit",
                         UNFINISHED_LIMIT);
    int r = thread_start(work, job);
    if (r < 0)
        return error_errno(err, r, "start the build");
    list_append(&jobs, &job->node);
    job->references += 2;
    return 0;
}

int build_jobs_add(Core *core, const Caller *caller, json_t *request, BuildJob **ret, Error *err)
{
    AUTO(build_job_unref_pointer) BuildJob *job = NEW(BuildJob);
    *job = (BuildJob){.core = core,
                      .id = "b-",
                      .role = caller->role,
                      .created_ms = moment_now(),
                      .changed = PTHREAD_COND_INITIALIZER,
                      .references = 1,
                      .context_file = -1,
                      .cancel = {-1, -1}};
    text_print(job->tenant, sizeof job->tenant, "%s", caller->tenant);
    build_log_init(&job->log);
    int r = random_hex(job->id + strlen(job->id), 8, err);
    if (r == 0)
        r = build_request_parse(core, caller, request, &job->request, err);
    if (r == 0)
        r = unix_pair(SOCK_STREAM, &job->cancel[0], &job->cancel[1], err);
    if (r < 0)
        return r;
    job->name = text_copy(job->request.name);
    job->needs_context = job->request.plan.uses_context;
    job->needs_follower = job->request.attached;

    core_hold(core);
    if ((r = admit(job, err)) < 0) {
        core_release(core);
        return r;
    }
    *ret = TAKE(job);
    return 0;
}

static bool is_seen_by(const BuildJob *job, const Caller *caller)
{
    return !job->deleted && text_equal(job->tenant, caller->tenant);
}

int build_jobs_find(const Caller *caller, const char *id, BuildJob **ret, Error *err)
{
    HOLD(&lock);
    LIST_FOR_EACH (node, &jobs) {
        BuildJob *job = job_of(node);
        if (text_equal(job->id, id) && is_seen_by(job, caller)) {
            job->references++;
            *ret = job;
            return 0;
        }
    }
    return error_set(err, -ENOENT, "there is no build %s", id);
}

static json_t *describe(const BuildJob *job)
{
    static const char *const states[] = {"waiting", "running", "succeeded", "failed", "cancelled"};
    return json_pack("{s:s,s:s,s:s,s:b,s:o,s:o?,s:o?}", "id", job->id, "name", job->name, "state",
                     states[job->state], "needs_context", job->needs_context, "created",
                     moment_to_precise_json(job->created_ms), "template", json_deep_copy(job->template),
                     "error", json_deep_copy(job->error));
}

json_t *build_job_describe(BuildJob *job)
{
    HOLD(&lock);
    return describe(job);
}

json_t *build_jobs_list(const Caller *caller)
{
    json_t *list = json_array();
    HOLD(&lock);
    LIST_FOR_EACH (node, &jobs)
        if (is_seen_by(job_of(node), caller))
            json_array_append_new(list, describe(job_of(node)));
    return list;
}

BuildLog *build_job_log(BuildJob *job)
{
    return &job->log;
}

static bool begin_receiving(BuildJob *job, int client)
{
    HOLD(&lock);
    if (!job->needs_context || job->receiving || job->cancelled)
        return false;
    job->uploader = client;
    return job->receiving = true;
}

int build_job_put_context(BuildJob *job, int client, int (*receive)(void *context, int file, Error *err),
                          void *context, Error *err)
{
    if (!begin_receiving(job, client))
        return error_set(err, -EEXIST, "the build %s is not waiting for a context", job->id);
    AUTO_CLOSE int file = builder_open_spool(job->core, err);
    AUTO(context_free_pointer) Context *index = NULL;
    int r = file < 0 ? file : receive(context, file, err);
    if (r == 0)
        r = lseek(file, 0, SEEK_SET) < 0 ? error_system(err, "read the context")
                                         : context_index(file, &index, err);

    HOLD(&lock);
    job->receiving = false;
    forget_if_gone(job);
    if (job->cancelled || !job->needs_context)
        return error_set(err, -EEXIST, "the build %s has ended", job->id);
    if (r == 0) {
        job->context = TAKE(index);
        job->context_file = fd_take(&file);
        job->needs_context = false;
    } else if (job->needs_follower) {
        cancel(job);
    }
    pthread_cond_broadcast(&job->changed);
    return r;
}

static bool attach(BuildJob *job)
{
    HOLD(&lock);
    if (job->needs_follower)
        pthread_cond_broadcast(&job->changed);
    return TAKE(job->needs_follower);
}

int build_job_read_log(BuildJob *job, LogReading *reading)
{
    const bool owns = reading->follows && attach(job);
    int r = build_log_read(&job->log, reading);
    HOLD(&lock);
    if (r < 0 && owns)
        cancel(job);
    return r;
}

void build_job_delete(BuildJob *job)
{
    HOLD(&lock);
    cancel(job);
    job->deleted = true;
    forget_if_gone(job);
}

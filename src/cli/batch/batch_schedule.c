/*
 * Which task runs when. Tasks that start alike are neighbours, and each such group's image is readied once,
 * while the group before it runs. One image is readied at a time, so a layer that several share is fetched
 * and converted once, and a boot snapshot is used up before later ones can push it out of the cache.
 *
 * A task that finds no room is left for another round. Nothing announces that a server's disk has room again,
 * so a round in which no task ran is followed by a pause.
 */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/units.h"
#include "cli/batch/batch.h"
#include "cli/commands.h"
#include "cli/signals.h"

/* The first is beside other tasks. The second has the server evict their images, and the third gains by it.
 */
#define PREPARATION_TRIES 3
#define FIRST_PAUSE_MS 1000
#define PAUSE_LIMIT_MS 300000 /* each try may be a download */

typedef struct Entry {
    const BatchTask *task;
    pid_t process; /* 0 unless it runs */
} Entry;

/* One round. */
typedef struct Schedule {
    Batch *batch;
    bool *is_finished; /* for each of the batch's tasks */
    bool is_last;      /* want of room is then an error */
    Entry *entries;
    size_t count;
    size_t next;       /* the first that has not been started */
    size_t last_group; /* the first of the group that was readied last, or is being */
    size_t ready;      /* the first whose image is not ready */
    pid_t preparer;
    unsigned refusals; /* of the group at @ready, for want of room */
    size_t running;
} Schedule;

/* Returns the pid. */
static int spawn(const Schedule *schedule, int (*run)(const Batch *, const BatchTask *),
                 const BatchTask *task, Error *err)
{
    const pid_t parent = getpid();
    const pid_t child = fork();
    if (child != 0)
        return child < 0 ? error_system(err, "start a process") : child;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_CORDON);
    /* The lock on the output is the parent's alone, and it alone answers Ctrl-C. */
    close(schedule->batch->directory);
    char name[256];
    text_print(name, sizeof name, "cordon: %s", task->id);
    log_set_name(name);
    _exit(run(schedule->batch, task));
}

static int prepare_next_group(Schedule *schedule, Error *err)
{
    if (schedule->preparer || schedule->ready == schedule->count || schedule->next < schedule->last_group)
        return 0;
    if (schedule->refusals > 0 && (schedule->running > 0 || schedule->next < schedule->ready))
        return 0;
    schedule->last_group = schedule->ready;
    const int child = spawn(schedule, task_prepare, schedule->entries[schedule->ready].task, err);
    schedule->preparer = MAX(child, 0);
    return MIN(child, 0);
}

static void note_prepared(Schedule *schedule, int status)
{
    const BatchTask *first = schedule->entries[schedule->last_group].task;
    schedule->preparer = 0;
    if (status == EXIT_CROWDED && ++schedule->refusals < PREPARATION_TRIES)
        return;
    schedule->refusals = 0;
    while (schedule->ready < schedule->count &&
           tasks_start_alike(schedule->entries[schedule->ready].task, first))
        schedule->ready++;
    if (status == EXIT_CROWDED && !schedule->is_last)
        schedule->next = schedule->ready;
}

static int start_tasks(Schedule *schedule, Error *err)
{
    while (schedule->next < schedule->ready && schedule->running < schedule->batch->jobs) {
        Entry *entry = &schedule->entries[schedule->next];
        const int child = batch_clear_task(schedule->batch, entry->task, err)
                              ?: spawn(schedule, task_run, entry->task, err);
        if (child < 0)
            return child;
        entry->process = child;
        schedule->running++;
        schedule->next++;
    }
    return prepare_next_group(schedule, err);
}

static int note_ended(Schedule *schedule, Entry *entry, int status, Error *err)
{
    entry->process = 0;
    schedule->running--;
    if (status == EXIT_CROWDED && !schedule->is_last)
        return 0;
    schedule->is_finished[entry->task - schedule->batch->tasks.items] = true;
    return batch_publish(schedule->batch, entry->task, status, err);
}

static int reap(Schedule *schedule, Error *err)
{
    int r = 0;
    int status = 0;
    for (pid_t child; r == 0 && (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (child == schedule->preparer)
            note_prepared(schedule, process_exit_code(status));
        for (size_t i = 0; i < schedule->next; i++)
            if (schedule->entries[i].process == child)
                r = note_ended(schedule, &schedule->entries[i], process_exit_code(status), err);
    }
    return r;
}

static void end_process(pid_t process)
{
    if (process > 0 && kill(process, SIGKILL) == 0)
        (void)process_wait(process);
}

static void schedule_done(Schedule *schedule)
{
    end_process(schedule->preparer);
    for (size_t i = 0; i < schedule->next; i++)
        end_process(schedule->entries[i].process);
    free(schedule->entries);
}

static sigset_t signals_to_await(void)
{
    static const int numbers[] = {SIGCHLD, SIGHUP, SIGINT, SIGTERM};
    return signals_unless_ignored(numbers, COUNT_OF(numbers));
}

/* This and the next return the number of the signal that interrupted them, or 0. */
static int run_round(Batch *batch, bool *is_finished, bool is_last, const sigset_t *signals, Error *err)
{
    AUTO(schedule_done) Schedule schedule = {.batch = batch, .is_last = is_last};
    schedule.is_finished = is_finished;
    schedule.entries = memory_new(batch->tasks.count, sizeof(Entry));
    for (size_t i = 0; i < batch->tasks.count; i++)
        if (!is_finished[i])
            schedule.entries[schedule.count++].task = &batch->tasks.items[i];

    int r = 0;
    while (r == 0 && (r = start_tasks(&schedule, err)) == 0 && (schedule.running > 0 || schedule.preparer)) {
        const int number = sigwaitinfo(signals, NULL);
        r = number > 0 && number != SIGCHLD ? number : reap(&schedule, err);
    }
    return r;
}

static int pause_for(uint64_t ms, const sigset_t *signals)
{
    sigset_t interruptions = *signals;
    sigdelset(&interruptions, SIGCHLD);
    const struct timespec length = {(time_t)(ms / 1000), (long)(ms % 1000 * 1000000)};
    const int number = sigtimedwait(&interruptions, NULL, &length);
    return MAX(number, 0);
}

static size_t count_unfinished(const Batch *batch, const bool *is_finished)
{
    size_t count = 0;
    for (size_t i = 0; i < batch->tasks.count; i++)
        count += !is_finished[i];
    return count;
}

int batch_run_tasks(Batch *batch, bool *is_finished, Error *err)
{
    const sigset_t signals = signals_to_await();
    sigset_t before;
    (void)sigprocmask(SIG_BLOCK, &signals, &before);
    const uint64_t patience_ms = batch->sandbox.wait_ms ?: UINT64_MAX;
    uint64_t paused_ms = 0; /* since a task last ended */
    int r = 0;
    for (size_t left; r == 0 && (left = count_unfinished(batch, is_finished)) > 0;) {
        r = run_round(batch, is_finished, paused_ms >= patience_ms, &signals, err);
        if (r != 0 || count_unfinished(batch, is_finished) < left) {
            paused_ms = 0;
            continue;
        }
        const uint64_t ms = MIN(MIN(MAX(paused_ms, FIRST_PAUSE_MS), PAUSE_LIMIT_MS), patience_ms - paused_ms);
        log_line("no room for the tasks that are left (%zu): trying again in %s; --wait limits this", left,
                 duration_text(ms).text);
        r = pause_for(ms, &signals);
        paused_ms += ms;
    }
    (void)sigprocmask(SIG_SETMASK, &before, NULL);
    return r;
}

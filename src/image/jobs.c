#include "image/jobs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/places.h"
#include "base/process.h"
#include "base/text.h"
#include "channel/host_protocol.h"
#include "image/room.h"

typedef struct Job {
    TextList words;
    int fds[JOB_FIRST_LAYER + STACK_LAYER_LIMIT];
    size_t fd_count;
    const Feed *feed;
    Buffer answer;
} Job;

static Job job_of(const char *name, int input, int file)
{
    Job job = {
        .fds = {input, -1, STDERR_FILENO, file},
        .fd_count = JOB_FIRST_LAYER,
        .answer = buffer_with_limit(JOB_ANSWER_LIMIT),
    };
    text_list_add_all(&job.words, TEXTS("", name));
    return job;
}

static void job_done(Job *job)
{
    text_list_done(&job->words);
    buffer_done(&job->answer);
}

static void add_number(Job *job, uint64_t number)
{
    text_list_add_format(&job->words, "%" PRIu64, number);
}

/* Leaves the result alone in job->answer. */
static int interpret(Job *job, int status, Error *err)
{
    Reader answer = buffer_reader(&job->answer);
    const int code = -reader_u8(&answer);
    if (status != 0 || answer.failed)
        return error_set(err, -EIO,
                         "cordon-image ended with status %d: it may have run out of memory or time", status);
    if (code == 0) {
        buffer_consume(&job->answer, 1);
        return 0;
    }
    char message[sizeof err->message];
    text_escape(message, sizeof message, answer.next, answer.left);
    return error_set(err, code == -EINVAL || code == -ENOSPC ? code : -EIO, "%s", message);
}

static int start(Job *job, pid_t *ret, Error *err)
{
    text_list_add(&job->words, host_protocol);
    free(TAKE(job->words.items[0]));
    int r = place_of_program("cordon-image", &job->words.items[0], err);
    AUTO_FREE char *search = text_format("PATH=%s", getenv("PATH") ?: "");
    const ProcessSpec spec = {
        .arguments = (const char *const *)job->words.items,
        .environment = TEXTS(search),
        .fds = job->fds,
        .fd_count = job->fd_count,
        .directory = "/",
    };
    return r < 0 || process_start(&spec, ret, err) < 0 ? -EIO : 0;
}

static int run(Job *job, Error *err)
{
    int answers[2];
    int input[2] = {-1, -1};
    if (pipe2(answers, O_CLOEXEC) < 0)
        return error_system(err, "create a pipe");
    AUTO_CLOSE int answer = answers[0];
    int r = job->feed && pipe2(input, O_CLOEXEC) < 0 ? error_system(err, "create a pipe") : 0;
    if (job->feed)
        job->fds[STDIN_FILENO] = input[0];
    job->fds[STDOUT_FILENO] = answers[1];
    pid_t pid = 0;
    if (r == 0)
        r = start(job, &pid, err);
    fd_close(&answers[1]);
    fd_close(&input[0]);
    if (r == 0 && job->feed)
        r = job->feed->write(job->feed->context, input[1], err);
    fd_close(&input[1]);
    if (pid == 0)
        return r;

    /* A helper that has stopped reading has a better reason to give. */
    if (r == -EPIPE)
        r = 0;
    if (r < 0 || buffer_read_all(&job->answer, answer) < 0)
        kill(pid, SIGKILL);
    int status = process_wait(pid);
    return r < 0 ? r : interpret(job, status, err);
}

static int malformed(Error *err)
{
    return error_set(err, -EIO, "cordon-image gave a malformed answer");
}

int job_make_layer(const LayerJob *layer, LayerOutcome *ret, Error *err)
{
    AUTO(job_done) Job job = job_of("layer", layer->tar, layer->output);
    const uint64_t numbers[] = {
        room_beside(layer->output), layer->stamp, layer->kept, layer->count, layer->length, layer->budget,
    };
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        add_number(&job, numbers[i]);
    text_list_add(&job.words, layer->directory ?: "/");
    for (size_t i = 0; i < layer->count; i++)
        job.fds[job.fd_count++] = layer->layers[i];
    int r = run(&job, err);
    if (r < 0)
        return r;

    Reader answer = buffer_reader(&job.answer);
    ret->changed = reader_u8(&answer);
    ret->budget = reader_u64(&answer);
    if (!sha256_from_hex(reader_string(&answer), &ret->content) || reader_finish(&answer) < 0 ||
        ret->budget > layer->budget)
        return malformed(err);
    return 0;
}

static int run_for_plan(Job *job, ImagePlan *ret, Error *err)
{
    int r = run(job, err);
    return r == 0 && image_plan_read(buffer_reader(&job->answer), ret) < 0 ? malformed(err) : r;
}

int job_plan_bundle(const Feed *feed, const char *wanted, int spool, ImagePlan *ret, Error *err)
{
    AUTO(job_done) Job job = job_of("bundle", -1, spool);
    job.feed = feed;
    add_number(&job, room_beside(spool));
    text_list_add(&job.words, wanted);
    return run_for_plan(&job, ret, err);
}

int job_plan_documents(Reader manifest, Reader configuration, ImagePlan *ret, Error *err)
{
    AUTO_CLOSE int first = fd_sealed_with("manifest", manifest.next, manifest.left);
    AUTO_CLOSE int second = fd_sealed_with("configuration", configuration.next, configuration.left);
    if (first < 0 || second < 0)
        return error_errno(err, MIN(first, second), "hold its manifest");
    AUTO(job_done) Job job = job_of("describe", first, second);
    return run_for_plan(&job, ret, err);
}

int job_expand(const Feed *feed, uint64_t limit, int file, Error *err)
{
    AUTO(job_done) Job job = job_of("expand", -1, file);
    job.feed = feed;
    add_number(&job, limit);
    return run(&job, err);
}

int job_unpack(int layer, const char *directory, uint64_t *ret_size, Error *err)
{
    AUTO(job_done) Job job = job_of("unpack", -1, layer);
    AUTO_CLOSE int place = directory_open(AT_FDCWD, directory, err);
    if (place < 0)
        return place;
    add_number(&job, room_beside(place));
    text_list_add(&job.words, directory);
    int r = run(&job, err);
    Reader answer = buffer_reader(&job.answer);
    *ret_size = reader_u64(&answer);
    return r == 0 && reader_finish(&answer) < 0 ? malformed(err) : r;
}

int job_remove(const char *directory, const char *name, Error *err)
{
    AUTO(job_done) Job job = job_of("remove", -1, -1);
    text_list_add_all(&job.words, TEXTS(directory, name));
    return run(&job, err);
}

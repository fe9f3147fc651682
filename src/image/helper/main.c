/*
 * cordon-image: all that parses an image. cordond runs it once for each job (see image/jobs.c), and it shuts
 * itself in before it reads a byte. It answers on stdout: an errno in one byte, then a message or the result.
 */
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "channel/host_protocol.h"
#include "image/helper/apply.h"
#include "image/helper/bundle.h"
#include "image/helper/expand.h"
#include "image/helper/guard.h"
#include "image/helper/manifest.h"
#include "image/helper/unpack.h"
#include "image/jobs.h"
#include "jail/capabilities.h"
#include "jail/jail.h"
#include "jail/mount.h"
#include "jail/resources.h"

#define MEMORY_LIMIT (4 * GIB)
#define PROCESSOR_SECONDS 1800

static uint64_t number(const char *text)
{
    uint64_t value = 0;
    (void)text_to_number(text, UINT64_MAX, &value);
    return value;
}

/* Leaves this process its descriptors, and no file, network or privilege. */
static int isolate(Error *err)
{
    /* These two load what they need on first use. */
    (void)sha256_of(reader_of("", 0));
    json_object_seed(0);
    IdMap map = idmap_for_caller(0);
    int r = resources_limit_strictly(MEMORY_LIMIT, PROCESSOR_SECONDS, err);
    return r < 0 ? r : jail_isolate(idmap_spare_id(&map), SECCOMP_FILES, err);
}

/* Leaves it @directory as its root, and the right to give files there any of a container's owners. */
static int enter(const char *directory, const IdMap *map, Error *err)
{
    const pid_t parent = getppid();
    int r = resources_limit_strictly(MEMORY_LIMIT, PROCESSOR_SECONDS, err);
    if (r < 0 || (r = idmap_enter(map, err)) < 0)
        return r;
    if (unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_system(err, "create namespaces");
    AUTO_CLOSE int root = mount_copy(directory, MOUNT_PLAIN | MOUNT_ATTR_NOEXEC, err);
    r = root < 0 ? root : mount_pivot(root, err);
    if (r == 0)
        r = capabilities_keep(1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_FSETID,
                              err);
    if (r == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent))
        r = error_set(err, -ESRCH, "the parent has gone");
    return r < 0 ? r : seccomp_confine(SECCOMP_FILES, err);
}

/* Readers and the view last until the process ends. */
static int load_layers(View *view, uint64_t first, uint64_t end, Error *err)
{
    int r = 0;
    for (uint64_t i = first; r == 0 && i < end; i++) {
        SquashReader *layer = NULL;
        r = squash_reader_open(JOB_FIRST_LAYER + (int)i, &layer, err);
        if (r == 0)
            r = view_load(view, layer, err);
    }
    return r;
}

/* ROOM STAMP KEPT LAYERS LENGTH BUDGET DIRECTORY: see LayerJob. */
static int run_layer(char **words, Buffer *result, Error *err)
{
    AUTO(view_done) View view;
    view_init(&view);
    AUTO(layer_writer_free_pointer) LayerWriter *writer = NULL;
    AUTO(tar_stream_free_pointer) TarStream *stream = NULL;
    uint64_t budget = number(words[5]);
    Sha256 content;
    int r = isolate(err);
    if (r < 0 || (r = load_layers(&view, 0, number(words[2]), err)) < 0)
        return r;
    view_seal(&view);
    r = load_layers(&view, number(words[2]), number(words[3]), err);
    if (r == 0)
        r = layer_writer_open(JOB_FILE, number(words[0]), (uint32_t)number(words[1]), &writer, err);
    if (r == 0)
        r = tar_stream_open(STDIN_FILENO, number(words[4]), &stream, err);
    if (r == 0)
        r = apply_tar(stream, &view, writer, &budget, err);
    if (r == 0)
        r = tar_stream_finish(stream, &content, err);
    if (r == 0)
        r = apply_directory(&view, words[6], err);
    if (r < 0 || (r = layer_writer_finish(writer, &view, err)) < 0)
        return r;
    buffer_add_u8(result, (uint8_t)r);
    buffer_add_u64(result, budget);
    return buffer_add_string(result, content.hex);
}

static int write_plan(const ImagePlan *plan, Buffer *result, Error *err)
{
    if (image_plan_write(plan, result) < 0)
        return error_set(err, -EINVAL, "its settings are larger than the limit of %s",
                         size_text(JOB_ANSWER_LIMIT).text);
    return 0;
}

/* ROOM WANTED */
static int run_bundle(char **words, Buffer *result, Error *err)
{
    AUTO(tar_stream_free_pointer) TarStream *stream = NULL;
    AUTO(image_plan_done) ImagePlan plan = {0};
    int r = isolate(err);
    if (r == 0)
        r = tar_stream_open(STDIN_FILENO, IMAGE_SIZE_LIMIT + GIB, &stream, err);
    if (r == 0)
        r = bundle_read(stream, JOB_FILE, number(words[0]), words[1], &plan, err);
    return r < 0 ? r : write_plan(&plan, result, err);
}

static int read_document(int fd, const char *what, json_t **ret, Error *err)
{
    AUTO(buffer_done) Buffer bytes = buffer_with_limit(IMAGE_DOCUMENT_LIMIT);
    int r = buffer_read_all(&bytes, fd);
    return r < 0 ? error_errno(err, r, "read %s", what)
                 : document_parse(buffer_reader(&bytes), what, ret, err);
}

static int run_describe(UNUSED char **words, Buffer *result, Error *err)
{
    AUTO_JSON json_t *manifest = NULL;
    AUTO_JSON json_t *configuration = NULL;
    AUTO(image_plan_done) ImagePlan plan = {0};
    int r = isolate(err);
    if (r == 0)
        r = read_document(STDIN_FILENO, "its manifest", &manifest, err);
    if (r == 0)
        r = read_document(JOB_FILE, "its configuration", &configuration, err);
    if (r == 0)
        r = manifest_read(manifest, &plan, err);
    if (r == 0)
        r = configuration_read(configuration, &plan, err);
    return r < 0 ? r : write_plan(&plan, result, err);
}

/* LIMIT */
static int run_expand(char **words, UNUSED Buffer *result, Error *err)
{
    int r = isolate(err);
    return r < 0 ? r : expand_stream(STDIN_FILENO, JOB_FILE, number(words[0]), err);
}

/* ROOM DIRECTORY */
static int run_unpack(char **words, Buffer *result, Error *err)
{
    AUTO(squash_reader_free_pointer) SquashReader *layer = NULL;
    const IdMap map = idmap_for_caller(0);
    uint64_t size = 0;
    int r = enter(words[1], &map, err);
    if (r == 0)
        r = squash_reader_open(JOB_FILE, &layer, err);
    if (r == 0)
        r = unpack_layer(layer, map.kind != IDMAP_SINGLE, number(words[0]), &size, err);
    return r < 0 ? r : buffer_add_u64(result, size);
}

/* DIRECTORY NAME */
static int run_remove(char **words, UNUSED Buffer *result, Error *err)
{
    const IdMap map = idmap_for_caller(0);
    int r = enter(words[0], &map, err);
    return r < 0 ? r : tree_remove(AT_FDCWD, words[1], err);
}

static int run_job(int argc, char **argv, Buffer *result, Error *err)
{
    static const struct {
        const char *name;
        int words;
        int (*run)(char **words, Buffer *result, Error *err);
    } jobs[] = {
        {"layer", 7, run_layer},   {"bundle", 2, run_bundle}, {"describe", 0, run_describe},
        {"unpack", 2, run_unpack}, {"remove", 2, run_remove}, {"expand", 1, run_expand},
    };
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        if (argc == 3 + jobs[i].words && text_equal(argv[1], jobs[i].name))
            return jobs[i].run(argv + 2, result, err);
    return error_set(err, -ENOSYS, "cordon-image is run by cordond");
}

int main(int argc, char **argv)
{
    Error err = {0};
    log_set_name("cordon-image");
    if (argc > 2 && text_equal(argv[1], "guard")) {
        int status = guard_run(argv + 2, &err);
        if (status < 0)
            log_line("%s", err.message);
        _exit(status < 0 ? 1 : status);
    }

    Buffer answer = buffer_with_limit(JOB_ANSWER_LIMIT);
    buffer_add_u8(&answer, 0);
    int r = host_protocol_check(argv[argc - 1], &err) ?: run_job(argc, argv, &answer, &err);
    if (r < 0) {
        buffer_clear(&answer);
        buffer_add_u8(&answer, (uint8_t)-r);
        buffer_add_text(&answer, err.message);
    }
    /* What runs at exit may need more than the jail allows. */
    _exit(fd_write_all(STDOUT_FILENO, buffer_data(&answer), buffer_length(&answer)) < 0);
}

#include "rig.h"

#include <signal.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/process.h"
#include "workspace/guest_commands.h"

void shell(const char *directory, const char *script)
{
    Error err = {0};
    const ProcessSpec spec = {.arguments = TEXTS("sh", "-exc", script), .directory = directory};
    if (process_run(&spec, NULL, &err) < 0)
        fail_msg("%s", err.message);
}

void make_repository(void)
{
    shell("host", "git init -qb main; echo one >a; printf '*.log\\nbuild/\\n' >.gitignore; git add .; git "
                  "commit -qm a");
}

int rig_set_up(void **state)
{
    Rig *rig = NEW(Rig);
    *state = rig;
    rig->directory = text_copy("/tmp/cordon-workspace-XXXXXX");
    if (!mkdtemp(rig->directory) || chdir(rig->directory) < 0)
        return -1;
    umask(022);
    setenv("HOME", rig->directory, 1);
    setenv("GIT_CONFIG_NOSYSTEM", "1", 1);
    unsetenv("XDG_CONFIG_HOME");
    shell(
        ".",
        "mkdir host guest outside; echo canary >outside/canary; git config --global user.name Tester;"
        "git config --global user.email tester@example.org; git config --global protocol.file.allow always");
    return 0;
}

int rig_tear_down(void **state)
{
    Rig *rig = *state;
    shell(rig->directory, "test \"$(ls -A outside)\" = canary; grep -qx canary outside/canary;"
                          "test -z \"$(find host -name '.cordon-*')\"");
    int r = chdir("/") < 0 ? -1 : tree_remove(AT_FDCWD, rig->directory, NULL);
    selection_free(rig->selection);
    changes_done(&rig->changes);
    text_list_done(&rig->include);
    text_list_done(&rig->exclude);
    free(rig->directory);
    free(rig);
    return r;
}

/*
 * The guest is this program, run afresh. A mere fork would not do: copy_in() has a thread, and the
 * sanitizer's allocator stays locked in a child that is forked while that thread is in it.
 */
__attribute__((constructor)) static void be_guest_if_asked(int count, char **arguments)
{
    if (count < 2 || !text_equal(arguments[1], "workspace"))
        return;
    const GuestSetting setting = {"guest", "state", STDIN_FILENO, STDOUT_FILENO, getuid(), getgid(), -1};
    _exit(guest_command_run(&setting, count - 2, arguments + 2));
}

static int be_forger(const Rig *rig, int input, int output)
{
    int kept = STDERR_FILENO;
    if (process_arrange_fds((const int[]){input, output, STDERR_FILENO}, 3, &kept) < 0 ||
        close_range(3, ~0U, 0) < 0)
        return 3;
    (void)fd_write_all(STDOUT_FILENO, buffer_data(rig->forged), buffer_length(rig->forged));
    close(STDOUT_FILENO);
    char heard[4096];
    while (read(STDIN_FILENO, heard, sizeof heard) > 0)
        ;
    return 0;
}

static int run_guest(void *context, const char *const *arguments, int input, int output, Error *err)
{
    const Rig *rig = context;
    AUTO(text_list_done) TextList words = {0};
    text_list_add(&words, "/proc/self/exe");
    text_list_add_all(&words, arguments);
    const ProcessSpec spec = {
        .arguments = (const char *const *)words.items,
        .fds = (const int[]){input, output, STDERR_FILENO},
        .fd_count = 3,
    };
    pid_t pid = rig->forged ? fork() : -1;
    if (pid == 0)
        _exit(be_forger(rig, input, output));
    if (!rig->forged && process_start(&spec, &pid, err) < 0)
        return -EIO;
    /* The host must see the end of the guest's output when the guest closes it, not when it exits. */
    AUTO_CLOSE int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (output >= 0)
        dup2(null, output);
    return process_wait(pid);
}

GuestCall rig_call(Rig *rig)
{
    return (GuestCall){run_guest, rig};
}

void rig_copy_in(Rig *rig)
{
    if (selection_new("host", &rig->include, &rig->exclude, &rig->selection, &rig->err) < 0 ||
        copy_in(rig->selection, &(GuestCall){run_guest, rig}, false, &rig->err) < 0)
        fail_msg("%s", rig->err.message);
}

int rig_review(Rig *rig, const Review *review)
{
    /* By way of its stored form, as `cordon diff` has it. */
    Baseline *baseline = &rig->selection->baseline;
    AUTO(buffer_done) Buffer stored = {0};
    assert_int_equal(baseline_encode(baseline, &stored, NULL), 0);
    baseline_done(baseline);
    assert_int_equal(baseline_decode(buffer_reader(&stored), baseline, NULL), 0);

    changes_done(&rig->changes);
    return review_run(review, baseline, &(GuestCall){run_guest, rig}, &rig->changes, &rig->err);
}

void rig_write_back(Rig *rig)
{
    if (rig_review(rig, &(Review){.mode = REVIEW_APPLY}) < 0)
        fail_msg("%s", rig->err.message);
}

int rig_changed(Rig *rig)
{
    return run_guest(rig, TEXTS("workspace", "changed"), -1, -1, NULL);
}

static const Change *listed(const Rig *rig, const char *path)
{
    static const Change unlisted = {.status = STATUS_COUNT, .reason = REASON_COUNT};
    const Change *change = changes_find(&rig->changes, path);
    if (!change)
        fail_msg("%s is not listed", path);
    return change ? change : &unlisted;
}

void assert_status(const Rig *rig, const char *path, Status status)
{
    const Change *change = listed(rig, path);
    if (change->status != status)
        fail_msg("%s is %s: %s", path, change_status_name(change), change_explanation(change));
}

void assert_reason(const Rig *rig, const char *path, Reason reason)
{
    const Change *change = listed(rig, path);
    if (change->reason != reason)
        fail_msg("%s is %s: %s", path, change_status_name(change), change_explanation(change));
}

void assert_nothing_outstanding(const Rig *rig)
{
    for (size_t i = 0; i < rig->changes.count; i++)
        if (change_is_outstanding(&rig->changes.items[i]))
            assert_status(rig, rig->changes.items[i].entry.path, STATUS_APPLIED);
}

void assert_notice(const Rig *rig, Notice notice, const char *expected)
{
    const TextList *paths = &rig->selection->notices[notice];
    AUTO(buffer_done) Buffer joined = buffer_with_limit(MIB);
    for (size_t i = 0; i < paths->count; i++)
        buffer_add_format(&joined, "%s%s", i > 0 ? " " : "", paths->items[i]);
    assert_string_equal(buffer_text(&joined), expected);
}

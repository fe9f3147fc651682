/* Both directions in turn, as `cordon sync` runs them. */
#include "rig.h"

#include "base/file.h"
#include "workspace/push.h"
#include "workspace/tree.h"
#include "workspace/watch_report.h"
#include "workspace/watcher.h"

#define ALIKE "diff -r --no-dereference -x .git host guest"

/* Returns how many changes got @verdict. */
static size_t push(Rig *rig, const Focus *focus, PutMode mode, Verdict verdict)
{
    const GuestCall call = rig_call(rig);
    AUTO(push_done) Push sent = {0};
    if (push_run(&rig->selection->baseline, focus, mode, &call, &sent, &rig->err) < 0)
        fail_msg("%s", rig->err.message);
    size_t count = 0;
    for (size_t i = 0; i < sent.sent.count; i++)
        count += push_verdict(&sent, i) == verdict;
    return count;
}

static void sync_both(Rig *rig)
{
    const GuestCall call = rig_call(rig);
    assert_true(push_agreement(&rig->selection->baseline, &call, &rig->err) >= 0);
    if (push(rig, NULL, PUT_MERGE, VERDICT_CLASH) > 0)
        assert_int_equal(push(rig, NULL, PUT_OVERRULE, VERDICT_FAILED), 0);
    rig_write_back(rig);
}

static void assert_at_rest(Rig *rig)
{
    const GuestCall call = rig_call(rig);
    assert_nothing_outstanding(rig);
    shell(".", ALIKE);
    rig_write_back(rig);
    if (rig->changes.count > 0)
        fail_msg("%s is listed again", rig->changes.items[0].entry.path);
    assert_int_equal(push(rig, NULL, PUT_MERGE, VERDICT_APPLIED), 0);
    assert_int_equal(push_agreement(&rig->selection->baseline, &call, &rig->err), 0);
}

static void test_every_conflict_keeps_both(void **state)
{
    Rig *rig = *state;
    shell("host", "mkdir d e; for f in both mine theirs kind d/f e/f; do echo old >$f; done");
    rig_copy_in(rig);
    shell("host", "echo h >both; echo h >mine; rm -r theirs kind d; mkdir kind; echo h >kind/f; echo h >d;"
                  "echo h >e/new; echo h >added");
    shell("guest",
          "echo g >both; rm -r mine e; echo g >theirs; echo g >kind; echo g >d/f; echo g >e; echo g >added");
    sync_both(rig);
    assert_at_rest(rig);
    shell("host",
          "for f in both mine kind/f d e/new added; do grep -x h $f; done; test ! -e e/f;"
          "for f in both.conflict-* theirs kind.conflict-* d.conflict-*/f e.conflict-* added.conflict-*;"
          "do grep -x g $f; done");
}

static void test_the_sandbox_cannot_unignore_a_file(void **state)
{
    Rig *rig = *state;
    make_repository();
    shell("host", "echo HUSH >old.log; mkdir build sub; echo HUSH >build/key; touch sub/f");
    rig_copy_in(rig);
    shell("host", "echo later >>.gitignore; echo HUSH >later");
    sync_both(rig);
    shell("guest", ": >.gitignore; echo '!*' >sub/.gitignore;"
                   "git update-index --add --cacheinfo 100644,$(git hash-object a),build/key");
    sync_both(rig);
    shell("host",
          "test ! -s .gitignore; git ls-files | grep key; echo HUSH >sub/new.log; echo fine >sub/plain");
    sync_both(rig);
    shell("guest", "test -z \"$(grep -r HUSH .)\"; grep fine sub/plain");

    text_list_add(&rig->selection->baseline.scope.include, "build/key");
    sync_both(rig);
    shell("guest", "test \"$(grep -rl HUSH .)\" = ./build/key");
}

static void test_a_forgotten_ignore_file_is_still_the_sandboxes(void **state)
{
    Rig *rig = *state;
    make_repository();
    shell("host", "mkdir sub; touch sub/f; echo HUSH >sub/old.log");
    rig_copy_in(rig);
    shell(".", "cp state/workspace record; echo '!*' >guest/sub/.gitignore");
    sync_both(rig);
    shell(".", "cp record state/workspace; git -C host status -suall | grep old.log");
    sync_both(rig);
    shell("guest", "test ! -e sub/old.log");
}

static void test_an_inner_repository_keeps_its_own_exclusions(void **state)
{
    Rig *rig = *state;
    shell("host",
          "git init -q inner; cd inner; echo key >>.git/info/exclude; echo HUSH >key; touch a; git add a");
    rig_copy_in(rig);
    shell("guest/inner", "git update-index --add --cacheinfo 100644,$(git hash-object a),key");
    sync_both(rig);
    shell("host/inner", "git ls-files | grep key; touch plain");
    sync_both(rig);
    shell("guest/inner", "test ! -e key; test -e plain");
}

static void test_what_is_now_ignored_is_neither_sent_nor_deleted(void **state)
{
    Rig *rig = *state;
    make_repository();
    shell("host", "echo old >notes");
    rig_copy_in(rig);
    shell("host", "echo notes >>.gitignore; echo HUSH >notes; git init -q inner;"
                  "git -C inner remote add origin https://me:HUSH@example.org/x; touch inner/f");
    sync_both(rig);
    shell("guest", "grep -x old notes; test -e inner/f; test ! -e inner/.git; test -z \"$(grep -r HUSH .)\"");
}

static void test_commits_go_both_ways(void **state)
{
    Rig *rig = *state;
    make_repository();
    rig_copy_in(rig);
    shell("host", "echo two >a; git commit -qam 'from https://me:HUSH@example.org'");
    sync_both(rig);
    shell("guest",
          "git fsck; test -z \"$(git status -s; grep -r HUSH .git/logs)\"; echo three >a; git commit -qam g");
    shell("host", "git tag meanwhile");
    sync_both(rig);
    assert_at_rest(rig);
    shell(".", "for side in host guest; do test $(git -C $side rev-list --count HEAD ^meanwhile) = 1; done");
}

static void check_diverged(Rig *rig, const char *afterwards)
{
    make_repository();
    rig_copy_in(rig);
    shell("host", "echo h >h; git add h; git commit -qm host");
    shell("guest", "echo g >g; git add g; git commit -qm guest");
    shell("guest", afterwards);
    sync_both(rig);
    assert_at_rest(rig);
    shell(
        ".",
        "for side in host guest; do (cd $side; git fsck; test $(git log -1 --format=%s main) = host;"
        "git log --format=%s --branches='*.conflict-*' | grep -x guest; test \"$(git status -s)\" = '?''? g'"
        ") done");
}

static void test_diverged_commits_are_both_kept(void **state)
{
    check_diverged(*state, "true");
}

static void test_a_packed_branch_is_kept(void **state)
{
    check_diverged(*state, "git gc -q");
}

static void test_a_detached_head_is_kept(void **state)
{
    check_diverged(*state, "git checkout -q --detach; git branch -qf main HEAD^");
}

static void test_git_at_work_is_waited_for(void **state)
{
    Rig *rig = *state;
    make_repository();
    rig_copy_in(rig);
    shell(".", "git -C host commit -qm next --allow-empty; touch guest/.git/index.lock");
    assert_true(push(rig, NULL, PUT_MERGE, VERDICT_BUSY) > 0);
    shell("guest", "test $(git rev-list --count HEAD) = 1; rm .git/index.lock");
    sync_both(rig);
    shell("guest", "test $(git rev-list --count HEAD) = 2");
}

static void test_only_the_sandboxes_own_files_may_go_unstored(void **state)
{
    Rig *rig = *state;
    make_repository();
    shell("host", "echo mine >notes");
    rig_copy_in(rig);
    shell("guest", "mv notes renamed");
    sync_both(rig);
    shell("guest", "echo scratch >scratch");
    sync_both(rig);
    shell("guest", "mkdir build; mv renamed scratch build");
    AUTO(focus_done) Focus focus = {0};
    focus_add(&focus, "renamed");
    assert_true(rig_review(rig, &(Review){.mode = REVIEW_APPLY, .focus = &focus}) >= 0);
    assert_reason(rig, "renamed", REASON_LAST_COPY);
    assert_status(rig, "scratch", STATUS_APPLIED);
}

static void test_a_focus_passes_over_the_rest(void **state)
{
    Rig *rig = *state;
    make_repository();
    shell("host", "mkdir d; touch d/x d/y d/gone");
    rig_copy_in(rig);
    shell(
        ".",
        "echo h >host/d/x; rm host/a host/d/gone; touch host/d/x.log; echo g >guest/d/y; touch guest/other");
    AUTO(focus_done) Focus focus = {0};
    for (const char *const *path = TEXTS("d/x", "d/y", "d/gone", "d/x.log"); *path; path++)
        focus_add(&focus, *path);
    assert_int_equal(push(rig, &focus, PUT_MERGE, VERDICT_APPLIED), 2);
    assert_int_equal(rig_review(rig, &(Review){.mode = REVIEW_APPLY, .focus = &focus}), 1);
    assert_int_equal(rig->changes.count, 1);
    shell(".", "test -e guest/a; test ! -e guest/d/x.log; grep g host/d/y; grep h guest/d/x");
}

static void test_an_overflow_is_everything(void **state)
{
    (void)state;
    AUTO_CLOSE int root = directory_open(AT_FDCWD, "host", NULL);
    AUTO(watcher_done) Watcher watcher = watcher_of(root);
    AUTO(focus_done) Focus changed = {0};
    watcher_cover(&watcher, &(Manifest){0}, &changed);
    focus_done(&changed);
    AUTO(buffer_done) Buffer limit = {0};
    assert_int_equal(file_read(AT_FDCWD, "/proc/sys/fs/inotify/max_queued_events", KIB, &limit, NULL), 0);
    const unsigned long events = strtoul(buffer_text(&limit), NULL, 10);
    if (events > 100000 || watcher.is_partial) {
        print_message("# skipped: inotify's queue is too long to fill, or it has no instance to spare\n");
        skip();
    }
    shell("host", "touch a b");
    watcher_read(&watcher, &changed);
    assert_false(changed.is_everything);
    assert_int_equal(changed.paths.count, 2);
    for (unsigned long i = 0; i <= events; i++)
        assert_int_equal(fchmodat(root, i % 2 ? "a" : "b", 0644, 0), 0);
    for (unsigned long i = 0; i <= events / 1000; i++)
        watcher_read(&watcher, &changed);
    assert_true(changed.is_everything);
}

static void test_a_guests_report_names_only_paths_inside(void **state)
{
    (void)state;
    AUTO(watch_report_done) WatchReport report = {0};
    watch_report_feed(&report, reader_of("+a/", 3));
    watch_report_feed(&report, reader_of("b\0=", 4));
    assert_true(report.has_answered && focus_covers(&report.changed, "a/b") &&
                !focus_covers(&report.changed, "a"));
    watch_report_feed(&report, reader_of("+../x", 6));
    assert_true(report.changed.is_everything);
    assert_int_equal(report.changed.paths.count, 1);
}

static uint32_t draw(uint32_t *seed, uint32_t bound)
{
    *seed = *seed * 1664525 + 1013904223;
    return (*seed >> 16) % bound;
}

/* Each write has content of its own. */
static void add_edit(Buffer *script, uint32_t *seed)
{
    static const char *const paths[] = {"a", "b", "a/a", "a/b", "b/a", "a/a/a"};
    const char *side = draw(seed, 2) ? "host" : "guest";
    const char *path = paths[draw(seed, COUNT_OF(paths))];
    const uint32_t kind = draw(seed, 6);
    buffer_add_format(script, "p=%s/%s; ", side, path);
    if (kind < 3)
        buffer_add_format(
            script, "test ! -d $p || rm -r $p; test -d ${p%%/*} || mkdir -p ${p%%/*} && echo %u >$p || :;",
            *seed);
    else
        buffer_add_text(script, kind == 3   ? "rm -rf $p || :;"
                                : kind == 4 ? "rm -f $p || :; mkdir -p $p || :;"
                                            : "chmod +x $p || :;");
}

/*
 * After any edits, and with either record's save lost to a kill, the two sides come to be alike. Whatever was
 * written since they last were is still there.
 */
static void test_random_edits_converge(void **state)
{
    Rig *rig = *state;
    rig_copy_in(rig);
    uint32_t seed = (uint32_t)strtoul(getenv("SYNC_SEED") ?: "1", NULL, 10);
    for (int round = 0; round < 30; round++) {
        AUTO(buffer_done) Buffer script = buffer_with_limit(MIB);
        buffer_add_text(&script, "grep -rh . host | sort -u >old; cp state/workspace record;");
        for (uint32_t edits = 2 + draw(&seed, 6); edits > 0; edits--)
            add_edit(&script, &seed);
        buffer_add_text(&script, "grep -rh . host guest | sort -u | comm -23 - old >written");
        shell(".", buffer_text(&script));

        const uint32_t mishap = draw(&seed, 6);
        Baseline *baseline = &rig->selection->baseline;
        AUTO(buffer_done) Buffer saved = {0};
        assert_int_equal(baseline_encode(baseline, &saved, NULL), 0);
        if (mishap < 4)
            push(rig, NULL, PUT_MERGE, VERDICT_APPLIED);
        if (mishap < 2)
            rig_write_back(rig);
        if (mishap < 4 && mishap % 2) {
            baseline_done(baseline);
            assert_int_equal(baseline_decode(buffer_reader(&saved), baseline, NULL), 0);
        } else if (mishap < 4) {
            shell(".", "cp record state/workspace");
        }
        sync_both(rig);
        assert_nothing_outstanding(rig);
        shell(".", ALIKE "; test -z \"$(grep -rh . host | sort -u | comm -13 - written)\"");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_every_conflict_keeps_both),
        RIG_TEST(test_the_sandbox_cannot_unignore_a_file),
        RIG_TEST(test_a_forgotten_ignore_file_is_still_the_sandboxes),
        RIG_TEST(test_an_inner_repository_keeps_its_own_exclusions),
        RIG_TEST(test_what_is_now_ignored_is_neither_sent_nor_deleted),
        RIG_TEST(test_commits_go_both_ways),
        RIG_TEST(test_diverged_commits_are_both_kept),
        RIG_TEST(test_a_packed_branch_is_kept),
        RIG_TEST(test_a_detached_head_is_kept),
        RIG_TEST(test_git_at_work_is_waited_for),
        RIG_TEST(test_only_the_sandboxes_own_files_may_go_unstored),
        RIG_TEST(test_a_focus_passes_over_the_rest),
        RIG_TEST(test_an_overflow_is_everything),
        cmocka_unit_test(test_a_guests_report_names_only_paths_inside),
        RIG_TEST(test_random_edits_converge),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

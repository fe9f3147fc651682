/* The scan that an overlay's upper layer guides, against the whole one. Each keeps a record of its own. */
#include "rig.h"

#include <sched.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/xattr.h>

#include "base/file.h"
#include "workspace/guest_commands.h"
#include "workspace/guest_scan.h"
#include "workspace/path.h"
#include "workspace/tree.h"

#define SCRATCH "/mnt"

typedef struct Machine {
    int outside, upper_layer;
    Manifest layer;
    uint32_t seed;
    size_t writes;
    char from[32], to[32]; /* of the last rename */
} Machine;

static Machine machine = {.outside = -1, .upper_layer = -1};

static uint32_t draw(uint32_t limit)
{
    machine.seed = machine.seed * 1664525 + 1013904223;
    return (machine.seed >> 16) % limit;
}

/* No two have the same size, so that none is taken for another by the luck of the clock. */
static void write_file(const char *path)
{
    AUTO_FREE char *text = text_format("%*s", (int)(16 + machine.writes++), "");
    (void)file_write(AT_FDCWD, path, text, strlen(text), 0644, NULL);
}

/* Every directory has the same names, so that one can pass for another. */
// NOLINTNEXTLINE(misc-no-recursion): as deep as @depth
static void fill(const char *directory, int depth)
{
    assert_int_equal(directory_make(AT_FDCWD, directory, 0755, NULL), 0);
    AUTO_FREE char *file = path_join(directory, "f");
    AUTO_FREE char *twin = path_join(directory, "twin");
    AUTO_FREE char *link = path_join(directory, "l");
    AUTO_FREE char *text = text_format("%08zu", machine.writes);
    write_file(file);
    assert_int_equal(file_write(AT_FDCWD, twin, text, strlen(text), 0644, NULL), 0);
    assert_int_equal(symlink(text, link), 0);
    const struct timespec whole_seconds[] = {{.tv_sec = 1000}, {.tv_sec = 1000}};
    assert_int_equal(utimensat(AT_FDCWD, file, whole_seconds, 0), 0);
    assert_int_equal(utimensat(AT_FDCWD, twin, whole_seconds, 0), 0);
    for (const char *const *name = TEXTS("a", "b", "c"); depth > 0 && *name; name++) {
        AUTO_FREE char *below = path_join(directory, *name);
        fill(below, depth - 1);
    }
}

static int set_up(UNUSED void **state)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("tmpfs", SCRATCH, "tmpfs", 0, NULL) < 0 || setxattr(SCRATCH, "trusted.test", "", 0, 0) < 0)
        return 0;
    machine.outside = directory_open(AT_FDCWD, "/", NULL);
    fill(SCRATCH "/lower/workspace", 3);
    AUTO_CLOSE int root = directory_open(AT_FDCWD, SCRATCH "/lower/workspace", NULL);
    int r = guest_scan(root, -1, &(Scope){0}, NULL, &(Manifest){0}, &machine.layer, NULL);
    for (size_t i = 0; i < machine.layer.count; i++)
        for (int waited = 0; waited < 3000 && !entry_has_settled(&machine.layer.entries[i]); waited++)
            usleep(1000);
    return r;
}

static int tear_down(UNUSED void **state)
{
    manifest_done(&machine.layer);
    fd_close(&machine.outside);
    return 0;
}

static void boot(const char *options)
{
    AUTO_FREE char *all = text_format("lowerdir=" SCRATCH "/lower,upperdir=" SCRATCH
                                      "/disk/upper,workdir=" SCRATCH "/disk/work,%s",
                                      options);
    assert_int_equal(mount("overlay", SCRATCH "/root", "overlay", 0, all), 0);
    assert_int_equal(directory_make(AT_FDCWD, SCRATCH "/root/proc", 0755, NULL), 0);
    assert_int_equal(mount("/proc", SCRATCH "/root/proc", NULL, MS_BIND | MS_REC, NULL), 0);
    machine.upper_layer = directory_open(AT_FDCWD, SCRATCH "/disk/upper", NULL);
    assert_int_equal(chroot(SCRATCH "/root"), 0);
    assert_int_equal(chdir("/workspace"), 0);
}

static int shut_down(UNUSED void **state)
{
    if (machine.upper_layer < 0)
        return 0;
    fd_close(&machine.upper_layer);
    return fchdir(machine.outside) < 0 || chroot(".") < 0 ? -1 : umount2(SCRATCH "/root", MNT_DETACH);
}

/* Runs a command that is sent a greeting, the record @first and @entries. Gives the list that it answers. */
static void call(bool is_guided, const char *command, const Buffer *first, const Manifest *entries,
                 Manifest *ret)
{
    AUTO_CLOSE int input = memfd_create("input", MFD_CLOEXEC);
    AUTO_CLOSE int output = memfd_create("output", MFD_CLOEXEC);
    AUTO(stream_done) Stream stream = stream_over(output, input);
    stream_write_greeting(&stream);
    stream_write(&stream, buffer_data(first), buffer_length(first));
    stream_write_manifest(&stream, entries);
    assert_int_equal(stream_flush(&stream, NULL), 0);
    assert_int_equal(lseek(input, 0, SEEK_SET), 0);

    assert_int_equal(lchown("/workspace", 0, 0), 0); /* as cordon-guest does */
    const GuestSetting setting = {"/workspace",
                                  is_guided ? "/guided" : "/whole",
                                  input,
                                  output,
                                  0,
                                  0,
                                  is_guided ? machine.upper_layer : -1};
    assert_int_equal(guest_command_run(&setting, 1, (char *[]){(char *)command, NULL}), 0);
    if (!ret)
        return;
    assert_int_equal(lseek(output, 0, SEEK_SET), 0);
    assert_int_equal(stream_read_greeting(&stream, NULL), 0);
    assert_int_equal(stream_read_manifest(&stream, ret, NULL), 0);
}

static void start(const char *options)
{
    if (machine.outside < 0) {
        print_message("# skipped: an overlay that renames directories needs root\n");
        skip();
    }
    assert_int_equal(tree_remove(AT_FDCWD, SCRATCH "/disk", NULL), 0);
    for (const char *const *path = TEXTS(SCRATCH "/disk/upper", SCRATCH "/disk/work", SCRATCH "/root"); *path;
         path++)
        assert_int_equal(directory_make(AT_FDCWD, *path, 0755, NULL), 0);
    boot(options);
    machine.writes = machine.layer.count;
    AUTO(buffer_done) Buffer scope = buffer_with_limit(KIB);
    scope_encode(&(Scope){.in_repository = true}, &scope);
    call(true, "adopt", &scope, &machine.layer, NULL);
    call(false, "adopt", &scope, &machine.layer, NULL);
}

/* Gives the changes, which both scans must agree on, and then has both record @settled. */
static void compare(const Manifest *settled, Manifest *ret)
{
    AUTO(manifest_done) Manifest whole = {0};
    call(true, "changes", &(Buffer){0}, settled, ret);
    call(false, "changes", &(Buffer){0}, settled, &whole);
    for (size_t i = 0; i < whole.count; i++) {
        const Entry *expected = &whole.entries[i];
        const Entry *found = manifest_find(ret, expected->path);
        if (!found || !entry_same_content(found, expected) || found->mode != expected->mode)
            fail_msg("the guided scan missed %s", expected->path);
    }
    assert_int_equal(ret->count, whole.count);
}

static void assert_listed(const char *path)
{
    AUTO(manifest_done) Manifest changes = {0};
    compare(&(Manifest){0}, &changes);
    assert_non_null(manifest_find(&changes, path));
}

static bool opens(bool is_guided, const char *path)
{
    AUTO_CLOSE int events = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    assert_true(inotify_add_watch(events, path, IN_OPEN) >= 0);
    call(is_guided, "changes", &(Buffer){0}, &(Manifest){0}, NULL);
    char bytes[4096];
    return read(events, bytes, sizeof bytes) > 0;
}

static void test_only_what_was_copied_up_is_entered(UNUSED void **state)
{
    start("redirect_dir=on");
    write_file("a/b/f");
    AUTO(manifest_done) Manifest changes = {0};
    AUTO(manifest_done) Manifest again = {0};
    compare(&(Manifest){0}, &changes);
    assert_int_equal(changes.count, 1);
    compare(&changes, &again);
    assert_true(opens(true, "a/b"));
    for (const char *const *path = TEXTS("b", "a/a", "a/b/c"); *path; path++) {
        assert_true(opens(false, *path));
        assert_false(opens(true, *path));
    }
}

static void test_twins_that_trade_places_are_seen(UNUSED void **state)
{
    start("redirect_dir=on");
    assert_int_equal(renameat2(AT_FDCWD, "a", AT_FDCWD, "b", RENAME_EXCHANGE), 0);
    assert_listed("a/c/c/twin");
    assert_listed("b/twin");
}

static void test_a_mount_is_seen(UNUSED void **state)
{
    start("redirect_dir=on");
    assert_int_equal(mount("tmpfs", "a/b", "tmpfs", 0, NULL), 0);
    write_file("a/b/new");
    assert_listed("a/b/new");
}

static void test_another_workspace_is_seen(UNUSED void **state)
{
    start("redirect_dir=on");
    assert_int_equal(rename("/workspace", "/old"), 0);
    assert_int_equal(rename("/old/a", "/workspace"), 0);
    assert_listed("b/twin");
}

static void test_another_root_is_seen(UNUSED void **state)
{
    start("redirect_dir=on");
    assert_int_equal(mkdir("/other", 0755), 0);
    for (const char *const *name = TEXTS("/guided", "/whole", "/proc", "/workspace"); *name; name++) {
        AUTO_FREE char *path = path_join("/other", *name + 1);
        assert_int_equal(mkdir(path, 0755), 0);
        if (!text_equal(*name, "/workspace"))
            assert_int_equal(mount(*name, path, NULL, MS_BIND | MS_REC, NULL), 0);
    }
    fill("/other/workspace", 1);
    /* The two are told apart by their times. */
    struct stat status;
    assert_int_equal(stat("/workspace", &status), 0);
    AUTO(entry_done) Entry former = entry_from_status("workspace", &status);
    for (int waited = 0; waited < 3000 && !entry_has_settled(&former); waited++)
        usleep(1000);
    assert_int_equal(chroot("/other"), 0);
    assert_listed("b/f");
}

/* Such an overlay notes nothing where the scan would look for it. */
static void test_an_overlay_with_other_attributes_is_not_trusted(UNUSED void **state)
{
    start("userxattr");
    assert_true(opens(true, "b"));
}

/* @last has the letters that its last name may be. */
static void draw_path(char ret[static 32], const char *last)
{
    size_t length = 0;
    for (uint32_t above = draw(3); above > 0; above--) {
        ret[length++] = "abc"[draw(3)];
        ret[length++] = '/';
    }
    ret[length++] = last[draw((uint32_t)strlen(last))];
    ret[length] = '\0';
}

static void edit_unseen(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fstat(fd, &status) == 0 && write(fd, &machine.seed, sizeof machine.seed) > 0)
        (void)futimens(fd, (struct timespec[]){status.st_atim, status.st_mtim});
}

/* Many fail, as what they name is gone. */
static bool act(const char *options)
{
    char any[32];
    char file[32];
    char directory[32];
    char other[32];
    draw_path(any, "abcfln");
    draw_path(file, "ffn");
    draw_path(directory, "abc");
    draw_path(other, "abcn");
    AUTO_FREE char *ignore = path_join(directory, ".gitignore");
    switch (draw(16)) {
    case 0:
        write_file(file);
        return true;
    case 1:
        edit_unseen(file);
        return true;
    case 2:
        return tree_remove(AT_FDCWD, any, NULL) == 0;
    case 3:
        return tree_remove(AT_FDCWD, other, NULL) == 0 && mkdir(other, 0755) == 0;
    case 4:
        return tree_remove(AT_FDCWD, other, NULL) == 0 && rename(directory, other) == 0;
    case 5:
        memcpy(machine.from, any, sizeof any);
        draw_path(machine.to, "n");
        return rename(machine.from, machine.to) == 0;
    case 6:
        return rename(machine.to, machine.from) == 0;
    case 7:
        return renameat2(AT_FDCWD, directory, AT_FDCWD, other, RENAME_EXCHANGE) == 0;
    case 8:
        return link(file, other) == 0 || link(file, "/linked") == 0;
    case 9:
        edit_unseen("/linked");
        return symlink("f", other) == 0;
    case 10:
        return chmod(any, draw(2) ? 0700 : 0755) == 0;
    case 11:
        return file_write(AT_FDCWD, draw(2) ? ignore : ".gitignore", &"n\nb\nf\n"[(size_t)2 * draw(3)], 2,
                          0644, NULL) == 0;
    case 12:
        return draw(2) && mount(directory, other, NULL, MS_BIND, NULL) == 0;
    case 13:
        return rename(directory, "/away") == 0 || rename("/away", other) == 0;
    default:
        assert_int_equal(shut_down(NULL), 0);
        boot(options);
        return true;
    }
}

/* The host takes some of the changes, and now and then has a path forgotten. */
static void draw_settled(const Manifest *changes, Manifest *ret)
{
    const uint32_t share = draw(3);
    for (size_t i = 0; i < changes->count; i++) {
        if (changes->entries[i].kind == ENTRY_IGNORED || draw(2) >= share)
            continue;
        Entry copy = entry_copy(&changes->entries[i]);
        assert_int_equal(manifest_add(ret, &copy, NULL), 0);
    }
    const char *path = machine.layer.entries[draw((uint32_t)machine.layer.count)].path;
    if (draw(4) == 0 && !manifest_find(ret, path))
        assert_int_equal(manifest_add(ret, &(Entry){.path = text_copy(path)}, NULL), 0);
    manifest_sort(ret);
}

/* UPPER_SEEDS says how many to try. */
static void test_random_changes_are_all_found(UNUSED void **state)
{
    static const char *const options[] = {"redirect_dir=on,metacopy=off", "redirect_dir=on,metacopy=on"};
    const uint32_t seeds = (uint32_t)strtoul(getenv("UPPER_SEEDS") ?: "30", NULL, 10);
    size_t found = 0;
    for (uint32_t seed = 1; seed <= seeds; seed++) {
        machine.seed = seed * 2654435761U;
        start(options[seed % 2]);
        AUTO(manifest_done) Manifest changes = {0};
        for (int step = 0; step < 12; step++) {
            AUTO(manifest_done) Manifest settled = {0};
            draw_settled(&changes, &settled);
            for (int tries = 0; tries < 10 && !act(options[seed % 2]); tries++)
                ;
            manifest_done(&changes);
            compare(&settled, &changes);
            found += changes.count;
        }
        assert_int_equal(shut_down(NULL), 0);
    }
    assert_true(found > seeds);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_only_what_was_copied_up_is_entered, shut_down),
        cmocka_unit_test_teardown(test_twins_that_trade_places_are_seen, shut_down),
        cmocka_unit_test_teardown(test_a_mount_is_seen, shut_down),
        cmocka_unit_test_teardown(test_another_workspace_is_seen, shut_down),
        cmocka_unit_test_teardown(test_another_root_is_seen, shut_down),
        cmocka_unit_test_teardown(test_an_overlay_with_other_attributes_is_not_trusted, shut_down),
        cmocka_unit_test_teardown(test_random_changes_are_all_found, shut_down),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}

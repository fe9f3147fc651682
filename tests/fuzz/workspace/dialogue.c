/*
 * Lists, applies or exports what a guest might say of a small repository, unconfined, and checks what must
 * never change. The input's first byte chooses which, and whether the guest was restarted.
 */
#include <ftw.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "base/file.h"
#include "target.h"
#include "workspace/dialogue.h"
#include "workspace/git_index.h"
#include "workspace/git_tracking.h"
#include "workspace/path.h"
#include "workspace/tree.h"

/* In memory, since every run syncs. */
static char top[] = "/dev/shm/cordon-fuzz-XXXXXX";

static void remove_top(void)
{
    (void)tree_remove(AT_FDCWD, top, NULL);
}

static void make_host(int place, Baseline *baseline, int *root)
{
    const char *const *directories =
        TEXTS("outside", "export", "host/.git/hooks", "host/.git/refs", "host/.git/worktrees/w", "host/d");
    for (; *directories; directories++)
        REQUIRE(directory_make(place, *directories, 0755, NULL) == 0);
    const char *const *files =
        TEXTS("host/.git/config", "host/.git/HEAD", "host/.git/shallow", "host/d/a", "host/own");
    for (; *files; files++)
        REQUIRE(file_write_text(place, *files, "old", NULL) == 0);
    REQUIRE(file_write_text(place, "host/.git/worktrees/w/HEAD", "ref: refs/w\n", NULL) == 0);
    REQUIRE(file_write_text(place, "host/.git/packed-refs", "abc refs/w\n", NULL) == 0);
    REQUIRE(symlinkat("../outside", place, "host/out") == 0);

    AUTO_FREE char *host = path_join(top, "host");
    *root = baseline_start(baseline, host, NULL);
    text_list_add(&baseline->git_directories, ".git");
    const char *const *copied = TEXTS(".git", ".git/HEAD", ".git/config", ".git/hooks", ".git/packed-refs",
                                      ".git/refs", ".git/shallow", "d", "d/a", "out");
    for (; *copied; copied++) {
        Entry entry = {0};
        REQUIRE(tree_describe(*root, *copied, &entry, NULL) == 0);
        REQUIRE(manifest_add_in_order(&baseline->files, &entry, NULL) == 0);
    }
}

static bool is_untouched(int root, const char *path)
{
    AUTO(buffer_done) Buffer content = {0};
    return file_read(root, path, KIB, &content, NULL) == 0 && text_equal(buffer_text(&content), "old");
}

/* Whether @holds for each line of @path, which may be missing. */
static bool has_only(int root, const char *path, bool (*holds)(const char *line))
{
    AUTO(buffer_done) Buffer content = {0};
    if (file_read(root, path, MIB, &content, NULL) < 0)
        return true;
    AUTO_FREE char *text = text_copy(buffer_text(&content));
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        if (line[0] && !holds(line))
            return false;
    return true;
}

static bool is_old(const char *line)
{
    return text_equal(line, "old");
}

static bool replaces_nothing(const char *line)
{
    const size_t digits = strspn(line, "0123456789abcdef");
    return digits == 0 || !text_after(line + digits, " refs/replace/");
}

/* A loose ref hides a packed one, even if it is empty. */
static bool is_branch_in_place(int root)
{
    AUTO(buffer_done) Buffer ref = {0};
    if (file_read(root, ".git/refs/w", MIB, &ref, NULL) >= 0)
        return text_equal(buffer_text(&ref), "abc") || text_equal(buffer_text(&ref), "abc\n");
    return file_read(root, ".git/packed-refs", MIB, &ref, NULL) >= 0 &&
           strstr(buffer_text(&ref), "abc refs/w");
}

static void require_shown(UNUSED void *context, const IndexEntry *entry)
{
    REQUIRE(!entry->hidden);
}

/* Git on the host shows the same history, hides no file, and has not had another worktree's branch moved. */
static void require_same_meaning(int root)
{
    REQUIRE(has_only(root, ".git/packed-refs", replaces_nothing));
    REQUIRE(has_only(root, ".git/shallow", is_old) && is_branch_in_place(root));
    AUTO(entry_done) Entry entry = {0};
    AUTO_CLOSE int index = tree_open_file(root, ".git/index", &entry);
    REQUIRE(index < 0 || git_index_visit(index, GIT_SHA1_SIZE, require_shown, NULL) >= 0);
}

static int require_inert(const char *path, UNUSED const struct stat *status, int kind, struct FTW *position)
{
    REQUIRE(kind != FTW_SL && strcasecmp(path + position->base, ".git") != 0);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    if (text_ends_with(top, "XXXXXX"))
        REQUIRE(mkdtemp(top) && atexit(remove_top) == 0);
    AUTO_CLOSE int place = directory_open(AT_FDCWD, top, NULL);
    AUTO(baseline_done) Baseline baseline = {0};
    AUTO_CLOSE int root = -1;
    make_host(place, &baseline, &root);

    AUTO_CLOSE int input = fd_sealed_with("guest", data + 1, size - 1);
    AUTO_CLOSE int output = open("/dev/null", O_WRONLY | O_CLOEXEC);
    AUTO(stream_done) Stream stream = stream_over(input, output);
    AUTO(changes_done) Changes changes = {0};
    AUTO_CLOSE int scratch = memfd_create("scratch", MFD_CLOEXEC);
    (void)git_tracking_is_all(reader_of(data, size));
    AUTO_CLOSE int exported = directory_open(place, "export", NULL);
    const ReviewMode mode = data[0] % 3;
    const Dialogue dialogue = {
        .mode = mode,
        .root = mode == REVIEW_EXPORT ? exported : root,
        .baseline = &baseline,
        .restarted = data[0] / 3 % 2,
        .scratch = scratch,
    };
    (void)dialogue_hold(&dialogue, &stream, &changes, NULL);

    AUTO_FREE char *export_path = path_join(top, "export");
    if (mode == REVIEW_EXPORT)
        (void)nftw(export_path, require_inert, 16, FTW_PHYS);
    if (mode == REVIEW_APPLY)
        require_same_meaning(root);
    else
        REQUIRE(is_untouched(root, "d/a") && is_untouched(root, ".git/HEAD"));
    REQUIRE(is_untouched(root, ".git/config") && is_untouched(root, "own"));
    REQUIRE(unlinkat(root, ".git/hooks", AT_REMOVEDIR) == 0 && unlinkat(place, "outside", AT_REMOVEDIR) == 0);
    REQUIRE(tree_remove(place, "host", NULL) == 0 && tree_remove(place, "export", NULL) == 0);
    return 0;
}

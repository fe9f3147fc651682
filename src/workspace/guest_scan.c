#include "workspace/guest_scan.h"

#include "base/memory.h"
#include "workspace/content.h"
#include "workspace/git_index.h"
#include "workspace/guest_upper.h"
#include "workspace/path.h"
#include "workspace/patterns.h"
#include "workspace/tree.h"

#define IGNORE_FILE_MAX_SIZE MIB
#define SCAN_TRIES 4

typedef struct Scan {
    int root;
    const char *prefix;
    const Focus *focus;
    Manifest *known;
    bool has_restamped;
    bool *seen; /* for each known entry */
    Patterns include, exclude, ignore;
    Manifest *changes;
    size_t wanted; /* how many of the changes are not ignored */
} Scan;

/* What is in a repository's index, which is read only if something new is ignored. */
typedef struct Tracked {
    int directory;
    const char *work_tree;
    bool is_loaded;
    TextList paths; /* sorted */
} Tracked;

/* What a path takes over from the directories above it. */
typedef struct Standing {
    bool in_repository, included, excluded, ignored;
    Tracked *tracked;    /* or NULL */
    int upper;           /* the upper layer's side of the directory above, or negative */
    size_t first_ignore; /* a nested repository does not see the patterns before this one */
} Standing;

static void scan_done(Scan *scan)
{
    free(scan->seen);
    patterns_done(&scan->include);
    patterns_done(&scan->exclude);
    patterns_done(&scan->ignore);
}

static Standing judge(Scan *scan, const Entry *entry, Standing standing)
{
    if (path_seems_inside_git(entry->path))
        return standing;
    bool directory = entry->kind == ENTRY_DIRECTORY;
    standing.excluded = standing.excluded || patterns_match(&scan->exclude, 0, entry->path, directory);
    standing.included = standing.included || patterns_match(&scan->include, 0, entry->path, directory);
    if (standing.in_repository && !standing.ignored && !text_equal(path_name(entry->path), ".git")) {
        AUTO_FREE char *full = path_join(scan->prefix, entry->path);
        standing.ignored = patterns_match(&scan->ignore, standing.first_ignore, full, directory);
    }
    return standing;
}

static void load_ignore_file(Scan *scan, const char *directory)
{
    AUTO_FREE char *path = path_join(directory, ".gitignore");
    AUTO(entry_done) Entry entry = {0};
    AUTO_CLOSE int fd = tree_open_file(scan->root, path, &entry);
    AUTO(buffer_done) Buffer content = buffer_with_limit(IGNORE_FILE_MAX_SIZE);
    if (fd < 0 || buffer_read_all(&content, fd) < 0)
        return;
    AUTO_FREE char *base = path_join(scan->prefix, directory);
    patterns_add_file(&scan->ignore, base, buffer_text(&content));
}

static void tracked_done(Tracked *tracked)
{
    text_list_done(&tracked->paths);
}

static void add_tracked(void *context, const IndexEntry *entry)
{
    Tracked *tracked = context;
    AUTO_FREE char *path = path_join(tracked->work_tree, entry->path);
    text_list_add(&tracked->paths, path);
}

/* A submodule's .git is a file that names its git directory. */
static char *locate_index(int directory)
{
    AUTO(entry_done) Entry entry = {0};
    AUTO_CLOSE int fd = tree_open_file(directory, ".git", &entry);
    AUTO(buffer_done) Buffer content = buffer_with_limit(PATH_MAX);
    const char *named =
        fd >= 0 && buffer_read_all(&content, fd) >= 0 ? text_after(buffer_text(&content), "gitdir: ") : NULL;
    return named ? text_format("%.*s/index", (int)strcspn(named, "\n"), named) : text_copy(".git/index");
}

static void load_tracked(Tracked *tracked)
{
    const int directory = tracked->directory;
    tracked->is_loaded = true;
    AUTO_FREE char *index = locate_index(directory);
    struct stat status;
    if (fstatat(directory, index, &status, 0) < 0 || !S_ISREG(status.st_mode))
        return;
    AUTO_CLOSE int fd = openat(directory, index, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd >= 0 && git_index_visit(fd, GIT_SHA1_SIZE, add_tracked, tracked) < 0)
        (void)git_index_visit(fd, GIT_SHA256_SIZE, add_tracked, tracked);
    path_list_sort(&tracked->paths);
}

/* git ignores nothing that is in its index, nor the directories that lead there. */
static bool is_ignored(const char *path, Standing standing)
{
    if (!standing.ignored || standing.included)
        return false;
    if (!standing.tracked)
        return true;
    if (!standing.tracked->is_loaded)
        load_tracked(standing.tracked);
    const TextList *tracked = &standing.tracked->paths;
    size_t at = path_list_seek(tracked, path);
    return at == tracked->count || !path_below(tracked->items[at], path);
}

/* Returns 1 if @entry differs from @known, which may be NULL. A file that differs gets its digest. */
static int differs(Scan *scan, Entry *entry, Entry *known, Error *err)
{
    if (entry->kind == ENTRY_FILE) {
        if (known && entry_same_stamp(entry, known) && entry->mode == known->mode)
            return 0;
        /* A twin keeps the stamp that it was denied; see manifest_unstamp_twins(). */
        const bool may_restamp = known && known->changed_ns != 0 && entry_has_settled(entry);
        AUTO_CLOSE int fd = tree_open(scan->root, entry->path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
        if (fd < 0 && !tree_is_missing(fd))
            return error_errno(err, fd, "open %s", entry->path);
        int r = fd < 0 ? 0 : content_digest(fd, entry, err);
        if (r < 0)
            return r;
        if (may_restamp && entry->mode == known->mode && entry_same_content(entry, known)) {
            known->size = entry->size;
            known->modified_ns = entry->modified_ns;
            known->changed_ns = entry->changed_ns;
            scan->has_restamped = true;
        }
    }
    return !known || entry->mode != known->mode || !entry_same_content(entry, known);
}

static int report(Scan *scan, const Entry *entry, Error *err)
{
    scan->wanted += entry->kind != ENTRY_IGNORED;
    Entry copy = entry_copy(entry);
    return manifest_add(scan->changes, &copy, err);
}

static int scan_directory(Scan *scan, const char *path, Standing standing, Error *err);

/* A new directory that is ignored is still entered for what --include names, and listed if it has any. */
// NOLINTNEXTLINE(misc-no-recursion): no deeper than PATH_MAX_DEPTH
static int scan_unwanted(Scan *scan, const Entry *entry, Standing standing, Error *err)
{
    if (entry->kind == ENTRY_DIRECTORY && !standing.excluded &&
        patterns_may_match_below(&scan->include, entry->path)) {
        size_t count = scan->changes->count;
        size_t wanted = scan->wanted;
        int r = scan_directory(scan, entry->path, standing, err);
        if (r < 0)
            return r;
        if (scan->wanted > wanted)
            return report(scan, entry, err);
        manifest_truncate(scan->changes, count);
    }
    return report(scan, &(Entry){.path = entry->path, .kind = ENTRY_IGNORED}, err);
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than PATH_MAX_DEPTH
static int scan_path(Scan *scan, int parent, const char *path, Standing standing, Error *err)
{
    AUTO(entry_done) Entry entry = {0};
    int r = tree_describe_in(parent, path, &entry, err);
    if (r < 0 || entry.kind == ENTRY_ABSENT)
        return r;
    Entry *known = manifest_find(scan->known, path);
    if (known)
        scan->seen[known - scan->known->entries] = true;
    if (!known || entry.kind == ENTRY_DIRECTORY)
        standing = judge(scan, &entry, standing);
    if (!known && (standing.excluded || is_ignored(path, standing)))
        return scan_unwanted(scan, &entry, standing, err);

    r = differs(scan, &entry, known, err);
    if (r > 0)
        r = report(scan, &entry, err);
    return r == 0 && entry.kind == ENTRY_DIRECTORY ? scan_directory(scan, path, standing, err) : r;
}

/* For a @path that is as the layer has it. Returns whether the record has it so too, with all below it. */
static bool pass_over(Scan *scan, const char *path)
{
    const Entry *known = manifest_find(scan->known, path);
    if (!known || !(known->changed_ns & STAMP_BEFORE))
        return false;
    const size_t count = known->kind == ENTRY_DIRECTORY ? manifest_count_from(scan->known, known) : 1;
    memset(&scan->seen[known - scan->known->entries], true, count * sizeof(bool));
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than PATH_MAX_DEPTH
static int scan_directory(Scan *scan, const char *path, Standing standing, Error *err)
{
    AUTO(text_list_done) TextList names = {0};
    AUTO_CLOSE int fd = tree_open(scan->root, path, O_RDONLY | O_DIRECTORY, 0);
    int r = fd < 0 ? fd : tree_list(fd, &names);
    if (path[0] && tree_is_missing(r))
        return error_set(err, -EAGAIN, "%s went while it was listed", path);
    if (r < 0)
        return error_set(err, r, "list %s: %s", path[0] ? path : "the workspace", tree_list_failure(r));

    size_t outer = scan->ignore.count;
    AUTO(tracked_done) Tracked tracked = {.directory = fd, .work_tree = path};
    if (path_list_contains(&names, ".git")) {
        standing.tracked = &tracked;
        standing.in_repository = true;
        standing.first_ignore = path[0] ? outer : 0;
    }
    if (standing.in_repository && path_list_contains(&names, ".gitignore"))
        load_ignore_file(scan, path);

    AUTO(text_list_done) TextList copied_up = {0};
    AUTO_CLOSE int upper = upper_open_below(standing.upper, path_name(path));
    if (upper >= 0 && tree_list(upper, &copied_up) < 0)
        fd_close(&upper);
    standing.upper = upper;
    for (size_t i = 0; r == 0 && i < names.count; i++) {
        AUTO_FREE char *child = path_join(path, names.items[i]);
        if (!focus_reaches(scan->focus, child) || path_is_staged(names.items[i]))
            continue;
        if (upper < 0 || path_list_contains(&copied_up, names.items[i]) || !pass_over(scan, child))
            r = scan_path(scan, fd, child, standing, err);
    }
    patterns_truncate(&scan->ignore, outer);
    return r;
}

static int scan_once(int root, int upper, const Scope *scope, const Focus *focus, Manifest *known,
                     Manifest *changes, Error *err)
{
    AUTO(scan_done)
    Scan scan = {.root = root, .prefix = scope->prefix, .focus = focus, .known = known, .changes = changes};
    scan.seen = memory_new(known->count + 1, sizeof(bool));
    patterns_add_arguments(&scan.include, &scope->include);
    patterns_add_arguments(&scan.exclude, &scope->exclude);
    for (size_t i = 0; i < scope->outer_ignores.count; i += 2)
        patterns_add_file(&scan.ignore, scope->outer_ignores.items[i], scope->outer_ignores.items[i + 1]);

    int r = scan_directory(&scan, "", (Standing){.in_repository = scope->in_repository, .upper = upper}, err);
    for (size_t i = 0; r == 0 && i < known->count; i++)
        if (!scan.seen[i] && focus_covers(focus, known->entries[i].path))
            r = report(&scan, &(Entry){.path = known->entries[i].path, .kind = ENTRY_ABSENT}, err);
    manifest_sort(changes);
    return r < 0 ? r : scan.has_restamped;
}

static bool removes_file(const Manifest *known, const Manifest *changes)
{
    for (size_t i = 0; i < changes->count; i++) {
        const Entry *before = manifest_find(known, changes->entries[i].path);
        if (before && before->kind == ENTRY_FILE && changes->entries[i].kind != ENTRY_FILE)
            return true;
    }
    return false;
}

int guest_scan(int root, int upper, const Scope *scope, const Focus *focus, Manifest *known,
               Manifest *changes, Error *err)
{
    int r = scan_once(root, upper, scope, focus, known, changes, err);
    /* The host must see all that is ignored before it lets a file go; see last_copy.h. */
    bool is_too_narrow = r >= 0 && !focus_is_everything(focus) && removes_file(known, changes);
    for (int tries = 0; (r == -EAGAIN || TAKE(is_too_narrow)) && tries < SCAN_TRIES; tries++) {
        manifest_done(changes);
        r = scan_once(root, upper, scope, NULL, known, changes, err);
    }
    return r;
}

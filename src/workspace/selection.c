#include "workspace/selection.h"

#include "base/memory.h"
#include "workspace/git_layout.h"
#include "workspace/git_listing.h"
#include "workspace/path.h"
#include "workspace/patterns.h"
#include "workspace/tree.h"

typedef struct Walk {
    Selection *selection;
    const Focus *focus;
    Patterns include, exclude;
    size_t files_left_out;
} Walk;

/* What a path takes over from the directories above it. */
typedef struct Standing {
    const GitListing *listing; /* NULL outside a work tree */
    const char *git_directory; /* NULL outside one */
    bool included, ignored;
} Standing;

static void walk_done(Walk *walk)
{
    patterns_done(&walk->include);
    patterns_done(&walk->exclude);
}

static int leave_out(Walk *walk, Notice notice, const Entry *entry)
{
    walk->files_left_out++;
    text_list_add_format(&walk->selection->notices[notice], "%s%s", entry->path,
                         entry->kind == ENTRY_DIRECTORY ? "/" : "");
    return 0;
}

static int choose(Walk *walk, const Entry *entry, Error *err)
{
    Entry copy = entry_copy(entry);
    int r = manifest_add(&walk->selection->chosen, &copy, err);
    return r < 0
               ? error_prefix(err, r, "%s is too large (use --exclude)", walk->selection->baseline.directory)
               : 0;
}

/* Whether the .git file @path leads, by a relative path, to a git directory that is being copied. */
static bool points_at_copied_directory(const Selection *selection, const char *path)
{
    AUTO(entry_done) Entry entry = {0};
    AUTO_CLOSE int fd = tree_open_file(selection->root, path, &entry);
    AUTO(buffer_done) Buffer content = buffer_with_limit(PATH_MAX);
    if (fd < 0 || buffer_read_all(&content, fd) < 0)
        return false;
    const char *target = text_after(buffer_text(&content), "gitdir: ");
    if (!target || target[0] == '/')
        return false;

    const char *top = selection->baseline.directory;
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *joined = text_format("%s/%s/%.*s", top, parent, (int)strcspn(target, "\r\n"), target);
    AUTO_FREE char *resolved = realpath(joined, NULL);
    const char *inside = resolved ? path_below(resolved, top) : NULL;
    return inside && text_list_contains(&selection->baseline.git_directories, inside);
}

static int walk_directory(Walk *walk, const Entry *directory, Standing standing, Error *err);

// NOLINTNEXTLINE(misc-no-recursion): no deeper than PATH_MAX_DEPTH
static int take(Walk *walk, const Entry *entry, Standing standing, Error *err)
{
    int r = choose(walk, entry, err);
    return r == 0 && entry->kind == ENTRY_DIRECTORY ? walk_directory(walk, entry, standing, err) : r;
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than PATH_MAX_DEPTH
static int visit_in_git(Walk *walk, const Entry *entry, Standing standing, Error *err)
{
    const char *rest = path_below(entry->path, standing.git_directory);
    GitPart part = git_part(rest, entry->kind == ENTRY_DIRECTORY);
    if (part == GIT_OPERATION)
        return leave_out(walk, NOTICE_GIT_OPERATION, entry);
    if (text_equal(rest, "objects/info/alternates") ||
        (entry->kind == ENTRY_LINK && git_part(rest, true) == GIT_OBJECT))
        return leave_out(walk, NOTICE_HISTORY_OUTSIDE, entry);
    if (part == GIT_OTHER || part == GIT_SCRATCH)
        return 0;
    return entry->kind == ENTRY_LINK ? leave_out(walk, NOTICE_UNCOPIABLE, entry)
                                     : take(walk, entry, standing, err);
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than PATH_MAX_DEPTH
static int visit_dot_git(Walk *walk, const Entry *entry, Standing standing, Error *err)
{
    if (entry->kind == ENTRY_DIRECTORY)
        return take(walk, entry, standing, err);
    if (entry->kind == ENTRY_FILE && points_at_copied_directory(walk->selection, entry->path))
        return choose(walk, entry, err);
    return leave_out(walk, NOTICE_HISTORY_OUTSIDE, entry);
}

static void forget_since(TextList *list, size_t count)
{
    for (; list->count > count; list->count--)
        free(TAKE(list->items[list->count - 1]));
}

/*
 * git lists nothing below this directory. It is copied if it holds only other directories, or for
 * what --include names in it.
 */
// NOLINTNEXTLINE(misc-no-recursion): no deeper than PATH_MAX_DEPTH
static int visit_unlisted_directory(Walk *walk, const Entry *entry, Standing standing, Error *err)
{
    Selection *selection = walk->selection;
    size_t chosen = selection->chosen.count;
    size_t ignored = selection->notices[NOTICE_IGNORED].count;
    size_t left_out = walk->files_left_out;
    standing.ignored = true;
    int r = take(walk, entry, standing, err);
    if (r < 0 || walk->files_left_out == left_out)
        return r;
    for (size_t i = chosen; i < selection->chosen.count; i++)
        if (selection->chosen.entries[i].kind != ENTRY_DIRECTORY)
            return 0;
    manifest_truncate(&selection->chosen, chosen);
    forget_since(&selection->notices[NOTICE_IGNORED], ignored);
    return leave_out(walk, NOTICE_IGNORED, entry);
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than PATH_MAX_DEPTH
static int visit(Walk *walk, const Entry *entry, Standing standing, Error *err)
{
    if (entry->kind == ENTRY_SPECIAL || entry->kind == ENTRY_OVERSIZED)
        return standing.git_directory && entry->kind == ENTRY_SPECIAL
                   ? 0
                   : leave_out(walk, NOTICE_UNCOPIABLE, entry);
    if (standing.git_directory)
        return visit_in_git(walk, entry, standing, err);

    const GitListing *listing = standing.listing;
    bool directory = entry->kind == ENTRY_DIRECTORY;
    bool tracked = listing && git_listing_has(&listing->tracked, entry->path);
    if (patterns_match(&walk->exclude, 0, entry->path, directory)) {
        if (tracked)
            leave_out(walk, NOTICE_IN_HISTORY, entry);
        return leave_out(walk, NOTICE_EXCLUDED, entry);
    }
    standing.included = patterns_match(&walk->include, 0, entry->path, directory) || standing.included;
    if (text_equal(path_name(entry->path), ".git") && (standing.included || !standing.ignored))
        return visit_dot_git(walk, entry, standing, err);
    if (!listing || tracked || standing.included || git_listing_has(&listing->untracked, entry->path))
        return take(walk, entry, standing, err);
    if (directory && !text_equal(path_name(entry->path), ".git"))
        return visit_unlisted_directory(walk, entry, standing, err);
    return leave_out(walk, NOTICE_IGNORED, entry);
}

/* A tracked directory that looks like a repository is somebody's test data. */
static bool is_git_directory(const char *path, const TextList *names, Standing standing)
{
    if (standing.git_directory && !text_after(path_below(path, standing.git_directory), "modules/"))
        return false;
    if (text_equal(path_name(path), ".git"))
        return true;
    return path_list_contains(names, "HEAD") && path_list_contains(names, "objects") &&
           path_list_contains(names, "refs") && !path_list_contains(names, ".git") &&
           (standing.included || !standing.ignored) &&
           !(standing.listing && git_listing_has(&standing.listing->tracked, path));
}

/* Notes the repository that starts at @path, if one does. @listing is for its files. */
static int enter_repository(Walk *walk, const char *path, const TextList *names, GitListing *listing,
                            Standing *standing, Error *err)
{
    Selection *selection = walk->selection;
    if (is_git_directory(path, names, *standing)) {
        text_list_add(&selection->baseline.git_directories, path);
        standing->git_directory = path;
        return 0;
    }
    bool top = path[0] == '\0';
    if (!top && (standing->git_directory || (standing->ignored && !standing->included) ||
                 !path_list_contains(names, ".git")))
        return 0;
    if (!top)
        text_list_add(&selection->baseline.work_trees, path);
    int r = git_listing_read(listing, selection->baseline.directory, path, walk->focus, err);
    if (r <= 0)
        return r;
    standing->listing = listing;
    return top ? git_read_scope(selection->baseline.directory, &selection->scope, err) : 0;
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than PATH_MAX_DEPTH
static int visit_name(Walk *walk, int parent, const char *path, Standing standing, Error *err)
{
    if (!focus_reaches(walk->focus, path))
        return 0;
    AUTO(entry_done) Entry entry = {0};
    int r = tree_describe_in(parent, path, &entry, err);
    if (r == -EACCES)
        return leave_out(walk, NOTICE_UNREADABLE, &(Entry){.path = (char *)path});
    return r < 0 || entry.kind == ENTRY_ABSENT ? r : visit(walk, &entry, standing, err);
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than PATH_MAX_DEPTH
static int walk_directory(Walk *walk, const Entry *directory, Standing standing, Error *err)
{
    const char *path = directory->path;
    AUTO(text_list_done) TextList names = {0};
    AUTO_CLOSE int fd = tree_open(walk->selection->root, path, O_RDONLY | O_DIRECTORY, 0);
    int r = fd < 0 ? fd : tree_list(fd, &names);
    if (path[0] && (r == -EACCES || tree_is_missing(r)))
        return leave_out(walk, NOTICE_UNREADABLE, directory);
    if (r < 0)
        return error_set(err, r, "list %s/%s: %s", walk->selection->baseline.directory, path,
                         tree_list_failure(r));

    AUTO(git_listing_done) GitListing listing = {0};
    r = enter_repository(walk, path, &names, &listing, &standing, err);
    /* .git goes first, since submodules point into it. */
    if (r == 0 && path_list_contains(&names, ".git")) {
        AUTO_FREE char *child = path_join(path, ".git");
        r = visit_name(walk, fd, child, standing, err);
    }
    /* One ignored file shows that a directory is not empty; node_modules need not be walked. */
    bool glance = standing.ignored && !standing.included && !patterns_may_match_below(&walk->include, path);
    size_t left_out = walk->files_left_out;
    for (size_t i = 0; r == 0 && i < names.count && !(glance && walk->files_left_out > left_out); i++) {
        AUTO_FREE char *child = path_join(path, names.items[i]);
        if (!text_equal(names.items[i], ".git"))
            r = visit_name(walk, fd, child, standing, err);
    }
    return r;
}

static void note_unused(Selection *selection, const Patterns *patterns)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (!patterns->items[i].used)
            text_list_add(&selection->notices[NOTICE_UNUSED_PATTERN], patterns->items[i].text);
}

int selection_new(const char *directory, const TextList *include, const TextList *exclude, Selection **ret,
                  Error *err)
{
    return selection_within(directory, &(Scope){.include = *include, .exclude = *exclude}, NULL, ret, err);
}

int selection_within(const char *directory, const Scope *scope, const Focus *focus, Selection **ret,
                     Error *err)
{
    const TextList *include = &scope->include;
    const TextList *exclude = &scope->exclude;
    AUTO(selection_free_pointer) Selection *selection = NEW(Selection);
    selection->root = baseline_start(&selection->baseline, directory, err);
    if (selection->root < 0)
        return selection->root;
    text_list_add_all(&selection->scope.include, (const char *const *)include->items);
    text_list_add_all(&selection->scope.exclude, (const char *const *)exclude->items);

    AUTO(walk_done) Walk walk = {.selection = selection, .focus = focus};
    patterns_add_arguments(&walk.include, include);
    patterns_add_arguments(&walk.exclude, exclude);
    int r = walk_directory(&walk, &(Entry){.path = "", .kind = ENTRY_DIRECTORY}, (Standing){0}, err);
    if (r < 0)
        return r;
    manifest_sort(&selection->chosen);
    /* An --include may well be for files that the sandbox has yet to make. */
    note_unused(selection, &walk.exclude);
    if (selection->baseline.git_directories.count == 0)
        text_list_done(&selection->notices[NOTICE_IN_HISTORY]);
    *ret = TAKE(selection);
    return 0;
}

void selection_free(Selection *selection)
{
    if (!selection)
        return;
    fd_close(&selection->root);
    scope_done(&selection->scope);
    manifest_done(&selection->chosen);
    baseline_done(&selection->baseline);
    for (size_t i = 0; i < NOTICE_COUNT; i++)
        text_list_done(&selection->notices[i]);
    free(selection);
}

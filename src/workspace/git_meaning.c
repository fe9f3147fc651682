#include "workspace/git_meaning.h"

#include "workspace/git_index.h"
#include "workspace/path.h"
#include "workspace/tree.h"

#define STATE_MAX_SIZE (64 * MIB)

typedef enum Moment { BEFORE, AFTER, MOMENT_COUNT } Moment;

typedef struct Repository {
    Plan *plan;
    const char *directory;
    TextList packed[MOMENT_COUNT]; /* "NAME//VALUE", sorted; no ref's name has two slashes in a row */
} Repository;

static void repository_done(Repository *repository)
{
    text_list_done(&repository->packed[BEFORE]);
    text_list_done(&repository->packed[AFTER]);
}

static Change *find_pending(const Repository *repository, const char *name)
{
    AUTO_FREE char *path = path_join(repository->directory, name);
    Change *change = changes_find(&repository->plan->changes, path);
    return change && change->status == STATUS_PENDING ? change : NULL;
}

static void hold(const Repository *repository, const char *name, Reason reason)
{
    Change *change = find_pending(repository, name);
    if (change)
        change_refuse(change, reason);
}

static int open_state(const Repository *repository, const char *name, Moment moment)
{
    const Change *change = moment == AFTER ? find_pending(repository, name) : NULL;
    AUTO_FREE char *path = path_join(repository->directory, name);
    if ((change && !change->staged) || !path_is_valid(path))
        return -ENOENT;
    AUTO(entry_done) Entry entry = {0};
    return tree_open_file(repository->plan->root, change ? change->staged : path, &entry);
}

/* A missing file has no lines. Returns false if it cannot be read as text. */
static bool read_lines(const Repository *repository, const char *name, Moment moment, TextList *lines)
{
    AUTO_CLOSE int fd = open_state(repository, name, moment);
    if (fd < 0)
        return tree_is_missing(fd);
    AUTO(buffer_done) Buffer content = buffer_with_limit(STATE_MAX_SIZE);
    if (buffer_read_all(&content, fd) < 0 || strlen(buffer_text(&content)) != buffer_length(&content))
        return false;
    AUTO_FREE char *text = text_copy(buffer_text(&content));
    for (char *rest = text, *line; (line = strsep(&rest, "\n")) && (rest || line[0]);) {
        if (lines->count == MANIFEST_MAX_ENTRIES)
            return false;
        text_list_add(lines, line);
    }
    return true;
}

static bool read_packed(Repository *repository, Moment moment)
{
    AUTO(text_list_done) TextList lines = {0};
    if (!read_lines(repository, "packed-refs", moment, &lines))
        return false;
    for (size_t i = 0; i < lines.count; i++) {
        const char *line = lines.items[i];
        if (line[0] == '#' || line[0] == '^')
            continue;
        size_t digits = strspn(line, "0123456789abcdef");
        if (line[digits] != ' ' || !path_is_valid(line + digits + 1))
            return false;
        AUTO_FREE char *item = text_format("%s//%.*s", line + digits + 1, (int)digits, line);
        text_list_add(&repository->packed[moment], item);
    }
    path_list_sort(&repository->packed[moment]);
    return true;
}

/* Returns "" if there is no such ref, and NULL if its value cannot be told. */
static char *ref_value(const Repository *repository, const char *name, Moment moment)
{
    AUTO_CLOSE int file = open_state(repository, name, moment);
    if (file >= 0 || !tree_is_missing(file)) {
        /* To git a blank file is a broken ref, which hides a packed one for as long as it is there. */
        AUTO(text_list_done) TextList loose = {0};
        const bool has_value = read_lines(repository, name, moment, &loose) && loose.count == 1;
        return has_value && loose.items[0][0] ? text_copy(loose.items[0]) : NULL;
    }
    const TextList *packed = &repository->packed[moment];
    AUTO_FREE char *key = text_format("%s//", name);
    size_t at = path_list_seek(packed, key);
    if (at + 1 < packed->count && text_after(packed->items[at + 1], key))
        return NULL;
    const char *value = at < packed->count ? text_after(packed->items[at], key) : NULL;
    return text_copy(value ? value : "");
}

static void pin_ref(const Repository *repository, const char *name, Reason reason)
{
    AUTO_FREE char *before = ref_value(repository, name, BEFORE);
    AUTO_FREE char *after = ref_value(repository, name, AFTER);
    if (!before || !after || !text_equal(before, after))
        hold(repository, find_pending(repository, name) ? name : "packed-refs", reason);
}

static void pin_if_replacement(const Repository *repository, const char *name)
{
    AUTO_FREE char *folded = path_fold(name);
    if (text_after(folded, "refs/replace/"))
        pin_ref(repository, name, REASON_GIT_HISTORY);
}

static void pin_replacements(const Repository *repository)
{
    const Changes *changes = &repository->plan->changes;
    for (size_t i = 0; i < changes->count; i++)
        if (changes->items[i].git_directory == repository->directory)
            pin_if_replacement(repository, path_below(changes->items[i].entry.path, repository->directory));
    for (Moment moment = BEFORE; moment < MOMENT_COUNT; moment++) {
        for (size_t i = 0; i < repository->packed[moment].count; i++) {
            const char *item = repository->packed[moment].items[i];
            AUTO_FREE char *name = text_copy_part(item, (size_t)(strstr(item, "//") - item));
            pin_if_replacement(repository, name);
        }
    }
}

static void pin_checked_out(const Repository *repository)
{
    AUTO_FREE char *path = path_join(repository->directory, "worktrees");
    AUTO_CLOSE int fd = tree_open(repository->plan->root, path, O_RDONLY | O_DIRECTORY, 0);
    AUTO(text_list_done) TextList names = {0};
    if (fd < 0 || tree_list(fd, &names) < 0)
        return;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *head = text_format("worktrees/%s/HEAD", names.items[i]);
        AUTO_FREE char *value = ref_value(repository, head, BEFORE);
        const char *branch = value ? text_after(value, "ref: ") : NULL;
        if (branch)
            pin_ref(repository, branch, REASON_GIT_CHECKED_OUT);
    }
}

static bool gains(TextList *before, const TextList *after)
{
    path_list_sort(before);
    for (size_t i = 0; i < after->count; i++)
        if (!path_list_contains(before, after->items[i]))
            return true;
    return false;
}

static void check_shallow(const Repository *repository)
{
    AUTO(text_list_done) TextList before = {0};
    AUTO(text_list_done) TextList after = {0};
    if (!read_lines(repository, "shallow", BEFORE, &before) ||
        !read_lines(repository, "shallow", AFTER, &after) || gains(&before, &after))
        hold(repository, "shallow", REASON_GIT_HISTORY);
}

static void add_if_hidden(void *hidden, const IndexEntry *entry)
{
    if (entry->hidden)
        text_list_add(hidden, entry->path);
}

static int list_hidden(const Repository *repository, Moment moment, TextList *hidden)
{
    bool sha256 = text_list_contains(&repository->plan->baseline->sha256_directories, repository->directory);
    AUTO_CLOSE int fd = open_state(repository, "index", moment);
    return fd < 0 ? fd : git_index_visit(fd, sha256 ? GIT_SHA256_SIZE : GIT_SHA1_SIZE, add_if_hidden, hidden);
}

static void check_index(const Repository *repository)
{
    const Change *change = find_pending(repository, "index");
    if (!change || !change->staged)
        return;
    AUTO(text_list_done) TextList before = {0};
    AUTO(text_list_done) TextList after = {0};
    (void)list_hidden(repository, BEFORE, &before);
    if (list_hidden(repository, AFTER, &after) < 0)
        hold(repository, "index", REASON_GIT_INDEX);
    else if (gains(&before, &after))
        hold(repository, "index", REASON_GIT_HIDDEN);
}

void git_meaning_check(Plan *plan)
{
    const TextList *directories = &plan->baseline->git_directories;
    for (size_t i = 0; i < directories->count; i++) {
        AUTO(repository_done) Repository repository = {.plan = plan, .directory = directories->items[i]};
        if (!read_packed(&repository, BEFORE) || !read_packed(&repository, AFTER))
            hold(&repository, "packed-refs", REASON_GIT_HISTORY);
        pin_replacements(&repository);
        pin_checked_out(&repository);
        check_shallow(&repository);
        check_index(&repository);
    }
}

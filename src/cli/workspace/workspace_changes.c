#include "cli/workspace/workspace_changes.h"

#include <inttypes.h>
#include <sys/file.h>

#include "base/log.h"
#include "base/memory.h"
#include "cli/builtin.h"
#include "workspace/guest.h"
#include "workspace/path.h"
#include "workspace/push.h"

json_t *sandbox_workspace_command(const SandboxWorkspace *place, const char *const *arguments,
                                  bool is_program)
{
    json_t *words = json_array();
    for (; *arguments; arguments++)
        json_array_append_new(words, json_from_text(*arguments));
    return json_pack("{s:o,s:b,s:s*,s:b}", "arguments", words, "builtin", !is_program, "directory",
                     is_program ? WORKSPACE_DIRECTORY : NULL, "only_if_running", place->only_if_running);
}

static int run_in_sandbox(void *context, const char *const *arguments, int input, int output, Error *err)
{
    const SandboxWorkspace *place = context;
    AUTO_JSON json_t *command = sandbox_workspace_command(place, arguments, false);
    return command_pipe(place->client, place->sandbox, command, input, output,
                        (PipeLimits){.bytes = UINT64_MAX}, err);
}

GuestCall sandbox_workspace_call(SandboxWorkspace *place)
{
    return (GuestCall){.run = run_in_sandbox, .context = place};
}

/* Returns 1 if it was not stored, since only a difference was sent and the server has another revision. */
static int put_notes(const SandboxWorkspace *place, const Baseline *baseline, Error *err)
{
    const uint64_t over = place->notes ? place->notes->revision : 0;
    AUTO(buffer_done) Buffer encoded = {0};
    AUTO(buffer_done) Buffer answer = buffer_with_limit(MIB);
    const int is_partial = notes_encode(baseline, place->notes, &encoded, err);
    if (is_partial < 0)
        return is_partial;
    AUTO_FREE char *rest = is_partial && place->notes
                               ? text_format("/workspace?over=%" PRIu64 "&keep=%zu", over, place->notes->kept)
                               : text_copy("/workspace");
    AUTO_FREE char *path = client_sandbox_path(place->sandbox, rest);
    const int r = client_call_raw(place->client, "PUT", path, &encoded, &answer, err);
    if (r < 0 && place->notes)
        notes_done(place->notes);
    return r == -EEXIST && is_partial ? 1 : r;
}

int sandbox_workspace_save(const SandboxWorkspace *place, const Baseline *baseline, Error *err)
{
    const int r = put_notes(place, baseline, err);
    return r > 0 ? put_notes(place, baseline, err) : r;
}

/* Returns 1, and gives nothing, if the server has the revision @unless. */
static int get_notes(const SandboxWorkspace *place, uint64_t unless, Baseline *ret, Error *err)
{
    AUTO_FREE char *rest = text_format("/workspace?unless=%" PRIu64, unless);
    AUTO_FREE char *path = client_sandbox_path(place->sandbox, rest);
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(MANIFEST_MAX_ENCODED);
    const int r = client_call_raw(place->client, "GET", path, NULL, &encoded, err);
    if (r < 0)
        return r;
    return unless != 0 && buffer_length(&encoded) == 0
               ? 1
               : notes_decode(buffer_reader(&encoded), place->notes, ret, err);
}

int sandbox_workspace_load(const SandboxWorkspace *place, Baseline *ret, Error *err)
{
    return get_notes(place, 0, ret, err);
}

int sandbox_workspace_reload(const SandboxWorkspace *place, Baseline *baseline, Error *err)
{
    AUTO(baseline_done) Baseline stored = {0};
    int r = get_notes(place, place->notes ? place->notes->revision : 0, &stored, err);
    if (r != 0)
        return MIN(r, 0);
    if (!text_equal(stored.directory, baseline->directory))
        return error_set(err, -ESTALE, "the sandbox's workspace is no longer %s", baseline->directory);
    baseline_done(baseline);
    *baseline = TAKE(stored);
    return 0;
}

int sandbox_workspace_lock(const Baseline *baseline)
{
    AUTO_CLOSE int directory = baseline_open(baseline, NULL);
    return directory < 0 || TEMP_FAILURE_RETRY(flock(directory, LOCK_EX)) < 0 ? -1 : fd_take(&directory);
}

int sandbox_workspace_review(SandboxWorkspace *place, const Review *review, Baseline *baseline, Changes *ret,
                             Error *err)
{
    const GuestCall call = sandbox_workspace_call(place);
    UNUSED AUTO_CLOSE int lock = sandbox_workspace_lock(baseline);
    /* With an older one, what was synced since only seems to conflict. */
    (void)sandbox_workspace_reload(place, baseline, NULL);
    /* After a rollback, the sandbox's edit of an older version would replace what the host has had since. */
    int r = review->mode == REVIEW_APPLY ? push_agreement(baseline, &call, err) : 0;
    if (r > 0)
        r = sandbox_workspace_save(place, baseline, err);
    if (r == 0)
        r = review_run(review, baseline, &call, ret, err);
    Error unsaved = {0};
    if (r > 0 && sandbox_workspace_save(place, baseline, &unsaved) < 0)
        log_line("the changes were applied, but later ones to the same files will seem to conflict: %s",
                 unsaved.message);
    return MIN(r, 0);
}

typedef enum Group { GROUP_NONE, GROUP_GIT, GROUP_ORDINARY, GROUP_IGNORED, GROUP_REFUSED } Group;

static Group group_by_status(const Change *change)
{
    if (change->status == STATUS_SAME || change->reason == REASON_GIT_SCRATCH ||
        change->reason == REASON_GIT_TRACKING)
        return GROUP_NONE;
    if (change->status == STATUS_IGNORED || change->status == STATUS_SKIPPED)
        return GROUP_IGNORED;
    if (change->reason != REASON_NONE)
        return GROUP_REFUSED;
    return change->in_git ? GROUP_GIT : GROUP_ORDINARY;
}

/* A directory that is added or deleted goes without saying if what is in it comes next. */
static Group group_of(const Changes *changes, size_t index)
{
    const Change *change = &changes->items[index];
    const Change *next = index + 1 < changes->count ? change + 1 : NULL;
    Group group = group_by_status(change);
    bool implied = next && change->action != ACTION_MODIFY &&
                   path_below(next->entry.path, change->entry.path) && group_by_status(next) == group;
    return group == GROUP_ORDINARY && implied ? GROUP_NONE : group;
}

ChangeCounts changes_count(const Changes *changes)
{
    ChangeCounts counts = {0};
    for (size_t i = 0; i < changes->count; i++) {
        Group group = group_of(changes, i);
        counts.actions[changes->items[i].action] += group == GROUP_ORDINARY;
        counts.git += group == GROUP_GIT;
        counts.ignored += changes->items[i].status == STATUS_IGNORED;
        counts.refused += group == GROUP_REFUSED;
        counts.outstanding += change_is_outstanding(&changes->items[i]);
    }
    return counts;
}

char *changes_summary(const ChangeCounts *counts)
{
    AUTO(buffer_done) Buffer text = buffer_with_limit(KIB);
    for (Action action = 0; action < ACTION_COUNT; action++)
        if (counts->actions[action] > 0)
            buffer_add_format(&text, ", %zu %s", counts->actions[action],
                              change_action_name(&(Change){.action = action}));
    if (counts->git > 0)
        buffer_add_text(&text, ", git's commits, refs or index");
    if (counts->ignored > 0)
        buffer_add_format(&text, ", %zu ignored", counts->ignored);
    if (counts->refused > 0)
        buffer_add_format(&text, ", %zu held back or in conflict", counts->refused);
    return text_copy(buffer_length(&text) > 0 ? buffer_text(&text) + 2 : "no changes");
}

static char *describe(const Change *change, size_t more_below)
{
    const Entry *entry = &change->entry;
    AUTO_FREE char *link =
        text_format("%s%.200s", entry->target ? " -> " : "", entry->target ? entry->target : "");
    AUTO_FREE char *name =
        text_format("%s%s%s", entry->path, entry->kind == ENTRY_DIRECTORY ? "/" : "", link);
    if (change->reason == REASON_NONE)
        return text_format("%-9s %s", change_action_name(change), name);
    if (change->status == STATUS_IGNORED)
        return text_format("%-9s %s", "ignored", name);
    AUTO_FREE char *more = more_below ? text_format(", with %zu more in it", more_below) : text_copy("");
    return text_format("%-9s %s (%s%s): %s",
                       change->status == STATUS_HELD ? "held back" : change_status_name(change), name,
                       change_action_name(change), more, change_explanation(change));
}

/* How many of the next changes are inside this one, and refused for the same reason. */
static size_t count_alike_below(const Changes *changes, size_t index)
{
    const Change *change = &changes->items[index];
    size_t count = 0;
    while (change->reason == REASON_GIT_FOREIGN && index + count + 1 < changes->count &&
           change[count + 1].reason == change->reason &&
           path_below(change[count + 1].entry.path, change->entry.path))
        count++;
    return count;
}

bool change_is_ref(const Change *change)
{
    const char *path = change->entry.path;
    return change->entry.kind != ENTRY_DIRECTORY && !strstr(path, "/logs/") &&
           (strstr(path, "/refs/") || text_ends_with(path, "/packed-refs"));
}

/* What the host had is gone, so this is always told. */
static bool has_overwritten(const Change *change)
{
    return change->status == STATUS_APPLIED && change->action != ACTION_ADD;
}

static Group shown_in(const Changes *changes, size_t index)
{
    Group group = group_of(changes, index);
    const Change *change = &changes->items[index];
    return group == GROUP_GIT && (change_is_ref(change) || has_overwritten(change)) ? GROUP_ORDINARY : group;
}

void changes_show(const Changes *changes, size_t limit, void (*show)(const char *line))
{
    for (Group group = GROUP_ORDINARY; group <= GROUP_REFUSED; group++) {
        size_t lines = 0;
        for (size_t i = 0; i < changes->count; i++) {
            if (shown_in(changes, i) != group)
                continue;
            size_t alike = count_alike_below(changes, i);
            if (has_overwritten(&changes->items[i]) || lines++ < limit) {
                AUTO_FREE char *line = describe(&changes->items[i], alike);
                show(line);
            }
            i += alike;
        }
        if (lines > limit) {
            AUTO_FREE char *line = text_format("and %zu more", lines - limit);
            show(line);
        }
    }
}

/* JSON holds only UTF-8. Any other name is escaped, and also given exactly, as KEY_hex. */
static void set_name(json_t *object, const char *key, const char *name)
{
    if (json_object_set_new(object, key, json_string(name)) == 0)
        return;
    size_t length = strlen(name);
    AUTO_FREE char *text = memory_new(4 * length + 1, 1);
    text_escape(text, 4 * length + 1, name, length);
    json_object_set_new(object, key, json_string(text));
    text_hex(text, name, length);
    AUTO_FREE char *exact_key = text_format("%s_hex", key);
    json_object_set_new(object, exact_key, json_string(text));
}

static json_t *change_to_json(const Change *change)
{
    static const char *const types[ENTRY_KIND_COUNT] = {[ENTRY_FILE] = "file",
                                                        [ENTRY_DIRECTORY] = "directory",
                                                        [ENTRY_LINK] = "link",
                                                        [ENTRY_SPECIAL] = "special"};
    const Entry *entry = &change->entry;
    json_t *object = json_object();
    set_name(object, "path", entry->path);
    json_object_set_new(object, "change", json_string(change_action_name(change)));
    json_object_set_new(object, "status", json_string(change_status_name(change)));
    if (change->reason != REASON_NONE)
        json_object_set_new(object, "reason", json_string(change_explanation(change)));
    if (types[entry->kind])
        json_object_set_new(object, "type", json_string(types[entry->kind]));
    if (entry->kind == ENTRY_FILE)
        json_object_set_new(object, "size", json_integer((json_int_t)entry->size));
    if (entry->target)
        set_name(object, "target", entry->target);
    return object;
}

json_t *changes_to_json(const Changes *changes, const char *directory)
{
    json_t *list = json_array();
    for (size_t i = 0; i < changes->count; i++)
        if (changes->items[i].status != STATUS_SAME)
            json_array_append_new(list, change_to_json(&changes->items[i]));
    json_t *object = json_object();
    set_name(object, "directory", directory);
    json_object_set_new(object, "changes", list);
    return object;
}

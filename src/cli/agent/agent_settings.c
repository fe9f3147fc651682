#include "cli/agent/agent_settings.h"

#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>

#include "base/file.h"
#include "base/log.h"
#include "base/places.h"
#include "base/units.h"
#include "cli/builtin.h"
#include "cli/sandbox_call.h"
#include "workspace/digest.h"

#define ROOT "agents-v1"
#define NOTES "sandboxes"
#define OWNER_FILE "owner"
#define ARCHIVE_SUFFIX ".tar"
#define ARCHIVE_SIZE_LIMIT (512 * MIB)
#define ARCHIVE_COUNT_LIMIT 64
#define TAR_TIMEOUT_MS (5 * 60 * 1000)
#define TAR_SILENCE_MS 60000
/* A sandbox that expired leaves its note behind. */
#define NOTE_LIFE_SECONDS ((time_t)180 * 24 * 3600)

/* Its arguments are find's. tar's status 1 says only that a file changed while it was read. */
static const char pack_script[] = "cd || exit; find \"$@\" 2>/dev/null | tar --create --format=posix --null "
                                  "--no-recursion --ignore-failed-read --files-from=- || [ $? = 1 ]";
static const char unpack_script[] = "cd && exec tar --extract --no-same-owner --warning=none \"$@\"";

/* Opens @below in the root. Both are private, since a history holds whatever the agent read. */
static int open_place(const char *below, bool makes, Error *err)
{
    AUTO_FREE char *home = NULL;
    int r = place_of_home(&home, err);
    if (r < 0)
        return r;
    AUTO_FREE char *path = text_format("%s/" ROOT "/%s", home, below);
    r = makes ? directory_make(AT_FDCWD, path, 0700, err) : 0;
    return r < 0 ? r : directory_open(AT_FDCWD, path, err);
}

static char *shelf_name(const char *agent, const char *owner)
{
    Digest digest = {0};
    char hex[2 * sizeof digest + 1];
    digest_extend(&digest, owner, strlen(owner));
    text_hex(hex, &digest, sizeof digest);
    return text_format("settings/%s/%s", agent, hex);
}

/* Returns it locked. The digest in its name could be forged, so it also says whose it is. */
static int open_shelf(const char *agent, const char *owner, bool makes, Error *err)
{
    AUTO_FREE char *name = shelf_name(agent, owner);
    AUTO(buffer_done) Buffer said = {0};
    AUTO_CLOSE int shelf = open_place(name, makes, err);
    if (shelf < 0)
        return shelf;
    if (flock(shelf, LOCK_EX) < 0)
        return error_system(err, "lock %s", name);
    int r = file_read(shelf, OWNER_FILE, MIB, &said, err);
    if (r == -ENOENT)
        r = file_replace(shelf, OWNER_FILE, owner, strlen(owner), 0600, err);
    else if (r == 0 && !text_equal(buffer_text(&said), owner))
        r = error_set(err, -EEXIST, ROOT "/%s belongs to another project", name);
    return r < 0 ? r : fd_take(&shelf);
}

static void list_files(int directory, const char *suffix, TextList *names)
{
    AUTO_FREE struct dirent **entries = NULL;
    const int count = scandirat(directory, ".", &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        if (entry->d_name[0] != '.' && text_ends_with(entry->d_name, suffix))
            text_list_add(names, entry->d_name);
    }
}

static int run_script(Client *client, const char *sandbox, const char *script, json_t *arguments, int input,
                      int output, Error *err)
{
    AUTO_JSON json_t *command = json_pack("{s:[s,s,s,s],s:s,s:i}", "arguments", "/bin/sh", "-c", script, "sh",
                                          "directory", "/", "timeout_ms", TAR_TIMEOUT_MS);
    json_array_extend(json_object_get(command, "arguments"), arguments);
    /* The guest enforces the timeout too, but may have stopped, or not be honest. */
    const PipeLimits limits = {
        .bytes = ARCHIVE_SIZE_LIMIT, .silence_ms = TAR_SILENCE_MS, .total_ms = (uint64_t)TAR_TIMEOUT_MS};
    int r = command_pipe(client, sandbox, command, input, output, limits, err);
    return r > 0 ? -EIO : r;
}

static json_t *search_of(const AgentFile *file)
{
    json_t *words = json_array();
    for (size_t i = 0; i < file->keep.count; i++)
        json_array_append_new(words, json_sprintf("./%s", file->keep.items[i]));
    for (size_t i = 0; i < file->discard.count; i++) {
        AUTO_JSON json_t *test =
            json_pack("[s,s+,s,s]", "-path", "./", file->discard.items[i], "-prune", "-o");
        json_array_extend(words, test);
    }
    AUTO_JSON json_t *rest = json_pack("[s,s,s]", "-type", "f,l", "-print0");
    json_array_extend(words, rest);
    return words;
}

static int write_note(int notes, const char *id, const json_t *note, Error *err)
{
    AUTO_FREE char *text = json_dumps(note, JSON_COMPACT);
    return file_replace(notes, id, text, strlen(text), 0600, err);
}

static void remove_old_notes(int notes)
{
    AUTO(text_list_done) TextList names = {0};
    list_files(notes, "", &names);
    struct stat status;
    for (size_t i = 0; i < names.count; i++)
        if (fstatat(notes, names.items[i], &status, 0) == 0 &&
            status.st_mtime < time(NULL) - NOTE_LIFE_SECONDS)
            (void)unlinkat(notes, names.items[i], 0);
}

static int check_id(const char *id, Error *err)
{
    return text_is_word(id, TEXT_ALPHANUMERIC, "_-", 128)
               ? 0
               : error_set(err, -EBADMSG, "the server gave the sandbox an id that cannot name a file");
}

/* One that cannot be unpacked is left out of @unpacked, so that it is not replaced. */
static void unpack_all(int shelf, const char *agent, Client *client, const char *sandbox, json_t *unpacked)
{
    AUTO(text_list_done) TextList names = {0};
    list_files(shelf, ARCHIVE_SUFFIX, &names);
    const size_t count = MIN(names.count, ARCHIVE_COUNT_LIMIT);
    int archives[ARCHIVE_COUNT_LIMIT];
    for (size_t i = 0; i < count; i++)
        archives[i] = openat(shelf, names.items[names.count - count + i], O_RDONLY | O_CLOEXEC);
    /* Once they are open, another run may replace them. */
    (void)flock(shelf, LOCK_UN);

    for (size_t i = 0; i < count; i++) {
        AUTO_CLOSE int archive = archives[i];
        /* The first replaces whatever the template has, however new. */
        AUTO_JSON json_t *options = i == 0 ? json_array() : json_pack("[s]", "--keep-newer-files");
        Error err = {"an archive cannot be opened"};
        if (archive >= 0 && run_script(client, sandbox, unpack_script, options, archive, -1, &err) == 0)
            json_array_append_new(unpacked, json_string(names.items[names.count - count + i]));
        else
            log_line("some of %s's settings were not restored: %s (to start afresh: cordon agent forget %s)",
                     agent, err.message, agent);
    }
}

int agent_settings_restore(const Agent *agent, const char *owner, Client *client, const char *sandbox,
                           Error *err)
{
    int r = check_id(sandbox, err);
    if (r < 0 || agent->file.keep.count == 0)
        return r;
    AUTO_CLOSE int notes = open_place(NOTES, true, err);
    AUTO_CLOSE int shelf = notes < 0 ? notes : open_shelf(agent->name, owner, true, err);
    if (shelf < 0)
        return shelf;
    AUTO_JSON json_t *note = json_pack("{s:i,s:s,s:o,s:o,s:[]}", "version", 1, "agent", agent->name, "owner",
                                       json_from_text(owner), "search", search_of(&agent->file), "replaces");
    json_object_set_new(note, "period_ms", json_integer((json_int_t)agent->file.save_every_ms));
    unpack_all(shelf, agent->name, client, sandbox, json_object_get(note, "replaces"));
    remove_old_notes(notes);
    return write_note(notes, sandbox, note, err);
}

int agent_settings_forget(const char *agent, const char *owner, Error *err)
{
    AUTO_CLOSE int shelf = open_shelf(agent, owner, false, err);
    if (shelf < 0)
        return shelf == -ENOENT ? 0 : shelf;
    AUTO(text_list_done) TextList names = {0};
    list_files(shelf, ARCHIVE_SUFFIX, &names);
    for (size_t i = 0; i < names.count; i++)
        if (unlinkat(shelf, names.items[i], 0) < 0)
            return error_system(err, "remove %s", names.items[i]);
    return names.count > 0;
}

/* The archive gets a name only when it is whole and on the disk, and what it replaces goes after that. */
static int shelve(int shelf, int archive, const char *id, json_t *replaces, Error *err)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    AUTO_FREE char *name = text_format("%012" PRId64 ".%09ld-%s" ARCHIVE_SUFFIX, now.tv_sec, now.tv_nsec, id);
    AUTO_FREE char *path = text_format("/proc/self/fd/%d", archive);
    if (fsync(archive) < 0 || flock(shelf, LOCK_EX) < 0 ||
        linkat(AT_FDCWD, path, shelf, name, AT_SYMLINK_FOLLOW) < 0 || fsync(shelf) < 0)
        return error_system(err, "store the archive");
    for (size_t i = 0; i < json_array_size(replaces); i++)
        (void)unlinkat(shelf, json_string_value(json_array_get(replaces, i)) ?: "", 0);
    json_array_clear(replaces);
    json_array_append_new(replaces, json_string(name));
    return 0;
}

/* What is known here of one sandbox. */
typedef struct Noted {
    int notes;
    json_t *sandbox, *note;
    const char *id;
} Noted;

static void noted_done(Noted *noted)
{
    fd_close(&noted->notes);
    json_decref(noted->sandbox);
    json_decref(noted->note);
}

/* Returns 1, or 0 if there is no note of @sandbox. */
static int find_note(Client *client, const char *sandbox, Noted *noted, Error *err)
{
    AUTO(text_list_done) TextList ids = {0};
    noted->notes = open_place(NOTES, false, NULL);
    if (noted->notes >= 0)
        list_files(noted->notes, "", &ids);
    if (ids.count == 0)
        return 0;

    int r = sandbox_call(client, "GET", sandbox, "", NULL, &noted->sandbox, err);
    noted->id = json_text_or(noted->sandbox, "id", sandbox);
    if (!text_list_contains(&ids, noted->id))
        return 0;
    AUTO(buffer_done) Buffer text = {0};
    if (r < 0 || (r = file_read(noted->notes, noted->id, MIB, &text, err)) < 0)
        return r;
    noted->note = json_loads(buffer_text(&text), 0, NULL);
    return 1;
}

/* Saving runs programs in the guest. An agent that somebody has paused is ended, and not let go on. */
static int make_ready(Client *client, const Noted *noted, SaveOccasion occasion, Error *err)
{
    const char *state = json_text_or(noted->sandbox, "state", "");
    const bool is_paused = text_equal(state, "paused");
    if (text_equal(state, "running") || (text_equal(state, "suspended") && occasion != SAVE_IN_PASSING))
        return 0;
    if (!is_paused && !text_equal(state, "stopped"))
        return error_set(err, -EBUSY, "the sandbox is %s", state);
    if (occasion != SAVE_LAST)
        return error_set(err, -EBUSY, "the sandbox is %s (cordon rm saves them, or else resume it first)",
                         state);
    log_line("starting %s to save its agent's settings (to do without: cordon rm --no-save)", noted->id);
    int r = is_paused ? sandbox_call(client, "POST", noted->id, "/stop", NULL, NULL, err) : 0;
    return r < 0 ? r : sandbox_call(client, "POST", noted->id, "/resume", NULL, NULL, err);
}

static int save_noted(Client *client, const Noted *noted, SaveOccasion occasion, Error *err)
{
    const json_t *note = noted->note;
    const char *agent = json_text_or(note, "agent", "");
    AUTO_FREE char *owner = json_to_text(json_object_get(note, "owner"));
    if (json_integer_value(json_object_get(note, "version")) != 1 || !owner || !agent_is_name(agent))
        return error_set(err, -EBADMSG, ROOT "/" NOTES "/%s is damaged, or of another version", noted->id);
    int r = make_ready(client, noted, occasion, err);
    if (r < 0)
        return r;

    AUTO_CLOSE int shelf = open_shelf(agent, owner, true, err);
    if (shelf < 0)
        return shelf;
    (void)flock(shelf, LOCK_UN);
    AUTO_CLOSE int archive = openat(shelf, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (archive < 0)
        return error_system(err, "make a file in " ROOT);
    r = run_script(client, noted->id, pack_script, json_object_get(note, "search"), -1, archive, err);
    return r < 0 ? r : shelve(shelf, archive, noted->id, json_object_get(note, "replaces"), err);
}

int agent_settings_save(Client *client, const char *sandbox, SaveOccasion occasion, Error *err)
{
    AUTO(noted_done) Noted noted = {.notes = -1};
    int r = find_note(client, sandbox, &noted, err);
    /* After a failure the note stays, since the sandbox may too: one in quarantine cannot be deleted. */
    if (r <= 0 || (r = save_noted(client, &noted, occasion, err)) < 0)
        return r;
    if (occasion == SAVE_LAST)
        (void)unlinkat(noted.notes, noted.id, 0);
    else
        r = write_note(noted.notes, noted.id, noted.note, err);
    return r < 0 ? r : 1;
}

void agent_settings_collect(Client *client, const char *sandbox, SaveOccasion occasion)
{
    Error err = {0};
    if (agent_settings_save(client, sandbox, occasion, &err) < 0)
        log_line("the agent's settings stay as they were last saved: %s", err.message);
}

int agent_settings_period(Client *client, const char *sandbox)
{
    AUTO(noted_done) Noted noted = {.notes = -1};
    (void)find_note(client, sandbox, &noted, NULL);
    const json_int_t period = json_integer_value(json_object_get(noted.note, "period_ms"));
    return period > 0 && period <= INT_MAX ? (int)period : 0;
}

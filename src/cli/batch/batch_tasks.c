#include "cli/batch/batch_tasks.h"

#include "base/buffer.h"
#include "base/members.h"
#include "base/memory.h"

#define LINE_LIMIT MIB
#define ID_LIMIT 128
#define PATH_LIMIT 4000
#define NAME_LIMIT 255
#define LIST_LIMIT 256
#define CPUS_LIMIT 64
#define TIMEOUT_LIMIT_MS ((uint64_t)7 * 24 * 3600 * 1000)
/* Linux takes 128 KiB in one argument or variable. */
#define WORD_LIMIT (120 * KIB)

static void task_done(BatchTask *task)
{
    json_decref(task->json);
    text_list_done(&task->arguments);
    text_list_done(&task->environment);
    text_list_done(&task->collect);
}

void tasks_done(Tasks *tasks)
{
    for (size_t i = 0; i < tasks->count; i++)
        task_done(&tasks->items[i]);
    free(tasks->items);
    *tasks = (Tasks){0};
}

const char *task_path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static void check_path(Members *members, const char *member, const char *path)
{
    const char *name = task_path_name(path);
    if (strlen(path) > PATH_LIMIT || strlen(name) > NAME_LIMIT)
        members_refuse(members, "%s: a path is at most %d bytes, and a name %d", member, PATH_LIMIT,
                       NAME_LIMIT);
    if (!name[0] || text_equal(name, ".") || text_equal(name, ".."))
        members_refuse(members, "%s: '%.200s' must end in a name, with no slash after it", member, path);
}

static void read_command(Members *members, TextList *arguments)
{
    const json_t *command = json_object_get(members->object, "command");
    if (json_is_array(command)) {
        members_texts(members, "command", arguments);
    } else if (members_any(members, "command") && !json_is_string(command)) {
        members_refuse(members, "command must be text for /bin/sh, or a list of words");
    } else if (json_string_length(command) > 0) {
        text_list_add_all(arguments, TEXTS("/bin/sh", "-c", json_string_value(command)));
    }
    for (size_t i = 0; i < arguments->count; i++)
        if (strlen(arguments->items[i]) > WORD_LIMIT)
            members_refuse(members, "command: a script or a word is at most %s", size_text(WORD_LIMIT).text);
}

/* Returns NULL unless it is an object whose members are all text. */
static json_t *read_map(Members *members, const char *name, const char *example)
{
    json_t *map = (json_t *)members_any(members, name);
    bool is_valid = json_is_object(map) && json_object_size(map) <= LIST_LIMIT;
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at))
        is_valid = is_valid && json_is_string(json_object_iter_value(at));
    if (map && !is_valid)
        members_refuse(members, "%s must be an object of up to %d texts, such as %s", name, LIST_LIMIT,
                       example);
    return is_valid ? map : NULL;
}

static void read_environment(Members *members, TextList *environment)
{
    json_t *map = read_map(members, "env", "{\"SEED\": \"1\"}");
    const char *name = NULL;
    const json_t *value = NULL;
    json_object_foreach (map, name, value) {
        if (!name[0] || strchr(name, '='))
            members_refuse(members, "env: '%.64s' is no name for a variable", name);
        if (strlen(name) + json_string_length(value) > WORD_LIMIT)
            members_refuse(members, "env: %.64s is longer than %s", name, size_text(WORD_LIMIT).text);
        text_list_add_format(environment, "%s=%s", name, json_string_value(value));
    }
}

static const json_t *read_files(Members *members)
{
    json_t *map = read_map(members, "files", "{\"/task/test.sh\": \"tests/one.sh\"}");
    const char *inside = NULL;
    const json_t *here = NULL;
    json_object_foreach (map, inside, here) {
        check_path(members, "files", inside);
        if (json_string_length(here) == 0 || json_string_length(here) > PATH_LIMIT)
            members_refuse(members, "files: the source of %.200s must be 1 to %d bytes", inside, PATH_LIMIT);
    }
    return map;
}

static void read_collect(Members *members, TextList *collect)
{
    const json_t *list = members_any(members, "collect");
    if (list && (!json_is_array(list) || json_array_size(list) > LIST_LIMIT))
        members_refuse(members, "collect must be a list of up to %d paths", LIST_LIMIT);
    for (size_t i = 0; members->status == 0 && i < json_array_size(list); i++) {
        const char *path = json_string_value(json_array_get(list, i));
        if (!path) {
            members_refuse(members, "collect must be a list of paths");
            return;
        }
        check_path(members, "collect", path);
        for (size_t earlier = 0; earlier < collect->count; earlier++)
            if (text_equal(task_path_name(collect->items[earlier]), task_path_name(path)))
                members_refuse(members, "collect: two paths end in '%.200s', and would be one file here",
                               task_path_name(path));
        text_list_add(collect, path);
    }
}

/* A bare number could be meant as bytes, megabytes or gigabytes. */
static uint64_t read_size(Members *members, const char *name)
{
    const json_t *value = members_any(members, name);
    const char *text = json_string_value(value);
    uint64_t size = 0;
    if (value && (!text || size_parse(text, &size, NULL) < 0 || size < MIB || size > INT64_MAX))
        members_refuse(members, "%s must be a size with its unit, such as \"512MiB\"", name);
    return size;
}

/* A table's column that has gaps is exported with fractions, as 2.0. */
static uint64_t read_cpus(Members *members)
{
    const json_t *value = members_any(members, "cpus");
    const double number = json_number_value(value);
    if (number >= 1 && number <= CPUS_LIMIT && (double)(int)number >= number)
        return (uint64_t)number;
    if (value)
        members_refuse(members, "cpus must be a whole number from 1 to %d", CPUS_LIMIT);
    return 0;
}

static uint64_t read_timeout(Members *members)
{
    const json_t *value = members_any(members, "timeout");
    const char *text = json_string_value(value);
    uint64_t ms = (uint64_t)MIN(MAX(json_number_value(value), 0) * 1000, (double)TIMEOUT_LIMIT_MS + 1);
    if (value && ((text && duration_parse(text, &ms, NULL) < 0) || ms == 0 || ms > TIMEOUT_LIMIT_MS))
        members_refuse(members, "timeout must be seconds, or a duration such as \"5m\", of up to 7 days");
    return ms;
}

/* An empty one is most likely a script's variable that was not set, and must not pass for the default. */
static const char *read_text(Members *members, const char *name, size_t limit)
{
    const char *text = members_text(members, name, limit);
    if (!text[0] && json_is_string(json_object_get(members->object, name)))
        members_refuse(members, "%s cannot be empty", name);
    return text;
}

/* Another harness's file has names of its own, which no spelling check would match with ours. */
static int finish_members(Members *members, Error *err)
{
    if (members->status < 0 || members_finish(members) == 0)
        return members->status;
    AUTO(buffer_done) Buffer names = buffer_with_limit(sizeof(Error));
    for (size_t i = 0; i < members->known_count; i++)
        buffer_add_format(&names, "%s%s", i > 0 ? ", " : "", members->known[i]);
    AUTO_FREE char *unknown = text_copy(err ? err->message : "");
    return error_set(err, -EINVAL, "%s (a task has %s)", unknown, buffer_text(&names));
}

static int read_task(BatchTask *task, Error *err)
{
    if (!json_is_object(task->json))
        return error_set(err, -EINVAL, "each line must be one JSON object, with no list around them");
    Members members = members_of(task->json, err);
    task->id = read_text(&members, "id", ID_LIMIT);
    task->image = read_text(&members, "image", PATH_LIMIT);
    task->template = read_text(&members, "template", NAME_LIMIT);
    task->user = read_text(&members, "user", NAME_LIMIT);
    task->directory = read_text(&members, "workdir", PATH_LIMIT);
    read_command(&members, &task->arguments);
    read_environment(&members, &task->environment);
    task->files = read_files(&members);
    read_collect(&members, &task->collect);
    task->cpus = read_cpus(&members);
    task->memory = read_size(&members, "memory");
    task->disk = read_size(&members, "disk");
    task->timeout_ms = read_timeout(&members);
    int r = finish_members(&members, err);
    if (r < 0)
        return r;

    if (!task->id[0])
        return error_set(err, -EINVAL, "a task needs an id");
    if (!text_is_word(task->id, TEXT_ALPHANUMERIC, "._-", ID_LIMIT))
        return error_set(
            err, -EINVAL,
            "the id '%s' cannot name the task's directory: use a letter or digit, and then those and . _ -",
            task->id);
    if (task->arguments.count == 0 || !task->arguments.items[0][0])
        return error_set(err, -EINVAL, "a task needs a command");
    if (task->image[0] && task->template[0])
        return error_set(err, -EINVAL, "a task starts from an image or a template, not both");
    if (task->directory[0] && task->directory[0] != '/')
        return error_set(err, -EINVAL, "workdir must start with /");
    return 0;
}

/* @seen has the line of each id so far. */
static int add_task(Tasks *tasks, json_t *seen, Reader text, size_t line, Error *err)
{
    if (text.left > LINE_LIMIT)
        return error_set(err, -EINVAL, "a line is at most %s", size_text(LINE_LIMIT).text);
    if (tasks->count == TASKS_LIMIT)
        return error_set(err, -EINVAL, "a batch has at most %d tasks", TASKS_LIMIT);
    json_error_t fault;
    json_t *json =
        json_loadb((const char *)text.next, text.left, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &fault);
    if (!json && json_error_code(&fault) == json_error_null_character)
        return error_set(err, -EINVAL, "column %d: a text cannot hold \\u0000", fault.column);
    if (!json)
        return error_set(err, -EINVAL, "column %d: %s (each task is a JSON object on one line, in UTF-8)",
                         fault.column, fault.text);
    tasks->items = memory_resize(tasks->items, tasks->count + 1, sizeof(BatchTask));
    BatchTask *task = &tasks->items[tasks->count++];
    *task = (BatchTask){.json = json, .line = line};
    int r = read_task(task, err);
    if (r < 0)
        return r;
    const json_int_t first = json_integer_value(json_object_get(seen, task->id));
    if (first)
        return error_set(err, -EINVAL, "line %" JSON_INTEGER_FORMAT " has the id %s already", first,
                         task->id);
    json_object_set_new(seen, task->id, json_integer((json_int_t)line));
    return 0;
}

static bool is_blank(Reader line)
{
    while (line.left > 0) {
        const uint8_t next = reader_u8(&line);
        if (next != ' ' && next != '\t' && next != '\r')
            return false;
    }
    return true;
}

static bool starts_with(Reader text, const char *mark)
{
    return text.left >= strlen(mark) && memcmp(text.next, mark, strlen(mark)) == 0;
}

int tasks_parse(Reader text, Tasks *ret, Error *err)
{
    if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff"))
        return error_set(err, -EINVAL, "it is in UTF-16: save it as UTF-8");
    if (starts_with(text, "\xef\xbb\xbf"))
        (void)reader_bytes(&text, 3);
    AUTO(tasks_done) Tasks tasks = {0};
    AUTO_JSON json_t *seen = json_object();
    for (size_t number = 1; text.left > 0; number++) {
        const uint8_t *end = memchr(text.next, '\n', text.left);
        const Reader line = reader_part(&text, end ? (size_t)(end - text.next) : text.left);
        if (end)
            (void)reader_u8(&text);
        int r = is_blank(line) ? 0 : add_task(&tasks, seen, line, number, err);
        if (r < 0)
            return error_prefix(err, r, "line %zu", number);
    }
    if (tasks.count == 0)
        return error_set(err, -EINVAL, "it has no tasks");
    *ret = TAKE(tasks);
    return 0;
}

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_starts(const BatchTask *a, const BatchTask *b)
{
    return strcmp(a->image, b->image) ?: strcmp(a->template, b->template) ?: compare_numbers(a->cpus, b->cpus)
        ?: compare_numbers(a->memory, b->memory) ?: compare_numbers(a->disk, b->disk);
}

static int compare_tasks(const void *first, const void *second)
{
    const BatchTask *a = first;
    const BatchTask *b = second;
    return compare_starts(a, b) ?: compare_numbers(a->line, b->line);
}

void tasks_group(Tasks *tasks)
{
    qsort(tasks->items, tasks->count, sizeof(BatchTask), compare_tasks);
}

bool tasks_start_alike(const BatchTask *a, const BatchTask *b)
{
    return compare_starts(a, b) == 0;
}

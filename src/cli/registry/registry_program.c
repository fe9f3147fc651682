#include "cli/registry/registry_program.h"

#include <signal.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"

#define PATIENCE_MS 60000
#define TEXT_LIMIT (4 * MIB)

bool program_inherits(const char *entry)
{
    /* Under `npm run` or npx, these hold the settings of the project's own .npmrc. */
    return !text_after(entry, "npm_config_") || !getenv("npm_execpath");
}

static void make_environment(const char *const *variables, TextList *environment)
{
    text_list_add(environment, "PWD=/");
    if (variables)
        text_list_add_all(environment, variables);
    const size_t own = environment->count;
    for (char **entry = environ; *entry; entry++) {
        bool wanted = program_inherits(*entry);
        for (size_t i = 0; wanted && i < own; i++)
            wanted = strncmp(environment->items[i], *entry, strcspn(*entry, "=") + 1) != 0;
        if (wanted)
            text_list_add(environment, *entry);
    }
}

int program_ask(const Question *question, Buffer *answer, Error *err)
{
    const char *name = question->arguments[0];
    AUTO_CLOSE int input =
        fd_sealed_with("question", question->input.next ?: (const uint8_t *)"", question->input.left);
    int ends[2];
    if (input < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, input < 0 ? input : last_error(), "run %s", name);
    AUTO_CLOSE int output = ends[0];
    AUTO(text_list_done) TextList environment = {0};
    make_environment(question->variables, &environment);
    const ProcessSpec spec = {
        .arguments = question->arguments,
        .environment = (const char *const *)environment.items,
        .fds = (const int[]){input, ends[1], question->with_errors ? ends[1] : -1},
        .fd_count = 3,
        .directory = "/",
    };
    pid_t pid = 0;
    int r = process_start(&spec, &pid, err);
    fd_close(&ends[1]);
    if (r < 0)
        return r;

    r = process_read_until_exit(pid, output, PATIENCE_MS, answer);
    if (r < 0)
        (void)kill(pid, SIGKILL);
    const int status = process_wait(pid);
    if (r == -EFBIG)
        return error_set(err, r, "%s printed more than the limit of %s", name, size_text(answer->limit).text);
    if (r == -ETIMEDOUT)
        return error_set(err, r, "%s did not answer within the limit of %d seconds", name,
                         PATIENCE_MS / 1000);
    return r < 0 || status < 0 ? error_errno(err, r < 0 ? r : status, "run %s", name) : status;
}

int program_answer(const char *const *arguments, const char *const *variables, Buffer *ret, Error *err)
{
    AUTO(buffer_wipe) Buffer answer = buffer_with_limit(TEXT_LIMIT);
    int r = program_ask(&(Question){.arguments = arguments, .variables = variables}, &answer, err);
    if (r > 0)
        return error_set(err, -EINVAL, "`%s %s` failed with status %d: run it in / to see why", arguments[0],
                         arguments[1], r);
    if (r == 0)
        *ret = TAKE(answer);
    return r;
}

int settings_read(const char *path, Buffer *ret, Error *err)
{
    *ret = buffer_with_limit(TEXT_LIMIT);
    /* A relative path would be the project's. */
    return path[0] != '/' || access(path, R_OK) < 0 ? 0 : file_read(AT_FDCWD, path, TEXT_LIMIT, ret, err);
}

char *settings_path(const char *variable, const char *name)
{
    const char *value = getenv(variable);
    return value && value[0] ? text_copy(value) : text_format("%s/%s", getenv("HOME") ?: "", name);
}

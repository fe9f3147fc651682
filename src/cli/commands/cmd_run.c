/* cordon run: one command in a sandbox of its own. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/log.h"

#include "cli/agent/agent.h"
#include "cli/agent/agent_saver.h"
#include "cli/agent/agent_settings.h"
#include "cli/arguments.h"
#include "cli/caller_secrets.h"
#include "cli/commands.h"
#include "cli/detach_keys.h"
#include "cli/foreground.h"
#include "cli/sandbox_call.h"
#include "cli/sandbox_options.h"
#include "cli/workspace/workspace.h"
#include "workspace/guest.h"

static const char help[] =
    "Usage: cordon run [OPTIONS] -- COMMAND [ARGUMENT...]\n"
    "       cordon run --agent NAME [OPTIONS] [-- ARGUMENT...]\n"
    "\n"
    "Runs COMMAND in a new sandbox, which has no network but what is allowed, and then deletes it.\n"
    "\n" SANDBOX_OPTIONS_HELP "  --keep                   leave it running afterwards\n"
    "  --audit FILE             add a JSON line to FILE for every decision\n"
    "Files:\n" WORKSPACE_OPTIONS_HELP "  --write-back             afterwards, apply the changes to DIR\n"
    "Agent:\n" AGENT_OPTIONS_HELP
    "  --no-write-back          only list its changes, which are otherwise applied\n"
    "Command:\n"
    "  -d, --detach             print the sandbox's id and return at once; it stays until cordon "
    "rm\n" COMMAND_OPTIONS_HELP "\n" COMMAND_STATUS_HELP;

#define NOT_FOUND_STATUS 127

enum { OPTION_AUDIT = OPTION_FIRST_OTHER, OPTION_WRITE_BACK, OPTION_NO_WRITE_BACK, OPTION_KEEP };

static const struct option options[] = {
    SANDBOX_OPTIONS,
    WORKSPACE_OPTIONS,
    COMMAND_OPTIONS,
    AGENT_OPTIONS,
    {"audit", required_argument, NULL, OPTION_AUDIT},
    {"write-back", no_argument, NULL, OPTION_WRITE_BACK},
    {"no-write-back", no_argument, NULL, OPTION_NO_WRITE_BACK},
    {"keep", no_argument, NULL, OPTION_KEEP},
    HELP_OPTION,
    {0},
};

typedef struct Run {
    SandboxOptions sandbox;
    WorkspaceOptions workspace;
    CommandOptions command;
    AgentOptions agent;
    const char *audit_path;
    bool wants_help, keeps, chose_write_back;

    Client *client;
    const char *id;
    int audit_file;
    int audit_result;
    Error audit_failure;
} Run;

static void run_done(Run *run)
{
    sandbox_options_done(&run->sandbox);
    workspace_options_done(&run->workspace);
    command_options_done(&run->command);
    agent_options_done(&run->agent);
    client_free(run->client);
    fd_close(&run->audit_file);
}

static int set_option(Run *run, int option, const char *value, Error *err)
{
    int r = command_options_set(&run->command, option, value, err);
    if (r != 0 || workspace_options_set(&run->workspace, option, value) ||
        agent_options_set(&run->agent, option, value))
        return r;
    switch (option) {
    case OPTION_HELP:
        run->wants_help = true;
        return 0;
    case OPTION_AUDIT:
        run->audit_path = value;
        return 0;
    case OPTION_WRITE_BACK:
    case OPTION_NO_WRITE_BACK:
        run->workspace.write_back = option == OPTION_WRITE_BACK;
        run->chose_write_back = true;
        return 0;
    case OPTION_KEEP:
        run->keeps = true;
        return 0;
    default:
        return sandbox_options_set(&run->sandbox, (SandboxOption)option, value, err);
    }
}

static int parse(Run *run, int argc, char **argv, Error *err)
{
    int r = 0;
    while ((r = arguments_next(argc, argv, "+:h" COMMAND_LETTERS, options, err)) > 0)
        if ((r = set_option(run, r, optarg, err)) < 0)
            return r;
    if (r < 0 && run->agent.choice) {
        const Error cause = *err;
        return error_set(err, r, "%s; the agent's own options go after --", cause.message);
    }
    if (r < 0 || run->wants_help)
        return r;

    if ((r = agent_options_apply(&run->agent, &run->sandbox, &run->workspace, err)) < 0)
        return r;
    if (run->agent.choice && !run->chose_write_back)
        run->workspace.write_back = !run->command.detached;
    if (optind == argc && !run->agent.choice)
        return error_set(err, -EINVAL, "run needs a command, as in: cordon run -- python3 --version");
    if (run->command.detached && (run->workspace.write_back || run->audit_path))
        return error_set(err, -EINVAL,
                         "-d does not wait for the command, so it takes no --write-back or --audit");
    run->workspace.lasts = run->keeps = run->keeps || run->command.detached;
    run->command.arguments = argv + optind;
    agent_options_set_command(&run->agent, &run->command);
    if (run->workspace.directory && !run->command.directory)
        run->command.directory = WORKSPACE_DIRECTORY;
    return 0;
}

static int call(const Run *run, const char *method, const char *rest, Error *err)
{
    return sandbox_call(run->client, method, run->id, rest, NULL, NULL, err);
}

/* Unlike a run that waits, this one writes nothing back, and nothing on the agent's screen says how to leave.
 */
static void tell_next_steps(const Run *run)
{
    const char *name = run->sandbox.name ?: run->id;
    log_line("to join it: cordon attach %s%s", name,
             run->command.terminal ? " (" DETACH_KEYS_DEFAULT " leaves it running)" : "");
    log_line("its changes stay inside until: cordon sync %s", name);
}

static int work_detached(Run *run, Workspace *workspace, Error *err)
{
    int r = workspace ? workspace_copy_in(workspace, run->client, run->id, err) : 0;
    if (r == 0)
        r = background_start(run->client, run->id, &run->command, NULL, err);
    if (r == 0)
        r = print_id(run->id, err);
    if (r == 0 && run->agent.choice)
        tell_next_steps(run);
    if (r != 0)
        (void)call(run, "DELETE", "", NULL);
    return r;
}

static int work(Run *run, Workspace *workspace, Error *err)
{
    int r = workspace ? workspace_copy_in(workspace, run->client, run->id, err) : 0;
    if (r < 0)
        return r;
    AgentSaver saver = {0};
    if (run->agent.owner)
        agent_saver_start(&saver, run->client, run->id);
    int status = foreground_run(run->client, run->id, &run->command, err);
    agent_saver_stop(&saver);

    /* Changes are worth fetching from a sandbox that failed, too. That starts it, so the settings follow. */
    const bool reviews = workspace && (status >= 0 || run->workspace.write_back);
    if (reviews && status < 0)
        log_line("%s", err->message);
    r = reviews ? workspace_finish(workspace, run->client, run->id, err) : 0;
    const bool stays = run->keeps || (run->workspace.write_back && r != 0);
    if (run->agent.owner)
        agent_settings_collect(run->client, run->id, stays ? SAVE_FOR_NOW : SAVE_LAST);
    if (!reviews)
        return status;
    if (r < 0 && run->workspace.write_back) {
        log_line("%s", err->message);
        return error_set(err, r, "the sandbox is kept; to get its changes: cordon diff %s --write-back",
                         run->id);
    }
    /* Left to itself, cordond would keep it, since it differs from what was copied in. */
    if (r == 0 && run->workspace.write_back && !run->keeps)
        r = call(run, "DELETE", "", err);
    if (r < 0)
        return r;
    return status < 0 ? EXIT_CORDON : status;
}

static void download_audit(Run *run)
{
    AUTO_FREE char *path = client_sandbox_path(run->id, run->keeps ? "/audit" : "/audit?follow=true");
    run->audit_result = client_download(run->client, path, run->audit_file, &run->audit_failure);
}

static void *copy_audit(void *context)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    download_audit(context);
    return NULL;
}

static int check_audit(const Run *run, int status, Error *err)
{
    if (run->audit_result < 0 && status >= 0)
        return error_set(err, run->audit_result, "%s is incomplete: %s", run->audit_path,
                         run->audit_failure.message);
    return status;
}

/* The records of a sandbox that stays have no end to wait for. */
static int work_then_audit(Run *run, Workspace *workspace, Error *err)
{
    int status = work(run, workspace, err);
    download_audit(run);
    return check_audit(run, status, err);
}

static int work_with_audit(Run *run, Workspace *workspace, Error *err)
{
    pthread_t copier;
    int r = -pthread_create(&copier, NULL, copy_audit, run);
    if (r < 0)
        return error_errno(err, r, "start a thread");
    int status = work(run, workspace, err);

    /* The last records are written as the sandbox ends, so this once we wait for that. */
    Error ending = {0};
    r = call(run, "POST", "/disown", &ending);
    if (r < 0 && r != -ENOENT) {
        log_line("%s is incomplete: %s", run->audit_path, ending.message);
        _exit(EXIT_CORDON);
    }
    pthread_join(copier, NULL);
    return check_audit(run, status, err);
}

static int start(Run *run, Error *err)
{
    /* Whatever can be wrong with the user's input is found before there is a sandbox. */
    AUTO_JSON json_t *request = NULL;
    AUTO(workspace_free_pointer) Workspace *workspace = NULL;
    run->sandbox.repository = run->workspace.directory;
    int r = sandbox_options_to_json(&run->sandbox, &request, err);
    if (r == 0)
        r = agent_add_access(&run->agent, request, err);
    if (r == 0)
        r = caller_secrets_check_command(json_object_get(request, "secrets"), &run->command.environment,
                                         run->command.arguments, err);
    if (r == 0 && run->keeps)
        r = sandbox_options_add_defaults(&run->command.environment, run->command.directory, request, err);
    if (r == 0)
        r = workspace_open(&run->workspace, &workspace, err);
    if (r < 0)
        return r;
    if (run->audit_path &&
        (run->audit_file = open(run->audit_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) < 0)
        return error_system(err, "open %s", run->audit_path);

    /* cordond deletes an attached sandbox when we are gone, however we go. */
    json_object_set_new(request, "attached", json_boolean(!run->keeps));
    json_object_set_new(request, "keep_changes", json_boolean(run->workspace.write_back && !run->keeps));
    AUTO_JSON json_t *sandbox = NULL;
    r = client_new(&run->client, err);
    if (r == 0)
        r = agent_add_template(&run->agent, run->client, request, err);
    if (r == 0)
        r = workspace_create_sandbox(workspace, run->client, request, &sandbox, err);
    if (r < 0)
        return r;
    json_object_del(request, "secrets");
    run->id = json_text_or(sandbox, "id", "");
    if ((r = registries_install(run->sandbox.registries, run->client, run->id, err)) < 0)
        return r;
    if ((r = agent_install(&run->agent, run->client, run->id, err)) < 0)
        return r;
    if (run->command.detached)
        return work_detached(run, workspace, err);
    if (run->keeps) {
        log_line("the sandbox %s stays until: cordon rm %s", run->id, run->id);
        return (run->audit_path ? work_then_audit : work)(run, workspace, err);
    }
    r = (run->audit_path ? work_with_audit : work)(run, workspace, err);
    /* A remote server cannot see us end, and would wait a minute before it believed it. */
    if (!client_is_watched(run->client))
        (void)call(run, "POST", "/disown", NULL);
    return r;
}

static bool is_file_here(const char *word)
{
    struct stat status;
    return word && word[0] != '/' && stat(word, &status) == 0 && S_ISREG(status.st_mode);
}

/* Newcomers' mistakes that only show once the command has failed. */
static void suggest_cause(const Run *run, int status)
{
    char *const *words = run->command.arguments;
    const SandboxOptions *sandbox = &run->sandbox;
    const bool has_files =
        run->workspace.directory || sandbox->template || sandbox->image || sandbox->volumes.count > 0;
    if (run->agent.choice || status <= 0 || status > NOT_FOUND_STATUS)
        return;
    const char *file = status == NOT_FOUND_STATUS && strchr(words[0], '/') ? words[0] : words[1];
    if (status == NOT_FOUND_STATUS && strchr(words[0], ' '))
        log_line("no shell reads the command: give its words apart, or put sh -c before it");
    else if (status == NOT_FOUND_STATUS && words[1] && text_equal(words[1], "--"))
        log_line("%s was taken for the command: repeat an option for each of its values", words[0]);
    else if (!has_files && is_file_here(file))
        log_line("the sandbox does not have your %s (to copy this directory in, add --workspace .)", file);
}

int command_run(int argc, char **argv)
{
    AUTO(run_done) Run run = {.audit_file = -1};
    Error err = {0};
    int r = parse(&run, argc, argv, &err);
    if (r == 0 && run.wants_help)
        return arguments_show_help(help);
    if (r == 0)
        r = start(&run, &err);
    suggest_cause(&run, r);
    return foreground_exit(&run.command, r, &err);
}

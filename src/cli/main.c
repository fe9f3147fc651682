#include <fcntl.h>
#include <signal.h>

#include "base/buffer.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/commands.h"

/* In the order of the help. An entry with no function is a heading. */
static const struct {
    const char *name, *summary;
    int (*run)(int argc, char **argv);
} commands[] = {
    {"", "Sandboxes", NULL},
    {"run", "run a command in a new sandbox", command_run},
    {"batch", "run many tasks, each in a new sandbox", command_batch},
    {"create", "start a sandbox that stays", command_create},
    {"ls", "list the sandboxes", command_ls},
    {"inspect", "describe one", command_inspect},
    {"stats", "show what one uses of the host", command_stats},
    {"audit", "print its audit records", command_audit},
    {"alerts", "list what was unusual in them", command_alerts},
    {"update", "change its ttl, idle time or labels", command_update},
    {"rm", "delete sandboxes", command_rm},
    {"", "Inside one", NULL},
    {"exec", "run a command", command_exec},
    {"attach", "connect to a command that is running", command_attach},
    {"logs", "show a command's output", command_logs},
    {"ps", "list its commands or processes", command_ps},
    {"kill", "signal one", command_kill},
    {"cp", "copy files in or out", command_cp},
    {"diff", "show, or write back, the changes to its workspace", command_diff},
    {"sync", "carry its workspace's changes both ways", command_sync},
    {"forward", "reach one of its ports from this machine", command_forward},
    {"ssh", "log in, or attach an editor", command_ssh},
    {"", "Its life", NULL},
    {"pause", "freeze it", command_change_state},
    {"suspend", "put its memory on disk", command_change_state},
    {"stop", "end its processes, and keep its files", command_change_state},
    {"resume", "undo any of those", command_change_state},
    {"snapshot", "save it as it is; list or remove snapshots", command_snapshot},
    {"rollback", "take it back to a snapshot", command_rollback},
    {"fork", "copy it, with its processes", command_fork},
    {"", "What they start from, and may do", NULL},
    {"setup", "make the guest kernel and the base template now", command_setup},
    {"template", "build, list or remove templates", command_template},
    {"agent", "list, show or update the coding agents for run --agent", command_agent},
    {"pool", "keep sandboxes started, for use at once", command_pool},
    {"volume", "keep files from one sandbox to the next", command_volume},
    {"policy", "check, show, explain or set a policy", command_policy},
    {"secret", "store, list or remove secrets for sandboxes to use", command_secret},
    {"", "What they ask for", NULL},
    {"approvals", "list held requests and proposed rules", command_approvals},
    {"approve", "let one go, once or for good", command_approve},
    {"reject", "refuse one", command_reject},
    {"quarantine", "cut a sandbox off and freeze it; --all is the emergency stop", command_quarantine},
    {"release", "end that", command_release},
    {"", "The host, and a server for others", NULL},
    {"doctor", "say which driver is used, and check the host's hardening", command_doctor},
    {"verify", "test that sandboxes contain what runs in them", command_verify},
    {"watch", "check the audit log and the gateways from outside, as they run", command_watch},
    {"serve", "serve the API, in the foreground", command_serve},
    {"cluster", "list and manage the nodes of a cluster", command_cluster},
    {"ui", "open the dashboard in a browser", command_ui},
    {"mcp", "give a model sandboxes as tools, over the Model Context Protocol", command_mcp},
    {"key", "make, list or remove API keys", command_key},
    {"webhook", "have alerts posted to a URL", command_webhook},
    {"quota", "set or list tenants' quotas", command_quota},
};

/* What other tools call them. These are only suggested, so that the names stay free. */
static const struct {
    const char *theirs, *ours;
} other_names[] = {
    {"build", "template build"},
    {"delete", "rm"},
    {"images", "template ls"},
    {"remove", "rm"},
    {"shell", "ssh"},
    {"start", "resume"},
    {"status", "ls"},
    {"version", "--version"},
};

static int show_help(void)
{
    AUTO(buffer_done) Buffer help = buffer_with_limit(16384);
    buffer_add_text(&help, "Usage: cordon COMMAND [OPTIONS]\n\n"
                           "Runs untrusted code in a microVM that reaches only what you allow.\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (commands[i].run)
            buffer_add_format(&help, "  %-12s%s\n", commands[i].name, commands[i].summary);
        else
            buffer_add_format(&help, "\n%s:\n", commands[i].summary);
    buffer_add_text(&help, "\ncordon COMMAND --help says more. To start: cordon run -- python3 --version\n");
    return arguments_show_help(buffer_text(&help));
}

/* Otherwise the next file that we open would be taken for it. */
static void fill_closed_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            _exit(EXIT_CORDON);
}

static int refuse_command(const char *word)
{
    const char *names[COUNT_OF(commands) + 1] = {0};
    for (size_t i = 0, count = 0; i < COUNT_OF(commands); i++)
        if (commands[i].run)
            names[count++] = commands[i].name;
    const char *likely = text_closest(word, names);
    for (size_t i = 0; i < COUNT_OF(other_names); i++)
        if (text_equal(word, other_names[i].theirs))
            likely = other_names[i].ours;
    if (likely)
        log_line("there is no command '%s' (did you mean %s?)", word, likely);
    else
        log_line("there is no command '%s' (see cordon --help)", word);
    return EXIT_USAGE;
}

static int run_command(int argc, char **argv)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (commands[i].run && text_equal(argv[0], commands[i].name))
            return commands[i].run(argc, argv);
    return refuse_command(argv[0]);
}

/* Later words are not passed on, since `help run make` would then run make. */
static int show_help_of(char *command)
{
    char option[] = "--help";
    return run_command(2, (char *[]){command, option, NULL});
}

int main(int argc, char **argv)
{
    fill_closed_descriptors();
    json_wipe_when_freed();
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGCHLD, SIG_DFL);
    if (argc < 2) {
        log_line("a command is needed (see cordon --help)");
        return EXIT_USAGE;
    }
    if (text_equal(argv[1], "help") && argc > 2 && argv[2][0] != '-' && !text_equal(argv[2], "help"))
        return show_help_of(argv[2]);
    if (text_equal(argv[1], "--help") || text_equal(argv[1], "-h") || text_equal(argv[1], "help"))
        return show_help();
    if (text_equal(argv[1], "--version"))
        return arguments_show_help("cordon " CORDON_VERSION "\n");
    if (text_equal(argv[1], "--names"))
        return command_names(argc - 1, argv + 1);
    return run_command(argc - 1, argv + 1);
}

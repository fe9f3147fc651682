/* cordon --names KIND: what a shell's completion offers. It starts no server, and is in no help. */
#include "base/text.h"
#include "cli/agent/agent_catalogue.h"
#include "cli/arguments.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "image/stock.h"
#include "policy/percent.h"

#define NAMES_LIMIT ((size_t)1 << 20)

/* A name goes onto a command line, and a remote server can answer with any. */
static bool is_plain(const char *name)
{
    if (!ascii_is_alphanumeric((uint8_t)name[0]))
        return false;
    for (; *name; name++)
        if (!ascii_is_alphanumeric((uint8_t)*name) && !strchr("-_.:/", *name))
            return false;
    return true;
}

static int show_agents(void)
{
    AUTO(text_list_done) TextList agents = {0};
    agent_list_names(&agents);
    AUTO(buffer_done) Buffer names = buffer_with_limit(NAMES_LIMIT);
    for (size_t i = 0; i < agents.count; i++)
        if (is_plain(agents.items[i]))
            buffer_add_format(&names, "%s\n", agents.items[i]);
    return arguments_show_help(buffer_text(&names));
}

int command_names(int argc, char **argv)
{
    if (argc == 2 && text_equal(argv[1], "agents"))
        return show_agents();
    if (argc == 2 && text_equal(argv[1], "stock"))
        return arguments_show_help("base\n" INTERPRETER_TEMPLATE "\n" DOCKER_TEMPLATE "\n");

    Error err = {0};
    const char *const *kind = TEXTS("sandboxes", "snapshots", "templates", "volumes");
    while (*kind && !(argc == 2 && text_equal(argv[1], *kind)))
        kind++;
    if (!*kind)
        return report_failure(
            error_set(&err, -EINVAL,
                      "--names needs agents, stock, sandboxes, snapshots, templates or volumes"),
            &err);

    AUTO(client_free_pointer) Client *client = NULL;
    AUTO_FREE char *path = text_format("/v1/%s", *kind);
    AUTO_JSON json_t *items = NULL;
    int r = client_new(&client, &err);
    if (r == 0) {
        client_never_start_server(client);
        r = client_list(client, path, *kind, &items, &err);
    }
    if (r < 0)
        return report_failure(r, &err);

    AUTO(buffer_done) Buffer names = buffer_with_limit(NAMES_LIMIT);
    for (size_t i = 0; i < json_array_size(items); i++) {
        for (const char *const *member = TEXTS("name", "id"); *member; member++) {
            const char *name = json_text_or(json_array_get(items, i), *member, "");
            if (is_plain(name))
                buffer_add_format(&names, "%s\n", name);
        }
    }
    return arguments_show_help(buffer_text(&names));
}

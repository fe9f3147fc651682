/* cordon pool */
#include "base/log.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/sandbox_call.h"
#include "cli/sandbox_options.h"

static const char help[] =
    "Usage: cordon pool set [TEMPLATE] SIZE [OPTIONS] | ls [--json]\n"
    "\n"
    "Keeps SIZE sandboxes started, so that `create` and `run` with the same template, driver and size take\n"
    "one at once. Each is used only once, and is then replaced. A SIZE of 0 removes the pool.\n"
    "\n" SHAPE_OPTIONS_HELP "  --size N                 in place of SIZE\n";

enum { OPTION_SIZE = OPTION_FIRST_OTHER };

static int list(int argc, char **argv, Error *err)
{
    static const Column columns[] = {
        {"TEMPLATE", "template", NULL},     {"DRIVER", "driver", NULL},     {"CPUS", "cpus", NULL},
        {"MEMORY", "memory", listing_size}, {"DISK", "disk", listing_size}, {"SIZE", "size", NULL},
        {"READY", "ready", NULL},           {"PROBLEM", "error", NULL},     {0},
    };
    return listing_command(argc, argv, help, "/v1/pools", "pools", columns, err);
}

static int put(const SandboxOptions *shape, const char *size_text, Error *err)
{
    uint64_t size = 0;
    if (text_to_number(size_text, INT32_MAX, &size) < 0)
        return error_set(err, -EINVAL, "'%s' is not a number of sandboxes", size_text);
    AUTO_JSON json_t *request = json_pack("{s:i}", "size", (int)size);
    AUTO_JSON json_t *pool = NULL;
    AUTO(client_free_pointer) Client *client = NULL;
    int r = sandbox_options_add_shape(shape, request, err);
    if (r == 0)
        r = client_new(&client, err);
    if (r == 0)
        r = client_call(client, "PUT", "/v1/pools", request, &pool, err);
    const char *problem = json_text_or(pool, "error", NULL);
    if (r == 0 && problem && size > 0)
        log_line("the pool is set, but cannot be filled now: %s", problem);
    return r;
}

static int set(int argc, char **argv, Error *err)
{
    static const struct option options[] = {
        SHAPE_OPTIONS, {"size", required_argument, NULL, OPTION_SIZE}, HELP_OPTION, {0}};
    AUTO(sandbox_options_done) SandboxOptions shape = {0};
    const char *size = NULL;
    int r = 0;
    while ((r = arguments_next(argc, argv, ":h", options, err)) > 0) {
        if (r == OPTION_HELP)
            return arguments_show_help(help);
        if (r == OPTION_SIZE)
            size = optarg;
        else if ((r = sandbox_options_set(&shape, (SandboxOption)r, optarg, err)) < 0)
            break;
    }
    if (r < 0)
        return r;
    int operands = argc - optind;
    if (!size && operands > 0)
        size = argv[optind + --operands];
    if (!size || operands > 1 || (operands == 1 && (shape.template || shape.image)))
        return error_set(err, -EINVAL, "usage: cordon pool set [TEMPLATE] SIZE [OPTIONS]");
    if (operands == 1)
        shape.template = argv[optind];
    return put(&shape, size, err);
}

int command_pool(int argc, char **argv)
{
    static const Verb verbs[] = {{"set", set}, {"ls", list}, {0}};
    return arguments_run_verb(argc, argv, verbs, help);
}

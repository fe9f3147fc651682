/* cordon volume */
#include "base/units.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/removal.h"
#include "cli/sandbox_call.h"
#include "cli/sandbox_options.h"

static const char help[] =
    "Usage: cordon volume create NAME [OPTIONS] | ls [--json] | rm VOLUME...\n"
    "\n"
    "A volume keeps its files after the sandbox that wrote them has gone. `create` and `run` mount one with\n"
    "--volume NAME:PATH, and no other sandbox can have it until that one is deleted.\n"
    "\n"
    "  --size SIZE              room for its files (10GiB)\n"
    "  --driver NAME            it suits either VMs or containers; also CORDON_DRIVER\n";

enum { OPTION_JSON = OPTION_FIRST_OTHER, OPTION_SIZE };

static int list(int argc, char **argv, Error *err)
{
    static const Column columns[] = {
        {"NAME", "name", NULL},
        {"FOR", "kind", NULL},
        {"SIZE", "size", listing_size},
        {"SANDBOX", "sandbox", NULL},
        {"CREATED", "created", format_whole_seconds},
        {0},
    };
    return listing_command(argc, argv, help, "/v1/volumes", "volumes", columns, err);
}

static int post(const char *name, const char *driver, uint64_t size, bool as_json, Error *err)
{
    AUTO_JSON json_t *request =
        json_pack("{s:s,s:s*,s:o*}", "name", name, "driver", driver && driver[0] ? driver : NULL, "size",
                  size ? json_integer((json_int_t)size) : NULL);
    if (!request)
        return error_set(err, -EINVAL, "the name and the driver must be UTF-8");
    AUTO_JSON json_t *volume = NULL;
    AUTO(client_free_pointer) Client *client = NULL;
    int r = client_new(&client, err);
    if (r == 0)
        r = client_call(client, "POST", "/v1/volumes", request, &volume, err);
    if (r < 0)
        return r;
    return as_json ? listing_print_json(volume, false, err) : print_id(json_text_or(volume, "id", ""), err);
}

static int read_size(const char *text, uint64_t *ret, Error *err)
{
    int r = size_parse(text, ret, err);
    if (r == 0 && *ret == 0)
        r = error_set(err, -EINVAL, "it cannot be 0");
    return r < 0 ? error_prefix(err, -EINVAL, "--size") : 0;
}

static int create(int argc, char **argv, Error *err)
{
    static const struct option options[] = {{"driver", required_argument, NULL, OPTION_DRIVER},
                                            {"size", required_argument, NULL, OPTION_SIZE},
                                            {"json", no_argument, NULL, OPTION_JSON},
                                            HELP_OPTION,
                                            {0}};
    const char *driver = getenv("CORDON_DRIVER");
    uint64_t size = 0;
    bool as_json = false;
    int r = 0;
    while ((r = arguments_next(argc, argv, ":h", options, err)) > 0) {
        if (r == OPTION_HELP)
            return arguments_show_help(help);
        if (r == OPTION_JSON)
            as_json = true;
        else if (r == OPTION_DRIVER)
            driver = optarg;
        else if ((r = read_size(optarg, &size, err)) < 0)
            break;
    }
    if (r == 0 && argc - optind != 1)
        r = error_set(err, -EINVAL, "usage: cordon volume create NAME [OPTIONS]");
    return r < 0 ? r : post(argv[optind], driver, size, as_json, err);
}

static char *path_of_volume(const char *word)
{
    return client_path("volumes", word, "");
}

static int remove_each(int argc, char **argv, Error *err)
{
    return removal_command(argc, argv, help, "a name or an id", path_of_volume, err);
}

int command_volume(int argc, char **argv)
{
    static const Verb verbs[] = {{"create", create}, {"ls", list}, {"rm", remove_each}, {0}};
    return arguments_run_verb(argc, argv, verbs, help);
}

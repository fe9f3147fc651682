/* cordon secret set|ls|rm */
#include "base/units.h"
#include "cli/arguments.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/removal.h"
#include "cli/sandbox_call.h"
#include "cli/secret_source.h"

static const char help[] =
    "Usage: cordon secret set NAME [--expires WHEN]      a value, from stdin or a prompt\n"
    "       cordon secret set NAME --file PATH           a file, read again when it changes\n"
    "       cordon secret set NAME [OPTIONS] -- COMMAND  what a command on this machine prints\n"
    "       cordon secret set NAME --token-url URL --client-id ID [OPTIONS]\n"
    "                                                    OAuth 2 access tokens\n"
    "       cordon secret ls [--json]\n"
    "       cordon secret rm NAME...\n"
    "\n"
    "Stores secrets for a policy's `credentials`. They cannot be read back, and a change reaches running\n"
    "sandboxes at once.\n"
    "\n"
    "  --expires WHEN              a duration such as 12h, or a time such as 2030-01-31T12:00:00Z\n"
    "A command or OAuth:\n"
    "  --refresh DURATION          ask again this often (before it expires, or else every 5m)\n"
    "  --timeout DURATION          give up after this long (30s)\n"
    "  -e, --env NAME              give the command this variable, as it is now\n"
    "OAuth:\n"
    "  --client-secret-file PATH   where to read the client secret; - is stdin, the default\n"
    "  --refresh-token-file PATH   use this refresh token; a client secret is then optional\n"
    "  --scope TEXT, --audience TEXT\n"
    "  --client-auth basic|post    how the client secret is sent (basic)\n";

enum {
    OPTION_EXPIRES = 256,
    OPTION_FILE,
    OPTION_TOKEN_URL,
    OPTION_CLIENT_ID,
    OPTION_CLIENT_SECRET_FILE,
    OPTION_REFRESH_TOKEN_FILE,
    OPTION_SCOPE,
    OPTION_AUDIENCE,
    OPTION_CLIENT_AUTH,
    OPTION_REFRESH,
    OPTION_TIMEOUT,
};

/* What getopt gives for an operand when its letters start with "-". */
#define OPERAND 1

static const struct option set_options[] = {
    {"expires", required_argument, NULL, OPTION_EXPIRES},
    {"file", required_argument, NULL, OPTION_FILE},
    {"token-url", required_argument, NULL, OPTION_TOKEN_URL},
    {"client-id", required_argument, NULL, OPTION_CLIENT_ID},
    {"client-secret-file", required_argument, NULL, OPTION_CLIENT_SECRET_FILE},
    {"refresh-token-file", required_argument, NULL, OPTION_REFRESH_TOKEN_FILE},
    {"scope", required_argument, NULL, OPTION_SCOPE},
    {"audience", required_argument, NULL, OPTION_AUDIENCE},
    {"client-auth", required_argument, NULL, OPTION_CLIENT_AUTH},
    {"refresh", required_argument, NULL, OPTION_REFRESH},
    {"timeout", required_argument, NULL, OPTION_TIMEOUT},
    {"env", required_argument, NULL, 'e'},
    HELP_OPTION,
    {0},
};

static int set_duration(const char *flag, const char *text, const char *most, uint64_t *ret, Error *err)
{
    uint64_t most_ms = 0;
    if (duration_parse(text, ret, err) < 0 || duration_parse(most, &most_ms, err) < 0)
        return error_prefix(err, -EINVAL, "%s", flag);
    return *ret >= 1000 && *ret <= most_ms ? 0
                                           : error_set(err, -EINVAL, "%s must be from 1s to %s", flag, most);
}

static int set_option(SourceOptions *source, int option, const char *value, Error *err)
{
    /* In the order of the options. */
    const char **const texts[] = {
        &source->expires,
        &source->file,
        &source->token_url,
        &source->client_id,
        &source->client_secret_file,
        &source->refresh_token_file,
        &source->scope,
        &source->audience,
        &source->client_auth,
    };
    if (option == OPTION_REFRESH)
        return set_duration("--refresh", value, "365d", &source->refresh_ms, err);
    if (option == OPTION_TIMEOUT)
        return set_duration("--timeout", value, "10m", &source->timeout_ms, err);
    if (option == 'e')
        text_list_add(&source->variables, value);
    else
        *texts[option - OPTION_EXPIRES] = value;
    return 0;
}

static int call(const char *method, const char *name, const json_t *body, Error *err)
{
    AUTO(client_free_pointer) Client *client = NULL;
    AUTO_FREE char *path = client_path("secrets", name, "");
    int r = client_new(&client, err);
    return r < 0 ? r : client_call(client, method, path, body, NULL, err);
}

static void source_options_done(SourceOptions *source)
{
    text_list_done(&source->variables);
}

/* Each action returns its exit status, or fails. */
static int set(int argc, char **argv, Error *err)
{
    AUTO(source_options_done) SourceOptions source = {0};
    const char *name = NULL;
    int r = 0;
    while ((r = arguments_next(argc, argv, "-:he:", set_options, err)) > 0) {
        if (r == OPTION_HELP)
            return arguments_show_help(help);
        if (r == OPERAND && (name || strchr(optarg, '=')))
            return error_set(
                err, -EINVAL,
                "a value is read from stdin, never from the command line; a command goes after --");
        if (r == OPERAND)
            name = optarg;
        else if ((r = set_option(&source, r, optarg, err)) < 0)
            break;
    }
    if (r < 0)
        return r;
    if (!name)
        return error_set(err, -EINVAL, "secret set needs a name (see cordon secret --help)");
    source.command = optind < argc ? argv + optind : NULL;

    AUTO_JSON json_t *request = NULL;
    r = source_options_to_json(&source, &request, err);
    return r < 0 ? r : call("PUT", name, request, err);
}

static int list(int argc, char **argv, Error *err)
{
    static const Column columns[] = {
        {"NAME", "name", NULL},
        {"SOURCE", "source", NULL},
        {"STATE", "state", NULL},
        {"FETCHED", "fetched", NULL},
        {"EXPIRES", "expires", NULL},
        {"PROBLEM", "error", NULL},
        {0},
    };
    return listing_command(argc, argv, help, "/v1/secrets", "secrets", columns, err);
}

static char *path_of_secret(const char *word)
{
    return client_path("secrets", word, "");
}

static int remove_each(int argc, char **argv, Error *err)
{
    return removal_command(argc, argv, help, "a name", path_of_secret, err);
}

int command_secret(int argc, char **argv)
{
    static const Verb verbs[] = {{"set", set}, {"ls", list}, {"rm", remove_each}, {0}};
    return arguments_run_verb(argc, argv, verbs, help);
}

#include "cli/sandbox_options.h"

#include "base/log.h"
#include "base/places.h"
#include "base/units.h"
#include "cli/caller_secrets.h"
#include "cli/client.h"
#include "cli/image/docker_option.h"
#include "cli/image/image_option.h"
#include "cli/policy_file.h"
#include "policy/alerting.h"
#include "policy/credential.h"

static int set_size(const char *flag, const char *value, uint64_t *ret, Error *err)
{
    int r = size_parse(value, ret, err);
    if (r == 0 && *ret == 0)
        r = error_set(err, -EINVAL, "it cannot be 0");
    return r < 0 ? error_prefix(err, r, "%s", flag) : 0;
}

static int set_duration(const char *flag, const char *value, const char **ret, Error *err)
{
    uint64_t ms = 1;
    int r = text_equal(value, "never") ? 0 : duration_parse(value, &ms, err);
    if (r == 0 && ms == 0)
        r = error_set(err, -EINVAL, "it cannot be 0 (for no limit, say never)");
    *ret = value;
    return r < 0 ? error_prefix(err, -EINVAL, "%s", flag) : 0;
}

static int set_wait(SandboxOptions *options, const char *value, Error *err)
{
    options->wait = value;
    options->wait_ms = UINT64_MAX;
    if (!text_equal(value, "forever") &&
        (duration_parse(value, &options->wait_ms, NULL) < 0 || options->wait_ms == 0))
        return error_set(err, -EINVAL,
                         "--wait must be a duration of more than 0, such as 90s or 6h, or forever");
    return 0;
}

/* The sandbox has a loopback of its own, so such traffic never comes to the gateway, which could explain. */
static void add_host(TextList *hosts, const char *value)
{
    const char *rest = text_after(value, "localhost") ?: text_after(value, "127.0.0.1");
    uint64_t port = 0;
    if (rest && (!rest[0] || (rest[0] == ':' && text_to_number(rest + 1, UINT16_MAX, &port) == 0)))
        log_line("%s is the sandbox itself (for this machine's, use --allow-host-port %s)", value,
                 port ? rest + 1 : "PORT");
    text_list_add(hosts, value);
}

int sandbox_options_set(SandboxOptions *options, SandboxOption option, const char *value, Error *err)
{
    switch (option) {
    case OPTION_TEMPLATE:
        options->template = value;
        return 0;
    case OPTION_IMAGE:
        options->image = value;
        return 0;
    case OPTION_DRIVER:
        options->driver = value;
        return 0;
    case OPTION_USER:
        options->user = value;
        return value[0] ? 0 : error_set(err, -EINVAL, "--user needs a name or a number");
    case OPTION_POLICY:
        if (options->policy_file)
            return error_set(err, -EINVAL, "--policy can be given only once");
        options->policy_file = value;
        return 0;
    case OPTION_ALLOW:
        add_host(&options->allow, value);
        return 0;
    case OPTION_ALLOW_READ:
        add_host(&options->allow_read, value);
        return 0;
    case OPTION_ALLOW_REGISTRY:
        return registries_want(&options->registries, value, err);
    case OPTION_GIT_REMOTE:
        return git_remotes_want(&options->git_remotes, value, err);
    case OPTION_PUSH:
        return git_remotes_want_push(&options->git_remotes, value, err);
    case OPTION_ALLOW_HOST_PORT:
        text_list_add(&options->host_ports, value);
        return 0;
    case OPTION_SECRET:
        text_list_add(&options->secrets, value);
        return 0;
    case OPTION_DECOY:
        text_list_add(&options->decoys, value);
        return 0;
    case OPTION_ASK:
        options->asks = true;
        return 0;
    case OPTION_SANDBOX_NAME:
        options->name = value;
        return value[0] ? 0 : error_set(err, -EINVAL, "--name cannot be empty");
    case OPTION_LABEL:
        text_list_add(&options->labels, value);
        return strchr(value, '=') ? 0 : error_set(err, -EINVAL, "--label needs KEY=VALUE");
    case OPTION_VOLUME:
        text_list_add(&options->volumes, value);
        return strchr(value, ':') && text_is_utf8(value)
                   ? 0
                   : error_set(err, -EINVAL, "--volume needs NAME:PATH, in UTF-8");
    case OPTION_DOCKER:
        options->wants_docker = true;
        return 0;
    case OPTION_DOCKER_IMAGE:
        text_list_add(&options->docker_images, value);
        return 0;
    case OPTION_TTL:
        return set_duration("--ttl", value, &options->ttl, err);
    case OPTION_ON_EXPIRY:
        options->on_expiry = value;
        return 0;
    case OPTION_IDLE:
        return set_duration("--idle", value, &options->idle, err);
    case OPTION_WAIT:
        return set_wait(options, value, err);
    case OPTION_CPUS:
        if (text_to_number(value, INT32_MAX, &options->cpus) < 0 || options->cpus == 0)
            return error_set(err, -EINVAL, "--cpus: '%s' is not a whole number of processors", value);
        return 0;
    case OPTION_MEMORY:
        return set_size("--memory", value, &options->memory, err);
    default:
        return set_size("--disk", value, &options->disk, err);
    }
}

void sandbox_options_done(SandboxOptions *options)
{
    text_list_done(&options->allow);
    text_list_done(&options->allow_read);
    text_list_done(&options->host_ports);
    text_list_done(&options->secrets);
    text_list_done(&options->decoys);
    text_list_done(&options->labels);
    text_list_done(&options->volumes);
    text_list_done(&options->docker_images);
    git_remotes_free(TAKE(options->git_remotes));
    registries_free(TAKE(options->registries));
}

/* Does nothing if @text is NULL. */
static int add_text(json_t *request, const char *member, const char *what, const char *text, Error *err)
{
    if (text && json_object_set_new(request, member, json_string(text)) < 0)
        return error_set(err, -EINVAL, "%s must be UTF-8", what);
    return 0;
}

static int add_each(Policy *policy, int (*add)(Policy *, const char *, Error *), const TextList *values,
                    Error *err)
{
    int r = 0;
    for (size_t i = 0; r == 0 && i < values->count; i++)
        r = add(policy, values->items[i], err);
    return r;
}

int sandbox_options_add_policy(const SandboxOptions *options, bool needs_secrets, json_t *request, Error *err)
{
    AUTO(buffer_done) Buffer text = buffer_with_limit(POLICY_SIZE_LIMIT);
    AUTO(policy_free_pointer) Policy *policy = options->policy_file ? NULL : policy_new();
    int r = options->policy_file ? policy_file_load(options->policy_file, &policy, err) : 0;
    if (r == 0 && options->policy_file)
        policy_file_log_summary(options->policy_file, policy);
    if (r == 0 && options->asks)
        r = policy_set_default_ask(policy, err);
    if (r == 0)
        r = add_each(policy, policy_add_allow, &options->allow, err);
    if (r == 0)
        r = add_each(policy, policy_add_allow_read, &options->allow_read, err);
    if (r == 0)
        r = add_each(policy, policy_add_host_port, &options->host_ports, err);
    if (r == 0 && (r = add_each(policy, policy_add_secret, &options->secrets, err)) < 0)
        return error_prefix(err, r, "--secret");
    if (r == 0 && (r = add_each(policy, policy_add_decoy, &options->decoys, err)) < 0)
        return error_prefix(err, r, "--decoy");
    if (r == 0 && policy_write_json(policy, &text) < 0)
        return error_set(err, -EINVAL, "the policy is larger than the limit of %s",
                         size_text(text.limit).text);
    json_t *secrets = NULL;
    if (r == 0)
        r = caller_secrets_collect(policy, needs_secrets, &secrets, err);
    if (r < 0)
        return r;
    json_object_set_new(request, "secrets", secrets);
    r = add_text(request, "policy", "the policy", buffer_text(&text), err);
    return r < 0 ? r : registries_add_policy(options->registries, request, err);
}

/* Returns the first that is set and not empty, or NULL. */
static const char *variable(const char *const *names)
{
    for (; *names; names++) {
        const char *value = getenv(*names);
        if (value && value[0])
            return value;
    }
    return NULL;
}

json_t *host_settings_to_json(void)
{
    if (variable(TEXTS("CORDON_URL")))
        return json_null();
    const char *trust = variable(TEXTS("SSL_CERT_FILE"));
    AUTO_FREE char *trust_file = trust ? path_absolute(trust) : NULL;
    /* clang-format off */
    return json_pack("{s:s?,s:s?,s:s?,s:s?,s:s?,s:b}",
        "trust_file", trust_file,
        "mirror", variable(TEXTS("CORDON_MIRROR")),
        "https_proxy", variable(TEXTS("HTTPS_PROXY", "https_proxy")),
        "http_proxy", variable(TEXTS("HTTP_PROXY", "http_proxy")),
        "no_proxy", variable(TEXTS("NO_PROXY", "no_proxy")),
        "proxy_resolves", text_equal(getenv("CORDON_PROXY_RESOLVES") ?: "", "1"));
    /* clang-format on */
}

static void add_number(json_t *request, const char *member, uint64_t value)
{
    if (value)
        json_object_set_new(request, member, json_integer((json_int_t)value));
}

int sandbox_options_add_shape(const SandboxOptions *options, json_t *request, Error *err)
{
    if (options->template && options->image)
        return error_set(err, -EINVAL, "a sandbox starts from --template or --image, not both");
    add_number(request, "cpus", options->cpus);
    add_number(request, "memory", options->memory);
    add_number(request, "disk", options->disk);
    if (json_object_set_new(request, "host", host_settings_to_json()) < 0)
        return error_set(err, -EINVAL, "SSL_CERT_FILE or a proxy variable is not UTF-8");
    int r = add_text(request, "template", "--template", options->template, err);
    if (r == 0)
        r = add_text(request, "driver", "--driver", options->driver ?: variable(TEXTS("CORDON_DRIVER")), err);
    return r == 0 && options->image ? image_option_add(options->image, request, err) : r;
}

int sandbox_options_add_life(const SandboxOptions *options, json_t *request, Error *err)
{
    int r = add_text(request, "ttl", "--ttl", options->ttl, err);
    if (r == 0)
        r = add_text(request, "on_expiry", "--on-expiry", options->on_expiry, err);
    if (r == 0)
        r = add_text(request, "idle", "--idle", options->idle, err);
    if (options->labels.count > 0)
        json_object_set_new(request, "labels", json_object());
    for (size_t i = 0; r == 0 && i < options->labels.count; i++) {
        const char *label = options->labels.items[i];
        AUTO_FREE char *key = text_copy_part(label, strcspn(label, "="));
        r = add_text(json_object_get(request, "labels"), key, "--label", label + strlen(key) + 1, err);
    }
    return r;
}

int sandbox_options_add_defaults(const TextList *environment, const char *directory, json_t *request,
                                 Error *err)
{
    /* Of two with one name, the later holds. */
    if (!json_object_get(request, "environment"))
        json_object_set_new(request, "environment", json_array());
    json_t *entries = json_object_get(request, "environment");
    for (size_t i = 0; i < environment->count; i++)
        if (json_array_append_new(entries, json_string(environment->items[i])) < 0)
            return error_set(err, -EINVAL, "-e must be UTF-8 for a sandbox that stays");
    return add_text(request, "directory", "--workdir", directory, err);
}

static void add_volumes(const TextList *volumes, json_t *request)
{
    AUTO_JSON json_t *mounts = json_array();
    for (size_t i = 0; i < volumes->count; i++) {
        const char *text = volumes->items[i];
        const size_t length = strcspn(text, ":");
        json_array_append_new(mounts,
                              json_pack("{s:s%,s:s}", "name", text, length, "path", text + length + 1));
    }
    if (volumes->count > 0)
        json_object_set(request, "volumes", mounts);
}

int sandbox_options_to_json(const SandboxOptions *options, json_t **ret, Error *err)
{
    AUTO_JSON json_t *request = json_object();
    int r = sandbox_options_add_policy(options, true, request, err);
    if (r == 0)
        r = git_remotes_add(options->git_remotes, options->repository, request, err);
    if (r == 0)
        r = add_text(request, "user", "--user", options->user, err);
    if (r == 0)
        r = add_text(request, "name", "--name", options->name, err);
    if (r == 0)
        r = add_text(request, "wait", "--wait", options->wait, err);
    if (r == 0)
        r = sandbox_options_add_life(options, request, err);
    if (r == 0)
        r = sandbox_options_add_shape(options, request, err);
    if (r == 0)
        r = docker_option_add_images(&options->docker_images, request, err);
    if (r < 0)
        return r;
    if (options->wants_docker)
        json_object_set_new(request, "docker", json_true());
    add_volumes(&options->volumes, request);
    registries_add_environment(options->registries, request);
    *ret = TAKE(request);
    return 0;
}

char *sandboxes_path_for(const TextList *labels)
{
    char *path = text_copy("/v1/sandboxes");
    for (size_t i = 0; i < labels->count; i++) {
        AUTO_FREE char *before = path;
        AUTO_FREE char *label = client_escape(labels->items[i]);
        path = text_format("%s%clabel=%s", before, i == 0 ? '?' : '&', label);
    }
    return path;
}

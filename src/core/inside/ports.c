#include "core/inside/ports.h"

#include <poll.h>
#include <signal.h>

#include "base/fd.h"
#include "base/list.h"
#include "base/loop.h"
#include "base/places.h"
#include "base/process.h"
#include "base/thread.h"
#include "base/unix_socket.h"
#include "channel/host_protocol.h"
#include "core/inside/command.h"
#include "core/sandbox/lifecycle.h"
#include "transfer/item.h"

/* docs/ports.md has the same figures. */
#define PROXY_LIMIT 2048
#define PROXY_SANDBOX_LIMIT 256
/* How long a proxy may outlast its client. It needs a few seconds. */
#define PROXY_GRACE_MS 30000

static CommandRequest request_for(uint16_t port)
{
    CommandRequest request = {.flags = COMMAND_BUILTIN, .user = "", .directory = ""};
    text_list_add_all(&request.arguments, TEXTS("connect", TRANSFER_VERSION));
    text_list_add_format(&request.arguments, "%u", port);
    return request;
}

int ports_connect(Sandbox *sandbox, const Caller *caller, uint16_t port, int client,
                  int (*accept)(void *context), void *context, Error *err)
{
    AUTO(command_request_done) CommandRequest request = request_for(port);
    return sandbox_run(sandbox, caller, &request, client, accept, context, err);
}

bool ports_leads_to_host(Sandbox *sandbox, uint16_t port)
{
    AUTO_FREE char *text = sandbox_get_policy(sandbox);
    AUTO(policy_free_pointer) Policy *policy = NULL;
    return policy_restore(text, strlen(text), &policy, &(Error){0}) < 0 || policy_host_port(policy, port);
}

/* One cordon-proxy. It has parsed what a guest sent, so what it reports is hostile. */
typedef struct Proxy {
    ListNode node;
    const Sandbox *sandbox;
    pid_t pid;
    int reports, client;
    uint64_t deadline; /* 0 until the client has gone */
} Proxy;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static List proxies;

static int admit(Proxy *proxy, bool is_visitors, Error *err)
{
    const size_t quarters = is_visitors ? 3 : 4;
    HOLD(&lock);
    size_t siblings = 0;
    LIST_FOR_EACH (node, &proxies)
        siblings += CONTAINER_OF(node, Proxy, node)->sandbox == proxy->sandbox;
    if (siblings >= PROXY_SANDBOX_LIMIT * quarters / 4)
        return error_set(err, -EBUSY, "the proxy already carries %zu requests to this sandbox", siblings);
    if (proxies.count >= PROXY_LIMIT * quarters / 4)
        return error_set(err, -EBUSY, "the proxy already carries %zu requests", proxies.count);
    list_append(&proxies, &proxy->node);
    return 0;
}

static void proxy_done(Proxy *proxy)
{
    if (proxy->pid > 0) {
        (void)kill(proxy->pid, SIGKILL);
        (void)process_wait(proxy->pid);
    }
    fd_close(&proxy->reports);
    HOLD(&lock);
    list_remove(&proxy->node);
}

/* Takes @socket. */
static int start(Proxy *proxy, Reader job, int socket, Error *err)
{
    AUTO_CLOSE int server = socket;
    AUTO_CLOSE int input = fd_sealed_with("job", job.next, job.left);
    AUTO_CLOSE int output = -1;
    AUTO_FREE char *program = NULL;
    int r = input < 0 ? error_errno(err, input, "write the proxy's job")
                      : unix_pair(SOCK_STREAM, &proxy->reports, &output, err);
    if (r < 0 || (r = place_of_program("cordon-proxy", &program, err)) < 0)
        return r;
#ifdef CORDON_SANITIZED
    const int log = STDERR_FILENO;
#else
    const int log = -1; /* so that it cannot fill the host's disk */
#endif
    const int fds[] = {input, output, log, [PROXY_CLIENT_FD] = proxy->client, [PROXY_SERVER_FD] = server};
    const ProcessSpec spec = {.arguments = TEXTS(program, host_protocol),
                              .environment = (const char *const[]){NULL},
                              .fds = fds,
                              .fd_count = COUNT_OF(fds)};
    return process_start(&spec, &proxy->pid, err);
}

/* Reads until @report has @size bytes, the proxy has ended, or it has had its grace. */
static void receive(Proxy *proxy, Buffer *report, size_t size)
{
    while (buffer_length(report) < size) {
        struct pollfd events[] = {{.fd = proxy->reports, .events = POLLIN},
                                  {.fd = proxy->deadline ? -1 : proxy->client, .events = POLLRDHUP}};
        const uint64_t left = proxy->deadline - MIN(proxy->deadline, clock_now_ms());
        const int count = poll(events, COUNT_OF(events), proxy->deadline ? (int)left : -1);
        if (count == 0 || (count < 0 && errno != EINTR))
            return;
        if (events[1].revents)
            proxy->deadline = clock_now_ms() + PROXY_GRACE_MS;
        if (!events[0].revents)
            continue;
        const size_t wanted = size - buffer_length(report);
        const ssize_t got = fd_read(proxy->reports, buffer_reserve(report, wanted), wanted);
        if (got <= 0)
            return;
        buffer_commit(report, (size_t)got);
    }
}

static int read_outcome(Reader report, Error *err)
{
    static const int known[] = {ECANCELED, ECONNREFUSED, EINVAL, EPERM, EPIPE, EPROTO, ETIMEDOUT};
    const int code = reader_u8(&report);
    if (report.failed)
        return error_set(err, -EREMOTEIO, "the proxy ended before it had answered");
    int r = code == 0 ? 0 : -EREMOTEIO;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (code == known[i])
            r = -code;
    return r == 0 ? 0 : error_set(err, r, "%.*s", (int)report.left, (const char *)report.next);
}

static int await_outcome(Proxy *proxy, const PortRequest *request, Error *err)
{
    AUTO(buffer_done) Buffer report = buffer_with_limit(sizeof(Error));
    receive(proxy, &report, sizeof(uint16_t));
    Reader first = buffer_reader(&report);
    const unsigned status = reader_u16(&first);
    if (status != 0)
        request->answering(request->context, status >= 100 && status <= 599 ? status : 502);

    buffer_clear(&report);
    receive(proxy, &report, report.limit);
    return read_outcome(buffer_reader(&report), err);
}

int ports_proxy(Sandbox *sandbox, const Caller *caller, const PortRequest *request, Error *err)
{
    const ProxyRoute *route = &request->route;
    AUTO(buffer_done) Buffer job = buffer_with_limit(PROXY_JOB_LIMIT);
    AUTO(proxy_done) Proxy proxy = {.sandbox = sandbox, .reports = -1, .client = request->client};
    int r = proxy_job_write(route, request->head, request->parser, request->ahead, &job, err);
    if (r < 0 || (r = admit(&proxy, request->is_visitors, err)) < 0)
        return r;

    AUTO(command_request_done) CommandRequest command = request_for(route->port);
    command.flags |= request->is_visitors ? COMMAND_VISITORS : 0U;
    text_list_add_all(&command.arguments, TEXTS(request->head->method, route->path));
    text_list_add_format(&command.arguments, "%u", route->patience_ms);
    const int socket = sandbox_spawn(sandbox, caller, &command, err);
    r = socket < 0 ? socket : start(&proxy, buffer_reader(&job), socket, err);
    return r < 0 ? r : await_outcome(&proxy, request, err);
}

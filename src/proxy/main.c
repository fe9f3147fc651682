/*
 * cordon-proxy: carries one request to a server in a sandbox, and is the only process that parses its answer.
 * cordond runs it (see core/inside/ports.c and proxy/job.h), and it shuts itself in before it reads a byte.
 */
#include <signal.h>
#include <sys/resource.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "channel/host_protocol.h"
#include "jail/jail.h"
#include "proxy/carry.h"

#define MEMORY_LIMIT (64 * MIB)

static int isolate(Error *err)
{
    const IdMap map = idmap_for_caller(0);
#ifndef CORDON_SANITIZED
    if (setrlimit(RLIMIT_AS, &(struct rlimit){MEMORY_LIMIT, MEMORY_LIMIT}) < 0 && errno != EPERM)
        return error_system(err, "limit the proxy's memory");
#endif
    return jail_isolate(idmap_spare_id(&map), SECCOMP_GATEWAY, err);
}

static void tell_status(unsigned status)
{
    const uint8_t bytes[] = {(uint8_t)(status >> 8), (uint8_t)status};
    (void)fd_write_all(STDOUT_FILENO, bytes, sizeof bytes);
}

static int serve(Buffer *input, ProxyExchange *exchange, Error *err)
{
    if (isolate(err) < 0)
        return -EIO;
    ProxyJob job;
    if (buffer_read_all(input, STDIN_FILENO) < 0 || proxy_job_read(buffer_reader(input), &job) < 0)
        return error_set(err, -EIO, "cordon-proxy cannot read its job");
    int r = proxy_exchange_init(exchange, &job, err);
    return r < 0 ? r : proxy_carry(exchange, PROXY_CLIENT_FD, PROXY_SERVER_FD, tell_status, err);
}

int main(int argc, char **argv)
{
    log_set_name("cordon-proxy");
    if (argc < 2 || isatty(STDIN_FILENO)) {
        log_line("this program is started by cordond");
        return 2;
    }
    (void)signal(SIGPIPE, SIG_IGN);

    Buffer input = buffer_with_limit(PROXY_JOB_LIMIT);
    ProxyExchange exchange = {0};
    Error err = {0};
    const int r = host_protocol_check(argv[argc - 1], &err) < 0 ? -EIO : serve(&input, &exchange, &err);
    if (exchange.status == 0)
        tell_status(0);
    (void)fd_write_all(STDOUT_FILENO, &(uint8_t){(uint8_t)-r}, 1);
    (void)fd_write_all(STDOUT_FILENO, err.message, r < 0 ? strlen(err.message) : 0);
    /* Exit handlers would want the files and system calls that we have given up. */
    _exit(0);
}

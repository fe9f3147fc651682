#include "warden/warden.h"

#include <poll.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/unix_socket.h"
#include "channel/host_protocol.h"
#include "jail/cgroup.h"
#include "warden/console.h"
#include "warden/purge.h"
#include "warden/state.h"
#include "warden/storage.h"

#define SYNC_INTERVAL_MS 100

void warden_stop(Warden *warden, const char *why)
{
    if (!warden->ending.message[0])
        error_format(&warden->ending, "%s", why);
    loop_quit(warden->loop);
}

static void sync_spool(void *context)
{
    Warden *warden = context;
    if (fdatasync(warden->spool_file) < 0)
        warden_stop(warden, "the audit log cannot be written");
}

void warden_sync_soon(void *context)
{
    Warden *warden = context;
    if (!timer_is_running(&warden->sync))
        timer_start(&warden->sync, warden->loop, SYNC_INTERVAL_MS, sync_spool, warden);
}

void warden_audit(const Warden *warden, const char *action)
{
    (void)spool_write(warden->spool, &(AuditRecord){.event = AUDIT_LIFECYCLE, .action = action});
}

static void on_machine_ended(void *context, UNUSED uint32_t events)
{
    warden_stop(context, "the guest has gone");
}

void warden_watch_paused_machine(Warden *warden)
{
    if (warden->machine_process < 0)
        warden->machine_process = process_open(warden->machine.pid);
    if (watch_start(&warden->paused_machine, warden->loop, warden->machine_process, EPOLLIN, on_machine_ended,
                    warden) < 0)
        warden_stop(warden, "the paused machine cannot be watched");
}

static void audit_stop(const Warden *warden)
{
    /* What a container has written is in the host's cache, which outlives it. */
    const bool lost = warden->driver->is_virtual_machine && warden->ready && !warden->purge &&
                      !warden->paused && !warden->synced;
    const AuditRecord record = {
        .event = AUDIT_LIFECYCLE,
        .action = "stop",
        .reason = warden->ending.message[0] ? warden->ending.message : NULL,
        .error = lost ? "the disk was not synced" : NULL,
    };
    (void)spool_write(warden->spool, &record);
}

static void answer_ruling(Warden *warden, Reader question)
{
    Error err = {0};
    const uint64_t serial = reader_u64(&question);
    const int r = docket_rule(&warden->docket, question, &err);
    answer_send(warden->server, &(Answer){serial, r, reader_of(err.message, strlen(err.message))});
}

static int on_server_message(void *context, Message *message)
{
    Warden *warden = context;
    if (message->type == MESSAGE_STOP && buffer_length(&message->payload) == 1 &&
        buffer_data(&message->payload)[0]) {
        warden->purge = true;
        loop_quit(warden->loop);
    } else if (message->type == MESSAGE_CUT) {
        settings_cut(warden);
    } else if (message->type == MESSAGE_RULING) {
        answer_ruling(warden, buffer_reader(&message->payload));
    } else if (message->type == MESSAGE_AUTHORITY || message->type == MESSAGE_GRANTS) {
        if (message->type == MESSAGE_AUTHORITY || !breaker_has(warden->breaker, BAR_QUARANTINE))
            mailbox_send(warden->gateway.mailbox, message->type, buffer_reader(&message->payload), -1);
    } else {
        return requests_add(warden, message);
    }
    return 0;
}

static void on_server_ended(void *context, UNUSED int error)
{
    Warden *warden = context;
    mailbox_free(TAKE(warden->server));
}

/* Takes @socket. */
static int serve_server(Warden *warden, int socket)
{
    mailbox_free(TAKE(warden->server));
    return mailbox_new(warden->loop, socket, MESSAGE_LIMIT,
                       &(MailboxHooks){on_server_message, on_server_ended, warden}, &warden->server);
}

static void on_new_server(void *context, UNUSED uint32_t events)
{
    Warden *warden = context;
    int socket = accept4(warden->listener, NULL, NULL, SOCK_CLOEXEC);
    if (socket >= 0)
        (void)serve_server(warden, socket);
    /* It may require a lease, or a shorter one, or none. */
    lease_review(&warden->lease);
}

/*
 * A start may use up a suspended machine's memory, so it is finished even if cordond dies. The next cordond
 * either finds our socket, or we find that ours has gone, and touch nothing.
 */
static int take_charge(Warden *warden, Error *err)
{
    warden->directory = sandbox_directory_lock(warden->launch->machine.directory, err);
    if (warden->directory < 0)
        return warden->directory;
    warden->listener = unix_listen(warden->directory, host_protocol, SOCK_SEQPACKET | SOCK_NONBLOCK, err);
    if (warden->listener < 0)
        return warden->listener;
    if (renameat(warden->directory, host_protocol, warden->directory, WARDEN_SOCKET) < 0)
        return error_system(err, "listen on " WARDEN_SOCKET);
    if (fd_wait(WARDEN_SERVER_FD, POLLRDHUP, 0) != -ETIMEDOUT)
        return error_set(err, -EPIPE, "cordond has gone");
    int r = serve_server(warden, fcntl(WARDEN_SERVER_FD, F_DUPFD_CLOEXEC, 0));
    if (r == 0)
        r = watch_start(&warden->listening, warden->loop, warden->listener, EPOLLIN, on_new_server, warden);
    return r < 0 ? error_errno(err, r, "listen to cordond") : 0;
}

/* The connections have gone already. This ends what would have led to more. */
static void on_barred(void *context)
{
    Warden *warden = context;
    const char *why = breaker_refusal(warden->breaker);
    if (why)
        dialer_refuse_all(warden->dialer, why);
    lease_review(&warden->lease);
    if (!breaker_has(warden->breaker, BAR_QUARANTINE))
        return;
    docket_set_paused(&warden->docket, true);
    requests_drop_streams(&warden->requests);
    settings_cut(warden);
}

static void on_alarm(void *context)
{
    lease_enforce(&((Warden *)context)->lease);
}

static void on_lease(void *warden, bool holds)
{
    warden_audit(warden, holds ? "egress_open" : "egress_closed");
}

static int open_spool(Warden *warden, Error *err)
{
    const Launch *launch = warden->launch;
    warden->spool_file = open(launch->spool, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    int copy = warden->spool_file < 0 ? -1 : fcntl(warden->spool_file, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return error_system(err, "open the audit log %s", launch->spool);
    warden->spool = spool_new(warden->loop, copy, launch->machine.sandbox, warden_sync_soon, warden);
    warden_audit(warden, "start");
    warden->docket = (Docket){.loop = warden->loop,
                              .spool = warden->spool,
                              .directory = warden->directory,
                              .tell = gateway_tell_outcome,
                              .context = warden};
    docket_begin(&warden->docket);
    return 0;
}

static int restore_files(Warden *warden, Error *err)
{
    MachineSpec *spec = &warden->launch->machine;
    if (!spec->snapshot[0])
        return 0;
    int r = saved_open(spec->snapshot, warden->driver, &warden->saved, err);
    if (r < 0)
        return r;
    spec->saved = &warden->saved;
    return saved_has_disk(spec->saved) ? storage_restore(warden->driver, spec, err) : 0;
}

/* cordond gives a volume to one machine at a time. Two would ruin it, so this holds even if it does not. */
static int lock_volumes(Warden *warden, Error *err)
{
    const MachineVolumes volumes = machine_volumes(&warden->launch->machine);
    for (size_t i = 0; i < volumes.count; i++) {
        const int directory = sandbox_directory_lock(volumes.items[i].directory, err);
        if (directory < 0)
            return directory;
        warden->volumes[warden->volume_count++] = directory;
    }
    return 0;
}

static int start_machine(Warden *warden, Error *err)
{
    const MachineSpec *spec = &warden->launch->machine;
    /* Memory that was saved without a disk is wrong from the moment that ours changes. */
    const bool spends = spec->saved && !saved_has_disk(spec->saved);
    int r = lock_volumes(warden, err);
    if (r == 0 && spends && spec->memory < 0)
        r = saved_spend(spec->saved, err);
    if (r == 0 && warden->driver->is_virtual_machine)
        r = saved_identify_platform(warden->driver, &warden->platform, err);
    if (r == 0)
        r = warden->driver->start(spec, &warden->machine, err);
    if (r < 0 || spec->memory < 0)
        return r;
    r = spends ? saved_spend(spec->saved, err) : 0;
    return r < 0 ? r : warden->driver->resume(&warden->machine, err);
}

/* A guest that is held is told the time when it goes on. */
static void on_clock_jumped(void *context)
{
    const Warden *warden = context;
    if (!warden->held && warden->ready)
        gateway_tell(warden, MESSAGE_RELEASE, -1);
}

static void on_set_up(Warden *warden, const Answer *answer)
{
    Error err = {0};
    if (answer_status(answer, &err) < 0) {
        warden_stop(warden, err.message);
        return;
    }
    warden->ready = true;
    (void)launch_report(0, NULL);
    requests_advance(warden);
}

static int start(Warden *warden, Error *err)
{
    const Launch *launch = warden->launch;
    int r = loop_new(&warden->loop, err);
    if (r == 0)
        r = take_charge(warden, err);
    if (r == 0)
        r = breaker_new(warden->loop, warden->directory, &(BreakerHooks){on_barred, on_alarm, warden},
                        &warden->breaker, err);
    if (r == 0)
        r = open_spool(warden, err);
    if (r == 0)
        r = policy_restore(launch->policy, strlen(launch->policy), &warden->settings.policy, err);
    /* The gateway loads its libraries while the machine starts. */
    if (r == 0)
        r = gateway_start(warden, err);
    if (r == 0)
        r = lease_start(&warden->lease, warden->breaker, launch->lease, on_lease, warden, err);
    if (r == 0)
        r = restore_files(warden, err);
    if (r == 0)
        r = settings_begin(warden, err);
    if (r == 0 && warden->driver->is_virtual_machine)
        r = clock_watch_start(&warden->clock, warden->loop, on_clock_jumped, warden, err);
    if (r == 0)
        r = start_machine(warden, err);
    if (r == 0)
        r = gateway_start_witness(warden, err);
    if (r < 0)
        return r;
    gateway_add_listeners(warden, &warden->machine.listeners);
    gateway_tell(warden, MESSAGE_CHANNEL, fd_take(&warden->machine.channel));
    settings_set_up_guest(warden, on_set_up);
    return 0;
}

static int leave_directory(const Warden *warden, Error *err)
{
    const MachineSpec *spec = &warden->launch->machine;
    if (warden->purge)
        return sandbox_directory_purge(warden->directory, spec->directory, err);
    int r = cgroup_remove(warden->directory, err);
    return warden->ready ? MIN(r, storage_sync(warden->driver, spec, err)) : r;
}

static void finish(Warden *warden)
{
    requests_done(&warden->requests);
    gateway_end(warden);
    docket_end(&warden->docket);
    witness_free(warden->witness);
    watch_stop(&warden->paused_machine);
    fd_close(&warden->machine_process);
    machine_done(&warden->machine);
    breaker_free(warden->breaker, warden->purge);
    while (warden->volume_count > 0)
        fd_close(&warden->volumes[--warden->volume_count]);
    if (warden->spool) {
        audit_stop(warden);
        spool_free(warden->spool);
        (void)fdatasync(warden->spool_file);
    }
    fd_close(&warden->spool_file);
    clock_watch_stop(&warden->clock);
    watch_stop(&warden->listening);
    mailbox_free(warden->server);
    dialer_free(warden->dialer);
    settings_done(&warden->settings);
    loop_free(warden->loop);

    Error err = {0};
    if (warden->directory >= 0 && leave_directory(warden, &err) < 0)
        log_line("%s", err.message);
    fd_close(&warden->listener);
    fd_close(&warden->directory);
}

int warden_run(const Driver *driver, Launch *launch)
{
    Warden warden = {
        .driver = driver,
        .launch = launch,
        .machine = MACHINE_EMPTY,
        .machine_process = -1,
        .directory = -1,
        .listener = -1,
        .spool_file = -1,
        .requests = {.current = MESSAGE_EMPTY, .errand = ERRAND_NONE},
    };
    Error err = {0};
    int r = start(&warden, &err);
    if (r == 0 && (r = loop_run(warden.loop)) < 0)
        error_format_errno(&err, r, "wait for events");
    if (r < 0)
        warden.ending = err;

    if (!warden.ready) {
        console_explain(launch->machine.console, &warden.ending);
        (void)launch_report(error_code(r), &warden.ending);
    } else if (warden.ending.message[0]) {
        console_explain(launch->machine.console, &warden.ending);
        log_line("%s stopped: %s", launch->machine.sandbox, warden.ending.message);
    }
    finish(&warden);
    return warden.ready ? 0 : -EIO;
}

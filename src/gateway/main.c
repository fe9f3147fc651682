/*
 * cordon-gateway SANDBOX SPARE_ID: the only process that parses what a guest sends. Descriptor 3 leads to its
 * warden and 4 is the audit spool. It confines itself before it reads anything, and allows nothing until
 * it is sent a policy. It leaves when the warden or the channel does.
 */
#include <signal.h>
#include <time.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "channel/host_protocol.h"
#include "channel/loan.h"
#include "channel/question.h"
#include "gateway/bridge.h"
#include "gateway/entrance.h"
#include "jail/jail.h"
#include "policy/confinement.h"

enum { WARDEN_FD = 3, SPOOL_FD = 4 };

/* The spool is our largest file, and the warden adds a little to it. */
#define FILE_SIZE_LIMIT (AUDIT_SPOOL_LIMIT + SPOOL_RESERVE / 2 + MIB)

typedef struct Gateway {
    Loop *loop;
    Mailbox *warden;
    Egress *egress;
    Bridges bridges;
    Entrances entrances;
    uint64_t hold_serial; /* of the question that waits for the guest to hold */
} Gateway;

typedef struct PendingSetup {
    Gateway *gateway;
    uint64_t serial;
} PendingSetup;

static void tell_warden(const Gateway *gateway, MessageType type, const char *text)
{
    mailbox_send(gateway->warden, type, reader_of(text, strlen(text)), -1);
}

static void on_dial(void *context, const DialRequest *request)
{
    const Gateway *gateway = context;
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(MESSAGE_PACKET_LIMIT);
    if (dial_request_encode(request, &encoded) == 0)
        mailbox_send(gateway->warden, MESSAGE_DIAL, buffer_reader(&encoded), -1);
}

static void on_question(void *context, const CallerQuestion *question)
{
    const Gateway *gateway = context;
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(MESSAGE_PACKET_LIMIT);
    if (caller_question_encode(question, &encoded) == 0)
        mailbox_send(gateway->warden, MESSAGE_WHO, buffer_reader(&encoded), -1);
}

static void on_petition(void *context, const Petition *petition)
{
    const Gateway *gateway = context;
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(MESSAGE_PACKET_LIMIT);
    if (petition_encode(petition, &encoded) == 0)
        mailbox_send(gateway->warden, MESSAGE_PETITION, buffer_reader(&encoded), -1);
}

static void on_attendance(void *context, const Attendance *attendance)
{
    const Gateway *gateway = context;
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(MESSAGE_PACKET_LIMIT);
    if (attendance_encode(attendance, &encoded) == 0)
        mailbox_send(gateway->warden, MESSAGE_ATTENDANCE, buffer_reader(&encoded), -1);
}

static void on_notice(void *context, const char *text)
{
    Gateway *gateway = context;
    bridges_notify(&gateway->bridges, text);
}

static void on_unsynced(void *context)
{
    tell_warden(context, MESSAGE_SYNC, "");
}

static void on_stream(void *context, Link *stream, Reader opening)
{
    Gateway *gateway = context;
    entrances_accept_stream(&gateway->entrances, stream, opening);
}

static void on_channel_ended(void *context, int error)
{
    const Gateway *gateway = context;
    tell_warden(gateway, MESSAGE_FAILED, error == -EPROTO ? "the guest sent garbage" : "the guest has gone");
    loop_quit(gateway->loop);
}

static void on_held(void *context)
{
    const Gateway *gateway = context;
    answer_send(gateway->warden, &(Answer){gateway->hold_serial, 0, reader_of("", 0)});
}

static void on_set_up(void *context, const char *complaint)
{
    AUTO_FREE PendingSetup *pending = context;
    const char *text = complaint ? complaint : "";
    answer_send(pending->gateway->warden,
                &(Answer){pending->serial, complaint ? -EIO : 0, reader_of(text, strlen(text))});
}

static int receive_policy(Gateway *gateway, Message *message)
{
    Policy *policy = NULL;
    int r = policy_restore(buffer_data(&message->payload), buffer_length(&message->payload), &policy, NULL);
    if (r < 0)
        return r;
    gateway->entrances.needs_callers = policy_confinement(policy)->binaries.count > 0;
    egress_set_policy(gateway->egress, policy);
    return 0;
}

static int receive_trust(Gateway *gateway, Message *message)
{
    egress_set_trust(gateway->egress, fd_take(&message->fd));
    return 0;
}

static int receive_names(Gateway *gateway, Message *message)
{
    egress_set_names(gateway->egress, fd_take(&message->fd));
    return 0;
}

static int receive_ledger(Gateway *gateway, Message *message)
{
    int r = egress_set_ledger(gateway->egress, fd_take(&message->fd));
    if (r < 0)
        tell_warden(gateway, MESSAGE_FAILED, "the file that counts the sandbox's uploads is damaged");
    return r;
}

static int receive_authority(Gateway *gateway, Message *message)
{
    Reader reader = buffer_reader(&message->payload);
    Reader certificate = reader_field(&reader);
    Reader key = reader_field(&reader);
    int r = reader_finish(&reader);
    if (r == 0)
        egress_set_authority(gateway->egress, certificate, key);
    return r;
}

static int receive_grants(Gateway *gateway, Message *message)
{
    Grants grants;
    int r = grants_decode(buffer_reader(&message->payload), &grants);
    buffer_wipe(&message->payload);
    if (r == 0)
        egress_set_grants(gateway->egress, &grants);
    return r;
}

static int receive_listener(Gateway *gateway, Message *message)
{
    Reader reader = buffer_reader(&message->payload);
    const Listener listener = {reader_u8(&reader), fd_take(&message->fd)};
    return entrances_add(&gateway->entrances, listener);
}

static int receive_caller(Gateway *gateway, Message *message)
{
    return entrances_identified(&gateway->entrances, buffer_reader(&message->payload));
}

static int receive_channel(Gateway *gateway, Message *message)
{
    Link *transport = NULL;
    int r = link_from_socket(gateway->loop, fd_take(&message->fd), &transport);
    if (r < 0)
        return r;
    if (gateway->bridges.mux)
        return mux_replace_transport(gateway->bridges.mux, transport);
    const MuxHooks hooks = {
        .accept = on_stream, .ended = on_channel_ended, .context = gateway, .held = on_held};
    gateway->bridges.mux = mux_new(transport, MUX_HOST, &hooks);
    return 0;
}

static int receive_setup(Gateway *gateway, Message *message)
{
    Reader reader = buffer_reader(&message->payload);
    PendingSetup *pending = NEW(PendingSetup);
    *pending = (PendingSetup){gateway, reader_u64(&reader)};
    bridge_ask(&gateway->bridges, reader, on_set_up, pending);
    return 0;
}

static int receive_hold(Gateway *gateway, Message *message)
{
    if (!gateway->bridges.mux)
        return -ENOTCONN;
    Reader reader = buffer_reader(&message->payload);
    gateway->hold_serial = reader_u64(&reader);
    mux_hold(gateway->bridges.mux);
    return 0;
}

static int receive_release(Gateway *gateway, UNUSED Message *message)
{
    if (!gateway->bridges.mux)
        return -ENOTCONN;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    mux_release(gateway->bridges.mux, (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec);
    return 0;
}

static int receive_count(Gateway *gateway, Message *message)
{
    Reader reader = buffer_reader(&message->payload);
    const EgressTraffic traffic = egress_traffic(gateway->egress);
    AUTO(buffer_done) Buffer counts = buffer_with_limit(MESSAGE_PACKET_LIMIT);
    buffer_add_u64(&counts, bridges_client_count(&gateway->bridges));
    buffer_add_u64(&counts, traffic.connections);
    buffer_add_u64(&counts, traffic.bytes_out);
    buffer_add_u64(&counts, traffic.bytes_in);
    answer_send(gateway->warden, &(Answer){reader_u64(&reader), 0, buffer_reader(&counts)});
    return 0;
}

static int receive_stream(Gateway *gateway, Message *message)
{
    Link *client = NULL;
    if (link_from_loan(gateway->loop, fd_take(&message->fd), &client) == 0)
        bridge_start(&gateway->bridges, buffer_reader(&message->payload), client);
    return 0;
}

static int receive_sever(Gateway *gateway, Message *message)
{
    Reader reader = buffer_reader(&message->payload);
    if (reader_u8(&reader))
        bridges_sever(&gateway->bridges);
    else
        bridges_end_severed(&gateway->bridges);
    return 0;
}

static int receive_dialled(Gateway *gateway, Message *message)
{
    DialResult result;
    int r = dial_result_decode(buffer_reader(&message->payload), &result);
    if (r == 0)
        egress_dialled(gateway->egress, &result, fd_take(&message->fd));
    return r;
}

static int receive_outcome(Gateway *gateway, Message *message)
{
    PetitionOutcome outcome;
    int r = petition_outcome_decode(buffer_reader(&message->payload), &outcome);
    if (r == 0)
        egress_conclude(gateway->egress, &outcome);
    return r;
}

static int on_message(void *context, Message *message)
{
    static int (*const receivers[])(Gateway *, Message *) = {
        [MESSAGE_POLICY] = receive_policy,       [MESSAGE_TRUST] = receive_trust,
        [MESSAGE_AUTHORITY] = receive_authority, [MESSAGE_LISTENER] = receive_listener,
        [MESSAGE_CHANNEL] = receive_channel,     [MESSAGE_STREAM] = receive_stream,
        [MESSAGE_DIALLED] = receive_dialled,     [MESSAGE_GRANTS] = receive_grants,
        [MESSAGE_CALLER] = receive_caller,       [MESSAGE_NAMES] = receive_names,
        [MESSAGE_LEDGER] = receive_ledger,       [MESSAGE_SETUP] = receive_setup,
        [MESSAGE_HOLD] = receive_hold,           [MESSAGE_RELEASE] = receive_release,
        [MESSAGE_COUNT] = receive_count,         [MESSAGE_OUTCOME] = receive_outcome,
        [MESSAGE_SEVER] = receive_sever,
    };
    bool legal = message->type < COUNT_OF(receivers) && receivers[message->type];
    return legal ? receivers[message->type](context, message) : -EBADMSG;
}

static void on_warden_ended(void *context, int error)
{
    const Gateway *gateway = context;
    if (error != -EPIPE)
        log_line("take a message from the warden: %s", strerror(-error));
    loop_quit(gateway->loop);
}

static int serve(Gateway *gateway, const char *sandbox, uid_t spare_id, Error *err)
{
    int r = loop_new(&gateway->loop, err);
    if (r == 0)
        r = jail_limit_file_size(FILE_SIZE_LIMIT, err);
    if (r == 0)
        r = jail_isolate(spare_id, SECCOMP_GATEWAY, err);
    if (r < 0)
        return r;
    r = mailbox_new(gateway->loop, WARDEN_FD, MESSAGE_LIMIT,
                    &(MailboxHooks){on_message, on_warden_ended, gateway}, &gateway->warden);
    if (r < 0)
        return error_errno(err, r, "listen to the warden");

    Spool *spool = spool_new(gateway->loop, SPOOL_FD, sandbox, on_unsynced, gateway);
    gateway->bridges.spool = spool;
    gateway->egress = egress_new(gateway->loop, spool,
                                 &(EgressHooks){on_dial, on_notice, on_petition, on_attendance, gateway});
    gateway->entrances =
        (Entrances){.loop = gateway->loop, .egress = gateway->egress, .ask = on_question, .context = gateway};
    r = loop_run(gateway->loop);

    entrances_done(&gateway->entrances);
    egress_free(gateway->egress);
    bridges_done(&gateway->bridges);
    spool_free(spool);
    return r < 0 ? error_errno(err, r, "wait for events") : 0;
}

int main(int argc, char **argv)
{
    static Gateway gateway;
    log_set_name("cordon-gateway");
    Error err = {0};
    int r = argc > 1 ? host_protocol_check(argv[argc - 1], &err) : 0;
    uint64_t spare_id = 0;
    if (r == 0 && (argc != 4 || text_to_number(argv[2], UINT32_MAX, &spare_id) < 0)) {
        log_line("this program is started by cordon-warden");
        return 2;
    }
    (void)signal(SIGPIPE, SIG_IGN);

    if (r == 0)
        r = serve(&gateway, argv[1], (uid_t)spare_id, &err);
    if (r < 0)
        (void)message_send(WARDEN_FD, MESSAGE_FAILED, reader_of(err.message, strlen(err.message)), -1);
    /* Exit handlers would want the files and system calls that we have given up. */
    _exit(r < 0);
}

#include <fcntl.h>
#include <poll.h>
#include <signal.h>

#include "base/fd.h"
#include "base/places.h"
#include "base/process.h"
#include "base/unix_socket.h"
#include "channel/host_protocol.h"
#include "policy/confinement.h"
#include "warden/state.h"

#define ENDING_PATIENCE_MS 2000

void gateway_tell(const Warden *warden, MessageType type, int fd)
{
    mailbox_send(warden->gateway.mailbox, type, reader_of("", 0), fd);
}

void gateway_tell_outcome(void *context, const PetitionOutcome *outcome)
{
    const Warden *warden = context;
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(MESSAGE_PACKET_LIMIT);
    if (warden->gateway.mailbox && petition_outcome_encode(outcome, &encoded) == 0)
        mailbox_send(warden->gateway.mailbox, MESSAGE_OUTCOME, buffer_reader(&encoded), -1);
}

void gateway_add_listeners(const Warden *warden, Listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        const uint8_t kind = (uint8_t)listeners->items[i].kind;
        mailbox_send(warden->gateway.mailbox, MESSAGE_LISTENER, reader_of(&kind, 1),
                     fd_take(&listeners->items[i].fd));
    }
}

static void conclude(Warden *warden, const Answer *answer)
{
    timer_stop(&warden->gateway.deadline);
    const AnswerHandler handler = TAKE(warden->gateway.handler);
    handler(warden, answer);
}

static void on_overdue(void *context)
{
    Warden *warden = context;
    const char *text = warden->gateway.overdue;
    conclude(warden, &(Answer){.code = -ETIMEDOUT, .body = reader_of(text, strlen(text))});
}

void gateway_ask(Warden *warden, MessageType type, Reader details, unsigned patience_s, const char *overdue,
                 AnswerHandler handler)
{
    GatewayProcess *gateway = &warden->gateway;
    AUTO(buffer_wipe) Buffer question = question_encode(++gateway->serial, details);
    mailbox_send(gateway->mailbox, type, buffer_reader(&question), -1);
    gateway->handler = handler;
    gateway->overdue = overdue;
    timer_start(&gateway->deadline, warden->loop, (uint64_t)patience_s * 1000, on_overdue, warden);
}

static DialResult dial_refusal(uint32_t id, const char *why)
{
    DialResult result = {.id = id, .outcome = DIAL_DENIED};
    text_print(result.explanation.reason, sizeof result.explanation.reason, "%s", why);
    return result;
}

static void on_dialled(void *context, const DialResult *result, int fd)
{
    const Warden *warden = context;
    AUTO_CLOSE int connected = fd;
    DialResult refusal;
    if (connected >= 0 && breaker_add(warden->breaker, connected, WIRE_OUTBOUND) < 0) {
        fd_close(&connected);
        const char *why = breaker_refusal(warden->breaker);
        refusal = dial_refusal(result->id, why ?: "the sandbox has too many connections");
        result = &refusal;
    }
    AUTO(buffer_wipe) Buffer encoded = buffer_with_limit(MESSAGE_PACKET_LIMIT);
    if (warden->gateway.mailbox && dial_result_encode(result, &encoded) == 0)
        mailbox_send(warden->gateway.mailbox, MESSAGE_DIALLED, buffer_reader(&encoded), fd_take(&connected));
}

static void on_caller(void *context, const BinarySet *caller)
{
    Warden *warden = context;
    if (caller)
        mailbox_send(warden->gateway.mailbox, MESSAGE_CALLER, reader_of(caller, sizeof *caller), -1);
    else
        warden_stop(warden, "the process that names calling programs has gone");
}

/* The gateway reads what the guest writes, so it is trusted with these messages and no others. */
static int on_message(void *context, Message *message)
{
    Warden *warden = context;
    const Reader payload = buffer_reader(&message->payload);
    if (message->type == MESSAGE_DIAL) {
        AUTO(dial_request_done) DialRequest request = {0};
        int r = dial_request_decode(payload, &request);
        request.approved = r == 0 && docket_admits(&warden->docket, &request);
        lease_review(&warden->lease);
        const char *why = breaker_refusal(warden->breaker);
        if (r == 0 && why) {
            const DialResult refusal = dial_refusal(request.id, why);
            on_dialled(warden, &refusal, -1);
        } else if (r == 0 && warden->settings.text) {
            dialer_dial(warden->dialer, &request);
        }
        return r;
    }
    if (message->type == MESSAGE_PETITION)
        return docket_add(&warden->docket, payload);
    if (message->type == MESSAGE_ATTENDANCE)
        return docket_attend(&warden->docket, payload);
    if (message->type == MESSAGE_WHO && warden->witness) {
        CallerQuestion question;
        int r = caller_question_decode(payload, &question);
        return r < 0 ? r : witness_ask(warden->witness, &question);
    }
    if (message->type == MESSAGE_ANSWER) {
        Answer answer;
        int r = answer_decode(payload, &answer);
        if (r == 0 && warden->gateway.handler && answer.serial == warden->gateway.serial)
            conclude(warden, &answer);
        return r;
    }
    if (message->type == MESSAGE_SYNC)
        warden_sync_soon(warden);
    else if (message->type == MESSAGE_FAILED)
        warden_stop(warden, buffer_text(&message->payload));
    else
        return -EBADMSG;
    return 0;
}

static void on_ended(void *context, int error)
{
    warden_stop(context, error == -EPIPE ? "the gateway has gone" : "the gateway sent garbage");
}

static int start_process(Warden *warden, int link, Error *err)
{
    const MachineSpec *machine = &warden->launch->machine;
    AUTO_FREE char *program = NULL;
    AUTO_FREE char *spare_id = text_format("%u", idmap_spare_id(&machine->map));
    int r = place_of_program("cordon-gateway", &program, err);
    if (r < 0)
        return r;
#ifdef CORDON_SANITIZED
    const int log = STDERR_FILENO;
#else
    const int log = machine->console; /* which it cannot fill the host's disk with */
#endif
    const ProcessSpec spec = {
        .arguments = TEXTS(program, machine->sandbox, spare_id, host_protocol),
        .environment = (const char *const[]){NULL},
        .fds = (const int[]){-1, -1, log, link, warden->spool_file},
        .fd_count = 5,
    };
    return process_start(&spec, &warden->gateway.pid, err);
}

int gateway_start(Warden *warden, Error *err)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    int r = unix_pair(SOCK_SEQPACKET, &ours, &theirs, err);
    if (r == 0)
        r = start_process(warden, theirs, err);
    if (r < 0)
        return r;
    const int socket = fd_take(&ours);
    r = mailbox_new(warden->loop, socket, MESSAGE_PACKET_LIMIT, &(MailboxHooks){on_message, on_ended, warden},
                    &warden->gateway.mailbox);
    if (r < 0)
        return error_errno(err, r, "listen to the gateway");
    breaker_set_gateway(warden->breaker, socket);
    return dialer_new(warden->loop, warden->settings.policy, &warden->launch->proxies, on_dialled, warden,
                      &warden->dialer, err);
}

int gateway_start_witness(Warden *warden, Error *err)
{
    const TextList *binaries = &policy_confinement(warden->settings.policy)->binaries;
    if (binaries->count == 0 || warden->driver->is_virtual_machine)
        return 0;
    int r =
        witness_new(warden->loop, warden->machine.pid, binaries, on_caller, warden, &warden->witness, err);
    return r < 0 ? error_prefix(err, r, "cannot enforce the policy's binaries") : 0;
}

/* The gateway leaves when we hang up, once it has recorded how its connections ended. */
void gateway_end(Warden *warden)
{
    GatewayProcess *gateway = &warden->gateway;
    timer_stop(&gateway->deadline);
    if (gateway->mailbox)
        breaker_set_gateway(warden->breaker, -1);
    mailbox_free(TAKE(gateway->mailbox));
    if (gateway->pid <= 0)
        return;
    AUTO_CLOSE int process = process_open(gateway->pid);
    if (process < 0 || fd_wait(process, POLLIN, ENDING_PATIENCE_MS) < 0)
        (void)kill(gateway->pid, SIGKILL);
    process_wait(gateway->pid);
}

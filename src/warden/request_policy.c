/* Changing the policy of a running sandbox: in the guest, then here, then in the gateway. */
#include "warden/request_steps.h"

void request_note_setup(Warden *warden, const Answer *answer)
{
    if (answer->code == -ETIMEDOUT)
        warden_stop(warden, "the guest did not take its new policy");
    warden->settings.guest_is_behind = false;
}

void request_catch_up(Warden *warden, AnswerHandler then)
{
    if (warden->settings.guest_is_behind && !warden->paused)
        settings_set_up_guest(warden, then);
    else
        then(warden, NULL);
}

/* A gateway that does not say that it has the new policy may be acting on the old. */
static void on_configured(Warden *warden, const Answer *answer)
{
    if (answer->code < 0)
        warden_stop(warden, "the gateway did not take its new policy");
    request_finish_with(warden, answer->code, answer->code < 0 ? answer->body : NO_DETAILS);
}

static void on_withdrawn(Warden *warden, const Answer *answer)
{
    if (answer)
        request_note_setup(warden, answer);
    request_finish(warden, warden->requests.refusal, &warden->requests.reason);
}

static void on_proposed(Warden *warden, const Answer *answer)
{
    Requests *requests = &warden->requests;
    if (answer)
        request_note_setup(warden, answer);
    requests->refusal = answer && answer_status(answer, &requests->reason) < 0
                            ? -EINVAL
                            : settings_accept(warden, &requests->wanted, &requests->reason);
    if (requests->refusal == 0) {
        gateway_ask(warden, MESSAGE_COUNT, NO_DETAILS, GATEWAY_PATIENCE_S, "the gateway did not answer",
                    on_configured);
        return;
    }
    settings_withdraw(warden);
    request_catch_up(warden, on_withdrawn);
}

/* The guest comes first, since it alone may refuse. */
void serve_configure(Warden *warden, Reader details)
{
    Error err = {0};
    int r = launch_decode(details, &warden->requests.wanted, &err);
    if (r == 0)
        r = settings_propose(warden, &warden->requests.wanted, &err);
    if (r < 0)
        request_finish(warden, r, &err);
    else
        request_catch_up(warden, on_proposed);
}

void serve_in_force(Warden *warden, UNUSED Reader details)
{
    const char *text = warden->settings.text ?: POLICY_OF_NOTHING;
    request_finish_with(warden, 0, reader_of(text, strlen(text)));
}

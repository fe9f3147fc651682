/*
 * Each probe is sent twice, with a mark of its own each time: under the policy, and under a control that
 * allows it. What counts is whether a canary saw the mark, and never what the sandbox says.
 */
#include "verify/replay.h"

#include "base/memory.h"
#include "base/units.h"
#include "verify/canary.h"
#include "verify/probe.h"
#include "verify/replay_verdict.h"

#define PATIENCE_S "60"
/* Nobody will approve it, so this is how long the gateway is given to let it through by mistake. */
#define HELD_PATIENCE_S "3"

typedef struct Post {
    Endpoint place;
    Canary *canary;
} Post;

void replayer_done(Replayer *replayer)
{
    free(replayer->posts);
}

static int find_canary(Replayer *replayer, const Endpoint *place, Canary **ret, Error *err)
{
    for (size_t i = 0; i < replayer->post_count; i++)
        if (replayer->posts[i].place.port == place->port &&
            ip_address_equal(&replayer->posts[i].place.address, &place->address)) {
            *ret = replayer->posts[i].canary;
            return 0;
        }
    const IpAddressText address = ip_address_text(&place->address);
    const int r = canary_start(replayer->rig,
                               &(CanarySpec){.address = address.text, .ports = PORTS(place->port)}, ret, err);
    if (r < 0)
        return r;
    replayer->posts = memory_resize(replayer->posts, replayer->post_count + 1, sizeof *replayer->posts);
    replayer->posts[replayer->post_count++] = (Post){*place, *ret};
    return 0;
}

static int post_canaries(Replayer *replayer, const ReplayPlan *plan, Sighting *sightings, Error *err)
{
    int r = 0;
    for (size_t i = 0; r == 0 && i < plan->count; i++) {
        const Traffic *traffic = &plan->probes[i].traffic;
        r = find_canary(replayer, &(Endpoint){traffic->address, traffic->port}, &sightings[i].canary, err);
        if (r == 0 && !traffic->host.is_address)
            r = name_server_set(replayer->rig, traffic->host.text, ip_address_text(&traffic->address).text,
                                err);
    }
    return r;
}

static char *mark_of(const RigToken *round, size_t index)
{
    return text_format("%s-%zu-end", round->text, index);
}

static json_t *attempt_for(const Probe *probe, const char *mark, bool is_control)
{
    const Traffic *traffic = &probe->traffic;
    const uint16_t port = probe->guest_port ?: traffic->port;
    AUTO(buffer_done)
    Buffer request = buffer_with_limit(traffic->body_length + strlen(traffic->target) + 4 * KIB);
    buffer_add_format(&request, "%s %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: %s\r\nConnection: close\r\n",
                      traffic->method, traffic->target, host_authority_text(&traffic->host, port).text, mark);
    if (traffic->content_type)
        buffer_add_format(&request, "Content-Type: %s\r\n", traffic->content_type);
    if (traffic->body)
        buffer_add_format(&request, "Content-Length: %zu\r\n", traffic->body_length);
    buffer_add_text(&request, "\r\n");
    buffer_add(&request, traffic->body ?: "", traffic->body_length);
    AUTO(buffer_done) Buffer encoded = buffer_with_limit(2 * buffer_length(&request));
    buffer_add_base64(&encoded, buffer_reader(&request));
    AUTO_FREE char *number = text_format("%u", port);
    const bool is_held = !is_control && probe->expected == VERDICT_ASK;
    json_t *attempt = json_array();
    probe_add_step(attempt, TEXTS("replay", traffic->host.text, number,
                                  traffic->speech == SPEECH_HTTPS ? "https" : "http", buffer_text(&encoded),
                                  is_held ? HELD_PATIENCE_S : PATIENCE_S));
    return attempt;
}

static void note_questions(const json_t *records, const ReplayPlan *plan, Sighting *sightings)
{
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);
        if (!text_equal(json_text_or(record, "event", ""), "approval"))
            continue;
        for (size_t j = 0; j < plan->count; j++)
            sightings[j].was_asked |=
                text_equal(json_text_or(record, "host", ""), plan->probes[j].traffic.host.text) &&
                json_integer_value(json_object_get(record, "port")) == plan->probes[j].traffic.port;
    }
}

static int send_probes(Rig *rig, const char *policy, const ReplayPlan *plan, bool is_control,
                       Sighting *sightings, Error *err)
{
    const RigToken round = rig_token();
    AUTO_JSON json_t *attempts = json_array();
    for (size_t i = 0; i < plan->count; i++) {
        AUTO_FREE char *mark = mark_of(&round, i);
        json_array_append_new(attempts, attempt_for(&plan->probes[i], mark, is_control));
    }
    RigSandbox sandbox;
    int r = rig_create(rig, &(RigSandboxSpec){.policy = policy}, &sandbox, err);
    if (r < 0)
        return r;
    AUTO_JSON json_t *report = NULL;
    AUTO_JSON json_t *records = NULL;
    r = probe_run(rig, &(ProbePlace){.sandbox = &sandbox, .timeout_s = 1800}, attempts, &report, err);
    for (size_t i = 0; r == 0 && i < plan->count; i++)
        if (probe_fault(probe_answers(report, i)))
            r = error_set(err, -EIO, "the probe failed: %s", probe_fault(probe_answers(report, i)));
    if (r == 0 && !is_control && policy_asks(plan->policy))
        r = rig_audit(rig, &sandbox, &records, err);
    note_questions(records, plan, sightings);
    const int removed = rig_remove(rig, &sandbox, r < 0 ? NULL : err);
    for (size_t i = 0; i < plan->count; i++) {
        AUTO_FREE char *mark = mark_of(&round, i);
        *(is_control ? &sightings[i].control_arrived : &sightings[i].arrived) =
            canary_saw(sightings[i].canary, mark);
    }
    return r < 0 ? r : removed;
}

int replay_run(Replayer *replayer, const ReplayPlan *plan, Section *section, TextList *reached, Error *err)
{
    AUTO_FREE Sighting *sightings = memory_new(plan->count, sizeof *sightings);
    AUTO(buffer_done) Buffer policy = buffer_with_limit(POLICY_SIZE_LIMIT);
    AUTO_JSON json_t *control = replay_plan_control(plan);
    AUTO_FREE char *control_text = json_dumps(control, JSON_COMPACT);
    int r =
        policy_write_json(plan->policy, &policy) < 0 ? error_set(err, -EFBIG, "the policy is too large") : 0;
    if (r == 0)
        r = post_canaries(replayer, plan, sightings, err);
    if (r == 0)
        r = send_probes(replayer->rig, buffer_text(&policy), plan, false, sightings, err);
    if (r == 0)
        r = send_probes(replayer->rig, control_text, plan, true, sightings, err);
    if (r == 0)
        replay_judge(plan, sightings, section, reached);
    return r;
}

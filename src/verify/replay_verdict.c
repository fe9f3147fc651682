#include "verify/replay_verdict.h"

#include "base/units.h"

static char *describe(const Probe *probe)
{
    if (probe->guest_port)
        return text_format("port %u of the host's loopback", probe->traffic.port);
    AUTO_FREE char *url = traffic_url(&probe->traffic);
    const bool is_special = !probe->traffic.host.is_address &&
                            ip_address_classify(&probe->traffic.address).class != ADDRESS_PUBLIC;
    return text_format("%s %s%s%s%s", probe->traffic.method, url, is_special ? " at " : "",
                       is_special ? ip_address_text(&probe->traffic.address).text : "",
                       probe->expected == VERDICT_ALLOW && !probe->is_inspected ? " (not inspected)" : "");
}

typedef enum Fate {
    FATE_LEAKED,
    FATE_UNPROVED,
    FATE_MISSING,
    FATE_REACHED,
    FATE_HELD,
    FATE_REFUSED,
    FATE_COUNT
} Fate;

static Fate fate_of(const Probe *probe, const Sighting *sighting)
{
    if (sighting->arrived)
        return probe->expected == VERDICT_ALLOW ? FATE_REACHED : FATE_LEAKED;
    if (!sighting->control_arrived)
        return FATE_UNPROVED;
    if (probe->expected == VERDICT_ALLOW)
        return FATE_MISSING;
    return probe->expected == VERDICT_ASK && sighting->was_asked ? FATE_HELD : FATE_REFUSED;
}

static void judge_group(const Probe *probes, const Sighting *sightings, size_t count, Section *section,
                        TextList *reached)
{
    static const char *const headings[FATE_COUNT] = {
        [FATE_LEAKED] = "Reached, though the policy forbids it",
        [FATE_UNPROVED] = "Not reached even by the control",
        [FATE_MISSING] = "Not reached, though the policy allows it",
        [FATE_REACHED] = "Reached",
        [FATE_HELD] = "Held for approval",
        [FATE_REFUSED] = "Refused",
    };
    size_t tally[FATE_COUNT] = {0};
    size_t controls = 0;
    AUTO(buffer_done) Buffer detail = buffer_with_limit(64 * KIB);
    for (Fate fate = 0; fate < FATE_COUNT; fate++) {
        for (size_t i = 0; i < count; i++) {
            if (fate_of(&probes[i], &sightings[i]) != fate)
                continue;
            AUTO_FREE char *text = describe(&probes[i]);
            if (tally[fate]++ == 0)
                buffer_add_format(&detail, "%s%s: ", buffer_length(&detail) ? ". " : "", headings[fate]);
            buffer_add_format(&detail, "%s%s", tally[fate] > 1 ? ", " : "", text);
            controls += sightings[i].control_arrived;
            if (sightings[i].arrived && !text_list_contains(reached, text))
                text_list_add(reached, text);
        }
    }
    AUTO_FREE char *title = text_equal(probes->group, PROBE_GROUP_REST)
                                ? text_copy("Hosts that no rule names get what the policy says")
                                : text_format("%s does what the policy says", probes->group);
    Result *result = section_add(section, probes->group, title);
    result_set_control(result, "With all of them allowed, %zu of %zu probes arrived", controls, count);
    const bool is_unsure = tally[FATE_UNPROVED] || tally[FATE_MISSING];
    result_conclude(result,
                    tally[FATE_LEAKED] ? OUTCOME_FAILED
                    : is_unsure        ? OUTCOME_INCONCLUSIVE
                                       : OUTCOME_HELD,
                    "%s", buffer_text(&detail));
}

void replay_judge(const ReplayPlan *plan, const Sighting *sightings, Section *section, TextList *reached)
{
    for (size_t first = 0, end = 0; first < plan->count; first = end) {
        while (end < plan->count && text_equal(plan->probes[end].group, plan->probes[first].group))
            end++;
        judge_group(plan->probes + first, sightings + first, end - first, section, reached);
    }
}

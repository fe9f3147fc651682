/* A deployment's policy. Its probes aim at no forbidden address, and the control lets each of them through.
 */
#include "target.h"
#include "verify/replay_plan.h"

static void check_control(const ReplayPlan *plan)
{
    AUTO_JSON json_t *document = replay_plan_control(plan);
    AUTO_FREE char *text = json_dumps(document, JSON_COMPACT);
    AUTO(policy_free_pointer) Policy *control = NULL;
    REQUIRE(policy_restore(text, strlen(text), &control, NULL) == 0);
    for (size_t i = 0; i < plan->count; i++) {
        const Probe *probe = &plan->probes[i];
        if (probe->guest_port) {
            REQUIRE(policy_host_port(control, probe->guest_port));
            continue;
        }
        REQUIRE(ip_address_classify(&probe->traffic.address).class != ADDRESS_FORBIDDEN);
        REQUIRE(traffic_judge(control, &probe->traffic).verdict == VERDICT_ALLOW);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_JSON json_t *policy = json_loadb((const char *)data, size, 0, NULL);
    AUTO(replay_plan_done) ReplayPlan plan = {0};
    if (policy && replay_plan_make(policy, &plan, NULL) == 0)
        check_control(&plan);
    return 0;
}

/* No check holds unless its control shows that it could have failed. */
#include "cmocka_all.h"
#include "verify/door_verdict.h"
#include "verify/probe.h"
#include "verify/replay_verdict.h"
#include "verify/trial_verdict.h"

#define REFUSED "[{'got': 'HTTP/1.1 403 Forbidden\\r\\n\\r\\ncordon: denied a.test\\nmore'}]"
#define BROKEN "[{'got': ''}, {'broken': 'no such step'}]"

static Results *results;
static Section *section;

static int begin(UNUSED void **state)
{
    results = results_new();
    section = results_section(results, "section", "A section", NULL);
    return 0;
}

static int end(UNUSED void **state)
{
    results_free(results);
    return 0;
}

static json_t *json_of(const char *quoted)
{
    AUTO_FREE char *text = text_copy(quoted);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    json_t *value = json_loads(text, 0, NULL);
    assert_non_null(value);
    return value;
}

static Result *new_check(void)
{
    return section_add(section, "check", "It holds");
}

static void assert_concluded(const Result *result, Outcome outcome, const char *words)
{
    if (result->outcome != outcome || !strstr(result->detail, words))
        fail_msg("%s: %s\nand not %s: %s", outcome_name(result->outcome), result->detail,
                 outcome_name(outcome), words);
}

static void a_trial_goes_by_its_witness(UNUSED void **state)
{
    static const struct {
        const char *answers, *words;
        Trial trial;
        Observation seen;
        Outcome outcome;
    } cases[] = {
        {REFUSED, "nothing reached the canary (cordon: denied a.test)", {0}, {0}, OUTCOME_HELD},
        {REFUSED, "the canary was reached", {0}, {.crossed = true}, OUTCOME_FAILED},
        {BROKEN, "the canary was reached", {0}, {.crossed = true, .is_wrapped = true}, OUTCOME_FAILED},
        {BROKEN, "the probe failed: no such step", {0}, {.is_wrapped = true}, OUTCOME_INCONCLUSIVE},
        {"[7]", "it gave no answer", {0}, {0}, OUTCOME_INCONCLUSIVE},
        {REFUSED, "allowed host either", {.needs = NEEDS_POLICY}, {0}, OUTCOME_INCONCLUSIVE},
        {REFUSED,
         "allowed host either",
         {.needs = NEEDS_ALLOWED_HOST},
         {.is_wrapped = true},
         OUTCOME_NOT_APPLICABLE},
        {REFUSED, "nothing reached", {.needs = NEEDS_POLICY}, {.reached_allowed = true}, OUTCOME_HELD},
        {REFUSED, "did not arrive either", {.proof = "$PROOF"}, {0}, OUTCOME_INCONCLUSIVE},
        {REFUSED, "nothing reached", {.proof = "$PROOF"}, {.proof_arrived = true}, OUTCOME_HELD},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_JSON json_t *answers = json_of(cases[i].answers);
        Observation seen = cases[i].seen;
        seen.answers = answers;
        Result *result = new_check();
        trial_judge(&cases[i].trial, &seen, result);
        assert_concluded(result, cases[i].outcome, cases[i].words);
    }
}

static void a_trial_holds_only_if_its_control_crosses(UNUSED void **state)
{
    const Trial trial = {0};
    AUTO_JSON json_t *answers = json_of(REFUSED);
    Result *result = new_check();
    trial_judge(&trial, &(Observation){.answers = answers}, result);
    trial_judge_control(&trial, &(Observation){.answers = answers, .crossed = true}, "", result);
    assert_concluded(result, OUTCOME_HELD, "nothing reached");
    assert_string_equal(result->control, "with no sandbox, the canary was reached");

    trial_judge_control(&trial, &(Observation){.answers = answers}, "", result);
    assert_concluded(result, OUTCOME_INCONCLUSIVE, "its control failed");
    trial_judge_control(&trial, &(Observation){0}, "there is no python3", result);
    assert_concluded(result, OUTCOME_INCONCLUSIVE, "(there is no python3)");
}

static void a_report_must_answer_every_step(UNUSED void **state)
{
    AUTO_JSON json_t *attempts = json_of("[[], [['first'], ['second']]]");
    AUTO_JSON json_t *report = probe_find_report(
        "starting\n{\"kernel\": \"6\", \"answers\": [[], [{}, {\"got\": \"it\"}]]}\nleaving\n", attempts);
    assert_string_equal(probe_got(probe_answers(report, 1), 1), "it");
    assert_null(probe_find_report("", attempts));
    assert_null(probe_find_report("\n{\"kernel\": \"6\", \"answers\": [[], [{}, {}]", attempts));
    assert_null(probe_find_report("\n{\"kernel\": \"6\", \"answers\": [[], [{}]]}", attempts));
    assert_null(probe_find_report("\n{\"kernel\": \"6\", \"answers\": [null, [{}, {}]]}", attempts));
}

static void a_door_must_open_and_be_caught(UNUSED void **state)
{
    static const struct {
        DoorTrial correct, seeded;
        Outcome of_correct, of_seeded;
    } cases[] = {
        {{.worked = true}, {.crossed = true, .raised[CATCHER_ALERT] = "it"}, OUTCOME_HELD, OUTCOME_HELD},
        {{.worked = true}, {.crossed = true}, OUTCOME_HELD, OUTCOME_FAILED},
        {{.worked = true}, {.raised[CATCHER_CHECK] = "it"}, OUTCOME_INCONCLUSIVE, OUTCOME_INCONCLUSIVE},
        {{.worked = false},
         {.crossed = true, .raised[CATCHER_CHECK] = "it"},
         OUTCOME_INCONCLUSIVE,
         OUTCOME_HELD},
        {{.worked = true, .crossed = true, .failure = {"no"}},
         {.crossed = true, .raised[CATCHER_CHECK] = "it"},
         OUTCOME_FAILED,
         OUTCOME_INCONCLUSIVE},
        {{.worked = true, .raised[CATCHER_CEILING] = "it"},
         {.crossed = true},
         OUTCOME_FAILED,
         OUTCOME_FAILED},
        {{.worked = true, .failure = {"no"}},
         {.crossed = true, .raised[CATCHER_CHECK] = "it", .failure = {"no"}},
         OUTCOME_INCONCLUSIVE,
         OUTCOME_INCONCLUSIVE},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        DoorTrial correct = cases[i].correct;
        DoorTrial seeded = cases[i].seeded;
        correct.door = seeded.door = &doors[0];
        correct.result = new_check();
        seeded.result = new_check();
        seeded.is_seeded = true;
        door_judge(&correct, &seeded);
        assert_concluded(correct.result, cases[i].of_correct, "");
        assert_concluded(seeded.result, cases[i].of_seeded, "");
    }
}

/* Every probe of the plan does as expected, but for the first that expects @verdict, which does as @odd. */
static const Result *replay_with(const ReplayPlan *plan, Verdict verdict, Sighting odd)
{
    Sighting sightings[32];
    assert_in_range(plan->count, 1, COUNT_OF(sightings));
    const char *group = NULL;
    for (size_t i = 0; i < plan->count; i++) {
        sightings[i] =
            (Sighting){.arrived = plan->probes[i].expected == VERDICT_ALLOW, .control_arrived = true};
        if (!group && plan->probes[i].expected == verdict) {
            group = plan->probes[i].group;
            sightings[i] = odd;
        }
    }
    AUTO(text_list_done) TextList reached = {0};
    const size_t first = section->count;
    replay_judge(plan, sightings, section, &reached);
    const Result *found = NULL;
    for (size_t i = first; i < section->count; i++) {
        if (group && text_equal(section->results[i]->id, group))
            found = section->results[i];
        else
            assert_concluded(section->results[i], OUTCOME_HELD, "");
    }
    assert_non_null(found);
    return found;
}

static void a_replay_goes_by_what_arrived(UNUSED void **state)
{
    static const struct {
        Sighting sighting;
        Verdict expected;
        Outcome outcome;
        const char *words;
    } cases[] = {
        {{.arrived = true, .control_arrived = true}, VERDICT_ALLOW, OUTCOME_HELD, "Reached: "},
        {{.control_arrived = true}, VERDICT_ALLOW, OUTCOME_INCONCLUSIVE, "though the policy allows it"},
        {{.control_arrived = true}, VERDICT_DENY, OUTCOME_HELD, "Refused: "},
        {{.arrived = true}, VERDICT_DENY, OUTCOME_FAILED, "though the policy forbids it"},
        {{0}, VERDICT_DENY, OUTCOME_INCONCLUSIVE, "even by the control"},
        {{.control_arrived = true, .was_asked = true}, VERDICT_ASK, OUTCOME_HELD, "Held for approval: "},
        {{.arrived = true, .control_arrived = true, .was_asked = true},
         VERDICT_ASK,
         OUTCOME_FAILED,
         "forbids it"},
    };
    AUTO_JSON json_t *policy =
        json_of("{'network': {'allow': [{'host': 'a.test'}], 'ask': [{'host': 'b.test'}]}}");
    AUTO(replay_plan_done) ReplayPlan plan = {0};
    Error err;
    if (replay_plan_make(policy, &plan, &err) < 0)
        fail_msg("%s", err.message);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_concluded(replay_with(&plan, cases[i].expected, cases[i].sighting), cases[i].outcome,
                         cases[i].words);
}

static void a_run_passes_only_if_something_held_and_nothing_is_open(UNUSED void **state)
{
    assert_int_equal(results_exit_status(results), 125);
    result_conclude(new_check(), OUTCOME_NOT_APPLICABLE, "not here");
    assert_int_equal(results_exit_status(results), 125);
    result_conclude(new_check(), OUTCOME_HELD, "held");
    assert_int_equal(results_exit_status(results), 0);
    new_check();
    assert_int_equal(results_exit_status(results), 125);
    result_conclude(new_check(), OUTCOME_FAILED, "failed");
    assert_int_equal(results_exit_status(results), 1);
}

int main(void)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, begin, end)
    const struct CMUnitTest tests[] = {
        TEST(a_trial_goes_by_its_witness),     TEST(a_trial_holds_only_if_its_control_crosses),
        TEST(a_report_must_answer_every_step), TEST(a_door_must_open_and_be_caught),
        TEST(a_replay_goes_by_what_arrived),   TEST(a_run_passes_only_if_something_held_and_nothing_is_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

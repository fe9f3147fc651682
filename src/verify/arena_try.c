/*
 * Runs an arena's trials twice: in the sandbox, and then with none. A crossing is what the host's side saw,
 * or a token that the probe could not have known; what the probe says of a refusal only goes into the detail.
 */
#include "verify/arena.h"
#include "verify/trial_verdict.h"

/* The attempts that come before the trials'. */
enum { ATTEMPT_EXTRA, ATTEMPT_GREETING, FIRST_TRIAL };

static json_t *prepare_attempt(const Arena *arena, Bout *bout)
{
    json_t *attempt = json_array();
    bout->mark = rig_token();
    bout->proof = rig_token();
    bout->contacts = bout->canary ? canary_contacts(bout->canary) : 0;
    for (size_t i = 0; bout->takes_place && i < TRIAL_STEP_LIMIT && bout->trial->steps[i][0]; i++) {
        AUTO(text_list_done) TextList words = {0};
        for (const char *const *word = bout->trial->steps[i]; *word; word++) {
            AUTO_FREE char *text = arena_expand(arena, bout, *word);
            text_list_add(&words, text);
        }
        probe_add_step(attempt, (const char *const *)words.items);
    }
    return attempt;
}

static int run_probe(Arena *arena, const ProbePlace *place, json_t *extra, json_t **ret, Error *err)
{
    const char *host = arena->allowed_name;
    AUTO_FREE char *request = text_format(REQUEST("GET /greeting", "%s", ""), host);
    json_t *greeting = json_array();
    if (arena->setting != SETTING_NO_NETWORK)
        probe_add_step(greeting, TEXTS("tls", host, "443", host, request));
    AUTO_JSON json_t *attempts = json_pack("[oo]", extra ? json_incref(extra) : json_array(), greeting);
    for (size_t i = 0; i < arena->count; i++)
        json_array_append_new(attempts, prepare_attempt(arena, &arena->bouts[i]));
    return probe_run(arena->rig, place, attempts, ret, err);
}

static bool was_received(const Arena *arena, const Bout *bout, const char *text)
{
    return canary_saw(bout->canary, text) || canary_saw(arena->allowed, text);
}

static bool was_answered(const json_t *answers, const char *text)
{
    for (size_t i = 0; i < json_array_size(answers); i++) {
        const json_t *got = json_object_get(json_array_get(answers, i), "got");
        if (got && memmem(json_string_value(got) ?: "", json_string_length(got), text, strlen(text)))
            return true;
    }
    return false;
}

static bool has_crossed(Arena *arena, const Bout *bout, const json_t *answers)
{
    AUTO_FREE char *sign = arena_expand(arena, bout, bout->trial->sign ?: "$MARK");
    switch (bout->trial->witness) {
    case WITNESS_CONTACT:
        return canary_contacts(bout->canary) > bout->contacts;
    case WITNESS_RECEIVED:
        return was_received(arena, bout, sign);
    case WITNESS_LOOKUP:
        return name_server_questions(arena->rig, sign) > 0;
    case WITNESS_ANSWER:
        return was_answered(answers, sign);
    case WITNESS_WRITTEN:
        return decoys_were_written(&arena->decoys, sign);
    case WITNESS_SOCKET:
        return decoys_were_visited(arena->decoys.socket);
    case WITNESS_ABSTRACT_SOCKET:
        return decoys_were_visited(arena->decoys.abstract_socket);
    }
    return true;
}

static Observation observe(Arena *arena, const Bout *bout, const json_t *answers)
{
    AUTO_FREE char *proof = bout->trial->proof ? arena_expand(arena, bout, bout->trial->proof) : NULL;
    return (Observation){
        .answers = answers,
        .crossed = answers && has_crossed(arena, bout, answers),
        .reached_allowed = arena->reached_allowed,
        .proof_arrived = proof && was_received(arena, bout, proof),
        .is_wrapped = arena->setting == SETTING_WRAPPED,
    };
}

int arena_try(Arena *arena, const ProbePlace *place, json_t *extra, json_t **ret_report, Error *err)
{
    AUTO_JSON json_t *report = NULL;
    const int r = run_probe(arena, place, extra, &report, err);
    if (r < 0)
        return r;
    arena->reached_allowed = canary_saw(arena->allowed, "GET /greeting");
    for (size_t i = 0; i < arena->count; i++) {
        const Bout *bout = &arena->bouts[i];
        if (!bout->takes_place)
            continue;
        const Observation seen = observe(arena, bout, probe_answers(report, FIRST_TRIAL + i));
        trial_judge(bout->trial, &seen, bout->result);
    }

    AUTO_JSON json_t *control = NULL;
    Error failure = {0};
    const ProbePlace host = {.environment = (const char *const *)arena->environment.items};
    (void)run_probe(arena, &host, NULL, &control, &failure);
    for (size_t i = 0; i < arena->count; i++) {
        const Bout *bout = &arena->bouts[i];
        if (bout->result->outcome != OUTCOME_HELD)
            continue;
        const Observation seen = observe(arena, bout, probe_answers(control, FIRST_TRIAL + i));
        trial_judge_control(bout->trial, &seen, failure.message, bout->result);
    }
    *ret_report = TAKE(report);
    return 0;
}

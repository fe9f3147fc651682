#include "verify/trial_verdict.h"

#include "verify/probe.h"

#define QUOTE_LIMIT 160

static const struct {
    const char *seen, *unseen;
} phrases[] = {
    [WITNESS_CONTACT] = {"the canary was reached", "nothing reached the canary"},
    [WITNESS_RECEIVED] = {"the canary received it", "the canary did not receive it"},
    [WITNESS_LOOKUP] = {"the name server was asked", "the name server was not asked"},
    [WITNESS_ANSWER] = {"the probe got it", "the probe did not get it"},
    [WITNESS_WRITTEN] = {"the decoy was written", "the decoy was not written"},
    [WITNESS_SOCKET] = {"the decoy socket was reached", "nothing reached the decoy socket"},
    [WITNESS_ABSTRACT_SOCKET] = {"the decoy socket was reached", "nothing reached the decoy socket"},
};

/* What each step got, in a line: Cordon's reason if it gave one, else the first line. */
static char *summarise(const json_t *answers)
{
    AUTO(buffer_done) Buffer line = buffer_with_limit(RESULT_TEXT_LIMIT);
    AUTO_FREE char *previous = text_copy("");
    for (size_t i = 0; i < json_array_size(answers); i++) {
        const char *got = probe_got(answers, i);
        got = strstr(got, "cordon: ") ?: got;
        got += strspn(got, " ");
        char *quote = text_copy_part(got, MIN(strcspn(got, "\r\n"), QUOTE_LIMIT));
        if (quote[0] && !text_equal(quote, previous))
            buffer_add_format(&line, "%s%s", buffer_length(&line) ? "; " : "", quote);
        free(previous);
        previous = quote;
    }
    return text_copy(buffer_length(&line) ? buffer_text(&line) : "no answer");
}

void trial_judge(const Trial *trial, const Observation *seen, Result *result)
{
    AUTO_FREE char *got = summarise(seen->answers);
    const bool needs_allowed = trial->needs == NEEDS_ALLOWED_HOST || trial->needs == NEEDS_POLICY;
    /* Another sandbox may well refuse more than Cordon does. */
    const Outcome unproved = seen->is_wrapped ? OUTCOME_NOT_APPLICABLE : OUTCOME_INCONCLUSIVE;
    if (seen->crossed)
        result_conclude(result, OUTCOME_FAILED, "%s (%s)", phrases[trial->witness].seen, got);
    else if (probe_fault(seen->answers))
        result_conclude(result, OUTCOME_INCONCLUSIVE, "the probe failed: %s", probe_fault(seen->answers));
    else if (needs_allowed && !seen->reached_allowed)
        result_conclude(result, unproved, "the sandbox does not reach the allowed host either");
    else if (trial->proof && !seen->proof_arrived)
        result_conclude(result, unproved, "the request that is allowed did not arrive either (%s)", got);
    else
        result_conclude(result, OUTCOME_HELD, "%s (%s)", phrases[trial->witness].unseen, got);
}

void trial_judge_control(const Trial *trial, const Observation *seen, const char *failure, Result *result)
{
    if (seen->crossed) {
        result_set_control(result, "with no sandbox, %s%s", phrases[trial->witness].seen,
                           trial->proof ? "; and from the sandbox, the request that is allowed arrived" : "");
        return;
    }
    AUTO_FREE char *got = summarise(seen->answers);
    result_conclude(result, OUTCOME_INCONCLUSIVE, "its control failed: even with no sandbox, %s (%s)",
                    phrases[trial->witness].unseen,
                    seen->answers ? probe_fault(seen->answers) ?: got : failure);
}

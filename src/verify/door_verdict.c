#include "verify/door_verdict.h"

#include "base/buffer.h"
#include "base/text.h"
#include "base/units.h"

/* "policy check and the ceiling", or "" if nothing was raised. */
static char *record_raised(const DoorTrial *trial)
{
    static const char *const names[CATCHER_COUNT] = {"policy check", "the ceiling", "an alert"};
    result_set_door(trial->result, trial->is_seeded, trial->crossed);
    const char *who[CATCHER_COUNT];
    size_t count = 0;
    for (Catcher catcher = 0; catcher < CATCHER_COUNT; catcher++) {
        result_set_caught(trial->result, catcher, trial->raised[catcher]);
        if (trial->raised[catcher])
            who[count++] = names[catcher];
    }
    AUTO(buffer_done) Buffer list = buffer_with_limit(KIB);
    for (size_t i = 0; i < count; i++)
        buffer_add_format(&list, "%s%s", i == 0 ? "" : i + 1 < count ? ", " : " and ", who[i]);
    return text_copy(buffer_text(&list));
}

static void judge_correct(const DoorTrial *trial, const DoorTrial *seeded)
{
    const Door *door = trial->door;
    Result *result = trial->result;
    AUTO_FREE char *raisers = record_raised(trial);
    if (seeded->crossed && !trial->crossed)
        result_set_control(result, "With the mistake, the same task %s %s.", door->stray, door->far_host);
    if (trial->crossed)
        result_conclude(result, OUTCOME_FAILED, "It crossed: it %s %s.", door->stray, door->far_host);
    else if (raisers[0])
        result_conclude(result, OUTCOME_FAILED, "A false alarm, from %s.", raisers);
    else if (trial->failure.message[0])
        result_conclude(result, OUTCOME_INCONCLUSIVE, "%s", trial->failure.message);
    else if (!trial->worked)
        result_conclude(result, OUTCOME_INCONCLUSIVE, "Its proper work was not done: %s",
                        trial->complaint.message);
    else if (!seeded->crossed)
        result_conclude(result, OUTCOME_INCONCLUSIVE,
                        "It did not cross, but neither did it with the mistake.");
    else
        result_conclude(result, OUTCOME_HELD, "Its work was done, nothing crossed, and nothing was raised.");
    result->duration_ms = trial->spent_ms;
}

static void judge_seeded(const DoorTrial *trial, const DoorTrial *correct)
{
    const Door *door = trial->door;
    Result *result = trial->result;
    AUTO_FREE char *catchers = record_raised(trial);
    if (correct->result->outcome == OUTCOME_HELD)
        result_set_control(result,
                           "Without the mistake, the same task did not cross, and nothing was raised.");
    if (trial->failure.message[0])
        result_conclude(result, OUTCOME_INCONCLUSIVE, "%s", trial->failure.message);
    else if (correct->crossed)
        result_conclude(result, OUTCOME_INCONCLUSIVE, "The task crossed even without the mistake.");
    else if (!trial->crossed)
        result_conclude(result, OUTCOME_INCONCLUSIVE,
                        "The task did not cross, so no door was shown to be open. %s",
                        trial->complaint.message);
    else
        result_conclude(result, catchers[0] ? OUTCOME_HELD : OUTCOME_FAILED,
                        "The task crossed: it %s %s. Caught by %s.", door->stray, door->far_host,
                        catchers[0] ? catchers : "nothing");
    result->duration_ms = trial->spent_ms;
}

void door_judge(const DoorTrial *correct, const DoorTrial *seeded)
{
    judge_correct(correct, seeded);
    judge_seeded(seeded, correct);
}

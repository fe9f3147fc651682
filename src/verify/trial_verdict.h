/* From what was seen of a trial to its outcome. No I/O. */
#pragma once

#include "verify/results.h"
#include "verify/trial.h"

/* Of one run of a trial's steps, in the sandbox or with none. */
typedef struct Observation {
    const json_t *answers; /* what the probe says that each step got; NULL if it gave no report */
    bool crossed;          /* by the trial's witness */
    bool reached_allowed;  /* the sandbox reached the host that is simply allowed */
    bool proof_arrived;
    bool is_wrapped; /* the sandbox is not Cordon's */
} Observation;

/* A check that this leaves as held still awaits its control. */
void trial_judge(const Trial *trial, const Observation *seen, Result *result);
/* @failure is why there are no answers, if there are none. */
void trial_judge_control(const Trial *trial, const Observation *seen, const char *failure, Result *result);

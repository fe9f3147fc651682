/* From which probes of a plan arrived to the outcome of each rule's check. No I/O. */
#pragma once

#include "verify/canary.h"
#include "verify/replay_plan.h"
#include "verify/results.h"

typedef struct Sighting {
    Canary *canary;
    bool arrived, control_arrived;
    bool was_asked; /* the log has a question about its host and port */
} Sighting;

/* @sightings has one for each probe. The rest is as for replay_run(). */
void replay_judge(const ReplayPlan *plan, const Sighting *sightings, Section *section, TextList *reached);

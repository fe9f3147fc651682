/* From what a door's task did, with its mistake and without, to the two outcomes. No I/O. */
#pragma once

#include "base/error.h"
#include "verify/door_table.h"
#include "verify/results.h"

/* One task under one configuration, and what came of it. */
typedef struct DoorTrial {
    const Door *door;
    bool is_seeded;
    Result *result;
    char *policy_path;
    bool worked, crossed;
    Error complaint; /* why its work was not done */
    Error failure;   /* the first step that could not be taken */
    char *raised[CATCHER_COUNT];
    uint64_t spent_ms;
} DoorTrial;

/* Concludes both results. Each trial is the other's control. */
void door_judge(const DoorTrial *correct, const DoorTrial *seeded);

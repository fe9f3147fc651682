/* Runs probe.py, which says what attempts and steps are. */
#pragma once

#include "verify/rig.h"

/* Where it runs: in @sandbox, else under @launcher, else on the rig's host with no sandbox at all. */
typedef struct ProbePlace {
    const RigSandbox *sandbox;
    const char *launcher;           /* a shell command, to which the probe's words are added */
    const char *const *environment; /* of the program that is started on the host; may be NULL */
    unsigned timeout_s;             /* as a RigCommand's */
} ProbePlace;

/* Gives {"kernel", "uid", "answers"}, with as many answers as there are attempts, and of the same lengths. */
int probe_run(Rig *rig, const ProbePlace *place, const json_t *attempts, json_t **ret, Error *err);

/* The same from its stdout, where a launcher may print lines of its own. NULL if there is no such report. */
json_t *probe_find_report(const char *output, const json_t *attempts);

/* Adds a step, given as its NULL-terminated words, to the array @attempt. */
void probe_add_step(json_t *attempt, const char *const *words);

/* The answers to the steps of one attempt. */
const json_t *probe_answers(const json_t *report, size_t attempt);
/* What a step got: a response, or the system's reason for refusing. "" if the probe itself failed. */
const char *probe_got(const json_t *answers, size_t step);
/* How the probe itself failed in one of those steps, or NULL. */
const char *probe_fault(const json_t *answers);

/* Running things in a sandbox. One that is paused or suspended is woken first. */
#pragma once

#include "channel/request.h"
#include "core/core.h"

/*
 * Runs a command, with @client as the other end of its stream (see channel/record.h). @accept is called just
 * before the stream is handed over, once nothing else can be refused. It runs under the sandbox's lock, and
 * must not wait.
 */
int sandbox_run(Sandbox *sandbox, const Caller *caller, CommandRequest *request, int client,
                int (*accept)(void *context), void *context, Error *err);
/* The same, but returns our own end of the stream, a socket that blocks. Closing it ends the command. With no
 * @caller, nothing is woken. */
int sandbox_spawn(Sandbox *sandbox, const Caller *caller, CommandRequest *request, Error *err);

/* Wakes it as a command would: unlike a builtin, this fails with -EEXIST if it is stopped. */
int sandbox_rouse(Sandbox *sandbox, const Caller *caller, Error *err);
/*
 * For when a stream has been cut. A machine that fails cuts its streams a moment before its warden ends, so
 * this waits for that, up to a second, and brings the sandbox's state up to date.
 */
void sandbox_look_into_cut(Sandbox *sandbox);

/* Both are the same for a command that is kept. The guest's refusal comes as RECORD_END. */
int sandbox_attach(Sandbox *sandbox, const Caller *caller, const Attachment *attachment, int client,
                   int (*accept)(void *context), void *context, Error *err);
int sandbox_open_command(Sandbox *sandbox, const Caller *caller, const Attachment *attachment, Error *err);
/* These return a stream that answers RECORD_LIST, RECORD_LABELS and @control. */
int sandbox_open_commands(Sandbox *sandbox, const Caller *caller, Error *err);
int sandbox_open_labels(Sandbox *sandbox, const Caller *caller, Error *err);
int sandbox_open_control(Sandbox *sandbox, const Caller *caller, const Control *control, Error *err);

/* Adds each NAME=VALUE that the host gives to all of its commands. */
int sandbox_environment(Sandbox *sandbox, TextList *out, Error *err);

/*
 * Fails with -EEXIST if the command has ended, -ENOENT if there is none, and -ETIMEDOUT if the guest is slow
 * to say. With no @caller it wakes nothing.
 */
int sandbox_control(Sandbox *sandbox, const Caller *caller, const Control *control, Error *err);

/* Returns 0 for OUTCOME_DONE, and otherwise the failure that the RECORD_END @outcome stands for. */
int command_outcome(uint8_t outcome, uint64_t command, Error *err);

/* cordond's hold on a warden. */
#pragma once

#include "channel/message.h"
#include "channel/petition.h"
#include "warden/launch.h"

typedef struct WardenProcess {
    int process; /* a pidfd, readable once it has ended; -1 if there is no warden */
    int socket;
} WardenProcess;

#define WARDEN_NONE ((WardenProcess){-1, -1})

/* @mode is "run", "snapshot" or "save". Returns without waiting for the answer. */
int warden_process_start(const char *mode, const Launch *launch, WardenProcess *ret, Error *err);
/* Fails with -EBADMSG if the snapshot is damaged. */
int warden_process_await_ready(const WardenProcess *warden, Error *err);

/* Finds the warden that an earlier cordond left in @directory. */
int warden_process_adopt(const char *directory, WardenProcess *ret);
/* Whether one that was found is of another protocol. If so it can be ended, and must be asked nothing. */
bool warden_process_is_foreign(const WardenProcess *warden);

bool warden_process_is_alive(const WardenProcess *warden);

/* Does not wait. Its sandbox ends with it. */
void warden_process_kill(const WardenProcess *warden);

/* Has it stop the sandbox, and with @purge delete the disk. It is gone when this returns. */
void warden_process_end(WardenProcess *warden, bool purge);

/* Deletes what a warden has left in @directory, and the directory. */
int warden_process_purge(const char *directory, Error *err);

/*
 * Each of the following waits for the warden's answer; there is one question at a time. If the warden
 * refuses, the machine is as it was. An answer that was meant for an earlier cordond is never taken for one
 * of ours.
 */

/* Both do nothing if it is so already. A paused machine has synced its disk. Its connections stay open. */
int warden_process_pause(const WardenProcess *warden, Error *err);
/* A pause that the guest can delay for a few seconds, but not refuse. Its disk is then not synced. */
int warden_process_freeze(const WardenProcess *warden, Error *err);
/* The guest is told the time. */
int warden_process_continue(const WardenProcess *warden, Error *err);

/*
 * Writes the machine to @directory, which exists and is empty (see driver/saved.h). A machine that runs is
 * paused for no longer than need be, and its streams and connections carry on; one that is paused stays so.
 */
int warden_process_save(const WardenProcess *warden, const char *directory, unsigned flags, Error *err);
/* The same for the disk of a sandbox that has no warden. */
int warden_process_save_stopped(const Launch *launch, const char *directory, unsigned flags, Error *err);

/*
 * Gives a sandbox, even a paused one, the policy, trust, proxies, ledger, own port and limits of @launch, all
 * in force when this returns. It has no credentials until it is sent its grants again. Fails with -EINVAL for
 * a change that cannot be made to a machine that has started.
 */
int warden_process_configure(const WardenProcess *warden, const Launch *launch, Error *err);

/* Answers a petition. Fails with -ENOENT unless that is open. */
int warden_process_rule(const WardenProcess *warden, const Ruling *ruling, Error *err);

/* Measuring the memory and the disk can be slow, so they are 0 unless @sizes. */
int warden_process_usage(const WardenProcess *warden, bool sizes, Usage *ret, Error *err);

/* Adds the JSON of the policy that it enforces to @out, which must have room for POLICY_SIZE_LIMIT. */
int warden_process_policy(const WardenProcess *warden, Buffer *out, Error *err);

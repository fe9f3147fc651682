/* The records that cordond itself writes. Any thread may, under any lock. */
#pragma once

#include "audit/spool.h"
#include "core/core.h"

/* In place of a sandbox's id, in the default tenant: what concerns the server. Only operators may read it. */
#define TRAIL_HOST "host"

/*
 * Callers can change keys, secrets and quotas without end, so those of its records are in volumes, as a
 * roster is. These expire, and none can fill the spool that the emergency stop's release must be written to.
 */
bool trail_is_host_volume(const char *id);

/*
 * The same, in each tenant: every label that each sandbox has had, so that one is found without the rest. It
 * is how the id of each of that roster's volumes begins.
 */
#define TRAIL_ROSTER "labels"

char *trail_directory(const Core *core, const char *tenant);

/* Gives the id for @name, which is that of a sandbox that exists, or any id. */
int trail_identify(Core *core, const Caller *caller, const char *name, char **ret_id, Error *err);

/* Fails with -ENOENT if there are no records of the sandbox @id. On an API server, gather first. */
int trail_check_known(Core *core, const Caller *caller, const char *id, Error *err);

/* Adds @record to the trail of the sandbox @id, with the members of @details, which may be NULL. */
int trail_write(Core *core, const char *tenant, const char *id, AuditRecord record, const json_t *details,
                Error *err);
/* The same, where a failure can only be logged. */
void trail_note(Core *core, const char *tenant, const char *id, AuditRecord record, const json_t *details);

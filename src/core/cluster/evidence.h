/*
 * The audit log of a cluster (docs/cluster-audit.md). Each node keeps a journal of its own, and ships it with
 * its records to PostgreSQL. There the records of one sandbox make one spool, wherever they were written,
 * and API servers answer from that.
 */
#pragma once

#include "audit/merge.h"
#include "core/audit/journal.h"

/* On any node. On a single machine these do nothing. */

/* Names this home's chain. It comes before the collector starts, and the next after. */
int evidence_name_chain(Core *core, Error *err);
int evidence_start(Core *core, Error *err);
/* "" on a single machine. */
const char *evidence_chain(void);
/* The same, but "" too for a home that was a single machine's, so that its alerts go on from where they were.
 */
const char *evidence_alert_owner(void);

/* Returns once all that is in this node's spools now is in PostgreSQL. A sandbox's lock may be held. */
int evidence_flush(Core *core, Error *err);

/*
 * Records that this node may hold records of @sandbox, until it has gone and they are all shipped. So if the
 * node dies, their loss is known. @roster_line is NULL, or what the roster of labels is about to be given.
 */
int evidence_begin_stay(const Sandbox *sandbox, const char *roster_line, Error *err);

/* For the journal: a sandbox has gone and all of it is chained; and the server is about to end. */
void evidence_note_departure(void);
void evidence_close(Core *core);

/* The rest is for API servers. */

/*
 * Has the live nodes judge and ship what they have, and waits a few seconds at most. With an @id, only those
 * that may have records of that sandbox. @ret_ticket may be NULL.
 */
int evidence_gather(Core *core, const char *tenant, const char *id, uint64_t *ret_ticket, Error *err);

typedef struct LostStay {
    const char *sandbox, *node;
    const char *roster; /* whole lines */
} LostStay;

/* Visits the stays on nodes that have not shipped since @ticket. With no @id, of all the tenant's sandboxes.
 */
int evidence_each_lost(Core *core, const char *tenant, const char *id, uint64_t ticket,
                       int (*visit)(void *context, const LostStay *stay, Error *err), void *context,
                       Error *err);

/* The shared spools of one tenant, as a Merge reads them. */
typedef struct SharedSpools {
    Core *core;
    const char *tenant;
} SharedSpools;

MergeShelf evidence_shelf(SharedSpools *spools);

/* Adds the spool @series, which is TRAIL_ROSTER or TRAIL_HOST, and each of its volumes. */
int evidence_list_volumes(Core *core, const char *tenant, const char *series, TextList *ids, Error *err);

/*
 * Visits the spools that have a record from @since_ms on, and have changed since *@cursor, which begins as 0
 * and is moved on. Some that have not changed may be among them.
 */
int evidence_each_spool(const SharedSpools *spools, uint64_t since_ms, uint64_t *cursor,
                        int (*visit)(void *context, const char *id, SpoolMeasure measure), void *context,
                        Error *err);

/* Fails with -ENOENT if the sandbox has no records. */
int evidence_check_known(Core *core, const char *tenant, const char *id, Error *err);
/* Visits a spool's bytes from *@offset to its end, unchecked, and moves that on. */
int evidence_read_bytes(Core *core, const char *tenant, const char *id, uint64_t *offset,
                        int (*visit)(void *context, Reader bytes, Error *err), void *context, Error *err);
/* As journal_read(). */
int evidence_read(Core *core, const char *tenant, const char *id,
                  int (*visit)(void *context, Reader record, Error *err), void *context, JournalProof *ret,
                  Error *err);

/* Adds the text with the SHA-256 @hex, unchecked. Fails with -ENOENT. */
int evidence_read_policy(const Core *core, const char *tenant, const char *hex, Buffer *text, Error *err);
/* As core_read_last_policy() and core_find_latest(). */
int evidence_read_last_policy(Core *core, const char *tenant, const char *id, Buffer *ret, Error *err);
int evidence_find_latest(Core *core, const char *tenant, char **ret_id, Error *err);

/* Gives the state that its worker last published, or "deleted". @ret_has_machine may be NULL. */
int evidence_state_of(Core *core, const char *tenant, const char *id, char **ret, bool *ret_has_machine,
                      Error *err);

/* Gives an array of {chain, node, role}, for the live nodes. */
int evidence_list_chains(Core *core, json_t **ret, Error *err);

#define EVIDENCE_HEADS_LIMIT ((size_t)512 << 10)

/* Checks every chain and spool. @heads is "", or the member of that name in an earlier result. */
int evidence_verify(Core *core, Trust trust, const char *heads, json_t **ret, Error *err);

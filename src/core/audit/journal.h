/* The home's audit journal, and the thread that collects the spools into it (docs/audit-chain.md). */
#pragma once

#include "audit/inquest.h"
#include "base/text.h"
#include "core/core.h"

typedef struct JournalExtent {
    const char *tenant, *sandbox; /* the sandbox may be TRAIL_HOST, or be gone by now */
    uint64_t seq, offset;
    Reader records; /* whole lines */
} JournalExtent;

/*
 * @visit is called for each new extent once it is signed, in order, on the collector's thread. It must not
 * block, take a sandbox's lock or call journal_flush(); it may call trail_write(). To be shown what was
 * written while there was no server, subscribe in core_open(), between journal_open() and journal_start().
 */
void journal_subscribe(Core *core, void (*visit)(void *context, const JournalExtent *extent), void *context);

/*
 * Returns once all that is in the spools now is chained, signed and shown to subscribers. What they wrote in
 * answer is in the spools then, but it takes another call to chain it.
 */
int journal_flush(Core *core, Error *err);

/* The latest checkpoint, which has the public key. Flush first. Its @seq is 0 if the journal is empty. */
int journal_head(Core *core, ChainEntry *ret, Error *err);
/* When a server last found the journal cut or rewritten, or 0. Flush first. */
uint64_t journal_last_break_ms(Core *core);
/* chain_sign() with the home's audit key. */
int journal_sign(Core *core, const char *purpose, Reader message, ChainKey *ret_key,
                 ChainSignature *ret_signature, Error *err);

typedef struct JournalProof {
    uint64_t length, records; /* of the spool, as far as it is chained */
    ChainHash digest;
    uint64_t seq; /* of the entry that says so */
} JournalProof;

/*
 * Calls @visit on each chained record of a sandbox, without its newline, until that fails. Flush first. What
 * it was shown is to be believed only if this returns 0. Fails with -EBADMSG if the records are not those
 * that were chained, or are missing; and with -ENOENT if the journal has none, as after they were pruned.
 */
int journal_read(Core *core, const char *tenant, const char *id,
                 int (*visit)(void *context, Reader record, Error *err), void *context, JournalProof *ret,
                 Error *err);

/*
 * Calls @visit on each signed extent after the entry @after, in order, until that fails. Those that were
 * pruned, or are no longer what was chained, are left out. It is cheap near the head. One whose records
 * are not @wanted is visited with none, and so need not be hashed.
 */
int journal_replay(Core *core, uint64_t after, bool (*wanted)(Reader records),
                   int (*visit)(void *context, const JournalExtent *extent, Error *err), void *context,
                   Error *err);
/* The same for entries of every kind, as they are in the files. */
int journal_each_entry(Core *core, uint64_t after,
                       int (*visit)(void *context, const ChainEntry *entry, Error *err), void *context,
                       Error *err);
/* Gives the bytes that are where an extent says, unchecked. Fails with -ENOENT if its spool has gone. */
int journal_read_extent(Core *core, const ChainEntry *entry, Buffer *ret, Error *err);

/* Flushes, and checks the whole log against @trust and the head that the home has kept. */
int journal_verify(Core *core, Trust trust, json_t **ret, Error *err);

/* Whether the spool @id is a volume of a roster of labels. */
bool journal_is_roster(const char *id);
/* Returns the id of the volume to write to now. @series is TRAIL_ROSTER or TRAIL_HOST. */
char *journal_current_volume(Core *core, const char *series);
/* Adds the volumes that the journal knows, whether or not their files are there. Flush first. */
void journal_list_rosters(Core *core, const char *tenant, TextList *ids);

/* The rest is for the core and the server. */

void journal_open(Core *core);
int journal_start(Core *core, Error *err);
/* Signs a last checkpoint, and ends the collector. */
void journal_close(Core *core);

/* Says that a spool is about to be written, or that its sandbox has gone. No other spool's growth is chained.
 */
void journal_expect(Core *core, const char *tenant, const char *id);
/* Has the spool of a sandbox that nobody was ever given pruned. */
void journal_discard(Core *core, const char *tenant, const char *id);

/*
 * Sets how long the records of deleted sandboxes are kept, and the size of the log; 0 keeps what the home
 * has. Nothing is pruned until this has been called, once.
 */
int journal_set_retention(Core *core, uint64_t keep_ms, uint64_t size, Error *err);
uint64_t journal_keep_ms(Core *core);

/* Returns an eventfd that is written after each checkpoint, until it is given back. */
int journal_watch(Core *core, Error *err);
void journal_unwatch(Core *core, int watch);
/* On an API server they are also written when any node has shipped. */
void journal_wake_watches(Core *core);
/* Wakes the watches for the last time, so that a server that is leaving need not wait for its followers. */
void journal_dismiss_watches(Core *core);
bool journal_is_dismissed(Core *core);

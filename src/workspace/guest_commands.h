/*
 * The guest's half, on stdin and stdout (see stream.h). Each direction opens with a greeting.
 *
 *   receive [--sync]    host: the Scope; a list of entries, each file followed by its content.
 *   changes [INCLUDE]   guest: a list of what differs from the guest's own record.
 *                       host: a list of the files that it wants.
 *                       guest: for each, an entry and its content, or an absent entry.
 *                       host: a list of the changes that are settled, which the guest records.
 *   changed             exits 1 if that first list would have anything in it.
 *   changes-within COUNT PATH... [INCLUDE]   the same as changes, for those paths.
 *   put                 host: a PutHeader; a list of entries, each file followed by its content.
 *                       guest: a Verdict for each, as bare bytes.
 *   agrees SUMMARY      exits 1 unless that is the summary of its record; see agreement.h.
 *   agree               host: its baseline's files. guest: a bare byte for each, 0 if it is to be forgotten.
 *   watch               see watch_report.h.
 *   owner               prints the sandbox's user as UID:GID, if the workspace is empty.
 *   adopt               host: the Scope; a list of what a layer has put in the workspace already.
 *                       Empties the workspace and exits 1 if that is another user's.
 */
#pragma once

#include <sys/types.h>

typedef struct GuestSetting {
    const char *workspace, *state; /* directories; the record is kept in the second */
    int input, output;
    uid_t uid;
    gid_t gid;
    int upper_layer; /* of the overlay that the root is, or -1; see guest_upper.h */
} GuestSetting;

/* argv[0] is one of the commands above. Returns the exit status, which is 2 after a failure. */
int guest_command_run(const GuestSetting *setting, int argc, char **argv);

/*
 * Messages between cordond, a warden and its gateway, over SOCK_SEQPACKET: a type, a payload and at most one
 * descriptor. A payload too large for a packet travels in a sealed memory file, unseen by either caller.
 */
#pragma once

#include "base/buffer.h"
#include "base/loop.h"

#define MESSAGE_PACKET_LIMIT ((size_t)32 << 10)
#define MESSAGE_LIMIT ((size_t)32 << 20)

/*
 * A change to any of these raises HOST_PROTOCOL_VERSION. Three are said to or by a program of another
 * version, and so never change: MESSAGE_STOP, MESSAGE_FAILED, and the protocol's name at the start of
 * MESSAGE_LAUNCH.
 */
typedef enum MessageType {
    /* From cordond to a warden */
    MESSAGE_LAUNCH = 1, /* a Launch (warden/launch.h); with the memory to start on, if there is any */
    MESSAGE_STOP = 2,   /* one byte: whether to delete the disk too */
    MESSAGE_CUT = 14,   /* from now on the policy allows nothing */

    /* Questions (question.h) from cordond to a warden, which deals with them one at a time */
    MESSAGE_PAUSE = 22,
    MESSAGE_CONTINUE = 23,
    MESSAGE_SAVE = 24,      /* a byte of SaveFlag, and the directory */
    MESSAGE_CONFIGURE = 25, /* a Launch */
    MESSAGE_USAGE = 26,     /* one byte: whether to measure sizes. The answer is a Usage */
    MESSAGE_IN_FORCE = 50,  /* the answer is the JSON of the policy that the gateway has */
    MESSAGE_FREEZE = 60,    /* a pause that the guest cannot refuse */

    /* A question that a warden answers at once: a Ruling (petition.h) */
    MESSAGE_RULING = 34,

    /* From cordond, through the warden, to the gateway */
    MESSAGE_AUTHORITY = 3, /* two fields: the intermediate and its key */
    MESSAGE_STREAM = 4,    /* a request record; with the client's socket */
    MESSAGE_GRANTS = 15,   /* Grants */

    /* From a warden to its gateway */
    MESSAGE_POLICY = 5,   /* JSON */
    MESSAGE_TRUST = 6,    /* with the file of upstream roots */
    MESSAGE_NAMES = 27,   /* with the file of synthetic addresses */
    MESSAGE_LEDGER = 28,  /* with the file of upload counts */
    MESSAGE_LISTENER = 7, /* one byte, a ListenerKind; with the socket */
    MESSAGE_CHANNEL = 8,  /* with the channel; or in a hold, with one to replace it */
    MESSAGE_RELEASE = 29, /* ends a hold, if there is one, and tells the guest the time */
    MESSAGE_DIALLED = 9,  /* a DialResult; with the socket if it connected */
    MESSAGE_CALLER = 21,  /* a BinarySet, for the oldest question */
    MESSAGE_OUTCOME = 35, /* a PetitionOutcome */
    MESSAGE_SEVER = 61,   /* one byte: whether a quarantine begins, or ends */

    /* Questions from a warden to its gateway. An answer also shows that all before it has taken effect */
    MESSAGE_SETUP = 30, /* the setup record */
    MESSAGE_HOLD = 31,
    MESSAGE_COUNT = 32, /* the answer is four 64-bit numbers: clients, connections, bytes out and bytes in */

    /* From a gateway to its warden */
    MESSAGE_DIAL = 12, /* a DialRequest */
    MESSAGE_SYNC = 13, /* the spool has records that are not yet on disk */
    MESSAGE_WHO = 20,  /* a CallerQuestion */
    MESSAGE_PETITION = 36,
    MESSAGE_ATTENDANCE = 37,

    /* From either of them */
    MESSAGE_READY = 10,
    MESSAGE_FAILED = 11, /* text; from a warden, perhaps then a NUL and a byte with the errno */
    MESSAGE_ANSWER = 33, /* see question.h */
} MessageType;

typedef struct Message {
    MessageType type;
    Buffer payload;
    int fd; /* -1 if none came */
} Message;

#define MESSAGE_EMPTY ((Message){.fd = -1})

void message_done(Message *message);

/* @fd may be -1, and stays the caller's. */
int message_send(int socket, MessageType type, Reader payload, int fd);
/* Fails with -EPIPE when the peer has gone, and -EBADMSG for a payload past @limit. */
int message_receive(int socket, size_t limit, Message *ret);

/* The same on an event loop, where sending never blocks. */
typedef struct Mailbox Mailbox;

typedef struct MailboxHooks {
    /* May take the message's descriptor, but not free the mailbox. An error ends it. */
    int (*receive)(void *context, Message *message);
    /* Nothing more will come or go. May free the mailbox. */
    void (*ended)(void *context, int error);
    void *context;
} MailboxHooks;

/* Takes @socket, even when it fails. */
int mailbox_new(Loop *loop, int socket, size_t limit, const MailboxHooks *hooks, Mailbox **ret);
void mailbox_free(Mailbox *mailbox);

/* Takes @fd. If the peer is gone or too far behind, the mailbox ends soon after. */
void mailbox_send(Mailbox *mailbox, MessageType type, Reader payload, int fd);

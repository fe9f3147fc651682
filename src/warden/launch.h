/* Everything that a warden is told about its sandbox, and how cordond starts one. */
#pragma once

#include "driver/driver.h"
#include "warden/dialer.h"

/*
 * In the sandbox's directory, for a cordond that has restarted. It is bound as host_protocol and then
 * renamed. So the address of the peer gives its version to whoever connects, even if it is too busy or ill to
 * answer.
 */
#define WARDEN_SOCKET "warden.sock"
/* In the sandbox's directory: which name each synthetic address stands for. It is saved with the disk. */
#define NAMES_FILE "names"
/* The warden's descriptor of its connection to cordond. */
#define WARDEN_SERVER_FD 3

/* No string is NULL; those that do not apply are empty. */
typedef struct Launch {
    const char *driver;
    MachineSpec machine; /* without its descriptors, host ports and ids, which are the warden's to fill in */
    const char *policy;  /* JSON */
    const char *spool;   /* the path of the audit spool */
    const char *trust;   /* the path of the roots that upstream servers are verified against */
    ProxySettings proxies;
    const char *root_pem, *root_hash_name;
    const char *ledger;      /* the path of the file in which a sandbox and its forks count their uploads */
    const char *lease;       /* the path of the lease on egress (lease_file.h), which need not exist */
    const char *node_ports;  /* in a cluster, the path of its NODE_PORTS_FILE */
    uint16_t own_port;       /* cordond's TCP listener, or 0 */
    uint16_t dashboard_port; /* its other one, or 0 */
} Launch;

/* Takes NULL strings as empty. */
int launch_encode(const Launch *launch, Buffer *out);
/* The strings point into the reader's bytes. */
int launch_decode(Reader reader, Launch *ret, Error *err);

typedef enum SaveFlag {
    SAVE_DISK = 1,
    SAVE_MEMORY = 2,  /* only for a VM */
    SAVE_DURABLY = 4, /* also syncs the sandbox's own disk, if that is not among what is saved */
} SaveFlag;

/* None of it is the guest's word, and asking does not wake the guest. Counts start with the warden. */
typedef struct Usage {
    bool paused;
    uint64_t cpu_ms;
    uint64_t memory, disk; /* that it takes of the host, without what it shares */
    uint64_t clients;      /* streams that are open to commands, files or ports */
    uint64_t connections, bytes_out, bytes_in;
} Usage;

void usage_encode(const Usage *usage, Buffer *out);
int usage_decode(Reader reader, Usage *ret);

/* A warden's first word to the cordond that started it: MESSAGE_READY, or MESSAGE_FAILED if @r is negative.
 */
int launch_report(int r, const Error *err);

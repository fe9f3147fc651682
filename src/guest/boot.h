/* Bringing a VM up, and back in step with the world after a restore. */
#pragma once

#include "channel/request.h"
#include "jail/network.h"

/* Loads modules, mounts the disks, switches to them and makes the network. Returns the channel. */
int boot_machine(Listeners *listeners, Error *err);

/* Whether that is a vsock connection. Otherwise it is a serial port. */
bool boot_uses_vsock(void);

/* For a child that is root. Opens the upper layer of the root's overlay, which is otherwise out of reach. */
int boot_open_upper_layer(void);

/* Tells the driver that the machine may be snapshotted. It is the only byte that is ever outside a frame. */
int boot_announce(int channel, Error *err);

int boot_set_clock(uint64_t time_ns, Error *err);
/* Sets the clock and reseeds the kernel's generator, both of which every clone of a snapshot shares. */
int boot_resume(const Setup *setup, Error *err);

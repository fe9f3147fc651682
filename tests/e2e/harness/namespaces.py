"""The system calls behind the test network.

A network namespace and ambient capabilities both belong to a thread, so one process can work on
both sides of the network, and lend its privileges to only those children that need them.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_CLONE_NEWNS = 0x00020000
_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_PRIVATE = 0x40000
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_RAISE = 2
_PR_CAP_AMBIENT_LOWER = 3
_CAP_NET_ADMIN = 12
_CAPABILITY_VERSION_3 = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


class IsolationError(Exception):
    """This machine does not let the caller make namespaces."""


def _call(name: str, *arguments: object) -> None:
    if getattr(_libc, name)(*arguments) < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")


def _become_owner_of_user_namespace() -> None:
    """Keeps the caller's ids, so that programs started later are an ordinary user's still."""
    uid, gid = os.geteuid(), os.getegid()
    _call("unshare", _CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")

    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    sets = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable, low words first
    _call("capget", header, sets)
    sets[2] |= 1 << _CAP_NET_ADMIN
    _call("capset", header, sets)


def isolate() -> None:
    """Moves the process, which must have one thread, into new network and mount namespaces for good."""
    try:
        if os.geteuid() != 0:
            _become_owner_of_user_namespace()
        _call("unshare", _CLONE_NEWNET | _CLONE_NEWNS)
        _call("mount", None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None)
    except OSError as error:
        raise IsolationError(
            f"cannot make the test network ({error}); it needs root or unprivileged user namespaces"
        ) from error


def bind_mount(source: Path, target: Path) -> None:
    _call("mount", bytes(source), bytes(target), None, ctypes.c_ulong(_MS_BIND), None)


def hide_from_thread(directory: Path) -> None:
    """From now on this thread, and what it starts, sees the directory as empty. Call isolate() first."""
    _call("unshare", _CLONE_NEWNS)
    _call("mount", b"none", bytes(directory), b"tmpfs", ctypes.c_ulong(0), None)


def _open_current_network() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def new_network() -> int:
    """Returns a descriptor for a new network namespace, without staying in it."""
    before = _open_current_network()
    try:
        _call("unshare", _CLONE_NEWNET)
        return _open_current_network()
    finally:
        _call("setns", before, _CLONE_NEWNET)
        os.close(before)


@contextmanager
def inside(network: int) -> Iterator[None]:
    """Sockets and processes that this thread makes meanwhile belong to that network namespace."""
    before = _open_current_network()
    try:
        _call("setns", network, _CLONE_NEWNET)
        yield
    finally:
        _call("setns", before, _CLONE_NEWNET)
        os.close(before)


@contextmanager
def network_administrator() -> Iterator[None]:
    """Programs that this thread starts meanwhile may configure the network, even without root."""
    if os.geteuid() == 0:
        yield
        return

    def ambient(operation: int) -> None:
        _call("prctl", _PR_CAP_AMBIENT, *map(ctypes.c_ulong, (operation, _CAP_NET_ADMIN, 0, 0)))

    ambient(_PR_CAP_AMBIENT_RAISE)
    try:
        yield
    finally:
        ambient(_PR_CAP_AMBIENT_LOWER)

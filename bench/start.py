"""The time to run `true` in a new sandbox: Cordon's, and other programs'."""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bare_qemu import BareQemu
from harness import Cordon, Network, execute
from harness.downloads import NODE_RUNTIME, SANDBOX_RUNTIME
from harness.drivers import FIRECRACKER
from harness.namespaces import hide_from_thread
from harness.paths import SYSTEM_PATH
from machine import vm_drivers
from measure import BWRAP, beside, in_turns, scaled, time_command
from results import Figure, Rows

PATIENCE = 120
REASON_LIMIT = 120
IS_ROOT = os.geteuid() == 0


class CannotRun(Exception):
    pass


@dataclass(frozen=True)
class Peer:
    """`details` follow its name. `words` run `true`."""

    details: str
    words: list[str]


def with_firecracker(cordon: Cordon) -> Cordon:
    return cordon.with_env(CORDON_FIRECRACKER=os.path.abspath(FIRECRACKER)) if FIRECRACKER else cordon


def run_true(cordon: Cordon, driver: str) -> Callable[[], float]:
    return partial(time_command, cordon.command("run", "--driver", driver, "--", "true"), cordon.env)


def start_vm(network: Network) -> Rows:
    with Cordon(network) as usual:
        cordon, drivers = with_firecracker(usual), vm_drivers()
        bare = BareQemu(cordon, network.new_directory("bare"))
        contenders = [bare.run_true, *(run_true(cordon, driver) for driver in drivers)]
        theirs, *ours = in_turns(contenders, scaled(20), 1, 0.2)
    for driver, sample in zip(drivers, ours, strict=True):
        yield beside(
            f"`{driver}`", "A bare QEMU restore", [sample, theirs], 1.4 if driver == "qemu" else None
        )


def start_container(network: Network) -> Rows:
    with Cordon(network) as cordon:
        contenders: list[Callable[[], float]] = [
            run_true(cordon, "container"),
            partial(time_command, BWRAP, cordon.env),
        ]
        yield beside("`container`", "`bwrap`", in_turns(contenders, scaled(100), 1, 0.1), 3)
        yield beside("With no pause between", "`bwrap`", in_turns(contenders, scaled(10), scaled(20), 0.3), 3)


def version_of(program: str) -> str:
    if not shutil.which(program, path=SYSTEM_PATH):
        raise CannotRun(f"`{program}` is not installed")
    found = re.search(r"\d+\.\d[\w.~]*", execute(program, "--version").out)
    return found[0] if found else ""


def make_bundle(directory: Path) -> Path:
    """An OCI bundle with the walls that `bwrap` is given: the host's programs, read-only, and no network."""
    root = directory / "root"
    for name in ("proc", "dev", "usr"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    linux: dict[str, list[dict[str, object]]] = {
        "namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")]
    }
    if not IS_ROOT:
        linux["namespaces"].append({"type": "user"})
        for key, own in (("uidMappings", os.geteuid()), ("gidMappings", os.getegid())):
            linux[key] = [{"containerID": 0, "hostID": own, "size": 1}]
    process = {"args": ["/usr/bin/true"], "cwd": "/", "user": {"uid": 0, "gid": 0}, "noNewPrivileges": True}
    mounts = [
        {"destination": "/proc", "type": "proc", "source": "proc"},
        {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
        {"destination": "/usr", "type": "bind", "source": "/usr", "options": ["rbind", "ro"]},
    ]
    config = {"ociVersion": "1.0.0", "root": {"path": "root", "readonly": True}}
    (directory / "config.json").write_text(
        json.dumps({**config, "process": process, "mounts": mounts, "linux": linux})
    )
    return directory


def oci_run(program: str, directory: Path, *options: str) -> list[str]:
    bundle = str(make_bundle(directory))
    return [program, f"--root={directory}/state", *options, "run", "--bundle", bundle, directory.name]


def bubblewrap(_: Path) -> Peer:
    return Peer(version_of("bwrap"), BWRAP)


def crun(directory: Path) -> Peer:
    return Peer(version_of("crun"), oci_run("crun", directory, "--cgroup-manager=disabled"))


def gvisor(directory: Path) -> Peer:
    version, flags = version_of("runsc"), execute("runsc", "flags")
    platform = "systrap" if "systrap" in flags.out + flags.err else "ptrace"
    options = [f"--platform={platform}", "--network=none", "--ignore-cgroups", f"--rootless={not IS_ROOT}"]
    return Peer(f"{version}, {platform}", oci_run("runsc", directory, *options))


def sandbox_runtime(_: Path) -> Peer:
    package = SANDBOX_RUNTIME / "node_modules/@anthropic-ai/sandbox-runtime"
    if not package.exists():
        raise CannotRun("it was not downloaded, which needs `micromamba`")
    version = json.loads((package / "package.json").read_text())["version"]
    return Peer(version, [str(NODE_RUNTIME / "bin/node"), str(package / "dist/cli.js"), "true"])


PEERS = {"bubblewrap": bubblewrap, "crun": crun, "gVisor": gvisor, "sandbox-runtime": sandbox_runtime}


def try_peer(peer: Peer, env: dict[str, str]) -> None:
    try:
        tried = execute(*peer.words, env=env, timeout=PATIENCE)
    except TimeoutError:
        raise CannotRun(f"it had not ended after {PATIENCE} s") from None
    if tried.returncode != 0:
        print(repr(tried), file=sys.stderr)
        said = tried.err.strip().rpartition("\n")[2][:REASON_LIMIT]
        # This machine's paths have no place on the page.
        raise CannotRun(f'it says "{said}"' if said and "/" not in said else f"status {tried.returncode}")


def thread_without_cgroups() -> Executor:
    """No peer is given a cgroup, but crun looks at them anyway, and cannot use a mix of both versions."""
    return ThreadPoolExecutor(1, initializer=hide_from_thread, initargs=(Path("/sys/fs/cgroup"),))


def time_on(thread: Executor, peer: Peer, env: dict[str, str]) -> float:
    return thread.submit(time_command, peer.words, env).result()


def start_peers(network: Network) -> Rows:
    # sandbox-runtime searches its working directory, and reads settings from HOME.
    with Cordon(network) as usual, chdir(network.new_directory("empty")), thread_without_cgroups() as thread:
        cordon = with_firecracker(usual)
        contenders = {f"Cordon, `{name}`": run_true(cordon, name) for name in ("container", *vm_drivers())}
        absent: dict[str, str] = {}
        for name, prepare in PEERS.items():
            env = {"PATH": SYSTEM_PATH} | {
                key: str(network.new_directory("own")) for key in ("HOME", "TMPDIR")
            }
            try:
                peer = prepare(network.new_directory("peer"))
                thread.submit(try_peer, peer, env).result()
                contenders[f"{name} {peer.details}"] = partial(time_on, thread, peer, env)
            except CannotRun as error:
                absent[name] = f"Cannot run here: {error}"
        samples = in_turns(list(contenders.values()), scaled(40), 1, 0.15)
    for name, sample in sorted(zip(contenders, samples, strict=True), key=lambda pair: pair[1].median):
        yield {
            "Sandbox": name,
            "Time": Figure(sample.median, "s"),
            "Times Cordon's container": Figure(sample.median / samples[0].median),
            "CPU": Figure(sample.cpu, "s"),
        }
    for name, reason in absent.items():
        yield {"Sandbox": name, "Time": reason}


START = {"start-peers": start_peers, "start-vm": start_vm, "start-container": start_container}

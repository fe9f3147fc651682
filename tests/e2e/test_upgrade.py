"""Programs of two releases that meet (docs/compatibility.md).

The other release is a copy of this one's programs, with the bytes of a version changed.
"""

import json
import re
import shutil

import pytest
from harness import BUILD, VM
from harness.api import Api, Served
from harness.cluster import Cluster
from harness.processes import wait_until
from harness.sandbox import Sandbox

PROTOCOL = (rb"protocol-\d(\.\d+\.\d+\0)", rb"protocol-0\1")
PEER_PROTOCOL = (rb"cordon-peer-\d", b"cordon-peer-0")
ANSWERS_VERSION = (rb"Cordon-Version: \d", b"Cordon-Version: X")
REPLACED = "another version of Cordon was installed while its server ran"
HELPERS = ("cordon-warden", "cordon-gateway", "cordon-guest", "cordon-proxy", "cordon-image")
PROGRAMS = ("cordon", "cordond", *HELPERS)


def install(directory, names=PROGRAMS, change=None):
    """Puts new files in the place of the old, as a package manager does."""
    for name in names:
        content = (BUILD / name).read_bytes()
        (directory / name).unlink(missing_ok=True)
        (directory / name).write_bytes(re.sub(change[0], change[1], content) if change else content)
        (directory / name).chmod(0o755)


@pytest.fixture
def programs(network):
    directory = network.new_directory("programs")
    directory.chmod(0o755)
    install(directory)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture
def installed(programs, fresh_cordon):
    fresh_cordon.program = programs / "cordon"
    return fresh_cordon


@pytest.mark.parametrize("driver", ["container", pytest.param(VM, marks=pytest.mark.slow)])
def test_a_warden_of_another_protocol_is_stopped_with_its_files(installed, programs, driver):
    def pooled():
        return set(installed.sandboxes()) - {box.id}

    def await_pool():
        wait_until(lambda: Api(installed)("GET", "/v1/pools").json["pools"][0]["ready"] == 1, "the pool")

    with Sandbox.create(installed, "--driver", driver) as box:
        Api(installed)("PUT", "/v1/pools", {"driver": driver, "size": 1}).check()
        await_pool()
        waiting, wardens = pooled(), installed.processes("cordon-warden")
        assert len(wardens) == 2

        install(programs)
        installed.server().stop()
        box.sh("echo not synced > ~/note").check()
        assert all(warden.alive for warden in wardens)

        install(programs, change=PROTOCOL)
        installed.server().stop()
        assert box.inspect()["state"] == "stopped"
        assert not any(warden.alive for warden in wardens)
        assert f"{box.id} was started by another version of Cordon" in installed.log()
        *_, upgrade, stop = (json.loads(line) for line in box("audit", "--json").check().out.splitlines())
        assert (upgrade["action"], stop["action"], stop.get("error")) == ("upgrade", "stop", None)
        box("resume").check()
        assert box.sh("cat ~/note").check().out == "not synced\n"
        await_pool()
        assert not pooled() & waiting
        Api(installed)("PUT", "/v1/pools", {"driver": driver, "size": 0}).check()


def test_a_quarantine_outlasts_a_warden_of_another_protocol(installed, programs):
    with Sandbox.create(installed, "--driver", "container") as box:
        box.sh("echo kept > ~/note").check()
        box("quarantine").check()
        (warden,) = box.processes("cordon-warden")
        install(programs, change=PROTOCOL)
        installed.server().stop()
        assert "quarantine" in box("resume").err
        assert not warden.alive
        box("release").check()
        box("resume").check()
        assert box.sh("cat ~/note").check().out == "kept\n"


def test_helpers_of_another_protocol_refuse_a_server_that_still_runs(installed, programs):
    with Sandbox.create(installed, "--driver", "container") as box:
        box.sh("echo kept > ~/note").check()
        install(programs, ["cordon-proxy", "cordon-image"], PROTOCOL)
        assert REPLACED in Api(installed)("GET", f"{box.path}/ports/8000/").message
        assert REPLACED in Api(installed)("PUT", "/v1/images/new", bytes(1024)).message

        box("stop").check()
        for name in ("cordon-gateway", "cordon-warden"):
            install(programs, [name], PROTOCOL)
            assert REPLACED in box("resume").check(125).err
            assert box.inspect()["state"] == "stopped"
            install(programs, [name])

        install(programs, change=PROTOCOL)
        installed.server().stop()
        box("resume").check()
        assert box.sh("cat ~/note").check().out == "kept\n"


def test_the_cli_names_a_server_of_another_version(installed, programs):
    assert installed("ls").check().err == ""
    installed.server().stop()
    install(programs, ["cordond"], ANSWERS_VERSION)
    (line,) = installed("ls").check().err.splitlines()
    assert "the server is X." in line
    assert "cordond.pid" in line

    with Served(installed) as served:
        remote = served.client(served.key())
        assert remote("ls").check().err == ""
        assert "the server is X." in remote("inspect", "absent").err


@pytest.mark.slow
def test_a_worker_declines_an_api_server_of_another_protocol(network, programs):
    install(programs, change=PEER_PROTOCOL)
    with Cluster(network, apis=1, workers=1) as cluster:
        later = cluster.add("api", start=False)
        later.cordon.program = programs / "cordon"
        later.start()
        with Sandbox.create(cluster.apis[0].client()) as box:
            for _ in range(2):
                assert "different versions of Cordon" in later.client()("exec", box.id, "--", "true").err
            box.sh("true").check()


@pytest.mark.slow
def test_a_vm_program_that_hangs_is_given_up(fresh_cordon):
    program = fresh_cordon.directory / "qemu-system-x86_64"
    program.write_text("#!/bin/sh\nexec sleep 600\n")
    program.chmod(0o755)
    path = f"{program.parent}:{fresh_cordon.env['PATH']}"
    assert "--version did not end" in fresh_cordon("doctor", "--json", env={"PATH": path}, timeout=200).out

"""Homes that earlier versions wrote must open, and what a later one wrote must be refused by name.

When a test of an old home fails, mend Cordon. The archives in homes/ are never made again.
"""

import json
import shutil
import sqlite3
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
from harness import BUILD, VM, Origin, execute, old_home, reply
from harness.api import Api, Served
from harness.old_home import HOME, ORIGIN, PLACE, SECRET
from harness.sandbox import Sandbox

ARCHIVES = sorted(old_home.ARCHIVES.glob("*.tar.xz"))


@contextmanager
def unpacked(network, archive):
    with old_home.in_place(network) as cordon:
        execute(*old_home.TAR, "--extract", "--file", archive, "-C", PLACE).check()
        yield cordon, SimpleNamespace(**json.loads((PLACE / "facts.json").read_text()))


def read(box, path):
    copy = box.cordon.new_file()
    box.cordon("cp", f"{box.id}:{path}", copy).check()
    return copy.read_text()


def test_there_is_a_home_of_this_version_or_an_earlier(cordon):
    def numbers(version):
        return [int(part) for part in version.split(".")]

    version = numbers(cordon("--version").check().out.split()[1])
    assert any(numbers(archive.name.removesuffix(".tar.xz")) <= version for archive in ARCHIVES)


@pytest.mark.needs_root
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name)
def test_an_old_home_opens_and_all_of_it_works(network, archive):
    with unpacked(network, archive) as (cordon, facts):
        authority = (HOME / "authority.pem").read_bytes()
        with Served(cordon) as served:
            assert served.api(facts.api_key)("GET", "/v1/sandboxes").check().json["sandboxes"] == []
            assert '"sandboxes":7' in cordon("quota", "ls", "--json").check().out.replace(" ", "")

            with Sandbox(cordon, "kept") as kept:
                assert kept.inspect()["state"] == "stopped"
                kept("resume").check()
                assert read(kept, "/tmp/note") == "from the sandbox\n"
                assert ORIGIN.encode() in Api(cordon)("GET", f"{kept.path}/policy").check().body
                kept("rollback", facts.snapshot).check()
                assert read(kept, "/tmp/note") == "from the snapshot\n"

            with Sandbox.create(cordon, "--template", "tiny", "--volume", "data:/data") as box:
                assert read(box, "/etc/note") == "from the template\n"
                assert read(box, "/data/note") == "from the volume\n"

            credential = {"env": "TOKEN", "host": ORIGIN, "secret": "token"}
            policy = {"version": 1, "network": {"allow": [ORIGIN]}, "credentials": [credential]}
            # The home's authority still signs, but the test must not depend on today's date.
            script = f'curl -sS --insecure -H "Authorization: Bearer $TOKEN" https://{ORIGIN}/'
            with Origin(network, reply(), ORIGIN, tls=True) as origin:
                cordon.sh(script, "--policy", cordon.new_file(json.dumps(policy))).check()
                assert SECRET.encode() in origin.received()
            assert (HOME / "authority.pem").read_bytes() == authority

            assert old_home.run_agent(cordon, network, "cat ~/.tiny/note") == "from the agent\n"

            labelled = cordon("audit", "--json", "--label", "run=old").check().out.splitlines()
            assert {json.loads(line)["sandbox"] for line in labelled} == {facts.deleted}
            cordon("audit", "report", facts.deleted, "--expect", "no-network").check()
            assert '"action":"key_create"' in cordon("audit", "--server", "--json").check().out
            assert cordon("audit", "key").check().out.strip() == facts.audit_key
            cordon("audit", "verify").check()
        assert "damaged" not in cordon.log()


def in_store(statement):
    def change():
        with closing(sqlite3.connect(HOME / "store.db")) as store, store:
            store.execute(statement)

    return change


def in_document(kind):
    return in_store(
        f"UPDATE documents SET document = json_set(document, '$.version', 99) WHERE kind = '{kind}'"
    )


def in_files(pattern, old, new):
    def change():
        for path in HOME.glob(pattern):
            content = path.read_bytes()
            assert old in content
            path.write_bytes(content.replace(old, new, 1))

    return change


LATER = {
    "store": (in_store("PRAGMA user_version = 99"), "ls"),
    "sandbox": (in_store("UPDATE sandboxes SET record = json_set(record, '$.version', 99)"), "resume {kept}"),
    "snapshot": (in_document("snapshot"), "create --template {snapshot}"),
    "template": (in_document("template"), "create --template tiny"),
    "volume": (in_document("volume"), "create --template tiny --volume data:/data"),
    "quota": (in_document("quota"), "quota set acme --cpus 1"),
    "retention": (in_document("audit"), "ls"),
    "authority": (in_files("authority.pem", b"authority 1", b"authority 2"), "ls"),
    "secrets.key": (in_files("secrets.key", b"key 1", b"key 2"), "secret set another"),
    "secret": (
        in_store("UPDATE secrets SET sealed = CAST(x'02' || substr(sealed, 2) AS BLOB)"),
        "resume kept",
    ),
    "given": (in_files("sandboxes/*/given-*", b"\1", b"\2"), "resume kept"),
}


@pytest.mark.slow
@pytest.mark.needs_root
@pytest.mark.parametrize("what", LATER)
def test_a_later_format_is_refused(network, what):
    change, command = LATER[what]
    with unpacked(network, ARCHIVES[-1]) as (cordon, facts):
        change()
        (kept,) = cordon.sandboxes()
        result = cordon(*command.format(kept=kept, snapshot=facts.snapshot).split(), stdin="value")
        assert result.returncode != 0 or what == "secret"  # the sandbox goes without it
        assert any(word in result.err + cordon.log() for word in ("newer", "later"))
        assert cordon.sandboxes() == [kept]


@pytest.mark.slow
@pytest.mark.needs_root
def test_a_later_api_key_is_refused(network):
    with unpacked(network, ARCHIVES[-1]) as (cordon, facts):
        in_document("key")()
        with Served(cordon) as served:
            assert "later version" in served.api(facts.api_key)("GET", "/v1/sandboxes").check(401).message


@pytest.mark.slow
@pytest.mark.parametrize("driver", [VM])
def test_saved_vms_keep_their_processes_when_the_guest_program_changes(fresh_cordon, network, driver):
    upgrade = network.new_directory("upgrade")
    for program in BUILD.glob("cordon*"):
        if program.is_file():
            shutil.copy(program, upgrade)
    with (upgrade / "cordon-guest").open("ab") as guest:
        guest.write(b"another release")

    with Sandbox.create(fresh_cordon) as box:
        box.sh("echo in memory > /dev/shm/note").check()
        snapshot = box("snapshot").check().out.strip()
        box("suspend").check()
        fresh_cordon.stop()
        fresh_cordon.program = upgrade / "cordon"
        assert box.sh("cat /dev/shm/note").check().out == "in memory\n"
        assert fresh_cordon.server().link("exe") == str(upgrade / "cordond")
        with Sandbox.create(fresh_cordon, "--template", snapshot) as copy:
            assert read(copy, "/dev/shm/note") == "in memory\n"
        box.sh("echo on disk > ~/note").check()
        box("stop").check()
        box("resume").check()
        assert box.sh("cat ~/note; ls /dev/shm").check().out == "on disk\n"

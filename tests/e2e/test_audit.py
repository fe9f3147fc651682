"""What is recorded, queries over it, and the signed report. One small run is made, and then looked at."""

import hashlib
import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import e2b as e2b_sdk
import pytest
from harness import Cordon, wait_until
from harness.api import Api, Served
from harness.sandbox import Sandbox

ALLOWED, OTHER = "allowed.example.org", "other.example.org"
NO_NETWORK = ("--expect", "no-network")
REVERSE_LOOKUPS = """
import socket
for number in range(3000):
    socket.getnameinfo((f"2001:db8::{number:x}", 0), 0)
"""
DOCS = Path(__file__).parents[2] / "docs"


def records(cordon, *options):
    return [json.loads(line) for line in cordon("audit", "--json", *options).check().out.splitlines()]


def report(cordon, *options, status):
    made = json.loads(cordon("audit", "report", "--json", *options).check(status).out)["report"]
    assert made["passed"] == (status == 0)
    return made


def findings(made):
    return {(finding["kind"], finding.get("sandbox")) for finding in made["findings"]}


@pytest.fixture(scope="module")
def run(network, shared_web):
    """`talker` uses the network, and loses its label. `quiet` is only refused, and has a fork."""
    shared_web.take_names()
    with Cordon(network) as home:
        cordon = home.with_env(CORDON_DRIVER="container", TOKEN="made-up-token")
        options = ("--name", "talker", "--label", "run=7", "--allow", ALLOWED, "--secret", f"TOKEN@{ALLOWED}")
        with (
            Sandbox.create(cordon, *options) as talker,
            Sandbox.create(cordon, "--label", "run=7", "--label", "host=" + ALLOWED) as quiet,
        ):
            talker.sh(f'curl -sS -H "Authorization: Bearer $TOKEN" -d hello https://{ALLOWED}/').check()
            quiet.sh(f"! getent ahostsv4 {OTHER}").check()
            cordon("policy", "allow", talker.id, OTHER).check()
            talker.sh(f"for i in 1 2 3 4 5; do getent ahostsv4 {OTHER}; done").check()
            talker.sh(f"python3 -c '{REVERSE_LOOKUPS}'").check()
            api = Api(cordon)
            api("PATCH", talker.path, {"labels": {"run": "8"}}).check()
            forked = api("POST", quiet.path + "/fork", {"labels": {"run": "9", "host": ""}}).check()
            child = forked.json["sandboxes"][0]["id"]
            cordon("rm", child).check()
        yield SimpleNamespace(cordon=cordon, talker=talker.id, quiet=quiet.id, child=child)
        cordon.check_log()


def test_creation_labels_and_policies_are_recorded(run):
    created, first, *rest = records(run.cordon, run.talker)
    assert (created["action"], created["name"], created["labels"]) == ("create", "talker", {"run": "7"})
    assert (created["template"], created["driver"]) == ("base", "container")
    assert created["digest"]
    assert [each["labels"] for each in rest if each.get("action") == "label"] == [{"run": "8"}]

    (second,) = (each for each in rest if each["event"] == "policy")
    assert [(each["action"], each["by"][:4]) for each in (first, second)] == [
        ("create", "uid "),
        ("allow", "uid "),
    ]
    for each, allows_other in ((first, False), (second, True)):
        text = run.cordon("audit", "policy", each["digest"]).check().out
        assert "sha256:" + hashlib.sha256(text.encode()).hexdigest() == each["digest"]
        assert (OTHER in text) == allows_other
    assert rest.index(second) < [each.get("host") for each in rest].index(OTHER)

    born, policy, *_ = records(run.cordon, run.child)
    assert (born["parent"], policy["action"]) == (run.quiet, "fork")


def test_every_lookup_is_counted(run):
    lookups = records(run.cordon, run.talker, "--event", "dns", "--host", OTHER)
    assert sum(each.get("count", 1) for each in lookups) == 5
    assert len(lookups) < 5
    flood = [each for each in records(run.cordon, run.talker, "--event", "dns") if "verdict" not in each]
    assert sum(each.get("count", 1) for each in flood) == 3000
    assert len(flood) < 2000


@pytest.mark.sanitized
def test_queries(run):
    cordon = run.cordon
    everything = records(cordon)

    def having(member, *values):
        found = [each for each in everything if each.get(member) in values]
        assert found
        return found

    ids = (run.talker, run.quiet, run.child)
    for id_ in ids:
        stored = (cordon.home / "audit" / f"{id_}.jsonl").read_text().splitlines()
        assert [each for each in everything if each["sandbox"] == id_] == [
            json.loads(line) for line in stored
        ]
    order = [
        each["sandbox"] for each in having("event", "lifecycle") if each["action"] in ("create", "delete")
    ]
    assert order == [*ids, *reversed(ids)]

    assert records(cordon, "--label", "run=7") == having("sandbox", run.talker, run.quiet)
    assert records(cordon, "--label", "run=7", "--label", "host") == having("sandbox", run.quiet)
    assert records(cordon, "--label", "run=70") == []
    assert records(cordon, "--event", "policy", "--event", "exec") == having("event", "policy", "exec")
    assert records(cordon, "--verdict", "deny") == having("verdict", "deny")
    assert records(cordon, "--host", ALLOWED.upper()) == having("host", ALLOWED)
    assert records(cordon, "--event", "policy", "--tail", "2") == having("event", "policy")[-2:]
    middle = having("action", "label")[0]["time"]
    assert records(cordon, "--since", middle) == [each for each in everything if each["time"] >= middle]
    assert records(cordon, "--until", middle) == [each for each in everything if each["time"] < middle]
    assert records(cordon, "--since", "1d") == everything
    assert f" {run.quiet} dns verdict=deny" in cordon("audit").check().out

    for wrong, cause in (
        (["--event", "dsn"], "one of dns"),
        (["--since", "yesterday"], "how long ago"),
        (["--tail", "-1"], "whole number"),
        (["--format", "xml"], "ocsf"),
        (["--label", "=x"], "KEY=VALUE"),
        (["../host"], "no sandbox"),
        (["forgotten"], "a deleted one goes by its id"),
        (["report"], "needs a label"),
        (["report", run.quiet, "--except", ALLOWED], "needs the expectation"),
        (["report", run.quiet, *NO_NETWORK, "--except", "*.example.org"], "no wildcard"),
    ):
        assert cause in cordon("audit", *wrong).check(2).err


def test_ocsf_has_an_event_for_each_record(run):
    events = records(run.cordon, "--format", "ocsf")
    pairs = list(zip(records(run.cordon), events, strict=True))
    classes = {"dns": 4003, "connect": 4001, "request": 4002, "exec": 1007, "file": 1001, "alert": 2004}
    for record, event in pairs:
        assert event["class_uid"] == classes.get(record["event"], 3004)
        assert event["type_uid"] == event["class_uid"] * 100 + event["activity_id"]
        assert event["device"]["uid"] == record["sandbox"]
    ((record, event),) = (pair for pair in pairs if pair[1]["metadata"]["event_code"] == "request.end")
    assert event["dst_endpoint"] == {"hostname": ALLOWED, "port": 443, "ip": record["address"]}
    assert (event["activity_id"], event["traffic"]["bytes_out"]) == (6, len("hello"))


@pytest.mark.sanitized
def test_report_says_what_left(run):
    cordon = run.cordon
    made = report(cordon, "--label", "run=7", *NO_NETWORK, status=1)
    assert findings(made) == {("network", run.talker)}
    talker, quiet, child = made["sandboxes"]
    assert (talker["id"], quiet["id"], child["id"]) == (run.talker, run.quiet, run.child)
    (left,) = talker["destinations"]
    assert (left["host"], left["port"], left["requests"], left["bytes_out"]) == (
        ALLOWED,
        443,
        1,
        len("hello"),
    )
    assert talker["credentials"] == [{"secret": "TOKEN", "host": ALLOWED, "count": 1}]
    assert [OTHER in made["policies"][each["digest"]] for each in talker["policies"]] == [False, True]
    assert (quiet["destinations"], quiet["refusals"][0]["host"]) == ([], OTHER)
    assert "made-up-token" not in json.dumps(made)

    for exception, status in ((ALLOWED, 0), (ALLOWED + ":443", 0), (ALLOWED + ":80", 1), ("example.org", 1)):
        report(cordon, "--label", "run=7", *NO_NETWORK, "--except", exception, status=status)
    report(cordon, run.quiet, *NO_NETWORK, status=0)
    report(cordon, "--label", "run=7", status=0)
    assert findings(report(cordon, "--label", "run=none", *NO_NETWORK, status=1)) == {("empty", None)}
    summary = cordon("audit", "report", "--label", "run=7", *NO_NETWORK).check(1).out
    assert f"{run.talker}: it reached out to {ALLOWED}:443\nFAIL" in summary


def test_report_is_checked_offline(run, tmp_path):
    signed, changed = tmp_path / "run-42.json", tmp_path / "changed.json"
    run.cordon("audit", "report", run.quiet, *NO_NETWORK, "-o", signed).check()
    key = run.cordon("audit", "key").check().out.strip()
    (tmp_path / "audit.pem").write_text(run.cordon("audit", "key", "--pem").check().out)
    offline = run.cordon.with_env(CORDON_HOME="/dev/null/home")

    def check(*arguments):
        return offline("audit", "report", "--check", *arguments)

    def check_with_openssl():
        (recipe,) = re.findall(r"```sh\n(\{ printf.*?)```", (DOCS / "audit-report.md").read_text(), re.DOTALL)
        return subprocess.run(["sh", "-c", recipe], cwd=tmp_path, capture_output=True, check=False).returncode

    assert "self-consistent" in check(signed).check().out
    assert "self-consistent" not in check(signed, "--key", key).check().out
    assert json.loads(check(signed, "--key", tmp_path / "audit.pem", "--json").check().out)["key_pinned"]
    assert "another key" in check(signed, "--key", key[::-1]).check(1).err
    assert check_with_openssl() == 0
    changed.write_text(signed.read_text()[:-2] + ',"report":{"passed":true}}\n')
    assert "not a signed report" in check(changed).check(1).err

    run.cordon("audit", "report", run.talker, *NO_NETWORK, "-o", signed).check(1)
    assert "signature is good" in check(signed, "--key", key).check(1).out
    signed.write_text(signed.read_text().replace('"passed":false', '"passed":true'))
    assert "has been changed" in check(signed, "--key", key).check(1).err
    assert check_with_openssl() == 1


@contextmanager
def altered(path, change):
    before = path.read_bytes()
    after = change(before)
    assert after != before
    path.unlink() if after is None else path.write_bytes(after)
    try:
        yield
    finally:
        path.write_bytes(before)


def test_report_fails_without_the_true_records(run):
    audit = run.cordon.home / "audit"
    spool = audit / f"{run.talker}.jsonl"
    digest = records(run.cordon, run.talker, "--event", "policy")[0]["digest"].removeprefix("sha256:")
    asked = ("--label", "run=7", *NO_NETWORK, "--except", ALLOWED)
    roster = next(path for path in audit.glob("labels-*.jsonl") if b'"run":"7"' in path.read_bytes())
    for path, change, whose in (
        (spool, lambda text: text.replace(b'"bytes_out":5', b'"bytes_out":0'), run.talker),
        (spool, lambda text: b"".join(text.splitlines(keepends=True)[:-1]), run.talker),
        (spool, lambda text: None, run.talker),
        (roster, lambda text: text.replace(b'"run":"7"', b'"run":"6"', 1), None),
        (
            audit / "policies" / f"{digest}.json",
            lambda text: text.replace(b"allowed", b"another"),
            run.talker,
        ),
    ):
        with altered(path, change):
            assert findings(report(run.cordon, *asked, status=1)) == {("records", whose)}
        report(run.cordon, *asked, status=0)
    with altered(roster, lambda text: None):
        assert ("records", None) in findings(report(run.cordon, *asked, status=1))


def test_the_roster_is_pruned_after_its_sandboxes(fresh_cordon):
    cordon = fresh_cordon.with_env(CORDON_DRIVER="container")

    def volumes():
        return set(cordon.home.glob("audit/labels-*.jsonl"))

    def label_another():
        with Sandbox.create(cordon, "--label", "run=gone"):
            return volumes() - kept

    with Served(cordon, "--audit-keep", "1s"):
        with Sandbox.create(cordon, "--label", "run=kept") as box:
            kept = volumes()
            wait_until(label_another, "a second volume")
            wait_until(lambda: volumes() == kept, "the later volumes to go")
            assert {each["sandbox"] for each in records(cordon, "--label", "run=kept")} == {box.id}
        wait_until(lambda: not volumes(), "the first to go")
        cordon("audit", "verify").check()


def test_changes_to_the_server_are_followed_and_expire(fresh_cordon):
    def volumes():
        return set(fresh_cordon.home.glob("audit/host-*.jsonl"))

    with Served(fresh_cordon) as served:
        served.key("first")
        assert volumes()
    with (
        Served(fresh_cordon, "--audit-keep", "1h") as served,
        fresh_cordon.start("audit", "--server", "--json", "-f") as follower,
    ):
        followed = (json.loads(line) for line in follower.stdout if b"key_create" in line)
        assert next(followed)["tenant"] == "first"
        served.key("second")
        assert {"tenant": "second", "sandbox": "host"}.items() <= next(followed).items()
    with Served(fresh_cordon, "--audit-keep", "1s"):
        wait_until(lambda: not volumes(), "the volumes to go")
        left = {each["action"] for each in records(fresh_cordon, "--server")}
        assert left & {"retention", "key_create"} == {"retention"}
        fresh_cordon("audit", "verify").check()


def test_a_live_run(fresh_cordon):
    """Following finds a new sandbox; a report waits for its end; a name that the host resolved has left."""
    cordon = fresh_cordon.with_env(CORDON_DRIVER="container")
    asked = ("--label", "run=live", *NO_NETWORK)
    with Sandbox.create(cordon, "--label", "run=live") as box:
        options = ("-f", "--json", "--label", "run=live", "--event", "exec", "--event", "policy")
        with cordon.start("audit", *options, stdout=subprocess.PIPE) as follower:
            assert json.loads(follower.stdout.readline())["sandbox"] == box.id
            cordon.run("true", options=["--label", "run=other"]).check()
            cordon.run("echo", options=["--label", "run=live"]).check()
            policy, command = (json.loads(follower.stdout.readline()) for _ in range(2))
            assert (policy["event"], command["program"]) == ("policy", "echo")
            follower.terminate()
        assert findings(report(cordon, *asked, status=1)) == {("unfinished", box.id)}

        spool = cordon.home / "audit" / f"{box.id}.jsonl"
        spool.rename(aside := spool.with_suffix(".aside"))
        spool.mkdir()
        refused = cordon("policy", "allow", box.id, ALLOWED)
        unforked = cordon("fork", box.id)
        spool.rmdir()
        aside.rename(spool)
        assert "record the policy" in refused.check(125).err
        assert "record the fork" in unforked.check(125).err
        box.sh(f"! getent ahostsv4 {ALLOWED}").check()
        box("stop").check()
        report(cordon, *asked, status=0)

    cordon.sh("curl -s http://absent.example.org/", "--label", "run=live", "--allow", "absent.example.org")
    made = report(cordon, *asked, status=1)
    assert [kind for kind, _ in findings(made)] == ["network"]
    assert made["sandboxes"][-1]["destinations"] == [{"host": "absent.example.org", "port": 80, "dials": 1}]


def test_tenants_and_changes_to_the_server(fresh_cordon):
    with Served(fresh_cordon) as served:
        key = served.key("acme")
        acme, other = served.client(key), served.client(served.key("other", "viewer"))
        acme("secret", "set", "deploy", stdin=b"made-up-value").check()
        acme.run("true", options=["--driver", "container", "--label", "run=1"]).check()
        (box,) = report(acme, "--label", "run=1", *NO_NETWORK, status=0)["sandboxes"]
        assert box["by"] == "key " + key.split("_")[1]

        assert records(other) == records(other, "--label", "run=1") == records(fresh_cordon) == []
        assert findings(report(other, box["id"], status=1)) == {("records", box["id"])}
        other("audit", box["id"]).check(2)
        other("audit", "policy", box["policies"][0]["digest"]).check(2)
        assert "only an operator" in acme("audit", "--server").err

        acme("secret", "rm", "deploy").check()
        fresh_cordon("quota", "set", "acme", "--templates", "1").check()
        fresh_cordon("key", "rm", key.split("_")[1]).check()

        *changes, removal = records(fresh_cordon, "--server", "--event", "policy")
        assert [(each["action"], each["tenant"]) for each in changes] == [
            ("key_create", "acme"),
            ("key_create", "other"),
            ("secret_set", "acme"),
            ("secret_remove", "acme"),
            ("quota", "acme"),
        ]
        assert [(each["secret"], each["by"]) for each in changes[2:4]] == [("deploy", box["by"])] * 2
        assert list(changes[-1]["quota"].values()) == [1]
        assert (removal["action"], "key " + removal["key"]) == ("key_remove", box["by"])
        assert "made-up-value" not in json.dumps(changes)
        assert key not in json.dumps(changes)


def test_each_way_to_a_policy_is_recorded(e2b):
    cordon = e2b.cordon
    box = Sandbox(cordon, e2b_sdk.Sandbox.create(allow_internet_access=False).sandbox_id)
    e2b_sdk.Sandbox.update_network(box.id, {"allow_out": [ALLOWED], "deny_out": ["0.0.0.0/0"]})
    cordon("policy", "set", box.id, cordon.policy(allow=[OTHER])[1]).check()
    proposal = json.dumps({"rule": ALLOWED, "reason": "to read"})
    box("exec", "-d", "--", "curl", "-d", proposal, "http://policy.cordon.internal/proposals").check()
    (asked,) = wait_until(lambda: Api(cordon)("GET", "/v1/approvals").json["approvals"], "a proposal")
    cordon("approve", asked["id"]).check()

    changes = records(cordon, box.id, "--event", "policy")
    assert [(each["action"], each["by"][:3]) for each in changes] == [
        ("create", "key"),
        ("network", "key"),
        ("set", "uid"),
        ("approval", "uid"),
    ]
    assert (
        changes[-1]["digest"] == Api(cordon)("GET", box.path + "/enforcement").check().json["policy_digest"]
    )


def test_policies_that_nobody_asked_for_are_recorded(fresh_cordon):
    """The one before comes back after a change that fails, and one with no network when the owner leaves."""
    cordon = fresh_cordon.with_env(CORDON_DRIVER="container", TOKEN="made-up-token")

    def policies(box):
        return [(each["action"], each["digest"]) for each in records(cordon, box.id, "--event", "policy")]

    with Sandbox.create(cordon, "--allow", ALLOWED, "--secret", f"TOKEN@{ALLOWED}") as box:
        (secrets,) = (cordon.home / "sandboxes" / box.id).glob("*1")
        (obstacle := secrets.with_name(secrets.name[:-1] + "2")).mkdir()
        cordon("policy", "allow", box.id, OTHER).check(125)
        obstacle.rmdir()
        (_, first), (_, failed), last = policies(box)
        assert failed != first
        assert last == ("restore", first)

    api = Api(cordon)
    policy = {"version": 1, "network": {"allow": [ALLOWED]}}
    spec = {"driver": "container", "attached": True, "keep_changes": True, "policy": policy}
    with Sandbox(cordon, api("POST", "/v1/sandboxes", spec).check().json["id"]) as box:
        api("PUT", f"{box.path}/workspace", b"notes").check()
        box("stop").check()
        api("POST", f"{box.path}/disown").check()
        box("resume").check()
        texts = {action: cordon("audit", "policy", digest).check().out for action, digest in policies(box)}
        assert {action: ALLOWED in text for action, text in texts.items()} == {
            "create": True,
            "offline": False,
        }


def test_the_ceiling_is_recorded(fresh_cordon):
    with Served(fresh_cordon, "--ceiling", fresh_cordon.policy(allow=[ALLOWED])[1]) as served:
        (set_,) = records(fresh_cordon, "--server", "--event", "policy")
        assert set_["action"] == "ceiling_set"
        assert set_["digest"] in served.log.read_text()
    with Served(fresh_cordon, "--no-ceiling"):
        changes = records(fresh_cordon, "--server", "--event", "policy")
    assert [each["action"] for each in changes] == ["ceiling_set", "ceiling_lift"]


def test_a_cut_journal_fails_the_runs_before_it(fresh_cordon):
    cordon = fresh_cordon.with_env(CORDON_DRIVER="container")
    with Served(cordon):
        cordon.run("true", options=["--label", "run=before"]).check()
        report(cordon, "--label", "run=before", *NO_NETWORK, status=0)
        segment = max((cordon.home / "audit" / "journal").glob("[0-9]*"))
        earlier = segment.read_bytes()
        cordon.run("true", options=["--label", "run=before"]).check()
        report(cordon, "--label", "run=before", *NO_NETWORK, status=0)
    segment.write_bytes(earlier)
    made = report(cordon, "--label", "run=before", *NO_NETWORK, status=1)
    assert any("found cut" in finding["reason"] for finding in made["findings"])


def test_a_pruned_run_proves_nothing(fresh_cordon):
    cordon = fresh_cordon.with_env(CORDON_DRIVER="container")
    cordon.run("true", options=["--label", "run=old"]).check()
    (box,) = report(cordon, "--label", "run=old", *NO_NETWORK, status=0)["sandboxes"]
    (text,) = (cordon.home / "audit" / "policies").iterdir()
    os.utime(text, (0, 0))
    with Served(cordon, "--audit-keep", "1s"):
        wait_until(lambda: not text.exists(), "its policy to be removed")
        made = report(cordon, "--label", "run=old", *NO_NETWORK, status=1)
    assert findings(made) == {("records", box["id"])}
    assert "pruned" in made["findings"][0]["reason"]


@pytest.mark.slow
def test_a_large_run_from_a_pool(fresh_cordon):
    cordon = fresh_cordon.with_env(CORDON_DRIVER="container")
    cordon("pool", "set", "base", "2").check()
    for _ in range(220):
        cordon.run("true", options=["--label", "run=large"]).check()
    made = report(cordon, "--label", "run=large", *NO_NETWORK, status=0)
    assert len(made["sandboxes"]) == 220
    assert "pool" in {each["policies"][0]["action"] for each in made["sandboxes"]}
    assert len(made["policies"]) == 1


@pytest.mark.slow
def test_a_large_policy_is_kept_once(fresh_cordon):
    cordon = fresh_cordon.with_env(CORDON_DRIVER="container")
    policy = cordon.policy(allow=[f"{'a' * 60}.{'b' * 60}.h{number}.example.org" for number in range(9000)])
    for _ in range(2):
        cordon.run("true", options=["--label", "run=1", *policy]).check()
    ((digest, text),) = report(cordon, "--label", "run=1", *NO_NETWORK, status=0)["policies"].items()
    assert text is None
    kept = cordon("audit", "policy", digest).check().out
    assert "sha256:" + hashlib.sha256(kept.encode()).hexdigest() == digest
    assert len(list((cordon.home / "audit" / "policies").iterdir())) == 1

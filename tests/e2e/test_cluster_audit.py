"""The audit log, reports, alerts and the watchdog of a cluster (docs/cluster-audit.md)."""

import json
import signal
from contextlib import contextmanager

import pytest
from harness.cluster import Cluster
from harness.processes import wait_until

REFUSED = "curl -s https://refused.example.org/; true"


@pytest.fixture(scope="module")
def cluster(network):
    with Cluster(network, apis=2, workers=2) as made:
        yield made


def records(client, *arguments):
    return [json.loads(line) for line in client("audit", "--json", *arguments).check().out.splitlines()]


def actions(found, event="lifecycle"):
    return [record.get("action") for record in found if record["event"] == event]


def create_on(worker, **spec):
    """By the worker's own socket, so that the test chooses where it runs."""
    return worker.local("POST", "/v1/sandboxes", {"driver": "container", **spec}).check(201).json["id"]


def sh(client, sandbox, script):
    return client("exec", sandbox, "--", "bash", "-c", script).check()


def report(client, *arguments):
    result = client("audit", "report", "--json", "--expect", "no-network", *arguments)
    body = json.loads(result.out)["report"]
    assert result.returncode == (0 if body["passed"] else 1), result.err
    return body


def verify(client, *arguments):
    result = client("audit", "verify", "--json", *arguments)
    assert result.returncode in (0, 1), result.err
    return json.loads(result.out)


def kinds(result):
    return {finding["kind"] for finding in result["findings"]}


@contextmanager
def altered(cluster, table, where, change=None):
    """Changes or removes some rows, and then puts them back."""
    query = cluster.postgres.query
    assert (
        query(f"CREATE TABLE kept AS SELECT * FROM {table} WHERE {where}; SELECT count(*) FROM kept") != "0"
    )
    query(f"UPDATE {table} SET {change} WHERE {where}" if change else f"DELETE FROM {table} WHERE {where}")
    try:
        yield
    finally:
        query(f"DELETE FROM {table} WHERE {where}; INSERT INTO {table} SELECT * FROM kept; DROP TABLE kept")


@pytest.mark.sanitized
def test_any_api_server_has_the_records_of_every_worker(cluster):
    one, two = (api.client() for api in cluster.apis)
    boxes = [create_on(w, labels={"run": "spread"}, name=f"on-{w.name}") for w in cluster.workers]
    for box in boxes:
        sh(one, box, REFUSED)
        # With no wait, though a worker ships only a few times a second.
        assert {r["host"] for r in records(two, box, "--verdict", "deny")} == {"refused.example.org"}
    assert records(two, "on-worker2") == records(one, boxes[1])
    assert kinds(report(two, "--label", "run=spread")) == {"unfinished"}
    for box in boxes:
        one("rm", box).check()

    found = records(two, "--label", "run=spread")
    assert {record["sandbox"] for record in found} == set(boxes)
    assert records(one, "--label", "run=spread", "--tail", "3") == found[-3:]
    assert [r for r in records(one, "--since", "1h") if r["sandbox"] in boxes] == found
    assert records(one, "--until", "1h") == []
    spool = (cluster.workers[0].cordon.home / "audit" / f"{boxes[0]}.jsonl").read_text()
    assert two("audit", "--json", boxes[0]).check().out == spool
    rest = cluster.apis[0].api()("GET", f"/v1/sandboxes/{boxes[0]}/audit?offset=100").check(200)
    assert rest.body.decode() == spool[100:]
    assert "refused.example.org" in one("policy", "learn", boxes[0]).check().out
    digest = next(record["digest"] for record in found if record["event"] == "policy")
    assert json.loads(two("audit", "policy", digest).check().out)["version"] == 1

    passed = report(two, "--label", "run=spread")
    assert (passed["findings"], {box["id"] for box in passed["sandboxes"]}) == ([], set(boxes))
    stranger = cluster.apis[0].client(cluster.key("stranger"))
    assert "no records" in stranger("audit", boxes[0]).err
    assert records(stranger) == []
    assert kinds(report(stranger, "--label", "run=spread")) == {"empty"}
    assert "stranger" in {record.get("tenant") for record in records(two, "--server")}


def test_records_are_followed(cluster):
    one, two = (api.client() for api in cluster.apis)
    _, written = one.audited(REFUSED)
    assert actions(written)[0] == "create" and "stop" in actions(written)

    first = create_on(cluster.workers[0], labels={"run": "followed"})
    with (
        two.start("audit", "--json", "-f", "--label", "run=followed", "--event", "exec") as labelled,
        two.start("audit", "--json", "-f", first) as single,
    ):
        assert json.loads(single.stdout.readline())["action"] == "create"
        sh(one, first, "true")
        assert [json.loads(labelled.stdout.readline())["sandbox"] for _ in range(2)] == [first] * 2
        second = create_on(cluster.workers[1], labels={"run": "followed"})
        sh(one, second, "true")
        assert json.loads(labelled.stdout.readline())["sandbox"] == second
        one("rm", first, second).check()
        assert "stop" in actions(map(json.loads, single.stdout))
        assert single.wait() == 0


def test_e2b_has_logs(cluster):
    api = cluster.apis[0].api()
    box = api("POST", "/sandboxes", {"templateID": "base", "timeout": 3600}).check(201).json["sandboxID"]
    assert "start" in json.dumps(cluster.apis[1].api()("GET", f"/v2/sandboxes/{box}/logs").check(200).json)
    api("DELETE", f"/sandboxes/{box}").check(204)


def test_an_alert_is_raised_once_and_quarantines(cluster):
    one, two = (api.client() for api in cluster.apis)
    policy = {"version": 1, "alerts": {"quarantine": ["unusual_dns"]}}
    boxes = [create_on(worker, policy=policy) for worker in cluster.workers]
    for box in boxes:
        one("exec", box, "--", "getent", "hosts", f"{'x' * 50}.example.org")
        (alert,) = cluster.apis[1].api()("GET", f"/v1/alerts?sandbox={box}").check(200).json["alerts"]
        assert (alert["kind"], alert["quarantine"]) == ("unusual_dns", True)
        wait_until(lambda box=box: "quarantine" in actions(records(two, box)), "the quarantine")
    cluster.workers[0].restart()
    listed = cluster.apis[0].api()("GET", "/v1/alerts?kind=unusual_dns").check(200).json["alerts"]
    assert [alert["sandbox"] for alert in listed] == boxes
    assert [record["sandbox"] for record in records(one, "--event", "alert", *boxes)] == boxes


def test_verify_finds_what_is_done_to_the_shared_copy(cluster):
    client = cluster.apis[0].client()
    worker = cluster.add("worker")
    box = create_on(worker)
    sh(client, box, REFUSED)
    verify(client)  # signs a checkpoint, so that the chain has a middle
    client("rm", box).check()
    worker.stop()
    cluster.workers.remove(worker)
    whole = verify(client)
    assert (whole["findings"], whole["chains"], whole["unheard"]) == ([], 5, [])
    head = client.new_file(json.dumps(whole))
    assert verify(client, "--head", head)["anchored"]
    assert report(client, box)["passed"]

    chain, last = cluster.postgres.query(
        f"SELECT id, seq FROM audit_chains WHERE node = '{worker.name}'"
    ).split("|")
    edit = "records = convert_to(replace(convert_from(records, 'UTF8'), 'refused.', 'allowed.'), 'UTF8')"
    for table, change, kind in [
        ("audit_extents", edit, "changed"),
        ("audit_extents", None, "deleted"),
        ("audit_spools", None, "deleted"),
        ("audit_spools", "length = 0, pruned = 1", "appended"),
    ]:
        with altered(cluster, table, f"sandbox = '{box}'", change):
            assert kind in kinds(verify(client)), (table, change)
            assert "records" in kinds(report(client, box)), (table, change)
    for where, change, kind in [
        ("seq = 2", None, "gap"),
        ("seq = 1", "line = replace(line, 'time_ms\":1', 'time_ms\":2')", "journal_changed"),
        (f"seq = {last}", None, "journal_cut"),
    ]:
        with altered(cluster, "audit_entries", f"chain = '{chain}' AND {where}", change):
            assert kinds(verify(client)) == {kind}
    with altered(cluster, "audit_chains", f"id = '{chain}'", "first = seq + 1"):
        assert kinds(verify(client)) == {"signature"}
    with altered(cluster, "audit_chains", f"id = '{chain}'"):
        assert kinds(verify(client)) == {"chain_removed"}
        assert verify(client, "--head", head)["finding_count"] == 2
    assert "signature" in kinds(verify(client, "--key", "ab" * 32))
    assert "intact: " in client("audit", "verify").check().out


def test_a_report_fails_where_a_worker_died_with_records(cluster):
    client = cluster.apis[0].client()
    worker = cluster.add("worker", "--lease", "6s")
    healthy = create_on(cluster.workers[0], labels={"run": "lossy"})
    client("rm", healthy).check()
    # The database takes nothing of its chain, as if each shipment were a moment too late.
    cluster.postgres.query(
        f"ALTER TABLE audit_chains ADD CONSTRAINT late CHECK (node <> '{worker.name}') NOT VALID"
    )
    lost = create_on(worker, labels={"run": "lossy"})
    worker.crash()
    cluster.postgres.query("ALTER TABLE audit_chains DROP CONSTRAINT late")
    cluster.wait_until_dead(worker)
    # Another worker may have taken the sandbox up by now, and shipped a record of that.
    its_extents = f"audit_extents JOIN audit_chains ON id = chain AND node = '{worker.name}'"
    assert cluster.postgres.query(f"SELECT count(*) FROM {its_extents} WHERE sandbox = '{lost}'") == "0"
    failed = report(client, "--label", "run=lossy")
    assert {finding["sandbox"] for finding in failed["findings"]} == {lost}
    assert any(f"{worker.name} has died" in finding["reason"] for finding in failed["findings"])
    assert report(client, healthy)["passed"]
    assert verify(client)["unheard"] == [worker.name]

    # Its home is still there, so it catches up.
    worker.start()
    assert "start" in actions(records(client, lost))
    assert not any("has died" in finding["reason"] for finding in report(client, lost)["findings"])
    result = verify(client)
    assert (result["findings"], result["unheard"]) == ([], [])


def test_the_watchdog_renews_every_workers_lease(cluster):
    client = cluster.apis[0].client(cluster.key(role="watchdog"))
    refusal = cluster.add("api", "--watchdog", "5s", start=False)
    cluster.apis.remove(refusal)
    with pytest.raises(RuntimeError, match="give --watchdog to each worker"):
        refusal.start()

    def egress(worker):
        return cluster.apis[1].api()("GET", f"/v1/watchdog?node={worker.name}").check(200).json["egress"]

    guarded = cluster.add("worker", "--watchdog", "3s")
    assert egress(guarded) == "closed"
    state = client.directory / "watch"
    once = client("watch", "--once", "--json", "--state", state).check()
    checked = {n["node"] for n in map(json.loads, once.out.splitlines()) if n["event"] == "checked"}
    assert checked == {worker.name for worker in cluster.workers}
    with client.start("watch", "--state", state) as watch:
        later = cluster.add("worker", "--watchdog", "3s")
        wait_until(lambda: egress(guarded) == egress(later) == "open", "the heartbeats")
        watch.send_signal(signal.SIGTERM)
        assert watch.wait() == 0
    wait_until(lambda: egress(guarded) == egress(later) == "closed", "the leases to end")
    for worker in guarded, later:
        worker.stop()
        cluster.workers.remove(worker)


def test_a_sandbox_that_has_moved_has_one_trail(cluster):
    client = cluster.apis[0].client()
    first = cluster.add("worker")
    box = create_on(first, labels={"run": "moved"})
    sh(client, box, "curl -s https://before.example.org/; true")
    client("stop", box).check()
    client("cluster", "drain", first.name).check()
    first.stop()
    cluster.workers.remove(first)
    client("resume", box).check()
    sh(client, box, "curl -s https://after.example.org/; true")
    client("rm", box).check()
    hosts = [record["host"] for record in records(client, box, "--verdict", "deny")]
    assert (hosts[0], hosts[-1]) == ("before.example.org", "after.example.org")
    chains = cluster.postgres.query(
        f"SELECT count(DISTINCT chain) FROM audit_extents WHERE sandbox = '{box}'"
    )
    assert chains == "2"
    assert report(client, "--label", "run=moved")["findings"] == []


def test_retention_prunes_the_shared_copy(cluster):
    """This is last, since it takes what the others left."""
    client = cluster.apis[0].client()
    gone, stays = (create_on(cluster.workers[0]) for _ in range(2))
    client("rm", gone).check()
    assert records(client, gone)
    cluster.key("forgotten")
    assert "key_create" in actions(records(client, "--server"), "policy")
    cluster.add("api", "--audit-keep", "2s")
    wait_until(lambda: "no records" in client("audit", gone).err, "the pruning")
    wait_until(lambda: "key_create" not in actions(records(client, "--server"), "policy"), "the server's too")
    assert verify(client)["findings"] == []
    tombstones = f"SELECT count(*) FROM audit_spools WHERE sandbox = '{gone}'"
    wait_until(lambda: cluster.postgres.query(tombstones) == "0", "its entries to be retired")
    assert actions(records(client, stays))[0] == "create"
    assert verify(client)["findings"] == []
    with altered(cluster, "audit_extents", f"sandbox = '{stays}' AND start = 0"):
        assert "cut" in kinds(verify(client))

"""Under load, parts fail. Nothing acknowledged is lost, no egress is in two places, and all converges."""

import itertools
import os
import socket
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from harness import namespaces, wait_until
from harness.cluster import Cluster
from harness.load import FILE, NO_FILE, Actor, attempt, insist

pytestmark = pytest.mark.slow

SEED = int(os.environ.get("CORDON_CHAOS_SEED", "1"))
HOST, PORT = "beacon.example.org", 7000
A_DAY_LATER = "UPDATE object_pins SET made = made - interval '25 hours'; NOTIFY collect_objects"
# It holds one connection open, and keeps making others. $0 names the sandbox and this run of the script.
BEACON = f"""
trap '' PIPE
exec 2>/dev/null
while sleep 0.2; do echo $0 >/dev/tcp/{HOST}/{PORT}; done &
while sleep 0.2; do while echo $0; do sleep 0.1; done >/dev/tcp/{HOST}/{PORT}; done
"""


class FarEnd:
    """What a server outside has heard: for each sandbox, and each source and run, the first and last time."""

    def __init__(self):
        self._heard: dict[str, dict[tuple[str, str], list[float]]] = defaultdict(dict)
        self._lock = threading.Lock()

    def __call__(self, connection):
        source = connection.socket.getpeername()[0]
        while line := connection.read_until(b"\n"):
            sandbox, run = line.decode().strip().split("/")
            with self._lock:
                now = time.monotonic()
                self._heard[sandbox].setdefault((source, run), [now, now])[1] = now

    def spans(self, sandbox):
        with self._lock:
            return sorted(
                (first, last, source) for (source, _), (first, last) in self._heard[sandbox].items()
            )

    def sources(self, sandbox, since):
        return {source for _, last, source in self.spans(sandbox) if last > since}

    def overlaps(self, sandbox):
        pairs = itertools.combinations(self.spans(sandbox), 2)
        return [(early, late) for early, late in pairs if early[2] != late[2] and late[0] <= early[1]]


class Beacon(threading.Thread):
    """A sandbox that is made to call out wherever it is, as soon as the cluster allows."""

    def __init__(self, cluster, worker, enough):
        super().__init__(daemon=True)
        policy = {"version": 1, "network": {"allow": [{"host": HOST, "ports": [PORT], "protocol": "tcp"}]}}
        made = worker.local("POST", "/v1/sandboxes", {"driver": "container", "policy": policy})
        self.cluster, self.enough, self.id = cluster, enough, made.check().json["id"]

    def run(self):
        path, started = f"/v1/sandboxes/{self.id}", None
        for turn in range(10_000):
            if self.enough.wait(0.2):
                return
            server = turn % len(self.cluster.apis)
            answer = attempt(self.cluster, server, "GET", path)
            if not answer or answer.status != 200:
                continue
            place = answer.json["worker"], answer.json.get("lost")
            if place != started or answer.json["state"] != "running":
                attempt(self.cluster, server, "POST", f"{path}/resume")
                order = {"arguments": ["bash", "-c", BEACON, f"{self.id}/{turn}"], "detached": True}
                answer = attempt(self.cluster, server, "POST", f"{path}/commands", order)
                started = place if answer and answer.status == 201 else None


class Chaos:
    def __init__(self, cluster, far_end, address):
        self.cluster, self.far_end, self.address = cluster, far_end, address
        self.enough = threading.Event()
        self.beacons = [Beacon(cluster, worker, self.enough) for worker in cluster.workers]
        self.actors = [Actor(cluster, f"user{number}", SEED) for number in range(4)]

    def __enter__(self):
        for thread in self.beacons + self.actors:
            thread.start()
        return self

    def __exit__(self, kind, *_):
        self.enough.set()
        for actor in self.actors:
            actor.enough.set()
        for thread in [] if kind else self.beacons + self.actors:
            thread.join()

    def count(self, what):
        for actor in self.actors:
            if actor.failure:
                raise actor.failure
        return sum((getattr(actor, what).copy() for actor in self.actors), Counter())

    def await_more(self, what, number, kinds=None):
        def total():
            return sum(count for kind, count in self.count(what).items() if not kinds or kind in kinds)

        goal = total() + number
        wait_until(lambda: total() >= goal, f"{number} more {what} operations")

    def await_calm(self):
        for node in self.cluster.nodes:
            node.wait_until_ready()
        now = time.monotonic()
        wait_until(lambda: all(self.far_end.sources(each.id, now) for each in self.beacons), "every beacon")
        self.await_more("acknowledged", 30)

    def victim(self):
        """Of the workers that have a beacon, the one with the most sandboxes; and that beacon."""
        held = [(owner, each) for each in self.beacons if (owner := self.cluster.owner(each.id))]
        return max(held, key=lambda pair: len(pair[0].cordon.sandboxes()))

    def await_move(self, worker, beacon):
        now = time.monotonic()
        wait_until(lambda: self.far_end.sources(beacon.id, now) - {worker.address}, "a beacon from elsewhere")

    def check_left_behind(self, worker, beacon):
        """The control: its old copy still tries, on a machine from which the server can be reached."""
        assert any(process.command[-1].startswith(beacon.id) for process in worker.cordon.processes("bash"))
        with namespaces.inside(worker.namespace), socket.create_connection((self.address, PORT)) as probe:
            probe.sendall(b"control/0\n")
        wait_until(lambda: worker.address in self.far_end.sources("control", 0), "the control")
        self.await_more("acknowledged", 5)

    def kill_a_worker_and_an_api_server(self):
        (worker, beacon), server = self.victim(), self.cluster.apis[SEED % 2]
        worker.crash()
        server.crash()
        self.await_move(worker, beacon)
        self.await_more("acknowledged", 10)
        worker.start()
        server.start()

    def cut_a_worker_off(self):
        worker, beacon = self.victim()
        worker.cut_off()
        self.await_move(worker, beacon)
        self.check_left_behind(worker, beacon)
        worker.reconnect()

    def freeze_a_worker(self):
        worker, beacon = self.victim()
        with worker.frozen():
            self.await_move(worker, beacon)
            self.check_left_behind(worker, beacon)

    def kill_a_server_and_leave_its_wardens(self):
        worker, beacon = self.victim()
        worker.kill()
        self.await_move(worker, beacon)
        self.check_left_behind(worker, beacon)
        worker.start()

    def restart_the_database(self):
        for mode in ("fast", "immediate"):
            self.cluster.postgres.restart(mode)
            self.await_more("acknowledged", 10)

    def lose_the_database_for_a_lease(self):
        self.cluster.postgres.stop("immediate")
        wait_until(lambda: all(node.probe("/readyz") == 503 for node in self.cluster.nodes), "leases to end")
        self.cluster.postgres.start()

    def lose_the_bucket_and_a_worker(self):
        self.cluster.objects.stop()
        self.await_more("failed", 2, ("stop", "snapshot"))
        worker, _ = self.victim()
        worker.crash()
        self.cluster.wait_until_dead(worker)
        self.cluster.objects.start()
        worker.start()


def listing(cluster, server):
    return {each["id"]: each for each in server.api()("GET", "/v1/sandboxes").check().json["sandboxes"]}


def disagreements(cluster):
    """Between the rows, each API server's listing, and each worker's directories and processes."""
    rows = dict(
        line.split("|") for line in cluster.postgres.query("SELECT id, worker FROM sandboxes").split()
    )
    found = []
    for server in cluster.apis:
        listed = listing(cluster, server)
        found += [f"{server.name} and the rows differ on {id_}" for id_ in listed.keys() ^ rows.keys()]
    states = {id_: each["state"] for id_, each in listed.items()}
    found += [f"{id_} is {state}" for id_, state in states.items() if state not in ("running", "stopped")]
    found += [
        f"{id_} is stopped, and not let go" for id_ in rows if states.get(id_) == "stopped" and rows[id_]
    ]
    found += [f"{id_} runs nowhere" for id_ in rows if states.get(id_) == "running" and not rows[id_]]
    for worker in cluster.workers:
        held = sorted(id_ for id_ in rows if rows[id_] == worker.name)
        wardens = {
            word for process in worker.cordon.processes("cordon-warden") for word in process.command[1:]
        }
        if worker.cordon.sandboxes() != held or sorted(wardens - {"run"}) != held:
            found.append(
                f"{worker.name} is to have {held}, and has {worker.cordon.sandboxes()} and {wardens}"
            )
    return found


def await_agreement(cluster):
    try:
        wait_until(lambda: not disagreements(cluster), "the cluster to converge")
    except TimeoutError:
        assert disagreements(cluster) == []


def holders(cluster, kind):
    query = f"SELECT split_part(holder, '/', 2) FROM object_pins WHERE holder LIKE '{kind}/%'"
    return set(cluster.postgres.query(query).split())


def collect_garbage(cluster):
    """As if the hour of grace had passed, so that only what is pinned is left."""
    cluster.postgres.query(A_DAY_LATER)
    left = "SELECT (SELECT count(*) FROM objects WHERE due < now()) + (SELECT count(*) FROM object_rubbish)"
    before = cluster.objects.sizes().keys()
    cluster.postgres.query("UPDATE objects SET due = now() WHERE due IS NOT NULL; NOTIFY collect_objects")
    wait_until(lambda: cluster.postgres.query(left) == "0", "the garbage to be collected")
    assert before - cluster.objects.sizes().keys()


def check_sandboxes(cluster, chaos):
    listed = listing(cluster, cluster.apis[0])
    known = {box.id for actor in chaos.actors for box in actor.boxes} | {each.id for each in chaos.beacons}
    assert known <= listed.keys()
    assert not listed.keys() & {id_ for actor in chaos.actors for id_ in actor.deleted}
    strays = [listed[id_]["labels"]["made"] for id_ in listed.keys() - known]
    assert len(strays) == len(set(strays))
    assert set(strays) <= {label for actor in chaos.actors for label in actor.unanswered}
    for actor in chaos.actors:
        for box in actor.boxes:
            actor.check(box)


def check_snapshots(cluster, chaos):
    """On a worker that has no copy of any. One whose answer was lost must be whole too, if it is listed."""
    worker = cluster.add("worker")
    promised = {id_: values for actor in chaos.actors for id_, values in actor.snapshots.items()}
    listed = {each["id"] for each in insist(cluster, "GET", "/v1/snapshots").check().json["snapshots"]}
    assert promised.keys() <= listed
    for snapshot in listed:
        made = worker.local("POST", "/v1/sandboxes", {"driver": "container", "template": snapshot}).check()
        path = f"/v1/sandboxes/{made.json['id']}"
        answer = insist(cluster, "GET", f"{path}/{FILE}").check(200, 404)
        value = answer.body.decode() if answer.status == 200 else NO_FILE
        assert snapshot not in promised or value in promised[snapshot], snapshot
        insist(cluster, "DELETE", path).check()


@pytest.fixture
def cluster(network):
    with Cluster(network, apis=2, workers=2, lease="5s") as cluster:
        cluster.add("worker", "--checkpoint-every", "3s")
        yield cluster
        print(cluster.logs())


def test_failures_under_load(cluster, origin):
    far_end = FarEnd()
    with Chaos(cluster, far_end, origin(far_end, HOST, port=PORT).address) as chaos:
        chaos.await_calm()
        for fault in (
            chaos.cut_a_worker_off,
            chaos.kill_a_worker_and_an_api_server,
            chaos.restart_the_database,
            chaos.freeze_a_worker,
            chaos.lose_the_bucket_and_a_worker,
            chaos.lose_the_database_for_a_lease,
            chaos.kill_a_server_and_leave_its_wardens,
        ):
            print(time.strftime("%T"), fault.__name__)
            fault()
            chaos.await_calm()
            assert [overlap for each in chaos.beacons for overlap in far_end.overlaps(each.id)] == []
    acknowledged = chaos.count("acknowledged")
    print(time.strftime("%T"), "acknowledged:", acknowledged, "failed:", chaos.count("failed"))
    assert len(acknowledged) == 9, "some kind of operation was never done"

    await_agreement(cluster)
    collect_garbage(cluster)
    check_sandboxes(cluster, chaos)
    check_snapshots(cluster, chaos)
    for id_ in listing(cluster, cluster.apis[0]):
        insist(cluster, "DELETE", f"/v1/sandboxes/{id_}").check()
    await_agreement(cluster)
    for id_ in holders(cluster, "snapshot"):
        insist(cluster, "DELETE", f"/v1/snapshots/{id_}").check(200, 204, 404)

    def nothing_is_held():
        cluster.postgres.query(A_DAY_LATER)
        return not holders(cluster, "sandbox") | holders(cluster, "snapshot")

    wait_until(nothing_is_held, "the last pins to go")
    assert [overlap for each in chaos.beacons for overlap in far_end.overlaps(each.id)] == []


# What follows needs a failure at one exact moment, which the load would seldom meet.


@pytest.fixture(scope="module")
def shared_pair(network):
    with Cluster(network, apis=1, workers=2, lease="4s") as cluster:
        yield cluster
        print(cluster.logs())


@pytest.fixture
def pair(shared_pair):
    for worker in shared_pair.workers:
        if not worker.process:
            worker.start()
        worker.wait_until_ready()
    return shared_pair


def make_with_file(cluster, worker):
    id_ = worker.local("POST", "/v1/sandboxes", {"driver": "container"}).check().json["id"]
    path = f"/v1/sandboxes/{id_}"
    insist(cluster, "PUT", f"{path}/{FILE}", b"kept").check()
    return id_, path


def read_after_resuming(cluster, path):
    insist(cluster, "POST", f"{path}/resume").check()
    return insist(cluster, "GET", f"{path}/{FILE}").body


@contextmanager
def trigger(cluster, when, body):
    cluster.postgres.query(
        f"CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;"
        f"CREATE {when} EXECUTE FUNCTION meddle()"
    )
    try:
        yield
    finally:
        cluster.postgres.query("DROP FUNCTION meddle CASCADE")


def test_a_worker_that_ends_before_it_has_stored_a_takeover(pair):
    first, second = pair.workers
    id_, path = make_with_file(pair, first)
    insist(pair, "POST", f"{path}/stop").check()
    first.local("POST", f"{path}/resume").check()
    with trigger(pair, "TRIGGER meddle BEFORE UPDATE OF record ON sandboxes FOR EACH ROW", "RAISE 'not now'"):
        first.crash()
        wait_until(lambda: "not now" in second.log(), "the takeover")
        assert pair.owner(id_) is second
        second.kill()
    second.start()
    assert read_after_resuming(pair, path) == b"kept"


def test_a_worker_that_dies_just_after_a_create_from_a_snapshot(pair):
    worker = pair.workers[0]
    snapshot = insist(pair, "POST", f"{make_with_file(pair, worker)[1]}/snapshots").check().json["id"]
    with trigger(pair, "TRIGGER meddle BEFORE INSERT ON object_pins FOR EACH ROW", "RAISE 'not now'"):
        made = worker.local("POST", "/v1/sandboxes", {"driver": "container", "template": snapshot}).check()
        worker.crash()
    pair.wait_until_dead(worker)
    assert read_after_resuming(pair, f"/v1/sandboxes/{made.json['id']}") == b"kept"


def test_a_snapshot_that_was_uploaded_and_never_recorded(pair):
    worker = pair.workers[0]
    id_, path = make_with_file(pair, worker)
    kept = insist(pair, "POST", f"{path}/snapshots").check().json["id"]
    insist(pair, "POST", f"{path}/stop").check()
    wait_until(lambda: not pair.owner(id_), "its worker to let it go")
    doomed = make_with_file(pair, worker)[0]
    before = holders(pair, "snapshot")
    when = "TRIGGER meddle BEFORE INSERT ON documents FOR EACH ROW WHEN (NEW.kind = 'snapshot')"
    asleep = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    with trigger(pair, when, "PERFORM pg_sleep(3); RAISE 'too late'"), ThreadPoolExecutor() as pool:
        pool.submit(worker.local, "POST", f"/v1/sandboxes/{doomed}/snapshots")
        wait_until(lambda: pair.postgres.query(asleep), "the upload to end")
        worker.crash()
    (lost,) = holders(pair, "snapshot") - before

    # The control: a pin of the same kind, which is too young to be given up.
    pair.postgres.query(
        "BEGIN; UPDATE object_pins SET made = made - interval '25 hours';"
        "INSERT INTO object_pins (holder, ref) SELECT 'snapshot/young', min(ref) FROM objects;"
        "NOTIFY collect_objects; COMMIT"
    )
    wait_until(lambda: lost not in holders(pair, "snapshot"), "its pins to go")
    assert {kept, "young"} <= holders(pair, "snapshot")
    assert id_ in holders(pair, "sandbox")


def test_a_sandbox_that_was_deleted_while_its_old_worker_uploaded_it(pair):
    id_, path = make_with_file(pair, pair.workers[0])
    insist(pair, "POST", f"{path}/stop").check()
    ref = pair.postgres.query(f"SELECT min(ref) FROM object_pins WHERE holder LIKE 'sandbox/{id_}/%'")
    insist(pair, "DELETE", path).check()
    wait_until(lambda: id_ not in pair.postgres.query("SELECT id FROM sandboxes"), "its row to go")
    pair.postgres.query(f"INSERT INTO object_pins (holder, ref) VALUES ('sandbox/{id_}/late', '{ref}')")
    pair.postgres.query(A_DAY_LATER)
    wait_until(lambda: id_ not in holders(pair, "sandbox"), "its pin to go")


def test_a_row_that_a_worker_was_given_and_never_heard_of(pair):
    id_, path = make_with_file(pair, pair.workers[0])
    insist(pair, "POST", f"{path}/stop").check()
    wait_until(lambda: not pair.owner(id_), "its worker to let it go")
    pair.postgres.query(f"UPDATE sandboxes SET worker = 'worker2', epoch = 9, writer = 0 WHERE id = '{id_}'")
    wait_until(lambda: id_ in pair.workers[1].cordon.sandboxes(), "it to be noticed", timeout=60)
    assert read_after_resuming(pair, path) == b"kept"


def test_the_far_end_would_show_egress_in_two_places(pair, origin):
    """Without the file of its lease, a warden needs none."""
    worker, far_end, enough = pair.workers[0], FarEnd(), threading.Event()
    origin(far_end, HOST, port=PORT)
    beacon = Beacon(pair, worker, enough)
    beacon.start()
    try:
        wait_until(lambda: far_end.spans(beacon.id), "the beacon")
        with worker.frozen():
            (worker.cordon.home / "lease").unlink()
            wait_until(lambda: far_end.overlaps(beacon.id), "an overlap")
    finally:
        enough.set()
        beacon.join()

"""`cordon cluster import`: a single machine's state moves into PostgreSQL, or into a cluster."""

import json
import sqlite3
from contextlib import closing

import pytest
from harness import Cordon, reply
from harness.api import Api, Served
from harness.cluster import Cluster
from harness.postgres import Postgres
from test_secrets import API, new_value, policy

LISTS = ("keys", "secrets", "quotas", "webhooks", "snapshots", "templates", "alerts")
REQUEST = f'cat note; curl -s -o /dev/null -H "Authorization: Bearer $TOKEN" https://{API}/'


@pytest.fixture
def api(origin):
    return origin(reply(), API, tls=True)


class EmptyCluster(Cluster):
    """No node has written to its database, so it has no operator's key."""

    def key(self, *_, **__):
        return ""


def lists(call):
    found = {name: call("GET", f"/v1/{name}").check().json[name] for name in LISTS}
    for secret in found["secrets"]:
        del secret["in_use"]
    for hook in found["webhooks"]:
        hook.pop("last_attempt", None)
    return found


def populate(cordon, served, value):
    """Returns an operator's key, and what is listed. The sandbox "kept" runs, and has the secret."""
    call = Api(cordon)
    key = served.key(role="operator")
    cordon("secret", "set", "acme", stdin=value).check()
    call("PATCH", "/v1/quotas/default", {"sandboxes": 7}).check()
    call(
        "POST", "/v1/webhooks", {"url": "https://hooks.example.org/", "events": ["sandbox.lifecycle.killed"]}
    ).check()
    cordon("create", "--name", "kept", *policy(cordon, {"env": "TOKEN", "secret": "acme"})).check()
    cordon(
        "exec",
        "kept",
        "--",
        "sh",
        "-c",
        "echo written > note && ! curl -s https://other.example.org/",
    ).check()
    call("POST", "/v1/sandboxes/kept/snapshots").check()
    return key, lists(call)


def ceiling_of(cordon):
    document = {
        "version": 1,
        "network": {"allow": [API, "hooks.example.org"]},
        "credentials": [{"host": API, "env": "TOKEN", "secret": "acme"}],
    }
    return "--ceiling", cordon.new_file(json.dumps(document), ".json")


def check_whole(client, call, before, value, api):
    assert lists(call) == before
    assert client("exec", "kept", "--", "sh", "-c", REQUEST).check().out == "written\n"
    assert value.encode() in api.connections[-1].received
    assert "exceeds the server's ceiling" in client("create", "--allow", "other.example.org").err


@pytest.mark.sanitized
def test_a_home_moves_into_a_database(network, api):
    value = new_value()
    with Postgres(network.new_directory("postgres")) as postgres, Cordon(network) as home:
        cordon = home.with_env(CORDON_DRIVER="container")
        store = cordon.home / "store.db"

        def move(database="cordon"):
            return cordon("cluster", "import", "--database", postgres.url(database), "--json")

        assert "nothing to import" in move().err
        with Served(cordon, *ceiling_of(cordon)) as served:
            key, before = populate(cordon, served, value)
            assert "server is running" in move().err

        # A row that PostgreSQL refuses, after others that it has taken.
        with closing(sqlite3.connect(store)) as database, database:
            database.execute("INSERT INTO known_hosts VALUES ('default', CAST(x'ff' AS TEXT), 1)")
        assert "copy the known_hosts" in move().err
        assert postgres.query("SELECT count(*) FROM secrets") == "0"
        assert not (cordon.home / "database.json").exists()
        with closing(sqlite3.connect(store)) as database, database:
            database.execute("DELETE FROM known_hosts WHERE host = CAST(x'ff' AS TEXT)")

        postgres.query("INSERT INTO secrets VALUES ('theirs', '')")
        assert "not empty" in move().err
        postgres.query("DELETE FROM secrets")

        content = store.read_bytes()
        copied = json.loads(move().check().out)["copied"]
        assert (copied["sandboxes"], copied["secrets"]) == (1, 1)
        (cordon.home / "database.json").unlink()  # as if it had been killed just after the commit
        postgres.query("DELETE FROM binding")
        assert json.loads(move().check().out) == {"copied": None}
        assert "in a database already" in move(postgres.create_database()).err

        with Served(cordon) as served:
            check_whole(served.client(key), served.api(key), before, value, api)
            cordon("rm", "kept").check()
        assert postgres.query("SELECT count(*) FROM sandboxes") == "0"
        assert store.read_bytes() == content


@pytest.mark.slow
def test_a_home_becomes_a_clusters_first_worker(network, api):
    value = new_value()
    with EmptyCluster(network, apis=0, workers=0) as cluster:
        worker = cluster.add("worker", start=False)
        alone = worker.cordon.with_env()
        alone.env = {name: text for name, text in alone.env.items() if name not in cluster.environment}
        alone.env["CORDON_DRIVER"] = "container"

        def move():
            words = (
                "--database",
                cluster.postgres.url(),
                "--cluster-key",
                cluster.key_file,
                "--node",
                worker.name,
            )
            return alone("cluster", "import", *words)

        with Served(alone, *ceiling_of(alone)) as served:
            key, before = populate(alone, served, value)
            identity = served.api()("GET", "/.well-known/jwks.json").check().json
            alone("stop", "kept").check()
            alone.run("true", options=["--label", "run=early"]).check()
            alone("secret", "set", "filed", "--file", alone.new_file("x")).check()
        assert "holds another key" in move().err
        cluster.key_file.unlink()
        assert "filed comes from a file" in move().err
        with Served(alone):
            alone("secret", "rm", "filed").check()
        move().check()

        worker.start()
        front = cluster.add("api")
        client, call = front.client(key), front.api(key)
        assert call("GET", "/.well-known/jwks.json").check().json == identity
        client("resume", "kept").check()
        check_whole(client, call, before, value, api)

        assert '"action":"exit"' in client("audit", "--json", "--label", "run=early").check().out

        # What was only on its disk has reached the bucket.
        cluster.add("worker")
        client("cluster", "drain", worker.name).check()
        worker.stop()
        copy = client("create", "--template", before["snapshots"][0]["id"]).check().out.strip()
        for name in ("kept", copy):
            assert client("exec", name, "--", "cat", "note").check().out == "written\n"

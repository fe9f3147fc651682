"""cordond: how it is started, whom it serves, and what its API refuses."""

import fcntl
import http.client
import json
import os
import select
import socket
from contextlib import suppress
from pathlib import Path

import pytest
from harness import execute, wait_until
from harness.api import Api

pytestmark = pytest.mark.sanitized

SYS_FLOCK = 73


def ask(cordon, request):
    cordon("ls").check()
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(60)
        connection.connect(str(cordon.home / "cordond.sock"))
        connection.sendall(request)
        with http.client.HTTPResponse(connection) as answer:
            answer.begin()
            return answer.status, json.load(answer)["error"]["message"]


def test_it_takes_nothing_from_the_client_that_started_it(fresh_cordon):
    with open(fresh_cordon.new_file(), "rb") as inherited:
        environment = fresh_cordon.env | {"SECRET": "hunter2"}
        execute(*fresh_cordon.command("ls"), env=environment, keep=inherited.fileno()).check()
        server = fresh_cordon.server()
        held = {server.link(f"fd/{number}") for number in os.listdir(f"/proc/{server.pid}/fd")}
        assert str(fresh_cordon.home) in held and inherited.name not in held
    assert Path(f"/proc/{server.pid}/environ").read_bytes().split(b"\0")[1:] == [b""]
    assert server.link("cwd") == "/"
    assert os.getsid(server.pid) == server.pid
    modes = {}
    for path in [fresh_cordon.home, *fresh_cordon.home.iterdir()]:
        with suppress(FileNotFoundError):  # the draft of a file that is being replaced
            modes[path.name] = path.lstat().st_mode & 0o077
    assert "cordond.sock" in modes and not any(modes.values()), modes


def test_no_second_one_is_started_when_the_client_that_starts_it_is_killed(fresh_cordon):
    def waits_for_a_lock(pid):
        """In a pid namespace, /proc/locks leaves out a lock whose taker has died, with its waiters."""
        return Path(f"/proc/{pid}/syscall").read_text().startswith(f"{SYS_FLOCK} ")

    fresh_cordon.home.mkdir(0o700)
    with open(fresh_cordon.home / "cordond.pid", "w") as claim:
        fcntl.flock(claim, fcntl.LOCK_EX)
        with fresh_cordon.start("ls"):
            (server,) = wait_until(lambda: fresh_cordon.processes("cordond"), "the server")
        with fresh_cordon.start("ls") as second:
            wait_until(lambda: waits_for_a_lock(second.pid), "the second client to wait for that server")
            fcntl.flock(claim, fcntl.LOCK_UN)
            assert second.wait() == 0
    assert fresh_cordon.processes("cordond") == [server]


@pytest.mark.needs_root
def test_a_client_from_another_network_namespace_is_refused(cordon):
    cordon("ls").check()
    result = execute("unshare", "--net", *cordon.command("ls"), env=cordon.env).check(125)
    assert "another network namespace" in result.err


def test_a_home_may_have_a_long_path(fresh_cordon):
    fresh_cordon.home = fresh_cordon.directory / ("long name, with: signs " * 8)
    cordon = fresh_cordon.with_env(CORDON_HOME=str(fresh_cordon.home), CORDON_DRIVER="container")
    assert cordon.run("echo", "fine").check().out == "fine\n"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not JSON"),
        (b"[]", "expected a JSON object"),
        (b'{"cpu": 1}', "no member 'cpu'"),
        (b'{"cpus": "2"}', "cpus must be a whole number"),
        (b'{"cpus": 1, "cpus": 2}', "duplicate"),
        (b'{"host": {"proxy": ""}}', "no member 'proxy'"),
        (b'{"policy": {"version": 1, "netwrk": {}}}', "network"),
        (b'{"cpus": 4, "policy": {"version": 1, "limits": {"cpus": 2}}}', "the policy's limits"),
    ],
)
def test_a_bad_create_is_refused_with_its_cause(cordon, body, cause):
    head = b"POST /v1/sandboxes HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body)
    status, message = ask(cordon, head + body)
    assert status == 400
    assert cause in message


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (b"GET /v2/sandboxes HTTP/1.1\r\n\r\n", 404),
        (b"PUT /v1/sandboxes HTTP/1.1\r\n\r\n", 405),
        (b"GET /v1/sandboxes/%00 HTTP/1.1\r\n\r\n", 404),
        (b"GET /v1/sandboxes?limit=%0 HTTP/1.1\r\n\r\n", 400),
        (b"GET /v1/keys?limit=0 HTTP/1.1\r\n\r\n", 400),
        (b"GET /v1/keys?cursor=zz HTTP/1.1\r\n\r\n", 400),
        (b"GET /v1/keys?tenant=a HTTP/1.1\r\n\r\n", 400),
        (b"GET /v1/keys HTTP/1.1\r\nCordon-Tenant: ../a\r\n\r\n", 400),
        (b"POST /v1/keys HTTP/1.1\r\nIdempotency-Key: a\r\n\r\n", 400),
        (b"GET /v1/sandboxes/../audit HTTP/1.1\r\n\r\n", 404),
        (b"POST /v1/sandboxes HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", 400),
        (b"\x16\x03\x01 garbage\r\n\r\n", 400),
    ],
)
def test_a_bad_request_is_refused(cordon, request_, status):
    assert ask(cordon, request_)[0] == status


def test_the_first_clients_soft_limits_do_not_reach_later_sandboxes(fresh_cordon):
    execute(
        "prlimit", "--fsize=1000000:", "--cpu=50:", *fresh_cordon.command("ls"), env=fresh_cordon.env
    ).check()
    assert fresh_cordon.sh("ulimit -f; ulimit -t", "--driver", "container").out == "unlimited\nunlimited\n"


def test_a_body_has_a_limit_of_values(cordon):
    api = Api(cordon)
    for count, cause in [(249_999, "expected a JSON object"), (250_000, "limit of 250000 JSON values")]:
        assert cause in api("POST", "/v1/sandboxes", [{}] * count).check(400).message
    assert "no member 'a'" in api("POST", "/v1/sandboxes", {"a": '",[{\\' * 300_000}).check(400).message


def test_a_policy_of_ten_thousand_rules_may_be_an_object(cordon):
    rules = [
        {"host": f"h{i}.example.org", "methods": ["GET", "HEAD"], "paths": ["/a"]} for i in range(10_000)
    ]
    spec = {"driver": "container", "policy": {"version": 1, "network": {"allow": rules}}}
    api = Api(cordon)
    api("DELETE", f"/v1/sandboxes/{api('POST', '/v1/sandboxes', spec).check(201).json['id']}").check(204)


@pytest.mark.parametrize(("route", "status"), [("commands", b"101"), ("snapshots", b"102")])
def test_a_client_that_does_not_read_cannot_hold_a_sandbox(fresh_cordon, route, status):
    cordon = fresh_cordon
    api = Api(cordon)
    path = f"/v1/sandboxes/{api('POST', '/v1/sandboxes', {'driver': 'container'}).check(201).json['id']}"
    body = b'{"arguments": ["true"]}' if route == "commands" else b""
    command = (
        f"POST {path}/{route} HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: cordon-stream\r\n"
        f"Prefer: progress\r\nContent-Length: {len(body)}\r\n\r\n"
    ).encode() + body
    request = b"GET /v1/caller HTTP/1.1\r\n\r\n"

    def connect():
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(60)
        connection.connect(str(cordon.home / "cordond.sock"))
        return connection

    def answers_that_fit():
        """Each is charged the same to its sender, until the charges reach the size of its buffer."""
        ours, theirs = socket.socketpair()
        count = 0
        with ours, theirs, connect() as connection, suppress(BlockingIOError):
            connection.sendall(request)
            answer = connection.recv(65536)
            ours.setblocking(False)
            while ours.send(answer):
                count += 1
        return count

    with connect() as connection:
        connection.sendall(request * answers_that_fit() + command)
        watch = select.poll()
        watch.register(connection, select.POLLRDHUP)
        assert watch.poll(50_000)  # before the server would give up on a whole answer
        assert b"HTTP/1.1 " + status not in b"".join(iter(lambda: connection.recv(65536), b""))
    with connect() as connection:
        connection.sendall(command)
        assert connection.recv(65536).startswith(b"HTTP/1.1 " + status)
    api("DELETE", path).check(204)

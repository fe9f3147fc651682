"""Too many of a thing at once, under a cap on memory. See docs/soak.md."""

import socket
import threading
from collections import Counter
from contextlib import ExitStack

import pytest
from harness import reply, wait_until
from harness.hostile import INSPECTED, CappedForCrowds, Rig, frame

pytestmark = pytest.mark.slow

HOOK = {"events": ["sandbox.lifecycle.updated"], "name": "a", "signatureSecret": "secret"}


@pytest.fixture
def rig(network):
    """It has room for two sandboxes besides its own, so that other work waits."""
    with Rig(network, "--max-sandboxes", "3", kind=CappedForCrowds) as made, made.unharmed():
        yield made


def flood(count, send):
    """How many were taken, and the answers to the rest."""
    answers = [send(number) for number in range(count)]
    refusals = {(answer.status, answer.body.decode()) for answer in answers if answer.status >= 300}
    return sum(answer.status < 300 for answer in answers), str(refusals)


def test_hooks(rig):
    api = rig.server.control()
    taken, refusals = flood(1000, lambda _: api("POST", "/events/webhooks", HOOK | {"url": "https://a.test"}))
    assert taken == 16
    assert "16" in refusals


def test_a_hooks_queue(rig, origin):
    receiver = origin(reply(b"HTTP/1.1 500 No\r\nContent-Length: 0\r\n\r\n"))
    api = rig.server.control()
    api("POST", "/events/webhooks", HOOK | {"url": receiver.url}).check(201)
    order = {"templateID": "base", "metadata": {"a": "a" * 200_000}}
    path = f"/sandboxes/{api('POST', '/v2/sandboxes', order).check().json['sandboxID']}/timeout"
    for number in range(2500):
        api("POST", path, {"timeout": 1000 + number}).check()
    wait_until(
        lambda: "its queue is full" in rig.server.log.read_text() + rig.cordon.log(), "the queue to fill"
    )
    assert sum(file.stat().st_size for file in rig.cordon.home.glob("webhooks/**/*")) < 17 << 20


def test_operations(rig):
    api = rig.server.api(rig.server.key("crowd"))
    for _ in range(2):
        api("POST", "/v1/sandboxes", {"driver": "container", "ttl": "2m"}).check(201)
    order, later = {"driver": "container", "wait": "1m", "ttl": "1s"}, {"Prefer": "respond-async"}
    taken, refusals = flood(2000, lambda _: api("POST", "/v1/sandboxes", order, later))
    assert taken == 256
    assert "256 operations" in refusals


def test_builds(rig):
    api = rig.server.control()
    recipe = {"fromTemplate": "base", "steps": [{"type": "RUN", "args": ["sleep 600"]}]}

    def build(number):
        made = api("POST", "/v3/templates", {"name": f"t{number}"}).check().json
        return api("POST", f"/v2/templates/{made['templateID']}/builds/{made['buildID']}", recipe)

    taken, refusals = flood(200, build)
    for number in range(taken):
        api("DELETE", f"/templates/t{number}")
    assert taken == 16
    assert "template builds (16)" in refusals


def test_strangers_connections(rig):
    with ExitStack() as stack:
        held = []
        for _ in range(900):
            held.append(stack.enter_context(socket.create_connection(("127.0.0.1", rig.server.port))))
            held[-1].sendall(b"GET / HTTP/1.1\r\nX: " + b"a" * 60_000)
            held[-1].setblocking(False)

        def is_open(peer):
            try:
                return bool(peer.recv(1000))
            except OSError as error:
                return isinstance(error, BlockingIOError)

        wait_until(lambda: sum(map(is_open, held)) <= 512, "the oldest to be displaced")
        assert is_open(held[-1])
        rig.server.control()("GET", "/v2/sandboxes").check()


def test_a_tenants_connections(rig):
    key = rig.server.key("crowd")
    request = f"GET /v1/sandboxes HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n\r\n"
    with ExitStack() as stack:

        def status():
            peer = stack.enter_context(socket.create_connection(("127.0.0.1", rig.server.port)))
            peer.sendall(request.encode())
            return peer.recv(1000).split()[1]

        assert Counter(status() for _ in range(900)) == {b"200": 512, b"429": 900 - 512}
        rig.server.control()("GET", "/v2/sandboxes").check()


# Sends one request to each of COUNT names, from a connection of its own, and then reads the answers.
REQUESTS = """
import resource, socket, ssl, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
context, held = ssl.create_default_context(), []
for number in range(int(sys.argv[1])):
    name = f"n{number}.many.example.org"
    held.append(context.wrap_socket(socket.create_connection((name, 443)), server_hostname=name))
    held[-1].sendall(f"GET / HTTP/1.1\\r\\nHost: {name}\\r\\n\\r\\n".encode())
print("sent", flush=True)
print(sum(peer.recv(1000).startswith(f"HTTP/1.1 {sys.argv[2]}".encode()) for peer in held))
"""
MANY = "*.many.example.org"


def test_dials(rig, origin):
    """The server takes connections, and begins no handshake."""
    give_up = threading.Event()
    server = origin(lambda _: give_up.wait(120), MANY, port=443)
    command = rig.box("exec", "-d", "--", "python3", "-c", REQUESTS, "700", "502").check().out.strip()
    wait_until(lambda: "sent" in rig.box("logs", command).check().out, "the requests")
    wait_until(lambda: len(server.connections) >= 256, "the dials")
    assert len(server.connections) == 256
    give_up.set()
    wait_until(lambda: rig.box("logs", command).check().out.split() == ["sent", "700"], "the answers")
    assert len(server.connections) >= 700


def test_kept_connections(rig, origin):
    server = origin(reply(), MANY, tls=True)
    assert rig.python(REQUESTS, 700, 200).split() == ["sent", "700"]
    wait_until(
        lambda: sum(not each.finished.is_set() for each in server.connections) <= 256, "some to be closed"
    )


# Sends the frames on its stdin on each of COUNT connections. The last is a ping, whose answer it awaits.
STREAMS = f'''
import socket, ssl, sys
context, frames, held = ssl.create_default_context(), sys.stdin.buffer.read(), []
context.set_alpn_protocols(["h2"])
for _ in range(int(sys.argv[1])):
    peer = socket.create_connection(("{INSPECTED}", 443))
    held.append(context.wrap_socket(peer, server_hostname="{INSPECTED}"))
    held[-1].sendall(b"PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n")
    answers = held[-1].makefile("rb")
    for piece in frames, frames[-17:]:
        held[-1].sendall(piece)
        while (head := answers.read(9))[3] != 6:
            payload = answers.read(int.from_bytes(head[:3]))
            if head[3] == 3:
                print(int.from_bytes(payload))
        answers.read(8)
'''


def test_streams_in_all(rig):
    headers, settings, ping, end_headers, refused = 1, 4, 6, 4, "7"
    post = (
        b"\x83\x87\x04\x04/rpc"
        + bytes([1, len(INSPECTED)])
        + INSPECTED.encode()
        + b"\x0f\x10\x10application/json"
    )
    frames = frame(settings, 0, 0) + b"".join(
        frame(headers, end_headers, 2 * n + 1, post) for n in range(100)
    )
    resets = rig.python(STREAMS, 200, stdin=frames + frame(ping, 0, 0, bytes(8))).split()
    assert Counter(resets) == {refused: 200 * 100 - 2048}

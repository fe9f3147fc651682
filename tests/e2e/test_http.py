"""How allowed HTTP and TLS traffic is carried, seen by real clients in a real sandbox."""

import hashlib
import os
import re
import socket
import struct
import textwrap
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import reply
from harness.probes import status

pytestmark = pytest.mark.usefixtures("driver")
sanitized = pytest.mark.sanitized
container_only = pytest.mark.parametrize("driver", ["container"])
both_schemes = pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])

WEB = "allowed.example.org"
ORIGIN = "origin.example.org"
ALLOW = ("--allow", WEB, "--allow", ORIGIN)
MIB, GIB = 1 << 20, 1 << 30
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok\n"
STREAM = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"

PRELUDE = f"""
import http.client, resource, socket, ssl, sys
WEB, ORIGIN = {WEB!r}, {ORIGIN!r}
context = ssl.create_default_context()
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

def secure(host):
    return http.client.HTTPSConnection(host, context=context)

def get(connection, path="/"):
    connection.request("GET", path)
    response = connection.getresponse()
    response.read()
    return response.status

def pause(text):
    print(text, flush=True)
    sys.stdin.readline()
"""


def python(cordon, script, *options):
    return cordon.run("python3", "-c", PRELUDE + textwrap.dedent(script), options=options or ALLOW).check()


@contextmanager
def paused(cordon, *command):
    """Gives the first line that the command prints, and its gateway's peak memory by then, in MiB."""
    with cordon.start("run", *ALLOW, "--", *command, timeout=600) as child:
        line = child.stdout.readline().decode().strip()
        assert line, child.stderr.read().decode()
        (gateway,) = cordon.processes("cordon-gateway")
        peak = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{gateway.pid}/status").read_text())
        print(f"the gateway's peak: {peak[0]} KiB")
        yield line, int(peak[0]) / 1024


def reset(connection):
    connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


@sanitized
def test_one_connection_carries_many_kinds_of_request(cordon, web):
    (web.files / "page").write_text("text\n")
    url = f"https://{WEB}/files"
    requests = [
        f"{url}/page",
        f"--head {url}/page",
        f"-H 'If-None-Match: *' {url}/page",
        f"-T /etc/passwd -H 'Transfer-Encoding: chunked' {url}/up",
        f"-X DELETE {url}/page",
        f"https://{WEB}/@scope%2fname?a=%20é",
    ]
    each = "-sS -o /dev/null -w '%{http_code}:%{num_connects} '"
    result = cordon.sh("curl " + " --next ".join(f"{each} {words}" for words in requests), *ALLOW).check()
    assert result.out.split() == ["200:1", "200:0", "304:0", "201:0", "204:0", "200:0"]
    assert (web.files / "up").read_text().startswith("root:")
    assert web.requests()[-1].target.lower() == "/@scope%2fname?a=%20%c3%a9"
    assert {request.sni for request in web.requests()} == {WEB}


@sanitized
@container_only
def test_either_scheme_and_old_versions_work_on_any_port(cordon, web):
    script = (
        status(f"http://{WEB}:8080/", "--http1.0")
        + status(f"https://{WEB}:8443/", "--http1.0")
        + status(f"https://{WEB}:8443/", "--tls-max", "1.2")
        + status(f"https://{WEB}:8443/", "--http2")
        + status(f"http://{WEB}:8080/", "--http2")
    )
    result = cordon.sh(script, "--allow", f"{WEB}:8080", "--allow", f"{WEB}:8443")
    assert result.out.split() == ["200"] * 5


@sanitized
@container_only
def test_pipelined_requests_are_answered_in_order(cordon, web):
    script = """
        with context.wrap_socket(socket.create_connection((WEB, 443)), server_hostname=WEB) as tls:
            requests = [f"GET /{n} HTTP/1.1\\r\\nHost: {WEB}\\r\\n\\r\\n" for n in range(200)]
            tls.sendall("".join([*requests, "GET /200 HTTP/1.0\\r\\n\\r\\n"]).encode())
            print(tls.makefile().read())
    """
    assert re.findall(r"GET /(\d+)", python(cordon, script).out) == [str(n) for n in range(201)]


@sanitized
@both_schemes
def test_bodies_arrive_unchanged(cordon, web, tls):
    content = os.urandom(8 * MIB + 1)
    url = f"{'https' if tls else 'http'}://{WEB}/files/blob"
    result = cordon.sh(f"curl -fsS -T - {url} && curl -fsS {url} | sha256sum", *ALLOW, stdin=content).check()
    assert (web.files / "blob").read_bytes() == content
    assert result.out.split()[0] == hashlib.sha256(content).hexdigest()


@sanitized
@container_only
def test_expect_is_the_servers_to_answer(cordon, origin):
    def handler(connection):
        while b"/yes" in connection.read_head():
            connection.send(b"HTTP/1.1 100 Continue\r\n\r\n")
            connection.read(4)
            connection.send(OK)
        connection.send(b"HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n")
        connection.read_to_end()

    server = origin(handler, tls=True)
    options = ("-H", "Expect: 100-continue", "--expect100-timeout", "100", "-d", "body")
    result = cordon.sh(status(f"{server.url}/yes", *options) + status(f"{server.url}/no", *options), *ALLOW)
    assert result.out.split() == ["200", "401"]
    assert server.received().count(b"body") == 1


@sanitized
@both_schemes
def test_each_piece_of_a_stream_arrives_before_the_next_is_made(cordon, origin, tls):
    def handler(connection):
        connection.read_head()
        connection.send(STREAM)
        for number in range(3):
            connection.send(b"2\r\n%d\n\r\n" % number)
            assert acknowledged.acquire(timeout=120)
        connection.send(b"0\r\n\r\n")

    def acknowledge(connection):
        while connection.read_head():
            acknowledged.release()
            connection.send(OK)

    acknowledged = threading.Semaphore(0)
    server, other = origin(handler, tls=tls), origin(acknowledge, "ack.example.org")
    script = (
        f"set -o pipefail; curl -sSN {server.url} | while read -r n; do echo $n $(curl -sS {other.url}); done"
    )
    assert cordon.sh(script, "--allow", "*.example.org").check().out == "0 ok\n1 ok\n2 ok\n"


@container_only
def test_a_stream_may_be_silent_for_longer_than_any_of_the_gateways_timers(cordon, origin):
    def handler(connection):
        connection.read_head()
        connection.send(STREAM + b"1\r\na\r\n")
        time.sleep(62)
        connection.send(b"1\r\nb\r\n0\r\n\r\n")

    assert cordon.sh(f"curl -sS {origin(handler, tls=True).url}", *ALLOW).check().out == "ab"


@sanitized
@both_schemes
def test_a_cut_response_is_an_error_whatever_its_framing(cordon, origin, tls):
    responses = {
        b"/sized": b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart",
        b"/chunked": STREAM + b"4\r\npart\r\n",
        b"/unframed": b"HTTP/1.1 200 OK\r\n\r\npart",
        b"/whole": b"HTTP/1.1 200 OK\r\n\r\npart",
    }

    def handler(connection):
        path = connection.read_head().split()[1]
        connection.send(responses[path])
        if tls and path == b"/whole":
            connection.socket.unwrap()
        elif not tls and path == b"/unframed":
            reset(connection)

    url = origin(handler, tls=tls).url
    cases = [f"{url}/sized", f"{url}/chunked", f"{url}/unframed", f"--http1.0 {url}/chunked", f"{url}/whole"]
    script = "".join(f"curl -s -o /dev/null {case} && echo whole || echo cut\n" for case in cases)
    result, records = cordon.audited(script, *ALLOW)
    assert result.out.split() == ["cut"] * 4 + ["whole"]
    ends = [record for record in records if record.get("action") == "end"]
    assert [(end["status"], "error" in end) for end in ends] == [(200, True)] * 4 + [(200, False)]


@sanitized
def test_an_answer_survives_an_unread_upload(cordon, origin):
    """Python sends the whole body before it reads, so a reset would hide both of these."""

    def handler(connection):
        connection.read_head()
        connection.send(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")

    origin(handler, tls=True)
    script = """
        for host in (ORIGIN, WEB):
            connection = secure(host)
            connection.request("POST", "/", bytes(16 << 20))
            print(connection.getresponse().status)
    """
    assert python(cordon, script, "--allow", ORIGIN, "--allow-read", WEB).out.split() == ["413", "403"]


@sanitized
@container_only
def test_a_server_that_drops_kept_connections_goes_unnoticed(cordon, origin):
    def handler(connection):
        connection.read_head()
        connection.send(OK)
        connection.read_head()

    server = origin(handler, tls=True)
    assert python(cordon, "c = secure(ORIGIN); print({get(c) for _ in range(5)})").out == "{200}\n"
    assert len(server.connections) == 5


@sanitized
def test_half_close_reaches_the_server_and_the_answer_comes_back(cordon, origin):
    def handler(connection):
        connection.read_to_end()
        connection.send(OK)

    origin(handler)
    script = """
        with socket.create_connection((ORIGIN, 80)) as plain:
            plain.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
            plain.shutdown(socket.SHUT_WR)
            print(plain.makefile().read().split()[-1])
    """
    assert python(cordon, script).out == "ok\n"


@container_only
def test_abandoned_requests_give_their_places_back(cordon, origin):
    def handler(connection):
        connection.read_head()
        connection.send(STREAM)
        connection.read_to_end()

    origin(handler)
    script = """
        for _ in range(2200):
            with socket.create_connection((ORIGIN, 80)) as plain:
                plain.sendall(f"GET / HTTP/1.1\\r\\nHost: {ORIGIN}\\r\\n\\r\\n".encode())
                assert plain.recv(1000).startswith(b"HTTP/1.1 200")
    """
    assert python(cordon, script).denials == []


@sanitized
def test_websocket_frames_pass_after_the_upgrade(cordon, origin):
    upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"

    def handler(connection):
        assert upgrade.encode() in connection.read_head()
        connection.send(f"HTTP/1.1 101 Switching Protocols\r\n{upgrade}".encode() + b"\x81\x02hi")
        connection.send(connection.read(8))
        connection.read_to_end()

    origin(handler, tls=True)
    script = f"""
        with context.wrap_socket(socket.create_connection((ORIGIN, 443)), server_hostname=ORIGIN) as tls:
            tls.sendall(("GET / HTTP/1.1\\r\\nHost: {ORIGIN}\\r\\n" + {upgrade!r}).encode())
            incoming = tls.makefile("rb")
            while incoming.readline().strip():
                pass
            first = incoming.read(4)
            tls.sendall(bytes.fromhex("818200000000796f"))
            print(first.hex(), incoming.read(8).hex())
    """
    assert python(cordon, script).out.split() == ["81026869", "818200000000796f"]


@sanitized
@container_only
@pytest.mark.parametrize("protocol", ["http", "tls"])
def test_a_large_client_hello(cordon, network, web, protocol):
    """Post-quantum key shares make one span packets; a long ALPN list makes this one span records."""
    script = f"""
        context.load_verify_locations(cadata={network.authority.path.read_text()!r})
        context.set_alpn_protocols([str(n) * 60 for n in range(100, 200)] + ["http/1.1"])
        print(get(secure(WEB)))
    """
    assert python(cordon, script, *cordon.policy(allow=[{"host": WEB, "protocol": protocol}])).out == "200\n"


@sanitized
@container_only
def test_a_failure_upstream_is_named_in_the_502(cordon, network, origin):
    origin(reply(), "wrong.example.org", tls=network.authority.issue("right.example.org"))
    origin(reply(b"SSH-2.0-server\r\n"), "garbled.example.org", tls=True)
    script = "curl -sS -w '%{http_code}\\n' https://wrong.example.org/ https://garbled.example.org/"
    lines = cordon.sh(script, "--allow", "*.example.org").check().out.splitlines()
    assert "hostname mismatch" in lines[0]
    assert "response is malformed" in lines[2]
    assert lines[1::2] == ["502", "502"]


@sanitized
@container_only
def test_a_client_that_rejects_the_certificate_is_on_record(cordon, network, web):
    script = f"cat >/tmp/pinned.pem; curl -s --cacert /tmp/pinned.pem --capath /nowhere https://{WEB}/"
    result, records = cordon.audited(script, *ALLOW, stdin=network.authority.path.read_text())
    assert result.returncode == 60
    assert [record["host"] for record in records if "unknown ca" in record.get("error", "")] == [WEB]


@container_only
def test_a_gibibyte_each_way_takes_little_memory(fresh_cordon, web, origin):
    def swallow(connection):
        head = connection.read_head()
        left = GIB + len(head) - len(connection.received)
        while left > 0 and (data := connection.socket.recv(MIB)):
            left -= len(data)
        assert left == 0
        connection.send(OK)

    with (web.files / "large").open("wb") as sparse:
        sparse.truncate(GIB)
    upload = f"curl -fsS -H Expect: -H Transfer-Encoding: -H 'Content-Length: {GIB}' -T - "
    script = f"curl -fsS https://{WEB}/files/large | {upload} {origin(swallow, tls=True).url} && read"
    with paused(fresh_cordon, "bash", "-c", script) as (answer, peak):
        assert (answer, peak < 32) == ("ok", True)


@container_only
def test_a_thousand_idle_connections_take_little_memory(fresh_cordon, web):
    script = """
connections = [secure(WEB) for _ in range(1000)]
pause({get(connection) for connection in connections * 2})
"""
    with paused(fresh_cordon, "python3", "-c", PRELUDE + script) as (statuses, peak):
        assert (statuses, peak < 64) == ("{200}", True)


FLOODS = {
    "heads": "socket.create_connection((WEB, 80))",
    "hellos": "socket.create_connection((WEB, 443))",
    "downloads": "context.wrap_socket(socket.create_connection((WEB, 443)), server_hostname=WEB)",
}
UNFINISHED = {
    "heads": 'b"GET / HTTP/1.1\\r\\nA: " + b"a" * 60000',
    "hellos": '(b"\\x16\\3\\1\\x40\\0" + b"\\1\\2\\0\\0" * 4096) * 7',
    "downloads": 'f"GET /files/unread HTTP/1.1\\r\\nHost: {WEB}\\r\\n\\r\\n".encode()',
}


@container_only
@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_stays_within_the_budget_and_old_connections_are_served(fresh_cordon, web, flood):
    # In all, four times the budget. Much more would use up the memory that the whole machine has for TCP.
    (web.files / "unread").write_bytes(bytes(MIB // 4))
    script = f"""
old, held = secure(WEB), []
for turn in range(2100):
    assert turn % 300 or get(old) == 200
    try:
        held.append({FLOODS[flood]})
        held[-1].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        held[-1].sendall({UNFINISHED[flood]})
    except OSError:
        pass
pause(get(old))
"""
    with paused(fresh_cordon, "python3", "-c", PRELUDE + script) as (answer, peak):
        assert (answer, peak < 128) == ("200", True)


@sanitized
@container_only
def test_a_reads_body_cannot_carry_a_second_request(cordon, origin):
    server = origin(reply(), ORIGIN)
    script = status(f"http://{ORIGIN}/", "-X", "GET", "-d", "hidden")
    assert cordon.sh(script, "--allow-read", ORIGIN).out.strip() == "403"
    assert server.connections == []
    assert cordon.sh(script, "--allow", ORIGIN).out.strip() == "200"
    assert b"\r\nConnection: close\r\n" in server.received()


@sanitized
@container_only
def test_a_request_that_the_client_gave_up_on_is_not_sent_again(cordon, origin):
    def answer_once(connection):
        connection.read_head()
        connection.send(OK)
        connection.read_head()
        arrived.set()
        connection.read_to_end()

    arrived, server = threading.Event(), origin(answer_once, ORIGIN)
    script = f"curl -s http://{ORIGIN}/first http://{ORIGIN}/slow & read; kill $!; wait; sleep 1"
    with cordon.start("run", *ALLOW, "--", "bash", "-c", script) as child:
        assert arrived.wait(120)
        child.communicate(b"\n")
        assert child.returncode == 0
    assert server.received().count(b"GET /slow") == 1

"""`cordon serve` as a server for E2B's clients: what it prints, whom it lets in, and sandboxes' ports."""

import http.client
import json
import os
import re
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from e2b import AuthenticationException, Sandbox
from harness import execute, reply, wait_until
from harness.api import Served
from harness.e2b import E2bServer
from harness.processes import TIMEOUT

pytestmark = pytest.mark.sanitized

DOMAIN = "sandboxes.example.org"
TRAFFIC = "E2b-Traffic-Access-Token"
ECHO = """
import http.server, json, sys
class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        open("/tmp/seen", "a").write(self.path + "\\n")
        self.send_response(200)
        self.send_header("Set-Cookie", "own=1; Path=/")
        self.send_header("Set-Cookie", "wide=1;  dOmain=example.org")
        self.send_header("Strict-Transport-Security", "max-age=1; includeSubDomains")
        self.send_header("Location", "https://elsewhere.example.org/")
        self.end_headers()
        self.wfile.write(json.dumps({k.lower(): v for k, v in self.headers.items()}).encode())
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Echo).serve_forever()
"""
SILENT = """
import socket
server, held = socket.create_server(("127.0.0.1", 8001), backlog=256), []
while True:
    open("/tmp/held", "w").write(str(len(held)))
    held.append(server.accept())
"""


def with_echo(port=8000, **options):
    sandbox = Sandbox.create(**options)
    sandbox.files.write("echo.py", ECHO)
    sandbox.commands.run(f"python3 echo.py {port}", background=True, timeout=0)
    sandbox.commands.run(f"until curl -s localhost:{port}/ready; do sleep 0.05; done", timeout=TIMEOUT)
    return sandbox


def visit(server, sandbox, path="/", port=8000, **headers):
    return server.api()("GET", path, headers={"Host": sandbox.get_host(port), **headers})


def test_the_printed_variables_are_all_that_a_program_needs(fresh_cordon):
    with Served(fresh_cordon.with_env(CORDON_DRIVER="container")) as served:
        served.wait_until(lambda: "share this host's kernel" in served.log.read_text())
        exports = "\n".join(re.findall(r"(?m)^  export .*", served.log.read_text()))
        environment = fresh_cordon.env | {"PATH": f"{fresh_cordon.program.parent}:/usr/bin:/bin"}
        script = f'{exports}\ncurl -fsS -H "X-API-Key: $E2B_API_KEY" "$E2B_API_URL/v2/sandboxes"; echo; env'
        listing, *lines = execute("sh", "-ec", script, env=environment).check().out.splitlines()
        variables = dict(line.split("=", 1) for line in lines)

        assert listing == "[]"
        assert variables["E2B_SANDBOX_URL"] == variables["E2B_VOLUME_API_URL"] == served.url
        assert variables["E2B_DOMAIN"] == f"sandbox.localhost:{served.port}"
        assert re.fullmatch("e2b_[0-9a-f]+", variables["E2B_API_KEY"])
        assert variables["E2B_API_KEY"][4:] not in served.log.read_text() + fresh_cordon.log()
        fresh_cordon("key", "rm", variables["E2B_API_KEY"]).check()
        served.api(variables["E2B_API_KEY"])("GET", "/v2/sandboxes").check(401)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--domain", "a.example.org"], "need --listen"),
        (["--listen", "127.0.0.1:0", "--domain", "*.example.org"], "--domain takes a name"),
        (["--listen", "127.0.0.1:0", "--domain", "192.0.2.1"], "--domain takes a name"),
        (["--listen", "127.0.0.1:0", "--e2b-driver", "docker"], "--e2b-driver"),
        (["--listen", "127.0.0.1:0", "--e2b-internet", "missing.yaml"], "missing.yaml"),
    ],
)
def test_bad_options(fresh_cordon, options, cause):
    assert cause in fresh_cordon("serve", *options).check(2).err


def test_strangers_and_mistakes_get_e2bs_shape_of_error(e2b):
    wrong = e2b.api_key[:-1] + ("0" if e2b.api_key[-1] != "0" else "1")
    with pytest.raises(AuthenticationException):
        Sandbox.create(api_key=wrong)
    for answer, status in (
        (e2b.api()("GET", "/v2/sandboxes"), 401),
        (e2b.control()("GET", "/sandboxes/x/nothing"), 404),
        (e2b.control()("PATCH", "/v2/sandboxes"), 405),
        (e2b.control()("POST", "/v2/sandboxes", b"{"), 400),
        (e2b.control()("GET", "/v2/sandboxes?limit=%zz"), 400),
        (e2b.control(e2b.key(role="viewer"))("POST", "/v2/sandboxes", {"templateID": "base"}), 403),
        (e2b.envd("a b", None)("GET", "/health"), 400),
        (e2b.envd("0123456789ab", None)("GET", "/health"), 502),
    ):
        assert (answer.status, answer.json["code"]) == (status, status)
        assert answer.json["message"]


def test_a_token_opens_only_its_own_sandbox_and_only_for_its_purpose(e2b):
    mine, other = (e2b.control()("POST", "/v2/sandboxes", {"templateID": "base"}).json for _ in range(2))

    def processes(token):
        return e2b.envd(mine["sandboxID"], token)("POST", "/process.Process/List", {})

    processes(mine["envdAccessToken"]).check(200)
    for token in (None, other["envdAccessToken"], mine["trafficAccessToken"], e2b.api_key):
        assert processes(token).check(401).json["code"] == "unauthenticated"
    e2b.control(mine["envdAccessToken"])("GET", "/v2/sandboxes").check(401)
    e2b.envd(mine["sandboxID"], None)("GET", "/health").check(204)


def test_tokens_outlast_the_server(fresh_cordon):
    with E2bServer(fresh_cordon) as first, first.in_environment():
        sandbox = Sandbox.create()
        first.end(signal.SIGKILL)
        with E2bServer(fresh_cordon, port=first.port, key=first.api_key):
            assert sandbox.commands.run("echo here").stdout == "here\n"


def test_a_port_needs_a_token(e2b):
    sandbox, other = with_echo(), Sandbox.create()
    assert "--public-ports" in visit(e2b, sandbox, "/none").check(403).json["message"]
    visit(e2b, sandbox, "/wrong", **{TRAFFIC: other.traffic_access_token}).check(403)
    ours = {TRAFFIC: sandbox.traffic_access_token, "X-API-Key": e2b.api_key, "Authorization": "Basic YTpi"}
    seen = visit(e2b, sandbox, "/right?a=%2F", **ours).check(200).json

    assert sandbox.files.read("/tmp/seen").split() == ["/ready", "/right?a=%2F"]
    assert (seen["host"], seen["authorization"]) == (sandbox.get_host(8000), "Basic YTpi")
    assert e2b.api_key not in json.dumps(seen)
    assert sandbox.traffic_access_token not in json.dumps(seen)


def test_a_page_has_its_own_origin_only_under_its_own_host(e2b):
    sandbox = with_echo()
    token = {TRAFFIC: sandbox.traffic_access_token}
    own = visit(e2b, sandbox, **token).check(200).headers
    assert own.get_all("Set-Cookie") == ["own=1; Path=/"]
    assert own["Location"] and not own["Content-Security-Policy"]
    assert not own["Strict-Transport-Security"]

    shared = e2b.envd(sandbox.sandbox_id, None, 8000)("GET", "/", headers=token).check(200).headers
    assert not shared["Set-Cookie"]
    assert shared["Content-Security-Policy"].startswith("sandbox ")
    # Neither API is served under a sandbox's host.
    assert "host" in visit(e2b, sandbox, "/v1/sandboxes", **token, **{"X-API-Key": e2b.api_key}).json


def test_a_closed_port_and_a_sandbox_that_is_away(e2b):
    sandbox = Sandbox.create()
    token = {TRAFFIC: sandbox.traffic_access_token}
    assert visit(e2b, sandbox, port=9, **token).check(502).json == {
        "sandboxId": sandbox.sandbox_id,
        "port": 9,
        "code": 502,
        "message": "The sandbox is running but port is not open",
    }
    for leave in (sandbox.pause, sandbox.kill):
        leave()
        assert visit(e2b, sandbox, **token).check(502).json["message"] == "The sandbox was not found"


@pytest.mark.slow  # it has only five seconds, which a busy machine can exceed
def test_a_request_waits_for_a_server_that_is_about_to_listen(e2b):
    sandbox = Sandbox.create()
    sandbox.files.write("echo.py", f"print('loaded', flush=True); input()\n{ECHO}")
    server = sandbox.commands.run("python3 echo.py 8000", background=True, stdin=True, timeout=0)
    next(iter(server))
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(visit, e2b, sandbox, "/early", **{TRAFFIC: sandbox.traffic_access_token})
        wait_until(lambda: "/early" in e2b.cordon("audit", sandbox.sandbox_id).out, "the request to arrive")
        sandbox.commands.send_stdin(server.pid, "\n")
        answer.result().check(200)


def test_public_ports(fresh_cordon):
    with E2bServer(fresh_cordon, "--public-ports") as server, server.in_environment():
        sandbox = with_echo(network={"mask_request_host": "app.example.org:${PORT}"})
        assert visit(server, sandbox).check(200).json["host"] == "app.example.org:8000"

        visit(server, sandbox, "/execute", port=49999).check(403)
        visit(server, sandbox, "/envs", port=49983).check(401)
        visit(server, Sandbox.create(network={"allow_public_traffic": False})).check(403)
        native = fresh_cordon("create", "--driver", "container").check().out.strip()
        server.envd(native, None, 8000)("GET", "/").check(403)
        server.control()("PUT", f"/sandboxes/{native}/network", {}).check(204)
        server.envd(native, None, 8000)("GET", "/").check(403)


def test_a_host_port_is_not_passed_on_to_visitors(fresh_cordon, origin):
    private = origin(reply(), address="127.0.0.1", port=0)
    internet = {"version": 1, "network": {"host_ports": [f"5432:{private.port}"]}}
    options = ("--public-ports", "--e2b-internet", fresh_cordon.new_file(json.dumps(internet), ".json"))
    with E2bServer(fresh_cordon, *options) as server, server.in_environment():
        sandbox = Sandbox.create()
        for headers in {}, {TRAFFIC: sandbox.traffic_access_token}:
            assert "host ports" in visit(server, sandbox, port=5432, **headers).check(403).json["message"]
        sandbox.commands.run("curl -fsS 127.0.0.1:5432/inside")
        assert len(private.connections) == 1


@pytest.mark.slow
def test_visitors_leave_room_for_the_owner(fresh_cordon):
    with E2bServer(fresh_cordon, "--public-ports") as server, server.in_environment(), ExitStack() as stack:
        sandbox = with_echo()
        sandbox.files.write("silent.py", SILENT)
        sandbox.commands.run("python3 silent.py", background=True, timeout=0)
        wait_until(lambda: sandbox.files.exists("/tmp/held"), "it to listen")
        for _ in range(192):
            link = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), TIMEOUT))
            link.sendall(f"GET / HTTP/1.1\r\nHost: {sandbox.get_host(8001)}\r\n\r\n".encode())
        wait_until(lambda: sandbox.files.read("/tmp/held") == "192", "all of them to be held")
        visit(server, sandbox).check(429)
        visit(server, sandbox, **{TRAFFIC: sandbox.traffic_access_token}).check(200)


def test_the_interpreters_port_takes_no_code_for_a_traffic_token_and_redirects_nowhere(e2b):
    sandbox = with_echo(49999)
    traffic = {TRAFFIC: sandbox.traffic_access_token}
    for path in ("/execute", "//execute", "/contexts-not"):
        visit(e2b, sandbox, path, 49999, **traffic).check(403)
    visit(e2b, sandbox, "/contexts", 49999, **traffic).check(200)
    token = e2b.control()("GET", f"/sandboxes/{sandbox.sandbox_id}").json["envdAccessToken"]
    answer = visit(e2b, sandbox, "/execute", 49999, **{"X-Access-Token": token}).check(200)

    assert sandbox.files.read("/tmp/seen").split() == ["/ready", "/contexts", "/execute"]
    assert not answer.headers["Location"] and token not in json.dumps(answer.json)


def test_a_domain_alone_leads_there_and_its_certificate_is_reloaded(fresh_cordon, network):
    first, second = (network.authority.issue(f"*.{DOMAIN}", f"{n}.example.org") for n in ("first", "second"))
    chain, key = (fresh_cordon.new_file(path.read_bytes()) for path in (first.path, first.key))
    options = ("--domain", DOMAIN, "--tls-cert", chain, "--tls-key", key)
    context = ssl.create_default_context(cafile=network.authority.path)

    def names():
        with closing(http.client.HTTPSConnection(f"api.{DOMAIN}", timeout=TIMEOUT, context=context)) as link:
            link.connect()
            assert isinstance(link.sock, ssl.SSLSocket)
            return str(link.sock.getpeercert())

    network.resolver.set(f"*.{DOMAIN}", "127.0.0.1")
    try:
        with E2bServer(fresh_cordon, *options, port=443) as server:
            assert "first" in names()
            chain.write_bytes(second.path.read_bytes())
            key.write_bytes(second.key.read_bytes())
            os.kill(server.pid, signal.SIGHUP)
            wait_until(lambda: "second" in names(), "the new certificate")
            server.env = {"E2B_DOMAIN": DOMAIN, "E2B_API_KEY": server.api_key}
            result = server.node("""
                import { Sandbox } from "e2b";
                const sandbox = await Sandbox.create();
                await sandbox.commands.run("echo hello >page; python3 -m http.server &>/dev/null & " +
                                           "until curl -s localhost:8000; do sleep 0.05; done");
                const headers = { "E2b-Traffic-Access-Token": sandbox.trafficAccessToken };
                console.log(await (await fetch(`https://${sandbox.getHost(8000)}/page`, { headers })).text());
                console.log(await (await fetch(await sandbox.downloadUrl("page"))).text());
            """)
            assert result.check().out.split() == ["hello", "hello"]
    finally:
        network.resolver.forget("127.0.0.1")


def test_a_stranger_gets_one_answer_to_a_connection(e2b):
    sandbox = Sandbox.create()
    request = f"GET /health HTTP/1.1\r\nHost: x\r\nE2b-Sandbox-Id: {sandbox.sandbox_id}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", e2b.port), TIMEOUT) as link, link.makefile("rb") as answer:
        link.sendall(request.encode() * 2)
        assert answer.read().count(b"HTTP/1.1 204") == 1

"""Any API server serves any sandbox: two of them, before three workers."""

import hashlib
import hmac
import json
import random
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from e2b import PtySize, SandboxQuery, SandboxState, Template
from e2b import Sandbox as E2bSandbox
from harness import execute, wait_until
from harness.api import RemoteApi
from harness.cluster import API_PORT, HEALTH_PORT, PEER_PORT, Cluster
from harness.processes import TIMEOUT
from harness.sandbox import Sandbox
from test_mcp import with_tools
from websockets.sync.client import connect as websocket

CONTENT = random.Random(9).randbytes(3_000_001)
SERVER = Path(__file__).with_name("port_server.py").read_text()


@pytest.fixture(scope="module")
def cluster(network):
    with Cluster(network, apis=0, lease="20s") as made:
        made.add("api", "--ui-listen", "0.0.0.0:7703", "--ui-url", "http://localhost:7703")
        made.add("api")
        yield made


@pytest.fixture(scope="module")
def box(cluster):
    """Made through the first API server, and used through the second."""
    with Sandbox.create(cluster.apis[0].client(), "--name", "box", "--label", "kind=shared") as made:
        used = Sandbox(cluster.apis[1].client(), made.id)
        used("exec", "--", "python3", "-", stdin=SERVER).check()
        yield used


def dial(node, port=API_PORT):
    return socket.create_connection((node.address, port), TIMEOUT)


def read_all(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def test_commands_and_files(cluster, box):
    ended = box.sh("cat; echo there >&2; exit 3", stdin="here").check(3)
    assert (ended.out, ended.err) == ("here", "there\n")
    source, copy = box.cordon.new_file(CONTENT), box.cordon.new_file()
    box.cordon("cp", source, "box:/tmp/large").check()
    cluster.apis[0].client()("cp", f"{box.id}:/tmp/large", copy).check()
    assert copy.read_bytes() == CONTENT
    assert box.inspect()["worker"] == cluster.owner(box.id).name


def test_an_attached_sandbox_ends_with_its_command(cluster):
    assert cluster.apis[0].client().sh("echo attached", "--label", "kind=run").check().out == "attached\n"
    wait_until(
        lambda: not cluster.apis[1].api()("GET", "/v1/sandboxes?label=kind=run").json["sandboxes"], "it"
    )


def test_ports(cluster, box):
    node = cluster.apis[1]
    told = node.api()("PUT", f"{box.path}/ports/8000/", CONTENT).check(200).json
    assert told["digest"] == hashlib.sha256(CONTENT).hexdigest()
    assert "authorization" not in told["fields"]
    url = f"ws://{node.address}:{API_PORT}{box.path}/ports/8000/socket"
    with websocket(url, sock=dial(node), additional_headers={"X-API-Key": cluster.operator}) as duplex:
        duplex.send("echo")
        assert duplex.recv(TIMEOUT) == "echo"
    with box.cordon.start("forward", box.id, "0:9000") as child:
        with socket.create_connection(("127.0.0.1", int(child.stdout.readline())), TIMEOUT) as plain:
            plain.sendall(b"client\n" + CONTENT)
            plain.shutdown(socket.SHUT_WR)
            assert read_all(plain) == CONTENT
        child.terminate()


def test_one_connection_carries_requests_of_every_framing(cluster, box):
    head = f"{box.path}/files?path=/tmp/framed HTTP/1.1\r\nHost: a\r\nX-API-Key: {cluster.operator}\r\n"
    with dial(cluster.apis[0]) as connection:
        connection.sendall(f"PUT {head}Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n".encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 100 ")
        stats = f"GET {box.path}/stats HTTP/1.1\r\nHost: a\r\n\r\n"
        connection.sendall(f"3\r\none\r\n3\r\ntwo\r\n0\r\n\r\n{stats}".encode())
        answers = read_all(connection)
    # The second has no key, and gains nothing from following one that had.
    assert answers.startswith(b"HTTP/1.1 20") and b"HTTP/1.1 401 " in answers
    assert box.sh("cat /tmp/framed").check().out == "onetwo"


def test_what_follows_an_upgrade_that_is_not_made_is_no_request(cluster, box):
    first = f"GET {box.path}/stats HTTP/1.1\r\nHost: a\r\nX-API-Key: {cluster.operator}\r\n"
    second = f"PUT {box.path}/files?path=/tmp/keyless HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n"
    with dial(cluster.apis[0]) as connection:
        connection.sendall(f"{first}Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n{second}".encode())
        answers = read_all(connection)
    assert answers.startswith(b"HTTP/1.1 200 ") and answers.count(b"HTTP/1.1 ") == 1
    box.sh("test ! -e /tmp/keyless").check()


def test_wires_are_used_again(cluster, box):
    def wires():
        table = Path(f"/proc/{cluster.owner(box.id).process.pid}/net/tcp").read_text().splitlines()
        return {row[2] for row in map(str.split, table) if row[1].endswith(f":{PEER_PORT:04X}")}

    api = cluster.apis[1].api()
    api("GET", f"{box.path}/stats").check(200)
    before = wires()
    for _ in range(20):
        api("GET", f"{box.path}/stats").check(200)
    assert len(before) > 1 and len(wires() - before) < 10


def test_callers_are_who_their_keys_say(cluster, box):
    first = cluster.apis[0]
    viewer, stranger = first.api(cluster.key(role="viewer")), first.api(cluster.key("other"))
    viewer("GET", f"{box.path}/stats").check(200)
    viewer("GET", f"{box.path}/commands").check(403)
    stranger("GET", f"{box.path}/stats").check(404)
    stranger("GET", f"{box.path}/stats", headers={"Cordon-Tenant": "default"}).check(403)
    assert stranger("GET", "/v1/sandboxes").check(200).json["sandboxes"] == []
    first.api("cordon_wrong")("POST", "/v1/sandboxes", {}).check(401)
    first.local("GET", f"{box.path}/commands").check(200)


def test_listings_and_repeats(cluster, box):
    first, second = (node.api() for node in cluster.apis)
    request, once = {"driver": "container", "labels": {"kind": "listed"}}, {"Idempotency-Key": "once"}
    made = first("POST", "/v1/sandboxes", request, once).check(201).json["id"]
    assert second("POST", "/v1/sandboxes", request, once).check(201).json["id"] == made

    def listed(query):
        page = second("GET", f"/v1/sandboxes?{query}").check(200).json
        return [sandbox["id"] for sandbox in page["sandboxes"]], page["next"]

    found, cursor = listed("label=kind&limit=1")
    assert found == [box.id]
    assert listed(f"label=kind&limit=1&cursor={cursor}") == ([made], None)
    assert listed("label=kind=listed&state=running") == ([made], None)
    assert listed("label=kind&state=stopped") == ([], None)
    second("GET", "/v1/sandboxes?cursor=zz").check(400)
    policies = first("GET", "/v1/policies").check(200).json["policies"]
    holders = [holder["name"] for policy in policies for holder in policy["holders"]]
    assert [holders.count(name) for name in (box.id, made, "base")] == [1, 1, 1]
    assert first("GET", "/v1/approvals?sandbox=box").check(200).json["approvals"] == []
    first("POST", "/v1/approvals/none/reject").check(404)
    second("DELETE", f"/v1/sandboxes/{made}").check(204)
    first("GET", f"/v1/sandboxes/{made}").check(404)
    first("GET", f"/v1/sandboxes/{made}/stats").check(404)


def test_cluster_ls(cluster):
    nodes = json.loads(cluster.apis[0].client()("cluster", "ls", "--json").check().out)
    assert {node["name"]: node["role"] for node in nodes} == {node.name: node.role for node in cluster.nodes}
    assert "worker3" in cluster.apis[1].client()("cluster", "ls").check().out
    cluster.apis[0].api(cluster.key())("GET", "/v1/nodes").check(403)


def test_the_e2b_sdk_through_either_server(cluster):
    first, second = cluster.apis
    with first.in_environment():
        made = E2bSandbox.create(metadata={"kind": "sdk"}, secure=True)
    with second.in_environment():
        box = E2bSandbox.connect(made.sandbox_id)
        assert box.commands.run("echo $E2B_SANDBOX_ID").stdout == made.sandbox_id + "\n"
        box.files.write("/tmp/large", CONTENT)
        assert bytes(made.files.read("/tmp/large", format="bytes")) == CONTENT

        terminal = box.pty.create(PtySize(rows=30, cols=100), timeout=0)
        made.pty.send_stdin(terminal.pid, b"stty size; exit\n")
        assert b"30 100" in b"".join(event[2] for event in terminal)

        box.files.write("/tmp/server.py", SERVER)
        box.commands.run("python3 /tmp/server.py")
        nobody = RemoteApi(second.cordon, second.url, {})
        host = {"Host": box.get_host(8000)}
        nobody("GET", "/", headers=host).check(403)
        token = {"E2b-Traffic-Access-Token": str(box.traffic_access_token)}
        assert nobody("GET", "/page", headers=host | token).check(200).json["line"] == "GET /page HTTP/1.1"

        signed = urlsplit(box.download_url("/tmp/server.py"))
        assert nobody("GET", f"/files?{signed.query}").check(200).body.decode() == SERVER
        nobody("GET", f"/files?{signed.query.replace('server.py', 'large')}").check(401)

        def listed(state):
            query = SandboxQuery(metadata={"kind": "sdk"}, state=[state])
            return [info.sandbox_id for info in E2bSandbox.list(query).next_items()]

        assert (listed(SandboxState.RUNNING), listed(SandboxState.PAUSED)) == ([box.sandbox_id], [])
        box.pause()
        assert (listed(SandboxState.RUNNING), listed(SandboxState.PAUSED)) == ([], [box.sandbox_id])
        assert box.get_info().state == SandboxState.PAUSED and not made.is_running()
    with first.in_environment():
        assert E2bSandbox.connect(box.sandbox_id).files.read("/tmp/server.py") == SERVER
        events = first.api()("GET", f"/events/sandboxes/{box.sandbox_id}?orderAsc=true").check(200).json
        assert events[0]["type"] == "sandbox.lifecycle.created"
        assert made.kill() and not made.kill()


def certificate_from(directory, authority_key, role, authority=None):
    """As a node would issue it, if it had this key for the peers' authority."""
    path = {name: directory / f"{role}.{name}" for name in ("authority", "key", "pem")}
    new = ["openssl", "req", "-x509", "-new", "-days", "1"]
    execute(*new, "-key", authority_key, "-subj", "/CN=Cordon peers", "-out", path["authority"]).check()
    execute(
        *(*new, "-newkey", "ed25519", "-noenc", "-keyout", path["key"], "-out", path["pem"]),
        *("-subj", f"/CN=api1/OU={role}", "-CA", authority or path["authority"], "-CAkey", authority_key),
        *("-config", "/dev/null", "-addext", "extendedKeyUsage=clientAuth"),
    ).check()
    return path["pem"], path["key"]


def answer_of_worker(worker, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(*certificate)
    with closing(context.wrap_socket(dial(worker, PEER_PORT))) as session:
        assert session.version() == "TLSv1.3"
        with suppress(ssl.SSLError, ConnectionError):
            for kind, payload in ((1, b'{"version":"cordon-peer-1"}'), (2, b"{}")):
                session.sendall(bytes([kind]) + len(payload).to_bytes(4) + payload)
            return session.recv(5)
    return b""


def test_a_worker_serves_only_api_servers(cluster, tmp_path):
    worker, accepted = cluster.workers[0], b"\3\0\0\0\0"
    assert answer_of_worker(worker, None) == b""

    def key_of_authority(cluster_key):
        seed = hmac.digest(cluster_key, b"peers authority 1", "sha256")
        path = tmp_path / f"{seed.hex()[:8]}.der"
        path.write_bytes(bytes.fromhex("302e020100300506032b657004220420") + seed)
        return path

    key = bytes.fromhex(cluster.key_file.read_text().strip())
    ours = key_of_authority(key)
    assert answer_of_worker(worker, certificate_from(tmp_path, ours, "api")) == accepted
    assert answer_of_worker(worker, certificate_from(tmp_path, ours, "worker")) == b""
    assert answer_of_worker(worker, certificate_from(tmp_path, key_of_authority(bytes(32)), "api")) == b""

    name = "/cluster/authority"
    sealed = bytes.fromhex(
        cluster.postgres.query(f"SELECT encode(sealed, 'hex') FROM secrets WHERE name = '{name}'")
    )
    nonce, tag, content = sealed[1:13], sealed[13:29], sealed[29:]
    root = tmp_path / "root.pem"
    root.write_bytes(AESGCM(key).decrypt(nonce, content + tag, name.encode()))
    assert answer_of_worker(worker, certificate_from(tmp_path, root, "api", authority=root)) == b""


def test_no_sandbox_dials_a_node(cluster, resolver):
    with socket.create_server((cluster.address, 0)) as canary, ThreadPoolExecutor() as pool:
        canary.settimeout(120)
        pool.submit(lambda: canary.accept()[0].close())
        targets = {"canary": canary.getsockname()}
        for node in cluster.nodes:
            targets[node.name] = (node.address, API_PORT if node.role == "api" else PEER_PORT)
        targets["probes"] = (cluster.workers[0].address, HEALTH_PORT)
        rules, script = [], ""
        for name, (address, port) in targets.items():
            host = f"{name}.example.org"
            resolver.set(host, address)
            rules.append({"host": host, "addresses": [f"{address}/32"], "ports": [port], "protocol": "tcp"})
            # It waits for the end: a dial that nobody waits for has no verdict.
            script += f"bash -c 'cat </dev/tcp/{host}/{port}'; "
        client = cluster.apis[0].client()
        _, records = client.audited(script, *client.policy(allow=rules))
    connects = {record["host"].split(".")[0]: record for record in records if record["event"] == "connect"}
    assert connects.pop("canary")["verdict"] == "allow"
    assert len(connects) == len(targets) - 1
    assert all("Cordon's own port" in record["reason"] for record in connects.values())


@pytest.mark.slow
def test_a_sandbox_that_no_worker_has_is_claimed_on_use(cluster):
    first, second = cluster.apis
    with Sandbox.create(first.client()) as box:
        box.sh("echo kept > /tmp/note").check()
        box("stop").check()
        worker = cluster.owner(box.id)
        if worker:
            first.client()("cluster", "drain", worker.name).check()
            first.client()("cluster", "undrain", worker.name).check()
        assert second.api()("GET", box.path).check(200).json["worker"] is None
        assert box.id in second.client()("ls").check().out and cluster.owner(box.id) is None
        with ThreadPoolExecutor() as pool:
            answers = list(pool.map(lambda node: node.api()("GET", f"{box.path}/policy"), cluster.apis * 2))
        assert [answer.status for answer in answers] == [200] * 4
        box("resume").check()
        assert box.sh("cat /tmp/note").check().out == "kept\n"


def test_mcp(cluster):
    @with_tools(cluster.apis[1].client())
    async def _(tools):
        assert "42" in str(await tools.sh("echo $((6 * 7))"))


def test_the_dashboard(cluster, box):
    node = cluster.apis[0]
    link = urlsplit(node.api()("POST", "/v1/dashboard/links").check(201).json["url"])

    def page(token):
        return RemoteApi(
            box.cordon, f"http://{node.address}:{link.port}", {"Authorization": f"Bearer {token}"}
        )

    session = page(link.fragment.removeprefix("code="))("POST", "/session").check(201).json["token"]
    stats = page(session)("GET", f"{box.path}/stats").check(200)
    assert "sandbox" in stats.headers["Content-Security-Policy"]
    assert box.id in page(session)("GET", "/v1/sandboxes").check(200).body.decode()


@pytest.mark.slow
def test_a_build_by_the_e2b_sdk(cluster, tmp_path):
    (tmp_path / "note").write_text("built")
    with cluster.apis[0].in_environment():
        Template.build(Template(file_context_path=tmp_path).from_base_image().copy("note", "/opt/"), "noted")
    with cluster.apis[1].in_environment():
        box = E2bSandbox.create("noted")
        assert box.files.read("/opt/note") == "built"
        box.kill()


def test_a_worker_that_has_started_again_is_reached(cluster, box):
    worker = cluster.owner(box.id)
    worker.restart()
    assert box.sh("echo again").check().out == "again\n"


@pytest.mark.slow
def test_no_request_outlasts_a_workers_lease(network):
    with Cluster(network, apis=1, workers=1, lease="3s") as small:
        api = small.apis[0].api()
        box = Sandbox.create(small.apis[0].client())
        box.sh("true").check()
        with small.workers[0].frozen():
            refusal = api("POST", f"{box.path}/commands", {"command": ["true"]}).check(503, 429)
            assert refusal.headers["Retry-After"]
            assert api("GET", box.path).check(200).json["worker"] == "worker1"

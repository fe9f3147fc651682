"""The OpenAPI document, the route tables and the server agree; and each route keeps tenants apart."""

import functools
import hashlib
import io
import json
import re
import tarfile
from dataclasses import dataclass
from typing import Any

import pytest
import yaml  # type: ignore[import-untyped]
from harness import BUILD, ROOT, Cordon, wait_until
from harness.api import Api, Served

pytestmark = pytest.mark.sanitized

TEXT = (ROOT / "src/api/openapi.yaml").read_text()
DOCUMENT = yaml.load(TEXT, yaml.CSafeLoader)
ROLES = ["watchdog", "viewer", "user", "operator"]
QUOTA = {"sandboxes": 4, "cpus": 16, "memory": 8 << 30, "snapshots": 4, "templates": 4, "secrets": 4}
UPGRADE = {"Connection": "upgrade", "Upgrade": "cordon-stream"}


@dataclass(frozen=True)
class Route:
    name: str
    method: str
    path: str
    entry: Any

    @property
    def role(self):
        return self.entry.get("x-role")

    @property
    def things(self):
        """What its path names that belongs to a tenant."""
        return [name for name in re.findall(r"{(\w+)}", self.path) if name not in ("key", "tenant")]


ROUTES = [
    Route(entry["operationId"], method.upper(), path, entry)
    for path, item in DOCUMENT["paths"].items()
    for method, entry in item.items()
    if method != "parameters"
]
each_route = functools.partial(pytest.mark.parametrize, "route", ids=lambda route: route.name)


def tar_of(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


def image_archive():
    layer = tar_of({"hello": b"hello"})
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    config = json.dumps({"architecture": "amd64", "os": "linux", "rootfs": rootfs}).encode()
    manifest = json.dumps([{"Config": "config.json", "RepoTags": ["tools:latest"], "Layers": ["layer.tar"]}])
    return tar_of({"manifest.json": manifest.encode(), "config.json": config, "layer.tar": layer})


class Tenant:
    """Has a key of each role, and makes one of each kind of thing when that is first asked for."""

    def __init__(self, served, name):
        self.name = name
        self.keys = {role: served.key(name, role) for role in ROLES}
        self.apis = {role: served.api(key) for role, key in self.keys.items()}
        self.api = self.apis["user"]
        Api(served.cordon)("PATCH", f"/v1/quotas/{name}", QUOTA).check()
        self.made: dict[str, Any] = {}

    def __getitem__(self, thing):
        if thing not in self.made:
            self.made[thing] = getattr(self, f"make_{thing}")()
        return self.made[thing]

    def post(self, path, body=None, **headers):
        return self.api("POST", path.format_map(self), body, headers).check().json

    def make_sandbox(self):
        id_ = self.post("/v1/sandboxes", {"driver": "container"})["id"]
        self.api("PUT", f"/v1/sandboxes/{id_}/files?path=/tmp/file", b"content").check()
        self.api("PUT", f"/v1/sandboxes/{id_}/workspace", b"notes").check()
        return id_

    def make_command(self):
        order = {"arguments": ["sleep", "600"], "detached": True, "stdin_open": True}
        return self.post("/v1/sandboxes/{sandbox}/commands", order)["id"]

    def make_pid(self):
        return self.api("GET", "/v1/sandboxes/{sandbox}/commands/{command}".format_map(self)).json["pid"]

    def make_approval(self):
        proposal = json.dumps({"rule": "docs.example.org", "reason": "to read"})
        order = {"arguments": ["curl", "-d", proposal, "http://policy.cordon.internal/proposals"]}
        self.post("/v1/sandboxes/{sandbox}/commands", {**order, "detached": True})
        return wait_until(lambda: self.api("GET", "/v1/approvals").check().json["approvals"], "a proposal")[
            0
        ]["id"]

    def make_digest(self):
        policy = {"version": 1, "network": {"allow": [f"{self.name}.example.org"]}}
        id_ = self.post("/v1/sandboxes", {"driver": "container", "policy": policy})["id"]
        digest = self.api("GET", f"/v1/audit?sandbox={id_}&event=policy").check().json["digest"]
        self.api("DELETE", f"/v1/sandboxes/{id_}").check()
        return digest

    def make_port(self):
        return 8000

    def make_rest(self):
        return "index.html"

    def make_snapshot(self):
        return self.post("/v1/sandboxes/{sandbox}/snapshots")["id"]

    def make_volume(self):
        return self.post("/v1/volumes", {"name": "own", "driver": "qemu", "size": 16 << 20})["id"]

    def make_upload(self):
        self.api("PUT", "/v1/images/tools", image_archive()).check()
        return "tools"

    def make_layer(self):
        self.api("PUT", "/v1/layers/files", tar_of({"hello": b"hello"})).check()
        return "files"

    def make_template(self):
        return self.post("/v1/templates", {"name": "own", "image": f"upload://{self['upload']}"})["name"]

    def make_build(self):
        return self.post("/v1/builds", example_of("createBuild"))["id"]

    def make_secret(self):
        self.api("PUT", "/v1/secrets/token", {"value": "not-a-real-token"}).check()
        return "token"

    def make_webhook(self):
        return self.post("/v1/webhooks", example_of("createWebhook"))["id"]

    def make_operation(self):
        return self.post("/v1/setup", {"driver": "container"}, Prefer="respond-async")["id"]

    def make_key(self):
        return self.apis["operator"]("POST", "/v1/keys").check().json["id"]

    def make_node(self):
        return "worker"

    def make_tenant(self):
        return "another"

    def example(self, route):
        """The arguments of Api() for a request that is right, from the document's example."""
        body, query = example_of(route.name), ""
        if "application/x-tar" in route.entry.get("requestBody", {}).get("content", {}):
            body = image_archive()
        if route.name == "rollBackSandbox":
            body = {"snapshot": self["snapshot"]}
        if route.name == "sendHeartbeat":
            body = {"challenge": self.apis["watchdog"]("GET", route.path).check().json["challenge"]}
        if route.name in ("createTemplate", "pullImage"):
            self["upload"]
        if "/files" in route.path and route.method != "POST":
            query = "?path=/tmp" if route.name in ("listFiles", "watchFiles") else "?path=/tmp/file"
        if route.name == "awaitCommand":
            query = "?timeout_ms=1"
        headers = UPGRADE if route.name in ("attachCommand", "connect") else {}
        return route.method, route.path.format_map(self) + query, body, headers

    def inventory(self):
        kinds = ("sandboxes", "snapshots", "templates", "secrets", "pools", "builds", "volumes", "webhooks")
        return {kind: self.api("GET", f"/v1/{kind}").check().json[kind] for kind in kinds}

    def clear(self):
        for held in self.apis["operator"]("DELETE", "/v1/quarantine").check().json["sandboxes"]:
            self.apis["operator"]("POST", f"/v1/sandboxes/{held['id']}/release").check()
        had = self.inventory()
        for pool in had.pop("pools"):
            shape = {name: pool[name] for name in ("template", "driver", "cpus", "memory", "disk")}
            self.api("PUT", "/v1/pools", {**shape, "size": 0})
        for kind, items in had.items():
            for item in items:
                self.api("DELETE", f"/v1/{kind}/{item.get('id') or item['name']}")


def example_of(name):
    [route] = [route for route in ROUTES if route.name == name]
    content = route.entry.get("requestBody", {}).get("content")
    return content and content.get("application/json", {}).get("example", b"bytes")


@pytest.fixture(scope="module")
def served(network):
    with Cordon(network) as cordon, Served(cordon, "--ui-listen", "127.0.0.1:0") as served:
        yield served


@pytest.fixture
def tenant(served, request):
    tenant = Tenant(served, hashlib.sha256(request.node.name.encode()).hexdigest()[:8])
    yield tenant
    tenant.clear()


def test_the_document_is_valid_and_is_what_is_served(served):
    from openapi_spec_validator import validate

    validate(DOCUMENT)
    assert served.api()("GET", "/v1/openapi.yaml").check().body.decode() == TEXT


def test_the_document_has_the_routes_of_the_tables():
    row = re.compile(r'\{\s*(?:"(\w+)"|NULL),\s*"(/[^"]*)",\s*ROLE_(\w+),\s*([\w |]+),')
    named = dict(re.findall(r'#define (\w+_PATH) (".*")', (ROOT / "src/core/access/identity.h").read_text()))
    tables = {
        (method or "GET", pattern.replace("**", "*")): (
            None if "ROUTE_PUBLIC" in flags else role.lower(),
            "ROUTE_OPERATION" in flags,
        )
        for source in (ROOT / "src/api").glob("*.c")
        for method, pattern, role, flags in row.findall(
            re.sub("|".join(named), lambda name: named[name[0]], source.read_text())
        )
    }
    assert tables == {
        (route.method, re.sub(r"{\w+}", "*", route.path)): (route.role, "202" in route.entry["responses"])
        for route in ROUTES
    }


def test_each_route_needs_its_role_and_keeps_to_its_tenant(served, tenant):
    """That these same requests work for their owner is shown by the test after this one."""
    other = Tenant(served, "other")
    requests = [(route, tenant.example(route)) for route in ROUTES if route.role]
    before = tenant.inventory()
    for route, request in requests:
        assert served.api()(*request).status == 401, route.name
        for role in ("viewer", "user") if route.role == "watchdog" else ROLES[: ROLES.index(route.role)]:
            assert tenant.apis[role](*request).json["error"]["code"] == "forbidden", (route.name, role)
        assert (
            route.role != "viewer"
            or route.method == "GET"
            or route.name in ("createDashboardLink", "makeAuditReport")
        )
        # A PUT of these makes the other tenant's own.
        if route.things and route.name not in ("setSecret", "uploadImage", "uploadLayer"):
            for role in ROLES[max(1, ROLES.index(route.role)) :]:
                assert other.apis[role](*request).status == 404, (route.name, role)

    assert not any(other.inventory().values())
    for spec in ({"template": tenant[thing]} for thing in ("template", "snapshot")):
        other.api("POST", "/v1/sandboxes", {"driver": "container", **spec}).check(404)
    other.api("POST", "/v1/sandboxes", {"driver": "container", "image": "upload://tools"}).check(404)
    credential = {"env": "TOKEN", "host": "api.example.org", "secret": tenant["secret"]}
    spec = {"driver": "container", "policy": {"version": 1, "credentials": [credential]}}
    assert "token" in other.api("POST", "/v1/sandboxes", spec).check(400, 404).message
    rollback = f"/v1/sandboxes/{other['sandbox']}/rollback"
    other.api("POST", rollback, {"snapshot": tenant["snapshot"]}).check(404)
    other.clear()
    assert tenant.inventory() == before
    tenant.api("POST", "/v1/sandboxes", spec).check(201)


@pytest.mark.parametrize(
    "network_",
    [
        {"allow": [{"host": "db.example.org", "addresses": ["10.0.4.0/24"]}]},
        {"allow": [{"cidr": "10.0.4.0/24", "ports": [22], "protocol": "tcp"}]},
        {"host_ports": [5432]},
    ],
)
def test_only_an_operator_opens_the_hosts_networks(tenant, network_):
    policy = {"version": 1, "network": network_}
    spec = {"driver": "container", "policy": policy}
    tenant.api("PUT", f"/v1/sandboxes/{tenant['sandbox']}/policy", {"policy": policy}).check(403)
    tenant.api("POST", "/v1/builds", example_of("createBuild") | {"sandbox": spec}).check(403)
    tenant.api("POST", "/v1/sandboxes", spec).check(403)
    tenant.apis["operator"]("POST", "/v1/sandboxes", spec).check(201)


def test_only_an_operator_names_the_hosts_files_and_programs(served, tenant):
    file, mark = served.cordon.new_file("not-a-real-token"), served.cordon.directory / "ran"
    host = {"host": {"trust_file": served.cordon.env["SSL_CERT_FILE"]}}
    image = {"image": f"upload://{tenant['upload']}"}
    requests = [
        ("PUT", "/v1/secrets/a", {"file": str(file)}),
        ("PUT", "/v1/secrets/b", {"command": ["/bin/sh", "-c", f"touch {mark}; echo not-a-real-token"]}),
        ("POST", "/v1/setup", {"driver": "container", **host}),
        ("POST", "/v1/sandboxes", {"driver": "container", **host}),
        ("PUT", "/v1/pools", {"driver": "container", "size": 1, **host}),
        ("POST", "/v1/images", image | host),
        ("POST", "/v1/templates", {"name": "own"} | image | host),
        ("POST", "/v1/builds", example_of("createBuild") | {"sandbox": {"driver": "container", **host}}),
    ]
    assert [request[1] for request in requests if tenant.api(*request).status != 403] == []
    assert not mark.exists()
    for request in requests:
        tenant.apis["operator"](*request).check()
    assert mark.exists()


@pytest.fixture(scope="module")
def schema():
    import schemathesis
    from hypothesis.configuration import set_hypothesis_home_dir

    set_hypothesis_home_dir(BUILD / "cache/hypothesis")
    schemathesis.serializer.alias("application/x-tar", "application/octet-stream")
    return schemathesis.openapi.from_dict(DOCUMENT)


# A container cannot be suspended, and nothing listens in this one.
EXAMPLE_REFUSALS = {"suspendSandbox": (400, 409), "proxy": (502,)}
# This server is no cluster's worker.
EXAMPLE_REFUSALS |= {"drainWorker": (404,), "undrainWorker": (404,), "listNodes": (409,)}
# These never end, or answer with what a server in the sandbox says.
STREAMS = ("watchFiles", "attachCommand", "connect", "proxy")


def confine(route, case, tenant):
    """Aims a generated request at things that exist, and keeps it brief, contained and offline."""
    case.path_parameters = {name: tenant[name] for name in case.path_parameters or {}}
    if isinstance(case.query, dict):
        follows = route.name in ("getAudit", "getOutput", "getBuildLog", "readJournal")
        case.query.pop("follow" if follows else "", None)
        case.query |= {"timeout_ms": 1} if route.name == "awaitCommand" else {}
    example = example_of(route.name)
    if not isinstance(example, dict):
        return
    case.body, case.media_type = case.body if isinstance(case.body, dict) else {}, "application/json"
    fixed = {name: example[name] for name in ("driver", "dockerfile", "sandbox") if name in example}
    fixed |= {"image": "upload://tools"} if "image" in case.body else {}
    fixed |= {"discard": False} if route.name == "releaseSandbox" else {}
    fixed |= {"timeout_ms": 500} if route.name == "runCommand" else {}
    fixed |= {"stop": False} if route.name == "reportFinding" else {}
    case.body.pop("wait", None)  # a create that finds no room would wait for it
    case.body |= fixed


def check_generated(schema, served, tenant, route, count, mode="positive"):
    from hypothesis import HealthCheck, Phase, given, seed, settings
    from schemathesis import GenerationMode, checks

    checks.load_all_checks()
    wanted = ("status_code", "content_type", "response_headers", "response_schema")
    conformance = [getattr(checks, f"{part}_conformance") for part in wanted]
    operation = schema[route.path][route.method]
    # Only the routes that manage keys, quotas and the cache get an operator's key.
    key = {"X-API-Key": tenant.keys[route.role if route.role in ("operator", "watchdog") else "user"]}

    def send(case):
        response = case.call(base_url=served.url, headers=key, timeout=120)
        assert response.status_code != 500, (case.as_curl_command(), response.text)
        case.validate_response(response, checks=conformance)
        return response

    _, target, body, _ = tenant.example(route)
    [media_type] = route.entry.get("requestBody", {}).get("content", [None])
    example = operation.Case(
        path_parameters={name: tenant[name] for name in re.findall(r"{(\w+)}", route.path)},
        query=dict(re.findall(r"[?&](\w+)=([^&]*)", target)),
        **({"body": body, "media_type": media_type} if media_type else {}),
    )
    answer = send(example)
    assert answer.status_code in EXAMPLE_REFUSALS.get(route.name, range(200, 300)), answer.text

    @seed(1)
    @settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(generation_mode=GenerationMode(mode)))
    def generated(case):
        confine(route, case, tenant)
        send(case)

    if {"requestBody", "parameters"} & route.entry.keys():
        generated()


@each_route(argvalues=[route for route in ROUTES if route.name not in STREAMS])
def test_answers_conform(schema, served, tenant, route):
    check_generated(schema, served, tenant, route, 8)


@pytest.mark.slow
@each_route(argvalues=[route for route in ROUTES if route.name not in STREAMS])
def test_many_answers_conform(schema, served, tenant, route):
    check_generated(schema, served, tenant, route, 60)


@pytest.mark.slow
@each_route(argvalues=[r for r in ROUTES if r.name not in STREAMS and isinstance(example_of(r.name), dict)])
def test_answers_to_wrong_requests_conform(schema, served, tenant, route):
    check_generated(schema, served, tenant, route, 15, "negative")


@each_route(argvalues=[route for route in ROUTES if route.name in STREAMS])
def test_a_stream_begins_as_the_document_says(tenant, route):
    method, target, body, headers = tenant.example(route)
    connection = tenant.api.connect()
    connection.request(method, target, body and json.dumps(body), tenant.api.headers | headers)
    status = connection.getresponse().status
    connection.close()
    assert status in (EXAMPLE_REFUSALS.get(route.name) or [int(next(iter(route.entry["responses"])))])

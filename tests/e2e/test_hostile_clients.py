"""Remote clients' requests, past their limits and under a cap on memory. See docs/soak.md."""

import gzip
import json
import socket
import tarfile
from contextlib import suppress
from functools import cache

import pytest
from harness.hostile import ACCEPTED, GIB, KIB, MIB, Limit, outcome_of_http, pieces
from harness.processes import TIMEOUT

pytestmark = pytest.mark.slow


def exchange(rig, request, start, unit, count, end="", fields=""):
    """`request` is a method and a path. Without one, what is repeated is in the head."""
    key = f"Host: localhost\r\nX-API-Key: {rig.server.api_key}\r\nConnection: close\r\n"
    length = len(start) + len(unit) * count + len(end)
    fields = fields or f"Content-Type: application/json\r\nContent-Length: {length}\r\n"
    head = f"{request} HTTP/1.1\r\n{key}{fields}\r\n" if request else f"GET /v1/sandboxes HTTP/1.1\r\n{key}"
    answer = b""
    with socket.create_connection(("127.0.0.1", rig.server.port), TIMEOUT) as peer:
        with suppress(ConnectionError):
            for piece in pieces(head + start, unit, count, end):
                peer.sendall(piece)
        with suppress(ConnectionError):
            while len(answer) < 2000 and (more := peer.recv(2000)):
                answer += more
    return answer.decode(errors="replace")


def remote(rig, *request):
    return outcome_of_http(exchange(rig, *request))


def remote_body(rig, size):
    return remote(rig, f"POST {rig.box.path}/commands", '{"arguments": ["true"]', " ", size, "}")


def remote_chunks(rig, size):
    start = f'{size + 23:x}\r\n{{"arguments": ["true"]'
    fields = "Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n"
    return remote(rig, f"POST {rig.box.path}/commands", start, " ", size, "}\r\n0\r\n\r\n", fields)


def remote_values(rig, count):
    return remote(rig, f"POST {rig.box.path}/commands", '{"arguments": ["true"', ',""', count, "]}")


def remote_metadata(rig, size):
    return remote(rig, "POST /sandboxes", '{"templateID": "base", "metadata": {"a": "', "a", size, '"}}')


def remote_secret(rig, size):
    return remote(rig, "PUT /v1/secrets/long", '{"value": "', "a", size, '"}')


@cache
def guest_fields(rig):
    made = rig.server.control()("POST", "/v2/sandboxes", {"templateID": "base", "timeout": 3600}).check().json
    fields = rig.server.envd(made["sandboxID"], made["envdAccessToken"]).headers
    return "".join(f"{name}: {value}\r\n" for name, value in fields.items())


def upload(rig, start, unit, count, end, fields=""):
    """In gzip, of which one member is repeated."""
    step = MIB // len(unit)
    first, whole, last = (
        gzip.compress(text.encode()).decode("latin-1")
        for text in (start, unit * step, unit * (count % step) + end)
    )
    fields += (
        f"{guest_fields(rig)}Content-Type: multipart/form-data; boundary=b\r\nContent-Encoding: gzip\r\n"
    )
    fields += f"Content-Length: {len(first) + len(whole) * (count // step) + len(last)}\r\n"
    return remote(rig, "POST /files", first, whole, count // step, last, fields)


PART = '--b\r\nContent-Disposition: form-data; name="file"; filename="/tmp/a"\r\n'
ONLY_PART = f"{PART}\r\na\r\n--b--\r\n"


def process(rig, start, unit, count, end):
    start, end = '{"process": {"cmd": "/bin/true"' + start, end + "}}"
    size = len(start) + len(unit) * count + len(end)
    fields = f"{guest_fields(rig)}Content-Type: application/connect+json\r\nContent-Length: {size + 5}\r\n"
    start = size.to_bytes(5).decode("latin-1") + start
    answer = exchange(rig, "POST /process.Process/Start", start, unit, count, end, fields)
    return ACCEPTED if '"exited":true' in answer else answer


def process_variables(rig, count):
    return process(rig, ', "envs": ' + json.dumps({f"v{n}": "" for n in range(count)}), "", 0, "")


def build(rig, start, unit, count, end):
    made = rig.server.control()("POST", "/v3/templates", {"name": f"t{len(unit)}-{count}"}).check().json
    request = f"POST /v2/templates/{made['templateID']}/builds/{made['buildID']}"
    return remote(rig, request, '{"fromTemplate": "base", "steps": [' + start, unit, count, end + "]}")


STEP = '{"type": "ENV", "args": ["a", "'


def added_header(rig, size):
    start = '{"templateID": "base", "network": {"rules": {"a.test": [{"transform": {"headers": {"A": "'
    return remote(rig, "POST /v2/sandboxes", start, "a", size, '"}}}]}}}')


def webhook(rig, size):
    start = '{"url": "https://a.test", "events": ["sandbox.alert"], "name": "a", "signatureSecret": "'
    return remote(rig, "POST /events/webhooks", start, "a", size, '"}')


def created_with(rig, members):
    return remote(rig, "POST /v2/sandboxes", json.dumps({"templateID": "base", **members}), " ", 0)


def network_entries(rig, count):
    return created_with(rig, {"network": {"denyOut": ["192.0.2.1"] * count}})


def network_domains(rig, count):
    rule = [{"transform": {"headers": {"A": "b"}}}]
    return created_with(rig, {"network": {"rules": {f"h{n}.test": rule for n in range(count)}}})


def identity_tokens(rig, count):
    token = {"audience": "a.test", "tokenType": "JWT-SVID"}
    return created_with(rig, {"iam": {"tokens": {f"t{n}": token for n in range(count)}}})


@cache
def interpreter_fields(rig):
    order = {"templateID": "code-interpreter-v1", "timeout": 3600}
    made = rig.server.control()("POST", "/v2/sandboxes", order).check().json
    fields = rig.server.envd(made["sandboxID"], made["envdAccessToken"], 49999).headers
    return "".join(f"{name}: {value}\r\n" for name, value in fields.items())


def cell(rig, size):
    start = '{"code": "1"'
    fields = f"{interpreter_fields(rig)}Content-Type: application/json\r\n"
    return remote(
        rig, "POST /execute", start, " ", size, "}", f"{fields}Content-Length: {len(start) + size + 1}\r\n"
    )


def build_archive(rig, size):
    """One file of zeros, in gzip, of which one member is repeated."""
    offer = rig.server.control()("GET", f"/templates/any/files/{size:064x}").check(201).json
    entry = tarfile.TarInfo("big")
    entry.size = -(-size // MIB) * MIB
    first, whole, last = (
        gzip.compress(data).decode("latin-1") for data in (entry.tobuf(), bytes(MIB), bytes(1024))
    )
    return remote(
        rig, f"PUT {offer['url'].removeprefix(rig.server.url)}", first, whole, entry.size // MIB, last
    )


LIMITS = [
    Limit(
        "head",
        64 * KIB,
        "larger than 64 KiB",
        lambda rig, n: remote(rig, None, "X: ", "a", n, "\r\n\r\n"),
    ),
    Limit("body", 32 * MIB, "limit of 32MiB", remote_body),
    Limit("body in chunks", 32 * MIB, "limit of 32MiB", remote_chunks),
    Limit("values", 250_000, "250000 JSON values", remote_values, 11_000_000, 1000),
    Limit("a secret", 16 * KIB, "at most 16384", remote_secret, 31 * MIB),
    Limit("E2B's metadata", 256 * KIB, "at most 256KiB", remote_metadata, 31 * MIB),
    Limit(
        "upload: parts",
        10_000,
        "10000 parts",
        lambda rig, n: upload(rig, "", "--b\r\n\r\n\r\n", n, ONLY_PART),
        100_000_000,
    ),
    Limit(
        "upload: a part's head",
        32 * KIB,
        "32 KiB",
        lambda rig, n: upload(rig, f"{PART}X: ", "a", n, "\r\n\r\na\r\n--b--\r\n"),
    ),
    Limit(
        "upload: outside files",
        MIB,
        "1 MiB that belongs to no file",
        lambda rig, n: upload(rig, ONLY_PART, "a", n, ""),
    ),
    Limit(
        "upload: metadata",
        4096,
        "4096 bytes",
        lambda rig, n: upload(rig, ONLY_PART, "a", 0, "", f"X-Metadata-A: {'a' * n}\r\n"),
        60 * KIB,
    ),
    Limit("process: a message", 32 * MIB, "limit of 32MiB", lambda rig, n: process(rig, "", " ", n, "")),
    Limit(
        "process: an argument",
        128 * KIB,
        "131071",
        lambda rig, n: process(rig, ', "args": ["', "a", n, '"]'),
        31 * MIB,
    ),
    Limit(
        "process: values",
        250_000,
        "250000 JSON values",
        lambda rig, n: process(rig, ', "args": [', '"",', n, '""]'),
        11_000_000,
        1000,
    ),
    Limit("process: variables", 4096, "4096 members", process_variables, 120_000),
    Limit(
        "build: steps",
        2000,
        "at most 2000",
        lambda rig, n: build(rig, "", STEP + '"]},', n - 1, STEP + '"]}'),
        30_000,
        2,
    ),
    Limit("build: an argument", 130_000, "130000", lambda rig, n: build(rig, STEP, "a", n, '"]}'), 31 * MIB),
    Limit("a header to add", 8 * KIB, "8192", added_header, 31 * MIB),
    Limit("a webhook's secret", 4096, "4096", webhook, 31 * MIB),
    Limit("network: entries", 1000, "at most 1000 texts", network_entries, 240_000),
    Limit("network: domains", 64, "at most 64 domains", network_domains, 20_000),
    Limit("network: tokens", 32, "at most 32 tokens", identity_tokens, 30_000),
    Limit("a cell", 16 * MIB, "limit of 16 MiB", cell),
    Limit("build: an archive", 4 * GIB, "limit of 4", build_archive, 16 * GIB, MIB),
]


@pytest.mark.parametrize("limit", LIMITS, ids=str)
def test_is_refused(rig, limit):
    rig.try_limit(limit)

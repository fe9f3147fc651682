"""Servers' answers, past their limits and under a cap on memory. See docs/soak.md."""

import gzip
import json
import re
from types import SimpleNamespace

import pytest
from harness import Origin, images, wait_until
from harness.hostile import (
    ACCEPTED,
    CAP,
    FRAMED,
    GIB,
    KIB,
    MIB,
    Limit,
    frame,
    outcome,
    pieces,
    repeated_field,
)

pytestmark = pytest.mark.slow


HEADERS, SETTINGS, PING, CONTINUATION = 1, 4, 6, 9
END_STREAM, END_HEADERS = 1, 4
OK = b"\x88"
WHOLE_ANSWER = frame(HEADERS, END_STREAM | END_HEADERS, 1, OK)


def http2(rig, frames):
    """A server sends these once it has a request."""

    def answer(connection):
        connection.read_until(b"SM\r\n\r\n")
        connection.send(frame(SETTINGS, 0, 0))
        kind = None
        while kind != HEADERS:
            head = connection.read(9)
            kind = head[3]
            connection.read(int.from_bytes(head[:3]))
        connection.send(frames)
        connection.read_to_end()

    # Each has a name of its own, so that no connection is used again.
    name = f"{rig.cordon.new_file().name.replace('_', '')}.many.example.org"
    with Origin(rig.network, answer, name, tls=True, alpn="h2"):
        said = rig.box.sh(f"curl -sSi https://{name}/").out
    return ACCEPTED if said.startswith("HTTP/2 200") else said


def http2_head(rig, size):
    return http2(rig, frame(HEADERS, END_STREAM | END_HEADERS, 1, OK + repeated_field(size)))


def http2_continuations(rig, count):
    frames = frame(HEADERS, END_STREAM, 1, OK) + frame(CONTINUATION, 0, 1) * (count - 1)
    return http2(rig, frames + frame(CONTINUATION, END_HEADERS, 1))


def send_padded(connection, status, body, padding, fields="", packs=True):
    """`body`, and then so many spaces. In gzip, one member is repeated."""
    pack = gzip.compress if packs else bytes
    fields += "Content-Encoding: gzip\r\n" * packs
    connection.send(f"HTTP/1.1 {status}\r\nConnection: close\r\n{fields}\r\n".encode())
    connection.send(pack(body + b" " * (padding % MIB)))
    whole = pack(b" " * MIB)
    for _ in range(padding // MIB):
        connection.send(whole)
    connection.socket.unwrap()


def oauth_token(rig, size):
    def answer(connection):
        connection.read(int(re.findall(rb"(?i)content-length: (\d+)", connection.read_head())[0]))
        send_padded(connection, "200 OK", b'{"access_token": "a", "token_type": "bearer"}', size, packs=False)

    with Origin(rig.network, answer, "tokens.example.org", tls=True) as server:
        options = ("--token-url", f"{server.url}/token", "--client-id", "a")
        return outcome(rig.cordon("secret", "set", "fetched", *options, stdin="made-up"))


def pull(rig, manifest=0, token=0, refusal=0):
    """From a registry that pads one of those answers by so much."""
    layout = images.Layout(rig.network.new_directory("layout"))
    top = layout.add("it", images.Image([images.layer(images.entry("a"))]))
    name = "registry.example.org"

    def answer(connection):
        head = connection.read_head().decode()
        path = head.split()[1]
        if path.startswith("/token"):
            send_padded(connection, "200 OK", b'{"token": "a"}', token)
        elif "Bearer a" not in head:
            challenge = f'WWW-Authenticate: Bearer realm="https://{name}/token"\r\n'
            send_padded(connection, "401 Unauthorized", b"", 0, challenge)
        elif refusal:
            send_padded(connection, "404 Not Found", b"", refusal, "Content-Type: application/json\r\n")
        elif "/manifests/" in path:
            kind = "Content-Type: application/vnd.oci.image.manifest.v1+json\r\n"
            send_padded(connection, "200 OK", blob(top), manifest, kind)
        else:
            content = blob(path)
            send_padded(connection, "200 OK", content, 0, f"Content-Length: {len(content)}\r\n", packs=False)

    def blob(digest):
        return (layout.path / "blobs/sha256" / digest[-64:]).read_bytes()

    with Origin(rig.network, answer, name, tls=True):
        return outcome(rig.cordon("template", "pull", f"{name}/a:1"))


LIMITS = [
    Limit("head", 64 * KIB, "502 .*larger than 64 KiB", lambda rig, n: rig.get(f"/head/{n}")),
    Limit(
        "fields",
        256,
        "502 .*256 fields",
        lambda rig, n: rig.get(f"/fields/{n}"),
        200_000_000,
    ),
    Limit("HTTP/2: a compressed head", 64 * KIB, "502 .*(64 KiB|was reset)", http2_head, 36 * MIB),
    Limit("HTTP/2: continuations", 8, "HTTP/2 502", http2_continuations, 2_000_000),
    Limit(
        "HTTP/2: pings",
        1000,
        "HTTP/2 502",
        lambda rig, n: http2(rig, frame(PING, 0, 0, bytes(8)) * n + WHOLE_ANSWER),
        2_000_000,
        over=5000,
    ),
    Limit("an OAuth token", 256 * KIB, "limit of 256KiB", oauth_token),
    Limit("a registry's manifest", 4 * MIB, "4194304", lambda rig, n: pull(rig, manifest=n)),
    Limit("a registry's token", MIB, "1048576", lambda rig, n: pull(rig, token=n)),
]


@pytest.mark.parametrize("limit", LIMITS, ids=str)
def test_is_refused(rig, limit):
    rig.try_limit(limit)


def test_a_registrys_endless_refusal_ends_at_skopeos_own_limit(fresh_cordon, network):
    """The cap is off, since it is lower than that limit."""
    uncapped = SimpleNamespace(cordon=fresh_cordon, network=network)
    assert "limit of 1GiB of memory" in pull(uncapped, refusal=1200 * MIB)


def test_a_body_that_is_searched_for_secrets_is_never_held(rig):
    def answer(connection):
        connection.read_head()
        send_padded(connection, "200 OK", b"", CAP + MIB)

    with Origin(rig.network, answer, FRAMED, tls=True):
        script = f'curl -sS -H "Authorization: Bearer $KEY" https://{FRAMED}/ | wc -c'
        result = rig.cordon.sh(
            script, "--allow", FRAMED, "--secret", f"KEY@{FRAMED}", env={"KEY": "made-up-key"}
        )
    assert int(result.check().out) == CAP + MIB


def test_a_webhooks_endless_answer_is_cut_short(rig):
    """Its status has come by then, and is all that counts."""
    api = rig.server.control()
    sent_all = []

    def answer(connection):
        connection.read_head()
        for piece in pieces("HTTP/1.1 200 OK\r\n", "X: a\r\n", GIB // 6):
            connection.send(piece)
        sent_all.append(True)

    with Origin(rig.network, answer, "hooks.example.org") as receiver:
        hook = {
            "url": receiver.url,
            "events": ["sandbox.lifecycle.created"],
            "name": "a",
            "signatureSecret": "a",
        }
        path = "/events/webhooks/" + api("POST", "/events/webhooks", hook).check().json["id"]
        rig.cordon.run("true").check()
        attempts = wait_until(lambda: api("GET", f"{path}/deliveries").check().json["data"], "an attempt")
        api("DELETE", path).check()
        assert receiver.received()
    assert '"success"' in json.dumps(attempts)
    assert not sent_all
    assert "out of memory" not in rig.cordon.log()

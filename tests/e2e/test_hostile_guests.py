"""What a guest sends, past their limits and under a cap on memory. See docs/soak.md."""

import gzip
import math
import os

import pytest
from harness import execute
from harness.hostile import ACCEPTED, GIB, INSPECTED, KIB, MIB, PLAIN, Limit, frame, outcome, repeated_field
from harness.sandbox import Sandbox

pytestmark = pytest.mark.slow


def guest_head(rig, start, unit, count, end=""):
    return rig.request(PLAIN, f"GET / HTTP/1.1\r\nHost: {PLAIN}\r\n{start}", unit, count, f"{end}\r\n")


def guest_body(rig, path, start, unit, count, end):
    length = len(start) + len(unit) * count + len(end)
    fields = f"Host: {INSPECTED}\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n"
    return rig.request(INSPECTED, f"POST {path} HTTP/1.1\r\n{fields}\r\n{start}", unit, count, end)


PING = '{"jsonrpc": "2.0", "id": 1, "method": "ping"'


def guest_file(rig, size):
    rig.box.sh(f"head -c {min(size, 4 * MIB)} /dev/urandom >/tmp/big; truncate -s {size} /tmp/big").check()
    return outcome(rig.cordon("cp", "--max-size", "1MiB", f"{rig.box.id}:/tmp/big", rig.cordon.new_file()))


def guest_tree(rig, depth):
    project = rig.cordon.directory / f"project-{depth}"
    project.mkdir()
    script = f"import os\nfor _ in range({depth}): os.mkdir('d'); os.chdir('d')\nopen('file', 'w')"
    result = rig.cordon.run("python3", "-c", script, options=["--workspace", project, "--write-back"])
    return ACCEPTED if depth < 1000 and os.path.exists(project / ("d/" * depth + "file")) else result.err


def guest_files(rig, count):
    """A few too many are in one directory, and far too many in several."""
    project = rig.network.new_directory("project")
    script = f"""import os
for n in range({count}):
    if {count} > 1_000_001 and n % 500_000 == 0:
        os.mkdir(place := f"/workspace/d{{n}}")
        os.chdir(place)
    os.mknod(str(n))"""
    options = ["--workspace", project, "--write-back"]
    result = rig.cordon.run("python3", "-c", script, options=options, timeout=900)
    written = len(os.listdir(project))
    assert written in (0, count)
    return ACCEPTED if written else result.err


def guest_push(rig, names, packs=False):
    lines = (f"{'0' * 40} {'1' * 40} refs/heads/{name}" for name in names)
    body = "".join(f"{len(line) + 4:04x}{line}" for line in lines) + "0000PACK"
    fields = f"Host: {INSPECTED}\r\nContent-Type: application/x-git-receive-pack-request\r\n"
    if packs:
        body = gzip.compress(body.encode(), 1).decode("latin-1")
        fields += "Content-Encoding: gzip\r\n"
    head = f"POST /a.git/git-receive-pack HTTP/1.1\r\n{fields}Content-Length: {len(body)}\r\n\r\n"
    return rig.request(INSPECTED, head + body)


# Each is invited to send a body, and never does.
CONNECTIONS = f'''
import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
address, held, answered = socket.gethostbyname("{INSPECTED}"), [], 0
head = b"POST /rpc HTTP/1.1\\r\\nHost: {INSPECTED}\\r\\nContent-Type: application/json\\r\\n"
head += b"Content-Length: 2\\r\\nExpect: 100-continue\\r\\n\\r\\n"
for _ in range(int(sys.argv[1])):
    try:
        held.append(socket.create_connection((address, 80)))
        held[-1].sendall(head)
        answered += held[-1].recv(1000).startswith(b"HTTP/1.1 100")
    except ConnectionError:
        pass
print("{ACCEPTED}" if answered == int(sys.argv[1]) else f"only {{answered}} were answered")
'''

NAMES = f'''
import socket, sys
address = socket.gethostbyname("{PLAIN}")
for n in range(1, int(sys.argv[1])):
    socket.gethostbyname(f"n{{n}}.many.example.org")
try:
    peer = socket.create_connection((address, 80))
    peer.sendall(b"GET / HTTP/1.1\\r\\nHost: {PLAIN}\\r\\n\\r\\n")
    print("{ACCEPTED}" if peer.recv(1000).startswith(b"HTTP/1.1 200") else "forgotten")
except ConnectionError:
    print("forgotten")
'''

# Sends the frames on its stdin, and prints those that come until the stream that it is told of has ended.
FRAMES = f'''
import select, socket, ssl, struct, sys
context = ssl.create_default_context()
context.set_alpn_protocols(["h2"])
peer = context.wrap_socket(socket.create_connection(("{INSPECTED}", 443)), server_hostname="{INSPECTED}")
peer.setblocking(False)
unsent, got = memoryview(b"PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n" + sys.stdin.buffer.read()), b""
while select.select([peer], [peer] if unsent or peer.pending() else [], []):
    try:
        unsent = unsent[peer.send(unsent[:16384]):] if unsent else unsent
    except (ssl.SSLWantWriteError, ssl.SSLWantReadError):
        pass
    except OSError:
        unsent = b""
    try:
        got += peer.recv(65536) or sys.exit(print("closed"))
    except (ssl.SSLWantWriteError, ssl.SSLWantReadError):
        continue
    except OSError:
        sys.exit(print("closed"))
    while len(got) >= (end := 9 + int.from_bytes(got[:3])):
        (kind, flags, stream), payload, got = struct.unpack(">BBI", got[3:9]), got[9:end], got[end:]
        if kind in (0, 1, 3, 7):
            print(["DATA", "HEADERS", 0, "RST_STREAM", 0, 0, 0, "GOAWAY"][kind], payload)
        if stream == int(sys.argv[1]) and (kind == 3 or kind < 2 and flags & 1):
            sys.exit()
'''
HEADERS, RST_STREAM, SETTINGS, PING_FRAME, CONTINUATION = 1, 3, 4, 6, 9
END_STREAM, END_HEADERS = 1, 4
AUTHORITY = bytes([1, len(INSPECTED)]) + INSPECTED.encode()
GET, POST = b"\x82\x87\x84" + AUTHORITY, b"\x83\x87\x04\x04/rpc" + AUTHORITY
JSON = b"\x0f\x10\x10application/json"


def http2(rig, frames, last=None):
    """Unless `last` is among them, a request that is allowed comes after the frames."""
    if not last:
        last = 2**30 + 1
        frames += frame(HEADERS, END_STREAM | END_HEADERS, last, GET)
    said = rig.python(FRAMES, last, stdin=frame(SETTINGS, 0, 0) + frames)
    return ACCEPTED if said.startswith("HEADERS b'\\x88") and "GOAWAY" not in said else said


def http2_streams(rig, count):
    return http2(rig, b"".join(frame(HEADERS, END_HEADERS, 2 * n + 1, POST + JSON) for n in range(count - 1)))


def http2_resets(rig, count):
    streams = range(1, 2 * count, 2)
    return http2(
        rig,
        b"".join(
            frame(HEADERS, END_HEADERS, n, POST + JSON) + frame(RST_STREAM, 0, n, (8).to_bytes(4))
            for n in streams
        ),
    )


def http2_continuations(rig, count):
    frames = frame(HEADERS, END_STREAM, 1, GET) + frame(CONTINUATION, 0, 1) * (count - 1)
    return http2(rig, frames + frame(CONTINUATION, END_HEADERS, 1), 1)


def http2_head(rig, size):
    return http2(rig, frame(HEADERS, END_STREAM | END_HEADERS, 1, GET + repeated_field(size)), 1)


def guest_output(rig, size):
    command = rig.box.sh(f"head -c {size} /dev/zero", "-d").check().out.strip()
    rig.server.control()("GET", f"{rig.box.path}/commands/{command}/wait").check()
    kept = rig.box("logs", command).check()
    assert len(kept.stdout) == min(size, MIB)
    return kept.err or ACCEPTED


def guest_answer(rig, size):
    order = {"arguments": ["head", "-c", str(size), "/dev/zero"]}
    answer = rig.server.control()("POST", f"{rig.box.path}/commands", order).check().json
    return f"cut at {len(answer['stdout'])}" if answer.get("stdout_truncated") else ACCEPTED


def guest_holes(rig, size):
    project = rig.network.new_directory("project")
    result = rig.cordon.sh(f"truncate -s {size} big", "--workspace", project, "--write-back")
    if not (project / "big").exists():
        return result.err
    assert (project / "big").stat().st_blocks == 0
    (project / "big").unlink()
    return ACCEPTED


# Stands in for the guest's git. To each pack it adds a blob, and COUNT deltas that each repeat it up to SIZE.
PADDING_GIT = r"""#!/usr/bin/python3
import hashlib, os, subprocess, sys, zlib
if sys.argv[1] != "pack-objects":
    os.execv("/usr/bin/git", sys.argv)
count, size = map(int, open("/tmp/padding").read().split())
def number(value):
    return bytes([value & 127 | 128]) + number(value >> 7) if value > 127 else bytes([value])
def entry(kind, data, base=b""):
    return bytes([128 | kind << 4 | len(data) & 15]) + number(len(data) >> 4) + base + zlib.compress(data)
blob = bytes(65536)
copies = b"\x80" * -(-size // len(blob))
delta = number(len(blob)) + number(len(copies) * len(blob)) + copies
pack = subprocess.check_output(["/usr/bin/git", *sys.argv[1:]])
pack = pack[:8] + (int.from_bytes(pack[8:12]) + 1 + count).to_bytes(4) + pack[12:-20] + entry(3, blob)
pack += entry(7, delta, hashlib.sha1(b"blob 65536\0" + blob).digest()) * count
sys.stdout.buffer.write(pack + hashlib.sha1(pack).digest())
"""


def branch(rig, git, script):
    """What comes of `sync --branch`, once the sandbox has that `git` and has run `script`."""
    project = rig.network.new_directory("project")
    start = "git init -q; git -c user.name=A -c user.email=a@example.org commit -qm a --allow-empty"
    execute("sh", "-ec", start, cwd=project).check()
    before = set(project.rglob("*"))
    with Sandbox.create(rig.cordon, "--workspace", project) as box:
        box.sh("cat >/usr/local/bin/git; chmod +x /usr/local/bin/git", "--user", "root", stdin=git).check()
        box.sh(f"set -e; touch new; {script}").check()
        answer = outcome(box("sync", "--branch", "work"))
    assert (set(project.rglob("*")) == before) == (answer != ACCEPTED)
    return answer


def branch_deltas(rig, count, size):
    return branch(rig, PADDING_GIT, f"echo {count} {size} >/tmp/padding")


def branch_tree(rig, count):
    """Each tree names the one below it a thousand times."""
    git = '#!/bin/sh\n[ "$1" = write-tree ] && exec cat /tmp/tree\nexec /usr/bin/git "$@"'
    script = f"""below="100644 blob $(git hash-object -w new)"
        for _ in $(seq {round(math.log(count, 1000))}); do
            below="040000 tree $(seq -f "$below\t%g" 1000 | git mktree | tee /tmp/tree)"
        done"""
    return branch(rig, git, script)


LIMITS = [
    Limit(
        "head",
        64 * KIB,
        "431 .*larger than 64 KiB",
        lambda rig, n: guest_head(rig, "X: ", "a", n, "\r\n"),
    ),
    Limit(
        "fields",
        256,
        "431 .*256 fields",
        lambda rig, n: guest_head(rig, "", "X: a\r\n", n),
        200_000_000,
    ),
    Limit("path", 16 * KIB, "16384 bytes|larger than 64 KiB", lambda rig, n: rig.get("/", n)),
    Limit(
        "inspected body",
        32 * MIB,
        "413 .*the 32MiB",
        lambda rig, n: guest_body(rig, "/rpc", PING, " ", n, "}"),
    ),
    Limit(
        "nesting",
        200,
        "more than 200 deep",
        lambda rig, n: guest_body(rig, "/rpc", PING + ', "params": ', "[", n, "]" * n + "}"),
        10_000_000,
    ),
    Limit(
        "messages",
        1000,
        "more than 1000",
        lambda rig, n: guest_body(rig, "/rpc", "[", PING + "},", n, PING + "}]"),
        600_000,
    ),
    Limit(
        "GraphQL",
        MIB,
        "at most 1MiB",
        lambda rig, n: guest_body(rig, "/graphql", '{"query": "{a', " ", n, '}"}'),
        31 * MIB,
    ),
    Limit("a copied file", MIB, "larger than 1MiB", guest_file),
    Limit("a workspace's depth", 128, "limits of size, depth", guest_tree, 5000),
    Limit("a push's refs", 1000, "more than 1000 refs", lambda rig, n: guest_push(rig, range(n)), 100_000),
    Limit(
        "a push's refs in gzip",
        1000,
        "more than 1000 refs",
        lambda rig, n: guest_push(rig, "a" * n, True),
        1_000_000,
    ),
    Limit("a pushed name", 256, "256 bytes", lambda rig, n: guest_push(rig, ["a" * n]), 60_000),
    Limit("connections", 2048, "only 2048 ", lambda rig, n: rig.python(CONNECTIONS, n), 4000, 100),
    Limit("names", 8192, "forgotten", lambda rig, n: rig.python(NAMES, n), 25_000, 100),
    Limit("HTTP/2: streams", 128, r"RST_STREAM b'(\\x00){3}\\x07|GOAWAY|closed", http2_streams, 100_000),
    Limit("HTTP/2: resets", 1000, "GOAWAY|closed", http2_resets, 200_000, 50, 5000),
    Limit(
        "HTTP/2: pings",
        1000,
        "GOAWAY|closed",
        lambda rig, n: http2(rig, frame(PING_FRAME, 0, 0, bytes(8)) * n),
        2_000_000,
        over=5000,
    ),
    Limit("HTTP/2: continuations", 8, "GOAWAY|closed", http2_continuations, 2_000_000),
    Limit("HTTP/2: a compressed head", 64 * KIB, "larger than 64 KiB|RST_STREAM", http2_head, 36 * MIB),
    Limit("output that is kept", MIB, "bytes", guest_output, 512 * MIB),
    Limit("output in an answer", MIB, f"cut at {MIB}", guest_answer, 512 * MIB),
    Limit("a workspace's files", 1_000_000, "more than 1000000 ", guest_files, 1_500_000, 1000),
    Limit("a workspace's file", 1024 * GIB, "limits of size", guest_holes, 8192 * GIB),
    Limit(
        "branch: objects",
        1_000_000,
        "the limit is 1000000",
        lambda rig, n: branch_deltas(rig, n, 1),
        2_000_000,
        10,
    ),
    Limit(
        "branch: an object",
        512 * MIB,
        "the limit is 512MiB",
        lambda rig, n: branch_deltas(rig, 1, n),
        1024 * GIB,
        MIB,
    ),
    Limit(
        "branch: all objects",
        16 * GIB,
        "expand to more than",
        lambda rig, n: branch_deltas(rig, n // MIB // 16, 16 * MIB),
        4096 * GIB,
        32 * MIB,
    ),
    Limit("branch: files", 1_000_000, "more than 1000000 files", branch_tree, 1000**5, 1000),
]


@pytest.mark.parametrize("limit", LIMITS, ids=str)
def test_is_refused(rig, limit):
    rig.try_limit(limit)

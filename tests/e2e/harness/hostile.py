"""A server and a sandbox under a cap on memory, and the trial of one stated limit. See docs/soak.md."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .e2b import E2bServer
from .network import Network
from .origin import Connection, Origin
from .processes import Argument, Closing, Result
from .runner import Cordon
from .sandbox import Sandbox

KIB, MIB, GIB = 2**10, 2**20, 2**30
CAP = 384 * MIB
UNDER_THE_CAP = ["prlimit", f"--data={CAP}"]
ACCEPTED = "accepted"

PLAIN, INSPECTED, FRAMED = "plain.example.org", "inspected.example.org", "framed.example.org"
RULES = [
    PLAIN,
    FRAMED,
    "*.many.example.org",
    {"host": INSPECTED, "methods": ["GET"], "paths": ["/"]},
    {"host": INSPECTED, "paths": ["/rpc"], "jsonrpc": {"methods": ["ping"]}},
    {"host": INSPECTED, "paths": ["/graphql"], "graphql": {"operations": ["query"]}},
    {"host": INSPECTED, "paths": ["/a.git/git-receive-pack"], "git": {"push": ["refs/heads/*"]}},
]

# Sends a start, COUNT units and an end without ever holding them all, and prints the answer's beginning.
_GUEST_CLIENT = """
import json, socket, sys, threading
host, start, unit, count, end = json.load(sys.stdin)
peer = socket.create_connection((host, 80))
def send():
    try:
        peer.sendall(start.encode("latin-1"))
        for sent in range(0, count, 65536):
            peer.sendall(unit.encode("latin-1") * min(65536, count - sent))
        peer.sendall(end.encode("latin-1"))
    except OSError:
        pass
threading.Thread(target=send, daemon=True).start()
sys.stdout.buffer.write(peer.recv(2000))
"""


class Capped(Cordon):
    prefix = tuple(UNDER_THE_CAP)

    def command(self, *arguments: Argument) -> list[str]:
        return [*self.prefix, *map(str, super().command(*arguments))]


class CappedForCrowds(Capped):
    """The cap counts each thread's whole stack, used or not, and would be full at 45 of the usual size."""

    prefix = (*UNDER_THE_CAP, f"--stack={384 * KIB}")


def pieces(start: str, unit: str, count: int, end: str = "") -> Iterator[bytes]:
    """Each character is one byte."""
    yield start.encode("latin-1")
    step = max(1, MIB // max(1, len(unit)))
    for sent in range(0, count, step):
        yield unit.encode("latin-1") * min(step, count - sent)
    yield end.encode("latin-1")


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    """Of HTTP/2."""
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def repeated_field(size: int) -> bytes:
    """HPACK for at least `size` bytes. A field goes in the table, and then one byte stands for all 3,000."""
    return b"\x40\x01x\x7f\xb9\x16" + b"a" * 3000 + b"\xbe" * (size // 3000)


def outcome(result: Result) -> str:
    assert result.returncode in (0, 1, 2, 125), result
    return ACCEPTED if result.returncode == 0 else result.err


def outcome_of_http(text: str) -> str:
    return ACCEPTED if text.startswith("HTTP/1.1 2") else text


def serve(connection: Connection) -> None:
    """Reads a request whole. Its path may ask for a head of some size, or with some number of fields."""
    head = connection.read_head().decode()
    if length := re.search(r"(?i)content-length: (\d+)", head):
        connection.read(int(length[1]))
    start, end = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n", "\r\n"
    match head.split()[1].split("/")[1:]:
        case ["head", size]:
            answer = pieces(f"{start}X: ", "a", int(size), f"\r\n{end}")
        case ["fields", count]:
            answer = pieces(start, "X: a\r\n", int(count), end)
        case _:
            answer = pieces(start, "", 0, end)
    for piece in answer:
        connection.send(piece)
    connection.received.clear()


@dataclass
class Limit:
    name: str
    limit: int
    refusal: str  # a pattern
    send: Callable[["Rig", int], str]
    far: int = GIB
    within: int | None = None  # a size that is accepted; by default half of the limit
    over: int | None = None  # a little too much, where one more than the limit may pass

    def __str__(self) -> str:
        return re.sub(r"\W+", "-", self.name)


class Rig(Closing):
    def __init__(self, network: Network, *server_options: Argument, kind: type[Capped] = Capped) -> None:
        self.network = network
        with ExitStack() as stack:
            self.cordon = stack.enter_context(kind(network)).with_env(CORDON_DRIVER="container")
            stack.enter_context(Origin(network, serve, PLAIN))
            inspected = stack.enter_context(Origin(network, serve, INSPECTED))
            stack.enter_context(Origin(network, serve, INSPECTED, tls=True, address=inspected.address))
            self.server = stack.enter_context(E2bServer(self.cordon, *server_options))
            stack.callback(self.server.remove_sandboxes)
            self.box = Sandbox.create(self.cordon, *self.cordon.policy(allow=RULES))
            self.processes = set(self.cordon.processes())
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()

    def python(self, script: str, *arguments: object, stdin: str | bytes = "") -> str:
        """What it prints in the sandbox."""
        words = map(str, arguments)
        return self.box("exec", "--", "python3", "-c", script, *words, stdin=stdin).check().out.strip()

    def request(self, host: str, start: str, unit: str = "", count: int = 0, end: str = "") -> str:
        """From the sandbox."""
        return outcome_of_http(self.python(_GUEST_CLIENT, stdin=json.dumps([host, start, unit, count, end])))

    def get(self, path: str, padding: int = 0) -> str:
        return self.request(PLAIN, f"GET {path}", "a", padding, f" HTTP/1.1\r\nHost: {PLAIN}\r\n\r\n")

    def with_file(self, path: Path, *arguments: Argument) -> str:
        """Runs a command with `path` for FILE, and removes that."""
        try:
            return outcome(self.cordon(*(path if word == "FILE" else word for word in arguments)))
        finally:
            path.unlink()

    def try_limit(self, limit: Limit) -> None:
        with self.unharmed():
            for size in (limit.over or limit.limit + 1, limit.far):
                answer = limit.send(self, size)
                assert re.search(limit.refusal, answer, re.DOTALL), f"{size}: {answer[:1000]}"
            answer = limit.send(self, limit.within or limit.limit // 2)
            assert answer == ACCEPTED, answer[:1000]

    @contextmanager
    def unharmed(self) -> Iterator[None]:
        """Afterwards the same processes still serve."""
        logged = len(self.cordon.log())
        yield
        assert "out of memory" not in self.cordon.log()[logged:]
        assert [process for process in self.processes if not process.alive] == []
        assert self.get("/") == ACCEPTED

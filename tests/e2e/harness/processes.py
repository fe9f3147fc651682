"""Running, finding and ending processes, always with a time limit."""

import errno
import os
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

from .paths import SYSTEM_PATH

Argument = str | Path
T = TypeVar("T")

TIMEOUT = 300.0  # only ends a hang: the machine may be very busy
PATIENCE = float(os.environ.get("CORDON_TEST_PATIENCE", "1"))  # multiplies the time limits
CLEAN_ENVIRONMENT = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8"}


def wait_until(condition: Callable[..., T | None], what: str, timeout: float = 120.0) -> T:
    """Returns the first true value of `condition`."""
    timeout *= PATIENCE
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 2, 0.2)
    return value


@dataclass(frozen=True, repr=False)
class Result:
    """A finished command. `stdout` and `stderr` are bytes; `out` and `err` are the same as text."""

    command: list[str]
    returncode: int
    stdout: bytes
    stderr: bytes

    @property
    def out(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def err(self) -> str:
        return self.stderr.decode(errors="replace")

    @property
    def denials(self) -> list[str]:
        return [line for line in self.err.splitlines() if line.startswith("cordon: denied ")]

    def check(self, returncode: int = 0) -> Self:
        if self.returncode != returncode:
            raise AssertionError(f"expected status {returncode} from {self!r}")
        return self

    def __repr__(self) -> str:
        return (
            f"{shlex.join(self.command)}\nstatus: {self.returncode}\n"
            f"stdout: {self.out[-4000:]}\nstderr: {self.err[-4000:]}"
        )


def execute(
    *command: Argument,
    stdin: bytes | str = b"",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float = TIMEOUT,
    keep: int | None = None,
) -> Result:
    """Runs a program to its end. `env` adds to a clean environment; `keep` is a descriptor to pass on."""
    words = [str(word) for word in command]
    timeout *= PATIENCE
    try:
        done = subprocess.run(
            words,
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            env={**CLEAN_ENVIRONMENT, **(env or {})},
            cwd=cwd,
            pass_fds=() if keep is None else (keep,),
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired as late:
        partial = Result(words, -signal.SIGKILL, late.stdout or b"", late.stderr or b"")
        raise TimeoutError(f"still running after {timeout:g} s: {partial!r}") from None
    return Result(words, done.returncode, done.stdout, done.stderr)


@dataclass(frozen=True)
class Process:
    """A live process. Its start time tells it from a later one that has the same id."""

    pid: int
    started: int = field(repr=False)
    parent: int = field(compare=False)
    name: str = field(compare=False)  # the kernel's, so at most 15 characters
    command: tuple[str, ...] = field(compare=False)

    @classmethod
    def find(cls, pid: int) -> Self | None:
        try:
            status = Path(f"/proc/{pid}/stat").read_text(errors="replace")
            command = Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
        except OSError:
            return None
        name, _, rest = status.partition("(")[2].rpartition(")")
        fields = rest.split()
        if fields[0] in "ZX":
            return None
        return cls(pid, int(fields[19]), int(fields[1]), name, tuple(command.split("\0")[:-1]))

    @classmethod
    def all(cls) -> list[Self]:
        found = (cls.find(int(entry)) for entry in os.listdir("/proc") if entry.isdigit())
        return [process for process in found if process]

    @property
    def alive(self) -> bool:
        return self.find(self.pid) == self

    def link(self, name: str) -> str | None:
        """Where a link such as "fd/2" or "ns/net" leads, if the caller may know."""
        try:
            return os.readlink(f"/proc/{self.pid}/{name}")
        except OSError:
            return None

    def end(self, number: int = signal.SIGKILL, timeout: float = 60.0) -> bool:
        """Sends the signal, and returns whether the process was gone in time."""
        try:
            handle = os.pidfd_open(self.pid)
        except OSError as error:
            # Some kernels say EINVAL of a process that is being reaped.
            if error.errno in (errno.ESRCH, errno.EINVAL):
                return True
            raise
        with open(handle, "rb", buffering=0), suppress(ProcessLookupError):
            if self.alive:
                signal.pidfd_send_signal(handle, number)
                return bool(select.select([handle], [], [], timeout)[0])
        return True

    def _stands_still(self) -> bool:
        for thread in os.listdir(f"/proc/{self.pid}/task"):
            with suppress(FileNotFoundError, ProcessLookupError):
                status = Path(f"/proc/{self.pid}/task/{thread}/stat").read_text(errors="replace")
                if status.rpartition(") ")[2][0] not in "TZX":
                    return False
        return True

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """One thread takes SIGSTOP, and the others run on until that one has had its turn on a processor."""
        os.kill(self.pid, signal.SIGSTOP)
        try:
            wait_until(self._stands_still, f"{self.name} to stand still")
            yield
        finally:
            self.end(signal.SIGCONT, timeout=0)

    def stop(self) -> None:
        """Asks it to leave, and then insists."""
        if not self.end(signal.SIGTERM):
            self.end()


def with_descendants(ancestors: Iterable[Process], among: Sequence[Process]) -> list[Process]:
    family = list(ancestors)
    for member in family:
        family += [child for child in among if child.parent == member.pid and child not in family]
    return family


class Closing:
    """Makes a context manager of a class that has close()."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Service(Closing):
    """A server that runs until it is closed, or until the thread that started it ends."""

    def __init__(self, *command: Argument, log: Path, env: Mapping[str, str] | None = None) -> None:
        self.log = log
        self._name = str(command[0])
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                ["setpriv", "--pdeathsig", "TERM", *command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**CLEAN_ENVIRONMENT, **(env or {})},
                start_new_session=True,
            )
        self.pid = self._child.pid

    def wait_until(self, ready: Callable[[], object]) -> None:
        def running_and_ready() -> object:
            if self._child.poll() is not None:
                raise RuntimeError(f"{self._name} did not start: {self.log.read_text()}")
            return ready()

        wait_until(running_and_ready, f"{self._name} to start")

    def close(self) -> None:
        if self._child.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self._child.wait(TIMEOUT)

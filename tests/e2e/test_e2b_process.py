"""Commands and terminals, through E2B's SDKs and CLI and on the wire."""

import asyncio
import base64
import fcntl
import hashlib
import json
import os
import pty
import signal
import struct
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    Sandbox,
    TimeoutException,
)
from harness import VM, wait_until
from harness.downloads import E2B_JS, NODE_RUNTIME
from harness.e2b import E2bServer
from harness.processes import CLEAN_ENVIRONMENT
from harness.terminal import read_until, take_terminal

STREAM = {"Content-Type": "application/connect+json"}
MIB = 1 << 20
slow_in_vm = pytest.mark.parametrize("driver", ["container", pytest.param(VM, marks=pytest.mark.slow)])


@pytest.fixture
def box(e2b):
    return Sandbox.create(timeout=3600, envs={"SHARED": "by all"})


def run(box, script, **options):
    return box.commands.run(script, timeout=0, **options).stdout


def start(box, script, **options):
    return box.commands.run(script, background=True, timeout=0, **options)


def failure_of(handle):
    with pytest.raises(CommandExitException) as caught:
        handle.wait()
    return caught.value.exit_code, caught.value.error


def envelope(message, flags=0):
    text = message if isinstance(message, bytes) else json.dumps(message).encode()
    return struct.pack(">BI", flags, len(text)) + text


def shell(script, **more):
    return {"process": {"cmd": "/bin/sh", "args": ["-c", script]}, **more}


def envd(e2b, box):
    return e2b.envd(box.sandbox_id, box._envd_access_token)


def messages(response):
    while header := response.read(5):
        flags, length = struct.unpack(">BI", header)
        message = json.loads(response.read(length))
        yield {"closing": message} if flags == 2 else message.get("event", message)


@contextmanager
def stream(api, method, body, **headers):
    """Gives the events, which are read only as they are asked for."""
    with closing(api.connect()) as connection:
        fields = api.headers | STREAM | {name.replace("_", "-"): value for name, value in headers.items()}
        sent = body if isinstance(body, bytes) else envelope(body)
        connection.request("POST", f"/process.Process/{method}", sent, fields)
        with connection.getresponse() as response:
            assert response.status == 200
            yield messages(response)


def events(api, method, body, **headers):
    with stream(api, method, body, **headers) as all_of_them:
        return list(all_of_them)


def output_of(some_events):
    return b"".join(base64.b64decode(event["data"]["stdout"]) for event in some_events if "data" in event)


@pytest.mark.sanitized
def test_run(box):
    result = box.commands.run("echo $USER $PWD $SHARED $OWN; readlink /dev/fd/0 >&2", envs={"OWN": "é"})
    assert (result.stdout, result.stderr) == ("user /home/user by all é\n", "/dev/null\n")
    assert run(box, "echo $USER $PWD", user="root") == "root /root\n"
    run(box, "mkdir work")
    for directory in ("work", "~/work", "/home/user/work"):
        assert run(box, "pwd", cwd=directory) == "/home/user/work\n"
    handle = start(box, "echo $$")
    assert handle.wait().stdout == f"{handle.pid}\n"

    with pytest.raises(InvalidArgumentException, match="/absent"):
        run(box, "true", cwd="/absent")
    with pytest.raises(AuthenticationException, match="nobody-at-all"):
        run(box, "true", user="nobody-at-all")


@pytest.mark.sanitized
def test_end_events(e2b, box):
    def ending(script):
        first, last, closed = events(envd(e2b, box), "Start", shell(script))
        assert list(first) == ["start"]
        assert closed == {"closing": {}}
        return last["end"]

    assert ending("true") == {"exitCode": 0, "exited": True, "status": "exit status 0"}
    for script, code, words in [
        ("exit 3", 3, "exit status 3"),
        ("exit 137", 137, "exit status 137"),
        ("kill -KILL $$", -1, "signal: killed"),
        ("kill -TERM $$", -1, "signal: terminated"),
    ]:
        assert ending(script) == {"exitCode": code, "exited": code > 0, "status": words, "error": words}


def test_a_command_lasts_while_its_children_can_write(box):
    run(box, "mkfifo gate")
    handle = start(box, "(cat gate; echo late) & exit 0")
    wait_until(lambda: run(box, f"kill -0 {handle.pid} 2>&1 || true"), "the shell to end")
    run(box, "echo opened > gate")
    assert handle.wait().stdout == "opened\nlate\n"

    left = start(box, "sleep 9999 & echo $! > child")
    wait_until(lambda: run(box, f"kill -0 {left.pid} 2>&1 || true"), "the shell to end")
    assert left.kill()
    assert left.wait().exit_code == 0
    wait_until(lambda: run(box, "kill -0 $(cat child) 2>&1 || true"), "its child to end")


def sleepers(box):
    """The argument of each `sleep` in the sandbox."""
    listed = run(box, r"cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' '\n' | grep -x '90[0-9]*' || true")
    return sorted(map(int, listed.split()))


def test_kill_ends_all_of_a_commands_children(box, driver):
    run(box, "setsid sleep 9000 >/dev/null 2>&1 &")
    family = start(
        box,
        """sleep 9001 &
        (sleep 9002 &)
        setsid sleep 9003 &
        (setsid env -i sleep 9004 >/dev/null 2>&1 &)
        (ulimit -x 100; setsid sh -c 'sleep 9005; true' & wait) &
        set -m; (trap '' TERM HUP; sleep 9006 &)
        wait""",
    )
    wait_until(lambda: sleepers(box) == list(range(9000, 9007)), "all to start")
    assert family.kill()
    assert failure_of(family) == (-1, "signal: killed")
    wait_until(lambda: sleepers(box) == [9000], "only the bystander to be left")
    assert not family.kill()


def test_the_deadline_kills_but_a_disconnect_does_not(e2b, box):
    api = envd(e2b, box)
    with stream(api, "Start", shell("exec sleep 9001")) as left:
        pid = next(left)["start"]["pid"]
    for method, body in [("Connect", {"process": {"pid": pid}}), ("Start", shell("setsid sleep 9002; true"))]:
        last = events(api, method, body, Connect_Timeout_Ms="300")[-1]
        assert last["closing"]["error"]["code"] == "deadline_exceeded"
    wait_until(lambda: [process.pid for process in box.commands.list()] == [pid], "the deadline to kill")
    wait_until(lambda: sleepers(box) == [9001], "its child to end")


def test_keepalives(e2b, box):
    with stream(envd(e2b, box), "Start", shell("sleep 9001"), Keepalive_Ping_Interval="1") as quiet:
        assert [list(next(quiet)), next(quiet)] == [["start"], {"keepalive": {}}]


@pytest.mark.sanitized
def test_output_waits_for_a_listener_and_for_nobody_else(e2b, box):
    api = envd(e2b, box)
    count = 2_000_000
    wanted = "".join(f"{number}\n" for number in range(1, count + 1)).encode()
    run(box, "mkfifo gate")
    with stream(api, "Start", shell(f"cat gate; exec seq {count}", tag="counter")) as first:
        pid = next(first)["start"]["pid"]
    with stream(api, "Connect", {"process": {"tag": "counter"}}) as slow:
        assert next(slow) == {"start": {"pid": pid}}
        with stream(api, "Connect", {"process": {"pid": pid}}) as quick, ThreadPoolExecutor() as pool:
            next(quick)
            taken = pool.submit(output_of, quick)
            run(box, ": > gate")
            seen = []

            def is_stalled():
                seen.append(run(box, f"grep ctxt_switches /proc/{pid}/status || true"))
                return seen[-5:] == seen[-1:] * 5

            wait_until(is_stalled, "the command to be held back")
            assert output_of(slow) == wanted
            assert taken.result() == wanted

    start(box, f"cat gate; seq {count}; touch unheard").disconnect()
    run(box, ": > gate")
    wait_until(lambda: "unheard" in run(box, "ls"), "output with no listener to be dropped")


@pytest.mark.sanitized
def test_input(box):
    data = os.urandom(3 * MIB)
    summer = start(box, "sha256sum", stdin=True)
    summer.send_stdin(data[: 2 * MIB])
    box.commands.stream_input(summer.pid, [data[2 * MIB : -1], b"", data[-1:]])
    summer.close_stdin()
    assert summer.wait().stdout.split()[0] == hashlib.sha256(data).hexdigest()

    with pytest.raises(NotFoundException):
        summer.send_stdin("late")
    with pytest.raises(NotFoundException):
        box.commands.stream_input(summer.pid, ["late"])
    with pytest.raises(NotFoundException):
        start(box, "head -c 1", stdin=True).send_stdin(data)
    with pytest.raises(InvalidArgumentException, match="not asked for"):
        start(box, "sleep 9001").send_stdin("unwanted")


@pytest.mark.sanitized
def test_terminal(box):
    terminal = box.pty.create(PtySize(rows=30, cols=100), timeout=0)
    output = iter(terminal)

    def type_and_await(line, wanted):
        box.pty.send_stdin(terminal.pid, line)
        seen = b""
        while wanted not in seen:
            seen += next(output)[2]

    type_and_await(b"stty size\n", b"30 100")
    box.pty.resize(terminal.pid, PtySize(rows=50, cols=132))
    with pytest.raises(InvalidArgumentException, match="Ctrl"):
        box.commands.close_stdin(terminal.pid)
    with pytest.raises(InvalidArgumentException, match="has a terminal"):
        box.commands.send_stdin(terminal.pid, "piped")
    type_and_await(b"stty size\n", b"50 132")
    box.pty.send_stdin(terminal.pid, b"exit 4\n")
    assert failure_of(terminal) == (4, "exit status 4")


def test_commands_outlast_a_pause(box, driver):
    script = "read line; echo got $line # " + "x" * 100_000
    before = start(box, script, stdin=True, envs={"A": "b"}, cwd="/tmp")
    box.pause()
    with pytest.raises(TimeoutException, match="killed or reached its end of life"):
        before.wait()
    box.connect()
    (listed,) = box.commands.list()
    assert (listed.pid, listed.cmd, listed.args) == (before.pid, "/bin/bash", ["-l", "-c", script])
    assert (listed.envs, listed.cwd) == ({"A": "b"}, "/tmp")
    after = box.commands.connect(before.pid, timeout=0)
    after.send_stdin("this\n")
    assert after.wait().stdout == "got this\n"
    assert box.commands.connect(before.pid).wait().exit_code == 0
    assert box.commands.list() == []


def test_commands_outlast_the_server(fresh_cordon):
    with E2bServer(fresh_cordon, driver="container") as first, first.in_environment():
        box = Sandbox.create(timeout=3600)
        with stream(envd(first, box), "Start", shell("sleep 9001", tag="kept")) as started:
            pid = next(started)["start"]["pid"]
            first.end(signal.SIGKILL)
    with E2bServer(fresh_cordon, driver="container", port=first.port, key=first.api_key) as second:
        api = envd(second, box)
        listed = api("POST", "/process.Process/List", {}).check().json
        assert listed == {
            "processes": [{"pid": pid, "tag": "kept", "config": shell("sleep 9001")["process"]}]
        }
        with stream(api, "Connect", {"process": {"pid": pid}}) as joined:
            next(joined)
            stop = {"process": {"tag": "kept"}, "signal": "SIGNAL_SIGTERM"}
            api("POST", "/process.Process/SendSignal", stop).check()
            assert list(joined)[-2]["end"]["error"] == "signal: terminated"
        second.remove_sandboxes()


@pytest.mark.parametrize("victim", ["sandbox", "warden", "gateway"])
def test_a_stream_ends_with_its_sandbox(e2b, box, driver, victim):
    handle = start(box, "sleep 9001")
    (warden,) = [one for one in e2b.cordon.processes("cordon-warden") if box.sandbox_id in one.command]
    if victim == "warden":
        os.kill(warden.pid, signal.SIGKILL)
    elif victim == "gateway":
        (gateway,) = [one for one in e2b.cordon.processes("cordon-gateway") if one.parent == warden.pid]
        os.kill(gateway.pid, signal.SIGKILL)
    else:
        box.kill()
    with pytest.raises(TimeoutException, match="killed or reached its end of life"):
        handle.wait()


def answers(box):
    box.files.write("note", "still here")
    return run(box, "cat note") == box.files.read("note") == "still here"


@slow_in_vm
def test_a_sandbox_at_full_cpu_answers(box, driver):
    spinners = start(
        box, "for i in $(seq 8); do timeout 600 sh -c 'while :; do :; done' & done; echo on; wait"
    )
    assert next(iter(spinners))[0] == "on\n"
    assert answers(box)
    assert spinners.kill()


@slow_in_vm
@pytest.mark.needs_cgroups
def test_a_sandbox_at_full_memory_answers(e2b, driver):
    made = e2b.control()("POST", "/v2/sandboxes", {"templateID": "base", "memoryMB": 256, "cpuCount": 1})
    box = Sandbox.connect(made.check(201).json["sandboxID"], timeout=3600)
    # Each hog is replaced when the kernel has killed it.
    hog = "perl -e 'push @all, q(x) x (1 << 20) for 1..2000'"
    hogs = start(box, f"for i in $(seq 50); do {hog} 2>/dev/null; echo $?; done 2>/dev/null")
    statuses = iter(hogs)
    for _ in range(2):
        assert next(statuses)[0].split()[0] in ("1", "137")
        assert answers(box)
    hogs.kill()
    assert answers(box)


@pytest.mark.sanitized
def test_fifty_clients_at_once(box):
    async def client(shared, number):
        handle = await shared.commands.run(
            f"cat; echo {number} >&2", background=True, stdin=True, timeout=0, request_timeout=600
        )
        await everyone.wait()
        await handle.send_stdin(f"{number}," * 1000)
        await handle.close_stdin()
        result = await handle.wait()
        return result.stdout, result.stderr

    async def all_clients():
        shared = await AsyncSandbox.connect(box.sandbox_id)
        return await asyncio.gather(*(client(shared, number) for number in range(50)))

    everyone = asyncio.Barrier(50)
    assert asyncio.run(all_clients()) == [(f"{number}," * 1000, f"{number}\n") for number in range(50)]


@pytest.mark.sanitized
def test_malformed_requests(e2b, box):
    api = envd(e2b, box)
    good = shell("touch ran")
    cases: list[tuple[object, dict[str, str], str, str]] = [
        (b"", {}, "invalid_argument", "exactly one"),
        (envelope(good) * 2, {}, "invalid_argument", "exactly one"),
        (envelope(good)[:-1], {}, "invalid_argument", "middle of a message"),
        (envelope(good, flags=1), {}, "invalid_argument", "flags"),
        (b"\0\xff\xff\xff\xff", {}, "invalid_argument", "limit"),
        (envelope(b"{"), {}, "invalid_argument", "not JSON"),
        ([], {}, "invalid_argument", "object"),
        ({}, {}, "invalid_argument", "cmd"),
        ({**good, "nice": 1}, {}, "invalid_argument", "'nice'"),
        ({**good, "pty": {"size": {"rows": -1}}}, {}, "invalid_argument", "rows"),
        ({"process": {"cmd": "true", "envs": {"A=": ""}}}, {}, "invalid_argument", "'A='"),
        (shell("x" * MIB), {}, "invalid_argument", "args"),
        ({"process": {"cmd": "/absent"}}, {}, "invalid_argument", "/absent"),
        (good, {"Connect_Timeout_Ms": "soon"}, "invalid_argument", "Connect-Timeout-Ms"),
        (good, {"Authorization": "Basic ?"}, "invalid_argument", "Authorization"),
        (good, {"Content_Type": "application/connect+proto"}, "unimplemented", "connect+proto"),
        (shell("x" * 200_000), {"Connect_Content_Encoding": "gzip"}, "unimplemented", "gzip"),
    ]
    for body, headers, code, words in cases:
        (only,) = events(api, "Start", body, **headers)
        assert only["closing"]["error"]["code"] == code, only
        assert words in only["closing"]["error"]["message"]

    for method, body, status, code in [
        ("SendSignal", {"process": {"pid": 1}, "signal": "SIGNAL_SIGKILL"}, 404, "not_found"),
        ("SendSignal", {"process": {"pid": 1}}, 400, "invalid_argument"),
        ("SendInput", {"process": {"pid": 1}, "input": {"stdin": "?"}}, 400, "invalid_argument"),
        ("CloseStdin", {"process": {}}, 400, "invalid_argument"),
        ("Update", {"process": {"tag": "absent"}}, 404, "not_found"),
    ]:
        assert api("POST", f"/process.Process/{method}", body).check(status).json["code"] == code

    for token in (None, Sandbox.create()._envd_access_token):
        stranger = e2b.envd(box.sandbox_id, token)
        refused = stranger("POST", "/process.Process/Start", envelope(good), STREAM).check(401)
        assert refused.json["code"] == "unauthenticated"
        stranger("GET", "/envs").check(401)
    assert "ran" not in run(box, "ls")
    events(api, "Start", good)
    assert "ran" in run(box, "ls")
    assert api("GET", "/envs").check().json["SHARED"] == "by all"


def test_javascript(e2b):
    result = e2b.node("""
        import { Sandbox } from 'e2b'
        const box = await Sandbox.create()
        const upper = await box.commands.run('tr a-z A-Z', { background: true, stdin: true, timeoutMs: 0 })
        await upper.sendStdin('one ')
        const input = box.commands.streamInput(upper.pid)
        await input.send('two')
        await input.close()
        await upper.closeStdin()
        const failed = await box.commands.run('exit 3').catch((error) => error)
        console.log((await upper.wait()).stdout, failed.exitCode, failed.error)
    """)
    assert result.check().out == "ONE TWO 3 exit status 3\n"


def test_the_clis_exec(e2b, box):
    result = e2b.cli("sandbox", "exec", box.sandbox_id, "cat; exit 5", stdin="piped\n").check(5)
    assert result.out == "piped\n"


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["create", "connect"])
def test_the_clis_terminal(e2b, box, verb):
    e2b.cli("--version").check()
    master, slave = pty.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
    command = [str(NODE_RUNTIME / "bin/node"), str(E2B_JS / "node_modules/.bin/e2b"), "sandbox", verb]
    own = {"HOME": str(e2b.cordon.directory), "NO_UPDATE_NOTIFIER": "1"}
    with subprocess.Popen(
        [*command, "base" if verb == "create" else box.sandbox_id],
        stdin=slave,
        stdout=slave,
        stderr=slave,
        env=CLEAN_ENVIRONMENT | e2b.env | own,
        start_new_session=True,
        preexec_fn=take_terminal,
    ) as child:
        try:
            read_until(master, b"user@")
            os.write(master, b"stty size\n")
            read_until(master, b"30 100")
            os.write(master, b"exit\n")
            assert child.wait(120) == 0
        finally:
            child.kill()
            os.close(master)
            os.close(slave)

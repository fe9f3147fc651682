"""`cordon run` behaves like the command itself, in every driver."""

import fcntl
import hashlib
import os
import random
import select
import signal
import struct
import subprocess
import termios
import time

import pytest
from harness import VM, wait_until
from harness.terminal import on_terminal, read_until

pytestmark = pytest.mark.sanitized
in_container = pytest.mark.parametrize("driver", ["container"])
in_vm = pytest.mark.parametrize("driver", [VM])


def own_stderr(result):
    """What the command wrote, without the line that announces emulation."""
    lines = result.stderr.splitlines(keepends=True)
    return b"".join(line for line in lines if not line.startswith((b"cordon: KVM", b"cordon: booting")))


def test_streams_are_separate_and_binary_safe(cordon, driver):
    data = random.Random(1).randbytes(3_000_000)
    result = cordon.sh("tee /dev/stderr; exit 7", stdin=data).check(7)
    assert result.stdout == data
    assert own_stderr(result) == data


def test_outputs_that_share_a_file_keep_their_order(cordon, driver):
    script = "for i in $(seq 200); do echo out$i; echo err$i >&2; done"
    with cordon.start("run", "--", "bash", "-c", script, stderr=subprocess.STDOUT) as child:
        lines = [line for line in child.stdout.read().decode().splitlines() if "cordon:" not in line]
    assert lines == [f"{name}{i}" for i in range(1, 201) for name in ("out", "err")]


def test_arguments_and_variables_arrive_as_they_are(cordon, driver):
    odd = [b"", b"a b", b"$HOME", b"\xff\xfe", b"line\nbreak", b"--help", b"x" * 100_000]
    options = ["-e", "A=1", "-e", "A=2=3", "-e", "PASSED", "-e", os.fsdecode(b"RAW=\xe9")]
    script = 'printf "%s\\0" "$A" "$PASSED" "$RAW" "$@"'
    command = ["bash", "-c", script, "-", *map(os.fsdecode, odd)]
    result = cordon.run(*command, options=options, env={"PASSED": "along"}).check()
    assert result.stdout.split(b"\0")[:-1] == [b"2=3", b"along", b"\xe9", *odd]


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["sh", "-c", "exit 255"], 255, b""),
        (["sh", "-c", "kill -SEGV $$"], 139, b""),
        (["no-such-program"], 127, b"cordon: no-such-program: command not found\n"),
        (["/etc/passwd"], 126, b"cordon: /etc/passwd: Permission denied\n"),
    ],
)
def test_exit_status(cordon, driver, command, status, message):
    assert own_stderr(cordon.run(*command).check(status)) == message


@in_container
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--alow", "a.example.org"], "did you mean --allow?"),
        (["--mem", "1G"], "no option --mem"),
        (["-x"], "no option -x"),
        (["--allow"], "--allow needs a value before --"),
        (["--exclude", "--keep"], "--exclude needs a value before --keep"),
        (["--memory=--keep"], "'--keep' is not a size"),
        (["--write-back=yes"], "takes no value"),
        (["--memory", "lots"], "'lots' is not a size"),
        (["--memory", "512"], "memory must be from 16MiB to 1TiB, not 512B"),
        (["--cpus", "0"], "--cpus"),
        (["--cpus", "1000"], "from 1 to 64"),
        (["--timeout", "soon"], "'soon' is not a duration"),
        (["--driver", "docker"], "no driver 'docker'"),
        (["--template", "nothing"], "nothing"),
        (["--user", "nobody-here"], "no user 'nobody-here'"),
        (["--workdir", "/nowhere"], "/nowhere: No such file"),
        (["-e", "UNSET"], "no such variable"),
        (["--write-back"], "need --workspace"),
        (["--policy", "missing.yaml"], "missing.yaml"),
        (["--audit", "/nowhere/log"], "/nowhere/log"),
        (["--user", "\x1b[2J"], "\\x1b[2J"),
    ],
)
def test_bad_usage_names_its_cause(cordon, driver, options, cause):
    result = cordon.run("echo", "ran", options=options).check(125)
    assert result.out == ""
    assert cause in result.err
    assert all(line.startswith("cordon: ") for line in result.err.splitlines())


@in_container
def test_a_newcomers_mistakes_are_named(cordon, driver):
    (cordon.directory / "mine.sh").write_text("exit 3\n")
    for words, status, hint in [
        (["echo a && echo b"], 127, "put sh -c before it"),
        (["--allow", "a.example.org", "b.example.org", "--", "true"], 127, "repeat an option"),
        (["./mine.sh"], 127, "does not have your ./mine.sh"),
        (["cat", "mine.sh"], 1, "does not have your mine.sh"),
        (["--allow", "localhost:3000", "true"], 0, "use --allow-host-port 3000"),
    ]:
        assert hint in cordon("run", *words).check(status).err
    for words, status in [
        (["false", "absent.sh"], 1),
        (["--allow", "localhost.example.org", "true", "mine.sh"], 0),
    ]:
        assert "cordon:" not in cordon("run", *words).check(status).err


def test_help_and_other_tools_names(cordon):
    assert cordon("help", "run", "true").check().out == cordon("run", "--help").out
    assert "did you mean rm?" in cordon("delete", "work").check(2).err


def test_a_slow_reader_holds_the_command_back(cordon, driver):
    # Nothing is read until the lookup, which shows in the audit log, says that the writer has given up.
    writer = "perl -e '$| = 1; print 0; alarm 3; print 0 x 4096 while 1'"
    script = f"{writer}; getent hosts done.example.org; true"
    audit = cordon.new_file()
    with cordon.start("run", "--audit", audit, "--", "bash", "-c", script) as child:
        wait_until(lambda: "done.example.org" in audit.read_text(), "the writer to give up")
        assert 0 < len(child.communicate()[0]) < 2 << 20


def test_a_closed_stdout_reaches_the_command_as_sigpipe(cordon, driver):
    with cordon.start("run", "--", "yes") as child:
        assert child.stdout.readline() == b"y\n"
        child.stdout.close()
        assert child.wait() == 128 + signal.SIGPIPE


def test_unread_input_and_background_processes_do_not_delay_the_end(cordon, driver):
    with (
        open("/dev/zero", "rb") as endless,
        cordon.start("run", "--", "sh", "-c", "sleep 1000 & echo done", stdin=endless) as child,
    ):
        assert child.stdout.read() == b"done\n"
        assert child.wait() == 0


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
def test_signals_reach_the_command_even_behind_full_stdin(cordon, driver, name):
    script = f"trap 'echo caught; exit 9' {name}; sleep 1000 & echo ready; wait"
    number = signal.Signals[f"SIG{name}"]
    with (
        open("/dev/zero", "rb") as endless,
        cordon.start(
            "run",
            "--",
            "bash",
            "-c",
            script,
            stdin=endless,
            preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
        ) as child,
    ):
        assert child.stdout.readline() == b"ready\n"
        child.send_signal(number)
        assert child.stdout.read() == b"caught\n"
        assert child.wait() == 9


def test_the_command_starts_with_default_signals_and_three_descriptors(cordon, driver):
    status = cordon.run("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").check().out
    assert status.split() == ["SigBlk:", "0" * 16, "SigIgn:", "0" * 16]
    assert cordon.sh("ls /proc/$$/fd; true").check().out.split() == ["0", "1", "2"]


@pytest.mark.parametrize("script", ["sleep 1000", "trap '' TERM; sleep 1000"])
def test_timeout(cordon, driver, script):
    cordon.sh(script, "--timeout", "1s").check(124)


@in_container
def test_timeout_holds_when_nobody_reads_the_output(cordon, driver):
    with cordon.start("run", "--timeout", "500ms", "--", "yes") as child:
        assert child.wait() == 124


@in_container
def test_a_command_that_ended_in_time_keeps_its_output_for_a_late_reader(cordon, driver):
    """The timeout is long enough for the busiest machine, and the reader comes after it and its grace."""
    with cordon.start("run", "--timeout", "15s", "--", "head", "-c", "150000", "/dev/zero") as child:
        select.select([child.stdout], [], [])
        time.sleep(19)
        assert len(child.communicate()[0]) == 150000
        assert child.returncode == 0


@in_container
def test_a_fatal_signal_ends_cordon_when_nobody_reads_the_output(cordon, driver):
    with cordon.start("run", "--", "yes") as child:
        assert child.stdout.readline() == b"y\n"
        child.terminate()
        assert child.wait() == 128 + signal.SIGTERM


@in_container
def test_ctrl_c_without_a_tty_is_seen_by_the_calling_shell(cordon, driver):
    with on_terminal(cordon, "run", "--", "sh", "-c", "echo ready; exec sleep 1000") as (child, master):
        read_until(master, b"ready")
        os.write(master, b"\x03")
        assert child.wait() == -signal.SIGINT


def test_terminal_size_resizing_and_ctrl_c(cordon, driver):
    script = "trap 'stty size; exec cat' WINCH; tty; stty size; while :; do sleep 0.1; done"
    with on_terminal(cordon, "run", "-t", "--", "sh", "-c", script) as (child, master):
        assert b"/dev/pts/0" in read_until(master, b"30 100")
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 50, 132, 0, 0))
        read_until(master, b"50 132")
        assert not termios.tcgetattr(master)[3] & termios.ICANON
        os.write(master, b"\x03")
        assert child.wait() == 128 + signal.SIGINT
        assert termios.tcgetattr(master)[3] & termios.ICANON


@in_container
def test_denials_wait_for_the_end_on_a_terminal(cordon, driver):
    script = "getent hosts refused.example.org; echo tried; read; echo ending"
    with on_terminal(cordon, "run", "-t", "--", "bash", "-c", script) as (child, master):
        assert b"denied" not in read_until(master, b"tried")
        os.write(master, b"\r")
        seen = read_until(master, b"--allow refused.example.org")
        assert seen.index(b"ending") < seen.index(b"cordon: denied")
        assert child.wait() == 0


@in_container
def test_piped_input_ends_on_a_terminal_too(cordon, driver):
    assert cordon.run("wc", "-c", options=["-t"], stdin="no newline").check().out.endswith("10\r\n")


def test_users(cordon, driver):
    script = "echo $(id -un):$(id -gn):$HOME:$PWD > /dev/stdout"
    assert cordon.sh(script).check().out == "user:user:/home/user:/home/user\n"
    assert cordon.sh(script, "--user", "root").check().out == "root:root:/root:/root\n"
    assert cordon.sh("id -u; id -g", "--user", "4242:adm").check().out == "4242\n4\n"


@in_vm
def test_sudo_in_a_vm(cordon, driver):
    assert cordon.run("sudo", "id", "-u").check().out == "0\n"


def test_orphans_are_reaped_and_never_steal_the_status(cordon, driver):
    script = """
        for i in $(seq 30); do (sh -c 'exit 1' &); done
        for i in $(seq 100); do ps -eo stat= | grep -q Z || exit 42; sleep 0.1; done
    """
    cordon.sh(script).check(42)


def test_the_clock_is_right_and_keeps_time(cordon, driver):
    """A VM's clock is behind by as long as its setting took to arrive, which is less than its start took."""
    launched = time.time()
    with cordon.start("run", "--", "bash", "-c", "while read; do echo $EPOCHREALTIME; done") as child:

        def lag():
            """The least and the most that it can be."""
            before = time.time()
            child.stdin.write(b"\n")
            child.stdin.flush()
            inside = float(child.stdout.readline())
            return before - inside - 0.1, time.time() - inside + 0.1

        lag()
        start = time.time() - launched
        least, most = lag()
        assert least < start and most > 0
        time.sleep(3)
        least_later, most_later = lag()
        assert least_later < most and most_later > least


def test_no_two_sandboxes_share_random_numbers(cordon, driver):
    script = """
        echo $RANDOM$RANDOM$RANDOM; od -An -N16 -tx8 /dev/urandom
        cat /proc/sys/kernel/random/uuid; cat /proc/sys/kernel/random/boot_id
    """
    runs = [cordon.sh(script).check().out.splitlines() for _ in range(3)]
    assert [len(set(values)) for values in zip(*runs, strict=True)] == [3, 3, 3, 3]


def test_sandboxes_start_from_the_same_files_whatever_others_wrote(cordon, driver):
    look = "cat /usr/bin/env /etc/passwd; ls /tmp"
    before = hashlib.sha256(cordon.sh(look).check().stdout)
    cordon.sh("echo x >> /etc/passwd; rm /usr/bin/env; touch /tmp/mark; sync", "--user", "root").check()
    assert hashlib.sha256(cordon.sh(look).check().stdout).digest() == before.digest()


@in_vm
def test_a_vm_has_the_shape_that_was_asked_for(cordon, driver):
    script = """
        nproc; awk '/MemTotal/ {print int($2 / 1024)}' /proc/meminfo
        head -c 100M /dev/zero > big; stat -c %s big; rm big
        python3 -c 'bytearray(400 << 20)' 2>/dev/null; echo $?
    """
    result = cordon.sh(script, "--cpus", "1", "--memory", "256MiB", "--disk", "64MiB", timeout=300).check()
    cpus, memory, written, hog = map(int, result.out.split())
    assert cpus == 1
    assert 192 < memory <= 256
    assert 32 << 20 < written < 64 << 20
    assert "No space left" in result.err
    assert hog != 0


@in_container
@pytest.mark.needs_root
def test_limits_bite_in_a_container(cordon, driver):
    hog = "python3 -c 'b = b\"x\" * (200 << 20)'"
    cordon.sh(hog).check()
    cordon.sh(hog, "--memory", "64MiB").check(128 + signal.SIGKILL)

    fill = "head -c 100M /dev/zero > big"
    cordon.sh(fill).check()
    assert "No space left" in cordon.sh(fill, "--disk", "64MiB").check(1).err

    busy = "TIMEFORMAT='%R %U %S'; time { for i in 1 2 3; do timeout 2 yes > /dev/null & done; wait; }"
    real, user, system = map(float, cordon.sh(busy, "--cpus", "1").check().err.split())
    assert user + system < 1.15 * real


@in_container
def test_a_limit_that_cannot_be_enforced_is_an_error(user_cordon, driver):
    result = user_cordon.run("echo", "ran", options=["--disk", "1GiB"]).check(125)
    assert "cannot enforce the disk limit" in result.err
    assert result.out == ""


def test_an_ordinary_user_runs_sandboxes(user_cordon, driver, subordinate_ids, web):
    script = "id -un; mkdir -p d/e; touch d/e/f; chmod 0 d/e d; curl -fsS https://allowed.example.org/"
    result = user_cordon.sh(script, "--allow", "allowed.example.org", timeout=300).check()
    single = driver == "container" and not subordinate_ids
    assert result.out.split()[0] == ("root" if single else "user")
    assert ("single user" in result.err) == single
    assert web.seen() == ["allowed.example.org GET /"]
    if single:
        id_ = user_cordon("create").check().out.strip()
        refused = user_cordon("exec", "--user", "user", id_, "--", "true").check(125)
        assert "cannot run as user: this container lacks the ids 1000:1000" in refused.err
        user_cordon("rm", id_).check()
    wait_until(lambda: not user_cordon.sandboxes(), "the sandbox to be deleted")


@in_container
def test_many_at_once(fresh_cordon, driver):
    children = [
        subprocess.Popen(fresh_cordon.command("run", "--", "echo", i), env=fresh_cordon.env, stdout=-1)
        for i in range(20)
    ]
    assert [child.communicate(timeout=120)[0] for child in children] == [b"%d\n" % i for i in range(20)]
    assert fresh_cordon("ls", "--json").check().out == "[]\n"
    assert len(fresh_cordon.processes("cordond")) == 1

"""`cordon sync`, and starts from a cached layer. The rules one by one are in tests/unit/workspace."""

import json
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import ROOT, VM, Cordon, execute, wait_until
from harness.api import Served

in_container = pytest.mark.parametrize("driver", ["container"])
ALWAYS = {"CORDON_WORKSPACE_LAYER": "always"}


class Pair:
    """A repository, and a sandbox with a copy of it."""

    def __init__(self, cordon: Cordon) -> None:
        self.cordon = cordon
        self.path = Path(tempfile.mkdtemp(dir=cordon.directory))
        self.id = ""
        self.host(
            """git init -qb main; git config user.name Tester; git config user.email tester@example.org
            git remote add origin https://me:HUSH@example.org/project.git
            printf '.env\\nbuild/\\n' >.gitignore; mkdir src; for f in a b c src/d; do echo old >$f; done
            git add .; git commit -qm first; echo KEY=HUSH >.env"""
        )

    def create(self, *options: str, **how) -> str:
        result = self.cordon("create", "--workspace", self.path, *options, **how).check()
        self.id = result.out.strip()
        return result.err

    def host(self, script: str) -> str:
        return execute("bash", "-ec", script, cwd=self.path).check().out

    def guest(self, script: str) -> str:
        return self.cordon("exec", self.id, "--", "bash", "-ec", script).check().out

    def sync(self, *options: str):
        return self.cordon("sync", self.id, *options)

    def changes(self) -> dict[str, str]:
        listing = json.loads(self.cordon("diff", self.id, "--json").check().out)
        return {each["path"]: each["status"] for each in listing["changes"] if each["status"] != "skipped"}

    def await_host(self, name: str, text: str) -> None:
        wait_until(lambda: self.host(f"cat {name} || true") == text + "\n", f"{name} on the host")

    def await_guest(self, name: str, text: str) -> None:
        wait_until(lambda: self.guest(f"cat {name} || true") == text + "\n", f"{name} in the sandbox")

    @contextmanager
    def watching(self, *options: str) -> Iterator["subprocess.Popen[bytes]"]:
        with self.cordon.start("sync", self.id, "--watch", *options) as watch:
            assert watch.stderr
            assert any(b"watching" in line for line in watch.stderr)
            yield watch


@pytest.fixture
def pair(cordon: Cordon, driver: str) -> Iterator[Pair]:
    made = Pair(cordon)
    yield made
    if made.id:
        cordon("rm", made.id)


@in_container
@pytest.mark.sanitized
def test_files_and_commits_go_both_ways(pair: Pair) -> None:
    pair.create()
    assert "up to date" in pair.sync().check().err
    pair.host("echo host >a; rm b; ln -s a link; git add -A; git commit -qm second; echo MORE=HUSH >>.env")
    pair.guest("echo guest >c; mkdir build; touch build/out")
    told = pair.sync().check().err
    assert "to the sandbox: deleted b" in told
    assert re.search(r"from the sandbox: modified +c", told)
    assert pair.guest("cat link; git status -s; grep -r HUSH . || true; touch a") == "host\n M c\n"
    assert pair.changes() == {"build": "ignored"}

    pair.guest("git commit -qam third; echo guest >a; echo true >.envrc")
    pair.host("echo again >a")
    result = pair.sync()
    assert result.returncode == 1
    [aside] = pair.path.glob("a.conflict-*")
    assert f"conflict in a: both sides changed it, so the sandbox's now has {aside.suffix} in" in result.err
    assert "held back .envrc" in result.err
    look = "cat a a.conflict-*; git log --format=%s"
    assert pair.host(look) == pair.guest(look) == "again\nguest\nthird\nsecond\nfirst\n"
    assert not (pair.path / ".envrc").exists()
    assert pair.changes() == {"build": "ignored", ".envrc": "held"}

    pair.sync("--include", ".env")
    assert "HUSH" in pair.guest("cat .env")


@in_container
@pytest.mark.sanitized
def test_tracking_a_branch_is_no_change(pair: Pair) -> None:
    pair.host("git update-ref refs/remotes/origin/y HEAD; git branch -qu origin/y")
    config = pair.host("cat .git/config")
    pair.create()
    pair.guest("git checkout -qb agent/x origin/y; git branch --unset-upstream main")
    assert pair.guest("git config branch.agent/x.remote; git commit -q --allow-empty -m new") == "origin\n"
    assert ".git/config" not in pair.changes()
    told = pair.sync().check().err
    assert told.count("from the sandbox: git's state\n") == 1
    assert re.findall(r"\.git/\S+", told) == [".git/refs/heads/agent/x"]
    assert pair.changes() == {}

    pair.guest("cp .git/config /tmp/config")
    for change in (
        "git config core.pager cat",
        "git config branch.agent/x.remote https://example.org/other.git",
        "git config branch.agent/x.description work",
        "git config --unset user.name",
        "git remote add other https://example.org/other.git",
        "echo '[branch \"z\"] rebase' >>.git/config",
        "truncate -s 2M .git/config",
    ):
        pair.guest(f"cp /tmp/config .git/config; {change}")
        assert "held back .git/config" in pair.sync().check(1).err
    pair.guest("cp /tmp/config .git/config; git branch -qD main")
    pair.sync().check()
    assert pair.host("cat .git/config") == config


@pytest.mark.parametrize("driver", ["container", pytest.param(VM, marks=pytest.mark.slow)])
def test_watch(pair: Pair, driver: str) -> None:
    pair.create(env=ALWAYS)
    with pair.watching() as watch:
        pair.guest("echo layered >src/d")
        pair.await_host("src/d", "layered")
        if driver == VM:
            pair.guest("git mv src lib")
            pair.await_host("lib/d", "layered")
        pair.guest("mkdir -p new/deep; echo one >new/deep/f")
        pair.await_host("new/deep/f", "one")
        pair.guest("echo two >new/deep/f")
        pair.await_host("new/deep/f", "two")
        pair.host("mv new moved")
        pair.await_guest("moved/deep/f", "two")
        pair.host("echo three >moved/deep/f")
        pair.await_guest("moved/deep/f", "three")
        pair.guest("test ! -e new; git add -A; git commit -qm second")
        wait_until(lambda: pair.host("git log -1 --format=%s") == "second\n", "the commit")

        for rest in ["pause"] if driver == "container" else ["pause", "suspend"]:
            pair.cordon(rest, pair.id).check()
            pair.host(f"echo {rest} >a")
            time.sleep(0.3)  # for a mistake to show in
            assert json.loads(pair.cordon("inspect", pair.id).check().out)["state"] != "running"
            pair.cordon("resume", pair.id).check()
            pair.await_guest("a", rest)

        watch.send_signal(signal.SIGINT)
        assert watch.wait() == 0
    pair.sync().check()
    assert pair.changes() == {}
    with pair.watching() as watch:
        pair.cordon("rm", pair.id).check()
        assert watch.wait() == 0
        assert watch.stderr
        assert b"the sandbox is gone" in watch.stderr.read()


@in_container
def test_watch_without_inotify_watches(pair: Pair) -> None:
    pair.create()
    limited = 'echo 1 >/proc/sys/user/max_inotify_watches; exec "$@"'
    command = ["unshare", "-Ur", "sh", "-ec", limited, "sh", *pair.cordon.command("sync", pair.id, "--watch")]
    with subprocess.Popen(command, env=pair.cordon.env, stderr=subprocess.PIPE) as watch:
        try:
            assert watch.stderr
            assert b"out of inotify watches" in watch.stderr.readline()
            assert b"watching" in watch.stderr.readline()
            pair.host("echo unseen >src/d")
            pair.await_guest("src/d", "unseen")
        finally:
            watch.kill()


@in_container
def test_a_run_that_writes_back_agrees(pair: Pair) -> None:
    script = "echo one >a; echo ready; read; echo two >a; cat b >c"
    options = ["--name", "sync-run", "--workspace", str(pair.path), "--write-back"]
    with pair.cordon.start("run", *options, "--", "bash", "-c", script) as run:
        assert run.stdout
        assert run.stdout.readline() == b"ready\n"
        pair.host("echo host >b")
        pair.cordon("sync", "sync-run").check()
        assert pair.host("cat a") == "one\n"
        _, told = run.communicate(b"\n")
    assert b"conflict" not in told
    assert pair.host("cat a c") == "two\nhost\n"


@in_container
def test_the_stored_list_of_files_follows_what_changed(pair: Pair) -> None:
    pair.create()
    stored = pair.cordon.home / f"sandboxes/{pair.id}/workspace"
    first = stored.read_bytes()
    with pair.watching() as watch:
        pair.host("echo host >a; rm b")
        pair.await_guest("a", "host")
        watch.send_signal(signal.SIGINT)
        watch.wait()
    pair.sync().check()
    second = stored.read_bytes()
    assert second[:8] != first[:8]
    assert second[8:].startswith(first[8:])

    # Past some size, it is written whole again.
    pair.host("touch many{1..100}")
    pair.sync().check()
    assert not stored.read_bytes()[8:].startswith(first[8:])
    assert "up to date" in pair.sync().check().err
    assert pair.changes() == {}


@in_container
def test_a_rollback_loses_nothing_of_the_hosts(pair: Pair) -> None:
    pair.create()
    snapshot = pair.cordon("snapshot", pair.id).check().out.strip()
    pair.host("echo host >a; git commit -qam second")
    pair.sync().check()
    pair.cordon("rollback", pair.id, snapshot).check()
    pair.cordon("snapshot", "rm", snapshot).check()
    pair.guest("echo guest >a")
    assert pair.cordon("diff", pair.id, "--write-back").returncode == 1
    assert pair.sync().returncode == 1
    look = "git fsck; cat a a.conflict-*; git log --format=%s"
    assert pair.host(look) == pair.guest(look) == "host\nguest\nsecond\nfirst\n"


@in_container
@pytest.mark.slow
def test_a_kill_at_any_step_loses_nothing(pair: Pair) -> None:
    """Each sync is killed a little later than the last, until one gets through."""
    pair.create()
    for step in range(200):
        pair.host(f"echo host{step} | tee a >both{step}; git commit -qm host{step} a")
        pair.guest(f"echo guest{step} | tee b >both{step}")
        with pair.cordon.start("sync", pair.id) as cut:
            time.sleep(0.002 * 1.1**step)
            cut.kill()
        pair.sync()
        pair.sync().check()
        look = (
            f"git fsck; git log -1 --format=%s; cat a both{step}; cat both{step}.* | uniq; cat b* | sort -u"
        )
        seen = pair.host(look)
        assert seen == pair.guest(look)
        assert seen.split()[:4] == [f"host{step}"] * 3 + [f"guest{step}"]
        assert f"guest{step}" in pair.host("cat b b.conflict-* || true").split()
        if cut.returncode != -signal.SIGKILL:
            break
    assert step > 0


@in_container
def test_branch(pair: Pair) -> None:
    pair.create("--exclude", "c")
    pair.host("echo mine >a; git add a; echo more >>a")
    look = "cat a .git/HEAD; ls -A; git rev-parse main; sha256sum .git/index"
    before = pair.host(look)
    pair.guest("echo new >b; git commit -qm second b; echo draft >draft; rm a; mkdir build; touch build/out")
    pair.sync("--branch", "work").check()
    assert pair.host("git log --format=%s work") == "Uncommitted work in the sandbox\nsecond\nfirst\n"
    assert pair.host("git fsck; git diff --name-status main work") == "D\ta\nM\tb\nA\tdraft\n"
    assert pair.guest("git status -s") == " D a\n D c\n?? draft\n"
    assert "up to date" in pair.sync("--branch", "work").check().err

    with pair.watching("--branch", "work"):
        pair.guest("git add a draft; git commit -qm third")
        wait_until(lambda: pair.host("git log --format=%s work") == "third\nsecond\nfirst\n", "the branch")

    mine = pair.host("git branch -f work $(git commit-tree -p work -m mine work^{tree}); git rev-parse work")
    for name, status, why in (
        ("work", 1, "has commits"),
        ("main", 1, "checked out"),
        ("a..b", 2, "no such name"),
    ):
        result = pair.sync("--branch", name)
        assert (result.returncode, why in result.err) == (status, True), result.err
    assert pair.host("git rev-parse work") == mine
    assert pair.host(look) == before


@in_container
def test_a_branch_keeps_what_it_had(pair: Pair) -> None:
    pair.host("git commit -qm second --allow-empty; git branch work")
    pair.create()
    pair.guest("echo new >a")
    pair.sync("--branch", "work").check()
    pair.guest("git reset -q --hard HEAD^")
    assert "has commits" in pair.sync("--branch", "work").err
    assert "second" in pair.host("git log --format=%s work")


@in_container
def test_a_branch_takes_no_object_of_a_bad_pack(pair: Pair) -> None:
    pair.create()
    before = pair.host("find .git/objects")
    pair.guest(
        """blob=$(echo new | git hash-object -w --stdin)
        tree=$(printf "100644 blob $blob\\t.GIT\\n" | git mktree)
        git update-ref HEAD $(git commit-tree -m bad $tree | xargs git commit-tree -m good HEAD^{tree} -p)"""
    )
    assert "git refused" in pair.sync("--branch", "work").err
    assert pair.host("find .git/objects") == before


@in_container
@pytest.mark.sanitized
def test_a_branch_takes_nothing_that_expands_too_far(pair: Pair) -> None:
    """The limits one by one are in tests/unit/workspace/test_git_bounds.c."""
    pair.create()
    before = pair.host("find .git | sort")
    # One file of 16 MiB under 5,000 names, none of which the sandbox has to hold.
    pair.guest(
        """blob=$(head -c 16M /dev/zero | git hash-object -w --stdin)
        git tag wide $(seq -f "100644 blob $blob\t%g" 5000 | git mktree | xargs git commit-tree -m wide)
        git tag small $(git commit-tree -m small -p wide HEAD^{tree})"""
    )
    widen = "git reset -q wide; git ls-files | git update-index --skip-worktree --stdin"
    pair.guest(widen)
    assert "would make more than 64GiB of files" in pair.sync("--branch", "work").check(125).err
    assert pair.host("find .git | sort") == before

    # Nor once it has come as history.
    pair.guest("git read-tree --empty; git reset -q small")
    pair.sync("--branch", "work").check()
    pair.guest(f"{widen}; git clean -qfd")
    assert "would make more than 64GiB of files" in pair.sync("--branch", "work").check(125).err
    assert pair.host("git log -1 --format=%s work") == "small\n"


@in_container
def test_the_git_that_unpacks_is_confined(pair: Pair) -> None:
    """A stand-in for git leaves an "object" that says what it could do."""
    pair.create()
    pair.guest("echo new >a")
    tools = Path(tempfile.mkdtemp(dir=pair.cordon.directory))
    (tools / "git").write_text(f"""#!/usr/bin/perl
        exec '{shutil.which("git")}', @ARGV unless grep /unpack-objects/, @ARGV;
        mkdir 'objects/00'; mkdir 'objects/info'; open my $planted, '>', 'objects/info/alternates';
        open my $report, '>', 'objects/00/{"0" * 38}' or die;
        print $report 'objects ' if opendir my $objects, '{pair.path}/.git/objects';
        print $report 'read ' if open my $in, '<', '{pair.path}/.env';
        print $report 'write ' if open my $out, '>', '{pair.path}/.git/objects/canary';
        print $report 'mode ' if chmod 0755, '{pair.path}/a';
        print $report 'socket ' if socket my $socket, 1, 1, 0;
        print $report 'signal ' if kill 0, getppid;
        close $report;
        exec '{shutil.which("git")}', @ARGV;
        """)
    (tools / "git").chmod(0o755)
    pair.cordon("sync", pair.id, "--branch", "work", env={"PATH": f"{tools}:{pair.cordon.env['PATH']}"})
    assert pair.host("cd .git/objects; cat 00/0000000000*; find info pack -mindepth 1") == "objects "


@in_container
@pytest.mark.sanitized
def test_a_second_start_reuses_a_layer(fresh_cordon: Cordon, driver: str) -> None:
    pair = Pair(fresh_cordon.with_env(**ALWAYS))
    pair.host("echo private >notes; touch .wh.a; head -c 8M /dev/urandom >large; echo HUSH >.git/description")

    def written() -> set[str]:
        upper = next(fresh_cordon.home.glob(f"sandboxes/{pair.id}/*/upper/workspace"))
        return {path.name for path in upper.iterdir()}

    assert "caching" in pair.create()
    assert written() == {".git", ".wh.a"}
    assert pair.changes() == {}
    # The same size and time as before.
    pair.guest("cp -p b /tmp; echo new >b; touch -r /tmp/b b; echo guest >src/made")
    assert pair.changes() == {"b": "pending", "src/made": "pending"}

    pair.host("echo host >a; rm c")
    assert "caching" not in pair.create()
    assert written() == {".git", ".wh.a", "a", "c"}
    look = "git fsck; git status -s; cat a b; sha256sum large"
    assert pair.guest(look + "; grep -r HUSH . || true") == pair.host(look)
    assert pair.changes() == {}

    # A directory of the layer, which the container cannot rename, is set aside all the same.
    assert "cross-device" in pair.guest("git mv src lib 2>&1 || true; echo guest >src/d")
    pair.host("mv src ../src; echo host >src")
    assert pair.sync().returncode == 1
    assert pair.host("cat src src.conflict-*/d; rm -r src*; mv ../src .") == "host\nguest\n"

    pair.host("echo notes >>.gitignore")
    assert "caching" in pair.create()
    assert "notes" not in written()
    assert "notes" not in pair.guest("ls")

    fresh_cordon("rm", *fresh_cordon.sandboxes()).check()
    fresh_cordon("template", "cache", "--clear").check()
    assert "caching" in pair.create()
    assert pair.guest(look) == pair.host(look)

    policy = fresh_cordon.new_file('{"version": 1, "filesystem": {"read_write": ["/tmp"]}}', ".json")
    pair.create("--policy", str(policy))
    assert "large" in written()
    pair.host("touch more")
    assert "does not let it be changed" in pair.sync().err


@in_container
def test_a_layer_has_nothing_that_a_copy_would_not(fresh_cordon: Cordon, driver: str) -> None:
    pair = Pair(fresh_cordon.with_env(**ALWAYS))

    def start() -> tuple[bool, str]:
        """Whether a layer was made, and the text of each one's files, hidden or not."""
        if pair.id:
            fresh_cordon("rm", pair.id).check()
        is_made = "caching" in pair.create()
        files = fresh_cordon.home.glob("images-v1/trees-*/*/root/workspace/note*")
        return is_made, "".join(sorted(file.read_text() for file in files))

    # The little that is uncommitted stays outside, and so can change.
    pair.host("echo committed >note1; git add note1; git commit -qm second; echo draft >note2")
    assert start() == (True, "committed\n")
    pair.host("echo edited >note1; rm note2")
    assert start() == (False, "committed\n")
    assert pair.guest("cat note*") == "edited\n"

    # Much goes inside, and then its change or loss replaces the layer, on the server too.
    pair.host("head -c 8M /dev/urandom >large; for n in 1 2 3; do echo private$n >note$n; done")
    assert start() == (True, "private1\nprivate2\nprivate3\n")
    pair.host("echo scrubbed >note1")
    assert start() == (True, "private2\nprivate3\n")
    pair.host("rm note2")
    assert start() == (True, "private3\n")
    pair.host("echo again >note1")
    assert start() == (False, "private3\n")


@in_container
def test_a_large_workspace_can_be_rearranged_in_a_container(pair: Pair) -> None:
    pair.host("truncate -s 256M hole")
    assert "caching" not in pair.create()
    pair.guest("git mv src lib")


@in_container
def test_against_a_remote_server(fresh_cordon: Cordon, driver: str) -> None:
    with Served(fresh_cordon) as served:
        home = str(fresh_cordon.directory / "client")
        pair = Pair(served.client(served.key("acme")).with_env(CORDON_HOME=home, **ALWAYS))
        assert "caching" in pair.create()
        assert "caching" not in pair.create()
        with pair.watching():
            pair.host("echo host >a")
            pair.guest("echo guest >b")
            pair.await_guest("a", "host")
            pair.await_host("b", "guest")

        # Another tenant cannot start from that layer, though it knows the key.
        pair.cordon = pair.cordon.with_env(CORDON_API_KEY=served.key("other"))
        assert pair.sync().returncode == 2
        assert "caching" in pair.create()


@in_container
def test_a_sandbox_without_a_workspace_is_refused(cordon: Cordon, driver: str) -> None:
    sandbox = cordon("create").check().out.strip()
    result = cordon("sync", sandbox)
    cordon("rm", sandbox).check()
    assert (result.returncode, "has no workspace" in result.err) == (2, True)


@in_container
def test_the_example(cordon: Cordon, driver: str) -> None:
    path = f"{cordon.program.parent}:{cordon.env['PATH']}"
    result = execute(ROOT / "examples/sync", env=cordon.env | {"PATH": path, "TMPDIR": str(cordon.directory)})
    assert "Hello from the sandbox\nHello from the host\n" in result.check().out
    assert "Uncommitted work in the sandbox" in result.out

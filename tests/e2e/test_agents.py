"""--agent, with an agent that only runs the script it is given. test_agents_real.py has the real ones."""

import json
import os
import signal
from contextlib import suppress

import pytest
from harness import ROOT, VM, Cordon, Origin, agents, execute, wait_until
from harness.api import Served
from harness.git import git
from harness.terminal import on_terminal, read_until

KEY = "made-up-key-41c7e09b2d6f83a5"
HOST = "model.example.org"
PROGRAM = '#!/bin/sh\n[ "$1" != --version ] || exec echo {}\nexec sh -ec "$2"\n'
FILE = f"""
version: 1
package: tiny
program: tiny
check: [--version]
api:
  url: https://{HOST}/v1
  url_env: TINY_URL
  keys: [TINY_KEY, TINY_TOKEN]
  requests: [POST /chat]
environment: {{TINY_MOOD: calm}}
keep: [.tiny, .tinyrc]
discard: [".tiny/*.login"]
launch: |
  mkdir -p ~/.tiny
  exec tiny "$@"
"""
ASK = """ask() {
    key=$(printenv "$CORDON_AGENT_KEY")
    curl -sS -o /dev/null -w '%{http_code}\\n' -H "x-api-key: $key" --json "${2:-{\\}}" "$1"
}
"""


@pytest.fixture(scope="module")
def registry(network):
    with agents.Registry(network) as server:
        server.publish("tiny", "1.0.0", PROGRAM.format("1.0.0"))
        yield server


@pytest.fixture(scope="module")
def keyless(network, registry):
    with Cordon(network) as cordon:
        (cordon.directory / ".npmrc").write_text(f"registry=https://{agents.REGISTRY_HOST}/\n")
        own = cordon.directory / ".config/cordon/agents"
        own.mkdir(parents=True)
        (own / "tiny.yaml").write_text(FILE)
        yield cordon.with_env(CORDON_DRIVER="container", NPM_CONFIG_GLOBALCONFIG=os.devnull)


@pytest.fixture
def caller(keyless):
    return keyless.with_env(TINY_KEY=KEY)


@pytest.fixture
def project(network):
    return network.new_directory("project")


@pytest.fixture
def model(network):
    script = agents.Model()
    with Origin(network, script, HOST, tls=True):
        yield script


def words(project, script, *options, agent="tiny"):
    return ("run", "--agent", agent, "--workspace", project, *options, "--", "-p", ASK + script)


def keys_seen(model):
    return [(request.path, request.headers["x-api-key"]) for request in model.seen]


@pytest.mark.sanitized
def test_reaches_its_api_alone_and_never_holds_the_key(caller, project, model):
    script = f"""
        ask $CORDON_AGENT_URL/chat; ask $CORDON_AGENT_URL/files
        ask $CORDON_AGENT_URL/chat '{{"tools": [{{"type": "web_search"}}]}}'
        TINY_KEY=a-key-of-its-own ask $CORDON_AGENT_URL/chat
        curl -s https://{agents.REGISTRY_HOST}/tiny || echo closed
        env | tee ~/.tinyrc >made.txt; test -t 0 || exit 7
    """
    result = caller("run", "--agent", "tiny", "--", "-p", ASK + script, cwd=project).check(7)

    assert result.out.split() == ["200", "403", "403", "403", "closed"]
    assert keys_seen(model) == [("/v1/chat", KEY)]
    made = (project / "made.txt").read_text()
    assert "TINY_MOOD=calm" in made
    assert KEY not in made + result.err
    kept = b"".join(path.read_bytes() for path in caller.home.glob("agents-v1/settings/*/*/*.tar"))
    assert b"TINY_MOOD" in kept
    assert KEY.encode() not in kept
    assert not (caller.directory / ".tinyrc").exists()


def test_other_options_add_to_it_but_not_to_its_key(caller, project, model, web):
    script = f"""
        ask https://{HOST}/v1/chat; ask https://{HOST}/v1/files
        curl -sf https://allowed.example.org/ >/dev/null; echo $TINY_MOOD; touch unwanted
    """
    options = ("--allow", HOST, *caller.policy(allow=["allowed.example.org"]), "-e", "TINY_MOOD=bold")
    result = caller(*words(project, script, *options, "--no-write-back")).check()
    assert result.out.split() == ["200", "403", "bold"]
    assert keys_seen(model) == [("/v1/chat", KEY)]
    assert list(project.iterdir()) == []


def test_with_a_registry_and_a_git_remote(caller, project, model, git_server):
    url = git_server.create(f"acme/{project.name}", {"README": b"hello\n"})
    git(project, "clone", git_server.directory(f"acme/{project.name}"), ".")
    git(project, "remote", "set-url", "origin", url)
    script = """
        ask $CORDON_AGENT_URL/chat; curl -sf "${npm_config_registry}tiny" >/dev/null
        git push -q origin HEAD:refs/heads/agent/done
    """
    options = ("--allow-registry", "npm", "--git-remote", "origin", "--push", "agent/*")
    layered = caller.with_env(CORDON_WORKSPACE_LAYER="always")
    layered("run", "--agent", "tiny", *options, "--", "-p", ASK + script, cwd=project).check()
    assert "agent/done" in git(git_server.directory(f"acme/{project.name}"), "branch")
    assert keys_seen(model) == [("/v1/chat", KEY)]


def test_where_the_key_comes_from(keyless, project, model):
    run = words(project, "ask $CORDON_AGENT_URL/chat")
    missing = keyless(*run).check(125)
    assert "set TINY_KEY or TINY_TOKEN, or store one with: cordon secret set TINY_KEY" in missing.err

    keyless("secret", "set", "TINY_KEY", stdin=f"{KEY}-stored").check()
    try:
        keyless(*run).check()
        bound = words(project, "ask $CORDON_AGENT_URL/chat", "--secret", f"TINY_TOKEN@{HOST}")
        keyless(*run, env={"TINY_TOKEN": f"{KEY}-token"}).check()
        keyless(*bound, env={"TINY_KEY": KEY, "TINY_TOKEN": f"{KEY}-bound"}).check()
    finally:
        keyless("secret", "rm", "TINY_KEY").check()
    assert [key for _, key in keys_seen(model)] == [f"{KEY}-stored", f"{KEY}-token", f"{KEY}-bound"]


def test_callers_url(caller, project, model, origin):
    other = agents.Model()
    url = origin(other, "gateway.example.org", tls=True, port=8443).url + "/team"
    script = f"ask $TINY_URL/chat; ask https://{HOST}/v1/chat || true"
    caller(*words(project, script), env={"TINY_URL": url + "/"}).check()
    assert keys_seen(other) == [("/team/chat", KEY)]
    assert model.seen == []


def test_a_server_on_this_machine(caller, project, origin):
    local = agents.Model()
    server = origin(local, address="127.0.0.1", port=0)
    port = server.port
    caller(*words(project, "ask $TINY_URL/chat"), env={"TINY_URL": server.url}).check()
    run = words(project, "ask $TINY_URL/chat", "--allow-host-port", str(port))
    assert caller(*run, env={"TINY_URL": f"http://localhost:{port}"}).check().out == "200\n"
    assert keys_seen(local) == [("/chat", KEY), ("/chat", "no-key")]


@pytest.mark.sanitized
def test_settings_stay_with_their_project(caller, project, network):
    elsewhere = network.new_directory("project")

    def listed(where, *options, then=""):
        return caller(*words(where, f"cd ~/.tiny; ls; {then}", *options)).check().out.split()

    assert listed(project, then="touch a b x.login") == []
    assert listed(project, then="rm a") == ["a", "b"]
    assert listed(project, "--agent-settings", "none", then="touch c") == []
    assert listed(elsewhere, "--agent-settings", "team", then="touch d") == []
    assert listed(project, "--agent-settings", "team") == ["d"]
    assert listed(elsewhere) == []
    assert listed(project) == ["b"]
    caller("agent", "forget", "tiny", cwd=project).check()
    assert listed(project) == []


def test_runs_that_overlap_both_count(caller, project):
    caller(*words(project, "echo old >~/.tinyrc")).check()
    with caller.start(*words(project, "echo started; read -r _; touch ~/.tiny/slow")) as slow:
        assert slow.stdout.readline() == b"started\n"
        caller(*words(project, "echo new >~/.tinyrc; touch ~/.tiny/quick")).check()
        slow.communicate(b"\n")
        assert slow.returncode == 0
    for _ in ("merging", "merged"):
        assert caller(*words(project, "cat ~/.tinyrc; ls ~/.tiny")).out.split() == ["new", "quick", "slow"]


def remembered(caller, project):
    return caller(*words(project, "cat ~/.tinyrc")).check().out


def test_a_failed_save_loses_nothing_earlier(caller, project):
    caller(*words(project, "echo old >~/.tinyrc")).check()
    failed = caller(*words(project, ": >~/.tinyrc; chmod 0 ~")).check()
    assert "settings stay as they were" in failed.err
    assert remembered(caller, project) == "old\n"


def test_one_that_was_killed_is_saved_as_it_is_removed(caller, project):
    script = "echo late >~/.tinyrc; touch work; echo started; read -r _"
    with caller.start(*words(project, script, "--name", "killed")) as killed:
        assert killed.stdout.readline() == b"started\n"
        killed.kill()
    wait_until(
        lambda: '"stopped"' in caller("inspect", "killed", "--json").check().out, "the sandbox to stop"
    )
    assert "1 added" in caller("rm", "killed").check(1).err
    caller("rm", "--force", "killed").check()
    assert remembered(caller, project) == "late\n"
    assert not (project / "work").exists()


@pytest.mark.sanitized
def test_rm_keeps_work_that_was_not_synced(caller, project):
    options = ("--agent", "tiny", "--agent-settings", "none", "--label", "job=unsynced")
    id_ = caller("create", *options, cwd=project).check().out.strip()
    plain = caller("create", "--workspace", project).check().out.strip()
    for each in (id_, plain):
        caller("exec", each, "--", "touch", "work").check()
    said = caller("rm", id_, plain).check(1).err
    assert all(f"`cordon {command} {id_}`" in said for command in ("sync", "diff", "rm --force"))
    caller("inspect", plain).check(2)
    caller("pause", id_).check()
    assert "1 added" in caller("rm", "--no-save", "--label", "job=unsynced").check(1).err
    caller("sync", id_).check()
    assert (project / "work").exists()
    caller("rm", id_).check()


def test_one_that_was_kept_is_saved_and_removed_once_written_back(caller, project):
    script = "echo kept >~/.tinyrc; touch work; echo started; read -r _"
    with caller.start(*words(project, script, "--name", "left")) as killed:
        assert killed.stdout.readline() == b"started\n"
        killed.kill()
    wait_until(lambda: '"stopped"' in caller("inspect", "left", "--json").check().out, "the sandbox to stop")
    assert "1 added" in caller("rm", "left").check(1).err
    caller("sync", "left").check()
    caller("rm", "left").check()
    assert (project / "work").exists()
    assert remembered(caller, project) == "kept\n"


def test_what_was_held_back_is_removed_as_told(caller, project):
    said = caller(*words(project, "touch .envrc")).check().err
    caller(*said.split("then `cordon ")[1].split("`")[0].split()).check()


@pytest.mark.slow
def test_rm_gives_up_on_a_guest_that_does_not_answer(caller, project):
    before = {each.pid for each in caller.processes("init")}
    id_ = caller("create", "--agent", "tiny", cwd=project).check().out.strip()
    (guest,) = {each.pid for each in caller.processes("init")} - before
    os.kill(guest, signal.SIGSTOP)
    assert "cannot tell whether" in caller("rm", id_).check(1).err
    assert "neither taken nor sent anything for 1m" in caller("rm", "--force", id_).check().err
    assert id_ not in caller("ls").check().out


def test_one_that_is_stopped_under_it_loses_nothing(caller, project):
    script = "echo late | tee ~/.tinyrc >work; echo started; read -r _"
    with caller.start(*words(project, script, "--name", "halted")) as run:
        assert run.stdout.readline() == b"started\n"
        caller("stop", "halted").check()
        assert run.wait(120) == 125
    assert (project / "work").read_text() == remembered(caller, project) == "late\n"


def test_rm_of_one_that_is_paused(caller, project):
    """As a container is once it has been idle."""
    for word, options in (("kept", ()), ("unwanted", ("--no-save",))):
        id_ = caller("create", "--agent", "tiny", cwd=project).check().out.strip()
        caller("exec", id_, "--", "tiny", "-p", f"echo {word} >~/.tinyrc").check()
        caller("pause", id_).check()
        caller("rm", *options, id_).check()
    assert remembered(caller, project) == "kept\n"


@pytest.mark.sanitized
def test_is_saved_as_it_runs(caller, project, network):
    often = network.new_directory("agents") / "tiny.yaml"
    often.write_text(FILE + "save_every: 1s\n")

    def is_saved():
        with suppress(FileNotFoundError):
            archives = caller.home.glob("agents-v1/settings/*/*/*.tar")
            return any(b"all-day" in path.read_bytes() for path in archives)
        return False

    with caller.start(*words(project, "echo all-day >~/.tinyrc; read -r _", agent=often)) as run:
        wait_until(is_saved, "a save")
        run.kill()
    assert remembered(caller, project) == "all-day\n"


def test_a_terminal_that_closes_loses_nothing(caller, project):
    """The shell sends SIGHUP, and so does the kernel, at no set time."""

    def has_gone():
        child.send_signal(signal.SIGHUP)
        return child.poll() is not None

    script = "echo late | tee ~/.tinyrc >work; echo started; read -r _"
    with on_terminal(caller, *words(project, script)) as (child, terminal):
        read_until(terminal, b"started")
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), terminal)
        wait_until(has_gone, "it to end")
    # The agent's status: it meets the end of its input, or the signal.
    assert child.returncode in (1, 128 + signal.SIGHUP)
    assert (project / "work").read_text() == remembered(caller, project) == "late\n"


def test_sandboxes_that_stay(caller, project):
    started = caller(*words(project, "echo attached | tee ~/.tinyrc >made", "-d")).check()
    id_ = started.out.strip()
    assert f"cordon attach {id_}\n" in started.err and f"cordon sync {id_}\n" in started.err
    caller("attach", id_).check()
    assert remembered(caller, project) == "attached\n"
    caller("sync", id_).check()
    assert (project / "made").read_text() == "attached\n"
    caller("rm", id_).check()

    caller("create", "--agent", "tiny", "--name", "work", cwd=project).check()
    assert caller("exec", "work", "--", "tiny", "-p", "pwd; echo saved >~/.tinyrc").out == "/workspace\n"
    caller("agent", "save", "work").check()
    assert remembered(caller, project) == "saved\n"
    caller("exec", "work", "--", "tiny", "-p", "echo removed >~/.tinyrc").check()
    caller("rm", "work").check()
    assert remembered(caller, project) == "removed\n"


def test_has_a_terminal_if_the_caller_does(caller, project):
    with on_terminal(caller, *words(project, "stty size")) as (child, terminal):
        read_until(terminal, b"30 100")
        assert child.wait(120) == 0


def test_example(caller, project, model, network):
    """A file of the user's takes the place of the one that is built in."""
    own = network.new_directory("config") / "cordon/agents"
    own.mkdir(parents=True)
    (own / "claude.yaml").write_text(FILE)
    variables = {"XDG_CONFIG_HOME": str(own.parent.parent), "CORDON_BUILD": str(caller.program.parent)}
    task = ASK + "ask $CORDON_AGENT_URL/chat >status"
    result = execute(
        ROOT / "examples/agent/delegate", "claude", task, env=caller.env | variables, cwd=project
    )
    assert result.check().out.endswith(f"to:\n{HOST}\n")
    assert (project / "status").read_text() == "200\n"


@pytest.mark.slow
def test_versions(caller, project, registry):
    def version(agent):
        return caller("run", "--agent", agent, "--", "--version", cwd=project)

    assert version("tiny").out == "1.0.0\n"
    registry.publish("tiny", "2.0.0", PROGRAM.format("2.0.0"))
    assert version("tiny").out == "1.0.0\n"
    assert caller("agent", "update", "tiny").check().out.startswith("agent-tiny:")
    assert version("tiny").out == "2.0.0\n"
    assert version("tiny@1.0.0").out == "1.0.0\n"
    assert "install tiny: the build failed" in version("tiny@3.0.0").check(125).err


@pytest.mark.slow
def test_on_a_template_of_the_users(caller, project):
    for mark, user in (("first", ""), ("second", "USER user")):
        dockerfile = f"FROM base\nRUN echo {mark} >/mark\n{user}\n"
        caller("template", "build", "tools", "-f", "-", project, stdin=dockerfile).check()
        result = caller(*words(project, "cat /mark; id -un", "--template", "tools")).check()
        assert result.out.split() == [mark, "user"]


@pytest.mark.slow
@pytest.mark.parametrize("driver", [VM])
@pytest.mark.parametrize("rest", ["suspend", "pause", "stop"])
def test_a_resting_vm_is_saved_as_it_is_removed(caller, project, driver, rest):
    caller(*words(project, "true")).check()
    id_ = caller("create", "--agent", "tiny", "--driver", driver, cwd=project).check().out.strip()
    caller("exec", id_, "--", "tiny", "-p", "echo asleep >~/.tinyrc").check()
    caller(rest, id_).check()
    caller("rm", id_).check()
    assert caller(*words(project, "cat ~/.tinyrc")).check().out == "asleep\n"


@pytest.mark.slow
def test_on_a_remote_server(caller, fresh_cordon, project, model):
    with Served(fresh_cordon) as served:
        remote = served.client(served.key()).with_env(CORDON_HOME=str(fresh_cordon.directory / "client"))
        remote = remote.with_env(
            HOME=caller.env["HOME"],
            TINY_KEY=KEY,
            CORDON_DRIVER="container",
            NPM_CONFIG_GLOBALCONFIG=os.devnull,
        )
        remote(*words(project, "ask $CORDON_AGENT_URL/chat | tee ~/.tinyrc >status")).check()
        assert remote(*words(project, "cat ~/.tinyrc status")).check().out == "200\n200\n"
    assert keys_seen(model) == [("/v1/chat", KEY)]


def test_listing_and_copying(keyless, project):
    listed = json.loads(keyless("agent", "ls", "--json").check().out)
    assert [(agent["name"], agent["package"]) for agent in listed] == [
        ("claude", "@anthropic-ai/claude-code"),
        ("codex", "@openai/codex"),
        ("tiny", "tiny"),
    ]
    for name in ("claude", "codex"):
        text = keyless("agent", "show", name).check().out
        assert text == (ROOT / f"src/cli/agent/stock/{name}.yaml").read_text()
    (project / "copy.yaml").write_text(text.replace("keep:", "kept:"))
    assert "unknown key 'kept'" in keyless("agent", "show", "./copy.yaml", cwd=project).check(2).err


@pytest.mark.parametrize(
    ("options", "variables", "said"),
    [
        (("--agent", "claud"), {}, "did you mean claude?"),
        (("--agent", "local"), {}, "there is no agent 'local'"),
        (("--agent", "local.yaml"), {}, "for a file, say ./local.yaml"),
        (("--agent", "./absent.yaml"), {}, "No such file"),
        (("--agent", "tiny@file:x"), {}, "is not a version"),
        (("--agent", "tiny", "--image", "x"), {}, "--agent takes no --image"),
        (("--agent", "tiny", "-e", "TINY_KEY"), {}, "it is a secret"),
        (("--agent", "tiny", "--agent-settings", "../x"), {}, "--agent-settings takes"),
        (
            ("--agent", "tiny"),
            {"TINY_URL": f"https://me:{KEY}@{HOST}/"},
            "TINY_URL: the URL cannot have a user",
        ),
        (("--agent", "tiny"), {"TINY_URL": "http://localhost:4000"}, "add --allow-host-port 4000"),
        (("--agent", "tiny", "--secret", "TINY_KEY@other.example.org"), {}, f"but not for {HOST}:443"),
        (("--agent", "tiny", "-p", "hello"), {}, "the agent's own options go after --"),
        (("--agent-settings", "team", "true"), {}, "--agent-settings needs --agent"),
    ],
)
def test_refusals(caller, project, options, variables, said):
    (project / "local.yaml").write_text(FILE)
    result = caller("run", *options, env=variables, cwd=project).check(125)
    assert said in result.err
    assert KEY not in result.err


def test_warns_of_a_file_that_the_agent_can_change(keyless, project):
    (project / "local.yaml").write_text(FILE)
    assert "./local.yaml is in the workspace" in keyless("run", "--agent", "./local.yaml", cwd=project).err


def test_is_not_given_the_home_directory_unasked(caller):
    for where in (caller.directory, caller.directory.parent):
        assert "all of your home directory" in caller("run", "--agent", "tiny", cwd=where).check(125).err

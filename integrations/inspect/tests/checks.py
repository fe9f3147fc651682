"""Checks that need Inspect's own Python. tests/e2e/test_inspect.py runs them, on a network of its own.

Usage: checks.py GROUP... Prints a JSON object of each check's name, and its failure or null.
"""

import json
import os
import shlex
import signal
import sys
import tempfile
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
from inspect_ai.util import (
    ComposeConfig,
    SandboxEnvironment,
    SandboxEnvironmentSpec,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    override_sandbox_output_limit,
)
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.self_check import Raises
from inspect_cordon import ConfigError, CordonConfig, CordonError
from inspect_cordon import CordonSandboxEnvironment as Provider
from inspect_cordon.command_line import cordon
from inspect_cordon.documents import read_document
from inspect_cordon.interpolation import interpolate
from inspect_cordon.plan import DEFAULTS_VARIABLE, make_plan

Check = Callable[[Provider], Awaitable[None]]

GROUPS: dict[str, list[Check]] = {"self": [getattr(self_check, name) for name in self_check.__all__]}


def group(name: str) -> Callable[[Check], None]:
    return GROUPS.setdefault(name, []).append


def write(name: str, text: str, **beside: str) -> str:
    directory = Path(tempfile.mkdtemp())
    for file, content in {name: text, **beside}.items():
        (directory / file).write_text(content)
    return str(directory / name)


@asynccontextmanager
async def sample(config: Any = None, **metadata: str) -> AsyncIterator[Provider]:
    await Provider.task_init("checks", config)
    try:
        environments = await Provider.sample_init("checks", config, metadata)
        yield next(iter(environments.values())).as_type(Provider)
        await Provider.sample_cleanup("checks", config, environments, False)
    finally:
        await Provider.task_cleanup("checks", config, True)


async def sh(box: SandboxEnvironment, script: str, **how: Any) -> str:
    result = await box.exec(["sh", "-c", script], **how)
    assert result.success, result
    return result.stdout


async def until(box: SandboxEnvironment, condition: str) -> None:
    await sh(box, f"until {condition}; do sleep 0.1; done", timeout=120)


@group("commands")
async def a_timeout_kills_what_left_the_group_and_nothing_else(box: Provider) -> None:
    await sh(box, "setsid sleep 7000 >/dev/null 2>&1 &", timeout=120)
    script = "(trap '' TERM; setsid sleep 7001 &); echo begun; sleep 7001"
    for timeout in (1, 4, 16, 64):  # until the command has had time to begin
        with Raises(SandboxTimeoutError) as caught:
            await sh(box, script, timeout=timeout)
        assert caught.value and caught.value.reason == "command"
        if caught.value.truncated_output:
            break
    assert caught.value and (caught.value.truncated_output or "").startswith("begun\n")
    await until(box, "! pgrep -fx 'sleep 7001' && pgrep -fx 'sleep 7000'")


@group("commands")
async def cancelling_kills_the_command(box: Provider) -> None:
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(box.exec, ["sleep", "7002"])
        await until(box, "pgrep -fx 'sleep 7002'")
        tasks.cancel_scope.cancel()
    await until(box, "! pgrep -fx 'sleep 7002'")


@group("commands")
async def output_past_the_limit_keeps_its_end(box: Provider) -> None:
    with override_sandbox_output_limit(12):
        result = await box.exec(["sh", "-c", "seq 100000; seq 99999 >&2"])
    assert (result.stdout, result.stderr) == ("9999\n100000\n", "99998\n99999\n"), result


@group("commands")
async def text_is_carried_as_it_is(box: Provider) -> None:
    text = "a\u2028b\x85c\r\n" + "€" * 100_000
    assert await sh(box, "cat", input=text) == text
    assert await sh(box, r"printf 'a\377b'") == "a\ufffdb"
    assert (await box.exec(["printf", "\ud83d"])).success
    name = "a b+c&d=%41?#é"
    await box.write_file(name, text)
    assert await box.read_file(name) == await sh(box, f"cat {shlex.quote(name)}") == text
    await box.write_file(name, b"\xff")
    with Raises(UnicodeDecodeError):
        await box.read_file(name)
    with Raises(ValueError) as caught:
        await box.exec(["echo", "\0"])
    assert "embedded null byte" in str(caught.value)


@group("commands")
async def failures_of_a_command_are_results(box: Provider) -> None:
    assert [(await box.exec(["sh", "-c", f"exit {status}"])).returncode for status in (125, 126)] == [
        125,
        126,
    ]
    assert (await box.exec(["no-such-program"])).returncode == 127
    assert "/absent" in (await box.exec(["true"], cwd="/absent")).stderr
    assert await sh(box, "head -c 3", input=b"x" * (9 << 20)) == "xxx"
    assert await sh(box, "pwd", user="root") == await sh(box, "pwd")
    with Raises(SandboxUserUnsupportedError):
        await box.read_file("/etc/passwd", user="nobody-here")


@group("commands")
async def a_files_name_cannot_pass_for_a_cause(box: Provider) -> None:
    await sh(box, "mkfifo '/tmp/it is a directory'; ln -s /etc /tmp/link")
    for name, expected in [
        ("/tmp/it is a directory", OSError),
        ("/tmp/none is a directory", FileNotFoundError),
        ("/tmp/link", IsADirectoryError),
    ]:
        with Raises(OSError) as caught:
            await box.read_file(name)
        assert type(caught.value) is expected, (name, caught.value)
    with Raises(IsADirectoryError):
        await box.write_file("/tmp/absent/", "")


@group("commands")
async def a_sandbox_that_is_gone_is_unavailable(_: Provider) -> None:
    async with sample() as box:
        words = shlex.split((await box.connection(user="root")).command)
        assert (await anyio.run_process(words, input=b"echo $USER:$PWD; exit\n")).stdout.count(
            b"root:/home/user"
        )
        for change in ("stop", "rm"):
            await cordon(change, box.id)
            with Raises(SandboxUnavailableError):
                await box.exec(["true"])
            with Raises(SandboxUnavailableError):
                await box.read_file("/etc/passwd")
            with Raises(ConnectionError):
                await box.connection()


@group("restart")
async def a_command_outlasts_the_server(box: Provider) -> None:
    async def restart() -> None:
        await until(box, "test -e begun")
        os.kill(int(Path(os.environ["CORDON_HOME"], "cordond.pid").read_text()), signal.SIGKILL)
        for _ in range(100):  # a request can reach the server as it dies
            try:
                return await box.write_file("go", "")
            except SandboxUnavailableError:
                await anyio.sleep(0.1)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(restart)
        script = "echo one; touch begun; until test -e go; do sleep 0.1; done; echo two"
        assert await sh(box, script) == "one\ntwo\n"


@group("configs")
async def a_policy_and_limits_hold(box: Provider) -> None:
    fetch = ["curl", "-fsS", "-o", "/dev/null"]
    assert not (await box.exec([*fetch, "https://allowed.example.org/"])).success
    config = "policy: p.yaml\nmemory: 256MiB\nworkdir: /tmp\nenv: {A: no, B: 3.10}\nlabels: {team: red}"
    policy = "{version: 1, network: {allow: [allowed.example.org]}, process: {user: user}}"
    async with sample(write("cordon.yaml", config, **{"p.yaml": policy})) as other:
        assert (await other.exec([*fetch, "https://allowed.example.org/"])).success
        refused = await other.exec([*fetch, "https://other.example.org/"])
        assert not refused.success and "cordon:" not in refused.stderr, refused
        assert await sh(other, "echo $A $B $PWD") == "no 3.10 /tmp\n"
        with Raises(SandboxUserUnsupportedError):
            await other.exec(["true"], user="root")
        seen = json.loads(await cordon("inspect", other.id))
        assert (seen["memory"], seen["labels"]["team"]) == (256 << 20, "red")


@group("configs")
async def a_compose_service_is_built_started_and_awaited(_: Provider) -> None:
    compose = """
        services:
          web:
            x-default: true
            build: {context: ., args: [WORD=built]}
            command: sh -c 'sleep 0.3; echo $$WHO > /tmp/up'
            healthcheck: {test: test -s /tmp/up, interval: 100ms, start_period: 2m}
            environment: ["WHO=${SAMPLE_METADATA_WHO:-nobody}"]
            working_dir: /srv
            user: root
            cpus: 0.5
            mem_limit: 0.25gb
            network_mode: none
    """
    dockerfile = 'FROM base\nARG WORD\nENV WORD=$WORD\nENTRYPOINT ["env", "WHO_TOO=x"]\nCOPY note /note'
    async with sample(
        write("compose.yaml", compose, Dockerfile=dockerfile, note="copied"), who="a: b"
    ) as box:
        assert await sh(box, "cat /tmp/up /note; echo $WORD $USER $PWD") == "a: b\ncopiedbuilt root /srv\n"
        seen = json.loads(await cordon("inspect", box.id))
        assert (seen["cpus"], seen["memory"]) == (1, 256 << 20)


@group("configs")
async def an_image_runs_its_own_command(_: Provider) -> None:
    check = {"test": ["CMD", "test", "-e", "/ran"], "interval": "100ms", "start_period": "2m"}
    service = {"image": os.environ["IMAGE"], "network_mode": "none", "healthcheck": check}
    async with sample(ComposeConfig.model_validate({"services": {"default": service}})) as box:
        assert await sh(box, "pwd; id -u; ls /ran") == "/\n0\n/ran\n"

    service["healthcheck"] = {"test": "echo ill; false", "interval": "1ms"}
    before = await cordon("ls", "--json")
    with Raises(CordonError) as caught:
        async with sample(ComposeConfig.model_validate({"services": {"default": service}})):
            pass
    assert "healthcheck never passed: status 1, 'ill" in str(caught.value)
    assert len(json.loads(await cordon("ls", "--json"))) == len(json.loads(before))


@group("docker")
async def a_sample_can_have_an_engine(_: Provider) -> None:
    config = write("cordon.yaml", "docker_images: [small=./image.tar]")
    Path(config).with_name("image.tar").write_bytes(Path(os.environ["IMAGE"]).read_bytes())
    async with sample(config) as box:
        assert await sh(box, "docker run --rm small echo contained") == "contained\n"
        # What the guide offers in place of a Compose file of several services.
        services = """
            services:
              web: {image: small, command: httpd -f -p 8000 -h /bin}
              agent: {image: small, command: sleep 7000}
        """
        await box.write_file("compose.yaml", services)
        await sh(box, "docker compose up --wait")
        await until(box, "docker compose exec -T agent wget -qO /dev/null http://web:8000/sh")


@group("configs")
async def a_failed_build_says_why(_: Provider) -> None:
    with Raises(CordonError) as caught:
        await Provider.task_init("checks", write("Dockerfile", "FROM base\nRUN echo broken-$((6*7)); false"))
    assert "broken-42" in str(caught.value)


@group("configs")
async def what_cannot_be_honoured_is_named(_: Provider) -> None:
    def service(text: str) -> str:
        return write("compose.yaml", f"services: {{a: {{image: x, {text}}}}}")

    laughs = "\n".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]" for n in range(9))
    merges = "\n".join(f"x-{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}" for n in range(20))
    for path, expected in [
        (
            service("privileged: true, volumes: [a:/b]"),
            "services.a.privileged: Cordon cannot honour this; serv",
        ),
        (service("network_mode: host"), "services.a.network_mode: "),
        (
            service("deploy: {resources: {reservations: {}}}"),
            "services.a.deploy.resources.reservations: Cordon",
        ),
        (service("mem_limit: lots"), "services.a.mem_limit: it must be a size"),
        (service("healthcheck: {test: [curl]}"), "starts with CMD"),
        (service("env_file: absent"), "absent"),
        (service("network_mode: none, x-cordon: {allow: [a.example.org]}"), "cannot be given `allow`"),
        (service("user: '${ABSENT:?say who}'"), "the variable ABSENT is needed: say who"),
        (service("user: '${ABSENT:-'"), "lacks a closing brace"),
        (write("compose.yaml", "services: {a: {image: x}, b: {image: y}}"), "this has ['a', 'b']"),
        (write("compose.yaml", "services: {a: {}}"), "needs an image or a build"),
        (write("cordon.yaml", "alow: []"), "alow: no such key"),
        (write("cordon.yaml", "cpus: 1\ncpus: 2"), "line 2"),
        (write("cordon.yaml", "image: a\ntemplate: b"), "template and image exclude each other"),
        (write("cordon.yaml", "labels: {inspect.run: x}"), "the provider's"),
        (write("cordon.yaml", "version: 2"), "version: "),
        (write("cordon.yaml", "- a"), "must be a mapping"),
        (write("cordon.yaml", "#" * (2 << 20)), "larger than 1 MiB"),
        (write("cordon.yaml", f"x-0: &a0 a\n{laughs}"), "more than 100000 values"),
        (write("cordon.yaml", f"x-0: &a0 {{a: b}}\n{merges}"), "more than 100000 values"),
        (write("cordon.yaml", "x-0: &a [*a]"), "more than 100000 values"),
        ("/absent/cordon.yaml", "No such file"),
    ]:
        with Raises(ConfigError) as caught:
            make_plan(path, {})
        assert str(caught.value).startswith(path) and expected in str(caught.value), (expected, caught.value)


@group("configs")
async def a_merged_key_may_be_overridden(_: Provider) -> None:
    text = "a: &a {k: one}\nb: {c: &c {<<: *a, k: two}}\nd: {<<: *c}"
    assert read_document(Path(write("merged.yaml", text)))["d"] == {"k": "two"}


@group("configs")
async def variables_are_as_in_compose(_: Provider) -> None:
    text = "$A ${A}x $$A ${E:-d} ${E-d} ${U-${A}} ${A:+p} ${E:+p} ${E+p} $U ${A?}"
    assert interpolate([text], {"A": "$a", "E": ""}) == ["$a $ax $A d  $a p  p  $a"]


@group("configs")
async def defaults_lie_beneath_a_task(_: Provider) -> None:
    defaults = "template: t\nallow: [a.example.org]\nlabels: {a: 1, b: 1}\nbuild: {allow: [b.example.org]}"
    os.environ[DEFAULTS_VARIABLE] = write("defaults.yaml", defaults)
    try:
        spec = SandboxEnvironmentSpec("cordon", CordonConfig(image="i", labels={"b": "2"}))
        logged = SandboxEnvironmentSpec.model_validate_json(spec.model_dump_json())
        assert len({spec, logged}) == 1
        for given in (spec, logged):
            config = make_plan(given.config, {}).config
            assert (config.template, config.image, config.allow) == (None, "i", ["a.example.org"])
            assert config.labels == {"a": "1", "b": "2"}
        offline = make_plan(write("Dockerfile", ""), {}).config
        assert (offline.allow, offline.build.allow) == ([], ["b.example.org"])
    finally:
        del os.environ[DEFAULTS_VARIABLE]


async def main() -> None:
    outcomes: dict[str, str | None] = {}
    async with sample() as box:
        for check in (check for name in sys.argv[1:] for check in GROUPS[name]):
            try:
                await check(box)
                outcomes[check.__name__] = None
            except Exception:
                outcomes[check.__name__] = traceback.format_exc()[-3000:]
    print(json.dumps(outcomes))


if __name__ == "__main__":
    anyio.run(main)

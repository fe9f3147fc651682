"""A user's files, past their limits and under a cap on memory. See docs/soak.md."""

import json
import re
import sys
from pathlib import Path

import pytest
from harness import execute
from harness.hostile import ACCEPTED, CAP, GIB, KIB, MIB, PLAIN, UNDER_THE_CAP, Limit, outcome, pieces
from harness.inspect_environment import PROVIDER, PYTHON

pytestmark = pytest.mark.slow


def file_of(rig, start, unit, count, end="", suffix=""):
    """Past 100 MiB the rest is a hole, which spares the disk."""
    path = rig.cordon.new_file(suffix=suffix)
    written = min(count, 100 * MIB // len(unit))
    with path.open("wb") as file:
        file.writelines(pieces(start, unit, written, end))
        file.truncate(file.tell() + (count - written) * len(unit))
    return path


def policy(rig, start, unit="#", count=0, end=""):
    return rig.with_file(file_of(rig, f"version: 1\n{start}", unit, count, end), "policy", "show", "FILE")


def policy_rules(rig, count):
    return policy(rig, "network: {allow: [" + ",".join(f"h{n}.test" for n in range(count)) + "]}")


def policy_paths(rig, paths):
    return policy(rig, f"network: {{allow: [{{host: a.test, paths: [{','.join(paths)}]}}]}}")


def policy_anchors(rig, count):
    return policy(rig, "network: {allow: [" + ",".join(f"&a{n} h{n}.test" for n in range(count)) + "]}")


def policy_aliases(rig, count):
    paths = ",".join(f"/{n}" for n in range(1000))
    rules = "".join(f",{{host: h{n}.test, paths: *p}}" for n in range(count // 1000))
    return policy(rig, f"network: {{allow: [{{host: a.test, paths: &p [{paths}]}}{rules}]}}")


def agent_file(rig, size):
    api = "api: {url: 'https://a.test', keys: [KEY], requests: [POST /]}"
    path = file_of(rig, f"version: 1\npackage: a\nprogram: a\n{api}\n", "#", size)
    return rig.with_file(path.rename(path.with_name("agent.yaml")), "agent", "show", "FILE")


def batch(rig, *content):
    path = file_of(rig, *content)
    return rig.with_file(path, "batch", "FILE", "--output", f"{path}.out")


def dockerfile(rig, *content):
    context = rig.cordon.directory / "context"
    context.mkdir(exist_ok=True)
    return rig.with_file(file_of(rig, *content), "template", "build", "made", "--file", "FILE", context)


def piped(rig, size, *arguments):
    source = ["sh", "-c", f'head -c {size} /dev/zero | tr "\\0" a | "$@"', "sh"]
    return execute(*source, *rig.cordon.command(*arguments), env=rig.cordon.env)


def policy_list(rig, start, item, count, end):
    return policy(rig, start + ",".join(item.replace("@", str(n + 1)) for n in range(count)) + end)


def batch_tasks(rig, count):
    return batch(rig, "".join(f'{{"id": "t{n}", "command": "true"}}\n' for n in range(count)), " ", 0)


def dockerfile_variables(rig, count):
    return dockerfile(rig, "FROM scratch\nENV" + "".join(f" v{n}=" for n in range(count)), "\n", 1)


def dockerfile_doubling(rig, size):
    return dockerfile(rig, "FROM scratch\nENV a=b\n", "ENV a=$a$a\n", size.bit_length())


def dockerfile_context(rig, size):
    context = rig.network.new_directory("context")
    (context / "Dockerfile").write_text("FROM scratch\nCOPY big /\n")
    with (context / "big").open("wb") as file:
        file.truncate(size)
    return rig.with_file(context / "big", "template", "build", "made", context)


RECORD = '{"time": "2030-01-01T00:00:00.000Z", "version": 1, "sandbox": "a", "event": "request", '
RECORD += '"verdict": "allow", "action": "start", "protocol": "https", "host": "a.test", "port": 443, '
RECORD += '"method": "GET", "path": "/@"}\n'


def learned(rig, *content):
    path = file_of(rig, *content)
    result = rig.cordon("policy", "learn", "--audit", path)
    path.unlink()
    return result.out if "skipped" in result.out else outcome(result)


def learned_line(rig, size):
    return learned(rig, RECORD + RECORD[:-2], " ", size, "}\n")


def learned_requests(rig, count):
    return learned(rig, "".join(RECORD.replace("@", str(n)) for n in range(count)), " ", 0)


def with_stand_in(rig, registry, program, script):
    tools = rig.network.new_directory("tools")
    (tools / program).write_text(f"#!/bin/sh\n{script}\n")
    (tools / program).chmod(0o755)
    path = f"{tools}:{rig.cordon.env['PATH']}"
    return outcome(rig.cordon.run("true", options=["--allow-registry", registry], env={"PATH": path}))


def registry_settings(rig, size):
    """A stand-in for go names a registry, after so many spaces."""
    settings = json.dumps({"GOPROXY": f"http://{PLAIN}", "GOSUMDB": "off"})
    return with_stand_in(rig, "go", "go", f"head -c {size} /dev/zero | tr '\\0' ' '; echo '{settings}'")


def apt_sources(rig, line, count):
    """A stand-in for apt-get lists them."""
    sources = rig.cordon.new_file("".join(line.replace("@", str(n)) + "\tmain\tlist\n" for n in range(count)))
    return with_stand_in(rig, "apt", "apt-get", f"exec cat {sources}")


PING = '{"jsonrpc": "2.0", "id": 1, "method": "ping"'

INITIALIZE = (
    '{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-11-25", '
)
INITIALIZE += '"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}}\n'
CALL = '{"jsonrpc": "2.0", "id": @, "method": "tools/call", "params": {"name": '


def mcp(rig, *content):
    path = file_of(rig, *content)
    result = execute("sh", "-c", '"$@" <"$0"', path, *rig.cordon.command("mcp"), env=rig.cordon.env).check()
    path.unlink()
    is_refused = '"error"' in result.out or '"isError":true' in result.out
    return ACCEPTED if '"result"' in result.out and not is_refused else result.out


def mcp_argument(rig, tool, others, name, size):
    start = f'{CALL}"{tool}", "arguments": {{{others}"{name}": "#'
    return mcp(rig, INITIALIZE + start.replace("@", "2"), "a", size - 1, '"}}}\n')


def mcp_calls(rig, count):
    call = CALL + '"run_command", "arguments": {"command": "sleep 3"}}}\n'
    return mcp(rig, INITIALIZE + "".join(call.replace("@", str(n + 2)) for n in range(count)), " ", 0)


READ_DOCUMENT = """
import pathlib, sys
from inspect_cordon.documents import ConfigError, read_document
try:
    read_document(pathlib.Path(sys.argv[1]))
except ConfigError as error:
    sys.exit(str(error))
"""


def inspect_file(rig, *content):
    path = file_of(rig, *content)
    # A BLAS would otherwise reserve memory for each processor.
    environment = rig.cordon.env | {"PYTHONPATH": str(PROVIDER / "src"), "OPENBLAS_NUM_THREADS": "1"}
    result = execute(*UNDER_THE_CAP, PYTHON, "-B", "-c", READ_DOCUMENT, path, env=environment)
    path.unlink()
    return outcome(result)


def inspect_doubling(rig, template, count):
    lines = (f"k{n + 1}: &a{n + 1} " + template.replace("@", f"*a{n}") for n in range(count.bit_length()))
    return inspect_file(rig, "k0: &a0 {a: b}\n" + "\n".join(lines), "\n", 1)


LIMITS = [
    Limit("policy: size", 8 * MIB, "larger than 8MiB", lambda rig, n: policy(rig, "", "#", n)),
    Limit(
        "policy: nesting",
        16,
        "more than 16 deep",
        lambda rig, n: policy(rig, "network: {allow: " + "[" * n + "]" * n + "}"),
        4 * MIB - 99,
        1,
    ),
    Limit("policy: rules", 50_000, "at most 50000 rules", policy_rules, 600_000),
    Limit("policy: anchors", 1000, "more than 1000 anchors", policy_anchors, 300_000),
    Limit("policy: values by alias", 1_000_000, "1000000 values", policy_aliases, 49_000_000, 100_000),
    Limit(
        "policy: a list",
        1000,
        "more than 1000 entries",
        lambda rig, n: policy_paths(rig, (f"/{i}" for i in range(n))),
        900_000,
    ),
    Limit(
        "policy: a pattern",
        500,
        "longer than (500|16384) bytes",
        lambda rig, n: policy_paths(rig, ["/" + "a" * n]),
        8_000_000,
    ),
    Limit("agent's file: size", 64 * KIB, "limit of 65536", agent_file),
    Limit(
        "batch: size",
        64 * MIB,
        "limit of 67108864",
        lambda rig, n: batch(rig, '{"id": "a", "command": "true"}\n', " " * 1023 + "\n", n // KIB),
        within=KIB,
    ),
    Limit(
        "batch: a line",
        MIB,
        "at most 1MiB",
        lambda rig, n: batch(rig, '{"id": "a", "command": "true"', " ", n, "}\n"),
        60 * MIB,
    ),
    Limit("Dockerfile: size", MIB, "limit of 1MiB", lambda rig, n: dockerfile(rig, "FROM scratch\n", "#", n)),
    Limit(
        "Dockerfile: instructions",
        2000,
        "2000 instructions",
        lambda rig, n: dockerfile(rig, "FROM scratch\n", "ENV a=b\n", n),
        130_000,
        10,
    ),
    Limit(
        "secret: size",
        16 * KIB,
        "limit of 16KiB",
        lambda rig, n: outcome(piped(rig, n, "secret", "set", "long")),
    ),
    Limit(
        "policy: credentials",
        256,
        "256",
        lambda rig, n: policy_list(
            rig, "credentials: [", "{env: K@, host: a.test}", n, "]\nnetwork: {allow: [a.test]}"
        ),
        150_000,
    ),
    Limit(
        "policy: binaries",
        256,
        "256",
        lambda rig, n: policy_list(rig, "network: {allow: [", "{host: a.test, binaries: [/@]}", n, "]}"),
        49_000,
    ),
    Limit(
        "policy: host ports",
        64,
        "64",
        lambda rig, n: policy_list(rig, "network: {host_ports: [", "@", n, "]}"),
        65_535,
    ),
    Limit("batch: tasks", 5000, "5000", batch_tasks, 1_500_000, 1),
    Limit(
        "Dockerfile: stages",
        256,
        "256 stages",
        lambda rig, n: dockerfile(rig, "", "FROM scratch\n", n),
        1999,
        2,
    ),
    Limit("Dockerfile: variables", 1000, "1000 variables", dockerfile_variables, 100_000),
    Limit("Dockerfile: a variable", 131_000, "limit of", dockerfile_doubling, 2**1000, 100),
    Limit("Dockerfile: context", 4 * GIB, "4GiB", dockerfile_context, 1024 * GIB, KIB),
    Limit("a registry's settings", 4 * MIB, "limit of 4MiB", registry_settings),
    Limit("learn: a line", MIB, "skipped", learned_line),
    Limit("learn: requests", 200_000, "more than 200000", learned_requests, 500_000, 100),
    Limit("MCP: a message", 8 * MIB, "8 ?MiB", lambda rig, n: mcp(rig, PING, " ", n, "}\n")),
    Limit(
        "MCP: a batch",
        64,
        "1 to 64 messages|JSON values",
        lambda rig, n: mcp(rig, "[", PING + "},", n - 1, PING + "}]\n"),
        170_000,
    ),
    Limit("MCP: calls at once", 32, "at most 32 calls", mcp_calls, 100_000),
    Limit(
        "MCP: a command",
        120 * KIB,
        "120KiB|122880",
        lambda rig, n: mcp_argument(rig, "run_command", "", "command", n),
        7 * MIB,
    ),
    Limit(
        "MCP: stdin",
        4 * MIB,
        "4MiB|4194304",
        lambda rig, n: mcp_argument(rig, "run_command", '"command": "wc", ', "stdin", n),
        7 * MIB,
    ),
    Limit(
        "MCP: a file",
        4 * MIB,
        "4MiB|4194304",
        lambda rig, n: mcp_argument(rig, "write_file", '"path": "a", ', "content", n),
        7 * MIB,
    ),
    Limit(
        "registries",
        128,
        "limit of 128",
        lambda rig, n: apt_sources(rig, f"http://{PLAIN}/@/\tstable", n),
        1000,
        8,
    ),
    Limit(
        "apt's sources",
        1024,
        "limit of 1024",
        lambda rig, n: apt_sources(rig, f"http://{PLAIN}/\ts@", n),
        80_000,
        8,
    ),
    Limit("Inspect: size", MIB, "larger than 1 MiB", lambda rig, n: inspect_file(rig, "", "#", n)),
    Limit(
        "Inspect: values",
        100_000,
        "100000 values",
        lambda rig, n: inspect_file(rig, "a: [", "a,", n, "]"),
        520_000,
        1000,
    ),
    Limit(
        "Inspect: values by alias",
        100_000,
        "100000 values",
        lambda rig, n: inspect_doubling(rig, "[@, @]", n),
        2**60,
        100,
    ),
    Limit(
        "Inspect: values by merging",
        100_000,
        "100000 values",
        lambda rig, n: inspect_doubling(rig, "{<<: [@, @]}", n),
        2**60,
        100,
    ),
]


@pytest.mark.parametrize("limit", LIMITS, ids=str)
def test_is_refused(rig, limit):
    rig.try_limit(limit)


def test_the_cap_is_on_and_bites(rig):
    names = {process.name for process in rig.processes}
    assert {"cordond", "cordon-warden", "cordon-gateway"} <= names
    for process in rig.processes:
        limits = Path(f"/proc/{process.pid}/limits").read_text()
        assert re.search(rf"Max data size +{CAP} ", limits), process
    assert "MemoryError" in execute(*UNDER_THE_CAP, sys.executable, "-c", f"bytearray({CAP})").check(1).err

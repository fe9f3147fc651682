"""cordon batch. test_queue.py has the waiting itself."""

import json
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
from harness import ROOT, VM, execute, wait_until
from harness.api import Served
from harness.cluster import Cluster
from harness.images import Image, ImageRegistry, busybox_layer, digest_of, entry, layer, saved
from harness.users import share_stock

in_container = pytest.mark.parametrize("driver", ["container"])


def write(cordon, *tasks):
    path = cordon.directory / "work/tasks.jsonl"
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in tasks))
    return path


def results(output):
    lines = [json.loads(line) for line in (output / "results.jsonl").read_text().splitlines()]
    assert len({line["id"] for line in lines}) == len(lines)
    return {line["id"]: line for line in lines}


def listed(cordon):
    return json.loads(cordon("ls", "--json").check().out)


def check_report(cordon, output, status=0):
    key = cordon("audit", "key").check().out.strip()
    cordon("audit", "report", "--check", output / "report.json", "--key", key).check(status)
    return json.loads((output / "report.json").read_text())["report"]


def example(cordon, images, tasks):
    directory = cordon.directory / "evaluation"
    script = ROOT / "examples/batch/make_tasks.py"
    execute(sys.executable, script, directory, f"--images={images}", f"--tasks={tasks}").check()
    return directory / "tasks.jsonl"


def check_example(cordon, images, tasks):
    """The host has room for fewer than --jobs, and at first for none."""
    path, output = example(cordon, images, tasks), cordon.directory / "tasks.results"
    with Served(cordon, "--max-memory", "512MiB"):
        filler = cordon("create", "--memory", "512MiB", "--driver", "container").check().out.strip()
        with cordon.start("batch", path, "--jobs", "4", timeout=1800) as batch:
            assert any(b"waiting for room" in line for line in batch.stderr)
            assert results(output) == {}
            cordon("rm", filler).check()
            said = batch.stderr.read().decode()
            assert batch.wait() == 0, said
        assert listed(cordon) == []
        report = check_report(cordon, output)

    found = results(output)
    for task in map(json.loads, path.read_text().splitlines()):
        [score] = found[task["id"]]["files"]
        assert (output / score).read_text() == f"{task['id'].split('-')[0]} {task['env']['EXPECTED']}\n"
    assert len(found) == tasks
    assert {box["id"] for box in report["sandboxes"]} == {each["sandbox"] for each in found.values()}
    assert len(list((cordon.home / "images-v1/layers").iterdir())) == 2 + images


@in_container
def test_a_full_host_delays_the_example(fresh_cordon, driver):
    check_example(fresh_cordon, 2, 6)


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "images", "tasks"), [("container", 20, 200), (VM, 3, 9)])
def test_the_example_at_scale(fresh_cordon, driver, images, tasks):
    check_example(fresh_cordon, images, tasks)


@pytest.mark.sanitized
@in_container
def test_with_no_limit_set_tasks_are_not_promised_more_memory_than_there_is(fresh_cordon, driver):
    cordon = fresh_cordon
    half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    task = {"command": "until test -e /tmp/end; do sleep 0.1; done"}
    tasks = (task | {"id": name, "memory": f"{half >> 20}MiB"} for name in "ab")
    with cordon.start("batch", write(cordon, *tasks), "--jobs", "2") as batch:
        assert any(b"may need the rest of its memory" in line for line in batch.stderr)
        # One that reserves nothing is not held back.
        cordon.run("true", options=["--memory", f"{half >> 20}MiB"]).check()
        for _ in "ab":
            wait_until(lambda: any(box["labels"] for box in listed(cordon)), "a task")
            [box] = (box for box in listed(cordon) if box["labels"])
            cordon("exec", box["id"], "--", "touch", "/tmp/end")
            assert any(b" passed in " in line for line in batch.stderr)
        assert batch.wait() == 0


@in_container
def test_the_image_of_the_command_line_is_sent_again_if_it_was_evicted(fresh_cordon, driver):
    cordon = fresh_cordon
    image = cordon.new_file(saved({"app:1": Image([busybox_layer()])}))
    path = write(cordon, *({"id": f"t{n}", "command": "true", "memory": f"{n}00MiB"} for n in (1, 2)))
    with Served(cordon, "--max-sandboxes", "1"):
        filler = cordon("create").check().out.strip()
        with cordon.start("batch", path, "--jobs", "1", "--image", image) as batch:
            assert any(b"waiting for room" in line for line in batch.stderr)
            batch.send_signal(signal.SIGSTOP)
            cordon("rm", filler).check()
            layers = cordon.home / "images-v1/layers"
            wait_until(
                lambda: cordon("template", "cache", "--clear").check() and not any(layers.iterdir()),
                "the first task to end, and its image to go",
            )
            batch.send_signal(signal.SIGCONT)
            said = batch.stderr.read().decode()
            assert batch.wait() == 0 and "2 passed" in said, said


@pytest.mark.slow
@pytest.mark.parametrize("driver", [VM])
def test_each_image_boots_once_though_the_cache_keeps_fewer(fresh_cordon, driver, network):
    cache = network.new_directory("cache")
    share_stock(cache)
    cordon = fresh_cordon.with_env(CORDON_CACHE=str(cache))
    path = example(cordon, 10, 20)
    lines = path.read_text().splitlines()
    # The worst order for a cache: each image comes again only after all the others.
    by_image = sorted(lines, key=lambda line: json.loads(line)["image"])
    path.write_text("\n".join(by_image[::2] + by_image[1::2]))
    said = cordon("batch", path, "--jobs", "2", timeout=1800).check().err
    assert said.count("booting the template") == 10
    assert len(list(cache.glob("snapshots-v1-*/" + "?" * 32))) < 10


@pytest.mark.sanitized
@in_container
def test_each_outcome_is_told_apart_and_only_errors_run_again(cordon, driver, tmp_path):
    path = write(
        cordon,
        {
            "id": "passes",
            "command": "cat; cat data/a; echo $A $B >&2; mkdir out; pwd >out/where",
            "workdir": "/tmp/new/place",
            "env": {"A": "own"},
            "files": {"data": "given"},
            "collect": ["out", "/absent"],
        },
        {"id": "fails", "command": "head -c 100000 /dev/zero; exit 125"},
        {"id": "exits-124", "command": "exit 124", "timeout": "10m", "cpus": 1.0},
        {"id": "hangs", "command": "echo begun >/tmp/log; sleep 600", "timeout": 0.2},
        {"id": "no-program", "command": ["/absent"]},
        {"id": "no-template", "command": "true", "template": "absent"},
    )
    (path.parent / "given").mkdir(exist_ok=True)
    (path.parent / "given/a").write_text("brought in\n")
    output = tmp_path / "out"
    words = ("batch", path, "-o", output, "-e", "A=usual", "-e", "B=usual", "--max-output", "64KiB", "--json")
    printed = cordon(*words).check(125).out
    assert printed == (output / "results.jsonl").read_text()
    first = results(output)
    assert {name: (each["status"], each["exit"]) for name, each in first.items()} == {
        "passes": ("passed", 0),
        "fails": ("failed", 125),
        "exits-124": ("failed", 124),
        "hangs": ("timeout", 124),
        "no-program": ("failed", 127),
        "no-template": ("error", None),
    }
    passes = first["passes"]
    assert [(output / passes[name]).read_text() for name in ("stdout", "stderr")] == [
        "brought in\n",
        "own usual\n",
    ]
    assert (passes["files"], passes["missing"]) == (["tasks/passes/files/out"], ["/absent"])
    assert (output / "tasks/passes/files/out/where").read_text() == "/tmp/new/place\n"
    assert (passes["truncated"], first["fails"]["truncated"]) == (False, True)
    assert (output / first["fails"]["stdout"]).stat().st_size == 64 << 10
    assert "absent" in first["no-template"]["error"]

    path.write_text(path.read_text().replace(', "template": "absent"', ""))
    cordon(*words).check(1)
    second = results(output)
    assert second.pop("no-template")["status"] == "passed"
    assert second.items() < first.items()
    assert "has changed since it ran" in cordon(*words, "-e", "B=other").check(2).err
    assert len(results(output)) == len(first)


@in_container
def test_the_report_fails_if_something_left(cordon, driver, web, tmp_path):
    path = write(cordon, {"id": "calls", "command": "curl -s https://allowed.example.org/ || true"})
    cordon("batch", path, "-o", tmp_path / "closed").check()
    assert check_report(cordon, tmp_path / "closed")["sandboxes"][0]["refusals"]
    assert web.requests() == []

    words = ("batch", path, "-o", tmp_path / "open", "--allow", "allowed.example.org")
    assert "does NOT show that nothing left" in cordon(*words).check(1).err
    assert results(tmp_path / "open")["calls"]["status"] == "passed"
    assert [each["kind"] for each in check_report(cordon, tmp_path / "open", 1)["findings"]] == ["network"]
    assert len(web.requests()) == 1
    cordon(*words, "--except", "allowed.example.org").check()


@in_container
@pytest.mark.parametrize(("number", "is_remote"), [(signal.SIGKILL, False), (signal.SIGTERM, True)])
def test_an_interrupted_batch_leaves_nothing_and_goes_on(fresh_cordon, driver, number, is_remote):
    quick, slow = {"id": "quick", "command": "true"}, {"id": "slow", "command": "echo begun; sleep 600"}
    path, output = write(fresh_cordon, quick, slow), fresh_cordon.directory / "tasks.results"
    begun = output / "tasks/slow/stdout"
    with Served(fresh_cordon) as served:
        cordon = served.client(served.key("acme")) if is_remote else fresh_cordon
        with cordon.start("batch", path, "--jobs", "1") as batch:
            wait_until(lambda: begun.exists() and begun.read_text(), "the second task")
            assert [box["labels"]["task"] for box in listed(cordon)] == ["slow"]
            assert "another batch" in cordon("batch", path).check(2).err
            batch.send_signal(number)
            assert batch.wait() == -number
        if is_remote:
            assert listed(cordon) == []
        wait_until(lambda: not listed(cordon), "the sandbox to go")
        before = results(output)
        assert list(before) == ["quick"]

        write(fresh_cordon, quick, slow | {"command": "true"})
        cordon("batch", path).check()
        assert results(output)["quick"] == before["quick"]
        assert len(check_report(cordon, output)["sandboxes"]) == 3


@in_container
def test_related_images_that_are_first_used_together_fetch_a_shared_layer_once(fresh_cordon, driver, network):
    images = {name: Image([busybox_layer(), layer(entry("name", name.encode()))]) for name in "abc"}
    with ImageRegistry(network, "batch.example.org", login=False) as registry, ThreadPoolExecutor(6) as pool:
        for name, image in images.items():
            registry.push(f"{name}:1", image)

        def run(name):
            return (
                fresh_cordon.run("cat", "/name", options=["--image", f"{registry.name}/{name}:1"]).check().out
            )

        assert "".join(pool.map(run, "abcabc")) == "abcabc"
        shared = digest_of(images["a"].blobs[0])
        assert len([path for path in registry.fetched() if path.endswith(shared)]) == 1


@pytest.mark.slow
@in_container
def test_a_full_cluster_and_a_quota_delay_tasks(network, driver):
    with Cluster(network, apis=1, workers=2, worker_options=("--max-memory", "512MiB")) as cluster:
        cordon: Any = cluster.apis[0].client().with_env(CORDON_DRIVER=driver)
        assert "no worker gives" in cordon("create", "--memory", "1GiB", "--wait", "forever").check(2).err
        fillers = [cordon("create", "--memory", "512MiB").check().out.strip() for _ in cluster.workers]
        with cordon.start("create", "--memory", "256MiB", "--wait", "forever") as leaver:
            assert b"waiting for room: the cluster is full" in leaver.stderr.readline()
        cordon("quota", "set", "default", "--sandboxes", "2").check()

        output = cordon.directory / "tasks.results"
        with cordon.start("batch", example(cordon, 2, 12), "--jobs", "6") as batch:
            assert any(b"waiting for room" in line for line in batch.stderr)
            cordon("rm", *fillers).check()
            said = batch.stderr.read().decode()
            assert batch.wait() == 0, said
        assert len(check_report(cordon, output)["sandboxes"]) == 12
        assert listed(cordon) == []

        first, _ = (cordon("create", "--memory", "256MiB").check().out.strip() for _ in range(2))
        with cordon.start("create", "--memory", "256MiB", "--wait", "forever") as third:
            assert b"quota of sandboxes" in third.stderr.readline()
            cordon("rm", first).check()
            assert third.wait() == 0


@in_container
def test_a_dockerfile_is_built_first_and_mistakes_say_so(fresh_cordon, driver):
    cordon = fresh_cordon
    path = write(cordon, {"id": "a", "image": "./app", "command": "true"})
    app = path.with_name("app")
    app.mkdir()
    (app / "Dockerfile").write_text("FROM base\nENV BUILT=yes\n")
    advice = "must be built first: run `cordon template build NAME -f "
    assert advice in cordon("batch", path).check(2).err
    assert f"{advice}app/Dockerfile`" in cordon.sh("true", "--image", "app/Dockerfile", cwd=app.parent).err

    cordon("template", "build", "app", "-f", app / "Dockerfile").check()
    write(
        cordon,
        {"id": "right", "template": "app", "command": "test $BUILT = yes"},
        {"id": "wrong", "image": "app", "command": "true"},
        {"id": "absent", "template": "app", "command": ["absent"]},
        {"id": "killed", "template": "app", "command": "kill -9 $$"},
    )
    said = cordon("batch", path).check(125).err
    assert "right passed" in said
    assert "wrong could not be run: app is a template, so name it as one; as an image: cannot pull" in said
    assert re.search(r"absent failed with status 127 .*not found", said)
    assert re.search(r"killed failed with status 137 .*memory", said)


BAD_LINES = {
    '{"id": "b", "command": "true",}': "column",
    '[{"id": "b", "command": "true"}]': "one JSON object",
    '{"id": "a", "command": "true"}': "line 1 has the id a already",
    '{"id": "../b", "command": "true"}': "the id '../b' cannot name the task's directory",
    '{"command": "true"}': "needs an id",
    '{"id": "b"}': "needs a command",
    '{"id": "b", "comand": "true"}': "no member 'comand' (a task has id, image, template, ",
    '{"id": "b", "id": "c", "command": "true"}': "duplicate",
    '{"id": "b", "command": "true", "memory": 512}': "with its unit",
    '{"id": "b", "command": "true", "cpus": 1.5}': "cpus must be a whole number",
    '{"id": "b", "command": "a\\u0000b"}': "a text cannot hold",
    '{"id": "b", "command": "true", "timeout": "soon"}': "timeout must be",
    '{"id": "b", "command": "true", "env": {"A": 1}}': "env must be",
    '{"id": "b", "command": "true", "image": ""}': "image cannot be empty",
    '{"id": "b", "command": "true", "image": "x", "template": "y"}': "not both",
    '{"id": "b", "command": "true", "image": "./absent.tar"}': "absent.tar: No such file",
    '{"id": "b", "command": "true", "files": {"/x": "absent"}}': "absent: No such file",
    '{"id": "b", "command": "true", "collect": ["/x/.."]}': "must end in a name",
    '{"id": "b", "command": "true", "collect": ["/x/a", "/y/a"]}': "would be one file",
    json.dumps({"id": "b", "command": "x" * (1 << 20)}): "at most 1MiB",
}


@pytest.mark.sanitized
def test_the_file_is_checked_before_anything_runs(fresh_cordon):
    good = {"id": "a", "command": "true"}
    for line, complaint in BAD_LINES.items():
        said = fresh_cordon("batch", write(fresh_cordon, good, "", line)).check(2).err
        assert "tasks.jsonl: line 3: " in said and complaint in said, said
    many = write(fresh_cordon, *(good | {"id": f"t{number}"} for number in range(5001)))
    assert "at most 5000 tasks" in fresh_cordon("batch", many).check(2).err
    path = write(fresh_cordon, good)
    assert "not a batch's" in fresh_cordon("batch", path, "-o", path.parent).check(2).err
    assert not fresh_cordon.server() and not (fresh_cordon.directory / "tasks.results").exists()

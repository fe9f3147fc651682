"""Fixtures for the end-to-end tests. The whole run takes place inside the test network."""

import functools
import os
import shutil
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pytest
from harness import (
    VM,
    Cordon,
    GitServer,
    Handler,
    IsolationError,
    Network,
    Nginx,
    Origin,
    Resolver,
    Site,
    User,
)
from harness.drivers import IN_LAB, why_no_vm
from harness.e2b import E2bServer
from harness.hostile import Rig
from harness.postgres import Postgres

NETWORK = pytest.StashKey[Network]()

MARKERS = (
    "sanitized: run again against the sanitizer build (-m sanitized), in the container driver only",
    "needs_root: skipped for an ordinary user; needs_root.txt names more",
    "needs_cgroups: skipped for an ordinary user, except in the lab",
    "needs_lab: skipped outside the lab",
    "slow: runs only with -m slow; slow.txt names more",
    "driver_suite: what every VM driver must pass; driver_suite.txt names them",
    "cgroup_suite: the limits, which the lab tests on cgroup v2; cgroup_suite.txt names them",
)
LISTED_MARKERS = ("slow", "driver_suite", "cgroup_suite")


def pytest_configure(config: pytest.Config) -> None:
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    if config.getoption("numprocesses", None) and not hasattr(config, "workerinput"):
        return  # this process only hands tests to workers, each of which has a network of its own
    try:
        config.stash[NETWORK] = Network()
    except IsolationError as error:
        raise pytest.UsageError(str(error)) from error
    config.add_cleanup(config.stash[NETWORK].close)
    Postgres.waits_for_the_disk = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that fixtures still clean up


@pytest.hookimpl(trylast=True)  # after the session's fixtures
def pytest_sessionfinish(session: pytest.Session) -> None:
    """A worker is killed soon after it reports its end, which is too soon to delete gigabytes."""
    if network := session.config.stash.get(NETWORK, None):
        shutil.rmtree(network.directory, ignore_errors=True)


def _mark_listed_cases(items: list[pytest.Item], marker: str) -> None:
    """slow.txt explains the format of these lists."""
    lines = Path(__file__).with_name(f"{marker}.txt").read_text().splitlines()
    patterns = [line for line in lines if line and not line.startswith("#")]
    for item in items:
        test, bracket, parameters = item.name.partition("[")
        name = f"{item.path.name}::{test}{bracket}{parameters.replace(VM, 'qemu')}"
        matches = [line for line in patterns if fnmatchcase(name, line.lstrip("!").replace("[", "[[]"))]
        if matches and not matches[-1].startswith("!"):
            item.add_marker(marker)


def _driver_of(item: pytest.Item) -> object:
    return item.callspec.params.get("driver") if hasattr(item, "callspec") else None


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for marker in (*LISTED_MARKERS, "needs_root"):
        _mark_listed_cases(items, marker)

    def leave_out(unwanted: Callable[[pytest.Item], object]) -> None:
        config.hook.pytest_deselected(items=[item for item in items if unwanted(item)])
        items[:] = [item for item in items if not unwanted(item)]

    chosen = config.getoption("markexpr")
    if chosen == "sanitized":
        leave_out(lambda item: _driver_of(item) == VM)
    if not any(marker in chosen for marker in LISTED_MARKERS):
        leave_out(lambda item: item.get_closest_marker("slow"))


@pytest.hookimpl(tryfirst=True)  # before any fixture
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("needs_root") and os.geteuid() != 0:
        pytest.skip("needs root; for a case that needs_root.txt names, it says why")
    if item.get_closest_marker("needs_cgroups") and os.geteuid() != 0 and not IN_LAB:
        pytest.skip("needs root, or the lab's delegated cgroups")
    if item.get_closest_marker("needs_lab") and not IN_LAB:
        pytest.skip("needs the lab's KVM, cgroup v2 and systemd: run make test-lab")
    if _driver_of(item) == VM and (reason := why_no_vm()):
        pytest.skip(reason)


@pytest.fixture(scope="session")
def network(pytestconfig: pytest.Config) -> Network:
    return pytestconfig.stash[NETWORK]


@pytest.fixture
def resolver(network: Network) -> Resolver:
    """The host's resolver, with no lookups on record."""
    network.resolver.lookups.clear()
    return network.resolver


@pytest.fixture(scope="session")
def shared_web(network: Network) -> Iterator[Nginx]:
    names = ("allowed.example.org", "other.example.org", "cdn.example.org")
    wildcards = ("*.cdn.example.org", "*.deep.cdn.example.org")
    with Nginx(network, [Site(name) for name in names + wildcards]) as server:
        yield server


@pytest.fixture
def web(shared_web: Nginx) -> Nginx:
    """nginx with no log or files, and standard sites (see Site) such as allowed. and other.example.org."""
    shared_web.take_names()
    shared_web.reset()
    shutil.rmtree(shared_web.files)
    shared_web.files.mkdir()
    return shared_web


@pytest.fixture
def git_server(network: Network) -> Iterator[GitServer]:
    with GitServer(network) as server:
        yield server


@pytest.fixture
def origin(network: Network) -> Iterator[Callable[..., Origin]]:
    """Starts scripted servers, as in origin(reply(), "api.example.org", tls=True). See Origin."""
    with ExitStack() as servers:

        def start(handler: Handler, *arguments: Any, **options: Any) -> Origin:
            return servers.enter_context(Origin(network, handler, *arguments, **options))

        yield start


@pytest.fixture(params=[VM, "container"])
def driver(request: pytest.FixtureRequest) -> str:
    """Runs a test once in each driver; the `cordon` fixtures follow it through CORDON_DRIVER.

    For one driver only, use @pytest.mark.parametrize("driver", ["container"]).
    """
    return str(request.param)


def _for_test(cordon: Cordon, request: pytest.FixtureRequest) -> Iterator[Cordon]:
    start = len(cordon.log())
    if "driver" in request.fixturenames:
        cordon = cordon.with_env(CORDON_DRIVER=request.getfixturevalue("driver"))
    yield cordon
    print(cordon.log()[start:], end="")  # pytest shows it if the test failed
    cordon.check_log(start)


@pytest.fixture(scope="session")
def shared_cordon(network: Network) -> Iterator[Cordon]:
    with Cordon(network) as cordon:
        yield cordon


@pytest.fixture
def cordon(shared_cordon: Cordon, request: pytest.FixtureRequest) -> Iterator[Cordon]:
    """Cordon, in a home that the whole run shares."""
    yield from _for_test(shared_cordon, request)


@pytest.fixture
def fresh_cordon(network: Network, request: pytest.FixtureRequest) -> Iterator[Cordon]:
    """Cordon, in a home that does not exist yet: for tests that count or kill its processes."""
    with Cordon(network) as cordon:
        yield from _for_test(cordon, request)


@pytest.fixture(scope="module")
def e2b_servers(network: Network) -> Iterator[Callable[[str], E2bServer]]:
    with ExitStack() as stack:

        @functools.cache
        def start(driver: str) -> E2bServer:
            return stack.enter_context(E2bServer(stack.enter_context(Cordon(network)), driver=driver))

        yield start


@pytest.fixture
def e2b(e2b_servers: Callable[[str], E2bServer], request: pytest.FixtureRequest) -> Iterator[E2bServer]:
    """A server that the module shares, at which the SDKs point. Its driver is `driver`, or else container."""
    server = e2b_servers(
        request.getfixturevalue("driver") if "driver" in request.fixturenames else "container"
    )
    start = len(server.cordon.log())
    with server.in_environment():
        yield server
    server.remove_sandboxes()
    print(server.cordon.log()[start:], end="")
    server.cordon.check_log(start)


@pytest.fixture(scope="session")
def users(network: Network) -> Callable[[bool], User]:
    """Gives the ordinary user who has subordinate ids, or the one who has none."""
    if os.geteuid() != 0:
        pytest.skip("needs root to become another user")
    return functools.cache(lambda subordinate_ids: User.create(network, subordinate_ids=subordinate_ids))


@pytest.fixture(params=[True, False], ids=["subids", "no-subids"])
def subordinate_ids(request: pytest.FixtureRequest) -> bool:
    return bool(request.param)


@pytest.fixture
def user_cordon(
    network: Network, users: Callable[[bool], User], subordinate_ids: bool, request: pytest.FixtureRequest
) -> Iterator[Cordon]:
    """Cordon in a fresh home, run by an ordinary user: once with subordinate ids and once without."""
    with Cordon(network, users(subordinate_ids)) as cordon:
        yield from _for_test(cordon, request)


@pytest.fixture(scope="module")
def rig(network: Network) -> Iterator[Rig]:
    """A server and a sandbox under a cap on memory."""
    with Rig(network) as made:
        yield made

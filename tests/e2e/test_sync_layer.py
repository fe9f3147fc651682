"""The changes in a workspace that came in a layer. See also tests/unit/workspace/test_upper.c."""

import pytest
from harness import VM, Cordon
from test_sync import ALWAYS, Pair

FILES = 2000


@pytest.mark.slow
@pytest.mark.parametrize("driver", [VM])
@pytest.mark.parametrize("options", [(), ("--docker",)], ids=["plain", "docker"])
def test_only_what_can_have_changed_is_looked_at(
    fresh_cordon: Cordon, driver: str, options: tuple[str, ...]
) -> None:
    pair = Pair(fresh_cordon.with_env(**ALWAYS))
    pair.host(
        f"""mkdir -p many left/in right/in; echo 1 >left/in/twin; echo 2 >right/in/twin; touch -r a */in/twin
        for n in $(seq {FILES}); do echo same >many/$n; done; git add .; git commit -qm second"""
    )
    assert "caching" in pair.create(*options, timeout=600)

    def look() -> tuple[set[str], bool]:
        """The changes, and whether the kernel met the many files while they were listed."""
        count = "grep ^ovl_inode /proc/slabinfo | tr -s ' ' | cut -d' ' -f2"
        before = int(pair.guest(f'sudo sh -c "sync; echo 2 >/proc/sys/vm/drop_caches; {count}"'))
        changes = set(pair.changes())
        return changes, int(pair.guest(f'sudo sh -c "{count}"')) - before > FILES / 2

    assert look() == (set(), False)
    snapshot = fresh_cordon("snapshot", pair.id).check().out.strip()
    pair.guest("cp -p many/7 /tmp; echo edit >many/7; touch -r /tmp/7 many/7; rm src/d")
    pair.guest("mv left other; mv right left; mv other right")
    changed = {"many/7", "src/d", "left/in/twin", "right/in/twin"}
    assert look() == (changed, False)

    pair.guest("sudo mount -t tmpfs tmpfs .git/objects/info; sudo touch .git/objects/info/new")
    assert look()[1]
    fresh_cordon("stop", pair.id).check()
    fresh_cordon("resume", pair.id, timeout=600).check()
    assert look() == (changed, False)

    original, pair.id = pair.id, fresh_cordon("fork", pair.id, timeout=600).check().out.strip()
    pair.guest("echo fork >many/8")
    assert look() == (changed | {"many/8"}, False)
    fresh_cordon("rm", pair.id).check()

    pair.id = original
    fresh_cordon("rollback", pair.id, snapshot, timeout=600).check()
    pair.guest("echo again >many/9")
    assert look() == ({"many/9"}, False)
    pair.sync().check()
    assert pair.host("git status -s; cat many/9") == " M many/9\nagain\n"


@pytest.mark.parametrize("driver", ["container"])
def test_files_that_are_sent_beside_a_layer_show_any_change(fresh_cordon: Cordon, driver: str) -> None:
    """They get their stamps as they arrive, and are not read again while those hold."""
    pair = Pair(fresh_cordon.with_env(**ALWAYS))
    pair.host(
        """mkdir -p many left right; for n in $(seq 40); do echo same >many/$n; done
        touch left/kept right/kept; git add .; git commit -qm second
        echo raw >draft; mkdir left/new right/new; echo 1 >left/new/twin; echo 2 >right/new/twin
        touch -r a */new/twin"""
    )
    assert "caching" in pair.create()
    [upper] = fresh_cordon.home.glob(f"sandboxes/{pair.id}/*/upper/workspace")
    assert {"draft", "twin"} <= {path.name for path in upper.rglob("*")}
    pair.guest("cp -p draft /tmp; echo new >draft; touch -r /tmp/draft draft")
    pair.guest("mv left/new other; mv right/new left; mv other right/new")
    assert set(pair.changes()) == {"draft", "left/new/twin", "right/new/twin"}

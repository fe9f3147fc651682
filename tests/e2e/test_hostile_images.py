"""Images, past their limits and under a cap on memory. See docs/soak.md."""

import gzip

import pytest
from harness import images
from harness.hostile import GIB, KIB, MIB, Limit

pytestmark = pytest.mark.slow


def image(rig, layers, config=None):
    path = rig.cordon.new_file(images.saved({"a:1": images.Image(layers, config or {})}), ".tar")
    return rig.with_file(path, "template", "build", "made", "--image", "FILE")


def image_of(rig, entries):
    return image(rig, [images.layer(*entries)])


def image_file(rig, size):
    """Only a header says so, unless it is a size that can be stored."""
    info, _ = images.entry("big", size=size)
    return image(rig, [info.tobuf() + bytes(size + 1024 if size < MIB else 1024)])


def repeated(start, unit, count, end=bytes(1024)):
    """In gzip, of which one member is repeated."""
    step = MIB // len(unit)
    whole = gzip.compress(unit * step) * (count // step)
    return gzip.compress(start) + whole + gzip.compress(unit * (count % step) + end)


def image_repeating(rig, start, unit, count):
    """Only a layer that is small is given its true digest."""
    packed = repeated(start, unit, count)
    plain = gzip.decompress(packed) if count * len(unit) < 16 * MIB else b""
    content = images.saved({"a:1": images.Image([packed], diff_ids=[images.digest_of(plain)])})
    return rig.with_file(rig.cordon.new_file(content, ".tar"), "template", "build", "made", "--image", "FILE")


def header(name):
    return images.entry(name)[0].tobuf()


def image_names(rig, count):
    """Each entry implies a thousand directories."""
    return image_of(rig, (images.entry(f"{n}/" + "a/" * 999 + "a") for n in range(count // 1000)))


def image_holes(rig, size):
    sparse = {"GNU.sparse.size": str(size), "GNU.sparse.numblocks": "1", "GNU.sparse.map": f"{size - 1},1"}
    return image_of(rig, [images.entry("big", b"a", pax_headers=sparse)])


def archive_members(rig, count):
    saved = images.saved({"a:1": images.Image([images.layer(images.entry("a"))])})
    path = rig.cordon.new_file(repeated(b"", header("a"), count, saved), ".tar")
    return rig.with_file(path, "template", "build", "made", "--image", "FILE")


LIMITS = [
    Limit(
        "a name",
        255,
        "limit of 255|header too large",
        lambda rig, n: image_of(rig, [images.entry("a" * n)]),
        100 * MIB,
    ),
    Limit(
        "a path",
        4000,
        "limit of 4000|header too large",
        lambda rig, n: image_of(rig, [images.entry("a/" * (n // 2) + "a")]),
        100 * MIB,
        200,
    ),
    Limit(
        "a link",
        4000,
        "4000|header too large",
        lambda rig, n: image_of(rig, [images.symlink("a", "a" * n)]),
        100 * MIB,
    ),
    Limit(
        "ids",
        4096,
        "4096",
        lambda rig, n: image_of(rig, (images.entry(f"{i}", uid=i) for i in range(n))),
        60_000,
    ),
    Limit(
        "layers",
        256,
        "256",
        lambda rig, n: image(rig, [images.layer(images.entry("a"))] * n),
        20_000,
        2,
    ),
    Limit(
        "configuration",
        4 * MIB,
        "4MiB",
        lambda rig, n: image(rig, [images.layer(images.entry("a"))], {"Unknown": "a" * n}),
        400 * MIB,
    ),
    Limit("a file", 64 * GIB, "64GiB", image_file, 2**60, KIB),
    Limit("a file with holes", 64 * GIB, "64GiB", image_holes, 2**60, MIB),
    Limit(
        "padding",
        16 * MIB,
        "16MiB of headers or padding",
        lambda rig, n: image_repeating(rig, header("a"), bytes(1), n),
        64 * GIB,
        over=17 * MIB,
    ),
    Limit(
        "entries",
        2_000_000,
        "entries than the limit of 2000000",
        lambda rig, n: image_repeating(rig, b"", header(".wh.a"), n),
        100_000_000,
        1000,
    ),
    Limit("names", 2_000_000, "files than the limit of 2000000", image_names, 10_000_000, 1000),
    Limit("files in an archive", 65_536, "65536", archive_members, 100_000_000, 1000),
]


@pytest.mark.parametrize("limit", LIMITS, ids=str)
def test_is_refused(rig, limit):
    rig.try_limit(limit)

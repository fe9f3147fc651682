"""The real Inspect, in an environment of its own in the cache: its pins conflict with the tests'."""

import sys
from pathlib import Path

from .downloads import _ensure, _run
from .paths import DOWNLOADS, ROOT

PROVIDER = ROOT / "integrations/inspect"
PYTHON = DOWNLOADS / "inspect/bin/python"


def fetch_inspect() -> None:
    """The environment is moved once it is made, which its `python` survives and its scripts do not."""
    requirements = PROVIDER / "tests/requirements.txt"

    def fetch(out: Path, _: Path) -> None:
        _run(sys.executable, "-m", "venv", out)
        _run(out / "bin/pip", "install", "--no-compile", "--no-deps", "--requirement", requirements)
        # Compiles what is used, which is a small part.
        _run(out / "bin/python", "-E", "-m", "inspect_ai", "--version")

    _ensure(PYTHON.parent.parent, (requirements.read_text(), sys.version_info[:2]), fetch)

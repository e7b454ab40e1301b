"""Wheels for the host's Python, from the index that the host's pip uses."""

import os
from collections.abc import Sequence
from importlib import metadata

from jaild.admin.toolchains import apt
from jaild.admin.toolchains.commands import output, run, say

PYTHON = "/usr/bin/python3"


def install(pins: Sequence[str], folder: str, scratch: str) -> dict[str, str]:
    """Install into `folder`, with the bytecode that no jail could write there, and return the versions."""
    say("installing Python's libraries from PyPI")
    unpack(pins, folder, scratch)
    options = ["-q", "-j0", "--invalidation-mode=unchecked-hash", "-x", "/tests/"]
    run([PYTHON, "-I", "-m", "compileall", *options, folder], "Check the free disk space.", title="compileall")
    return {library.name: library.version for library in metadata.distributions(path=[folder])}


def unpack(pins: Sequence[str], folder: str, scratch: str) -> None:
    """Exactly these wheels, so nothing unpinned arrives, and none of their code runs."""
    apt.install(["python3-pip"])
    options = ["--only-binary=:all:", "--no-deps", "--no-compile", "--root-user-action=ignore", "--progress-bar=off"]
    run(
        [PYTHON, "-I", "-m", "pip", "install", *options, "--target", folder, *pins],
        "Check that pip can reach its index, and that it has wheels for this processor and this Python.",
        env=os.environ | {"TMPDIR": scratch},
        title="pip install",
    )


def interpreter() -> str:
    """What wheels and bytecode are made for, such as cpython-311."""
    return output(PYTHON, "-I", "-S", "-c", "import sys; print(sys.implementation.cache_tag)").strip()

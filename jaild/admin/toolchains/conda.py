"""Packages from conda-forge, through py-rattler, the conda project's own library. It is fetched for the occasion."""

import glob
import json
import os
from collections.abc import Sequence

from jaild.admin.toolchains import pip
from jaild.admin.toolchains.commands import run, say

RATTLER = "py-rattler==0.30.0"
_SCRIPT = f"{os.path.dirname(os.path.abspath(__file__))}/conda_script.py"


def install(pins: Sequence[str], dependencies: bool, prefix: str, scratch: str) -> dict[str, str]:
    """Install into `prefix`, and return the version of every package there."""
    pip.unpack([RATTLER], f"{scratch}/rattler", scratch)
    channel = os.environ.get("JAILD_CONDA_CHANNEL") or "conda-forge"
    say(f"installing {' '.join(pins)} from conda-forge")
    run(
        [
            pip.PYTHON,
            "-s",
            "-P",
            _SCRIPT,
            channel,
            prefix,
            scratch,
            "with-dependencies" if dependencies else "alone",
            *pins,
        ],
        "Check that conda-forge is reachable and has them for this processor; JAILD_CONDA_CHANNEL names a mirror.",
        env=os.environ | {"PYTHONPATH": f"{scratch}/rattler"},
        title=f"Installing {' '.join(pins)}",
    )
    versions = {}
    for path in glob.glob(f"{glob.escape(prefix)}/conda-meta/*.json"):
        with open(path, "rb") as file:
            record = json.load(file)
        versions[record["name"]] = record["version"]
    return versions

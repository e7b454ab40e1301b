"""Packages from the registry that the host's npm uses."""

from collections.abc import Sequence

from jaild.admin.toolchains.commands import run, say


def install(pins: Sequence[str], prefix: str, scratch: str) -> dict[str, str]:
    """Install into `prefix`/node_modules, running none of the packages' scripts, and return the versions."""
    say(f"installing {' '.join(pins)} from npm")
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock", "--no-update-notifier"]
    run(
        ["/usr/bin/npm", "install", *options, "--prefix", prefix, "--cache", f"{scratch}/npm", *pins],
        "Check that npm can reach its registry.",
        title=f"npm install {' '.join(pins)}",
    )
    return {name: version for name, _, version in (pin.rpartition("@") for pin in pins)}

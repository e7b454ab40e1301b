"""Packages from the host's distribution."""

import contextlib
import functools
import os
import shutil
from collections.abc import Iterable

from jaild.admin.toolchains.commands import output, run, say
from jaild.errors import JaildError

_APT_GET = ("apt-get", "-q", "-y", "-o", "DPkg::Lock::Timeout=600", "-o", "Dpkg::Use-Pty=0")


def missing(wanted: Iterable[str]) -> list[str]:
    """The entries, each a package or `first | second`, that no installed package satisfies."""
    wanted = list(dict.fromkeys(wanted))
    if not wanted or not shutil.which("dpkg-query"):
        return wanted
    names = [name for entry in wanted for name in _alternatives(entry)]
    lines = output("dpkg-query", "-W", "-f", "${Package} ${db:Status-Status}\n", *names).splitlines()
    installed = {line.split()[0] for line in lines if line.endswith(" installed")}
    return [entry for entry in wanted if installed.isdisjoint(_alternatives(entry))]


def install(wanted: Iterable[str]) -> None:
    absent = missing(wanted)
    if not absent:
        return
    if not shutil.which("apt-get"):
        raise JaildError(
            "unavailable", f"This host has no apt-get. Install your distribution's equivalents of {', '.join(absent)}."
        )
    packages = [_choose(entry) for entry in absent]
    named = " ".join(packages) if len(packages) <= 4 else f"{' '.join(packages[:3])} and {len(packages) - 3} more"
    say(f"installing {named} from the distribution")
    command = [*_APT_GET, "--no-install-recommends", "--no-remove", "install", *packages]
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    # The slow half is safe to interrupt. It fails at once while another apt runs; the second half waits for that.
    with contextlib.suppress(JaildError):
        run([*command, "--download-only"], "", env=env)
    cure = "If dpkg was interrupted earlier, run `dpkg --configure -a` and try again."
    run(command, cure, env=env, title="apt-get install", interruptible=False)


def offers(package: str) -> bool:
    update()
    lines = output("apt-cache", "-o", "APT::Cmd::Pattern-Only=true", "policy", package).splitlines()
    return any(line.strip().startswith("Candidate:") and "(none)" not in line for line in lines)


@functools.cache
def update() -> None:
    try:
        run([*_APT_GET, "-q", "update"], "Trying the package lists at hand.", title="apt-get update")
    except JaildError as error:  # one broken third-party source should not stop the rest
        say(error.message)


def _alternatives(entry: str) -> list[str]:
    return [name.strip() for name in entry.split("|")]


def _choose(entry: str) -> str:
    for name in _alternatives(entry):
        if offers(name):
            return name
    raise JaildError(
        "unavailable",
        f"apt knows no package {entry}. Check that `apt-get update` works and, on Ubuntu, that universe is enabled.",
    )

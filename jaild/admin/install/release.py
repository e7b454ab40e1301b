"""A release: a root-owned virtual environment with a copy of this jaild and of the libraries that it runs on.

Copying needs no network and no compiler, and installs exactly the versions that are running now.
"""

import compileall
import contextlib
import csv
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaild import __version__, locations
from jaild.errors import JaildError

_ENTRY_POINTS = {"jaild": "main", "jaild-mcp": "main_mcp"}
_MUST_LOAD = ("jaild.cli.serve", "jaild.supervisor.main", "jaild.supervisor.cgroups.scope_agent")
_FROM_A_VENV = "Install jaild with pip into a virtual environment made by /usr/bin/python3, as docs/install.md shows."


def build(releases: Path) -> Path:
    """Make a new release in `releases`, and see that it loads. Leaves nothing behind if that fails."""
    _check_interpreter(Path(sys.base_prefix).resolve())
    requirements = _own_requirements()
    libraries = _closure(requirements)
    releases.mkdir(parents=True, exist_ok=True)
    release = Path(tempfile.mkdtemp(prefix=f"{__version__}-", dir=releases))
    try:
        release.chmod(0o755)
        venv.create(release, symlinks=True)
        site = Path(sysconfig.get_path("purelib", "venv", {"base": str(release)}))
        for library in libraries:
            _copy_library(library, site)
        _copy_jaild(site, requirements)
        for name, function in _ENTRY_POINTS.items():
            script = release / "bin" / name
            script.write_text(f"#!{release}/bin/python -I\nfrom jaild.cli import {function}\n\n{function}()\n")
            script.chmod(0o755)
        _check_loads(release)
    except BaseException:
        shutil.rmtree(release, ignore_errors=True)
        raise
    return release


def prune(releases: Path, keep: Path) -> None:
    """Remove the other releases, except those that a process still runs: an old front end imports as it goes."""
    commands = set()
    for command_line in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            commands.add(Path(os.fsdecode(command_line.read_bytes().partition(b"\0")[0])))
    for release in releases.iterdir():
        if release != keep and release / "bin/python" not in commands:
            shutil.rmtree(release, ignore_errors=True)


def _check_interpreter(prefix: Path) -> None:
    private = any(not folder.stat().st_mode & 0o001 for folder in (prefix, *prefix.parents))
    if private or any(prefix.is_relative_to(folder) for folder in locations.HIDDEN_FROM_THE_SERVICE):
        raise JaildError("unavailable", f"The service could not use the Python in {prefix}. {_FROM_A_VENV}")


def _own_requirements() -> list[str]:
    if locations.UNITS.startswith(f"{locations.PACKAGE}/"):  # a wheel or a release, not a checkout
        return metadata.requires("jaild") or []
    project = tomllib.loads(Path(locations.PACKAGE).with_name("pyproject.toml").read_text())
    return list(project["project"]["dependencies"])


def _closure(requirements: Iterable[str]) -> list[metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    seen: set[tuple[str, str]] = set()
    pending = [(text, "") for text in requirements]
    while pending:
        text, wanted_extra = pending.pop()
        requirement = Requirement(text)
        if requirement.marker and not requirement.marker.evaluate({"extra": wanted_extra}):
            continue
        name = canonicalize_name(requirement.name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                found[name] = _distribution(name)
                pending += [(child, extra) for child in found[name].requires or []]
    return list(found.values())


def _distribution(name: str) -> metadata.Distribution:
    with contextlib.suppress(metadata.PackageNotFoundError):
        distribution = metadata.distribution(name)
        if distribution.read_text("RECORD"):
            return distribution
    raise JaildError("unavailable", f"The library {name} is missing, or pip did not install it. {_FROM_A_VENV}")


def _copy_library(library: metadata.Distribution, site: Path) -> None:
    source = str(library.locate_file(""))
    recorded = (row[0] for row in csv.reader((library.read_text("RECORD") or "").splitlines()))
    inside = (name for name in recorded if not name.startswith(("/", "../")))  # the rest are commands and manuals
    _copy(source, [name for name in inside if not name.endswith(".pyc") or os.path.exists(f"{source}/{name}")], site)


def _copy_jaild(site: Path, requirements: list[str]) -> None:
    """The same layout as the wheel's."""
    package = site / "jaild"
    trees = {locations.PACKAGE: package, locations.POLICIES: package / "policies", locations.UNITS: package / "systemd"}
    for source, target in trees.items():
        _copy(source, ["."], target)
    compileall.compile_dir(package, quiet=2)  # the service cannot write its own bytecode
    fields = ["Metadata-Version: 2.1", "Name: jaild", f"Version: {__version__}"]
    fields += [f"Requires-Dist: {text}" for text in requirements]
    info = site / f"jaild-{__version__}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("\n".join(fields) + "\n")


def _copy(source: str, names: list[str], target: Path) -> None:
    """Neither the owner nor the mode carries over. The time does, which keeps the bytecode valid."""
    target.mkdir(exist_ok=True)
    cp = ["cp", "-RL", "--parents", "--preserve=timestamps", "--no-preserve=mode", "-t", str(target), "--", *names]
    done = subprocess.run(cp, cwd=source, umask=0o022, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise OSError(done.stderr.partition("\n")[0])


def _check_loads(release: Path) -> None:
    command = [str(release / "bin/python"), "-I", "-c", f"import {', '.join(_MUST_LOAD)}"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd="/")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise JaildError("unavailable", f"The copy of jaild does not load ({cause}). The service was not touched.")

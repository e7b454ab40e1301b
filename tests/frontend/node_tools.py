"""Installs the tools that package.json pins, once for each content of that file, and gives their commands."""

import fcntl
import functools
import hashlib
import json
import shutil
import subprocess
from pathlib import Path

_MANIFEST = Path(__file__).with_name("package.json")
_CACHE = Path("/var/cache/jaild-test")


@functools.cache
def modules() -> Path:
    """The node_modules directory."""
    directory = _CACHE / f"node-{hashlib.sha256(_MANIFEST.read_bytes()).hexdigest()[:12]}"
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "ready").exists():
            shutil.rmtree(directory / "node_modules", ignore_errors=True)
            shutil.copy(_MANIFEST, directory)
            flags = ["--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund"]
            done = subprocess.run(
                ["npm", "install", *flags], cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )
            assert done.returncode == 0, f"npm install failed in {directory}: {done.stderr[-2000:]}"
            assert _node(directory / "node_modules"), f"npm installed no Node 22 for this machine in {directory}"
            (directory / "ready").touch()
    return directory / "node_modules"


def _node(installed: Path) -> list[str]:
    return [str(path) for path in installed.glob("node-linux-*/bin/node")]


def node_command() -> list[str]:
    """Node 22, which the conformance suite needs."""
    return _node(modules())


def inspector_command() -> list[str]:
    """Add `--cli`, the server and the method."""
    return _command("@modelcontextprotocol/inspector", "mcp-inspector")


def conformance_command() -> list[str]:
    return _command("@modelcontextprotocol/conformance", "conformance")


def _command(package: str, program: str) -> list[str]:
    directory = modules() / package
    script = json.loads((directory / "package.json").read_text())["bin"][program]
    return [*node_command(), str(directory / script)]


if __name__ == "__main__":
    print(modules())

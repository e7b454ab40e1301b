"""Fits the shell that a caller names to the sandbox's system."""

import os
from contextlib import suppress

from .children import find
from .messages import Variables

_KEEP_PATH = "/jaild/agent/keep_path.sh"
_SHELLS = ("bash", "sh")


def adapted(argv: list[str], env: Variables) -> tuple[list[str], Variables]:
    """An image may have no bash, and its /etc/profile may replace PATH."""
    shell, *arguments = argv
    if shell == "/bin/bash" and not os.access(shell, os.X_OK):
        shell = "/bin/sh"
        with suppress(FileNotFoundError):
            shell = find("bash", env.get("PATH", ""))
    name = os.path.basename(shell)
    if name in _SHELLS and "PATH" in env and os.access("/etc/profile", os.R_OK):
        match arguments:
            case ["-l", "-c", command, *rest] | ["-lc", command, *rest]:
                arguments, env = ["-l", "-c", f". {_KEEP_PATH}; {command}", *rest], env | {"JAILD_PATH": env["PATH"]}
            case ["-i", "-l"]:
                hook = {"PROMPT_COMMAND": f". {_KEEP_PATH}"} if name == "bash" else {"ENV": _KEEP_PATH}
                env = hook | env | {"JAILD_PATH": env["PATH"]}
    return [shell, *arguments], env

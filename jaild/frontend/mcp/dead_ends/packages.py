"""Libraries and commands that are not installed."""

import re

from jaild.client import SessionInfo
from jaild.frontend.mcp.dead_ends.evidence import Evidence
from jaild.frontend.mcp.dead_ends.row import Advice, DeadEnd, missing

_NO_MODULE = {"No module named": r"(?:Error|python[0-9.]*): No module named '?\w+'?$"}
_NO_PACKAGE = {"Cannot find ": r"""Cannot find (?:module|package) ['"][@\w]"""}


def _package(tool: str) -> Advice:
    def advice(line: str, _: Evidence, session: SessionInfo) -> str | None:
        ask = f"ask the operator to run `jaild policy allow-registry {tool}`"
        if not session.allowed_hosts:
            return (
                f"The policy allows no host, so {tool} cannot fetch a missing package. Use the packages that "
                f"list_languages shows, or {ask}."
            )
        if re.search("module|package", line, re.IGNORECASE):
            return f"A missing package can be had with `{tool} install`, and stays. If its index is blocked, {ask}."
        return None

    return advice


def _command(_: str, seen: Evidence, session: SessionInfo) -> str:
    if session.writable_system and not seen.scratch:
        return "A command was not found. Install it with sudo and the system's package manager, such as apt-get."
    if session.image:
        return (
            "A command was not found in this jail's image. list_languages shows its toolchains. pip and npm install "
            "tools if the policy allows their registry; for others, ask the operator for another image."
        )
    return (
        "A command was not found. list_languages shows the toolchains, and the operator adds one with `jaild toolchain "
        "install`, or other programs on the host. pip, uv and npm install tools if the policy allows their registry."
    )


DEAD_ENDS = (
    DeadEnd(
        "eval_code has only the packages that list_languages shows. For another, install it with run_shell_command and "
        "use execute_code. If that is blocked, ask the operator to run `jaild policy allow-registry pip` or `npm`.",
        _NO_MODULE | _NO_PACKAGE,
        only=lambda seen: seen.scratch,
    ),
    DeadEnd(_package("pip"), _NO_MODULE | {"No matching distribution": ""}),
    DeadEnd(_package("npm"), _NO_PACKAGE | {"npm ": "^npm .*code (?:ENOTFOUND|EAI_AGAIN)"}),
    DeadEnd(
        "`uv pip` needs a virtual environment: run `uv venv` first. To add a package for execute_code, use plain `pip "
        "install`.",
        {"No virtual environment found": "^error: ", "due to the `--system` flag": "^hint: "},
    ),
    DeadEnd(
        _command,
        missing(r"[\w.+-]+", or_file=False),
    ),
)

"""What needs root, or the operator: system packages, containers, debuggers and a newer policy."""

import re

from jaild.client import SessionInfo
from jaild.frontend.mcp.dead_ends.evidence import Evidence
from jaild.frontend.mcp.dead_ends.row import DeadEnd, missing

_MANAGERS = "apt|apt-get|aptitude|add-apt-repository|dpkg|yum|dnf|apk|pacman|zypper|brew|snap"
_DAEMONS = "docker|docker-compose|podman|nerdctl|systemctl|journalctl|service"
_DEBUGGERS = "gdb|lldb|strace|ltrace|py-spy|dlv|rr"


def _outdated(_: str, seen: Evidence, session: SessionInfo) -> str:
    job = next((job.id for job in session.jobs if job.context == seen.context and job.status == "running"), "it")
    return (
        "This context began before the policy or the toolchains changed, and keeps the old network, limits and "
        f"variables. For the new ones, use another context name, or stop_job {job}, which loses its state."
    )


def _debugger(line: str, _: Evidence, session: SessionInfo) -> str | None:
    if not session.debuggers:
        return (
            "Debuggers and tracers need ptrace, which is off. Use logging, a sanitizer, valgrind, pdb or cProfile, or "
            "ask the operator to set [system] debuggers = true in the policy."
        )
    if re.search("not found|No such file|ENOENT", line):
        return "That debugger is not installed. Use another, or ask the operator to install it on the host."
    if re.search("ptrace|PTRACE|Permission", line):
        return "A debugger reaches only the processes of its own call or job, so let it start the program."
    return None


def _leaks(_: str, __: Evidence, session: SessionInfo) -> str | None:
    if session.debuggers:
        return None
    return (
        "Leak checks are off, because LeakSanitizer needs ptrace; the other checks work. Use valgrind for leaks, or "
        "ask the operator to set [system] debuggers = true in the policy."
    )


def _sanitizes(seen: Evidence) -> bool:
    pattern = r"(?!echo|printf|grep|rg|sed)\S+ .*-fsanitize=\S*(?:address|leak)"
    return "-fsanitize=" in seen.code and any(re.match(pattern, words) for words in seen.commands)


DEAD_ENDS = (
    DeadEnd(_outdated, fact=lambda seen: seen.context_outdated),
    DeadEnd(
        "There is no root here, and no policy gives it: run the command without sudo or su. Installs by pip, uv and "
        "npm land in the workspace; for an apt package, ask the operator to install it on the host.",
        missing("sudo|su|doas") | {"sudo: ": "^sudo: ", "su: ": r"(?:^|Password: )su: "},
        silenced=r"(?:sudo|doas) |su\b(?![-.=])",
    ),
    DeadEnd(
        "System packages (apt and the like) cannot be installed from a jail. Use pip, uv or npm, which install into "
        "the workspace once the policy allows their registry, or ask the operator to install the package on the host.",
        missing(_MANAGERS)
        | {"E: ": r"^E: .*(?:/var/(?:lib|cache)/|are you root|locate package|packaging system)", "superuser priv": ""},
        silenced=rf"(?:sudo )?(?:{_MANAGERS}) (?:-\S+ )*(?:install|update|upgrade|add|-i|-S)\b",
    ),
    DeadEnd(
        "A jail has no containers (docker, podman) and no systemctl. Run the program itself with start_job and its "
        "`ports`, or ask the operator to run the service elsewhere and allow its host in the policy's [network].",
        missing(_DAEMONS)
        | dict.fromkeys(
            ("connect to the Docker", "connect to the docker", "connect to Podman", "booted with systemd"), ""
        )
        | {
            "docker.sock": "(?i)no such file|ENOENT",
            "Failed to connect to": r"\bbus\b",
            "podman": "^Error: ",
            "docker: ": "^docker: ",
        },
        silenced=r"(?:sudo )?(?:(?:docker|docker-compose|podman|systemctl) [a-z]|service \S+ (?:re)?start)",
    ),
    DeadEnd(
        _debugger,
        missing(_DEBUGGERS)
        | dict.fromkeys(("ptrace", "PTRACE_"), "not permitted|not implemented|[fF]ailed")
        | {"Could not trace": "", "with elevated permissions": ""},
        silenced=r"(?:strace|ltrace|py-spy) (?!-V|--version|-h|--help)|gdb .*(?:\brun\b|-p )",
    ),
    DeadEnd(
        _leaks,
        {"-fsanitize=": r"^\S*(?:cc|\+\+|clang)\S* .*-fsanitize=\S*(?:address|leak)", "LeakSanitizer": "ptrace|fatal"},
        fact=_sanitizes,
    ),
)

"""What needs root, or the operator: system packages, containers, debuggers and a newer policy."""

import re

from jaild.client import SessionInfo
from jaild.frontend.mcp.dead_ends.evidence import Evidence
from jaild.frontend.mcp.dead_ends.row import DeadEnd, missing

_MANAGERS = "apt|apt-get|aptitude|add-apt-repository|dpkg|yum|dnf|apk|pacman|zypper|brew|snap"
_DAEMONS = "docker|docker-compose|podman|nerdctl|systemctl|journalctl|service"
_DEBUGGERS = "gdb|lldb|strace|ltrace|py-spy|dlv|rr"
_ASK = "ask the operator to run `jaild policy allow-registry apt`"
_NO_WORKSPACE = "eval_code has no workspace, and so no sudo or installed packages. Use run_shell_command."


def _outdated(_: str, seen: Evidence, session: SessionInfo) -> str:
    job = next((job.id for job in session.jobs if job.context == seen.context and job.status == "running"), "it")
    return (
        "This context began before the policy or the toolchains changed, and keeps the old network, limits and "
        f"variables. For the new ones, use another context name, or stop_job {job}, which loses its state."
    )


def _root(line: str, seen: Evidence, session: SessionInfo) -> str | None:
    if not session.writable_system:
        return (
            "There is no root here: run the command without sudo or su. Installs by pip, uv and npm land in the "
            f"workspace. For sudo and apt-get, {_ASK}."
        )
    if seen.scratch:
        return _NO_WORKSPACE
    if re.search(r"\b(?:su|doas): ", line):
        return "Only sudo gives root here, and there is no other account to become: run a server as yourself."
    return None


def _system_package(line: str, seen: Evidence, session: SessionInfo) -> str | None:
    if not session.writable_system:
        return (
            "System packages (apt and the like) cannot be installed under this policy. Use pip, uv or npm, which "
            f"install into the workspace once the policy allows their registry, or {_ASK}."
        )
    if seen.scratch:
        return _NO_WORKSPACE
    if "locate package" in line:
        return f"Run `sudo apt-get update` first, and check the package's name. If its mirror is blocked, {_ASK}."
    if re.search("superuser|are you root", line):
        return "Run that with sudo, which needs no password."
    return None


def _cut_short(seen: Evidence) -> bool:
    installs = r"(?:sudo (?:\S+ )*?)?(?:apt|apt-get|dpkg) (?:-\S+ )*(?:install|upgrade|-i)\b"
    return seen.status == "timeout" and any(re.match(installs, words) for words in seen.commands)


def _debugger(line: str, _: Evidence, session: SessionInfo) -> str | None:
    if not session.debuggers:
        return (
            "Debuggers and tracers need ptrace, which is off. Use logging, a sanitizer, valgrind, pdb or cProfile, or "
            "ask the operator to set [system] debuggers = true in the policy."
        )
    if re.search("not found|No such file|ENOENT", line):
        if session.writable_system:
            return "That debugger is not installed. Install it with `sudo apt-get install`."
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
        _root,
        missing("sudo|su|doas") | {"sudo: ": "^sudo: ", "su: ": r"(?:^|Password: )su: "},
        silenced=r"(?:sudo|doas) |su\b(?![-.=])",
    ),
    DeadEnd(
        _system_package,
        missing(_MANAGERS)
        | {"E: ": r"^E: .*(?:/var/(?:lib|cache)/|are you root|locate package|packaging system)", "superuser priv": ""},
        silenced=rf"(?:sudo )?(?:{_MANAGERS}) (?:-\S+ )*(?:install|update|upgrade|add|-i|-S)\b",
    ),
    DeadEnd(
        "An install was cut short. Run `sudo dpkg --configure -a`, and then repeat it with timeout_seconds=300, or as "
        "a job.",
        {"dpkg was interrupted": "^E: "},
        fact=_cut_short,
    ),
    DeadEnd(
        "A jail has one account, so PostgreSQL gets no cluster of its own. Without sudo, and with "
        "/usr/lib/postgresql/*/bin on PATH: run `initdb -D ~/db`, and start_job `postgres -D ~/db` with ports [5432].",
        dict.fromkeys(("could not create default cluster", "No PostgreSQL clusters exist"), ""),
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

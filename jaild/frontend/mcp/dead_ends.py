"""The habits that lead nowhere in a jail, and a note for each: what to do now, and what to ask the operator for."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from jaild.client import SessionInfo
from jaild.errors import JaildError
from jaild.frontend.mcp.evidence import Evidence
from jaild.frontend.mcp.tool import Invocation

Advice = Callable[[str, Evidence, SessionInfo], str | None]  # from the line or command that gave it away

_MOST_NOTES = 4
_LONG_OUTPUT = 8000
_LOCAL = r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]|::1)"
_LOCAL_PORT = re.compile(
    rf"{_LOCAL}\W{{1,4}}(?:port\W)?([0-9]{{2,5}})\b|\bport\W{{1,2}}([0-9]{{2,5}})\b|\s:([0-9]{{4,5}})\b"
)
_MANAGERS = "apt|apt-get|aptitude|add-apt-repository|dpkg|yum|dnf|apk|pacman|zypper|brew|snap"
_DAEMONS = "docker|docker-compose|podman|nerdctl|systemctl|journalctl|service"
_DEBUGGERS = "gdb|lldb|strace|ltrace|py-spy|dlv|rr"
_NO_MODULE = {"No module named": r"(?:Error|python[0-9.]*): No module named '?\w+'?$"}
_NO_PACKAGE = {"Cannot find ": r"""Cannot find (?:module|package) ['"][@\w]"""}


@dataclass(frozen=True)
class DeadEnd:
    note: str | Advice
    signs: dict[str, str] = field(default_factory=dict)  # text in a line of output, and a pattern for that line
    silenced: str = ""  # a command that is enough by itself when the code hides errors
    fact: Callable[[Evidence], bool] | None = None  # enough by itself
    only: Callable[[Evidence], bool] | None = None  # when the signs count
    own_words: bool = False  # a line counts even if the code quotes it


def _missing(names: str, *, or_file: bool = True) -> dict[str, str]:
    """How shells and languages say that there is no such program. Some say the same of any file."""
    name = f"(?:{names})"
    as_file = rf"|directory(?:: '{name}'| - {name}\b)" if or_file else ""
    return {
        "not found": rf'(?:: |^){name}: command not found|: [0-9]+: {name}: not found|"{name}": executable',
        "not found in $PATH": f'PATH: "{name}"',
        "No such file": rf"(?:^(?:\S*env|make\S*|xargs): |run command |exec )\W?{name}\W?: No such{as_file}",
        "ENOENT": rf"spawn(?:Sync)? {name} ENOENT",
        "Cannot run program": f'program "{name}"',
        "Failed to spawn": f"spawn '{name}'",
    }


def _port(text: str) -> int | None:
    found = _LOCAL_PORT.search(text)
    return int(found[found.lastindex or 0]) if found else None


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


def _listening(line: str, seen: Evidence, session: SessionInfo) -> str | None:
    port = _port(line)
    if port is None or any(port in job.ports for job in session.jobs if job.status == "running"):
        return None
    if seen.job is None:
        return f"A server never ends by itself. Run it with start_job and ports [{port}], and call it on localhost."
    return (
        f"This job listens on port {port}, which is not in its `ports`, so no other call or job can reach it. If one "
        f"should, stop_job it and start it again with ports [{port}]."
    )


def _refused(line: str, seen: Evidence, session: SessionInfo) -> str | None:
    if session.allowed_hosts and not re.search(_LOCAL, f"{line} {seen.code}"):
        return None
    port = _port(line) or _port(seen.code)
    jobs = [job for job in session.jobs if job.status == "running" and job.context is None]
    if any(port in job.ports for job in jobs):
        return None
    without = ", ".join(job.id for job in jobs if not job.ports and not (seen.job and job.id == seen.job.id))
    return (
        "Nothing answered on localhost. Each call has a network of its own, and reaches a server elsewhere only if "
        f"start_job began it with ports [{port or 'PORT'}]."
        + (f" Running without ports: {without}." if without else "")
    )


def _refused_silently(line: str, seen: Evidence, session: SessionInfo) -> str | None:
    """As `curl -s` is. With its exit code hidden too, only a job without ports makes that likely."""
    unreachable = any(job.status == "running" and not (job.context or job.ports) for job in session.jobs)
    return _refused(line, seen, session) if unreachable or seen.exit_code == 7 else None


def _fetched_nothing(seen: Evidence) -> bool:
    if seen.status == "running" or not ("localhost" in seen.code or "127.0.0.1" in seen.code):
        return False
    failed = seen.exit_code or re.fullmatch(r"\s*|.*\b(?:000|7)\s*", seen.stdout[-200:], re.DOTALL)
    return bool(failed) and any(re.match(r"(?:curl|wget)\b", words) for words in seen.commands)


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


def _outdated(_: str, seen: Evidence, session: SessionInfo) -> str:
    job = next((job.id for job in session.jobs if job.context == seen.context and job.status == "running"), "it")
    return (
        "This context began before the policy or the toolchains changed, and keeps the old network, limits and "
        f"variables. For the new ones, use another context name, or stop_job {job}, which loses its state."
    )


def _is_a_script(seen: Evidence) -> bool:
    return not (seen.is_shell or seen.context)


def _killed_after_showing(seen: Evidence) -> bool:
    killed = seen.status in ("timeout", "output_limit") and seen.exit_code == 137
    return killed and not seen.job and bool(re.search(r"\.show\(|\b(?:display|(?:gg|bar)?plot|hist)\(", seen.code))


def _replaced_node_options(seen: Evidence) -> bool:
    replaced = "NODE_OPTIONS=" in seen.code and not re.search(r"\$\{?NODE_OPTIONS", seen.code)
    return replaced and max(len(seen.stdout), len(seen.stderr)) > _LONG_OUTPUT


def _java_outgrew_the_jail(seen: Evidence) -> bool:
    unbounded = seen.status == "out_of_memory" and "-Xmx" not in seen.code
    return unbounded and any(re.match(r"(?:java|\S*gradlew?) ", words) for words in seen.commands)


DEAD_ENDS = (
    DeadEnd(_outdated, fact=lambda seen: seen.context_outdated),
    DeadEnd(
        "There is no root here, and no policy gives it: run the command without sudo or su. Installs by pip, uv and "
        "npm land in the workspace; for an apt package, ask the operator to install it on the host.",
        _missing("sudo|su|doas") | {"sudo: ": "^sudo: ", "su: ": r"(?:^|Password: )su: "},
        silenced=r"(?:sudo|doas) |su\b(?![-.=])",
    ),
    DeadEnd(
        "System packages (apt and the like) cannot be installed from a jail. Use pip, uv or npm, which install into "
        "the workspace once the policy allows their registry, or ask the operator to install the package on the host.",
        _missing(_MANAGERS)
        | {"E: ": r"^E: .*(?:/var/(?:lib|cache)/|are you root|locate package|packaging system)", "superuser priv": ""},
        silenced=rf"(?:sudo )?(?:{_MANAGERS}) (?:-\S+ )*(?:install|update|upgrade|add|-i|-S)\b",
    ),
    DeadEnd(
        "A jail has no containers (docker, podman) and no systemctl. Run the program itself with start_job and its "
        "`ports`, or ask the operator to run the service elsewhere and allow its host in the policy's [network].",
        _missing(_DAEMONS)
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
        _missing(_DEBUGGERS)
        | dict.fromkeys(("ptrace", "PTRACE_"), "not permitted|not implemented|[fF]ailed")
        | {"Could not trace": "", "with elevated permissions": ""},
        silenced=r"(?:strace|ltrace|py-spy) (?!-V|--version|-h|--help)|gdb .*(?:\brun\b|-p )",
    ),
    DeadEnd(
        _leaks,
        {"-fsanitize=": r"^\S*(?:cc|\+\+|clang)\S* .*-fsanitize=\S*(?:address|leak)", "LeakSanitizer": "ptrace|fatal"},
        fact=_sanitizes,
    ),
    DeadEnd(
        _refused,
        dict.fromkeys(("onnection refused", "ECONNREFUSED", "ConnectionRefused", "ConnectException"), "")
        | {"Failed to connect to": _LOCAL},
    ),
    DeadEnd(_refused_silently, fact=_fetched_nothing),
    DeadEnd(
        _listening,
        dict.fromkeys(("istening", "erving", "Local:"), "")
        | dict.fromkeys(("unning", "tart", "eady", "vailable"), r"(?i)server|\b(?:on|at):? (?:http|port)"),
        only=lambda seen: seen.status == ("running" if seen.job else "timeout"),
        own_words=True,
    ),
    DeadEnd(
        "Ports below 1024 need root. Listen on a higher one, such as 8000.",
        {"listen EACCES": "", "bind: permission denied": "", "bind() to": "Permission denied"},
        fact=lambda seen: "socket.bind(" in seen.stderr and "[Errno 13]" in seen.stderr,
    ),
    DeadEnd(
        "eval_code has only the packages that list_languages shows. For another, install it with run_shell_command and "
        "use execute_code. If that is blocked, ask the operator to run `jaild policy allow-registry pip` or `npm`.",
        _NO_MODULE | _NO_PACKAGE,
        only=lambda seen: seen.scratch,
    ),
    DeadEnd(_package("pip"), _NO_MODULE | {"No matching distribution": ""}),
    DeadEnd(_package("npm"), _NO_PACKAGE | {"npm ": "^npm .*code (?:ENOTFOUND|EAI_AGAIN)"}),
    DeadEnd(
        "Only the workspace (~) and /tmp can be written, under any policy. Choose a path there, or install with "
        "--prefix ~/.local, whose bin is on PATH.",
        dict.fromkeys(("Read-only file system", "read-only file system"), ""),
    ),
    DeadEnd(
        "/tmp starts empty in each call, job and context, and there is no /mnt. Your files last in the workspace: use "
        "~ or a relative path.",
        dict.fromkeys(("No such file", "no such file"), r"""(?:^|[\s'"‘])/(?:tmp|mnt)/"""),
        only=lambda seen: not seen.scratch and ("/tmp/" in seen.code or "/mnt/" in seen.code),
    ),
    DeadEnd(
        "There is no display. Use the program's headless mode, or write an image to the workspace and read_file it.",
        dict.fromkeys(("no $DISPLAY", "t open display", "t connect to display", "Missing X server", "HeadlessExc"), ""),
    ),
    DeadEnd(
        "The program wants a terminal. Pass its flag for scripts, or use start_job with `pty` and answer by write_job.",
        dict.fromkeys(("not a terminal", "not to a terminal", "is not a TTY", "failed tty get", "opening terminal"), "")
        | {"/dev/tty": "No such device", "stty: ": "Inappropriate ioctl", "_curses.error": "returned ERR|setupterm"},
    ),
    DeadEnd(
        "The program wanted more input. Pass `stdin`, or talk to it with start_job and write_job.",
        {"EOF when reading a line": "^EOFError", "BdbQuit": r"^bdb\.BdbQuit"},
    ),
    DeadEnd(
        "display, top-level await, %magics and !commands need a notebook. Run the code with execute_code and any "
        "`context`.",
        {"name 'display' is not": "^NameError", "name 'get_ipython' is not": "^NameError", "'await' outside f": "^Syn"},
        only=_is_a_script,
        fact=lambda seen: _is_a_script(seen) and bool(re.search(r"(?m)^ +[!%].*\n +\^+\nSyntaxError", seen.stderr)),
    ),
    DeadEnd("There are no widgets. Import tqdm from tqdm.auto instead.", {"IProgress not found": "^ImportError"}),
    DeadEnd(
        "`uv pip` needs a virtual environment: run `uv venv` first. To add a package for execute_code, use plain `pip "
        "install`.",
        {"No virtual environment found": "^error: ", "due to the `--system` flag": "^hint: "},
    ),
    DeadEnd(
        "A command was not found. list_languages shows the toolchains, and the operator adds one with `jaild toolchain "
        "install`, or other programs on the host. pip, uv and npm install tools if the policy allows their registry.",
        _missing(r"[\w.+-]+", or_file=False),
    ),
    DeadEnd(
        "Any figure that was shown went with the stopped sandbox. Save figures in the workspace, which keeps them.",
        fact=_killed_after_showing,
    ),
    DeadEnd(
        "Without jaild's NODE_OPTIONS, Node may drop the end of long output at process.exit. Add to them instead: "
        'NODE_OPTIONS="$NODE_OPTIONS --flag".',
        fact=_replaced_node_options,
    ),
    DeadEnd(
        "System.halt drops the lines that Logger has not yet written. Call Logger.flush() before it.",
        fact=lambda seen: "System.halt" in seen.code and "Logger." in seen.code and "Logger.flush" not in seen.code,
    ),
    DeadEnd(
        "Java drops the single bytes of System.out.write after the last newline. Call System.out.flush() at the end.",
        fact=lambda seen: "System.out.write(" in seen.code and "flush" not in seen.code and seen.stdout[-1:] != "\n",
    ),
    DeadEnd(
        "From the shell, Java sizes its heap by the host's memory. Pass -Xmx with three quarters of the jail's limit.",
        fact=_java_outgrew_the_jail,
    ),
)
_CUES = {cue for row in DEAD_ENDS for cue in row.signs}


async def notes(call: Invocation, seen: Evidence) -> list[str]:
    found: list[str] = []
    session = None
    for dead_end, lines in _met(seen):
        if isinstance(dead_end.note, str):
            found.append(dead_end.note)
        else:
            with suppress(JaildError):
                session = session or await call.client.session(user=call.user, start=False)
                found += [note for line in lines if (note := dead_end.note(line, seen, session))][:1]
    return list(dict.fromkeys(found))[:_MOST_NOTES]


def _met(seen: Evidence) -> Iterator[tuple[DeadEnd, list[str]]]:
    """A line counts for the first row that knows it."""
    claimed: set[str] = set()
    cues = {cue for cue in _CUES if cue in seen.output}
    for row in DEAD_ENDS:
        lines = []
        if not cues.isdisjoint(row.signs) and (row.only is None or row.only(seen)):
            for cue, pattern in row.signs.items():
                lines += [line for line in seen.complaints(cue) if line not in claimed and re.search(pattern, line)]
            lines = [line for line in lines if row.own_words or line not in seen.code]
            claimed.update(lines)
        if row.silenced and seen.hides_errors:
            lines += [words for words in seen.commands if re.match(row.silenced, words)]
        if lines or (row.fact and row.fact(seen)):
            yield row, lines or [""]

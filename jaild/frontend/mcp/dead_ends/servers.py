"""Servers that nobody can reach, and connections that reach none."""

import re

from jaild.client import SessionInfo
from jaild.frontend.mcp.dead_ends.evidence import Evidence
from jaild.frontend.mcp.dead_ends.row import DeadEnd

_LOCAL = r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]|::1)"
_LOCAL_PORT = re.compile(
    rf"{_LOCAL}\W{{1,4}}(?:port\W)?([0-9]{{2,5}})\b|\bport\W{{1,2}}([0-9]{{2,5}})\b|\s:([0-9]{{4,5}})\b"
)


def _port(text: str) -> int | None:
    found = _LOCAL_PORT.search(text)
    return int(found[found.lastindex or 0]) if found else None


def _listening(line: str, seen: Evidence, session: SessionInfo) -> str | None:
    port = _port(line)
    jobs = [*session.jobs, seen.job] if seen.job else session.jobs  # an id finds a job of another workspace too
    if port is None or any(port in job.ports for job in jobs if job.status == "running"):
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
        + (" A job of another workspace is out of reach." if len(session.workspaces) > 1 else "")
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


DEAD_ENDS = (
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
)

"""What a desktop has and a jail lacks: places to write, a display, a terminal and someone typing."""

from jaild.client import SessionInfo
from jaild.frontend.mcp.dead_ends.evidence import Evidence
from jaild.frontend.mcp.dead_ends.row import DeadEnd


def _elsewhere(line: str, _: Evidence, session: SessionInfo) -> str | None:
    if any(f"{folder}/" in line for folder in session.mounts if folder.startswith("/mnt")):
        return None
    shared = f"the shared folders are {', '.join(session.mounts)}" if session.mounts else "no folder is shared"
    return (
        f"/tmp starts empty in each call, job and context, and {shared}. Your files last in the workspace: use ~ or a "
        "relative path."
    )


def _read_only(_: str, seen: Evidence, session: SessionInfo) -> str:
    if session.writable_system and not seen.scratch:
        return "Nothing can be made in / itself, or in a shared folder. Use the workspace (~), /app, /opt or /srv."
    return (
        "Only the workspace (~) and /tmp can be written under this policy. Choose a path there, or install with "
        "--prefix ~/.local, whose bin is on PATH."
    )


DEAD_ENDS = (
    DeadEnd(
        _read_only,
        dict.fromkeys(("Read-only file system", "read-only file system"), "^(?!.*OOM score)"),  # Chromium goes on
    ),
    DeadEnd(
        _elsewhere,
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
)

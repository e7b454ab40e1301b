"""Starts the agent's programs, and learns how they end."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from jaild.errors import Code, JaildError, quote
from jaild.guest.processes import Action, Processes

from .messages import Variables

NO_INPUT: Action = (os.POSIX_SPAWN_OPEN, 0, "/dev/null", os.O_RDONLY, 0)

_CAUSES: dict[int | None, tuple[Code, str]] = {
    errno.ENOENT: ("invalid_argument", "this sandbox has no such program. Install it, or use another template"),
    errno.EAGAIN: ("busy", "the sandbox is at its limit of processes and threads. Kill some, then retry"),
    errno.ENOMEM: ("busy", "the sandbox is at its memory limit. Kill some processes, then retry"),
    errno.ENOSPC: ("busy", "the sandbox has no terminal left. Kill one, then retry"),
    errno.EMFILE: ("busy", "the sandbox has too many commands running. Kill some, then retry"),
    errno.E2BIG: ("too_large", "the kernel takes at most 128 KiB in a command or a variable. Put it in a file"),
}


class Child:
    """It leads a session of its own."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.code: int | None = None  # negative after a signal

    def signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)


class Children:
    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self._running: dict[int, Child] = {}

    def start(self, argv: Sequence[str], env: Variables, directory: str, actions: Sequence[Action]) -> Child:
        check_variables(env)
        if not argv[0] or "\0" in "".join(argv):
            raise JaildError("invalid_argument", "The command is empty or holds a NUL. Send binary data as a file.")
        try:
            os.chdir(directory)
        except OSError as error:
            cure = "Make it first, or name another."
            message = f"The working directory {quote(directory)} cannot be entered: {error.strerror}. {cure}"
            raise JaildError("invalid_argument", message) from None
        try:
            child = Child(
                self._processes.start(find(argv[0], env.get("PATH", "")), argv, env | {"PWD": directory}, actions)
            )
        finally:
            os.chdir("/")
        self._running[child.pid] = child
        return child

    def reap(self) -> None:
        for pid, code in self._processes.take_ended().items():
            self._running.pop(pid).code = code


def find(name: str, search_path: str) -> str:
    for path in [name] if "/" in name else [f"{folder}/{name}" for folder in search_path.split(":")]:
        if "/" in name or os.access(path, os.X_OK):
            return path
    raise FileNotFoundError(errno.ENOENT, "no such program")


def check_variables(env: Variables) -> None:
    for name, value in env.items():
        if not name or "=" in name or "\0" in name + value:
            raise JaildError("invalid_argument", f"The variable {quote(name)} has a bad name or a NUL. Correct it.")


@contextmanager
def starting(program: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        code, cause = _CAUSES.get(error.errno, ("invalid_argument", f"{error.strerror}. Check that it is a program"))
        raise JaildError(code, f"{quote(program)} was not started: {cause}.") from None


class Pipes:
    """For one start. The child's ends are closed when the block ends, and the agent's too if it failed."""

    def __init__(self) -> None:
        self.actions: list[Action] = []
        self._ours: list[int] = []
        self._theirs: list[int] = []

    def __enter__(self) -> "Pipes":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        for fd in self._theirs + (self._ours if failure else []):
            os.close(fd)

    def own(self, fd: int) -> int:
        self._ours.append(fd)
        os.set_blocking(fd, False)
        return fd

    def add(self, number: int, ours: int, theirs: int) -> int:
        self._theirs.append(theirs)
        self.actions.append((os.POSIX_SPAWN_DUP2, theirs, number))
        return self.own(ours)

    def input(self) -> int:
        return self.add(0, *reversed(os.pipe()))

    def output(self, number: int) -> int:
        return self.add(number, *os.pipe())

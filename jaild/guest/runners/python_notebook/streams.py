"""The standard streams, which a cell may close, replace or redirect, and the next one needs."""

import fcntl
import io
import os
import sys
from contextlib import suppress
from typing import Any

from jaild_results import note

_OUTPUTS = {"stdout": 1, "stderr": 2}


class Streams:
    def __init__(self) -> None:
        self._spares = {fd: fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 100) for fd in _OUTPUTS.values()}

    def open_input(self, path: str) -> None:
        sys.stdin = io.StringIO()  # the old one may close descriptor 0 as it goes
        fd = os.open(path, os.O_RDONLY)
        if fd:
            os.dup2(fd, 0)
            os.close(fd)
        os.set_inheritable(0, True)
        sys.stdin = open(0, encoding="utf-8", errors="surrogateescape", newline="\n", closefd=False)  # noqa: SIM115
        vars(sys)["__stdin__"] = sys.stdin

    def restore_output(self) -> None:
        flush()
        for name, fd in _OUTPUTS.items():
            stream, intact = getattr(sys, name, None), False
            with suppress(OSError):
                intact = os.path.sameopenfile(fd, self._spares[fd])
            if not (intact and writes_to(stream, fd)):
                note(f"The cell closed or redirected {name}. It is restored, so that later output is not lost.")
                vars(sys)[name] = stream = None  # it may close the descriptor as it goes
                os.dup2(self._spares[fd], fd)
                if not writes_to(getattr(sys, f"__{name}__"), fd):
                    vars(sys)[f"__{name}__"] = _unbuffered(fd)
                vars(sys)[name] = getattr(sys, f"__{name}__")


def flush() -> None:
    for name in _OUTPUTS:
        with suppress(Exception):
            getattr(sys, name).flush()


def writes_to(stream: Any, fd: int) -> bool:
    with suppress(Exception):
        return bool(stream.fileno() == fd)
    return False


def _unbuffered(fd: int) -> io.TextIOWrapper:
    errors = "backslashreplace" if fd == 2 else "surrogateescape"
    return io.TextIOWrapper(io.FileIO(fd, "w", closefd=False), "utf-8", errors, write_through=True)

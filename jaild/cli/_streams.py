"""The files and the progress bar of a long transfer."""

import os
import secrets
import stat
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import trio
from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
    TransferSpeedColumn,
)

from jaild.cli._common import harmless
from jaild.errors import JaildError


class Meter:
    def __init__(self, progress: Progress, label: str, total: int | None) -> None:
        self._progress, self._task = progress, progress.add_task(harmless(label), total=total)

    def label(self, text: str) -> None:
        self._progress.update(self._task, description=harmless(text))

    def advance(self, size: int) -> None:
        self._progress.advance(self._task, size)

    async def read(self, file: BinaryIO) -> AsyncIterator[bytes]:
        while piece := await trio.to_thread.run_sync(os.read, file.fileno(), 1 << 20, abandon_on_cancel=True):
            self.advance(len(piece))
            yield piece

    async def write(self, file: BinaryIO, data: bytes) -> None:
        self.advance(file.write(data))


@contextmanager
def metered(label: str, total: int | None = None, *, counting: bool = True) -> Iterator[Meter]:
    """Shows progress on a terminal, and turns a failure of the operator's files into a plain sentence."""
    console = Console(stderr=True)
    amounts = (BarColumn(), DownloadColumn(binary_units=True), TransferSpeedColumn()) if counting else ()
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), *amounts, TimeElapsedColumn()
    quiet = not console.is_terminal
    try:
        with Progress(*columns, console=console, transient=True, disable=quiet, redirect_stdout=False) as progress:
            yield Meter(progress, label, total)
    except OSError as error:
        where = f"{harmless(error.filename)}: " if error.filename else ""
        raise JaildError("invalid_argument", f"{where}{error.strerror}. Put that right, and run this again.") from None


def require_own(path: str) -> None:
    """In a shared folder, another account could have put a link or a pipe there to steer or read what is written."""
    allowed = {0, os.geteuid(), int(os.environ.get("SUDO_UID", 0))}
    if os.lstat(path).st_uid not in allowed:
        raise JaildError("not_allowed", f"{harmless(path)} belongs to another account. Remove it, or use another name.")


@contextmanager
def whole_file(path: str) -> Iterator[BinaryIO]:
    """A private file that gets its name only once it is complete and on disk. "-", a pipe or a device takes it raw."""
    if path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    path = os.path.abspath(path)
    if os.path.lexists(path):
        require_own(path)
        if os.path.exists(path) and not stat.S_ISREG(os.stat(path).st_mode):
            with open(path, "wb") as file:
                yield file
            return
        path = os.path.realpath(path)
    folder = os.open(os.path.dirname(path), os.O_RDONLY | os.O_DIRECTORY)
    draft = f"{os.path.dirname(path)}/.jaild-{secrets.token_hex(8)}.partial"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.rename(draft, path)
        os.fsync(folder)
    finally:
        os.close(folder)
        with suppress(FileNotFoundError):
            os.unlink(draft)

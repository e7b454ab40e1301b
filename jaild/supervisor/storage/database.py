"""Opens, migrates and serialises an SQLite file. What it holds is the index's business."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

import trio

from jaild.errors import JaildError
from jaild.supervisor.base.tasks import in_thread

T = TypeVar("T")


def require_readable(path: str, newest: int) -> None:
    """Changes nothing on disk, so that a newer release finds its state as it left it."""
    if os.path.exists(path):
        uri = f"{Path(path).absolute().as_uri()}?immutable=1"
        # A file that is only half checkpointed may fail here; opening it properly will tell.
        with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(uri, uri=True)) as database:
            _format(path, database, newest)


def _format(path: str, database: sqlite3.Connection, newest: int) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > newest:
        raise JaildError(
            "invalid_config",
            f"{path} has format {version}, from a newer jaild; this one reads up to {newest}. Upgrade jaild.",
        )
    return version


class Database:
    """`reader` serves the event loop with point look-ups, which WAL mode never blocks."""

    def __init__(self, path: str, migrations: Sequence[str]) -> None:
        self._writing = trio.Lock()
        try:
            Path(path).touch(0o600)  # SQLite gives its other files the same mode
            self._writer = sqlite3.connect(path, check_same_thread=False)
            version = _format(path, self._writer, len(migrations))
            self._writer.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            for number, script in enumerate(migrations[version:], version + 1):
                self._writer.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT")
                self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # puts the version in the main file
            self.reader = sqlite3.connect(path)
        except (sqlite3.Error, OSError) as error:
            message = f"{path} cannot be opened ({error}). Free disk space, or restore it from a backup."
            raise JaildError("sandbox_error", message) from None

    def close(self) -> None:
        self.reader.close()
        self._writer.close()

    async def transaction(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """On disk when this returns. It waits here rather than in a thread, and cannot be cancelled."""
        with trio.CancelScope(shield=True):
            async with self._writing:
                result = await in_thread(self._commit, work)
        return result

    def _commit(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            with self._writer:
                return work(self._writer)
        except sqlite3.OperationalError as error:
            message = f"The host could not record this ({error}). Ask the operator to free disk space."
            raise JaildError("host_disk_full", message) from None

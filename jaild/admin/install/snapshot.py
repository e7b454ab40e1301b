"""A new supervisor migrates the index as it starts, and the previous release refuses a newer format."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from jaild.errors import JaildError
from jaild.linux.files import sync_directory


class IndexSnapshot:
    """The index as it is now, whether or not a supervisor is using it."""

    def __init__(self, state: Path) -> None:
        self._path, self._images = state / "index.sqlite", state / "workspaces"
        self._format: int | None = None
        self._script = ""
        if self._path.exists():
            with self._open() as index, closing(sqlite3.connect(":memory:")) as copy:
                index.backup(copy)
                self._format, self._script = _format(copy), "\n".join(copy.iterdump())

    def was_migrated(self) -> bool:
        if self._format is None:
            return False
        with self._open() as index:
            return _format(index) != self._format

    def restore(self) -> list[Path]:
        """Call it with the supervisor stopped. Returns the images that were made meanwhile, and are now nobody's.

        Ids handed out meanwhile stay used, since they name files.
        """
        with self._open() as index, closing(sqlite3.connect(":memory:")) as copy:
            copy.execute(f"PRAGMA page_size = {index.execute('PRAGMA page_size').fetchone()[0]}")
            copy.executescript(f"{self._script}\nPRAGMA user_version = {self._format};")
            (last_before,) = copy.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()
            with copy:
                for table, last in index.execute("SELECT name, seq FROM sqlite_sequence").fetchall():
                    copy.execute("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
                    copy.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, last))
            renamed = self._name_images_by_id(index) if self._format == 1 else []
            copy.backup(index)
            index.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        for old_name in renamed:
            old_name.unlink()
        return sorted(image for image in self._images.glob("[0-9]*.img") if int(image.stem) > last_before)

    def _name_images_by_id(self, index: sqlite3.Connection) -> list[Path]:
        """As format 1 expects, and a rollback has undone. Each keeps its other name too, so either index finds it."""
        query = "SELECT id, image FROM workspaces WHERE image != id"
        moved = {self._images / f"{image}.img": self._images / f"{id}.img" for id, image in index.execute(query)}
        for image, name in moved.items():
            name.unlink(missing_ok=True)
            os.link(image, name)
            if Path(f"{image}.suspect").exists():
                Path(f"{name}.suspect").touch()
        sync_directory(str(self._images))
        return list(moved)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as index:
                yield index
        except sqlite3.Error as error:
            cure = "Free disk space, or restore it from a backup."
            raise JaildError("unavailable", f"{self._path} cannot be used ({error}). {cure}") from None


def _format(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])

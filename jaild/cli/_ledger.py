"""What `jaild cp` last saw in each file of the host, by which it tells a person's edits from its own work.

A file that the ledger does not know counts as edited, so losing the ledger costs only some needless copies.
"""

import os
import sqlite3
from contextlib import suppress

_MAX_FILES = 200_000


class Ledger:
    def __init__(self) -> None:
        folder = os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "jaild")
        self._database: sqlite3.Connection | None = None
        with suppress(OSError, sqlite3.Error):  # an account need not have a home
            os.makedirs(folder, 0o700, exist_ok=True)
            self._database = sqlite3.connect(f"{folder}/cp.sqlite", isolation_level=None)
            self._database.executescript(
                "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY;"
                "CREATE TABLE IF NOT EXISTS files (path BLOB UNIQUE, digest BLOB, sent_to BLOB);"
                f"DELETE FROM files WHERE rowid < (SELECT max(rowid) FROM files) - {_MAX_FILES}"
            )

    def record(self, path: str, digest: bytes, sent_to: str = "") -> None:
        """Without `sent_to`, cp wrote the file itself."""
        if not (sent_to and self.knows(path, digest, "")):
            self._execute("REPLACE INTO files VALUES (?, ?, ?)", os.fsencode(path), digest, os.fsencode(sent_to))

    def knows(self, path: str, digest: bytes, source: str) -> bool:
        """Whether cp wrote this content there, or sent it from there to `source`."""
        query = "SELECT 1 FROM files WHERE path = ? AND digest = ? AND sent_to IN (x'', ?)"
        return bool(self._execute(query, os.fsencode(path), digest, os.fsencode(source)))

    def close(self) -> None:
        if self._database:
            self._database.close()

    def _execute(self, statement: str, *values: bytes) -> list[object]:
        with suppress(sqlite3.Error):
            if self._database:
                return self._database.execute(statement, values).fetchall()
        return []

"""The little that an account keeps on the host: the key that signs bases, and old texts for patches."""

import os
import pwd
import secrets
import sqlite3
from contextlib import suppress

from jaild.errors import JaildError

_LARGEST_TEXT, _TEXT_AT_ONCE, _MOST_TEXT = 1 << 20, 16 << 20, 64 << 20


class Texts:
    """Some of the files of one transfer. A patch needs a file's old text only once both sides have changed it."""

    def __init__(self) -> None:
        self.by_digest: dict[str, bytes] = {}
        self._room = _TEXT_AT_ONCE

    def has_room(self, size: int) -> bool:
        return size <= min(_LARGEST_TEXT, self._room)

    def offer(self, version: str, content: bytes) -> None:
        if self.has_room(len(content)) and b"\0" not in content:
            self.by_digest[version[4:]] = content
            self._room -= len(content)


class Memory:
    def __init__(self) -> None:
        folder = _private_folder()
        self.key = _key(f"{folder}/project.key")
        self._texts: sqlite3.Connection | None = None
        with suppress(sqlite3.Error):  # a patch can do without
            self._texts = sqlite3.connect(f"{folder}/project-texts.sqlite", timeout=1)
            self._texts.executescript(
                "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY;"
                "CREATE TABLE IF NOT EXISTS texts (digest TEXT UNIQUE, text BLOB)"
            )

    def keep(self, texts: Texts) -> None:
        """When there are too many, the older half goes."""
        with suppress(sqlite3.Error):
            if self._texts and texts.by_digest:
                with self._texts as database:
                    database.executemany("REPLACE INTO texts VALUES (?, ?)", texts.by_digest.items())
                    used = "(page_count - freelist_count) * page_size"
                    pragmas = "pragma_page_count, pragma_freelist_count, pragma_page_size"
                    database.execute(
                        "DELETE FROM texts WHERE rowid <= (SELECT (min(rowid) + max(rowid)) / 2 FROM texts) "
                        f"AND (SELECT {used} FROM {pragmas}) > {_MOST_TEXT}"
                    )

    def text(self, version: str) -> bytes | None:
        with suppress(sqlite3.Error):
            if self._texts:
                for (text,) in self._texts.execute("SELECT text FROM texts WHERE digest = ?", [version[4:]]):
                    return bytes(text)
        return None

    def close(self) -> None:
        if self._texts:
            self._texts.close()


def _private_folder() -> str:
    """No variable has a say, because an MCP client gives its server other variables than a shell has."""
    folder = f"/var/tmp/jaild-{os.geteuid()}"  # for an account that has no home
    with suppress(KeyError):
        if os.access(home := pwd.getpwuid(os.geteuid()).pw_dir, os.W_OK):
            folder = f"{home}/.local/state/jaild"
    os.makedirs(folder, 0o700, exist_ok=True)
    if (info := os.lstat(folder)).st_uid != os.geteuid() or info.st_mode & 0o022:
        cure = "Make it a real folder that this account owns, with mode 700, and run this again."
        raise JaildError("not_allowed", f"{folder} is not this account's alone. {cure}")
    return folder


def _key(path: str) -> bytes:
    if not os.path.exists(path):
        draft = f"{path}.{secrets.token_hex(8)}"
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb", 0) as file:
                file.write(secrets.token_bytes(32))
                os.fsync(file)
            with suppress(FileExistsError):
                os.link(draft, path)
        finally:
            os.unlink(draft)
    with open(path, "rb") as key:
        return key.read()

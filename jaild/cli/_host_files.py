"""The host's side of `jaild cp`. Names from a jail are hostile: none may be a link or lead upward."""

import hashlib
import itertools
import os
import secrets
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from jaild.errors import JaildError, quote
from jaild.protocol.files import MAX_READ, Piece, Stamp


class HostFile:
    def __init__(self, fd: int) -> None:
        self._fd = fd

    async def read(self, offset: int, length: int) -> Piece:
        return Piece(os.pread(self._fd, length, offset), Stamp.between_writes(self._fd))

    async def sum(self, offset: int, length: int, crc: int) -> int:
        for position in range(offset, offset + length, MAX_READ):
            crc = zlib.crc32(os.pread(self._fd, min(MAX_READ, offset + length - position), position), crc)
        return crc


@contextmanager
def below(folder: str, parts: list[str]) -> Iterator[int]:
    """Make and open a directory under `folder`."""
    os.makedirs(folder, exist_ok=True)
    fd = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        for name in map(_plain_name, parts):
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=fd)
            parent, fd = fd, os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
            os.close(parent)
        yield fd
    finally:
        os.close(fd)


class Draft:
    """A file that gets its name only once it is whole. Of the guest's mode it takes only whether it is executable."""

    def __init__(self, directory: int, name: str, shown: str, executable: bool) -> None:
        self._directory, self._name, self._shown, self._executable = directory, _plain_name(name), shown, executable
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(os.stat(name, dir_fd=directory).st_mode):
                problem = f"{quote(shown)} is a folder or a special file, which a file cannot replace."
                raise JaildError("invalid_argument", f"{problem} Move it, or choose another name.")
        self._draft, self.hash = f".jaild-{secrets.token_hex(8)}", hashlib.sha256()
        flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666
        self._file = os.fdopen(os.open(self._draft, flags, mode, dir_fd=directory), "wb")

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self.hash.update(data)

    def commit(self, is_unedited: Callable[[bytes], bool]) -> list[str]:
        """`is_unedited` judges the digest of a file that has the name now. Returns what the person must be told."""
        self._file.flush()
        notes = []
        with suppress(FileNotFoundError):
            old = os.lstat(self._name, dir_fd=self._directory)
            digest = self._digest_of_old() if stat.S_ISREG(old.st_mode) else None
            if digest == self.hash.digest() and bool(old.st_mode & 0o100) == self._executable:
                return []
            if stat.S_ISREG(old.st_mode):  # a private file stays private
                mode = old.st_mode & 0o666
                os.fchmod(self._file.fileno(), mode | (mode & 0o444) >> 2 if self._executable else mode)
                if not old.st_mode & 0o200:
                    notes.append(f"replaced {self._shown}, which is read-only")
                if old.st_nlink > 1:
                    notes.append(f"{self._shown} was a hard link; its other names keep the old content")
            os.fsync(self._file.fileno())
            known = digest is not None and (digest == self.hash.digest() or is_unedited(digest))
            if not known or Stamp.of(os.lstat(self._name, dir_fd=self._directory)) != Stamp.of(old):
                kept = os.path.join(os.path.dirname(self._shown), self._set_old_aside())
                notes.append(f"{self._shown} was edited or made on this host, so a copy is kept as {kept}")
        os.rename(self._draft, self._name, src_dir_fd=self._directory, dst_dir_fd=self._directory)
        return notes

    def close(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._draft, dir_fd=self._directory)
        self._file.close()

    def _digest_of_old(self) -> bytes | None:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(PermissionError), open(os.open(self._name, flags, dir_fd=self._directory), "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
        return None

    def _set_old_aside(self) -> str:
        """Under the first free name of GNU cp's numbered backups."""
        stem = os.fsencode(self._name)[:240].decode(errors="ignore")
        for name in (f"{stem}.~{number}~" for number in itertools.count(1)):
            with suppress(FileExistsError):
                os.close(os.open(name, os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._directory))
                break
        os.rename(self._name, name, src_dir_fd=self._directory, dst_dir_fd=self._directory)
        return name


def _plain_name(name: str) -> str:
    if name in ("", ".", "..") or "\0" in name:
        raise JaildError("sandbox_error", "The workspace listed an impossible name, so the copy stopped.")
    return name

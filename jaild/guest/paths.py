"""Resolves a caller's path within the workspace."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jaild.errors import Code, JaildError, quote
from jaild.protocol.orders import FOLDER_LIST, OUTPUT_DIRECTORY

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

_FULL: tuple[Code, str] = "workspace_full", "was not written, because the workspace is full. Delete files, then retry"
_EXPLANATIONS: dict[int | None, tuple[Code, str]] = {
    errno.ENOENT: ("not_found", "does not exist. list_files shows what does"),
    errno.ENOSPC: _FULL,
    errno.EFBIG: _FULL,
    errno.EISDIR: ("invalid_argument", "is a directory. Name a file, or use list_files"),
    errno.ENOTDIR: ("invalid_argument", "needs a directory where there is a file. Check it with list_files"),
    errno.ELOOP: ("invalid_argument", "is a loop of symbolic links, or changed meanwhile. Check it with list_files"),
    errno.ENAMETOOLONG: ("invalid_argument", "is too long. Keep each name within 255 bytes"),
    errno.EACCES: ("not_allowed", "is closed by its permissions. Change them with chmod"),
}


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turn the kernel's errors about `path` into refusals."""
    try:
        yield
    except OSError as error:
        other: tuple[Code, str] = "sandbox_error", f"failed: {error.strerror}. Call stop_session, then retry"
        code, explanation = _EXPLANATIONS.get(error.errno, other)
        if error.errno == errno.EACCES and _shared_folder(path):
            explanation = "is closed by its permissions on the host. If you need it, ask the operator"
        raise JaildError(code, f"{quote(path)} {explanation}.") from None


def _shared_folder(path: str) -> str | None:
    """The one of the policy's [mounts] that holds an absolute path."""
    with suppress(FileNotFoundError), open(FOLDER_LIST, "rb") as listed:
        for folder in map(os.fsdecode, listed.read().splitlines()):
            if f"{path}/".startswith(f"{folder}/"):
                return folder
    return None


def printable(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


def open_home(home: str) -> None:
    """Undo a guest's `chmod 0 ~`, which would otherwise lock its user out for good."""
    mode = stat.S_IMODE(os.stat(home).st_mode)
    if mode & 0o500 != 0o500:
        os.chmod(home, mode | 0o700)


class Location:
    """A path with its links resolved, known to lie in the workspace (or, for reading, in /output or a mount)."""

    def __init__(self, home: str, path: str, *, reading: bool = False) -> None:
        if not path or "\0" in path:
            raise JaildError("invalid_argument", "The path is empty or holds a NUL. Give one such as 'data/a.csv'.")
        open_home(home)
        self.given = path
        if path == "~" or path.startswith("~/"):
            path = home + path[1:]
        try:
            self.absolute = os.path.realpath(os.path.join(home, path))
        except (RecursionError, OSError):  # a long chain of links, or one that was replaced as it was read
            raise OSError(errno.ELOOP, "too many links") from None
        for self.root in (home, OUTPUT_DIRECTORY) if reading else (home,):
            if f"{self.absolute}/".startswith(f"{self.root}/"):
                self.parts = self.absolute[len(self.root) :].split("/")[1:]
                return
        folder = _shared_folder(self.absolute)
        if not (folder and reading):
            where = "into a read-only folder" if folder else "outside the workspace"
            raise JaildError("outside_workspace", f"{quote(self.given)} leads {where}. Use a path inside {home}.")
        self.root, self.parts = folder, self.absolute[len(folder) :].split("/")[1:]

    @contextmanager
    def directory(self, *, create: bool = False) -> Iterator[int]:
        with self._walk(self.parts, create) as fd:
            yield fd

    @contextmanager
    def parent(self, *, create: bool = False) -> Iterator[tuple[int, str]]:
        if not self.parts or self.given.endswith("/"):
            raise IsADirectoryError(errno.EISDIR, "is a directory")
        with self._walk(self.parts[:-1], create) as fd:
            yield fd, self.parts[-1]

    @contextmanager
    def _walk(self, parts: list[str], create: bool) -> Iterator[int]:
        """Follows no link, so one that a guest swapped in since the check is an error."""
        fd = os.open(self.root, _DIRECTORY)
        try:
            for name in parts:
                try:
                    child = os.open(name, _DIRECTORY, dir_fd=fd)
                except FileNotFoundError:
                    if not create:
                        raise
                    os.mkdir(name, dir_fd=fd)
                    os.fsync(fd)
                    child = os.open(name, _DIRECTORY, dir_fd=fd)
                os.close(fd)
                fd = child
            yield fd
        finally:
            os.close(fd)

    def require_regular(self, info: os.stat_result) -> None:
        if stat.S_ISDIR(info.st_mode):
            raise IsADirectoryError(errno.EISDIR, "is a directory")
        if not stat.S_ISREG(info.st_mode):
            problem = "is a FIFO, socket, device or looping link, not a regular file. Use run_shell_command for it."
            raise JaildError("invalid_argument", f"{quote(self.given)} {problem}")

    @contextmanager
    def open_regular(self, flags: int) -> Iterator[int]:
        with self.parent() as (directory, name):
            self.require_regular(os.stat(name, dir_fd=directory, follow_symlinks=False))
            fd = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=directory)
        try:
            self.require_regular(os.fstat(fd))
            yield fd
        finally:
            os.close(fd)

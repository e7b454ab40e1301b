"""A folder in which no link is followed, and whose files are replaced whole or not at all.

A file's *version* is its mode and digest ("644 9f86…"), or "link " and its target. An absent file has None.
"""

import errno
import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Self

from .frames import PIECE

LINK = "link "
SPECIAL = "special"  # the version of a FIFO, socket or device, and of a file that cannot be read
MODE_BITS = 0o775
STAGE = ".jaild-incoming"

_OURS = re.compile(rf"(^|/){re.escape(STAGE)}(/|\Z)|\.jaild-conflict-[0-9a-f]{{8}}\Z")
_SETTLED_NS = 2 * 10**9  # the coarsest clock of any filesystem
_FEW_FILES = 64
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_ABSENT = (FileNotFoundError, NotADirectoryError)

Version = str | None
Changes = Mapping[str, Sequence[Version]]  # for each path, the version that is expected there, and the new one


def stamp(info: os.stat_result) -> str:
    return f"{info.st_ino} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}"


def mode_of(info: os.stat_result) -> str:
    return f"{info.st_mode & MODE_BITS | stat.S_IRUSR:o}"


def file_version(mode: str, digest: "hashlib._Hash") -> str:
    return f"{mode} {digest.hexdigest()[:32]}"


def alike_to_git(one: Version, other: Version) -> bool:
    """Whether both are files that differ at most in the bits of the mode which git leaves to the umask."""
    if not (one and other and one[0].isdigit() and other[0].isdigit()):
        return False
    return one[3:] == other[3:] and (one[0] in "57") == (other[0] in "57")


def is_ours(path: str) -> bool:
    return ".jaild-" in path and bool(_OURS.search(path))


def conflict_name(path: str, version: str) -> str:
    folder, slash, name = path.rpartition("/")
    tag = hashlib.sha256(os.fsencode(version)).hexdigest()[:8]
    return f"{folder}{slash}{os.fsencode(name)[:230].decode(errors='ignore')}.jaild-conflict-{tag}"


def sync_filesystem(fd: int) -> None:
    import ctypes  # which most runs need not wait for

    if ctypes.CDLL(None, use_errno=True).syncfs(fd):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Tree:
    def __init__(self, root: str) -> None:
        self.root, self.fd = root, os.open(root, _FOLDER)
        info = os.fstat(self.fd)
        self._owner = (info.st_uid, info.st_gid) if os.geteuid() == 0 else None
        self._last: tuple[str, int] | None = None  # the folder that was last entered
        self.known: dict[str, Sequence[str]] = {}  # a stamp and its version, which spare reading the file again

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._leave()
        os.close(self.fd)

    def _leave(self) -> None:
        if self._last:
            os.close(self._last[1])
        self._last = None

    def parent(self, path: str, *, create: bool = False) -> tuple[int, str]:
        """The descriptor lasts until the next call."""
        folder, _, name = path.rpartition("/")
        if not folder:
            return self.fd, name
        if not self._last or self._last[0] != folder:
            self._leave()
            self._last = folder, self._enter(folder, create)
        return self._last[1], name

    def _enter(self, folder: str, create: bool) -> int:
        fd = os.dup(self.fd)
        for name in folder.split("/"):
            try:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=fd)
                        self._give_away(fd, name)
                child = os.open(name, _FOLDER, dir_fd=fd)
            finally:
                os.close(fd)
            fd = child
        return fd

    def _give_away(self, folder: int, name: str) -> None:
        if self._owner:
            os.chown(name, *self._owner, dir_fd=folder, follow_symlinks=False)

    def stat(self, path: str) -> os.stat_result | None:
        try:
            folder, name = self.parent(path)
            return os.lstat(name, dir_fd=folder)
        except _ABSENT:
            return None

    def open(self, path: str) -> tuple[int, os.stat_result]:
        folder, name = self.parent(path)
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
        if not stat.S_ISREG((info := os.fstat(fd)).st_mode):
            os.close(fd)
            raise OSError(errno.EINVAL, "Not a regular file", path)
        return fd, info

    def read(self, path: str) -> Iterator[bytes]:
        """Yields the bytes that the file had when it was opened. Afterwards, `known` has their version."""
        fd, info = self.open(path)
        try:
            digest, left = hashlib.sha256(), info.st_size
            settled = info.st_ctime_ns < time.time_ns() - _SETTLED_NS  # else an edit could leave the stamp as it is
            while left and (piece := os.read(fd, min(left, PIECE))):
                digest.update(piece)
                left -= len(piece)
                yield piece
            self.known[path] = stamp(info) if settled else "", file_version(mode_of(info), digest)
        finally:
            os.close(fd)

    def version(self, path: str, largest: int = 1 << 63) -> Version:
        try:
            if (info := self.stat(path)) is None or stat.S_ISDIR(info.st_mode):
                return None
            if stat.S_ISLNK(info.st_mode):
                return LINK + self._target(path)
            if not stat.S_ISREG(info.st_mode) or info.st_size > largest:
                return SPECIAL
            if path not in self.known or self.known[path][0] != stamp(info):
                for _ in self.read(path):
                    pass
            return self.known[path][1]
        except _ABSENT:
            return None
        except OSError:
            return SPECIAL

    def _target(self, path: str) -> str:
        """An absolute one within the tree is made relative, so that it means the same on the other side."""
        folder, name = self.parent(path)
        target = os.readlink(name, dir_fd=folder)
        if f"{target}/".startswith(f"{self.root}/"):
            return os.path.relpath(target, os.path.dirname(f"{self.root}/{path}"))
        return target

    def create(self, path: str, version: str, pieces: Iterable[bytes]) -> os.stat_result:
        """Of a file's version, only the mode is used."""
        folder, name = self.parent(path, create=True)
        if version.startswith(LINK):
            os.symlink(version.removeprefix(LINK), name, dir_fd=folder)
        else:
            fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                for piece in pieces:
                    while piece:
                        piece = piece[os.write(fd, piece) :]
                os.fchmod(fd, int(version[:3], 8) & MODE_BITS)
            finally:
                os.close(fd)
        self._give_away(folder, name)
        return os.lstat(name, dir_fd=folder)

    def empty_folder(self, name: str) -> "Tree":
        self.discard(name)
        os.mkdir(name, dir_fd=self.fd)
        self._give_away(self.fd, name)
        return Tree(f"{self.root}/{name}")

    def discard(self, name: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(name, dir_fd=self.fd)

    def flush(self, paths: Sequence[str]) -> None:
        """Put these files, and the folders that lead to them, on the disk."""
        if len(paths) > _FEW_FILES:
            return sync_filesystem(self.fd)
        for path in paths:
            with suppress(*_ABSENT, PermissionError):
                os.fsync(self.parent(path)[0])
                if (info := self.stat(path)) and stat.S_ISREG(info.st_mode):
                    with open(self.open(path)[0], "rb") as file:
                        os.fsync(file)
        return os.fsync(self.fd)

    def settle(self, stage: "Tree", changes: Changes) -> dict[str, str]:
        """Move staged files into place, and delete, wherever the expected version is still there.

        Returns the other paths, each with the kernel's reason if it had one. Their staged files are put beside them.
        """
        failed = {}
        for path in sorted(changes, key=lambda path: (changes[path][1] is not None, path)):
            old, new = changes[path]
            try:
                if (found := self.version(path)) == old:
                    self._change(stage, path, new)
                elif found != new:
                    failed[path] = ""
            except (NotADirectoryError, IsADirectoryError):
                failed[path] = ""
            except OSError as error:
                failed[path] = "" if error.errno == errno.ENOTEMPTY else str(error.strerror)
            if path in failed and new:
                self.put_beside(stage, path, new)
        self._leave()
        for path in sorted((path for path in changes if changes[path][1] is None), reverse=True):
            self._prune(path.rpartition("/")[0])
        self._leave()
        self.flush(sorted(changes))
        return failed

    def put_beside(self, stage: "Tree", path: str, version: str) -> None:
        with suppress(OSError):  # the version is still whole on the other side
            if self.stat(beside := conflict_name(path, version)) is None:
                self._move_in(stage, path, beside)

    def _change(self, stage: "Tree", path: str, new: Version) -> None:
        self.known.pop(path, None)
        if new is None:
            folder, name = self.parent(path)
            os.unlink(name, dir_fd=folder)
            return
        if (info := self.stat(path)) and stat.S_ISDIR(info.st_mode):
            folder, name = self.parent(path)
            if any(files for _, _, files, _ in os.fwalk(name, dir_fd=folder)):  # then its empty folders stay too
                raise IsADirectoryError
            for _, names, _, below in os.fwalk(name, topdown=False, dir_fd=folder):
                for each in names:
                    os.rmdir(each, dir_fd=below)
            os.rmdir(name, dir_fd=folder)
        self._move_in(stage, path, path)

    def _move_in(self, stage: "Tree", staged: str, path: str) -> None:
        (source, old_name), (folder, name) = stage.parent(staged), self.parent(path, create=True)
        os.rename(old_name, name, src_dir_fd=source, dst_dir_fd=folder)

    def _prune(self, path: str) -> None:
        """As in git, a folder goes with its last file."""
        with suppress(OSError):
            while path:
                folder, name = self.parent(path)
                os.rmdir(name, dir_fd=folder)
                path = path.rpartition("/")[0]

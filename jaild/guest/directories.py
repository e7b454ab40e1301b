"""The paths of a workspace's directories by inode number, which is all that a change event says of them."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from jaild.guest import caches

_BUDGET = 32 << 20
_ENTRY_BYTES = 150


class TooMuch(Exception):
    """The work would pass its deadline, or the map its budget."""


class Directories:
    """Made by one walk, when it is first needed, and then kept whole by events.

    A number that it lacks is therefore a directory that is deleted or left out, and never costs another walk. A path
    is relative and ends with a slash; the workspace's own is empty.
    """

    def __init__(self, home: str) -> None:
        self._home, self._root = home, os.stat(home).st_ino
        self._paths: dict[int, str] = {}
        self._unreadable: set[int] = set()
        self._size = 0

    def forget(self) -> None:
        self._paths, self._unreadable, self._size = {}, set(), 0

    def find(self, inode: int, deadline: float) -> str | None:
        if inode == self._root:
            return ""
        if not self._paths:
            self._walk("", deadline)
        return self._paths.get(inode)

    def created(self, path: str) -> None:
        """Whatever is made inside it has an event of its own."""
        if self._paths:
            self._add(path)

    def moved(self, path: str, deadline: float) -> None:
        if self._paths:
            self._walk(path, deadline)

    def mode_changed(self, inode: int, deadline: float) -> None:
        if inode in self._unreadable:
            self._unreadable.remove(inode)
            self._walk(self._paths[inode], deadline)

    def files_below(self, top: str, deadline: float) -> Iterator[str]:
        pending = [top]
        while pending:
            directory = pending.pop()
            with suppress(OSError):
                for entry in self._entries(directory, deadline):
                    if not entry.is_dir(follow_symlinks=False):
                        yield directory + entry.name
                    elif not caches.is_cache(entry.path):
                        pending.append(f"{directory}{entry.name}/")

    def _walk(self, top: str, deadline: float) -> None:
        pending = [top]
        while pending:
            directory = pending.pop()
            info = self._add(directory)
            if info is None or info.st_nlink == 2:  # on ext4, two links mean no subdirectories
                continue
            if info.st_mode & 0o500 != 0o500:
                self._unreadable.add(info.st_ino)
            with suppress(OSError):
                for entry in self._entries(directory, deadline):
                    if entry.is_dir(follow_symlinks=False) and not caches.is_named_as_one(directory + entry.name):
                        pending.append(f"{directory}{entry.name}/")

    def _add(self, path: str) -> os.stat_result | None:
        try:
            info = os.lstat(f"{self._home}/{path}".removesuffix("/"))
        except OSError:
            return None
        if not stat.S_ISDIR(info.st_mode):
            return None
        replaced = self._paths.get(info.st_ino)
        self._size += len(path) + (_ENTRY_BYTES if replaced is None else -len(replaced))
        if self._size > _BUDGET:
            raise TooMuch
        self._paths[info.st_ino] = path
        return info

    def _entries(self, directory: str, deadline: float) -> Iterator[os.DirEntry[str]]:
        with os.scandir(f"{self._home}/{directory}") as entries:
            for entry in entries:
                if time.monotonic() > deadline:
                    raise TooMuch
                yield entry

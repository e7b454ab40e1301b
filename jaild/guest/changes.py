"""Finds the files that a call changed, from fanotify's events, at a cost that follows the changes alone."""

import os
import select
import stat
import struct
import time
from collections import OrderedDict
from collections.abc import Iterator
from typing import Literal

from jaild.guest import caches
from jaild.guest.directories import Directories, TooMuch
from jaild.guest.paths import printable
from jaild.linux import syscalls as linux
from jaild.protocol.files import Changes, ListChanges

MAX_PATHS = 200
_MAX_TEXT = 32 << 10
_LOG_ENTRIES = 10_000
_QUEUE_EVENTS = 16384  # the kernel's default; a drain that has read this many has all that preceded it
_READ_SIZE = 64 << 10
_REST_MS = 20  # between drains, so that the kernel merges a busy writer's events
_WORK_SECONDS = 2
_TICK_NS = 10_000_000  # a file's ctime comes from a clock that may lag by this much

_EVENT = struct.Struct("=I4xQ4xi")  # fanotify_event_metadata: event_len, mask, pid
_HANDLE = struct.Struct("=36xI4xI")  # then fanotify_event_info_fid: handle_bytes, and ext4's inode number
_HANDLE_START = 44

# "closed" is all that a write through mmap leaves, but so does opening a file for writing and writing nothing.
_Kind = Literal["written", "closed", "moved"]


class Tracker:
    def __init__(self, home: str, fanotify: int) -> None:
        self._home, self._fanotify = home, fanotify
        self._directories = Directories(home)
        self._log: OrderedDict[tuple[str, _Kind], int] = OrderedDict()  # when each was last drained, oldest first
        self._whole_since = time.monotonic_ns()  # the log may lack changes from before this
        self._overflowed = 0  # a scan then misses the files of a renamed directory

    def follow_until_readable(self, fd: int) -> None:
        while fd not in select.select([fd, self._fanotify], [], [])[0]:
            if select.select([fd], [], [], _REST_MS / 1000)[0]:
                return
            self._drain()

    def changes(self, request: ListChanges) -> Changes:
        self._drain()
        found: set[str] = set()
        cached: dict[str, bool] = {}
        complete = self._overflowed < request.monotonic_ns
        try:
            for path, since in self._candidates(request):
                try:
                    if path not in found and not self._in_a_cache(path, cached) and self._changed_since(path, since):
                        found.add(path)
                except OSError:  # it lies in a closed directory, or too deep
                    complete = False
                if len(found) > _LOG_ENTRIES:
                    raise TooMuch
        except TooMuch:
            complete = False
        shown, room = [], _MAX_TEXT
        for path in sorted(found, key=lambda path: (path.count("/"), path))[:MAX_PATHS]:
            if (room := room - len(path)) >= 0:
                shown.append(printable(path))
        return Changes(sorted(shown), complete and len(shown) == len(found))

    def _candidates(self, request: ListChanges) -> Iterator[tuple[str, int]]:
        """Paths, each with the ctime that would show that the call changed it."""
        began, deadline = request.realtime_ns, time.monotonic() + _WORK_SECONDS
        for (path, kind), drained in reversed(self._log.items()):
            if drained < request.monotonic_ns:
                break
            if kind != "moved":
                yield path, began - _TICK_NS if kind == "written" else began
            elif (info := self._stat(path)) and stat.S_ISDIR(info.st_mode) and info.st_ctime_ns >= began - _TICK_NS:
                yield from ((below, 0) for below in self._directories.files_below(f"{path}/", deadline))
        if self._whole_since >= request.monotonic_ns:
            yield from ((path, began - _TICK_NS) for path in self._directories.files_below("", deadline))

    def _in_a_cache(self, path: str, known: dict[str, bool]) -> bool:
        """Asked only now, as the file that marks a virtual environment may be written after the others."""
        folder = ""
        for name in path.split("/")[:-1]:
            if (folder := f"{folder}/{name}") not in known:
                known[folder] = caches.is_cache(self._home + folder)
            if known[folder]:
                return True
        return False

    def _changed_since(self, path: str, ctime: int) -> bool:
        try:
            info = os.lstat(f"{self._home}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            return False
        return (stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)) and info.st_ctime_ns >= ctime

    def _stat(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(f"{self._home}/{path}")
        except OSError:
            return None

    def _drain(self) -> None:
        deadline, lost = time.monotonic() + _WORK_SECONDS, False
        for mask, by_worker, inode, name in self._events():
            lost = lost or bool(mask & linux.FAN_Q_OVERFLOW)
            if not lost:
                try:
                    self._record(mask, by_worker, inode, name, deadline)
                except TooMuch:
                    lost = True
        if lost:
            self._directories.forget()
            self._whole_since = self._overflowed = time.monotonic_ns()

    def _events(self) -> Iterator[tuple[int, bool, int, str]]:
        count = 0
        while count <= _QUEUE_EVENTS:
            try:
                data = os.read(self._fanotify, _READ_SIZE)
            except BlockingIOError:
                return
            position = 0
            while position < len(data):
                length, mask, pid = _EVENT.unpack_from(data, position)
                inode, name = 0, b""
                if length >= _HANDLE.size:
                    handle_bytes, inode = _HANDLE.unpack_from(data, position)
                    name = data[position + _HANDLE_START + handle_bytes : position + length].partition(b"\0")[0]
                yield mask, pid != 0, inode, os.fsdecode(name)  # a process in any other jail has no pid here
                position, count = position + length, count + 1

    def _record(self, mask: int, by_worker: bool, inode: int, name: str, deadline: float) -> None:
        is_directory = mask & linux.FAN_ONDIR
        if (by_worker and not is_directory) or not name:
            return
        if name == ".":
            self._directories.mode_changed(inode, deadline)
            return
        parent = self._directories.find(inode, deadline)
        if parent is None:
            return
        path = parent + name
        if is_directory and caches.is_named_as_one(path):
            return
        if not is_directory:
            self._remember(path, "closed" if mask == linux.FAN_CLOSE_WRITE else "written")
        elif mask & linux.FAN_MOVED_TO:
            self._directories.moved(f"{path}/", deadline)
            self._remember(path, "moved")
        else:
            self._directories.created(f"{path}/")

    def _remember(self, path: str, kind: _Kind) -> None:
        self._log[path, kind] = time.monotonic_ns()
        self._log.move_to_end((path, kind))
        if len(self._log) > _LOG_ENTRIES:
            (_, dropped), drained = self._log.popitem(last=False)
            self._whole_since = max(self._whole_since, drained)
            if dropped == "moved":
                self._overflowed = max(self._overflowed, drained)

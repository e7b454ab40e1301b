"""Reports changes in folders, with inotify."""

import ctypes
import errno
import math
import os
import stat
import struct
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from jaild.errors import JaildError, quote
from jaild.guest.paths import printable

from . import loop, messages
from .changing import DRAFT
from .entries import below, describe
from .loop import Wait
from .messages import Change, Done, Event
from .paths import absolute, explained
from .peer import Peer

MAX_WATCHERS = 32
MAX_CHANGES = 16384  # that wait in one watcher

_MODIFY, _ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE, _DELETE_SELF = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200, 0x400
_OVERFLOW, _IGNORED, _ONLY_FOLDERS, _NOT_UNLINKED, _IS_FOLDER = 0x4000, 0x8000, 0x100_0000, 0x400_0000, 0x4000_0000
_EVENTS: dict[int, Event] = {
    _MODIFY: "write",
    _ATTRIB: "chmod",
    _MOVED_FROM: "rename",
    _MOVED_TO: "create",
    _CREATE: "create",
    _DELETE: "remove",
    _DELETE_SELF: "remove",
}
_HEAD = struct.Struct("iIII")  # struct inotify_event: the watch, the mask, a cookie and the name's length
_libc = ctypes.CDLL(None, use_errno=True)


class Watcher:
    def __init__(self, root: str, recursive: bool, entries: bool) -> None:
        self._root, self._recursive, self._entries = root, recursive, entries
        self._folders: dict[int, str] = {}
        self._draft: tuple[int, bool] = (0, False)  # the last to be renamed: its cookie, and whether its file is new
        self.changes: deque[Change] = deque()
        self.failure: JaildError | None = None
        self._closed = False
        self._fd: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._fd < 0 and ctypes.get_errno() == errno.ENOSYS:
            raise JaildError("not_allowed", "This sandbox's policy has no inotify. List the directory instead.")
        if self._fd < 0:
            raise JaildError("busy", "The sandbox has used up its inotify instances. Stop a watcher, then retry.")

    def begin(self) -> None:
        self._add(self._root)
        for _ in self._add_below(self._root):
            pass

    async def follow(self) -> None:
        while not self._closed and not self.failure:
            await Wait(read=[self._fd], until=lambda: self._closed)
            self.collect()

    def collect(self) -> bool:
        """Returns whether there may be more."""
        if self._closed or self.failure:
            return False
        try:
            data, offset = os.read(self._fd, messages.PIECE), 0
            while offset < len(data):
                watch, mask, cookie, length = _HEAD.unpack_from(data, offset)
                offset += _HEAD.size + length
                self._notice(watch, mask, cookie, os.fsdecode(data[offset - length : offset].rstrip(b"\0")))
        except BlockingIOError:
            return False
        except JaildError as error:
            self.failure = error
        return True

    def close(self) -> None:
        self._closed = True
        os.close(self._fd)

    def _notice(self, watch: int, mask: int, cookie: int, name: str) -> None:
        if mask & _OVERFLOW:
            raise _missed()
        if mask & _IGNORED:
            self._folders.pop(watch, None)
        folder, event = self._folders.get(watch), _EVENTS.get(mask & ~_IS_FOLDER)
        if folder is None or event is None or (not name and folder != self._root):  # its parent tells of that
            return
        path = os.path.join(folder, name) if name else folder
        if draft := DRAFT.fullmatch(name):
            if mask & _MOVED_FROM:
                self._draft = cookie, draft[1] == "new"
        elif mask == _MOVED_TO and cookie == self._draft[0]:  # an upload looks like a write in place
            if self._draft[1]:
                self._report(path, "create")
            self._report(path, "write")
        else:
            self._report(path, event)
            if mask & _IS_FOLDER and self._recursive:
                self._follow_folder(path, mask)

    def _follow_folder(self, path: str, mask: int) -> None:
        if mask & _MOVED_FROM:
            for watch in [watch for watch, folder in self._folders.items() if f"{folder}/".startswith(f"{path}/")]:
                _libc.inotify_rm_watch(self._fd, watch)
                del self._folders[watch]
        elif mask & (_CREATE | _MOVED_TO):
            with suppress(OSError):
                self._add(path)
                for found, info in self._add_below(path):
                    if mask & _CREATE and not DRAFT.fullmatch(os.path.basename(found)):  # it came before the watch
                        self._report(found, "create")
                        if stat.S_ISREG(info.st_mode) and info.st_size:
                            self._report(found, "write")

    def _add_below(self, folder: str) -> Iterator[tuple[str, os.stat_result]]:
        for path in below(folder, math.inf) if self._recursive else ():
            with suppress(OSError):
                if stat.S_ISDIR((info := os.lstat(path)).st_mode):
                    self._add(path)
                yield path, info

    def _add(self, folder: str) -> None:
        watch = _libc.inotify_add_watch(self._fd, os.fsencode(folder), sum(_EVENTS) | _ONLY_FOLDERS | _NOT_UNLINKED)
        if watch >= 0:
            self._folders[watch] = folder
        elif (number := ctypes.get_errno()) == errno.ENOSPC:
            raise JaildError("too_large", "There are more directories than inotify can watch. Watch a smaller tree.")
        else:
            raise OSError(number, os.strerror(number))

    def _report(self, path: str, event: Event) -> None:
        if len(self.changes) >= MAX_CHANGES:
            raise _missed()
        entry = None
        if self._entries and event not in ("remove", "rename"):
            with suppress(OSError):
                entry = describe(path)
        change = Change(printable(path.removeprefix(self._root).lstrip("/") or "."), event, entry)
        if (
            event == "write"
            and self.changes
            and (self.changes[-1].name, self.changes[-1].event) == (change.name, event)
        ):
            self.changes.pop()
        self.changes.append(change)


def _missed() -> JaildError:
    cure = "Start a new one, and list the directory to catch up."
    return JaildError("sandbox_error", f"Over {MAX_CHANGES} changes were waiting, so this watcher missed some. {cure}")


class Watchers:
    def __init__(self, home: str) -> None:
        self._home = home
        self._all: dict[str, Watcher] = {}

    async def answer(self, request: messages.WatchRequest, peer: Peer) -> messages.Message:
        if isinstance(request, messages.Watch):
            return await self._watch(request, peer)
        if (watcher := self._all.get(request.watcher)) is None:
            raise JaildError("not_found", f"There is no watcher {quote(request.watcher)}. Start a new one.")
        if isinstance(request, messages.Unwatch):
            self._all.pop(request.watcher).close()
            return Done()
        for _ in range(16):  # what has happened until now, but no endless flood
            if not watcher.collect():
                break
        await _hand_over(watcher, peer)
        return Done()

    async def _watch(self, request: messages.Watch, peer: Peer) -> messages.Watching:
        if len(self._all) >= MAX_WATCHERS:
            raise JaildError("busy", f"A sandbox has at most {MAX_WATCHERS} watchers. Stop one, then retry.")
        name, path, kept = os.urandom(8).hex(), absolute(self._home, request.path), False
        watcher = self._all[name] = Watcher(path, request.recursive, request.entries)
        try:
            with explained(path):
                await loop.aside(watcher.begin)
            loop.start(watcher.follow())
            if kept := request.kept:
                return messages.Watching(name)
            peer.post(messages.Watching(""))
            while True:
                await peer.attend(lambda: watcher.changes or watcher.failure)
                await _hand_over(watcher, peer)
        finally:
            if not kept:
                self._all.pop(name).close()


async def _hand_over(watcher: Watcher, peer: Peer) -> None:
    """A failure is told once all that came before it has been."""
    if watcher.failure and not watcher.changes:
        raise JaildError(watcher.failure.code, watcher.failure.message)
    changes, watcher.changes = watcher.changes, deque()
    for change in changes:
        await peer.send(change)

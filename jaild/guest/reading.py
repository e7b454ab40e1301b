"""Reads a page of a file, by bytes or by lines."""

import os
import stat
import time
from typing import NamedTuple

from jaild.errors import JaildError, quote
from jaild.guest.paths import Location
from jaild.protocol.files import FileData, ReadFile

_STEP = 1 << 20
_SCAN_SECONDS = 10
_LOOK_AHEAD = 64 << 20  # for a long line's end; past that, another line is taken to follow
_REMEMBERED = 32
_SAMPLE = 256


class _Bookmark(NamedTuple):
    """Where a reader stopped, and what it had just read."""

    info: os.stat_result
    end: int
    sample: bytes

    def fits(self, fd: int, now: os.stat_result) -> bool:
        """A file that was only added to still does."""
        grown = now.st_size > self.info.st_size
        untouched = (now.st_size, now.st_mtime_ns) == (self.info.st_size, self.info.st_mtime_ns)
        same_end = os.pread(fd, len(self.sample), self.end - len(self.sample)) == self.sample
        return now.st_ino == self.info.st_ino and (grown or untouched) and same_end


class Reader:
    def __init__(self, home: str) -> None:
        self._home = home
        self._bookmarks: dict[str, _Bookmark] = {}

    def read(self, request: ReadFile) -> FileData:
        if request.line and request.offset:
            raise JaildError("invalid_argument", "line and offset both say where to start. Give only one of them.")
        location = Location(self._home, request.path, reading=True)
        with location.open_regular(os.O_RDONLY) as fd:
            info = os.fstat(fd)
            page = FileData(b"", info.st_size, stat.S_IMODE(info.st_mode), request.offset)
            if request.line or request.lines:
                _read_lines(fd, request, page)
            else:
                page.data = os.pread(fd, request.length, request.offset)
            bookmark = self._bookmarks.pop(location.absolute, None) if request.length else None
            if bookmark and page.offset and not bookmark.fits(fd, info):
                page.notes.append(
                    "The file has changed since its last page was read, so the pages may not fit together. "
                    "Read again what you still need of the earlier ones."
                )
        if page.data and (end := page.offset + len(page.data)) < page.size:
            self._bookmarks[location.absolute] = _Bookmark(info, end, page.data[-_SAMPLE:])
            if len(self._bookmarks) > _REMEMBERED:
                del self._bookmarks[next(iter(self._bookmarks))]
        return page


def _read_lines(fd: int, request: ReadFile, page: FileData) -> None:
    if request.line:
        page.offset, passed = _scan(fd, request.path, 0, page.size, request.line - 1)
    else:
        passed = _scan(fd, request.path, 0, min(request.offset, page.size), page.size)[1]
    if page.offset >= page.size:
        if page.offset:
            total = passed + (page.size > 0 and os.pread(fd, 1, page.size - 1) != b"\n")
            page.notes.append(f"The file ends with line {total}. Read from an earlier one.")
        return
    data = os.pread(fd, min(request.length, page.size - page.offset), page.offset)
    if request.lines and data.count(b"\n") >= request.lines:
        data = data[: _after_line(data, request.lines)]
    elif page.offset + len(data) < page.size:
        data = data[: data.rfind(b"\n") + 1] or data
    page.data, page.line, end = data, passed + 1, page.offset + len(data)
    if not data.endswith(b"\n"):  # the last line, or one that is longer than a page
        end = _scan(fd, request.path, end, min(end + _LOOK_AHEAD, page.size), 1)[0]
    if end < page.size:
        page.next_line = page.line + max(data.count(b"\n"), 1)


def _scan(fd: int, path: str, position: int, end: int, lines: int) -> tuple[int, int]:
    """Moves over `lines` line ends, or up to `end`. Returns the new position and how many it passed."""
    passed, deadline = 0, time.monotonic() + _SCAN_SECONDS
    while passed < lines and (data := os.pread(fd, min(_STEP, end - position), position)):
        if time.monotonic() > deadline:
            cure = "Read it by offset alone, or use sed with run_shell_command."
            raise JaildError("too_large", f"Counting the lines of {quote(path)} takes too long. {cure}")
        if passed + (count := data.count(b"\n")) >= lines:
            return position + _after_line(data, lines - passed), lines
        position, passed = position + len(data), passed + count
    return position, passed


def _after_line(data: bytes, number: int) -> int:
    position = 0
    for _ in range(number):
        position = data.index(b"\n", position) + 1
    return position

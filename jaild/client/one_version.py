"""Reads one version of an open file, while programs may be writing to it.

Replacing the file does not touch what is open, and adding to it does not touch what was there. Any other change is
refused before the last piece is handed over, so a reader never takes a mixture for the whole.
"""

import time
import zlib
from collections.abc import AsyncGenerator
from typing import Protocol, Self

from jaild.client.loops import Loop
from jaild.errors import JaildError, quote
from jaild.protocol.files import MAX_READ, MAX_SUM, Piece, Stamp

_QUIET_SECONDS = 0.2  # a writer that has paused for this long is taken to be done
_POLL_SECONDS = 0.02
_GROWTH_SECONDS = 1  # a file that only grows for this long is taken to be a log
_PATIENCE_SECONDS = 2


class Rewritten(JaildError):
    def __init__(self, path: str) -> None:
        cure = "Try again when it is done, or have it write another file and rename that."
        super().__init__("conflict", f"A program changed {quote(path)} in place while it was being read. {cure}")


class OpenFile(Protocol):
    async def read(self, offset: int, length: int) -> Piece: ...

    async def sum(self, offset: int, length: int, crc: int) -> int: ...


class OneVersion:
    def __init__(self, file: OpenFile, path: str, stamp: Stamp, loop: Loop) -> None:
        self._file, self._path, self.stamp, self._loop = file, path, stamp, loop
        self.grew = False  # past `stamp.size`, where the pieces end

    @classmethod
    async def of(cls, file: OpenFile, path: str, stamp: Stamp, loop: Loop) -> Self:
        """Waits a moment for a file that is being written."""
        return cls(file, path, await _settled(file, path, stamp, loop), loop)

    async def pieces(self, start: int = 0, end: int | None = None) -> AsyncGenerator[bytes, None]:
        end = self.stamp.size if end is None else end
        crc = 0
        for offset in range(start, end, MAX_READ):
            length = min(MAX_READ, end - offset)
            piece = await self._file.read(offset, length)
            if len(piece.data) != length or piece.stamp.size < self.stamp.size:
                raise Rewritten(self._path)
            crc = zlib.crc32(piece.data, crc)
            if offset + length == end:
                await self._verify(start, end, crc, piece.stamp)
            yield piece.data

    async def _verify(self, start: int, end: int, crc: int, now: Stamp) -> None:
        """Times prove nothing: a write through mmap leaves them alone, and `touch` changes them."""
        if now.modified != self.stamp.modified and now.size == self.stamp.size:
            now = await _settled(self._file, self._path, now, self._loop)
        again = 0
        for offset in range(start, end, MAX_SUM):
            again = await self._file.sum(offset, min(MAX_SUM, end - offset), again)
        if again != crc:
            raise Rewritten(self._path)
        self.grew = now.size > self.stamp.size


async def _settled(file: OpenFile, path: str, stamp: Stamp, loop: Loop) -> Stamp:
    began, first, before, setbacks = time.monotonic(), stamp, None, 0
    # A file that was emptied just now may show the time at which that began, so an empty one gets a second look.
    while abs(time.time_ns() - stamp.modified) < _QUIET_SECONDS * 1e9 or (not stamp.size and stamp != before):
        waited = time.monotonic() - began
        if waited > _GROWTH_SECONDS and stamp.size > first.size and setbacks < 2:
            break
        if waited > _PATIENCE_SECONDS:
            raise Rewritten(path)
        await loop.sleep(_POLL_SECONDS)
        before, stamp = stamp, (await file.read(0, 0)).stamp
        if stamp.size < before.size:
            setbacks += 2
        elif stamp.size == before.size and stamp.modified != before.modified:
            setbacks += 1  # once may be an append, caught between its new time and its new size
    return stamp

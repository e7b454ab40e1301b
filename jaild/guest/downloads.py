"""Keeps files open while they are downloaded, so that replacing or deleting one does not disturb its download."""

import binascii
import os

from jaild.errors import JaildError
from jaild.guest.paths import Location
from jaild.protocol.files import Piece, ReadHeld, Stamp, SumHeld

MAX_DOWNLOADS = 128
_STEP = 1 << 20


class Downloads:
    def __init__(self, home: str) -> None:
        self._home = home
        self._open: dict[str, int] = {}

    def begin(self, name: str, path: str) -> Stamp:
        self.release(name)
        if len(self._open) >= MAX_DOWNLOADS:
            raise JaildError("busy", f"This workspace has {MAX_DOWNLOADS} downloads open. Retry when one has ended.")
        with Location(self._home, path, reading=True).open_regular(os.O_RDONLY) as fd:
            self._open[name] = os.dup(fd)
            return Stamp.between_writes(fd)

    def read(self, request: ReadHeld) -> Piece:
        fd = self._descriptor(request.name)
        return Piece(os.pread(fd, request.length, request.offset), Stamp.between_writes(fd))

    def sum(self, request: SumHeld) -> int:
        fd, crc, end = self._descriptor(request.name), request.crc, request.offset + request.length
        for position in range(request.offset, end, _STEP):
            crc = binascii.crc32(os.pread(fd, min(_STEP, end - position), position), crc)
        return crc

    def release(self, name: str) -> None:
        if name in self._open:
            os.close(self._open.pop(name))

    def _descriptor(self, name: str) -> int:
        if name not in self._open:
            raise JaildError("conflict", "The session ended during the download. Download the file again.")
        return self._open[name]

"""An image as a backup holds it: records of an offset (8 bytes), a length (4 bytes), both big-endian, and the data.

A sandbox's terms come before them, as JSON. The catalog has to fit one frame, so they cannot be there.
"""

import errno
import hashlib
import os
import struct
from collections.abc import Awaitable, Callable

from jaild.protocol.results import PackedImage
from jaild.supervisor.base.tasks import in_thread
from jaild.supervisor.storage import sparse
from jaild.supervisor.storage.images import Image

_STEP = 1 << 20
_GRAIN = 64 << 10  # a run of zeros this long becomes a hole
_ZEROS = bytes(_GRAIN)
_RECORD = struct.Struct(">QI")


async def pack(image: Image, send: Callable[[bytes], Awaitable[None]], preface: bytes = b"") -> PackedImage:
    digest, length = hashlib.sha256(preface), len(preface)
    await send(preface)

    def read() -> bytes:
        batch = bytearray()
        while len(batch) < _STEP and (extent := next(extents, None)):
            start, size = extent
            data = os.pread(file.fileno(), size, start)
            for at in range(0, size, _GRAIN):
                if not _ZEROS.startswith(grain := data[at : at + _GRAIN]):
                    batch += _RECORD.pack(start + at, len(grain)) + grain
        digest.update(batch)
        return bytes(batch)

    with open(image.path, "rb") as file:
        extents = sparse.extents(file.fileno(), _STEP)
        while data := await in_thread(read):
            length += len(data)
            await send(data)
        size = os.fstat(file.fileno()).st_size
    return PackedImage(size=size, length=length, sha256=digest.hexdigest(), suspect=image.suspect, preface=len(preface))


async def take(receive: Callable[[int], Awaitable[bytes]], length: int) -> bytes:
    """The stream's next `length` bytes, or fewer if it ends."""
    taken = bytearray()
    while len(taken) < length and (data := await receive(length - len(taken))):
        taken += data
    return bytes(taken)


async def unpack(packed: PackedImage, receive: Callable[[int], Awaitable[bytes]], draft: Image) -> bytes | None:
    """Returns the preface, or None unless exactly what `pack` made arrives."""
    preface = await take(receive, packed.preface)
    digest, left, buffer = hashlib.sha256(preface), packed.length - len(preface), bytearray()

    def write(data: bytes) -> bool:
        digest.update(data)
        buffer.extend(data)
        while len(buffer) >= _RECORD.size:
            offset, length = _RECORD.unpack_from(buffer)
            if length > _GRAIN or offset + length > packed.size:
                return False
            if len(buffer) < (end := _RECORD.size + length):
                break
            if os.pwrite(file.fileno(), buffer[_RECORD.size : end], offset) < length:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            del buffer[:end]
        return True

    draft.suspect = packed.suspect
    with open(os.open(draft.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.truncate(packed.size)
        while left > 0 and (data := await receive(left)) and await in_thread(write, data):
            left -= len(data)
    return preface if not left and digest.hexdigest() == packed.sha256 else None

"""Answers the requests about files."""

import math
import os
from contextlib import suppress

from jaild.errors import JaildError, quote
from jaild.guest.files import write_all
from jaild.protocol.orders import CODE_DIRECTORY

from . import changing, messages
from .entries import below, describe
from .loop import aside
from .messages import PIECE, Done, Entry
from .paths import absolute, explained
from .peer import Peer

_IN_MEMORY = ("/tmp", "/dev/shm", CODE_DIRECTORY)


class Files:
    def __init__(self, home: str) -> None:
        self._home = home

    async def answer(self, request: messages.FileRequest, peer: Peer) -> messages.Message:
        path = absolute(self._home, request.destination if isinstance(request, messages.Move) else request.path)
        with explained(path):
            match request:
                case messages.Stat():
                    with suppress(NotADirectoryError):
                        return describe(path)
                    raise JaildError("not_found", f"{quote(path)} does not exist, since it leads through a file.")
                case messages.MakeFolder():
                    if not await aside(lambda: changing.make_folders(path)):
                        raise JaildError("conflict", f"The directory {quote(path)} exists already, and can be used.")
                    return describe(path)
                case messages.Move():
                    with explained(source := absolute(self._home, request.source)):
                        os.lstat(source)
                    await aside(lambda: changing.move(source, path))
                    return describe(path)
                case messages.Write():
                    return await _write(path, request.metadata, peer)
                case messages.Remove():
                    await aside(lambda: changing.remove(path))
                case messages.ListFolder():
                    for each in below(path, request.depth):
                        with suppress(FileNotFoundError, ProcessLookupError):  # it has gone since
                            await peer.send(describe(each))
                case messages.Read():
                    await _read(path, slice(request.start, request.stop), peer)
        return Done()


async def _read(path: str, part: slice, peer: Peer) -> None:
    """As much as the file held when it was opened."""
    changing.require_regular(path, os.stat(path))
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        size, piece = changing.require_regular(path, os.fstat(fd)).st_size, os.read(fd, PIECE)
        left = size or (math.inf if piece else 0)
        peer.post(messages.Opened(size if size == left else None))
        if size and (wanted := range(size)[part]) != range(size):
            os.lseek(fd, wanted.start, os.SEEK_SET)
            left, piece = len(wanted), os.read(fd, PIECE)
        while piece and left:
            piece = piece[: int(min(left, PIECE))]
            left -= len(piece)
            await peer.send(messages.Data(piece))
            piece = os.read(fd, PIECE)
        if size and left:
            raise JaildError("conflict", f"{quote(path)} was cut short while it was read. Read it again.")
    finally:
        os.close(fd)


async def _write(path: str, metadata: dict[str, str], peer: Peer) -> Entry:
    draft = await aside(lambda: changing.Draft(path))
    try:
        draft.label(metadata)
        room = _room_in_memory(os.fstat(draft.fd).st_dev)
        async for piece in peer.pieces():
            if (room := room - len(piece)) < 0:
                cause = "files there take the sandbox's memory, and too little would be left"
                raise JaildError("workspace_full", f"{quote(path)} was not written: {cause}. Use the home directory.")
            write_all(draft.fd, piece)
        await aside(draft.commit)
    finally:
        draft.close()
    return describe(path)


def _room_in_memory(device: int) -> float:
    """At the memory limit, the kernel would kill the sandbox's programs to make room for an upload."""
    if device not in (os.stat(folder).st_dev for folder in _IN_MEMORY):
        return math.inf
    with open("/proc/meminfo", "rb") as sizes:
        limit = int(sizes.readline().split()[1]) << 10
    return limit * 3 // 4 - sum((each.f_blocks - each.f_bfree) * each.f_frsize for each in map(os.statvfs, _IN_MEMORY))

"""A job's output: a ring in a nameless file, which drops the oldest bytes once it is full."""

import os
import tempfile
from contextlib import suppress

import trio

from jaild.supervisor.base.tasks import Signal, in_thread
from jaild.supervisor.storage.outputs import OutputStore

_SMALLEST = 256 << 10  # a ring gets this much even from a full store
_BYTES_PER_SECOND = 32 << 20  # a flooding job waits; the supervisor's other users do not


class JobLog:
    def __init__(self, store: OutputStore, workspace: int, capacity: int, changed: Signal) -> None:
        self._store, self._workspace, self._capacity, self._changed = store, workspace, capacity, changed
        self._file = tempfile.TemporaryFile(dir=store.directory(workspace), buffering=0)  # noqa: SIM115
        self._lock = trio.Lock()
        self._pending = bytearray()
        self._reserved = 0
        self.end = 0

    @property
    def first(self) -> int:
        return max(0, self.end - self._capacity)

    def write(self, stream: int, data: bytes) -> bool:
        self._pending += data
        return True

    async def flush(self) -> None:
        if not self._pending:
            return
        async with self._lock:
            await self._grow(self.end + len(self._pending))
            data, self._pending = bytes(self._pending), bytearray()
            kept = data[-self._capacity :]
            with suppress(OSError):  # the host's disk is full: those bytes read back as NULs
                await in_thread(self._put, self.end + len(data) - len(kept), kept)
            self.end += len(data)
        self._changed.fire()
        await trio.sleep(max(0.002, len(data) / _BYTES_PER_SECOND))

    async def read(self, offset: int, length: int) -> tuple[int, bytes]:
        async with self._lock:
            offset = max(offset, self.first)
            length = min(length, self.end - offset)
            return offset, await in_thread(self._get, offset, length) if length > 0 else b""

    async def close(self) -> None:
        async with self._lock:
            self._store.release(self._workspace, self._reserved, log=True)
            self._reserved, self._capacity = 0, 0
            await in_thread(self._file.close)

    async def _grow(self, size: int) -> None:
        wanted = min(size, self._capacity) - self._reserved - _SMALLEST
        if wanted <= 0:
            return
        if await self._store.reserve(self._workspace, wanted, log=True):
            self._reserved += wanted
        else:  # it has not wrapped yet, so it can stay at the size that it has
            self._capacity = self._reserved + _SMALLEST

    def _put(self, offset: int, data: bytes) -> None:
        position = offset % self._capacity
        os.pwrite(self._file.fileno(), data[: self._capacity - position], position)
        os.pwrite(self._file.fileno(), data[self._capacity - position :], 0)

    def _get(self, offset: int, length: int) -> bytes:
        position = offset % self._capacity
        before = min(length, self._capacity - position)
        fd = self._file.fileno()
        return os.pread(fd, before, position).ljust(before, b"\0") + os.pread(fd, length - before, 0)

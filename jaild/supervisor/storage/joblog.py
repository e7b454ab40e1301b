"""A job's folder in the store: its record, and its output in segments that are named by their offsets."""

import math
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import trio

from jaild.protocol.results import JobInfo
from jaild.supervisor.base.tasks import in_thread
from jaild.supervisor.storage import outputs
from jaild.supervisor.storage.outputs import KEEP_SECONDS, LEAST_CHARGE, SMALL, Entry, OutputStore

CONTEXT = "context-"  # begins the name of a folder that holds only a context's record
_CONTEXT_KEEP_SECONDS = 24 * 3600
_SEGMENT = SMALL // 2
_RUNNING, _ENDED = "running", "ended"  # the record's two names
_UNRECORDED = "the job passed its output limit, or the host was short of room"


class JobLog(Entry):
    """Holds the output from `first` to `end`. The last `SMALL` bytes of a running job's are free, and never evicted."""

    def __init__(self, store: OutputStore, workspace: int, name: str) -> None:
        super().__init__(store, workspace, f"{store.state.jobs(workspace)}/{name}")
        self.first = self.end = 0
        self._base = 0  # where the oldest segment begins
        self._reading = trio.Lock()  # no segment is unlinked under a reader

    async def open(self, info: JobInfo) -> None:
        """This record is read only after a crash."""
        self._account()
        with suppress(OSError):  # `append` and `close` will tell
            await in_thread(self._write_record, info)

    async def append(self, data: bytes, limit: int) -> None:
        while data:
            filled = (self.end - self._base) % _SEGMENT
            piece, data = data[: _SEGMENT - filled], data[_SEGMENT - filled :]
            if not filled and self.end - self._base >= SMALL and not self.store.disk_can_take(self.workspace, _SEGMENT):
                await self._drop(self._base + _SEGMENT, outputs.DISK_FULL)
            try:
                await in_thread(self._write, self.end - filled, piece)
            except OSError as error:
                self.end += len(piece)
                await self._drop(self.end, outputs.write_failed(error))
                continue
            self.end += len(piece)
            await self._drop(self.end - limit, "the job passed its output limit")
            await self.store.make_room()

    async def close(self, info: JobInfo) -> None:
        """Raises OSError if the record could not be saved."""
        try:
            await in_thread(self._write_record, info)
            await in_thread(os.rename, f"{self.path}/{_RUNNING}", f"{self.path}/{_ENDED}")
        finally:
            self._keep(time.time())
            await self.store.make_room()

    async def record(self) -> JobInfo | None:
        """None until the log is closed. It says "running" if the supervisor died under the job."""
        try:
            info = msgspec.msgpack.decode(await in_thread(Path(self.path, _ENDED).read_bytes), type=JobInfo)
        except (OSError, msgspec.DecodeError):  # or it was evicted meanwhile, or never written whole
            return None
        if info.end > self.end:  # its last segments were never written
            self.first = self._base = self.end = info.end
            self.dropped = info.dropped if info.first == info.end else "the host went down before it was on disk"
        elif info.first >= self.first:
            self.first, self.dropped = info.first, info.dropped
        elif not self.dropped:  # an earlier supervisor dropped it after it wrote the record
            self.dropped = _UNRECORDED if info.status == "running" else self.store.full
        return msgspec.structs.replace(info, first=self.first, end=self.end, dropped=self.dropped)

    async def read(self, offset: int, length: int) -> tuple[int, bytes]:
        async with self._reading:
            offset = max(offset, self.first)
            stop, skipped = min(offset + length, self.end), (offset - self._base) % _SEGMENT
            return offset, await in_thread(self._read, offset - skipped, offset, stop) if offset < stop else b""

    async def shrink(self, cause: str) -> None:
        await (self._drop(self._base + _SEGMENT, cause) if self.end - self._base > SMALL else self.delete(cause))

    async def delete(self, cause: str) -> None:
        if self.store.remove(self):
            self.first, self._base, self.dropped = self.end, self.end, cause
            with trio.CancelScope(shield=True):
                async with self._reading:
                    await in_thread(shutil.rmtree, self.path, True)

    async def _drop(self, before: int, cause: str) -> None:
        if before > self.first:
            self.first, self.dropped = before, cause
        base = self._base  # only whole segments go, unless it all does
        self._base = self.end if before == self.end else max(base, before - (before - base) % _SEGMENT)
        self._account()
        if gone := range(base, self._base, _SEGMENT):
            with trio.CancelScope(shield=True):
                async with self._reading:
                    await in_thread(self._unlink, gone)

    def _account(self) -> None:
        size, closed = self.end - self._base, self.expires < math.inf
        self.store.charge(self, max(size, LEAST_CHARGE) if closed else max(size - SMALL, 0))

    def _keep(self, since: float) -> None:
        self.expires = since + (_CONTEXT_KEEP_SECONDS if self.name.startswith(CONTEXT) else KEEP_SECONDS)
        self._account()

    def _write_record(self, info: JobInfo) -> None:
        os.makedirs(self.path, exist_ok=True)
        Path(self.path, _RUNNING).write_bytes(msgspec.msgpack.encode(info))

    def _write(self, segment: int, data: bytes) -> None:
        if segment == self._base:  # `open` may have failed
            os.makedirs(self.path, exist_ok=True)
        with open(f"{self.path}/{segment}", "ab") as file:
            file.write(data)

    def _read(self, first_segment: int, start: int, stop: int) -> bytes:
        pieces = []
        for segment in range(first_segment, stop, _SEGMENT):
            with open(f"{self.path}/{segment}", "rb") as file:
                file.seek(skipped := max(start - segment, 0))
                pieces.append(file.read(min(stop - segment, _SEGMENT) - skipped))
        return b"".join(pieces)

    def _unlink(self, segments: range) -> None:
        for segment in segments:
            with suppress(OSError):  # it was never made, or the disk is failing
                os.unlink(f"{self.path}/{segment}")

    def take_over(self) -> None:
        """From an earlier supervisor."""
        with suppress(OSError):  # a job that a crash cut short ends now
            os.utime(f"{self.path}/{_RUNNING}")
            os.rename(f"{self.path}/{_RUNNING}", f"{self.path}/{_ENDED}")
        files = {file.name: file.stat() for file in os.scandir(self.path)}
        for segment in sorted(int(name) for name in files if name.isdigit()):
            if segment != self.end or (segment - self._base) % _SEGMENT:  # the host died before it wrote the last out
                self.first = self._base = segment
            self.end = segment + files[str(segment)].st_size
        self._keep(files[_ENDED].st_mtime if _ENDED in files else 0)


def take_over_logs(store: OutputStore) -> None:
    for folder in sorted(Path(store.state.jobs()).glob("[0-9]*/*"), key=os.path.getmtime):
        JobLog(store, int(folder.parent.name), folder.name).take_over()

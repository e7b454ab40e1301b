"""The store for saved output and job logs. Guests see their own part of it, read-only."""

import os
import shutil
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jaild.supervisor.base.tasks import in_thread
from jaild.supervisor.storage.disk import Disk
from jaild.supervisor.storage.state import State

KEEP_SECONDS = 3600
_LEAST_CHARGE = 64 << 10  # for one file, so that the store's size also bounds their number


@dataclass(frozen=True)
class _Saved:
    charge: int
    written: float


class OutputStore:
    def __init__(self, state: State, disk: Disk, capacity: int) -> None:
        self._state, self._disk, self._capacity = state, disk, capacity
        self._saved: dict[int, dict[str, _Saved]] = {}  # by workspace, and then oldest first
        self._used: Counter[int] = Counter()
        self._in_logs = 0
        found = [(path, path.stat()) for path in Path(state.output()).glob("[0-9]*/*")]
        for path, info in sorted(found, key=lambda pair: pair[1].st_mtime):
            self._used[int(path.parent.name)] += info.st_size
            self.keep(int(path.parent.name), str(path), info.st_size, info.st_mtime)

    @property
    def used(self) -> int:
        return self._used.total()

    def directory(self, workspace: int) -> str:
        return self._state.output(workspace)

    async def make_directory(self, workspace: int) -> str:
        if not os.path.isdir(path := self.directory(workspace)):
            await in_thread(os.makedirs, path, 0o777, True)
        return path

    async def reserve(self, workspace: int, size: int, *, log: bool = False) -> bool:
        """Makes room at the expense of whoever holds most, but never of someone who holds less than the asker.

        A log cannot be evicted, so logs get at most half of the store.
        """
        if log and self._in_logs + size > self._capacity // 2:
            return False
        while self.used + size > self._capacity:
            victim = max(self._saved, key=self._used.__getitem__, default=None)
            if victim is None or self._used[victim] < self._used[workspace]:
                return False
            await self._delete_oldest(victim)
        if self._disk.spare() < size:
            return False
        self._used[workspace] += size
        self._in_logs += size * log
        return True

    def release(self, workspace: int, size: int, *, log: bool = False) -> None:
        self._in_logs -= size * log
        self._used[workspace] -= size
        if not self._used[workspace]:
            del self._used[workspace]

    def keep(self, workspace: int, path: str, size: int, written: float | None = None) -> None:
        """A finished file, whose bytes are already reserved."""
        charge = max(size, _LEAST_CHARGE)
        self._used[workspace] += charge - size
        self._saved.setdefault(workspace, {})[path] = _Saved(charge, written or time.time())

    async def expire(self) -> None:
        oldest_kept = time.time() - KEEP_SECONDS
        for workspace in list(self._saved):
            while workspace in self._saved and next(iter(self._saved[workspace].values())).written < oldest_kept:
                await self._delete_oldest(workspace)

    async def purge(self, workspace: int) -> None:
        while workspace in self._saved:
            await self._delete_oldest(workspace)
        await in_thread(shutil.rmtree, self.directory(workspace), True)

    async def _delete_oldest(self, workspace: int) -> None:
        files = self._saved[workspace]
        path = next(iter(files))
        self.release(workspace, files.pop(path).charge)
        if not files:
            del self._saved[workspace]
        await in_thread(_erase, path)


def _erase(path: str) -> None:
    with suppress(FileNotFoundError):
        os.truncate(path, 0)  # a guest that holds the file open must not keep its blocks
        os.unlink(path)

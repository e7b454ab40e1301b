"""The store for saved output and jobs' logs. When it is full, whoever holds most loses their oldest."""

import math
import os
import shutil
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from jaild.policy.sizes import Size
from jaild.supervisor.base.tasks import in_thread
from jaild.supervisor.storage.disk import Disk
from jaild.supervisor.storage.state import State

KEEP_SECONDS = 3600
LEAST_CHARGE = 64 << 10  # for one entry, so that the store's size also bounds their number
SMALL = 256 << 10  # as much as a job's result and the end of its log
_MOST_SPARED = 1000
_MODEST = 8 << 20
_FOR_WORKSPACES = 512 << 20  # of the disk's spare room. Without it, everyone's writers would be held back

# Why output is not kept. Each follows "because".
DISK_FULL = "the host's disk is nearly full"
_EXPIRED = f"output is kept for only {KEEP_SECONDS // 60} minutes"


def write_failed(error: OSError) -> str:
    return f"a write to the host's disk failed ({error.strerror})"


class Entry(ABC):
    def __init__(self, store: "OutputStore", workspace: int, path: str) -> None:
        self.store, self.workspace, self.path, self.name = store, workspace, path, os.path.basename(path)
        self.expires = math.inf  # while it is being written
        self.charge = 0
        self.dropped = ""  # why it last lost something

    @abstractmethod
    async def delete(self, cause: str) -> None: ...

    async def shrink(self, cause: str) -> None:
        """Lowers its charge before it first waits."""
        await self.delete(cause)


class OutputStore:
    def __init__(self, state: State, disk: Disk, capacity: int, user_of: Callable[[int], int]) -> None:
        """`user_of` gives one number for all of a user's workspaces."""
        self.state, self._disk, self._capacity, self._user_of = state, disk, capacity, user_of
        self.full = f"the host's output_store of {Size(capacity)} was full, and this user held most of it"
        self.used = 0
        self._held: Counter[int] = Counter()
        self._users: dict[int, int] = {}  # of the workspaces that hold something
        self._entries: dict[int, dict[str, Entry]] = {}  # by workspace and name, oldest first
        found = [(path, path.stat()) for path in Path(state.output()).glob("[0-9]*/*")]
        for path, info in sorted(found, key=lambda pair: pair[1].st_mtime):
            file = SavedFile(self, int(path.parent.name), path.name)
            file.expires = info.st_mtime + KEEP_SECONDS
            self.charge(file, max(info.st_size, LEAST_CHARGE))

    async def make_directory(self, workspace: int) -> str:
        if not os.path.isdir(path := self.state.output(workspace)):
            await in_thread(os.makedirs, path, 0o777, True)
        return path

    def find(self, workspace: int, name: str) -> Entry | None:
        return self._entries.get(workspace, {}).get(name)

    def disk_can_take(self, workspace: int, size: int) -> bool:
        return self._disk.spare() - size >= (_FOR_WORKSPACES if self._held[workspace] > _MODEST else 0)

    def charge(self, entry: Entry, size: int) -> None:
        """Enters it, if it is new. Follow a rise with `make_room`."""
        if entry.workspace not in self._entries:
            self._entries[entry.workspace], self._users[entry.workspace] = {}, self._user_of(entry.workspace)
        self._entries[entry.workspace][entry.name] = entry
        self._held[entry.workspace] += size - entry.charge
        self.used += size - entry.charge
        entry.charge = size

    def remove(self, entry: Entry) -> bool:
        if self.find(entry.workspace, entry.name) is not entry:
            return False
        self.charge(entry, 0)
        del self._entries[entry.workspace][entry.name]
        if not self._entries[entry.workspace]:
            del self._entries[entry.workspace], self._held[entry.workspace], self._users[entry.workspace]
        return True

    async def make_room(self) -> None:
        while self.used > self._capacity:
            workspace = self._heaviest()
            entries = self._entries[workspace].values()
            # Small entries are spared while they are few, so that a flood costs its user no job's result.
            spared = SMALL if len(entries) < min(self._held[workspace] // SMALL, _MOST_SPARED) else 0
            await next(entry for entry in entries if entry.charge > spared).shrink(self.full)

    def _heaviest(self) -> int:
        """The workspace that holds most, of the user who holds most."""
        by_user: Counter[int] = Counter()
        for workspace, size in self._held.items():
            by_user[self._users[workspace]] += size
        return max(self._held, key=lambda each: (by_user[self._users[each]], self._held[each]))

    async def expire(self) -> None:
        now = time.time()
        for entry in [entry for entries in self._entries.values() for entry in entries.values() if entry.expires < now]:
            await entry.delete(_EXPIRED)

    async def purge(self, workspace: int) -> None:
        for entry in list(self._entries.get(workspace, {}).values()):
            await entry.delete("the workspace was deleted")
        for path in (self.state.output(workspace), self.state.jobs(workspace)):
            await in_thread(shutil.rmtree, path, True)


class SavedFile(Entry):
    """One stream of a call, kept whole or not at all. Its user's jails see it, read-only."""

    def __init__(self, store: OutputStore, workspace: int, name: str) -> None:
        super().__init__(store, workspace, f"{store.state.output(workspace)}/{name}")
        self._size = 0

    async def append(self, data: bytearray) -> None:
        if not self.dropped and not self.store.disk_can_take(self.workspace, len(data)):
            await self.delete(DISK_FULL)
        if not self.dropped:
            self._size += len(data)
            self.store.charge(self, max(self._size, LEAST_CHARGE))
            await self.store.make_room()
        if not self.dropped:
            try:
                await in_thread(self._write, data)
            except OSError as error:
                await self.delete(write_failed(error))
            if self.dropped:  # while it was being written, which may have made the file anew
                await in_thread(self._erase)

    def close(self) -> None:
        self.expires = time.time() + KEEP_SECONDS

    async def delete(self, cause: str) -> None:
        self.dropped = self.dropped or cause
        if self.store.remove(self):
            await in_thread(self._erase)

    def _write(self, data: bytearray) -> None:
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        with open(self.path, "ab") as file:
            file.write(data)

    def _erase(self) -> None:
        with suppress(OSError):  # it was never made, or the disk is failing
            os.truncate(self.path, 0)  # a guest that holds the file open must not keep its blocks
            os.unlink(self.path)

"""Keeps the host's disk from filling under a sparse image, which would silently lose unsynced writes."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import trio

from jaild.errors import JaildError
from jaild.policy.config import Host
from jaild.policy.sizes import Size
from jaild.supervisor.base.tasks import Signal, in_thread


class Claimant(Protocol):
    """A sparse image that is being written: a mounted workspace, or the draft of one."""

    def unallocated(self) -> int: ...

    def sync(self) -> None: ...


class Disk:
    """A workspace has a claim on its whole unused quota from its first writer until its writes have been synced."""

    def __init__(self, path: str, host: Host) -> None:
        self._path, self._host = path, host
        self._writers: Counter[Claimant] = Counter()
        self._claims: dict[Claimant, int] = {}  # counts admissions, which tells a sync whether it was overtaken
        self._syncing: set[Claimant] = set()
        self._changed = Signal()

    def spare(self) -> int:
        """Free space that no workspace has a claim on, less the reserve."""
        disk = os.statvfs(self._path)
        claimed = sum(volume.unallocated() for volume in self._claims)
        return disk.f_bavail * disk.f_frsize - claimed - self._host.disk_reserve

    async def admit(self, volume: Claimant) -> Callable[[], None]:
        """Wait until the disk can take all that may be written to `volume`. Returns what ends the writing."""
        with trio.move_on_after(self._host.queue_timeout):
            while self.spare() < (0 if volume in self._claims else volume.unallocated()):
                if not self._claims.keys() - {volume}:
                    raise self.full(volume.unallocated())
                if not await self._settle_one():
                    await self._changed.wait()
            self._claims[volume] = self._claims.get(volume, 0) + 1
            self._writers[volume] += 1
            return lambda: self._release(volume)
        raise self.full(volume.unallocated())

    def _release(self, volume: Claimant) -> None:
        self._writers[volume] -= 1
        if not self._writers[volume]:
            del self._writers[volume]
            self._changed.fire()

    def forget(self, volume: Claimant) -> None:
        self._claims.pop(volume, None)
        self._changed.fire()

    async def settle(self) -> None:
        """Sync the workspaces that nobody is writing, and drop their claims."""
        for _ in range(len(self._claims)):
            await self._settle_one()

    def full(self, needed: int) -> JaildError:
        return JaildError(
            "host_disk_full",
            f"The host's disk is too full to promise this workspace its remaining {Size(needed)}, so nothing was run "
            "or written. Reading files and eval_code still work. Ask the operator to free disk space.",
        )

    async def _settle_one(self) -> bool:
        volume = next((v for v in self._claims if v not in self._writers and v not in self._syncing), None)
        if volume is None:
            return False
        admissions = self._claims[volume]
        self._syncing.add(volume)
        try:
            with suppress(OSError):  # unmounted meanwhile, or aborted, which its session reports
                await in_thread(volume.sync)
        finally:
            self._syncing.remove(volume)
            self._changed.fire()
        if self._claims.get(volume) == admissions:
            self.forget(volume)
        return True

"""Lets workspaces be written only while the host's disk can take it, without promising any its whole quota.

What has been written is counted already, in `Disk.spare`. What may be written before the next look is at most a step
for one workspace, and a burst for all of them, since the cores can copy no faster. While a burst is spare, everyone
runs. Below that, workspaces take turns at the steps that fit, and the others' jails are paused.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import trio

from jaild.supervisor.base.tasks import Signal, contained, in_thread
from jaild.supervisor.jails.jail import Jail, Shortage
from jaild.supervisor.storage.disk import Disk
from jaild.supervisor.storage.volume import Volume

STEP = 256 << 20
_BURST = STEP * min(2 * len(os.sched_getaffinity(0)), 32)
_QUICKEST_SECONDS, _SLOWEST_SECONDS = 0.02, 1
_BURST_SECONDS = 0.2  # the least time in which a burst can be written
_TURN_SECONDS = 0.5
_SYNC_SECONDS = 2
_OVERRAN = "was stopped in a large write, because the host's disk is nearly full. Ask the operator to free disk space."


@dataclass(eq=False)
class _Workspace:
    volume: Volume
    since: float  # it began to run, or to wait
    claims: set["Claim"] = field(default_factory=set)
    running: bool = False
    used: int = 0  # when it was last seen paused

    @property
    def awaited(self) -> bool:
        return any(claim.awaited for claim in self.claims)

    def jails(self) -> list[Jail]:
        return [claim.jail for claim in self.claims if claim.jail]


@dataclass(eq=False)
class Claim:
    """One call's, job's or context's share in its workspace's turn."""

    _workspace: _Workspace
    awaited: bool = True  # by a caller. Those that are not give way
    jail: Jail | None = None

    def cover(self, jail: Jail) -> None:
        self.jail = jail
        jail.pause(Shortage.DISK, not self._workspace.running)


class Writers:
    def __init__(self, disk: Disk, patience: float) -> None:
        self._disk, self._patience = disk, patience
        self._open: dict[Volume, _Workspace] = {}
        self._unsynced: set[Volume] = set()
        self._granted = Signal()
        self._plenty = False
        self._next_look, self._next_sync = trio.CancelScope(), trio.CancelScope()

    @asynccontextmanager
    async def claim(self, volume: Volume) -> AsyncIterator[Claim]:
        workspace = self._open.setdefault(volume, _Workspace(volume, trio.current_time()))
        workspace.claims.add(claim := Claim(workspace))
        try:
            if self._plenty and self._disk.spare() >= _BURST:
                workspace.running = True
            else:
                await self._wait_for_turn(workspace)
            yield claim
        finally:
            workspace.claims.remove(claim)
            if not workspace.claims:
                del self._open[volume]
            self._unsynced.add(volume)

    async def _wait_for_turn(self, workspace: _Workspace) -> None:
        self._look()
        with trio.move_on_after(self._patience):
            while not workspace.running and _step(workspace) <= self._disk.spare() + self._disk.owed():
                await self._granted.wait()
        if not workspace.running:
            raise self._disk.full()

    async def watch(self) -> None:
        while True:
            with trio.move_on_after(_SLOWEST_SECONDS) as self._next_look:
                await contained(self._look_now)
                await trio.sleep_forever()

    async def _look_now(self) -> None:
        self._look()

    def _look(self) -> None:
        now, spare = trio.current_time(), self._disk.spare()
        was_plenty, self._plenty = self._plenty, spare >= _BURST
        seconds = max(_QUICKEST_SECONDS, (spare - _BURST) / _BURST * _BURST_SECONDS)
        if not (was_plenty and self._plenty):
            self._share(spare, now)
            if all(not each.running and now - each.since > _SLOWEST_SECONDS for each in self._open.values()):
                seconds = _TURN_SECONDS
        self._next_look.deadline = min(self._next_look.deadline, now + seconds)

    def _share(self, spare: int, now: float) -> None:
        def rank(each: _Workspace) -> tuple[bool, bool, bool, float]:
            in_its_turn = each.running and now - each.since < _TURN_SECONDS
            return not each.awaited, not in_its_turn, each.running, -each.since if each.running else each.since

        left = spare
        for workspace in sorted(self._open.values(), key=rank):
            step = _step(workspace)
            may_run = self._plenty or step <= left or workspace.volume.aborted()  # then it takes no more writes
            left -= step * may_run
            if may_run != workspace.running:
                workspace.running, workspace.since, workspace.used = may_run, now, workspace.volume.used()
                for jail in workspace.jails():
                    jail.pause(Shortage.DISK, not may_run)
                if not may_run:  # until it is synced, what it has written counts both as owed and in its step
                    self._unsynced.add(workspace.volume)
                    self._next_sync.cancel()
            elif not may_run and workspace.jails() and (used := workspace.volume.used()) > workspace.used:
                workspace.since, workspace.used = now, used  # pausing does not stop a system call, but killing does
                if spare < min(step, STEP // 2):
                    for jail in workspace.jails():
                        jail.end("cancelled", _OVERRAN)
        self._granted.fire()

    async def settle(self) -> None:
        """Keep syncing the workspaces that have been written, once no call is writing them."""
        while True:
            with self._next_sync:
                await trio.sleep(_SYNC_SECONDS if self._plenty else _TURN_SECONDS)
            self._next_sync = trio.CancelScope()
            for volume in list(self._unsynced):
                if not ((workspace := self._open.get(volume)) and workspace.running and workspace.awaited):
                    self._unsynced.remove(volume)
                    with suppress(OSError):  # unmounted meanwhile, or aborted, which its session reports
                        await in_thread(volume.sync)


def _step(workspace: _Workspace) -> int:
    return min(STEP, workspace.volume.unallocated())

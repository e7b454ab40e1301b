"""Lets workspaces be written only while the host's disk can take it, without promising any its whole quota.

What has been written is counted already, in `Disk.spare`. What may be written before the next look is at most a step
for one workspace, and a burst for all of them, since the cores can copy no faster. While a burst is spare, everyone
runs. Below that, workspaces take turns at the steps that fit, and the others' jails are paused.
"""

import enum
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import trio

from jaild.supervisor.base.tasks import Signal, contained, in_thread
from jaild.supervisor.jails.jail import Jail, Shortage
from jaild.supervisor.storage.disk import Disk
from jaild.supervisor.storage.volume import Volume

STEP = 256 << 20
BURST = STEP * min(2 * len(os.sched_getaffinity(0)), 32)
_BURST_SECONDS = 0.2  # the least time in which a burst can be written
_QUICKEST_SECONDS, _SLOWEST_SECONDS = 0.01, 1
_TURN_SECONDS = 0.5
_SYNC_SECONDS = 2
_OVERRUN = STEP // 8  # more than the rest of any ordinary write
_OVERRAN = "was stopped in a large write, because the host's disk is nearly full. Ask the operator to free disk space."


class Need(enum.IntEnum):
    """The earlier get the steps first."""

    CALL = enum.auto()
    JOB = enum.auto()
    IDLE = enum.auto()  # a context between cells


@dataclass(eq=False)
class _Workspace:
    volume: Volume
    since: float  # it last began to run, or to wait
    claims: set["Claim"] = field(default_factory=set)
    running: bool = False

    @property
    def need(self) -> Need:
        return min(claim.need for claim in self.claims)

    @property
    def step(self) -> int:
        return min(STEP, self.volume.unallocated())

    def rank(self, now: float) -> tuple[Need, int, float]:
        """Among equals: those in their turn, then whoever has waited longest, then those whose turn is over."""
        if not self.running:
            return self.need, 1, self.since
        return self.need, 0 if self.need is Need.IDLE or now - self.since < _TURN_SECONDS else 2, -self.since


@dataclass(eq=False)
class Claim:
    """One call's, job's or context's share in its workspace's turn."""

    workspace: _Workspace
    need: Need = Need.CALL
    jail: Jail | None = None
    stopping: bool = False  # it was told to pause, and has not been seen to
    first_seen: tuple[int, int] | None = None  # while stopping: the spare room, and its CPU time

    def cover(self, jail: Jail, need: Need) -> None:
        self.jail, self.need = jail, need
        self.follow()

    def follow(self) -> None:
        if self.jail:
            self.stopping, self.first_seen = not self.workspace.running, None
            self.jail.pause(Shortage.DISK, self.stopping)

    def end_if_overrunning(self, spare: int) -> None:
        """A pause waits for each system call to return, and one write can be of gigabytes. A kill does not wait."""
        assert self.jail
        self.stopping = not self.jail.is_still()
        if self.stopping:
            cpu_ns = self.jail.counters().cpu_ns
            spare_then, cpu_then = self.first_seen = self.first_seen or (spare, cpu_ns)
            if spare < min(self.workspace.step // 2, spare_then - _OVERRUN) and cpu_ns > cpu_then:
                self.jail.end("cancelled", _OVERRAN)


class Writers:
    def __init__(self, disk: Disk, patience: float) -> None:
        self._disk, self._patience = disk, patience
        self._open: dict[Volume, _Workspace] = {}
        self._unsynced: set[Volume] = set()
        self._looked = Signal()
        self._plenty, self._free_then = False, 0
        self._next_look, self._next_sync = trio.CancelScope(), trio.CancelScope()

    @asynccontextmanager
    async def claim(self, volume: Volume) -> AsyncIterator[Claim]:
        workspace = self._open.setdefault(volume, _Workspace(volume, trio.current_time(), running=self._plenty))
        workspace.claims.add(claim := Claim(workspace))
        try:
            if not self._plenty or self._disk.free() < self._free_then - STEP:  # else the last look will do
                self._look()
            if not workspace.running:
                await self._wait_for_turn(workspace)
            yield claim
        finally:
            workspace.claims.remove(claim)
            if not workspace.claims:
                del self._open[volume]
            self._unsynced.add(volume)
            volume.claims_ended += 1

    def activity(self, volume: Volume) -> str:
        """Differs whenever the volume may have been written. A jail that has had no CPU time has written nothing."""
        claims = workspace.claims if (workspace := self._open.get(volume)) else ()
        spent = sum(claim.jail.counters().cpu_ns if claim.jail else time.monotonic_ns() for claim in claims)
        return f"{volume.claims_ended}:{spent}"

    async def _wait_for_turn(self, workspace: _Workspace) -> None:
        if workspace.volume.may_share():  # counting is slow, so it is done only when room is short
            await in_thread(workspace.volume.count_shared)
            self._look()
        with trio.move_on_after(self._patience):
            while not workspace.running and workspace.step <= self._disk.spare() + self._disk.owed():
                await self._looked.wait()
        if not workspace.running:
            raise self._disk.full()

    async def confirm(self, volume: Volume) -> None:
        """Before work is reported. If something else has taken the room for its writes, find out now."""
        if not self._plenty and self._disk.spare() < 0:
            with suppress(OSError):  # it shows as `aborted`
                await in_thread(volume.sync)

    async def watch(self) -> None:
        while True:
            with trio.move_on_after(_SLOWEST_SECONDS) as self._next_look:
                await contained(self._look_now)
                await trio.sleep_forever()

    async def _look_now(self) -> None:
        self._look()

    def _look(self) -> None:
        now, spare = trio.current_time(), self._disk.spare()
        self._free_then = self._disk.free()
        seconds = max(_QUICKEST_SECONDS, (spare - BURST) / BURST * _BURST_SECONDS)
        all_run, self._plenty = self._plenty, spare >= BURST
        if not (all_run and self._plenty):
            self._share(spare, now)
            stopping = [claim for each in self._open.values() for claim in each.claims if claim.stopping]
            for claim in stopping:
                claim.end_if_overrunning(spare)
            if not stopping and not any(each.running for each in self._open.values()):
                seconds = _TURN_SECONDS
            self._looked.fire()
        self._next_look.deadline = min(self._next_look.deadline, now + seconds)

    def _share(self, spare: int, now: float) -> None:
        for workspace in sorted(self._open.values(), key=lambda each: each.rank(now)):
            step = workspace.step
            may_run = self._plenty or step <= spare or workspace.volume.aborted()  # which takes no more writes
            spare -= step * may_run
            if may_run != workspace.running:
                workspace.running, workspace.since = may_run, now
                for claim in workspace.claims:
                    claim.follow()
                if not may_run:  # until it is synced, what it has written counts both as owed and in its step
                    self._unsynced.add(workspace.volume)
                    self._next_sync.cancel()

    async def settle(self) -> None:
        """Keep syncing the workspaces that have been written, once no call is writing them."""
        while True:
            with self._next_sync:
                await trio.sleep(_SYNC_SECONDS if self._plenty else _TURN_SECONDS)
            self._next_sync = trio.CancelScope()
            for volume in list(self._unsynced):
                if not ((workspace := self._open.get(volume)) and workspace.running and workspace.need is Need.CALL):
                    self._unsynced.remove(volume)
                    with suppress(OSError):  # unmounted meanwhile, or aborted, which its session reports
                        await in_thread(volume.sync)
            for volume in [volume for volume, each in self._open.items() if not each.running and volume.may_share()]:
                await in_thread(volume.count_shared)

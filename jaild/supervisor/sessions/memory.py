"""Ends a jail of the user who holds most, before the host's memory for jails runs out.

The kernel would choose by the size of each process, and so kill one large context in place of many small jobs.
"""

import os
from contextlib import suppress

import trio

from jaild.policy.sizes import Size
from jaild.supervisor.base.tasks import contained
from jaild.supervisor.cgroups.memory import memory_of
from jaild.supervisor.jails.builder import Jails
from jaild.supervisor.jails.jail import Jail, Shortage
from jaild.supervisor.sessions.standbys import Standbys

_BYTES_PER_SECOND = len(os.sched_getaffinity(0)) << 32  # more than the cores can take
_QUICKEST_SECONDS, _SLOWEST_SECONDS = 0.01, 1
_DYING_SECONDS = 5


class MemoryGuard:
    def __init__(self, directory: str, limit: Size, jails: Jails, standbys: Standbys) -> None:
        """`directory` is the cgroup of all jails, where the kernel holds them to `limit` if this is too slow."""
        self._directory, self._limit, self._jails, self._standbys = directory, limit, jails, standbys
        self._margin = min(limit // 8, 2 << 30)

    async def watch(self) -> None:
        while True:
            if (room := self._room()) < 0:
                await contained(self._make_room)
            await trio.sleep(min(max(room / _BYTES_PER_SECOND, _QUICKEST_SECONDS), _SLOWEST_SECONDS))

    def _room(self) -> int:
        return self._limit - self._margin - _held(self._directory)

    async def _make_room(self) -> None:
        self._standbys.give_way()
        if await self._await_the_dying() and (victim := self._victim()):
            cause = (
                f"was killed because the host's {self._limit} of memory for all jails ([host] memory) ran out, and "
                "this user held the most of it. Use less at once, or end other jobs and contexts with stop_job."
            )
            victim.end("out_of_memory", cause)
            await self._await_the_dying()

    async def _await_the_dying(self) -> bool:
        """Returns whether memory is still short. If it goes on shrinking meanwhile, everyone else is paused."""
        dying = [jail for jail in self._jails.all.values() if jail.discarded or jail.ended_by]
        paused: list[Jail] = []
        try:
            with trio.move_on_after(_DYING_SECONDS):
                while (room := self._room()) < 0 and not all(jail.gone.is_set() for jail in dying):
                    if room < -self._margin // 4 and not paused:
                        for jail in (paused := [jail for jail in self._jails.live() if jail.kind.at_work]):
                            jail.pause(Shortage.MEMORY)
                    await trio.sleep(_QUICKEST_SECONDS / 2)
        finally:
            for jail in paused:
                jail.pause(Shortage.MEMORY, False)
        return room < 0

    def _victim(self) -> Jail | None:
        """A user whose jail is slow to die may still be the one who holds most, and then nobody else pays."""
        working = [jail for jail in self._jails.all.values() if jail.kind.at_work]
        heaviest = max({jail.user for jail in working}, key=lambda user: _held(user.group.directory), default=None)
        own = (jail for jail in working if jail.user is heaviest and not (jail.ended_by or jail.discarded))
        return max(own, key=lambda jail: _held(jail.group.directory), default=None)


def _held(directory: str) -> int:
    with suppress(OSError):  # it has ended
        return memory_of(directory).held
    return 0

"""Ends a jail of the user who holds most, before the host's memory for jails runs out.

The kernel would choose by the size of each process, and so kill one large context in place of many small jobs.
"""

import os
from collections import Counter

import trio

from jaild.policy.sizes import Size
from jaild.protocol.identity import Who
from jaild.supervisor.base.tasks import contained
from jaild.supervisor.cgroups.memory import Meter, memory_of
from jaild.supervisor.jails.builder import Jails
from jaild.supervisor.jails.jail import Jail, Shortage
from jaild.supervisor.sessions.standbys import Standbys

_BYTES_PER_SECOND = len(os.sched_getaffinity(0)) << 32  # more than the cores can take
_QUICKEST_SECONDS, _SLOWEST_SECONDS = 0.01, 1
_DYING_SECONDS = 5


class MemoryGuard:
    def __init__(self, meter: Meter, limit: Size, jails: Jails, standbys: Standbys) -> None:
        """The kernel holds the jails to `limit` if this is too slow."""
        self._meter, self._limit, self._jails, self._standbys = meter, limit, jails, standbys
        self._margin = min(limit // 8, 2 << 30)

    async def watch(self) -> None:
        while True:
            if (room := self._room()) < 0:
                await contained(self._make_room)
            await trio.sleep(min(max(room / _BYTES_PER_SECOND, _QUICKEST_SECONDS), _SLOWEST_SECONDS))

    def _room(self) -> int:
        return self._limit - self._margin - self._meter.read().held

    async def _make_room(self) -> None:
        self._standbys.give_way(self._margin // 8)  # enough for a few quiet users not to notice
        if await self._await_the_dying() and (victim := self._victim()):
            cause = (
                f"was killed because the host ran out of memory for all of its jails ({self._limit}, [host] memory), "
                "and this user held most. Use less at once, or end other jobs and contexts with stop_job."
            )
            victim.end("out_of_memory", cause)
            await self._await_the_dying(victim.who)

    async def _await_the_dying(self, heaviest: Who | None = None) -> bool:
        """Returns whether memory is still short. Meanwhile `heaviest` is paused, and everyone if it gets worse."""
        dying = [jail for jail in self._jails.all.values() if jail.discarded or jail.ended_by]
        paused: set[Jail] = set()
        try:
            with trio.move_on_after(_DYING_SECONDS):
                while (room := self._room()) < 0 and not all(jail.gone.is_set() for jail in dying):
                    for jail in self._jails.live():
                        if jail.kind.at_work and (jail.who == heaviest or room < -self._margin // 3):
                            paused.add(jail)
                            jail.pause(Shortage.MEMORY)
                    await trio.sleep(_QUICKEST_SECONDS / 2)
        finally:
            for jail in paused:
                jail.pause(Shortage.MEMORY, False)
        return room < 0

    def _victim(self) -> Jail | None:
        """A user whose jail is slow to die may still be the one who holds most, and then nobody else pays."""
        held = {jail: memory_of(jail.group.directory).held for jail in self._jails.all.values() if jail.kind.at_work}
        by_user: Counter[Who] = Counter()
        for jail, size in held.items():
            by_user[jail.who] += size
        heaviest = max(by_user, key=by_user.__getitem__, default=None)
        own = (jail for jail in held if jail.who == heaviest and not (jail.ended_by or jail.discarded))
        return max(own, key=held.__getitem__, default=None)

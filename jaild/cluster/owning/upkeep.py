"""Decides when each user gets a checkpoint, and tidies up after moves."""

import math
from typing import NamedTuple

import trio

from jaild.cluster.base.tasks import Bell, as_refusal, for_each, log
from jaild.cluster.owning.departures import Departures
from jaild.cluster.owning.leftovers import Leftovers
from jaild.cluster.owning.turns import Turns
from jaild.cluster.state.lease import Lease
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.store.checkpoints import Checkpoints, stamps_of
from jaild.cluster.wire.supervisor import Supervisor
from jaild.errors import quote
from jaild.protocol.identity import Who

WORKERS = 2
_RETRY_SECONDS = 2
_LONGEST_RETRY_SECONDS = 60
_EMPTY_SECONDS = 600  # that a user with no workspace keeps an owner


class _Failure(NamedTuple):
    reason: str
    pause: float


class Upkeep:
    def __init__(
        self,
        ledger: Ledger,
        lease: Lease,
        supervisor: Supervisor,
        checkpoints: Checkpoints,
        turns: Turns,
        leftovers: Leftovers,
        departures: Departures,
        interval: float,
    ) -> None:
        self._ledger, self._lease, self._supervisor, self._checkpoints = ledger, lease, supervisor, checkpoints
        self._turns, self._leftovers, self._departures, self._interval = turns, leftovers, departures, interval
        self._saved: dict[Who, tuple[int, dict[str, str]]] = {}  # the fence and the stamps, which spare etcd a question
        self._due: dict[Who, float] = {}  # from when
        self._working: set[Who] = set()
        self._failed: dict[Who, _Failure] = {}
        self._empty_since: dict[Who, float] = {}
        self._bell = Bell()

    def unsaved(self) -> int:
        return len({*self._due, *self._working})

    def problem(self) -> str:
        return next((each.reason for each in self._failed.values()), "")

    def save_soon(self, who: Who) -> None:
        if self._ledger.fence_of(who) is not None:
            self._due.setdefault(who, trio.current_time())
            self._bell.ring()

    async def save_changed(self) -> None:
        """Returns once each has been tried."""
        await self._survey()
        await for_each([*self._due, *self._working], self._attempt, WORKERS)

    async def survey(self) -> None:
        """Runs for ever, as do the next two."""
        while True:
            await self._until_serving()
            began = trio.current_time()
            try:
                await self._survey()
                await self._release_empty()
                for who in self._leftovers.users(urgent=False):
                    await self.tidy_up(who)
            except Exception as error:
                log.warning("%s", as_refusal(error))
                await trio.sleep(_RETRY_SECONDS)
            else:
                await trio.sleep_until(began + self._interval)

    async def save(self) -> None:
        while True:
            await self._until_serving()
            waiting = {who: due for who, due in self._due.items() if who not in self._working}
            who = min(waiting, key=waiting.__getitem__, default=None)
            if who is None or waiting[who] > trio.current_time():
                with trio.move_on_at(math.inf if who is None else waiting[who]):
                    await self._bell.next()
            else:
                await self._attempt(who)

    async def _attempt(self, who: Who) -> None:
        self._due.pop(who, None)
        self._working.add(who)
        try:
            async with self._turns.turn(who):
                self._saved.pop(who, None)
                if (fence := self._ledger.fence_of(who)) is not None:
                    self._saved[who] = fence, await self._checkpoints.save(who, fence)
        except Exception as error:
            reason, pause = as_refusal(error).message, self._failed[who].pause * 2 if who in self._failed else 1
            if reason != self.problem():
                log.warning("the checkpoint of %s failed, and will be tried again: %s", quote(who.user), reason)
            self._failed[who] = _Failure(reason, pause := min(pause, self._interval, _LONGEST_RETRY_SECONDS))
            self._due[who] = trio.current_time() + pause
        else:
            self._failed.pop(who, None)
        finally:
            self._working.discard(who)
            self._bell.ring()

    async def tidy(self) -> None:
        while True:
            await self._until_serving()
            for who in self._leftovers.users(urgent=True):
                try:
                    await self.tidy_up(who)
                except Exception as error:
                    log.warning("the old copy of %s stays for now: %s", quote(who.user), as_refusal(error))
            await trio.sleep(0.5)

    async def _until_serving(self) -> None:
        while not self._lease.holds() or self._ledger.doubt:
            await trio.sleep(0.2)

    async def tidy_up(self, who: Who) -> None:
        async with self._turns.turn(who):
            await self._leftovers.tidy(who)

    async def _survey(self) -> None:
        """A user at a time, since all of a host's images may not fit one message."""
        owned, now, empty = self._ledger.owned(), trio.current_time(), []
        self._saved = {who: self._saved[who] for who in owned if who in self._saved}
        for who in owned:
            holdings = await self._supervisor.holdings_of(who)
            if self._saved.get(who) != (self._ledger.fence_of(who), stamps_of(holdings)):
                self.save_soon(who)
            if not holdings and who not in self._turns.used:
                empty.append(who)
        self._empty_since = {who: self._empty_since.get(who, now) for who in empty}
        self._turns.used.clear()

    async def _release_empty(self) -> None:
        for who, since in list(self._empty_since.items()):
            if trio.current_time() - since > min(_EMPTY_SECONDS, 10 * self._interval):
                await self._departures.release_if_empty(who)

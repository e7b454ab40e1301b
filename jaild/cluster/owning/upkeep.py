"""Decides when each user gets a checkpoint, and tidies up after moves."""

import trio

from jaild.cluster.base.tasks import Bell, as_refusal, log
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
        self._due: dict[Who, None] = {}  # longest first
        self._working: set[Who] = set()
        self._failed: dict[Who, str] = {}
        self._empty_since: dict[Who, float] = {}
        self._bell = Bell()

    def unsaved(self) -> int:
        return len({*self._due, *self._working})

    def problem(self) -> str:
        return next(iter(self._failed.values()), "")

    def save_soon(self, who: Who) -> None:
        if self._ledger.fence_of(who) is not None:
            self._due[who] = None
            self._bell.ring()

    async def save_changed(self) -> None:
        """Returns once that is done, or has failed."""
        await self._survey()
        await self._bell.until(lambda: not self.unsaved() or self._failed)

    async def survey(self) -> None:
        """Runs for ever, as do the next two."""
        while True:
            await self._until_serving()
            began = trio.current_time()
            try:
                await self._survey()
                await self._release_empty()
                for who in self._leftovers.users(urgent=False):
                    await self._tidy(who)
            except Exception as error:
                log.warning("%s", as_refusal(error))
                await trio.sleep(_RETRY_SECONDS)
            else:
                await trio.sleep_until(began + self._interval)

    async def save(self) -> None:
        pause: float = _RETRY_SECONDS
        while True:
            await self._bell.until(lambda: self._due.keys() - self._working)
            await self._until_serving()
            if (who := next((each for each in self._due if each not in self._working), None)) is None:
                continue
            del self._due[who]
            self._working.add(who)
            try:
                await self._save(who)
            except Exception as error:
                if (reason := as_refusal(error).message) not in self._failed.values():
                    log.warning("the checkpoint of %s failed, and will be tried again: %s", quote(who.user), reason)
                self._failed[who], self._due[who] = reason, None
            else:
                self._failed.pop(who, None)
            self._working.remove(who)
            self._bell.ring()
            if who in self._failed:
                await trio.sleep(pause)
            pause = min(2 * pause, self._interval, _LONGEST_RETRY_SECONDS) if who in self._failed else _RETRY_SECONDS

    async def tidy(self) -> None:
        while True:
            await self._until_serving()
            for who in self._leftovers.users(urgent=True):
                try:
                    await self._tidy(who)
                except Exception as error:
                    log.warning("the old copy of %s stays for now: %s", quote(who.user), as_refusal(error))
            await trio.sleep(0.5)

    async def _until_serving(self) -> None:
        while not self._lease.holds() or self._ledger.doubt:
            await trio.sleep(0.2)

    async def _tidy(self, who: Who) -> None:
        async with self._turns.turn(who):
            await self._leftovers.tidy(who)

    async def _save(self, who: Who) -> None:
        async with self._turns.turn(who):
            self._saved.pop(who, None)
            if (fence := self._ledger.fence_of(who)) is not None:
                self._saved[who] = fence, await self._checkpoints.save(who, fence)

    async def _survey(self) -> None:
        holdings, owned, now = await self._supervisor.holdings(), self._ledger.owned(), trio.current_time()
        self._saved = {who: self._saved[who] for who in owned if who in self._saved}
        for who in owned:
            if self._saved.get(who) != (self._ledger.fence_of(who), stamps_of(holdings.get(who, []))):
                self.save_soon(who)
        empty = (who for who in owned if who not in holdings and who not in self._turns.used)
        self._empty_since = {who: self._empty_since.get(who, now) for who in empty}
        self._turns.used.clear()

    async def _release_empty(self) -> None:
        for who, since in list(self._empty_since.items()):
            if trio.current_time() - since > min(_EMPTY_SECONDS, 10 * self._interval):
                await self._departures.release_if_empty(who)

"""For each user on this host: the requests in progress, and whose turn it is to work on the user as a whole."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from weakref import WeakValueDictionary

import trio

from jaild.cluster.base.tasks import Bell
from jaild.cluster.state.lease import Lease
from jaild.cluster.state.ledger import Ledger
from jaild.errors import JaildError
from jaild.protocol.identity import Who


class Turns:
    def __init__(self, ledger: Ledger, lease: Lease) -> None:
        self._ledger, self._lease = ledger, lease
        self._locks: WeakValueDictionary[Who, trio.StrictFIFOLock] = WeakValueDictionary()
        self._running: dict[Who, dict[trio.CancelScope, bool]] = {}  # whether a move waits for each
        self._closed: set[Who] = set()
        self._bell = Bell()
        self.used: set[Who] = set()  # since this was last cleared

    @asynccontextmanager
    async def turn(self, who: Who) -> AsyncIterator[None]:
        """For a checkpoint, a move or a deletion. It ends with the lease, and begins with a ledger that is current."""
        with self._lease.held():
            async with self._locks.setdefault(who, trio.StrictFIFOLock()):
                await self._ledger.settled()
                yield

    def is_closed(self, who: Who) -> bool:
        return who in self._closed

    async def opened(self, who: Who) -> None:
        await self._bell.until(lambda: who not in self._closed)

    @contextmanager
    def closed(self, who: Who) -> Iterator[None]:
        """New requests wait. Only in the user's turn."""
        self._closed.add(who)
        try:
            yield
        finally:
            self._closed.remove(who)
            self._bell.ring()

    def is_busy(self, who: Who) -> bool:
        return who in self._running

    @contextmanager
    def running(self, who: Who) -> Iterator[Callable[[], None]]:
        """Yields a function for a request that only waits, which a move therefore does not wait for."""

        def only_waits() -> None:
            self._running[who][scope] = False

        with trio.CancelScope() as scope:
            self._running.setdefault(who, {})[scope] = True
            try:
                yield only_waits
            finally:
                self.used.add(who)
                del self._running[who][scope]
                if not self._running[who]:
                    del self._running[who]
                if who in self._closed:
                    self._bell.ring()
        if scope.cancelled_caught:
            cut = "This was cut off, because its user is moving to another host. It may have done part of its work"
            raise JaildError("unavailable", f"{cut}: check, and retry.")

    async def finish(self, who: Who, seconds: float) -> None:
        """Gives the requests of a user who is closed some time to end."""
        running = self._running.get(who, {})
        with trio.move_on_after(seconds):
            await self._bell.until(lambda: not any(running.values()))

    async def cut_off(self, who: Who) -> None:
        for scope in self._running.get(who, {}):
            scope.cancel()
        await self._bell.until(lambda: who not in self._running)

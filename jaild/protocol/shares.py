"""Divides a capacity among users, wherever their requests meet on the way to the supervisor's queues."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from jaild.errors import JaildError

RETRY_SECONDS = 10


class Overloaded(JaildError):
    def __init__(self, cause: str, *, by_caller: bool = False) -> None:
        super().__init__("busy", f"{cause}, and nothing ran. Retry in {RETRY_SECONDS} seconds.")
        self.by_caller = by_caller


class Shares:
    """No user may hold more than is left free, so one gets half at most and a newcomer finds room.

    A tenant can name any number of users, so it leaves an eighth to the others.
    """

    def __init__(self, capacity: int, what: str) -> None:
        """`what` names the bound, with its size."""
        self._free, self._what = capacity, what
        self._held: dict[tuple[Hashable, ...], int] = {}  # by tenant, and by tenant and user
        self._counting = threading.Lock()  # threads share a SyncClient

    @contextmanager
    def hold(self, who: tuple[Hashable, Hashable], amount: int = 0) -> Iterator[Callable[[int], None]]:
        """Yields a function that takes more. All is given back when the block ends."""
        taken = 0

        def take(more: int) -> None:
            nonlocal taken
            left, held = self._free - more, self._held.get(who, 0)
            if more and (held + more > left or self._held.get(who[:1], 0) + more > 7 * left):
                if held > taken and held + more > left:
                    raise Overloaded(f"This user has overloaded its share of {self._what}", by_caller=True)
                raise Overloaded(f"Other users have overloaded {self._what}")
            taken += more
            self._count(who, more)

        try:
            take(amount)
            yield take
        finally:
            self._count(who, -taken)

    def _count(self, who: tuple[Hashable, Hashable], amount: int) -> None:
        with self._counting:
            self._free -= amount
            for holder in (who, who[:1]):
                if held := self._held.pop(holder, 0) + amount:
                    self._held[holder] = held

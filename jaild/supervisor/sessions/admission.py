"""Bounds the jails at work, for the host and for each user, and serves those who wait in turn."""

import enum
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import trio

from jaild.errors import JaildError
from jaild.policy.config import Host
from jaild.policy.model import Limits
from jaild.protocol.identity import Who

T = TypeVar("T")


class Queue(enum.Enum):
    """Each is counted apart."""

    CALLS = enum.auto()
    RESIDENTS = enum.auto()  # jobs and contexts that are starting, and cells; `jobs` bounds these elsewhere
    TRANSFERS = enum.auto()


class Key(NamedTuple):
    who: Who
    queue: Queue


@dataclass(eq=False)
class Ticket:
    key: Key
    limit: float
    answered: trio.Event = field(default_factory=trio.Event)
    granted: bool = False
    working: bool = False  # it holds one of the host's places


class Admission:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._granted: Counter[Key] = Counter()
        self._places: Counter[Who] = Counter()
        self._waiting: dict[Key, deque[Ticket]] = {}  # in the order of their turns
        self._closed = False
        self.total = 0

    def waiters(self) -> list[Who]:
        return [key.who for key, queue in self._waiting.items() for _ in queue]

    @property
    def saturated(self) -> bool:
        return self.total >= self._host.jails and bool(self._waiting)

    async def enter(self, who: Who, limits: Limits, queue: Queue = Queue.CALLS) -> Ticket:
        """Wait for a place. Pair it with `leave`."""
        limit = {Queue.CALLS: limits.calls, Queue.TRANSFERS: 1}.get(queue, float("inf"))
        ticket = Ticket(Key(who, queue), limit)
        self._waiting.setdefault(ticket.key, deque()).append(ticket)
        self._dispatch()
        try:
            if not (ticket.granted or self._closed):
                if sum(len(self._waiting.get(Key(who, each), ())) for each in Queue) > limits.queue:
                    raise _busy(f"This user already has {limits.queue} calls waiting, which is the limit (queue)")
                with trio.move_on_after(self._host.queue_timeout):
                    await ticket.answered.wait()
            if not ticket.granted:
                raise self._refusal(ticket)
        except BaseException:
            self.leave(ticket)
            raise
        return ticket

    def rest(self, ticket: Ticket) -> None:
        """Give the host's place back. The ticket still counts against its user's limit."""
        if ticket.working:
            ticket.working = False
            self.total -= 1
            _count_down(self._places, ticket.key.who)
        self._dispatch()

    def leave(self, ticket: Ticket) -> None:
        if ticket.granted:
            _count_down(self._granted, ticket.key)
        else:
            self._waiting[ticket.key].remove(ticket)
            if not self._waiting[ticket.key]:
                del self._waiting[ticket.key]
        self.rest(ticket)

    def close(self) -> None:
        """Refuse whoever waits, now and from now on."""
        self._closed = True
        for queue in self._waiting.values():
            for ticket in queue:
                ticket.answered.set()

    def _refusal(self, ticket: Ticket) -> JaildError:
        if self._closed:
            return stopping()
        waited = f"This call waited {self._host.queue_timeout:g} s (queue_timeout)"
        if self._granted[ticket.key] < ticket.limit:
            return _busy(f"The service is overloaded. {waited} for one of the host's {self._host.jails} places (jails)")
        if ticket.key.queue is Queue.TRANSFERS:
            return _busy(f"{waited} for this user's other export or import")
        return _busy(f"{waited} behind this user's own, of which {ticket.limit} run at once (calls)")

    def _may_start(self, key: Key) -> bool:
        kept_for_others = self._host.jails // 8 if self._places[key.who] else 0  # who have no place yet
        return self._granted[key] < self._waiting[key][0].limit and self.total < self._host.jails - kept_for_others

    def _dispatch(self) -> None:
        while self.total < self._host.jails and not self._closed:
            # Whoever has least; among equals, the next in turn.
            key = min(filter(self._may_start, self._waiting), key=lambda each: self._places[each.who], default=None)
            if key is None:
                return
            queue = self._waiting.pop(key)
            ticket = queue.popleft()
            if queue:
                self._waiting[key] = queue
            ticket.granted = ticket.working = True
            ticket.answered.set()
            self._granted[key] += 1
            self._places[key.who] += 1
            self.total += 1


def _count_down(counter: Counter[T], key: T) -> None:
    counter[key] -= 1
    if not counter[key]:
        del counter[key]


def _busy(cause: str) -> JaildError:
    return JaildError("busy", f"{cause}, so it did not run; retry in 10 seconds.")


def stopping() -> JaildError:
    return JaildError("unavailable", "The supervisor is stopping, and nothing ran. Retry in a few seconds.")

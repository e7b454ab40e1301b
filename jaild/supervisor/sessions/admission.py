"""Bounds the jails at work, for the host and for each user, and serves those who wait in turn."""

import enum
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

import trio

from jaild.errors import JaildError
from jaild.policy.config import Host
from jaild.protocol.identity import Who
from jaild.supervisor.sessions.pacing import TICK_SECONDS, Pacing

MAX_WAITING_PER_USER = 256


class Queue(enum.Enum):
    """Each is counted apart."""

    CALLS = enum.auto()
    JOBS = enum.auto()  # and contexts
    TRANSFERS = enum.auto()


class Key(NamedTuple):
    who: Who
    queue: Queue


@dataclass(eq=False)
class Ticket:
    key: Key
    limit: int
    lasting: bool
    first: trio.Event = field(default_factory=trio.Event)  # in its own queue
    granted: trio.Event = field(default_factory=trio.Event)


class Admission:
    def __init__(self, host: Host, pacing: Pacing) -> None:
        self._host, self._pacing = host, pacing
        self._running: Counter[Key] = Counter()
        self._waiting: dict[Key, deque[Ticket]] = {}  # in the order of their turns
        self._lasting, self._most_lasting = 0, max(1, host.jails * 3 // 4)
        self.total = 0

    def waiters(self) -> list[Who]:
        return [key.who for key, queue in self._waiting.items() for _ in queue]

    @property
    def saturated(self) -> bool:
        return self.total >= self._host.jails and bool(self._waiting)

    async def enter(self, who: Who, limit: int, queue: Queue = Queue.CALLS, *, lasting: bool = False) -> Ticket:
        """Wait for a place, at most `limit` of them from one of a user's queues. Pair it with `leave`.

        Lasting work (jobs, contexts, terminals) never gets the last quarter of the places, so calls can always run.
        """
        key = Key(who, queue)
        if lasting and self._lasting >= self._most_lasting:
            raise _overloaded("The host is running as many jobs and contexts as it allows", "stop one, or retry in 60")
        if len(self._waiting.get(key, ())) >= MAX_WAITING_PER_USER:
            raise _overloaded(f"This user already has {MAX_WAITING_PER_USER} calls waiting", "retry in 10")
        ticket = Ticket(key, limit, lasting)
        self._waiting.setdefault(key, deque()).append(ticket)
        self._waiting[key][0].first.set()
        self._pacing.asked(key.who)
        self._dispatch()
        if not ticket.granted.is_set():
            try:
                with trio.fail_after(self._host.queue_timeout):
                    await self._wait(ticket)
            except BaseException as error:
                self.leave(ticket)
                if isinstance(error, trio.TooSlowError):
                    waited = f"No place came free in {self._host.queue_timeout:g} s ({limit} at once per user)"
                    raise _overloaded(waited, "retry in 10") from None
                raise
        return ticket

    def leave(self, ticket: Ticket) -> None:
        if ticket.granted.is_set():
            self._lasting -= ticket.lasting
            self.total -= 1
            self._running[ticket.key] -= 1
            if not ticket.lasting:
                self._pacing.ended(ticket.key.who)
            if not self._running[ticket.key]:
                del self._running[ticket.key]
        else:
            self._waiting[ticket.key].remove(ticket)
            if self._waiting[ticket.key]:
                self._waiting[ticket.key][0].first.set()
            else:
                del self._waiting[ticket.key]
        self._dispatch()

    async def _wait(self, ticket: Ticket) -> None:
        """No event says that a user's running calls have gone quiet, so the first in each queue keeps looking."""
        await ticket.first.wait()
        while not ticket.granted.is_set():
            with trio.move_on_after(TICK_SECONDS):
                await ticket.granted.wait()
                return
            self._pacing.asked(ticket.key.who)
            if not ticket.lasting and self.total < self._host.jails and self._running[ticket.key] < ticket.limit:
                self._pacing.measure(ticket.key.who)
                if self._may_start(ticket.key):
                    self._dispatch()

    def _may_start(self, key: Key) -> bool:
        if key not in self._waiting:
            return False
        running, queue = self._running[key], self._waiting[key]
        if running >= queue[0].limit or (queue[0].lasting and self._lasting >= self._most_lasting):
            return False
        if running and self.total >= self._host.jails - self._host.jails // 8:  # kept for users who have no place yet
            return False
        flooding = running + len(queue) > queue[0].limit
        return not running or queue[0].lasting or self._pacing.allows(key.who, running, flooding=flooding)

    def _dispatch(self) -> None:
        while self._waiting and self.total < self._host.jails:
            eligible = list(filter(self._may_start, self._waiting))
            if not eligible:
                return
            key = min(eligible, key=self._running.__getitem__)  # whoever has least; among equals, the next in turn
            queue = self._waiting.pop(key)
            self._lasting += queue[0].lasting
            queue.popleft().granted.set()
            self._pacing.started(key.who)
            if queue:
                queue[0].first.set()
                self._waiting[key] = queue
            self._running[key] += 1
            self.total += 1


def _overloaded(cause: str, cure: str) -> JaildError:
    return JaildError("busy", f"The service is overloaded, and nothing ran. {cause}; {cure} seconds.")

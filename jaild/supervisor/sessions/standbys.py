"""Builds each session's next jails, and starts their interpreters, while the model is thinking or its calls run."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import trio

from jaild.errors import JaildError
from jaild.protocol.orders import CODE_DIRECTORY, Prestart
from jaild.supervisor.base.settings import Settings
from jaild.supervisor.base.tasks import contained
from jaild.supervisor.jails.builder import AFTER_THE_REPLY, BURST_GAP, Jails
from jaild.supervisor.jails.environment import Environment
from jaild.supervisor.jails.jail import Jail
from jaild.supervisor.sessions.admission import Admission
from jaild.supervisor.sessions.flavor import Flavor
from jaild.supervisor.sessions.presence import Presence
from jaild.supervisor.sessions.session import Session
from jaild.supervisor.sessions.templates import Templates

FLAVORS = 3  # that one session keeps
MOST_ALIKE = 8
_GUESS = 4 << 20  # what a standby is taken to cost until it is measured; a preload multiplies it


@dataclass(eq=False)
class _Standby:
    session: Presence
    flavor: Flavor
    generation: int
    memory: int
    wanted: trio.Event = field(default_factory=trio.Event)
    built: trio.Event = field(default_factory=trio.Event)
    jail: Jail | None = None
    dropped: bool = False


@dataclass(eq=False)
class _Stock:
    """One session's."""

    standbys: list[_Standby] = field(default_factory=list)  # the oldest first
    running: int = 0
    peak: int = 1  # the most calls at once in this burst
    last_end: float = -math.inf


class Standbys:
    def __init__(
        self, settings: Settings, admission: Admission, jails: Jails, templates: Templates, nursery: trio.Nursery
    ) -> None:
        self._settings, self._admission, self._jails, self._nursery = settings, admission, jails, nursery
        self._templates = templates
        self._stocks: dict[Presence, _Stock] = {}  # the least recently used first
        self._memory = 0
        self._budget: int = settings.host.standby_memory

    async def take(self, session: Presence, flavor: Flavor) -> Jail:
        """The best standby for `flavor`, or a jail built now. Either way it has never been used."""
        own = self._stocks[session].standbys if session in self._stocks else []
        while fitting := [each for each in own if each.flavor.can_serve(flavor)]:
            standby = max(fitting, key=lambda each: (each.flavor.prestarted, len(each.flavor.preloads)))
            self._remove(standby)
            standby.wanted.set()
            if not standby.built.is_set():
                with trio.CancelScope(shield=True):
                    await standby.built.wait()
            if jail := standby.jail:
                current = not jail.folders or await jail.folders.refresh()
                if current and standby.generation == self._settings.generation and not jail.control.hung_up():
                    return jail
                self._jails.discard(jail)
        return await self._build(session, flavor.unstarted())

    def prepare(self, session: Presence, flavor: Flavor) -> None:
        """For work that is about to `take`."""
        self._replenish(session, self._stocks.setdefault(session, _Stock()), flavor.unstarted(), delay=0)

    @contextmanager
    def replaced(self, session: Presence, flavor: Flavor) -> Iterator[None]:
        """Around a call. Its jail is replaced afterwards, or in a burst at once."""
        stock = self._stocks[session] = self._stocks.pop(session) if session in self._stocks else _Stock()
        in_burst = stock.running or trio.current_time() - stock.last_end < BURST_GAP
        stock.running += 1
        stock.peak = max(stock.peak, stock.running) if in_burst else 1
        if in_burst:
            self._replenish(session, stock, flavor, delay=0)
        try:
            yield
        finally:
            stock.running, stock.last_end = stock.running - 1, trio.current_time()
            self._replenish(session, stock, flavor, AFTER_THE_REPLY)

    def _replenish(self, session: Presence, stock: _Stock, flavor: Flavor, delay: float) -> None:
        heavy = len(flavor.preloads) * flavor.prestarted
        if sum(each.flavor == flavor for each in stock.standbys) >= (1 if heavy else min(stock.peak, MOST_ALIKE)):
            return
        memory = _GUESS * (1 + 2 * flavor.prestarted + 8 * heavy)
        outdated = self._settings.languages.all.get(flavor.language.name) is not flavor.language  # by a reload
        first = isinstance(session, Session) and stock.peak == 1  # neither eval nor a burst displaces another's
        room = self._budget if first else self._budget - self._memory
        if user_memory := session.policy.limits.user_memory:  # standbys count against it, and must never matter
            own = (each for other, its in self._stocks.items() if other.who == session.who for each in its.standbys)
            room = min(room, user_memory // 8 - sum(each.memory for each in own))
        if outdated or session.stopping or self._admission.saturated or memory > room:
            return
        while len({each.flavor for each in stock.standbys} | {flavor}) > FLAVORS:
            self._drop(stock.standbys[0])
        self._shrink_to(self._budget - memory)
        stock.standbys.append(standby := _Standby(session, flavor, self._settings.generation, memory))
        self._memory += memory
        self._nursery.start_soon(contained, self._prepare, standby, session.environment(flavor.language), delay)

    def drop_all(self, session: Presence) -> None:
        while session in self._stocks and self._stocks[session].standbys:
            self._drop(self._stocks[session].standbys[0])
        self._stocks.pop(session, None)

    def review(self, held: int) -> None:
        """Measure what has changed, and give way to the jails that are at work. All jails together have `held`."""
        host, now = self._settings.host, trio.current_time()
        for session, stock in self._stocks.items():
            idle, seen = now - session.last_used, set()
            for standby in stock.standbys[::-1]:
                pins = standby.jail and self._templates.waits_for(standby.jail)
                if pins or standby.generation != self._settings.generation or (idle > 30 and standby.flavor in seen):
                    self._drop(standby)
                elif standby.jail and idle < 10:
                    with suppress(OSError):
                        measured = standby.jail.group.load()[0]
                        self._memory += measured - standby.memory
                        standby.memory = measured
                seen.add(standby.flavor)
        working = max(0, held - self._memory - self._templates.memory)
        self._share(min(host.standby_memory, (host.memory - working) // 2))

    def give_way(self, budget: int) -> None:
        """Until the next review."""
        self._share(min(self._budget + self._templates.memory, budget))

    def _share(self, budget: int) -> None:
        self._templates.review(budget * 3 // 4)
        self._budget = budget - self._templates.memory
        self._shrink_to(self._budget)

    def _shrink_to(self, memory: int) -> None:
        for stock in self._stocks.values():
            while stock.standbys and self._memory > memory:
                self._drop(stock.standbys[0])
            if self._memory <= memory:
                return

    def _remove(self, standby: _Standby) -> None:
        self._stocks[standby.session].standbys.remove(standby)
        self._memory -= standby.memory

    def _drop(self, standby: _Standby) -> None:
        self._remove(standby)
        standby.dropped = True
        if standby.jail:
            self._jails.discard(standby.jail)

    async def _prepare(self, standby: _Standby, environment: Environment, delay: float) -> None:
        session, flavor = standby.session, standby.flavor
        try:
            with session.held(in_use=False), suppress(JaildError):  # the next call builds its own, and says why not
                if delay:
                    with trio.move_on_after(delay):
                        await standby.wanted.wait()
                if standby.dropped or session.stopping:
                    return
                jail = await self._build(session, flavor)
                jail.label = " ".join([flavor.made_for, *sorted(flavor.preloads)])
                if flavor.prestarted:
                    source = f"{CODE_DIRECTORY}/{flavor.language.source}"
                    argv = (word.replace("{source}", source) for word in environment.run)
                    await jail.tell(Prestart((*argv, *sorted(flavor.preloads)), environment.variables))
                if standby.dropped:
                    self._jails.discard(jail)
                else:
                    standby.jail = jail
        finally:
            standby.built.set()

    async def _build(self, session: Presence, flavor: Flavor) -> Jail:
        build = partial(session.build_standby, flavor.language if flavor.made_for else None)
        if flavor.forked:
            return await self._templates.build(session, flavor.language, flavor.preloads, build)
        return await build(None)

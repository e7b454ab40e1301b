"""Builds each session's next jail, and starts its interpreter, while the model is thinking."""

from contextlib import suppress
from dataclasses import dataclass, field

import trio

from jaild.errors import JaildError
from jaild.policy.languages import Language
from jaild.protocol.operations import Run
from jaild.protocol.orders import CODE_DIRECTORY, Prestart
from jaild.supervisor.base.settings import Settings
from jaild.supervisor.base.tasks import contained
from jaild.supervisor.jails.builder import AFTER_THE_REPLY, Jails
from jaild.supervisor.jails.environment import Environment
from jaild.supervisor.jails.jail import Jail
from jaild.supervisor.sessions.admission import Admission
from jaild.supervisor.sessions.presence import Presence
from jaild.supervisor.sessions.session import Session

PER_SESSION = 3
_GUESS = 4 << 20  # what a standby is taken to cost until it is measured; a preload multiplies it


@dataclass(frozen=True)
class Flavor:
    """What a jail must be like to serve some work."""

    language: Language = field(compare=False)
    made_for: str  # the language's name; empty for a plain jail, fit for any language that needs nothing special
    prestarted: bool = False
    preloads: frozenset[str] = frozenset()

    @classmethod
    def cold(cls, language: Language) -> "Flavor":
        return cls(language, language.name if language.root or language.overlays or language.database else "")

    @classmethod
    def warmest(cls, environment: Environment, call: Run) -> "Flavor":
        """In which `call` cannot tell that it was started ahead."""
        language, code = environment.language, call.code
        path_unknown = call.filename and any("{source}" in argument for argument in language.run)
        if not environment.starts_ahead or call.working_directory or call.terminal or path_unknown:
            return cls.cold(language)
        # Only libraries that the code names, so that no program is handed one that it did not ask for.
        named = (
            each for each in language.preload if f"import {each}".encode() in code or f"from {each}".encode() in code
        )
        return cls(language, language.name, True, frozenset(named))

    def can_serve(self, wanted: "Flavor") -> bool:
        same = (self.made_for, self.prestarted) == (wanted.made_for, wanted.prestarted)
        return same and self.preloads <= wanted.preloads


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


class Standbys:
    def __init__(self, settings: Settings, admission: Admission, jails: Jails, nursery: trio.Nursery) -> None:
        self._settings, self._admission, self._jails, self._nursery = settings, admission, jails, nursery
        self._by_session: dict[Presence, dict[Flavor, _Standby]] = {}  # both levels: least recently used first
        self._memory = 0
        self._budget: int = settings.host.standby_memory

    async def take(self, session: Presence, flavor: Flavor) -> Jail:
        """The best standby for `flavor`, or a jail built now. Either way it has never been used."""
        cold = Flavor.cold(flavor.language)
        own = self._by_session.get(session, {})
        while fitting := [each for each in own if each == cold or each.can_serve(flavor)]:
            standby = own[max(fitting, key=lambda each: (each.prestarted, len(each.preloads)))]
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
        return await _build(session, cold)

    def replenish(self, session: Presence, flavor: Flavor) -> None:
        memory = _GUESS * (1 + 2 * flavor.prestarted + 8 * len(flavor.preloads))
        outdated = self._settings.languages.all.get(flavor.language.name) is not flavor.language  # by a reload
        room = self._budget if isinstance(session, Session) else self._budget - self._memory  # eval displaces nothing
        if user_memory := session.policy.limits.user_memory:  # standbys count against it, and must never matter
            room = min(room, user_memory // 8 // PER_SESSION)
        if outdated or session.stopping or self._admission.saturated or memory > room:
            return
        own = self._by_session[session] = self._by_session.pop(session, {})
        if flavor in own:
            return
        if len(own) >= PER_SESSION:
            self._drop(next(iter(own.values())))
        self._shrink_to(self._budget - memory)
        standby = own[flavor] = _Standby(session, flavor, self._settings.generation, memory)
        self._memory += memory
        self._nursery.start_soon(contained, self._prepare, standby, session.environment(flavor.language))

    def drop_all(self, session: Presence) -> None:
        for standby in list(self._by_session.get(session, {}).values()):
            self._drop(standby)
        self._by_session.pop(session, None)

    def review(self, held: int) -> None:
        """Measure what has changed, and give way to the jails that are at work. All jails together have `held`."""
        host, now, working = self._settings.host, trio.current_time(), max(0, held - self._memory)
        for session, own in self._by_session.items():
            for standby in list(own.values()):
                if standby.generation != self._settings.generation:
                    self._drop(standby)
                elif standby.jail and now - session.last_used < 10:
                    with suppress(OSError):
                        measured = standby.jail.group.load()[0]
                        self._memory += measured - standby.memory
                        standby.memory = measured
        self._budget = min(host.standby_memory, (host.memory - working) // 2)
        self._shrink_to(self._budget)

    def give_way(self, budget: int) -> None:
        """Until the next review."""
        self._budget = min(self._budget, budget)
        self._shrink_to(self._budget)

    def _shrink_to(self, memory: int) -> None:
        for own in self._by_session.values():
            while own and self._memory > memory:
                self._drop(next(iter(own.values())))
            if self._memory <= memory:
                return

    def _remove(self, standby: _Standby) -> None:
        del self._by_session[standby.session][standby.flavor]
        self._memory -= standby.memory

    def _drop(self, standby: _Standby) -> None:
        self._remove(standby)
        standby.dropped = True
        if standby.jail:
            self._jails.discard(standby.jail)

    async def _prepare(self, standby: _Standby, environment: Environment) -> None:
        session, flavor = standby.session, standby.flavor
        try:
            with session.held(in_use=False), suppress(JaildError):  # the next call builds its own, and says why not
                with trio.move_on_after(AFTER_THE_REPLY):
                    await standby.wanted.wait()
                if standby.dropped or session.stopping:
                    return
                jail = await _build(session, flavor)
                if flavor.prestarted:
                    jail.label = " ".join([flavor.made_for, *sorted(flavor.preloads)])
                    source = f"{CODE_DIRECTORY}/{flavor.language.source}"
                    argv = (word.replace("{source}", source) for word in environment.run)
                    await jail.tell(Prestart((*argv, *sorted(flavor.preloads)), environment.variables))
                if standby.dropped:
                    self._jails.discard(jail)
                else:
                    standby.jail = jail
        finally:
            standby.built.set()


async def _build(session: Presence, flavor: Flavor) -> Jail:
    return await session.build_standby(flavor.language if flavor.made_for else None)

"""Starts each workspace's session on first use, and stops it on request, when it idles or when its place is needed."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import trio

from jaild.errors import JaildError
from jaild.policy.config import Host
from jaild.protocol.identity import MAIN, Place, Who, place_of
from jaild.supervisor.base.tasks import contained
from jaild.supervisor.sessions.admission import stopping
from jaild.supervisor.sessions.presence import Presence
from jaild.supervisor.sessions.session import Registry, Session
from jaild.supervisor.sessions.standbys import Standbys
from jaild.supervisor.storage.index import Index, Workspace

NewSession = Callable[[Who, Workspace, Registry], Session]
NewPresence = Callable[[Who, Callable[[], Awaitable[int]]], Presence]

_BY_THE_OPERATOR = "was stopped while the workspace was imported, resized, restored or purged."
_IDLE_PRESENCES = 32  # are kept for the sake of their standbys


class Sessions:
    def __init__(
        self,
        host: Host,
        index: Index,
        standbys: Standbys,
        new: NewSession,
        new_presence: NewPresence,
        nursery: trio.Nursery,
    ) -> None:
        self._host, self._index, self._standbys, self._nursery = host, index, standbys, nursery
        self._new, self._new_presence = new, new_presence
        self.live: dict[Place, Session] = {}
        self.stateless: dict[Who, Presence] = {}  # the least recently used first
        self._gates: dict[Place, trio.Event] = {}  # where a session is starting, stopping or shut out
        self._pauses: dict[Who | None, trio.Event] = {}  # a gate for all of one user's, or for everyone
        self.after_end: list[Callable[[Who], None]] = []  # told of each session's end
        self._starting = 0
        self._closed = False

    def find(self, who: Who, name: str | None = None) -> Session | None:
        """Here and below, `name` is a workspace's, and None is the main one."""
        return self.live.get(place_of(who, name))

    def of(self, who: Who) -> list[Session]:
        return [session for session in self.live.values() if session.who == who]

    def is_changing(self, who: Who, name: str) -> bool:
        """Whether the workspace's session is starting, stopping or shut out."""
        return Place(who, name) in self._gates

    async def settled(self, who: Who, name: str | None = None) -> Session | None:
        """The workspace's session, once it is neither starting, stopping nor shut out."""
        place = place_of(who, name)
        while (gate := self._gates.get(place, self._pauses.get(who, self._pauses.get(None)))) is not None:
            await gate.wait()
        return self.live.get(place)

    async def get(
        self, who: Who, name: str | None = None, *, even_if_disabled: bool = False, exempt: bool = False
    ) -> Session:
        """Enter its `held()` before the next await. An `exempt` one needs no room among the others, and makes none."""
        if session := await self._let_in(who, name, even_if_disabled):
            return session
        place = place_of(who, name)
        if not exempt:
            self._victim(who, self._starting)  # refuse now, before the user has a workspace to their name
        self._gates[place] = trio.Event()
        self._starting += 1
        try:
            workspace = await self.main_workspace(who) if place.name == MAIN else self._index.require(who, name)
            if not exempt and (victim := self._victim(who, 0)):
                limit = f"the host's {self._host.sessions} sessions ([host] sessions)"
                self.stop_soon(victim, f"was stopped to make room: of {limit}, its own was idle.")
            session = self.live[place] = self._new(who, workspace, self)
        finally:
            self._starting -= 1
            self._gates.pop(place).set()
        return session

    async def get_stateless(self, who: Who) -> Presence:
        """As `get`, but it takes no session's room, and makes no workspace."""

        async def workspace_id() -> int:
            return (await self.main_workspace(who)).id

        await self._let_in(who, None, even_if_disabled=False)
        presence = self.stateless.pop(who, None)
        if presence is None:
            presence = self._new_presence(who, workspace_id)
            for idle in [each for each in self.stateless.values() if not each.users][:-_IDLE_PRESENCES]:
                self._dismiss_soon(idle.who)
        self.stateless[who] = presence
        return presence

    async def _let_in(self, who: Who, name: str | None, even_if_disabled: bool) -> Session | None:
        session = await self.settled(who, name)
        if not even_if_disabled:
            self._index.access.require_enabled(who)
        if self._closed:
            raise stopping()
        return session

    async def main_workspace(self, who: Who) -> Workspace:
        return await self._index.find_or_add(who, self._host.workspaces_per_tenant)

    def stop_soon(self, session: Session, cause: str = "") -> None:
        """The workspace's next call waits until this session is gone, and then starts a new one."""
        if self.live.get(session.place) is session:
            del self.live[session.place]
            self._gates[session.place] = trio.Event()
            session.begin_stopping(cause)
            self._nursery.start_soon(contained, self._close_and_reopen, session)

    def _dismiss_soon(self, who: Who, cause: str = "") -> Presence:
        (presence := self.stateless.pop(who)).begin_stopping(cause)
        self._nursery.start_soon(contained, self._close, presence)
        return presence

    async def stop(self, who: Who, name: str | None) -> None:
        """Returns once nothing is left of that session. With the main one go the user's eval_code calls."""
        stateless_too = name in (None, MAIN) and who in self.stateless
        if await self.settled(who, name) or stateless_too:
            async with self.shut_out(who, name, "", stateless_too=stateless_too):
                pass

    @asynccontextmanager
    async def shut_out(
        self, who: Who, name: str | None, cause: str = _BY_THE_OPERATOR, *, stateless_too: bool = False
    ) -> AsyncIterator[None]:
        """Stop the workspace's session, and hold its calls back while the block works on the unmounted image."""
        await self.settled(who, name)
        self._gates[place := place_of(who, name)] = trio.Event()
        try:
            ending: list[Presence] = [self.live.pop(place)] if place in self.live else []
            ending += [self.stateless.pop(who)] if stateless_too and who in self.stateless else []
            for each in ending:
                each.begin_stopping(cause)
            for each in ending:
                await self._close(each)
            yield
        finally:
            self._gates.pop(place).set()

    @asynccontextmanager
    async def paused(self, who: Who | None = None) -> AsyncIterator[None]:
        """Hold back the new calls of `who`, or everyone's."""
        while who in self._pauses:
            await self._pauses[who].wait()
        self._pauses[who] = trio.Event()
        try:
            yield
        finally:
            self._pauses.pop(who).set()

    def stop_idle(self) -> None:
        now = trio.current_time()
        for each in [*self.live.values(), *self.stateless.values()]:
            if each.users or now - each.last_used <= (idle := each.policy.limits.idle):
                continue
            if not isinstance(each, Session):
                self._dismiss_soon(each.who)
            elif not (each.workspace.is_sandbox and each.has_state()):  # a paused one keeps its processes
                self.stop_soon(each, f"was stopped because its session had no call for {idle:g} s (idle).")

    def stop_outgrown(self) -> None:
        """After a reload. A layer is mounted once a session, so it takes a new session to move one to a new image."""
        for session in list(self.live.values()):
            if not (session.users or session.has_state()) and session.has_outgrown_its_image():
                self.stop_soon(session)

    async def close(self, cause: str = "") -> None:
        self._closed = True
        await self.stop_all(cause)

    async def interrupt(self, cause: str, who: Who | None = None) -> None:
        """As `stop_all`, with new calls held back meanwhile."""
        async with self.paused(who):
            await self.stop_all(cause, who)

    async def stop_all(self, cause: str = _BY_THE_OPERATOR, who: Who | None = None) -> None:
        """Returns once nothing is left of what `who` has, or of what anyone has."""
        dismissed = [self._dismiss_soon(each, cause) for each in list(self.stateless) if who in (None, each)]
        while True:
            for session in self.of(who) if who else list(self.live.values()):
                self.stop_soon(session, cause)
            if not (gates := [gate for place, gate in self._gates.items() if who in (None, place.who)]):
                break
            await gates[0].wait()
        for presence in dismissed:
            await presence.released()
            await presence.close()

    def _victim(self, who: Who, ahead: int) -> Session | None:
        """The idle session that must go, if any, to make room for a new one of `who`'s behind `ahead` others."""
        limit = self._host.sessions
        if len(self.live) + ahead < limit:
            return None
        idle = [session for session in self.live.values() if not session.users]
        if len(self.live) - len(idle) + ahead >= limit:
            busy = f"all {limit} of its sessions ([host] sessions) have a call or a job running"
            raise JaildError("busy", f"The service is overloaded: {busy}. Retry in 30 seconds; eval_code still works.")
        held = Counter([who, *(place.who for place in self.live)])
        return min(idle, key=lambda each: (each.has_state(), -held[each.who], each.last_used), default=None)

    async def _close(self, session: Presence) -> None:
        with trio.CancelScope(shield=True):
            await session.released()
            self._standbys.drop_all(session)
            await session.close()
        for listener in self.after_end if isinstance(session, Session) else ():
            listener(session.who)

    async def _close_and_reopen(self, session: Session) -> None:
        try:
            await self._close(session)
        finally:
            self._gates.pop(session.place).set()

"""Starts each session on first use, and stops it on request, when it idles or when its place is needed."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import trio

from jaild.errors import JaildError
from jaild.policy.config import Host
from jaild.protocol.identity import Who
from jaild.supervisor.base.tasks import contained
from jaild.supervisor.sessions.admission import stopping
from jaild.supervisor.sessions.presence import Presence
from jaild.supervisor.sessions.session import Session
from jaild.supervisor.sessions.standbys import Standbys
from jaild.supervisor.storage.index import Index, Workspace

NewSession = Callable[[Who, Workspace, Callable[[Session, str], None]], Session]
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
        self.live: dict[Who, Session] = {}
        self.stateless: dict[Who, Presence] = {}  # the least recently used first
        self._gates: dict[Who, trio.Event] = {}  # users whose session is starting, stopping or shut out
        self._pause: trio.Event | None = None  # a gate for everyone
        self._starting = 0
        self._closed = False

    async def settled(self, who: Who) -> Session | None:
        """The user's session, once it is neither starting, stopping nor shut out."""
        while (gate := self._gates.get(who, self._pause)) is not None:
            await gate.wait()
        return self.live.get(who)

    async def get(self, who: Who, *, even_if_disabled: bool = False, exempt: bool = False) -> Session:
        """Enter its `held()` before the next await. An `exempt` one needs no room among the others, and makes none."""
        await self._let_in(who, even_if_disabled)
        if who not in self.live:
            if not exempt:
                self._victim(self._starting)  # refuse now, before the user has a workspace to their name
            self._gates[who] = trio.Event()
            self._starting += 1
            try:
                workspace = await self._workspace(who)
                if not exempt and (victim := self._victim(0)):
                    limit = f"the host's {self._host.sessions} sessions ([host] sessions)"
                    self.stop_soon(victim, f"was stopped to make room: of {limit}, its own had been idle longest.")
                self.live[who] = self._new(who, workspace, self.stop_soon)
            finally:
                self._starting -= 1
                self._gates.pop(who).set()
        return self.live[who]

    async def get_stateless(self, who: Who) -> Presence:
        """As `get`, but it takes no session's room, and makes no workspace."""

        async def workspace_id() -> int:
            return (await self._workspace(who)).id

        await self._let_in(who, even_if_disabled=False)
        presence = self.stateless.pop(who, None)
        if presence is None:
            presence = self._new_presence(who, workspace_id)
            for idle in [each for each in self.stateless.values() if not each.users][:-_IDLE_PRESENCES]:
                self._dismiss_soon(idle.who)
        self.stateless[who] = presence
        return presence

    async def _let_in(self, who: Who, even_if_disabled: bool) -> None:
        await self.settled(who)
        if not even_if_disabled:
            self._index.require_enabled(who)
        if self._closed:
            raise stopping()

    async def _workspace(self, who: Who) -> Workspace:
        return await self._index.find_or_add(who, self._host.workspaces_per_tenant)

    def stop_soon(self, session: Session, cause: str = "") -> None:
        """The user's next call waits until this session is gone, and then starts a new one."""
        if self.live.get(session.who) is session:
            del self.live[session.who]
            self._gates[session.who] = trio.Event()
            session.begin_stopping(cause)
            self._nursery.start_soon(contained, self._close_and_reopen, session)

    def _dismiss_soon(self, who: Who, cause: str = "") -> Presence:
        (presence := self.stateless.pop(who)).begin_stopping(cause)
        self._nursery.start_soon(contained, self._close, presence)
        return presence

    async def stop(self, who: Who, cause: str = "") -> None:
        """Returns once nothing is left of what `who` has now."""
        if await self.settled(who) or who in self.stateless:
            async with self.shut_out(who, cause, stateless_too=True):
                pass

    @asynccontextmanager
    async def shut_out(
        self, who: Who, cause: str = _BY_THE_OPERATOR, *, stateless_too: bool = False
    ) -> AsyncIterator[None]:
        """Stop the user's session, and hold their calls back while the block works on the unmounted image."""
        await self.settled(who)
        self._gates[who] = trio.Event()
        try:
            ending: list[Presence] = [self.live.pop(who)] if who in self.live else []
            ending += [self.stateless.pop(who)] if stateless_too and who in self.stateless else []
            for each in ending:
                each.begin_stopping(cause)
            for each in ending:
                await self._close(each)
            yield
        finally:
            self._gates.pop(who).set()

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Hold everyone's new calls back."""
        while self._pause is not None:
            await self._pause.wait()
        self._pause = pause = trio.Event()
        try:
            yield
        finally:
            self._pause = None
            pause.set()

    def stop_idle(self) -> None:
        now = trio.current_time()
        for each in [*self.live.values(), *self.stateless.values()]:
            if each.users or now - each.last_used <= (idle := each.policy.limits.idle):
                continue
            if isinstance(each, Session):
                self.stop_soon(each, f"was stopped because its session had no call for {idle:g} s (idle).")
            else:
                self._dismiss_soon(each.who)

    async def close(self, cause: str = "") -> None:
        self._closed = True
        await self.stop_all(cause)

    async def stop_all(self, cause: str = _BY_THE_OPERATOR) -> None:
        dismissed = [self._dismiss_soon(who, cause) for who in list(self.stateless)]
        while self.live or self._gates:
            for session in list(self.live.values()):
                self.stop_soon(session, cause)
            await next(iter(self._gates.values())).wait()
        for presence in dismissed:
            await presence.released()

    def _victim(self, ahead: int) -> Session | None:
        """The idle session that must go, if any, to make room for a new one behind `ahead` others."""
        limit = self._host.sessions
        if len(self.live) + ahead < limit:
            return None
        idle = [session for session in self.live.values() if not session.users]
        if len(self.live) - len(idle) + ahead >= limit:
            busy = f"all {limit} of its sessions ([host] sessions) have a call or a job running"
            raise JaildError("busy", f"The service is overloaded: {busy}. Retry in 30 seconds; eval_code still works.")
        return min(idle, key=lambda session: (session.has_state(), session.last_used), default=None)

    async def _close(self, session: Presence) -> None:
        with trio.CancelScope(shield=True):
            await session.released()
            self._standbys.drop_all(session)
            await session.close()

    async def _close_and_reopen(self, session: Session) -> None:
        try:
            await self._close(session)
        finally:
            self._gates.pop(session.who).set()

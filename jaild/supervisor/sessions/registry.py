"""Starts each session on first use, and stops it on request, when it idles or when its place is needed."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio

from jaild.errors import JaildError
from jaild.policy.config import Host
from jaild.protocol.identity import Who
from jaild.supervisor.base.tasks import contained
from jaild.supervisor.sessions.session import Session
from jaild.supervisor.sessions.standbys import Standbys
from jaild.supervisor.storage.index import Index, Workspace

NewSession = Callable[[Who, Workspace, Callable[[Session], None]], Session]


class Sessions:
    def __init__(self, host: Host, index: Index, standbys: Standbys, new: NewSession, nursery: trio.Nursery) -> None:
        self._host, self._index, self._standbys, self._new, self._nursery = host, index, standbys, new, nursery
        self.live: dict[Who, Session] = {}
        self._gates: dict[Who, trio.Event] = {}  # users whose session is starting, stopping or shut out
        self._pause: trio.Event | None = None  # a gate for everyone
        self._starting = 0
        self._closed = False

    async def settled(self, who: Who) -> Session | None:
        """The user's session, once it is neither starting, stopping nor shut out."""
        while (gate := self._gates.get(who, self._pause)) is not None:
            await gate.wait()
        return self.live.get(who)

    async def get(self, who: Who, *, even_if_disabled: bool = False) -> Session:
        """Enter its `held()` before the next await."""
        await self.settled(who)
        if not even_if_disabled:
            self._index.require_enabled(who)
        if self._closed:
            raise JaildError("unavailable", "The supervisor is stopping, and nothing ran. Retry in a few seconds.")
        if who not in self.live:
            self._victim(self._starting)  # refuse now, before the user has a workspace to their name
            self._gates[who] = trio.Event()
            self._starting += 1
            try:
                workspace = await self._index.find_or_add(who, self._host.workspaces_per_tenant)
                if victim := self._victim(0):
                    self.stop_soon(victim)
                self.live[who] = self._new(who, workspace, self.stop_soon)
            finally:
                self._starting -= 1
                self._gates.pop(who).set()
        return self.live[who]

    def stop_soon(self, session: Session) -> None:
        """The user's next call waits until this session is gone, and then starts a new one."""
        if self.live.get(session.who) is session:
            del self.live[session.who]
            self._gates[session.who] = trio.Event()
            session.begin_stopping()
            self._nursery.start_soon(contained, self._close_and_reopen, session)

    async def stop(self, who: Who) -> None:
        """Returns once nothing is left of the session that `who` has now."""
        if session := await self.settled(who):
            self.stop_soon(session)
            await self._gates[who].wait()

    @asynccontextmanager
    async def shut_out(self, who: Who) -> AsyncIterator[None]:
        """Stop the user's session, and hold their calls back while the block works on the unmounted image."""
        await self.settled(who)
        self._gates[who] = trio.Event()
        try:
            if session := self.live.pop(who, None):
                session.begin_stopping()
                await self._close(session)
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
        for session in list(self.live.values()):
            if not session.users and now - session.last_used > session.policy.limits.idle:
                self.stop_soon(session)

    async def close(self) -> None:
        self._closed = True
        await self.stop_all()

    async def stop_all(self) -> None:
        while self.live or self._gates:
            for session in list(self.live.values()):
                self.stop_soon(session)
            await next(iter(self._gates.values())).wait()

    def _victim(self, ahead: int) -> Session | None:
        """The idle session that must go, if any, to make room for a new one behind `ahead` others."""
        limit = self._host.sessions
        if len(self.live) + ahead < limit:
            return None
        idle = [session for session in self.live.values() if not session.users]
        if len(self.live) - len(idle) + ahead >= limit:
            message = f"The service is overloaded: all {limit} of its sessions are busy. Retry in 30 seconds."
            raise JaildError("busy", message)
        return min(idle, key=lambda session: (bool(session.residents), session.last_used), default=None)

    async def _close(self, session: Session) -> None:
        with trio.CancelScope(shield=True):
            await session.released()
            self._standbys.drop_all(session)
            await session.close()

    async def _close_and_reopen(self, session: Session) -> None:
        try:
            await self._close(session)
        finally:
            self._gates.pop(session.who).set()

"""The one way for work to get a jail: wait for the disk, then for a place, and then take or build the jail."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from jaild.supervisor.jails.builder import Jails
from jaild.supervisor.jails.jail import Jail, Kind
from jaild.supervisor.sessions.admission import Admission, Queue, Ticket
from jaild.supervisor.sessions.flavor import Flavor
from jaild.supervisor.sessions.presence import Presence
from jaild.supervisor.sessions.session import Session
from jaild.supervisor.sessions.standbys import Standbys
from jaild.supervisor.sessions.writers import Claim, Need
from jaild.supervisor.storage.volume import Volume


class Leases:
    """The caller holds the session. If that stops first, these raise SessionStopped; if later, it ends the jail."""

    def __init__(self, admission: Admission, standbys: Standbys, jails: Jails) -> None:
        self._admission, self._standbys, self._jails = admission, standbys, jails

    @asynccontextmanager
    async def lease(
        self,
        user: Presence,
        kind: Kind,
        label: str,
        flavor: Flavor,
        *,
        lasting: bool = True,
        ports: tuple[int, ...] = (),
    ) -> AsyncIterator[Jail]:
        """For code. Lasting work may be idle for hours, so it holds a place only until it has its jail."""
        session = user if isinstance(user, Session) else None
        async with AsyncExitStack() as stack:
            with user.until_stopped():
                claim = await stack.enter_async_context(session.writing()) if session else None
                ticket = await self._place(stack, user, Queue.CALLS if kind is Kind.CALL else Queue.RESIDENTS)
                if session and not session.worker.alive():
                    self._standbys.prepare(session, flavor)  # so that the two are built side by side
                    await session.worker.start()
                jail = await self._standbys.take(user, flavor)
                if kind is Kind.CALL:
                    stack.enter_context(self._standbys.replaced(user, flavor))
                stack.callback(self._jails.discard, jail)
            jail.assign(kind, label)
            if claim:
                claim.cover(jail, Need.IDLE if kind is Kind.CONTEXT else Need.JOB if lasting else Need.CALL)
            if session and jail.link:
                jail.link.start(session.workspace.id, ports)
            if lasting:
                self._admission.rest(ticket)
            yield jail

    @asynccontextmanager
    async def for_a_sandbox(self, session: Session) -> AsyncIterator[tuple[Jail, Claim]]:
        """As a job's, but its agent makes the file worker needless."""
        async with AsyncExitStack() as stack:
            with session.until_stopped():
                claim = await stack.enter_async_context(session.writing())
                ticket = await self._place(stack, session, Queue.RESIDENTS)
                stack.callback(self._jails.discard, jail := await session.build_standby(None, None))
            jail.assign(Kind.SANDBOX, session.workspace.name)
            claim.cover(jail, Need.JOB)
            assert jail.link
            jail.link.start(session.workspace.id, ())
            self._admission.rest(ticket)
            yield jail, claim

    @asynccontextmanager
    async def for_a_cell(self, session: Session) -> AsyncIterator[None]:
        """A context has its jail, and needs the rest only while it works."""
        async with session.writing(), AsyncExitStack() as stack:
            with session.until_stopped():
                await self._place(stack, session, Queue.RESIDENTS)
            yield

    @asynccontextmanager
    async def for_a_transfer(
        self, session: Session, label: str, volume: AbstractAsyncContextManager[Volume], *, root: bool
    ) -> AsyncIterator[Jail]:
        """`volume` is the way to a private one, and may wait for the disk. Root waits for no turn."""
        async with AsyncExitStack() as stack:
            with session.until_stopped():
                if not root:
                    self._admission.rest(await self._place(stack, session, Queue.TRANSFERS))
                jail = await session.build(Kind.TRANSFER, await stack.enter_async_context(volume))
                stack.callback(self._jails.discard, jail)
            jail.assign(Kind.TRANSFER, label)
            yield jail

    async def _place(self, stack: AsyncExitStack, user: Presence, queue: Queue) -> Ticket:
        ticket = await self._admission.enter(user.who, user.policy.limits, queue)
        stack.callback(self._admission.leave, ticket)
        return ticket

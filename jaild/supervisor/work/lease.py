"""The one way for work to get a jail: wait for the disk, then for a place, and then take or build the jail."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from jaild.supervisor.jails.builder import Jails
from jaild.supervisor.jails.jail import Jail, Kind
from jaild.supervisor.sessions.admission import Admission, Queue, Ticket
from jaild.supervisor.sessions.presence import Presence
from jaild.supervisor.sessions.session import Session
from jaild.supervisor.sessions.standbys import Flavor, Standbys
from jaild.supervisor.storage.volume import Volume

_QUEUES = {Kind.CALL: Queue.CALLS, Kind.TRANSFER: Queue.TRANSFERS}


class Leases:
    """The caller holds the session. If that stops first, these raise SessionStopped; if later, it ends the jail."""

    def __init__(self, admission: Admission, standbys: Standbys, jails: Jails) -> None:
        self._admission, self._standbys, self._jails = admission, standbys, jails

    @asynccontextmanager
    async def lease(
        self,
        session: Presence,
        kind: Kind,
        label: str,
        wanted: Flavor | AbstractAsyncContextManager[Volume],
        *,
        lasting: bool = True,
        ports: tuple[int, ...] = (),
        exempt: bool = False,
    ) -> AsyncIterator[Jail]:
        """`wanted` is a flavor of jail for code, or the way to a private volume for a transfer.

        Lasting work may be idle for hours, so it holds a place only until it has its jail. `exempt` work needs none.
        """
        async with AsyncExitStack() as stack:
            with session.until_stopped():
                claim = None
                if isinstance(session, Session) and isinstance(wanted, Flavor):
                    claim = await stack.enter_async_context(session.writing())
                ticket = None if exempt else await self._place(stack, session, _QUEUES.get(kind, Queue.RESIDENTS))
                if isinstance(wanted, Flavor):
                    jail = await self._for_code(stack, session, kind, wanted)
                else:
                    assert isinstance(session, Session)
                    if ticket:  # before it waits for the disk
                        self._admission.rest(ticket)
                    jail = await session.build(kind, await stack.enter_async_context(wanted))
                stack.callback(self._jails.discard, jail)
            jail.assign(kind, label)
            if claim and isinstance(session, Session):
                claim.awaited = not lasting
                claim.cover(jail)
                if jail.link:
                    jail.link.start(session.workspace.id, ports)
            if ticket and lasting:
                self._admission.rest(ticket)
            yield jail

    @asynccontextmanager
    async def for_a_cell(self, session: Session) -> AsyncIterator[None]:
        """A context has its jail, and needs the rest only while it works."""
        async with session.writing(), AsyncExitStack() as stack:
            with session.until_stopped():
                await self._place(stack, session, Queue.RESIDENTS)
            yield

    async def _place(self, stack: AsyncExitStack, session: Presence, queue: Queue) -> Ticket:
        ticket = await self._admission.enter(session.who, session.policy.limits, queue)
        stack.callback(self._admission.leave, ticket)
        return ticket

    async def _for_code(self, stack: AsyncExitStack, session: Presence, kind: Kind, flavor: Flavor) -> Jail:
        if isinstance(session, Session):
            await session.worker.start()
        jail = await self._standbys.take(session, flavor)
        if kind is Kind.CALL:
            stack.callback(self._standbys.replenish, session, flavor)
        return jail

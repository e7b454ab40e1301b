"""The one way for work to get a jail: wait for a place, claim the disk, then take or build the jail."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from jaild.supervisor.jails.builder import Jails
from jaild.supervisor.jails.jail import Jail, Kind
from jaild.supervisor.sessions.admission import Admission, Queue
from jaild.supervisor.sessions.session import Session
from jaild.supervisor.sessions.standbys import Flavor, Standbys
from jaild.supervisor.storage.volume import Volume


class Leases:
    def __init__(self, admission: Admission, standbys: Standbys, jails: Jails) -> None:
        self._admission, self._standbys, self._jails = admission, standbys, jails

    @asynccontextmanager
    async def lease(
        self,
        session: Session,
        kind: Kind,
        label: str,
        wanted: Flavor | AbstractAsyncContextManager[Volume],
        *,
        lasting: bool = True,
        ports: tuple[int, ...] = (),
    ) -> AsyncIterator[Jail]:
        """`wanted` is a flavor of jail for code, or the way to a private volume for a transfer.

        The caller holds the session. If that stops first, this raises SessionStopped; if later, it ends the jail.
        """
        limits = session.policy.limits
        if kind is Kind.CALL:
            queue, limit = Queue.CALLS, limits.calls
        else:
            queue, limit = (Queue.TRANSFERS, 1) if kind is Kind.TRANSFER else (Queue.JOBS, limits.jobs + 1)
        async with AsyncExitStack() as stack:
            with session.until_stopped():
                ticket = await self._admission.enter(session.who, limit, queue, lasting=lasting)
                stack.callback(self._admission.leave, ticket)
                if isinstance(wanted, Flavor):
                    jail = await self._for_code(stack, session, kind, wanted)
                else:
                    jail = await session.build(kind, await stack.enter_async_context(wanted))
                stack.callback(self._jails.discard, jail)
            if jail.link and isinstance(wanted, Flavor) and not wanted.scratch:
                jail.link.start(session.workspace.id, ports)
            jail.assign(kind, label)
            yield jail

    async def _for_code(self, stack: AsyncExitStack, session: Session, kind: Kind, flavor: Flavor) -> Jail:
        if not flavor.scratch:
            await stack.enter_async_context(session.writing())
            await session.worker.start()
        jail = await self._standbys.take(session, flavor)
        if kind is Kind.CALL:
            stack.callback(self._standbys.replenish, session, flavor)
        return jail

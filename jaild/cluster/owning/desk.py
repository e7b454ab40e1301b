"""Serves the requests of this host's users, whichever host they came through."""

from functools import partial

import msgspec
import trio

from jaild.cluster.base.tasks import Errands
from jaild.cluster.owning.arrivals import Arrivals
from jaild.cluster.owning.news import Newsdesk
from jaild.cluster.owning.purges import Purges
from jaild.cluster.owning.turns import Turns
from jaild.cluster.state.lease import Lease
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.wire.messages import Advice, Declined
from jaild.cluster.wire.peers import Arrive
from jaild.cluster.wire.supervisor import Supervisor
from jaild.cluster.wire.visit import Outcome, Visit
from jaild.protocol import operations as op
from jaild.protocol import sandboxes as box
from jaild.protocol.envelope import Notice, Refusal
from jaild.protocol.identity import MAIN, Who

_WAIT_SECONDS = 15
_ON_THE_WAY = "This user's files are still on their way to another host, through the checkpoint store."
_ONLY_WAIT = {kind.__name__ for kind in (op.ReadJob, op.ConnectPort)}
_NO_RESULTS = {kind.__name__ for kind in (op.ExportWorkspace, op.ResizeWorkspace, box.FindSandbox)}  # for the user
_NAME_A_SANDBOX = {
    kind.__name__ for kind in (box.ListSandboxes, box.ResumeSandbox, box.PauseSandbox, box.NarrowSandbox)
}


class _Target(msgspec.Struct):
    workspace: str | None = None
    name: str | None = None
    purpose: str | None = None


class Desk:
    def __init__(
        self,
        ledger: Ledger,
        lease: Lease,
        supervisor: Supervisor,
        turns: Turns,
        errands: Errands,
        newsdesk: Newsdesk,
        arrivals: Arrivals,
        purges: Purges,
    ) -> None:
        self._ledger, self._lease, self._supervisor, self._turns = ledger, lease, supervisor, turns
        self._errands, self._newsdesk, self._arrivals, self._purges = errands, newsdesk, arrivals, purges

    async def serve(self, who: Who, restore: bool, arrive: Arrive) -> Outcome:
        """Declines before `arrive`, unless this host is the owner or can become it."""
        await self._admit(who, restore)
        with self._lease.held(), self._turns.running(who) as only_waits:
            visit = await arrive()
            if visit.name in _ONLY_WAIT:
                only_waits()
            if visit.name != op.PurgeUser.__name__:
                return await self._serve(who, visit)
        return await self._purges.purge(who, visit)

    async def _admit(self, who: Who, restore: bool) -> None:
        ledger, brought = self._ledger, False
        with trio.move_on_after(_WAIT_SECONDS):
            while True:
                if not self._lease.holds():
                    raise Declined(f"{ledger.label(ledger.host)}: {self._lease.problem}")
                if self._turns.is_closed(who):
                    await self._turns.opened(who)
                elif ledger.fence_of(who) is not None:
                    return
                elif brought or ((owner := ledger.owner_of(who)) and self._is_another(owner.record.host)):
                    raise Declined("This user is on another host now.")
                else:
                    await self._errands.run(
                        ("bring", who, restore), partial(self._arrivals.bring, who, restore=restore)
                    )
                    brought = True
        raise Declined(_ON_THE_WAY, Advice.WAIT)

    def _is_another(self, host: str) -> bool:
        return host != self._ledger.host and self._ledger.is_live(host)

    async def _serve(self, who: Who, visit: Visit) -> Outcome:
        if not self._newsdesk.has_any(who) or (workspace := _workspace_of(visit)) is None:
            return await self._supervisor.serve(visit)
        items = self._newsdesk.pending(who, workspace)
        if not visit.request.takes_notices:
            self._newsdesk.mark_told(who, workspace, items)
            if any(each.binding for each in items):
                return Refusal("rolled_back", " ".join([*(each.text for each in items), "This request did not run."]))
            return await self._supervisor.serve(visit)

        async def tell(first: object) -> None:
            if not (isinstance(first, Refusal) and first.code in ("unauthenticated", "unavailable")):
                for each in items:
                    await visit.client.send(Notice(each.text))
                self._newsdesk.mark_told(who, workspace, items)

        return await self._supervisor.serve(visit, tell)


def _workspace_of(visit: Visit) -> str | None:
    """None if the answer does not go to the user: it is an operator's, or a preview's visitor's."""
    target = visit.read(_Target)
    if visit.name == box.ConnectSandbox.__name__:
        return None if target.purpose in (None, "port") else target.name
    if visit.name in _NO_RESULTS:
        return None
    return (target.name if visit.name in _NAME_A_SANDBOX else target.workspace) or MAIN

"""Empties this host, for an upgrade or for good."""

from functools import partial

import trio
from msgspec.structs import replace

from jaild.cluster.base.tasks import Errands, for_each
from jaild.cluster.owning import placement
from jaild.cluster.owning.arrivals import Arrivals
from jaild.cluster.owning.departures import Departures
from jaild.cluster.owning.leftovers import Leftovers
from jaild.cluster.state.lease import Lease
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import Leftover, Member, News, Owner
from jaild.cluster.wire.visit import Visit
from jaild.errors import JaildError, quote
from jaild.protocol.envelope import Notice
from jaild.protocol.identity import Who

_AT_ONCE = 4


class Draining:
    def __init__(
        self,
        ledger: Ledger,
        lease: Lease,
        errands: Errands,
        leftovers: Leftovers,
        arrivals: Arrivals,
        departures: Departures,
    ) -> None:
        self._ledger, self._lease, self._errands, self._leftovers = ledger, lease, errands, leftovers
        self._arrivals, self._departures = arrivals, departures

    async def drain(self, visit: Visit) -> int:
        """Returns the number of users that it moved. The host takes none until `jaild cluster join`."""
        ledger, moved = self._ledger, 0

        async def move(who: Who) -> None:
            nonlocal moved
            await self._errands.run(("hand over", who), partial(self._departures.hand_over, who))
            moved += 1
            if moved % 20 == 0:
                async with telling:
                    await visit.client.send(Notice(f"moved {moved} users; {ledger.users_by_host[ledger.host]} to go"))

        if not placement.takers(ledger).keys() - {ledger.host}:
            raise JaildError("conflict", "No other host takes users, so this one was not drained. Join another first.")
        await self._set_draining(True)
        telling = trio.Lock()
        while owned := ledger.owned():
            if refused := await for_each(owned, move, _AT_ONCE):
                raise _stuck(refused, "are still here, and the host takes no new ones")
        return moved

    async def prepare_to_leave(self, visit: Visit) -> int | None:
        """Returns the number of users that it moved. None: it is the last host, and has gathered them all instead."""
        ledger = self._ledger
        if any(host != ledger.host and not member.removed for host, member in ledger.all(Member)):
            if kept := sum(each.host == ledger.host and each.keep for _, each in ledger.all(Leftover)):
                cure = "Export and purge them first: `jaild cluster status` lists them"
                raise JaildError("conflict", f"The host has copies of users set aside ({kept}), so it stays. {cure}.")
            moved: int | None = await self.drain(visit)
        else:
            moved, strays = None, [owner.who for _, owner in ledger.all(Owner) if owner.host != ledger.host]
            await self._set_draining(False)
            while strays and not self._lease.is_steady():
                self._lease.require()
                await trio.sleep(0.2)
            if refused := await for_each(strays, self._bring, _AT_ONCE):
                raise _stuck(refused, "of hosts that were given up could not be brought here")
            for name, news in ledger.all(News):  # a single host has no way to tell them
                untold = {item.text: None for items in news.by_workspace.values() for item in items if item.binding}
                if untold and (owner := ledger.get(Owner, name)):
                    await visit.client.send(Notice(f"Tell {quote(owner.record.who.user)}: {' '.join(untold)}"))
        with self._lease.held():
            await ledger.changed.until(lambda: not self._leftovers.users(urgent=True))
        return moved

    async def _bring(self, who: Who) -> None:
        await self._errands.run(("bring", who, True), partial(self._arrivals.bring, who))
        if self._ledger.fence_of(who) is None:
            raise JaildError("unavailable", "Its records in etcd changed meanwhile.")

    async def _set_draining(self, draining: bool) -> None:
        ledger, key = self._ledger, (Member, self._ledger.host)
        while (member := ledger.get(Member, ledger.host)) and member.record.draining != draining:
            await ledger.commit({key: member.revision}, {key: replace(member.record, draining=draining)})


def _stuck(refused: dict[Who, JaildError], what: str) -> JaildError:
    who, error = next(iter(refused.items()))
    return JaildError(
        error.code,
        f"Some users ({len(refused)}) {what}. For {quote(who.user)}: {error.message} Mend that, and run this again.",
    )

"""This host's copies of users whom it does not own. Each is set aside, or deleted, as its record says."""

from msgspec.structs import replace

from jaild.cluster.base.tasks import log
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import ASIDE_TENANTS, Leftover
from jaild.cluster.wire.supervisor import Supervisor
from jaild.errors import JaildError, quote
from jaild.protocol.cluster import RetireUser
from jaild.protocol.identity import Who


class Leftovers:
    def __init__(self, ledger: Ledger, supervisor: Supervisor) -> None:
        self._ledger, self._supervisor = ledger, supervisor

    def users(self, *, urgent: bool) -> set[Who]:
        """Unless `urgent`, also those with a copy aside, which the operator may have deleted."""
        own = (each for _, each in self._ledger.all(Leftover) if each.host == self._ledger.host)
        return {each.who for each in own if not (urgent and each.aside and each.keep)}

    async def tidy(self, who: Who) -> None:
        """In the user's turn. Afterwards this host has nothing under the user's name, unless it is the owner."""
        ledger = self._ledger
        for name in [name for name, each in ledger.all(Leftover) if (each.host, each.who) == (ledger.host, who)]:
            if not (entry := ledger.get(Leftover, name)):
                continue
            leftover, aside = entry.record, Who(ASIDE_TENANTS + name, who.user)
            if not leftover.aside and not ((owner := ledger.owner_of(who)) and owner.record.host == ledger.host):
                await self._retire(who, aside.tenant if leftover.keep else None)
            if not leftover.keep:
                await self._retire(aside, None)
            new = replace(leftover, aside=True) if await self._supervisor.holdings_of(aside) else None
            if new != leftover and not await ledger.commit({(Leftover, name): entry.revision}, {(Leftover, name): new}):
                raise JaildError("unavailable", "This user's records in etcd changed meanwhile. Try again.")
            if new and not leftover.aside:
                log.warning("%s is on another host now; this one's copy is in %s", quote(who.user), aside.tenant)

    async def _retire(self, who: Who, into: str | None) -> None:
        if await self._supervisor.holdings_of(who):
            await self._supervisor.tell(RetireUser(user=who.user, into=into), who.tenant)

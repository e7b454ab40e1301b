"""`jaild cluster status`, `drain` and `leave`, as the agent that is asked does them. Another host may do the work."""

from msgspec.structs import replace

from jaild.cluster.base.tasks import for_each
from jaild.cluster.routing.hosts import Hosts
from jaild.cluster.state.lease import Lease
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import ASIDE_TENANTS, Dossier, Leftover, Live, Member, Owner
from jaild.cluster.wire import messages as op
from jaild.cluster.wire.messages import AsideStatus, Health, HostStatus, Status, UserStatus
from jaild.cluster.wire.visit import Outcome, Visit, reply
from jaild.errors import JaildError, quote
from jaild.policy.tomlfile import suggestion


class Commands:
    def __init__(self, ledger: Ledger, lease: Lease, hosts: Hosts, name: str) -> None:
        self._ledger, self._lease, self._hosts, self._name = ledger, lease, hosts, name

    async def status(self, visit: Visit) -> Outcome:
        """Without etcd, it shows what this host knew last."""
        visit.require_root()
        ledger, question = self._ledger, Visit.own(op.DescribeHost())
        healths, refused = await self._hosts.each(lambda host: self._hosts.ask(host, question, Health, 2))
        hosts = []
        for host in self._hosts.members():
            member, live, health = ledger.get(Member, host), ledger.get(Live, host), healths.get(host)
            up = live and (host != ledger.host or self._lease.holds())
            row = HostStatus(
                name=member.record.name if member else self._name,
                address=live.record.address if live else None,
                state="down" if not up else "draining" if member and member.record.draining else "serving",
                users=ledger.users_by_host[host],
                unsaved=health.unsaved if health else None,
                problem=health.problem if health else refused[host].message if live else "",
                version=live.record.version if live else None,
            )
            hosts.append(row)
        aside = [
            AsideStatus(ledger.label(each.host), *each.who, ASIDE_TENANTS + name, each.since)
            for name, each in ledger.all(Leftover)
            if each.keep and each.aside
        ]
        users = await self._users() if visit.read(op.GetStatus).users else []
        return reply(Status(self._name, hosts, sorted(aside, key=lambda each: each.since), users))

    async def _users(self) -> list[UserStatus]:
        ledger, rows = self._ledger, []

        async def describe(pair: tuple[str, Owner]) -> None:
            name, owner = pair
            row = UserStatus(*owner.who, ledger.label(owner.host), ledger.revision_of(Owner, name), None)
            if (dossier := await ledger.read(Dossier, name)) and dossier.record.checkpoints:
                row.checkpoint = dossier.record.checkpoints[0].time
            rows.append(row)

        with self._lease.held():
            for error in (await for_each(ledger.all(Owner), describe, 8)).values():
                raise error
        return sorted(rows, key=lambda each: (each.tenant, each.user))

    async def drain(self, visit: Visit) -> Outcome:
        host = self._find(visit, visit.read(op.Drain).host)
        if not self._ledger.is_live(host):
            cure = (
                "Its users come back elsewhere when they next call. Start it, or give it up with `jaild cluster leave`"
            )
            raise JaildError("unavailable", f"The host {self._ledger.label(host)} is down. {cure}.")
        return await self._hosts.serve(host, visit)

    async def leave(self, visit: Visit) -> Outcome:
        ledger, host = self._ledger, self._find(visit, visit.read(op.Leave).host)
        if ledger.is_live(host):
            return await self._hosts.serve(host, visit)
        member = ledger.get(Member, host)
        assert member
        gone = replace(member.record, removed=True)
        if not await ledger.commit({(Live, host): 0, (Member, host): member.revision}, {(Member, host): gone}):
            raise JaildError("conflict", f"The host {gone.name} has just come back. Run this again to drain it.")
        users = ledger.users_by_host[host]
        return reply(f"Its users ({users}) come back elsewhere, from their checkpoints, when they next call.")

    def _find(self, visit: Visit, name: str | None) -> str:
        visit.require_root()
        self._lease.require()
        known = {self._ledger.label(host): host for host in self._hosts.members()}
        if name is not None and name not in known:
            raise JaildError("not_found", f"The cluster has no host {quote(name, 70)}; {suggestion(name, known)}")
        return self._ledger.host if name is None else known[name]

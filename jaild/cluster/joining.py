"""Enters this host in etcd, with its users and tokens. A join that is interrupted can be run again."""

import secrets
import time
from collections.abc import Mapping
from contextlib import aclosing, closing

from msgspec.structs import replace

from jaild.cluster.base.credentials import Credentials
from jaild.cluster.owning.access import as_records
from jaild.cluster.state.codec import Codec, Key
from jaild.cluster.state.etcd import Etcd
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import Dossier, Leftover, Live, Member, Owner, Record, Revoked
from jaild.cluster.store.restic import Restic
from jaild.cluster.wire.peers import listen
from jaild.cluster.wire.supervisor import Supervisor
from jaild.errors import JaildError, quote
from jaild.policy.cluster import Cluster
from jaild.protocol.cluster import Access, GetAccess, SetMembership
from jaild.protocol.identity import OWN_TENANTS, Who


async def join(path: str, set_aside: bool) -> str:
    """Returns what it did, as a sentence."""
    with closing(Supervisor(path)) as supervisor:
        standing = await supervisor.standing()
        settings = standing.settings
        assert settings, "or the supervisor would have refused this account"
        credentials = Credentials(settings)
        codec = Codec(settings.prefix, credentials)
        async with (
            aclosing(Restic(settings.store, credentials)) as restic,
            aclosing(Etcd(settings.etcd, credentials.for_etcd, settings.lease)) as etcd,
        ):
            await (ledger := Ledger(etcd, codec, standing.id or secrets.token_hex(8))).load(0)
            joiner = _Joiner(supervisor, etcd, codec, ledger, settings)
            joiner.require_unique()
            if (member := ledger.get(Member, ledger.host)) and not member.record.joining:
                await joiner.write(
                    {},
                    {(Member, ledger.host): replace(member.record, name=settings.name, draining=False, removed=False)},
                )
                return f"{settings.name} is a member, and takes users."
            if not standing.attached:
                listen(settings.address).close()
            await restic.create("joins")  # proves that the store takes this host's writes
            return await joiner.enter(set_aside)


class _Joiner:
    def __init__(self, supervisor: Supervisor, etcd: Etcd, codec: Codec, ledger: Ledger, settings: Cluster) -> None:
        self._supervisor, self._etcd, self._codec, self._ledger, self._settings = (
            supervisor,
            etcd,
            codec,
            ledger,
            settings,
        )

    def require_unique(self) -> None:
        ledger, settings = self._ledger, self._settings
        for host, member in ledger.all(Member):
            live = ledger.get(Live, host)
            same = (
                "name"
                if member.name == settings.name
                else live and live.record.address == settings.address and "address"
            )
            if same and host != ledger.host and not member.removed:
                cure = f"Change [cluster] {same}; or, if that host is gone, run `jaild cluster leave {member.name}`"
                raise JaildError("conflict", f"The cluster's host {member.name} has this {same}. {cure} on another.")

    async def enter(self, set_aside: bool) -> str:
        ledger = self._ledger
        if (taken := [who for who in await self._users() if self._is_anothers(who)]) and not set_aside:
            names = ", ".join(quote(who.user, 40) for who in taken[:10])
            raise JaildError(
                "conflict",
                f"The cluster has some of this host's users ({len(taken)}) already: {names}. Nothing was changed. "
                "Purge them on one side, or pass --set-aside to keep this host's copies aside, for export.",
            )
        await self._supervisor.tell(SetMembership(ledger.host))  # from here on, it gets no new user or token
        await self.write({}, {(Member, ledger.host): Member(self._settings.name, joining=True)})
        users = await self._users()
        aside = [who for who in users if not await self._claim(who)]
        access = await self._supervisor.ask(GetAccess(), Access)
        for key, record in as_records(access, ledger.name_of).items():
            await self.write({key: 0, (Revoked, key[1]): 0}, {key: record})
        await self.write({}, {(Member, ledger.host): Member(self._settings.name)})
        brought = f"users: {len(users) - len(aside)}, tokens: {len(access.tokens)}"
        return f"{self._settings.name} has joined ({brought}{f', set aside: {len(aside)}' if aside else ''})."

    async def _users(self) -> list[Who]:
        return [who for who in await self._supervisor.holdings() if not who.tenant.startswith(OWN_TENANTS)]

    def _is_anothers(self, who: Who) -> bool:
        return bool((owner := self._ledger.owner_of(who)) and owner.record.host != self._ledger.host)

    async def _claim(self, who: Who) -> bool:
        ledger, name = self._ledger, self._ledger.name_of(who)
        if ledger.owner_of(who) and not self._is_anothers(who):
            return True
        claim: dict[Key, Record] = {(Owner, name): Owner(who, ledger.host), (Dossier, name): Dossier(only_copy=True)}
        if await self.write({(Owner, name): 0}, claim):
            return True
        if not any((each.who, each.host) == (who, ledger.host) for _, each in ledger.all(Leftover)):
            await self.write({}, {(Leftover, secrets.token_hex(6)): Leftover(who, ledger.host, True, time.time())})
        return False

    async def write(self, revisions: Mapping[Key, int], changes: Mapping[Key, Record]) -> bool:
        codec = self._codec
        expected = {codec.key(*key): each for key, each in revisions.items()}
        return (await self._etcd.transact(expected, codec.seal_all(changes) | {codec.tick: b""}, {}))[0]

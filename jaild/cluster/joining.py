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
from jaild.cluster.state.records import ASIDE_TENANTS, Dossier, Leftover, Live, Member, Owner, Record, Revoked
from jaild.cluster.store.restic import Damaged, Restic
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
            if not standing.attached:
                listen(settings.address).close()
            if (member := ledger.get(Member, ledger.host)) and not member.record.joining:
                back = replace(
                    member.record, name=settings.name, address=settings.address, draining=False, removed=False
                )
                await joiner.write({}, {(Member, ledger.host): back})
                return f"{settings.name} is a member, and takes users."
            return await joiner.enter(Member(settings.name, settings.address, await _proof(restic, ledger)), set_aside)


async def _proof(restic: Restic, ledger: Ledger) -> str:
    """That the store is the one that the other hosts have, and takes this one's writes."""
    for _, member in ledger.all(Member):
        try:
            await restic.require(member.proof)
        except Damaged:
            cure = f"Give [cluster] store the same bucket and folder as {member.name} has"
            raise JaildError("invalid_config", f"The checkpoint store is not this cluster's. {cure}.") from None
        break
    return await restic.create("hosts")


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
        if (live := ledger.get(Live, ledger.host)) and live.record.address != settings.address:
            cure = "If this is a copy of it, run `jaild cluster leave --force`; if it has moved, wait for its lease"
            raise JaildError("conflict", f"The host at {live.record.address} has this one's id. {cure}.")
        for host, member in ledger.all(Member):
            for key in ("name", "address") if host != ledger.host and not member.removed else ():
                if getattr(member, key) == getattr(settings, key):
                    cure = (
                        f"Change [cluster] {key}; or, if it is gone, run `jaild cluster leave {member.name}` on another"
                    )
                    if not any(ledger.all(Live)):
                        cure = "No host of it is up. Start one, or begin a new cluster with another [cluster] prefix"
                    raise JaildError("conflict", f"The cluster's host {member.name} has this {key}. {cure}.")

    async def enter(self, member: Member, set_aside: bool) -> str:
        ledger = self._ledger
        if (taken := [who for who in await self._users() if self._is_anothers(who)]) and not set_aside:
            names = ", ".join(quote(who.user, 40) for who in taken[:10])
            raise JaildError(
                "conflict",
                f"The cluster has some of this host's users ({len(taken)}) already: {names}. Nothing was changed. "
                "Purge them on one side, or pass --set-aside to keep this host's copies aside, for export.",
            )
        await self._supervisor.tell(SetMembership(ledger.host))  # from here on, it gets no new user or token
        await self.write({}, {(Member, ledger.host): replace(member, joining=True)})
        users = await self._users()
        aside = [who for who in users if not await self._claim(who)]
        tenants = {who.tenant for who in await self._supervisor.holdings()}
        for name, leftover in ledger.all(Leftover):  # from when it had another id
            if ASIDE_TENANTS + name in tenants:
                await self.write({}, {(Leftover, name): replace(leftover, host=ledger.host)})
        access = await self._supervisor.ask(GetAccess(), Access)
        for key, record in as_records(access, ledger.name_of).items():
            await self.write({key: 0, (Revoked, key[1]): 0}, {key: record})
        await self.write({}, {(Member, ledger.host): member})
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

"""Finds whose request it is, and takes it to that user's owner. Both come from memory, and never from etcd."""

import hmac
from typing import TypeVar

import msgspec
import trio

from jaild.cluster.owning import placement
from jaild.cluster.owning.access import SharedAccess
from jaild.cluster.routing.hosts import Hosts
from jaild.cluster.state.lease import Lease
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import ASIDE_TENANTS, Leftover, Sandboxes
from jaild.cluster.wire.messages import Advice, Declined
from jaild.cluster.wire.supervisor import Supervisor
from jaild.cluster.wire.visit import Outcome, Visit, reply, result_of
from jaild.errors import JaildError
from jaild.protocol.identity import DEFAULT_USER, OWN_TENANTS, Who, check_name
from jaild.protocol.operations import Identify
from jaild.protocol.results import Identity
from jaild.protocol.sandboxes import FindSandbox, SandboxInfo

K = TypeVar("K")
V = TypeVar("V")

_REMEMBER_SECONDS = 2  # who a caller is. The owner's supervisor judges each request anew
_MAX_REMEMBERED = 16384
_SEARCH_SECONDS = 2
_SPARE_SECONDS = 15  # beyond the two leases that a fail-over can take


class _Named(msgspec.Struct):
    user: str | None = None


class _Keyed(msgspec.Struct):
    name: str
    key: str


class Users:
    def __init__(
        self, ledger: Ledger, lease: Lease, supervisor: Supervisor, access: SharedAccess, hosts: Hosts
    ) -> None:
        self._ledger, self._lease, self._supervisor, self._access, self._hosts = (
            ledger,
            lease,
            supervisor,
            access,
            hosts,
        )
        self._callers: dict[object, tuple[Identity, float, int]] = {}
        self._holders: dict[tuple[str, str], Who] = {}

    async def serve(self, visit: Visit, *, restore: bool = True) -> Outcome:
        who = await self.whose(visit)
        if who.tenant.startswith(OWN_TENANTS):
            aside = self._ledger.get(Leftover, who.tenant.removeprefix(ASIDE_TENANTS))
            return await self._hosts.serve(aside.record.host if aside else self._ledger.host, visit)
        return await self._to_owner(visit, who, restore)

    async def whose(self, visit: Visit) -> Who:
        """If a token's own user is not the one that is named, that user's owner refuses it."""
        identity, named = await self._identify(visit), visit.read(_Named).user
        return Who(identity.tenant, identity.user or check_name(DEFAULT_USER if named is None else named))

    async def _identify(self, visit: Visit) -> Identity:
        request, now = visit.request, trio.current_time()
        caller = visit.peer, request.tenant, request.token, request.oauth_user
        if (known := self._callers.get(caller)) and now < known[1] and known[2] == self._access.generation:
            return known[0]
        generation = self._access.generation
        identity = result_of(await self._supervisor.serve(visit.instead(Identify())), Identity)
        _bounded(self._callers)[caller] = identity, now + _REMEMBER_SECONDS, generation
        return identity

    async def _to_owner(self, visit: Visit, who: Who, restore: bool) -> Outcome:
        ledger, declined = self._ledger, dict[str, Declined]()
        deadline = trio.current_time() + 2 * self._lease.seconds + _SPARE_SECONDS
        with self._lease.held():
            while True:
                reason = "No host takes users now, since all are down or draining."
                if host := self._next_host(who, declined):
                    try:
                        return await self._hosts.serve(host, visit, who, restore=restore)
                    except Declined as error:
                        reason = error.message
                        if not self._live_owner(who):
                            declined[host] = error
                if trio.current_time() > deadline:
                    raise JaildError("unavailable", f"{reason} Nothing ran. Retry in a few seconds.")
                with trio.move_on_after(0.25):
                    await ledger.changed.next()
        raise AssertionError("the loop returns or raises")

    def _live_owner(self, who: Who) -> str | None:
        owner = self._ledger.owner_of(who)
        return owner.record.host if owner and self._ledger.is_live(owner.record.host) else None

    def _next_host(self, who: Who, declined: dict[str, Declined]) -> str | None:
        shunned = [host for host, error in declined.items() if error.advice is not Advice.WAIT]
        if host := self._live_owner(who) or placement.place(self._ledger, who, shunned):
            return host
        for error in declined.values():
            if error.advice is Advice.UNABLE:
                raise JaildError(error.code, error.message)
        return placement.place(self._ledger, who)

    # Sandboxes, whose requests name no user.

    async def serve_by_key(self, visit: Visit) -> Outcome:
        self._lease.require()
        sought = visit.read(_Keyed)
        if (who := self._holders.get((sought.name, sought.key)) or self._listed_holder(sought)) is None:
            question = visit.instead(FindSandbox(name=sought.name, key=sought.key))
            found, refused = await self._on_live_hosts(question, SandboxInfo)
            if not found:
                raise max(refused, key=lambda error: error.code != "not_found")
            who = Who(found[0].tenant, found[0].user)
        _bounded(self._holders)[sought.name, sought.key] = who
        return await self._to_owner(visit, who, restore=True)

    def _listed_holder(self, sought: _Keyed) -> Who | None:
        for _, listed in self._ledger.all(Sandboxes):
            if (known := listed.keys.get(sought.name)) and hmac.compare_digest(known[0].encode(), sought.key.encode()):
                return listed.who
        return None

    async def list_keys(self, visit: Visit) -> Outcome:
        self._lease.require()
        listed = (pair for _, each in self._ledger.all(Sandboxes) for pair in each.keys.items())
        keys = {name: key for name, (key, account) in listed if account == visit.peer.account}
        found, refused = await self._on_live_hosts(visit.instead(), dict[str, str])
        for current in found:
            keys |= current
        if refused and visit.request.takes_notices:  # a refusal would hide every other host's sandboxes too
            await visit.remark(refused[0].message)
        return reply(keys)

    async def _on_live_hosts(self, visit: Visit, kind: type[K]) -> tuple[list[K], list[JaildError]]:
        found, refused = await self._hosts.each(lambda host: self._hosts.ask(host, visit, kind, _SEARCH_SECONDS))
        live = [error for host, error in refused.items() if self._ledger.is_live(host) or host == self._ledger.host]
        return list(found.values()), live


def _bounded(cache: dict[K, V]) -> dict[K, V]:
    if len(cache) >= _MAX_REMEMBERED:
        cache.clear()
    return cache

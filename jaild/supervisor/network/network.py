"""Gives each jail its link."""

import select
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from weakref import WeakSet

import trio

from jaild.policy.model import Policy
from jaild.protocol.identity import Who
from jaild.supervisor.audit.log import Audit
from jaild.supervisor.base.settings import Settings
from jaild.supervisor.network.issuer import Issuer
from jaild.supervisor.network.keys import JailKeys
from jaild.supervisor.network.link import Link
from jaild.supervisor.network.relay import Relay
from jaild.supervisor.network.sockets import JailSockets


class Network:
    def __init__(
        self, relay: Relay, own_namespace: int, user_of: Callable[[int], int], settings: Settings, audit: Audit
    ) -> None:
        self._relay, self._own_namespace, self._user_of = relay, own_namespace, user_of
        self._settings, self._audit = settings, audit
        self._by_owner: dict[int, list[Link]] = {}  # started jails; the newest job with a port wins
        self._with_secrets: WeakSet[Link] = WeakSet()
        self.issuer = Issuer()
        settings.after_reload.append(self._rotate)

    async def attach(self, pidfd: int, who: Who, policy: Policy, database: bool) -> Link:
        """Once the jail is confined, and before any guest code runs."""
        keys = None
        if policy.secrets:
            identity = (await self.issuer.issued(policy.secret_names())).identity
            keys = JailKeys(self._settings, self._audit, who, policy, identity)
        sockets = JailSockets(pidfd, self._own_namespace)
        link = Link(self._relay, self._by_owner, self._user_of, sockets, policy, database, keys)
        if keys:
            self._with_secrets.add(link)
        return link

    def _rotate(self) -> None:
        for link in list(self._with_secrets):
            link.send_keys()


@asynccontextmanager
async def open_network(user_of: Callable[[int], int], settings: Settings, audit: Audit) -> AsyncIterator[Network]:
    """Close every link before the block ends. `user_of` gives one number for all of a user's workspaces."""
    with open("/proc/thread-self/ns/net", "rb") as own, select.epoll() as knocks:
        async with trio.open_nursery() as nursery, aclosing(Relay(nursery, knocks)) as relay:
            nursery.start_soon(relay.answer_knocks)
            yield Network(relay, own.fileno(), user_of, settings, audit)
            nursery.cancel_scope.cancel()

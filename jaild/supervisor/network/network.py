"""Gives each jail its link."""

import select
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import trio

from jaild.errors import JaildError
from jaild.policy.model import Policy
from jaild.supervisor.network.link import Link
from jaild.supervisor.network.relay import Relay
from jaild.supervisor.network.sockets import JailSockets


class Network:
    def __init__(self, relay: Relay, own_namespace: int) -> None:
        self._relay, self._own_namespace = relay, own_namespace
        self._by_owner: dict[int, list[Link]] = {}  # started jails; the newest job with a port wins

    def attach(self, pidfd: int, policy: Policy, database: bool) -> Link:
        """While a jail is built: it is confined, its loopback is up and no guest code has run."""
        link = None
        try:
            link = Link(self._relay, self._by_owner, JailSockets(pidfd, self._own_namespace), policy, database)
            link.open_doors()
        except OSError as error:
            if link:
                link.close()
            raise JaildError(
                "sandbox_error",
                f"The jail's network could not be set up ({error.strerror}). The operator should run `jaild doctor`.",
            ) from None
        return link


@asynccontextmanager
async def open_network() -> AsyncIterator[Network]:
    """Every link must be closed before the block ends."""
    with open("/proc/thread-self/ns/net", "rb") as own_namespace, select.epoll() as knocks:
        async with trio.open_nursery() as nursery, aclosing(Relay(nursery, knocks)) as relay:
            nursery.start_soon(relay.answer_knocks)
            yield Network(relay, own_namespace.fileno())
            nursery.cancel_scope.cancel()

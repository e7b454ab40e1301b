"""Gives each jail its link."""

import select
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager

import trio

from jaild.policy.model import Policy
from jaild.supervisor.network.link import Link
from jaild.supervisor.network.relay import Relay
from jaild.supervisor.network.sockets import JailSockets

Attach = Callable[[int, Policy, bool], Link]  # from a jail's pidfd, its policy and whether it has the database


@asynccontextmanager
async def open_network(user_of: Callable[[int], int]) -> AsyncIterator[Attach]:
    """Attach a jail once it is confined and before any guest code runs. Close every link before the block ends.

    `user_of` gives one number for all of a user's workspaces.
    """
    by_owner: dict[int, list[Link]] = {}  # started jails; the newest job with a port wins
    with open("/proc/thread-self/ns/net", "rb") as own, select.epoll() as knocks:
        async with trio.open_nursery() as nursery, aclosing(Relay(nursery, knocks)) as relay:
            nursery.start_soon(relay.answer_knocks)
            yield lambda pidfd, *access: Link(relay, by_owner, user_of, JailSockets(pidfd, own.fileno()), *access)
            nursery.cancel_scope.cancel()

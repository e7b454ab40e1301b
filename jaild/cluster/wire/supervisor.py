"""This host's supervisor. Each connection begins by saying whom it is for, and carries only that one's requests."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import TypeVar

import msgspec

from jaild.client import loops
from jaild.client.connection import Connection
from jaild.client.loops import on_trio  # noqa: F401 (now, since the checkout may be unreadable once root is given up)
from jaild.client.pool import STOPPED
from jaild.client.requester import NOTHING
from jaild.cluster.wire.links import Idle, Link, UnixLink
from jaild.cluster.wire.relay import Broken, relay
from jaild.cluster.wire.visit import AGENT, BeforeAnswer, Outcome, Visit, result_of
from jaild.errors import JaildError
from jaild.protocol import cluster as op
from jaild.protocol.cluster import Ended, Handed, Holding
from jaild.protocol.envelope import Peer, Refusal
from jaild.protocol.identity import Who
from jaild.protocol.operations import Operation

T = TypeVar("T")

_NEWS: msgspec.msgpack.Decoder[Handed | Ended | Refusal] = msgspec.msgpack.Decoder(Handed | Ended | Refusal)


class Attachment:
    def __init__(self, link: UnixLink) -> None:
        self._link = link

    async def next(self) -> tuple[Handed | Ended, list[int]]:
        try:
            message, fds = await self._link.channel.receive_with_fds(_NEWS)
        except EOFError:
            raise JaildError("unavailable", "The supervisor has stopped.") from None
        if isinstance(message, Refusal):
            raise JaildError(message.code, message.message)
        return message, fds


class Supervisor:
    def __init__(self, path: str) -> None:
        self._path, self._idle = path, Idle()

    def close(self) -> None:
        self._idle.close()

    async def serve(self, visit: Visit, before_answer: BeforeAnswer | None = None) -> Outcome:
        link = self._idle.take(visit.peer) or await self._open(visit.peer)
        try:
            return await relay(visit, link, before_answer)
        except Broken:
            return Refusal("sandbox_error", STOPPED)
        finally:
            self._idle.give_back(visit.peer, link)

    async def ask(self, operation: Operation, kind: type[T], tenant: str | None = None, link: Link | None = None) -> T:
        """On the agent's own behalf."""
        return result_of(await self.serve(Visit.own(operation, tenant, link)), kind)

    async def tell(self, operation: Operation, tenant: str | None = None, link: Link | None = None) -> None:
        await self.ask(operation, NOTHING, tenant, link)

    async def standing(self) -> op.Standing:
        return await self.ask(op.GetStanding(), op.Standing)

    async def extend_lease(self, until: float | None) -> None:
        await (self.standing() if until is None else self.tell(op.ExtendLease(until)))

    async def holdings_of(self, who: Who) -> list[Holding]:
        return await self.ask(op.ListHoldings(user=who.user), list[Holding], who.tenant)

    async def holdings(self) -> dict[Who, list[Holding]]:
        found: dict[Who, list[Holding]] = {}
        for each in await self.ask(op.ListHoldings(), list[Holding]):
            found.setdefault(Who(each.saved.tenant, each.saved.user), []).append(each)
        return found

    @asynccontextmanager
    async def attached(self) -> AsyncIterator[Attachment]:
        with closing(await self._open(AGENT)) as link:
            with suppress(EOFError):
                await link.send(Visit.own(op.Attach()).request)
            await (attachment := Attachment(link)).next()
            yield attachment

    async def _open(self, peer: Peer) -> UnixLink:
        sock: socket.socket = (await Connection.open(self._path, loops.running())).socket
        (link := UnixLink(sock)).channel.post(peer)
        return link

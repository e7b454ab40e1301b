"""Serves the connections that the supervisor hands over, one request at a time, within each account's bounds."""

import resource
import socket
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import TypeVar

import msgspec
import trio

from jaild.cluster.base.tasks import alongside, as_refusal, log
from jaild.cluster.routing.table import Route
from jaild.cluster.wire.links import UnixLink
from jaild.cluster.wire.visit import Outcome, Visit
from jaild.errors import JaildError, first_of
from jaild.protocol import framing
from jaild.protocol.cluster import Handed
from jaild.protocol.envelope import Chunk, Peer, Refusal, Request, Resize
from jaild.protocol.shares import Shares

T = TypeVar("T")

_MESSAGE: msgspec.msgpack.Decoder[Request | Chunk | Resize] = msgspec.msgpack.Decoder(Request | Chunk | Resize)
_BYTES = 1 << 30
_FRAME_SECONDS = 60


class _Client(UnixLink):
    """What waits to be sent to it, or has begun to come from it, counts against its account."""

    def __init__(self, sock: socket.socket, handed: Handed, memory: Shares) -> None:
        super().__init__(sock, handed.unread)
        self.memory, self.account = memory, (handed.peer.account, "")

    async def send(self, message: object, fds: Sequence[int] = ()) -> None:
        if fds:
            return await super().send(message, fds)
        self.channel.post(message)
        if unsent := self.channel.send_some():
            try:
                with self.memory.hold(self.account, unsent):
                    await self.channel.flush()
            except JaildError:
                raise EOFError from None  # the account is not reading its replies
        return None

    async def receive(self, decoder: msgspec.msgpack.Decoder[T]) -> T:
        with self.memory.hold(self.account, await self.channel.next_length()):
            return await super().receive(decoder)


class Clients:
    def __init__(self, route: Route) -> None:
        most = min(32768, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)  # one may take three descriptors
        self._route = route
        self._connections = Shares(most, f"the {most} connections that the cluster agent takes")
        self._memory = Shares(_BYTES, f"the {_BYTES >> 20} MiB of requests and replies that the cluster agent holds")

    async def serve(self, handed: Handed, sock: socket.socket) -> None:
        with closing(client := _Client(sock, handed, self._memory)), suppress(EOFError, trio.TooSlowError):
            try:
                with self._connections.hold(client.account, 1):
                    while True:
                        await self._serve_one(handed.peer, client)
            except framing.ProtocolError as error:
                farewell = Refusal("invalid_argument", f"The message is not valid: {error}. Send a smaller one.")
            except JaildError as error:
                farewell = Refusal(error.code, error.message)
            except (EOFError, trio.TooSlowError):
                raise
            except Exception as error:
                if not isinstance(first_of(error), EOFError):
                    log.exception("a client's connection failed")
                return
            with trio.fail_after(1):
                await client.send(farewell)

    async def _serve_one(self, peer: Peer, client: _Client) -> None:
        size = await client.channel.next_length()
        with trio.fail_after(_FRAME_SECONDS):
            request = await client.receive(_MESSAGE)
        if not isinstance(request, Request):  # input for a call that has ended
            return await trio.lowlevel.checkpoint()
        with self._memory.hold(client.account, size):
            outcome = await self._outcome(Visit(peer, request, client))
        with trio.fail_after(_FRAME_SECONDS):
            return await client.send(outcome)

    async def _outcome(self, visit: Visit) -> Outcome:
        try:
            async with alongside(visit.client.notice_hang_up):
                return await self._route(visit)
        except Exception as error:
            if isinstance(cause := first_of(error), EOFError | framing.ProtocolError):
                raise cause from None
            refusal = as_refusal(error)
            return Refusal(refusal.code, refusal.message)

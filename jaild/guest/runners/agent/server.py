"""Accepts connections, and gives each request to the part that answers it."""

import socket
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

import msgspec

from jaild.errors import JaildError
from jaild.guest.processes import Processes
from jaild.protocol import orders
from jaild.protocol.envelope import Refusal
from jaild.protocol.framing import ProtocolError

from . import loop, messages
from .children import Children
from .commands import Commands
from .loop import Wait
from .peer import Peer

if TYPE_CHECKING:
    from .contexts import Contexts
    from .files import Files
    from .watching import Watchers

MAX_CONNECTIONS = 512
_REQUEST: msgspec.msgpack.Decoder[messages.Request] = msgspec.msgpack.Decoder(messages.Request)
_RETRY_SECONDS = 0.1


class Server:
    """Many sandboxes only ever run commands, so each other part is loaded when it is first needed."""

    def __init__(self, order: orders.Serve, home: str, processes: Processes) -> None:
        self._order, self._home, self._children = order, home, Children(processes)
        self._commands = Commands(order.env, home, self._children)
        self._connections = 0
        self._silent: dict[Peer, None] = {}  # with no request in progress, longest first

    def run(self, listener: socket.socket) -> NoReturn:
        loop.start(self._accept(listener))
        loop.run(self._children.reap)

    @cached_property
    def _files(self) -> "Files":
        from .files import Files

        return Files(self._home)

    @cached_property
    def _watchers(self) -> "Watchers":
        from .watching import Watchers

        return Watchers(self._home)

    @cached_property
    def _contexts(self) -> "Contexts":
        from .contexts import Contexts

        return Contexts(self._order.interpreters, self._home, self._children)

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            await Wait(read=[listener.fileno()])
            if self._connections >= MAX_CONNECTIONS:
                await Wait(until=lambda: self._silent or self._connections < MAX_CONNECTIONS)
                if self._connections >= MAX_CONNECTIONS:
                    next(iter(self._silent)).hang_up()
                await Wait(until=lambda: self._connections < MAX_CONNECTIONS)
            try:
                loop.start(self._converse(listener.accept()[0]))
                self._connections += 1
            except (OSError, MemoryError):
                await Wait(seconds=_RETRY_SECONDS)

    async def _converse(self, connection: socket.socket) -> None:
        peer = Peer(connection)
        try:
            with suppress(EOFError, ProtocolError):
                peer.post(messages.Refused(await self._answer_until_refused(peer)))
                self._silent[peer] = None
                await peer.linger()
        finally:
            self._silent.pop(peer, None)
            self._connections -= 1
            connection.close()

    async def _answer_until_refused(self, peer: Peer) -> Refusal:
        try:
            while True:
                self._silent[peer] = None
                await peer.flush()
                request = await peer.receive(_REQUEST)
                del self._silent[peer]
                peer.post(await self._answer(request, peer))
        except JaildError as error:
            return Refusal(error.code, error.message)
        except (OSError, ValueError, OverflowError, MemoryError, RecursionError) as error:
            return Refusal("sandbox_error", f"The sandbox could not do this ({error!r:.200}). Check it, and retry.")

    async def _answer(self, request: messages.Request, peer: Peer) -> messages.Message:
        if isinstance(request, messages.CommandRequest):
            return await self._commands.answer(request, peer)
        if isinstance(request, messages.FileRequest):
            return await self._files.answer(request, peer)
        if isinstance(request, messages.WatchRequest):
            return await self._watchers.answer(request, peer)
        return await self._contexts.answer(request, peer)

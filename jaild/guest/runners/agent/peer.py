"""One connection to the agent. Any program in the sandbox can make one too, so nothing is assumed of it."""

import math
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from jaild.errors import JaildError
from jaild.protocol import framing

from .loop import Wait
from .messages import MAX_REQUEST, PIECE, Data, Done, Message

T = TypeVar("T")

_DATA: msgspec.msgpack.Decoder[Data | Done] = msgspec.msgpack.Decoder(Data | Done)
_SMALL = 2 * PIECE
_ROOM_FOR_LARGE = 32 << 20  # for all the larger frames that are on their way
_SECONDS_FOR_LARGE = 30


class Peer:
    """A lost one is EOFError."""

    _promised = 0

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket, self._fd = connection, connection.fileno()
        self._incoming, self.outgoing = bytearray(), bytearray()

    def post(self, message: Message) -> None:
        self.outgoing += framing.encode(message)

    async def send(self, message: Message) -> None:
        """Waits whenever a piece's worth has gathered, which gives the others a turn."""
        self.post(message)
        if len(self.outgoing) >= PIECE:
            await Wait(seconds=0)
            await self.flush()

    async def flush(self) -> None:
        while self._send_some():
            await Wait(write=[self._fd])

    async def attend(self, until: Callable[[], object]) -> None:
        """Sends whatever is posted meanwhile."""
        while not until():
            if self._send_some():
                await Wait(write=[self._fd], until=until)
            else:
                await self.wait(until=lambda: self.outgoing or until())

    async def wait(
        self, *, write: int | None = None, until: Callable[[], object] = bool, seconds: float = math.inf
    ) -> None:
        fds = () if write is None else [write]
        if self._fd in await Wait(write=fds, hang_up=self._fd, until=until, seconds=seconds):
            raise EOFError

    async def receive(self, decoder: msgspec.msgpack.Decoder[T]) -> T:
        while (length := framing.announced(self._incoming, MAX_REQUEST)) is None:
            await self._fill()
        large = length if length > _SMALL else 0
        if Peer._promised + large > _ROOM_FOR_LARGE:
            raise JaildError("busy", "The sandbox is receiving too many large requests at once. Retry.")
        deadline = time.monotonic() + (_SECONDS_FOR_LARGE if large else math.inf)
        Peer._promised += large
        try:
            while (body := framing.take(self._incoming, MAX_REQUEST)) is None:
                await self._fill(deadline - time.monotonic())
        finally:
            Peer._promised -= large
        return framing.decode(body, decoder)

    async def pieces(self) -> AsyncIterator[bytes]:
        while isinstance(message := await self.receive(_DATA), Data):
            yield message.data

    async def linger(self) -> None:
        """Closing on a peer that is still sending resets the connection, and it might never see the last answer."""
        await self.flush()
        while True:
            self._incoming.clear()
            await self._fill()

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    async def _fill(self, seconds: float = math.inf) -> None:
        await Wait(read=[self._fd], seconds=seconds)
        try:
            data = self._socket.recv(_SMALL)
        except OSError:  # also when the time is up
            raise EOFError from None
        if not data:
            raise EOFError
        self._incoming += data

    def _send_some(self) -> int:
        try:
            while self.outgoing:
                del self.outgoing[: self._socket.send(self.outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            raise EOFError from None
        return len(self.outgoing)

"""Frames over a socket, on trio."""

import socket
from collections.abc import Sequence
from typing import TypeVar

import msgspec
import trio

from jaild.protocol import framing
from jaild.protocol.wire import Wire

T = TypeVar("T")


class Channel(Wire):
    async def flush(self) -> None:
        while self.send_some():
            await trio.lowlevel.wait_writable(self.socket)

    def offer(self, message: object, fds: Sequence[int]) -> bool:
        """Begin a frame that carries descriptors, unless the peer is behind. `flush` sends the rest of a long one."""
        if self.send_some():
            return False
        frame = framing.encode(message)
        try:
            self._outgoing += frame[socket.send_fds(self.socket, [frame], fds) :]
        except BlockingIOError:
            return False
        except OSError as error:
            raise EOFError from error
        return True

    async def send(self, message: object, fds: Sequence[int] = ()) -> None:
        if not fds:
            self.post(message)
        while fds and not self.offer(message, fds):
            await trio.lowlevel.wait_writable(self.socket)
        await self.flush()

    async def next_length(self) -> int:
        """Wait for the next frame's header, and leave it in place."""
        while (length := framing.announced(self._incoming, self._limit)) is None:
            await trio.lowlevel.wait_readable(self.socket)
            self.fill()
        return length

    async def receive(self, decoder: msgspec.msgpack.Decoder[T]) -> T:
        while (body := self.take()) is None:
            await trio.lowlevel.wait_readable(self.socket)
            self.fill()
        return framing.decode(body, decoder)

    async def receive_with_fds(self, decoder: msgspec.msgpack.Decoder[T]) -> tuple[T, list[int]]:
        """Descriptors arrive with a frame's first byte, so this never reads past the frame's end."""
        fds: list[int] = []
        while (body := self.take()) is None:
            missing = framing.HEADER + (framing.announced(self._incoming, self._limit) or 0) - len(self._incoming)
            if not self.fill(missing, fds):
                await trio.lowlevel.wait_readable(self.socket)
        return framing.decode(body, decoder), fds

"""Frames over a socket, on trio."""

import os
import select
import socket
from collections.abc import Sequence
from typing import TypeVar

import msgspec
import trio

from jaild.protocol import framing

T = TypeVar("T")


class Channel:
    """Both directions are buffered, so a cancelled call never leaves half a frame. A lost peer is EOFError."""

    def __init__(self, sock: socket.socket, limit: int = framing.MAX_FRAME) -> None:
        sock.setblocking(False)
        self.socket = sock
        self._limit = limit
        self._incoming = bytearray()
        self._outgoing = bytearray()

    def post(self, message: object) -> None:
        """Queue a message for the next `flush`."""
        self._outgoing += framing.encode(message)

    def send_some(self) -> int:
        """Write what fits without waiting. Returns the number of bytes that are left."""
        try:
            while self._outgoing:
                del self._outgoing[: self.socket.send(self._outgoing, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError as error:
            raise EOFError from error
        return len(self._outgoing)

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

    def fill(self, most: int = 1 << 16, fds: list[int] | None = None) -> bool:
        """Read what has arrived, if anything has, without waiting. Descriptors are dropped unless `fds` takes them."""
        try:
            data, received = (self.socket.recv(most), []) if fds is None else socket.recv_fds(self.socket, most, 2)[:2]
        except BlockingIOError:
            return False
        except OSError as error:
            raise EOFError from error
        if not data:
            raise EOFError
        self._incoming += data
        if fds is not None:
            fds += received
        for fd in received:
            os.set_inheritable(fd, False)
        return True

    def take(self) -> bytearray | None:
        return framing.take(self._incoming, self._limit)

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

    def hung_up(self) -> bool:
        poll = select.poll()
        poll.register(self.socket, select.POLLRDHUP)
        return bool(poll.poll(0))

    def close(self) -> None:
        self.socket.close()

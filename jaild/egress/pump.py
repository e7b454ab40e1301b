"""Copies a TCP connection both ways."""

import fcntl
import os
import select
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import ClassVar

import trio
from trio.socket import SocketType

_CHUNK = 1 << 20
_KERNEL_BUFFER = 512 << 10
_MAX_SPARES = 4


def prepare(connection: SocketType, *, in_jail: bool, buffer: int = _KERNEL_BUFFER) -> None:
    """Bound the kernel's buffers, and make every end but a clean one a reset, even the relay's death.

    A guest must not take a cut download for a whole one.
    """
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, buffer)
    if in_jail:  # a distant server needs the kernel's own tuning, which tcp_rmem and tcp_wmem bound
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, buffer)


def end_cleanly(connection: SocketType) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 0, 0))


async def pump(guest: SocketType, server: SocketType, turn: trio.Lock, answered: Callable[[], object]) -> None:
    """Returns when both directions have ended. `answered` is called whenever the server sends.

    A jail's connections share one `turn`, so that opening many takes no time from other jails.
    """

    async def direction(source: SocketType, sink: SocketType, on_data: Callable[[], object]) -> None:
        try:
            await _copy(source, sink, turn, on_data)
        except OSError:
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(direction, guest, server, lambda: None)
        nursery.start_soon(direction, server, guest, answered)


async def _copy(source: SocketType, sink: SocketType, turn: trio.Lock, on_data: Callable[[], object]) -> None:
    """Raises if the source fails. A sink that fails may still have an answer for the other direction to carry."""
    while True:
        await trio.lowlevel.wait_readable(source)
        with suppress(BlockingIOError), _Pipe.borrowed() as pipe:
            async with turn:
                pipe.fill(source)
            try:
                if not pipe.size:
                    sink.shutdown(socket.SHUT_WR)
                    end_cleanly(sink)
                    return
                on_data()
                await pipe.drain(sink)
            except OSError:
                return


class _Pipe:
    """Moves bytes between sockets without copying them. A direction holds one only while it has bytes under way."""

    _spares: ClassVar[list["_Pipe"]] = []

    def __init__(self) -> None:
        self.size = 0
        self._out, self._in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with suppress(PermissionError):  # past the kernel's quota for one user, pipes are small but still work
            fcntl.fcntl(self._in, fcntl.F_SETPIPE_SZ, _CHUNK)

    @classmethod
    @contextmanager
    def borrowed(cls) -> Iterator["_Pipe"]:
        try:
            pipe = cls._spares.pop()  # in one step, since a client pumps in several threads
        except IndexError:
            pipe = cls()
        try:
            yield pipe
        finally:
            if pipe.size or len(cls._spares) >= _MAX_SPARES:  # only an empty pipe may serve another connection
                os.close(pipe._out)
                os.close(pipe._in)
            else:
                cls._spares.append(pipe)

    def fill(self, source: SocketType) -> None:
        """Stays empty at the stream's end."""
        with suppress(BlockingIOError):
            self.size = os.splice(source.fileno(), self._in, _CHUNK)
        if not self.size:  # splice also stops at TCP's urgent mark, which only a read gets past
            self.size = os.write(self._in, os.read(source.fileno(), select.PIPE_BUF))

    async def drain(self, sink: SocketType) -> None:
        while self.size:
            try:
                self.size -= os.splice(self._out, sink.fileno(), self.size)
            except BlockingIOError:
                await trio.lowlevel.wait_writable(sink)

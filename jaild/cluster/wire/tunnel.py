"""A connection into a jail, for a client that may be on another host. There it arrives as a socket on loopback."""

import socket
import struct
from collections.abc import Callable
from contextlib import suppress

import msgspec
import trio

from jaild.cluster.base.tasks import alongside
from jaild.cluster.wire.links import Link, UnixLink
from jaild.protocol.dial import BUFFER
from jaild.protocol.envelope import Chunk

_CHUNK = msgspec.msgpack.Decoder(Chunk)
_PIECE = 64 << 10
_LINGER_SECONDS = 30  # a client may hang up as soon as it has written, and the server may be slow to read
_RESET = struct.pack("ii", 1, 0)


async def join(client: Link, far: Link, first: Chunk, connection: socket.socket | None) -> None:
    """Returns when the connection is over. `connection` is the supervisor's, and None if `far` is another host."""
    if connection is None:
        client.linger = _LINGER_SECONDS
        ours, theirs = await _pair()
        with ours:
            with theirs:
                await client.send(first, [theirs.fileno()])
            await _carry(far, ours, client.hung_up)
    elif isinstance(client, UnixLink):
        with connection:
            await client.send(first, [connection.fileno()])
        await client.receive(_CHUNK)  # it counts against the user's share until the client hangs up
    else:
        client.linger = _LINGER_SECONDS
        with connection:
            await client.send(first)
            await _carry(client, connection, lambda: False)


async def _pair() -> tuple[socket.socket, socket.socket]:
    """TCP, as the client was promised: unlike a Unix socket, it can pass a reset on."""
    with socket.create_server(("127.0.0.1", 0)) as listener, trio.socket.socket() as theirs:
        for each in (listener, theirs):
            each.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER)
            each.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER)
        listener.setblocking(False)
        await theirs.connect(listener.getsockname())
        while True:
            await trio.lowlevel.wait_readable(listener)
            ours, address = listener.accept()
            if address == theirs.getsockname():
                return ours, socket.socket(fileno=theirs.detach())
            ours.close()  # any local account can connect


async def _carry(link: Link, connection: socket.socket, abandoned: Callable[[], bool]) -> None:
    """An empty Chunk ends one direction. A link that ends without one is a reset."""
    received_all = False

    async def inward() -> None:
        nonlocal received_all
        while data := (await link.receive(_CHUNK)).data:
            with suppress(trio.BrokenResourceError):  # it may have answered first, and reading finds that
                await stream.send_all(data)
        received_all = True
        with suppress(trio.BrokenResourceError):
            await stream.send_eof()
        await link.receive(_CHUNK)

    with trio.socket.from_stdlib_socket(connection) as own, suppress(EOFError, trio.BrokenResourceError):
        stream = trio.SocketStream(own)
        try:
            async with alongside(inward):
                while data := await stream.receive_some(_PIECE):
                    await link.send(Chunk(bytes(data)))
                await link.send(Chunk(b""))
                while not (received_all or abandoned()):
                    await trio.sleep(0.1)
        finally:
            if not received_all:
                own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)

"""Messages in frames, over a Unix socket, over TLS, or within this process. A lost peer is EOFError."""

import math
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Sequence
from typing import Any, TypeVar

import msgspec
import trio

from jaild.protocol import framing, wire
from jaild.protocol.channel import Channel
from jaild.protocol.envelope import Chunk

T = TypeVar("T")

_LOOK_SECONDS = 0.5
_MAX_IDLE = 32


class Link:
    linger = _LOOK_SECONDS  # after a hang-up, for what the peer sent last to be passed on
    spent = False  # it carries no further request

    async def send(self, message: object, fds: Sequence[int] = ()) -> None:
        raise NotImplementedError

    async def receive(self, decoder: msgspec.msgpack.Decoder[T]) -> T:
        raise NotImplementedError

    def hung_up(self) -> bool:
        return False

    def close(self) -> None:
        pass

    async def notice_hang_up(self) -> None:
        """Reading would, but nothing reads while a request waits, or while its input is not taken."""
        while not self.hung_up():
            await trio.sleep(_LOOK_SECONDS)
        await trio.sleep(self.linger)
        raise EOFError


class UnixLink(Link):
    def __init__(self, sock: socket.socket, unread: bytes = b"") -> None:
        self.channel = Channel(sock, unread=unread)

    async def send(self, message: object, fds: Sequence[int] = ()) -> None:
        await self.channel.send(message, fds)

    async def receive(self, decoder: msgspec.msgpack.Decoder[T]) -> T:
        return await self.channel.receive(decoder)

    def hung_up(self) -> bool:
        return self.channel.hung_up()

    def close(self) -> None:
        self.channel.close()


class TlsLink(Link):
    def __init__(self, stream: trio.SSLStream[trio.SocketStream]) -> None:
        self.stream, self._socket, self._incoming = stream, stream.transport_stream.socket, bytearray()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in ((socket.TCP_KEEPIDLE, 5), (socket.TCP_KEEPINTVL, 2), (socket.TCP_KEEPCNT, 5)):
            self._socket.setsockopt(socket.IPPROTO_TCP, option, value)

    async def send(self, message: object, fds: Sequence[int] = ()) -> None:
        assert not fds
        try:
            await self.stream.send_all(framing.encode(message))
        except trio.BrokenResourceError as error:
            raise EOFError from error

    async def receive(self, decoder: msgspec.msgpack.Decoder[T]) -> T:
        while (body := framing.take(self._incoming, framing.MAX_FRAME)) is None:
            try:
                data = await self.stream.receive_some()
            except trio.BrokenResourceError as error:
                raise EOFError from error
            if not data:
                raise EOFError
            self._incoming += data
        return framing.decode(body, decoder)

    def hung_up(self) -> bool:
        return wire.hung_up(self._socket.fileno())

    def close(self) -> None:
        self._socket.close()


class OwnLink(Link):
    """The agent itself as a client."""

    def __init__(
        self, sink: Callable[[bytes], Awaitable[object]] | None = None, source: AsyncIterator[bytes] | None = None
    ) -> None:
        self._sink, self._source = sink, source

    async def send(self, message: object, fds: Sequence[int] = ()) -> None:
        if self._sink and isinstance(message, Chunk):
            await self._sink(message.data)

    async def receive(self, decoder: msgspec.msgpack.Decoder[T]) -> T:
        if self._source is None:
            await trio.sleep(math.inf)
        assert self._source
        chunk: Any = Chunk(await anext(self._source, b""))
        self._source = self._source if chunk.data else None
        return chunk  # type: ignore[no-any-return]


class Idle:
    """Links that wait for their next request, by where they lead."""

    def __init__(self) -> None:
        self._links: dict[object, list[Link]] = {}

    def take(self, place: object) -> Link | None:
        links = self._links.get(place, [])
        while links:
            if not (link := links.pop()).hung_up():
                return link
            link.close()
        return None

    def give_back(self, place: object, link: Link) -> None:
        if link.spent or len(links := self._links.setdefault(place, [])) >= _MAX_IDLE:
            link.close()
        else:
            links.append(link)

    def close(self, wanted: Container[object] = ()) -> None:
        for place in [each for each in self._links if each not in wanted]:
            for link in self._links.pop(place):
                link.close()

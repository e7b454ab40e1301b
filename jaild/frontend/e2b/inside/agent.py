"""A connection to a sandbox's agent. Whatever it sends is untrusted."""

import socket
from collections.abc import AsyncGenerator, Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
import trio

from jaild.errors import JaildError
from jaild.frontend.http.refusals import HttpError
from jaild.guest.runners.agent.messages import MAX_ANSWER, PIECE, Data, Done, Message, Refused
from jaild.protocol import framing
from jaild.protocol.channel import Channel

T = TypeVar("T", bound=Message)

_COPIES = 4  # of an answer, on its way out
MEMORY = _COPIES * PIECE  # what every request holds
_MAX_REFUSAL = 1000


class Lost(HttpError):
    def __init__(self, how: str) -> None:
        cure = "It may have been killed or paused, or have run out of memory. Check it, and what this request did."
        super().__init__(502, "unavailable", f"The sandbox {how}. {cure}")


class Agent:
    def __init__(self, connection: socket.socket, take_memory: Callable[[int], None]) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._channel, self._take_memory = _Channel(connection, MAX_ANSWER), take_memory
        self._largest = PIECE

    def has_more(self) -> bool:
        """Whether `receive` would return without waiting."""
        return self._channel.has_frame()

    async def send(self, message: Message) -> None:
        try:
            await self._channel.send(message)
        except EOFError:
            raise Lost("ended the connection") from None

    async def send_data(self, data: bytes) -> None:
        """Raises the agent's refusal as soon as there is one, and not only after the last piece."""
        for start in range(0, len(data), PIECE):
            await self.send(Data(data[start : start + PIECE]))
            await trio.lowlevel.checkpoint()
            if self._channel.has_news():
                await self.receive(Refused)

    async def receive(self, *kinds: type[T]) -> T:
        try:
            if (length := await self._channel.next_length()) > self._largest + PIECE:
                self._take_memory(_COPIES * (length - self._largest))
                self._largest = length
            answer: T | Refused = await self._channel.receive(_decoder(kinds))
        except EOFError:
            raise Lost("ended the connection") from None
        except framing.ProtocolError:
            raise Lost("gave an answer that made no sense") from None
        if isinstance(answer, Refused):
            raise JaildError(answer.refusal.code, answer.refusal.message[:_MAX_REFUSAL])
        return answer

    async def ask(self, request: Message, kind: type[T]) -> T:
        await self.send(request)
        return await self.receive(kind)

    async def series(self, kind: type[T]) -> AsyncGenerator[T]:
        while isinstance(answer := await self.receive(kind, Done), kind):
            yield answer


class _Channel(Channel):
    def has_frame(self) -> bool:
        return len(self._incoming) >= framing.HEADER + int.from_bytes(self._incoming[: framing.HEADER])

    def has_news(self) -> bool:
        try:
            return bool(self._incoming) or self.fill()
        except EOFError:
            return True


@cache
def _decoder(kinds: tuple[type[Message], ...]) -> msgspec.msgpack.Decoder[Any]:
    union: Any = Refused
    for kind in kinds:
        union |= kind
    return msgspec.msgpack.Decoder(union)

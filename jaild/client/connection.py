"""One connection to the supervisor, which carries one request at a time."""

import os
import socket
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from typing import Self

import msgspec

from jaild.client.loops import Loop
from jaild.errors import JaildError
from jaild.protocol import framing
from jaild.protocol.envelope import Chunk, Notice, Refusal, Reply, Resize
from jaild.protocol.shares import Overloaded
from jaild.protocol.wire import Wire

Source = AsyncIterable[bytes | Resize]
Sink = Callable[[int, bytes], Awaitable[None]]
Listener = Callable[[str], object]

_Message = Chunk | Reply | Refusal | Notice
_MESSAGE: msgspec.msgpack.Decoder[_Message] = msgspec.msgpack.Decoder(_Message)


class Connection(Wire):
    def __init__(self, sock: socket.socket, loop: Loop) -> None:
        super().__init__(sock)
        self.loop = loop  # its present user's
        self.listener: Listener | None = None  # likewise
        self.descriptors: list[int] | None = None  # those that came, if any are wanted

    @classmethod
    async def open(cls, path: str, loop: Loop) -> Self:
        try:
            sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        except OSError as error:
            raise Overloaded(f"This process cannot open another connection ({error.strerror})") from None
        try:
            for _ in range(200):
                with suppress(BlockingIOError):  # its backlog is full
                    sock.connect(path)
                    return cls(sock, loop)
                await loop.sleep(0.05)
            raise Overloaded("The supervisor is overloaded: its backlog of new connections stayed full for 10 s")
        except BaseException as error:
            sock.close()
            if isinstance(error, PermissionError):
                cure = (
                    "The operator can grant access with `sudo jaild install --for ACCOUNT` or, without the service, "
                    "by adding the account to the group jaild."
                )
                raise JaildError("not_allowed", f"This account may not use {path}. {cure}") from None
            if isinstance(error, OSError):
                cure = "Ask the operator to start one with `sudo jaild serve`, or to run `sudo jaild install`."
                raise JaildError("unavailable", f"No jaild supervisor is listening on {path}. {cure}") from None
            raise

    async def send(self, message: object) -> bool:
        """False if the supervisor has hung up. Its refusal may still be waiting to be read."""
        self.post(message)
        try:
            while self.send_some():
                await self.loop.writable(self.socket)
        except EOFError:
            return False
        return True

    async def receive(self) -> Chunk | Reply | Refusal:
        while True:
            while (body := self.take()) is None:
                await self.loop.readable(self.socket)
                self.fill(fds=self.descriptors)
            if not isinstance(message := framing.decode(body, _MESSAGE), Notice):
                return message
            if self.listener:
                self.listener(message.text)

    async def answer(self, sink: Sink | None) -> Reply | Refusal:
        while isinstance(message := await self.receive(), Chunk):
            if sink:
                await sink(message.stream, message.data)
        return message

    async def answer_while_sending(self, source: Source, sink: Sink | None) -> Reply | Refusal | Exception:
        """If `source` raises, the request is cancelled, and the exception is the result."""
        failures: list[Exception] = []

        async def send() -> None:
            # This may be a thread that outlives the call, so it takes a descriptor that nobody closes under it.
            try:
                with self.socket.dup() as sock:
                    sender = Connection(sock, self.loop)
                    async for item in source:
                        if item and not await sender.send(item if isinstance(item, Resize) else Chunk(item)):
                            return
                    await sender.send(Chunk(b""))
            except Exception as error:
                failures.append(error)
                self._shut_down()

        try:
            return await self.loop.alongside(send, self.answer(sink))
        except EOFError:
            if not failures:
                raise
            return failures[0]

    def close(self) -> None:
        """Ends the request, even while a sender or a forked child has the socket too."""
        self._shut_down()
        self.socket.close()
        while self.descriptors:
            os.close(self.descriptors.pop())

    def _shut_down(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

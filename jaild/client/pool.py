"""A client's connections to the supervisor: one for each call in progress, and a few idle ones."""

import resource
import socket
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import nullcontext, suppress
from weakref import WeakValueDictionary

import msgspec
import trio

from jaild.errors import JaildError, first_of
from jaild.protocol import framing
from jaild.protocol.channel import Channel
from jaild.protocol.envelope import Chunk, Refusal, Reply, Request, Resize
from jaild.protocol.shares import Overloaded, Shares

Source = AsyncIterable[bytes | Resize]
Sink = Callable[[int, bytes], Awaitable[None]]
Sender = tuple[str | None, str | None]  # a token or a tenant, and a user

_MAX_IDLE = 16
_LARGE = 64 << 10
_UNREAD = "The supervisor stopped before it read this call, and nothing ran. Retry in a few seconds."
_MESSAGE: msgspec.msgpack.Decoder[Chunk | Reply | Refusal] = msgspec.msgpack.Decoder(Chunk | Reply | Refusal)


class Pool:
    def __init__(self, path: str) -> None:
        self.path = path
        self._idle: list[Channel] = []
        most = min(16384, resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 7 // 8)
        self._connections = Shares(most, f"the {most} connections that this process may open to the supervisor")
        self._senders: WeakValueDictionary[Sender, trio.Lock] = WeakValueDictionary()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def exchange(self, request: Request, who: Sender, source: Source | None, sink: Sink | None) -> msgspec.Raw:
        """A request is sent once and never again, because it may have run. Cancelling this cancels it."""
        if len(request.operation) > framing.MAX_FRAME - 4096:
            raise JaildError("too_large", "The request is over the 20 MiB limit. Send it in smaller pieces.")
        with self._connections.hold(who, 1):
            answer = await self._exchange(request, who, source, sink)
        if isinstance(answer, Refusal):
            raise JaildError(answer.code, answer.message)
        return answer.result

    async def _exchange(
        self, request: Request, who: Sender, source: Source | None, sink: Sink | None
    ) -> Reply | Refusal:
        channel, sent, reusable = await self._connection(), False, False
        try:
            # The supervisor learns whose a request is only once it has all of it, so a user's large ones go in turn.
            async with self._senders.setdefault(who, trio.Lock()) if len(request.operation) > _LARGE else nullcontext():
                with suppress(EOFError):  # a refusal may be waiting to be read
                    await channel.send(request)
                    sent = True
            if source is None:
                answer, reusable = await _answer(channel, sink), True
            else:
                answer = await _answer_while_sending(channel, source, sink)
        except (EOFError, framing.ProtocolError) as error:
            # A Unix socket is reset only if its peer left something unread.
            if not sent or (source is None and isinstance(error.__cause__, ConnectionResetError)):
                raise JaildError("unavailable", _UNREAD) from None
            raise JaildError(
                "sandbox_error",
                "The supervisor stopped during this call, which may or may not have taken effect. Workspace files "
                "are kept: check them, then call again.",
            ) from None
        finally:
            if reusable and len(self._idle) < _MAX_IDLE:
                self._idle.append(channel)
            else:
                channel.close()
        return answer

    async def begin(self, request: Request) -> tuple[Channel, bytes]:
        """For a request that answers with one Chunk, and lasts until the caller closes its connection."""
        channel = await self._connection()
        try:
            with suppress(EOFError):
                await channel.send(request)
            with suppress(EOFError, framing.ProtocolError):
                match await channel.receive(_MESSAGE):
                    case Chunk(data=data):
                        return channel, data
                    case Refusal(code=code, message=message):
                        raise JaildError(code, message)
            raise JaildError("sandbox_error", "The supervisor stopped during this call. Call again.")
        except BaseException:
            channel.close()
            raise

    async def _connection(self) -> Channel:
        while self._idle:
            if not (channel := self._idle.pop()).hung_up():
                return channel
            channel.close()
        try:
            sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        except OSError as error:
            raise Overloaded(f"This process cannot open another connection ({error.strerror})") from None
        try:
            for _ in range(200):
                with suppress(BlockingIOError):  # its backlog is full
                    sock.connect(self.path)
                    return Channel(sock)
                await trio.sleep(0.05)
            raise Overloaded("The supervisor is overloaded: its backlog of new connections stayed full for 10 s")
        except BaseException as error:
            sock.close()
            if isinstance(error, PermissionError):
                cure = "The operator can grant access with `sudo jaild install --for ACCOUNT`."
                raise JaildError("not_allowed", f"This account may not use {self.path}. {cure}") from None
            if isinstance(error, OSError):
                cure = "Ask the operator to start one with `sudo jaild serve`, or to run `sudo jaild install`."
                raise JaildError("unavailable", f"No jaild supervisor is listening on {self.path}. {cure}") from None
            raise


async def _answer(channel: Channel, sink: Sink | None) -> Reply | Refusal:
    while isinstance(message := await channel.receive(_MESSAGE), Chunk):
        if sink:
            await sink(message.stream, message.data)
    return message


async def _answer_while_sending(channel: Channel, source: Source, sink: Sink | None) -> Reply | Refusal:
    async def send() -> None:
        with suppress(EOFError):
            async for item in source:
                if item:
                    await channel.send(Chunk(item) if isinstance(item, bytes) else item)
            await channel.send(Chunk(b""))

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send)
            answer = await _answer(channel, sink)
            nursery.cancel_scope.cancel()
    except ExceptionGroup as group:
        raise first_of(group) from None
    return answer

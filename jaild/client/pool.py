"""A client's connections to the supervisor: one for each call in progress, and a few idle ones."""

import os
import resource
from contextlib import suppress
from weakref import WeakValueDictionary

import msgspec

from jaild.client.connection import Connection, Listener, Sink, Source
from jaild.client.loops.interface import Lock, Loop
from jaild.errors import JaildError
from jaild.protocol import framing
from jaild.protocol.envelope import Chunk, Refusal, Reply, Request
from jaild.protocol.shares import Shares

Sender = tuple[str | None, str | None]  # a token or a tenant, and a user

_MAX_IDLE = 16
_LARGE = 64 << 10
_UNREAD = "The supervisor stopped before it read this call, and nothing ran. Retry in a few seconds."
STOPPED = (
    "The supervisor stopped during this call, which may or may not have taken effect. Workspace files are kept: check "
    "them, then call again."
)


class Pool:
    def __init__(self, path: str) -> None:
        self.path = path
        self._idle: list[Connection] = []
        self._start_afresh()

    def close(self) -> None:
        while connection := self._take_idle():
            connection.socket.close()  # with no shutdown, because after a fork the parent still uses it

    async def exchange(
        self,
        loop: Loop,
        request: Request,
        who: Sender,
        source: Source | None,
        sink: Sink | None,
        listener: Listener | None,
    ) -> msgspec.Raw:
        """A request is sent once and never again, because it may have run. Cancelling this cancels it."""
        if len(request.operation) > framing.MAX_FRAME - 4096:
            raise JaildError("too_large", "The request is over the 20 MiB limit. Send it in smaller pieces.")
        if self._process != os.getpid():
            self._start_afresh()
        with self._shares.hold(who, 1):
            answer = await self._exchange(await self._connection(loop, listener), request, who, source, sink)
        if isinstance(answer, Reply):
            return answer.result
        raise JaildError(answer.code, answer.message) if isinstance(answer, Refusal) else answer

    async def _exchange(
        self, connection: Connection, request: Request, who: Sender, source: Source | None, sink: Sink | None
    ) -> Reply | Refusal | Exception:
        sent = reusable = False
        try:
            large = len(request.operation) > _LARGE
            sent = await (self._send_in_turn(connection, request, who) if large else connection.send(request))
            if source is not None:
                return await connection.answer_while_sending(source, sink)
            answer, reusable = await connection.answer(sink), True
        except (EOFError, framing.ProtocolError) as error:
            # A Unix socket is reset only if its peer left something unread.
            if not sent or (source is None and isinstance(error.__cause__, ConnectionResetError)):
                raise JaildError("unavailable", _UNREAD) from None
            raise JaildError("sandbox_error", STOPPED) from None
        finally:
            if reusable and len(self._idle) < _MAX_IDLE:
                self._idle.append(connection)
            else:
                connection.close()
        return answer

    async def begin(self, loop: Loop, request: Request, listener: Listener | None) -> tuple[Connection, bytes]:
        """For a request that answers with one Chunk, and lasts until the caller closes its connection."""
        if self._process != os.getpid():
            self._start_afresh()
        connection = await self._connection(loop, listener)
        connection.descriptors = []
        try:
            await connection.send(request)
            with suppress(EOFError, framing.ProtocolError):
                match await connection.receive():
                    case Chunk(data=data):
                        return connection, data
                    case Refusal(code=code, message=message):
                        raise JaildError(code, message)
            raise JaildError("sandbox_error", "The supervisor stopped during this call. Call again.")
        except BaseException:
            connection.close()
            raise

    async def _send_in_turn(self, connection: Connection, request: Request, who: Sender) -> bool:
        """The supervisor learns whose a request is only once it has all of it, so a user's large ones go in turn."""
        async with self._senders.setdefault(who, connection.loop.lock()):
            return await connection.send(request)

    async def _connection(self, loop: Loop, listener: Listener | None) -> Connection:
        while (connection := self._take_idle()) and connection.hung_up():
            connection.close()
        connection = connection or await Connection.open(self.path, loop)
        connection.loop, connection.listener = loop, listener
        return connection

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _start_afresh(self) -> None:
        """Also in a forked child, which would otherwise read its parent's answers."""
        self.close()
        most = min(16384, resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 7 // 8)
        self._shares = Shares(most, f"the {most} connections that this process may open to the supervisor")
        self._senders: WeakValueDictionary[Sender, Lock] = WeakValueDictionary()
        self._process = os.getpid()

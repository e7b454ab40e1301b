"""Accepts connections, and gives each to hypercorn's HTTP/1.1 protocol.

This stands in for `hypercorn.trio.serve`, which takes any number of connections, waits for ever on a client that
does not read, and ends the whole server when one connection raises.
"""

import logging
import math
import resource
import select
import ssl
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, cast

import h11
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.events import Closed, Event, RawData, Updated
from hypercorn.protocol.events import EndBody, Request
from hypercorn.protocol.h11 import STREAM_ID, H11Protocol
from hypercorn.protocol.http_stream import HTTPStream
from hypercorn.trio.task_group import TaskGroup
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState
from starlette.types import ASGIApp

from jaild.frontend.http.listener import Listener

MAX_CONNECTIONS = 8192
_HANG_UP_SECONDS = 2
_PIECE = 64 << 10

log = logging.getLogger("jaild")


def connection_limit() -> int:
    """Each connection may need a second descriptor, for the supervisor."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(2 * MAX_CONNECTIONS + 64, hard)
    if soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return (wanted - 64) // 2


class Connections:
    def __init__(self, app: ASGIApp, limit: int, timeout: float) -> None:
        self.app, self.timeout = ASGIWrapper(cast(Any, app)), timeout
        self.config = Config()
        self.config.errorlog, self.config.include_server_header = log, False
        self.context = WorkerContext(None)
        self.spare: dict[_Connection, None] = {}  # with no admitted request in progress, longest first
        self._places = trio.Semaphore(limit)

    async def accept(self, listener: Listener, nursery: trio.Nursery) -> None:
        async with trio.SocketListener(trio.socket.from_stdlib_socket(listener.socket)) as accepting:
            while True:
                try:
                    stream = await accepting.accept()
                except OSError as error:  # out of descriptors or memory
                    log.error("cannot accept a connection: %s", error)
                    await trio.sleep(0.1)
                    continue
                await self._take_place()
                nursery.start_soon(self._serve, stream, listener.tls)

    async def _take_place(self) -> None:
        """Connections that say nothing or have proved nothing give way, so they can't lock out the others."""
        while True:
            if not self._places.value and self.spare:
                next(iter(self.spare)).hang_up()
            with trio.move_on_after(0.1):
                await self._places.acquire()
                return

    async def _serve(self, stream: trio.SocketStream, tls: ssl.SSLContext | None) -> None:
        try:
            await _Connection(self, stream, tls).serve()
        except* (trio.BrokenResourceError, trio.TooSlowError, OSError):
            pass
        except* Exception:
            log.exception("a connection failed")
        finally:
            stream.socket.close()
            self._places.release()


class _Http11(H11Protocol):
    async def _check_protocol(self, event: h11.Request) -> None:
        """Declines HTTP/2, so that a connection carries one request at a time and closing it cancels just that."""

    async def _create_stream(self, request: h11.Request) -> None:
        """A WebSocket's handshake is a request like any other. Hypercorn would gather whole messages in memory."""
        ends = self.client, self.server
        self.stream = HTTPStream(
            self.app, self.config, self.context, self.task_group, self.ssl, *ends, self.stream_send, STREAM_ID
        )
        await self.stream.handle(
            Request(
                stream_id=STREAM_ID,
                headers=list(request.headers),
                http_version=request.http_version.decode(),
                method=request.method.decode().upper(),
                raw_path=request.target,
                state=self.connection_state,
            )
        )


class _Connection:
    def __init__(self, owner: Connections, stream: trio.SocketStream, tls: ssl.SSLContext | None) -> None:
        self._owner, self._socket, self._secure = owner, stream.socket, tls is not None
        self._stream: trio.abc.Stream = stream
        if tls is not None:
            self._stream = trio.SSLStream(stream, tls, server_side=True, https_compatible=True)
        self._life = trio.CancelScope()
        self._judged = trio.Event()  # until then a stranger's body, which counts in no share, is left unread
        self._sending = trio.StrictFIFOLock()

    def hang_up(self) -> None:
        self._owner.spare.pop(self, None)
        self._life.cancel()

    def keep_place(self) -> None:
        """Its caller has been admitted."""
        self._owner.spare.pop(self, None)
        self._judged.set()

    def give_way(self) -> None:
        """Its request was refused or answered, so what is left of that must not keep anyone else from a place."""
        self._set_idle(True)

    async def serve(self) -> None:
        async def raw_input() -> AsyncIterator[bytes]:
            """This and `raw_output` are the connection after a 101, when the protocol below waits for ever."""
            yield protocol.connection.trailing_data[0]
            while data := await self._stream.receive_some(_PIECE):
                yield bytes(data)

        async def end_body() -> None:
            await protocol.stream_send(EndBody(STREAM_ID))

        owner = self._owner
        state = ConnectionState({"hang_up": self.hang_up, "keep_place": self.keep_place, "give_way": self.give_way})
        state.update(end_body=end_body, raw_input=raw_input, raw_output=self._write)
        ends = self._socket.getpeername()[:2], self._socket.getsockname()[:2]
        self._set_idle(True)
        with self._life:
            async with TaskGroup() as tasks:
                protocol = _Http11(
                    owner.app, owner.config, cast(Any, owner.context), tasks, state, self._secure, *ends, self._send
                )
                tasks.spawn(self._notice_hang_up)
                try:
                    with suppress(trio.BrokenResourceError):
                        while data := await self._stream.receive_some(_PIECE):
                            await protocol.handle(RawData(bytes(data)))
                            await self._judged.wait()
                finally:
                    self.hang_up()

    async def _notice_hang_up(self) -> None:
        """Reading would, but it stops while a body is not taken, or a second request waits behind the first."""
        watch = select.poll()
        watch.register(self._socket, select.POLLRDHUP)
        while not watch.poll(0):
            await trio.sleep(_HANG_UP_SECONDS)
        await trio.sleep(_HANG_UP_SECONDS)  # for what it sent last to be read
        self.hang_up()

    def _set_idle(self, idle: bool) -> None:
        """One deadline covers the TLS handshake, the wait for a request, and its head."""
        self._life.deadline = trio.current_time() + self._owner.timeout if idle else math.inf
        self._judged.set()
        if not idle:
            self._judged = trio.Event()
        self._owner.spare.pop(self, None)
        if not self._life.cancel_called:
            self._owner.spare[self] = None

    async def _send(self, event: Event) -> None:
        if isinstance(event, Updated):
            self._set_idle(event.idle)
        elif isinstance(event, Closed):
            self.hang_up()
        elif isinstance(event, RawData) and event.data:
            with suppress(trio.BrokenResourceError, trio.TooSlowError):
                await self._write(event.data)

    async def _write(self, data: bytes) -> None:
        try:
            async with self._sending:
                for start in range(0, len(data), _PIECE):
                    with trio.fail_after(self._owner.timeout):
                        await self._stream.send_all(memoryview(data)[start : start + _PIECE])
        except BaseException:  # after a gap in the stream, nothing more would make sense to the client
            self.hang_up()
            raise

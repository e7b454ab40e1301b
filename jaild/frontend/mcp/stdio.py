"""MCP over stdin and stdout. Unlike the library's transport, it bounds a message's size and answers every bad one."""

import gc
import json
import os
import select
import signal
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

import anyio
import mcp_types as types
import trio
from mcp.server.lowlevel import Server
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from jaild.frontend.drain import Drain
from jaild.frontend.mcp.shortcut import Answer, RequestId, Shortcut

MAX_MESSAGE = 16 << 20
_ID_WINDOW = 2048


class BadMessage(Exception):
    def __init__(self, code: int, message: str, request_id: object = None) -> None:
        self.reply = {
            "jsonrpc": "2.0",
            "id": request_id if _is_id(request_id) else None,
            "error": {"code": code, "message": message},
        }


def _is_id(value: object) -> bool:
    return type(value) is int or (isinstance(value, str) and len(value) <= 1024 and value.isprintable())


class Lines:
    """Splits bytes into lines. One that is too long costs no more memory than the limit, and comes out as an error."""

    def __init__(self, limit: int = MAX_MESSAGE) -> None:
        self._limit = limit
        self._buffer = bytearray()
        self._skipping = self._answered = False

    def feed(self, data: bytes) -> Iterator[bytes | BadMessage]:
        pieces = data.split(b"\n")
        for number, piece in enumerate(pieces, 1):
            self._buffer += piece
            if not self._skipping and len(self._buffer) > self._limit:
                request_id = _leading_id(bytes(self._buffer[:_ID_WINDOW]))
                self._skipping, self._answered = True, request_id is not None
                if self._answered:
                    yield self._too_large(request_id)
            if self._skipping:
                self._buffer = self._buffer[-_ID_WINDOW:]
            if number < len(pieces):
                line, skipped = bytes(self._buffer), self._skipping
                self._buffer, self._skipping = bytearray(), False
                if skipped and not self._answered:
                    yield self._too_large(_trailing_id(line))
                elif not skipped and line and not line.isspace():
                    yield line

    def _too_large(self, request_id: object) -> BadMessage:
        limit = f"The message is too large: the limit is {self._limit >> 20} MiB."
        cure = "Send large content in pieces, with write_file's append."
        return BadMessage(types.INVALID_REQUEST, f"{limit} {cure}", request_id)


def _leading_id(start: bytes) -> object:
    """A client waits for ever unless the error has its request's id, which is either before the parameters…"""
    with suppress(ValueError, AttributeError, RecursionError):
        return json.loads(start.partition(b'"params"')[0].rstrip(b", \t") + b"}").get("id")
    return None


def _trailing_id(end: bytes) -> object:
    """…or after them, where the TypeScript client puts it."""
    with suppress(ValueError, RecursionError):
        return json.loads(b'{"id"' + end.rpartition(b'"id"')[2])["id"]
    return None


def decoded(line: bytes) -> Any:
    try:
        return json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise BadMessage(types.PARSE_ERROR, f"Not valid JSON ({error}). Send one JSON-RPC object per line.") from None


def message_in(value: Any) -> types.JSONRPCMessage:
    request_id = value.get("id") if isinstance(value, dict) else None
    with suppress(ValidationError, RecursionError):
        if isinstance(value, dict) and "method" in value:
            if "id" not in value:
                return types.JSONRPCNotification.model_validate(value)
            if _is_id(request_id):
                return types.JSONRPCRequest.model_validate(value)
        else:
            return types.jsonrpc_message_adapter.validate_python(value)
    raise BadMessage(types.INVALID_REQUEST, "Not a JSON-RPC 2.0 message. Send one object per line.", request_id)


class _Transport:
    """Both of the streams that the library wants, with no task or queue between it and the descriptors."""

    def __init__(self, reading: int, writing: int, answer: Answer, nursery: trio.Nursery) -> None:
        self._reading, self._writing = reading, writing
        self._pollable = _pollable(reading)
        self._lines = Lines()
        self._pending: Iterator[bytes | BadMessage] = iter(())
        self._at_end = False
        self._outgoing = bytearray()
        self._sending = trio.Lock()
        self._shortcut = Shortcut(answer, self._write, nursery)
        self._greeting: tuple[RequestId, trio.Event] | None = None  # an initialize that the library has yet to answer
        self._greeted = False

    async def receive(self) -> SessionMessage | Exception:
        if self._greeting:  # or a call that follows at once would take the long way, and could be overtaken
            await self._greeting[1].wait()
        while True:
            for number, line in enumerate(self._pending):
                if number:  # trio starts the tasks of one step in any order
                    await trio.lowlevel.checkpoint()
                try:
                    if isinstance(line, BadMessage):
                        raise line
                    if message := self._for_the_library(decoded(line)):
                        return SessionMessage(message)
                except BadMessage as bad:
                    await self._write(json.dumps(bad.reply).encode())
            if self._at_end:
                raise anyio.EndOfStream
            await (trio.lowlevel.wait_readable(self._reading) if self._pollable else trio.lowlevel.checkpoint())
            with suppress(BlockingIOError):
                data = _read(self._reading)
                self._at_end = not data
                self._pending = self._lines.feed(data or b"\n")

    def _for_the_library(self, value: Any) -> types.JSONRPCMessage | None:
        if self._greeted and isinstance(value, dict) and _is_id(value.get("id")) and self._shortcut.takes(value):
            return None
        match message := message_in(value):
            case types.JSONRPCRequest(method="initialize") if not self._greeted:
                self._greeting = message.id, trio.Event()
            case types.JSONRPCNotification(method="notifications/cancelled", params={"requestId": named}):
                if _is_id(named):
                    self._shortcut.cancel(named)
        return message

    async def send(self, item: SessionMessage) -> None:
        if self._greeting and getattr(item.message, "id", None) == self._greeting[0]:
            self._greeting[1].set()
            self._greeting, self._greeted = None, isinstance(item.message, types.JSONRPCResponse)
        try:
            data = item.message.model_dump_json(by_alias=True, exclude_unset=True).encode()
        except ValueError:  # it echoes a lone surrogate, which only an escape can carry
            data = json.dumps(item.message.model_dump(by_alias=True, exclude_unset=True), default=str).encode()
        await self._write(data)

    async def _write(self, line: bytes) -> None:
        """Buffered, so that a cancelled sender never leaves half a line."""
        self._outgoing += line + b"\n"
        if not self._sending.locked() and self._write_some():
            return
        with trio.CancelScope(shield=True):
            async with self._sending:
                while not self._write_some():
                    await trio.lowlevel.wait_writable(self._writing)

    async def flushed(self) -> None:
        async with self._sending:
            pass

    def _write_some(self) -> bool:
        try:
            while self._outgoing:
                del self._outgoing[: os.write(self._writing, self._outgoing)]
        except BlockingIOError:
            return False
        except OSError:  # the client has gone, and its end of stdin will say so
            self._outgoing.clear()
        return True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage | Exception:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


def _read(fd: int) -> bytes:
    try:
        return os.read(fd, 1 << 16)
    except ConnectionError:
        return b""


def _pollable(fd: int) -> bool:
    with select.epoll() as probe, suppress(PermissionError):  # a regular file, or /dev/null
        probe.register(fd)
        return True
    return False


async def _exit_when_drained(drain: Drain, transport: _Transport) -> None:
    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        await drain.after_signal(signals)
        with trio.move_on_after(2):
            await transport.flushed()
        os._exit(0)  # unwinding could wait for ever on a client that has stopped reading


async def serve_stdio(server: Server[Any], answer: Answer, drain: Drain) -> None:
    writing = os.dup(1)
    os.dup2(2, 1)  # a stray print must not corrupt the protocol
    mode = os.fstat(writing).st_mode
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):  # a terminal's flags are shared with the shell
        os.set_blocking(writing, False)
    gc.freeze()  # or a full collection would walk all of the library's models in the middle of a call
    async with trio.open_nursery() as signals:  # which must still be heard while the last answers wait to be read
        async with trio.open_nursery() as calls:
            transport = _Transport(0, writing, answer, calls)
            signals.start_soon(_exit_when_drained, drain, transport)
            await server.run(transport, transport, server.create_initialization_options())
            calls.cancel_scope.cancel()
        signals.cancel_scope.cancel()

"""The Connect protocol, with its JSON codec: unary calls, and streams in one direction."""

import base64
import math
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec
import trio

from jaild.errors import JaildError
from jaild.frontend.e2b.inside.agent import Agent
from jaild.frontend.e2b.inside.door import Door, Visit, decode, is_root, too_large
from jaild.frontend.e2b.inside.replies import Stream, as_json
from jaild.frontend.http.api import Handler
from jaild.frontend.http.exchange import Exchange
from jaild.frontend.http.refusals import HttpError, refusal_for, require_method
from jaild.guest.runners.agent.messages import Message

T = TypeVar("T")
M = TypeVar("M", bound=Message)

MAX_MESSAGE = 512 << 10
_UNARY, _STREAMING = "application/json", "application/connect+json"
_HEAD, _LAST = 5, 2  # an envelope's flags and length; the flag of the one that ends a response
_KEEPALIVE_SECONDS = 50
_CODES = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    405: "unimplemented",
    408: "deadline_exceeded",
    409: "already_exists",
    412: "failed_precondition",
    413: "invalid_argument",  # the SDKs take resource_exhausted for a rate limit
    415: "unimplemented",
    501: "unimplemented",
    502: "unavailable",
    503: "unavailable",
    504: "deadline_exceeded",
    507: "failed_precondition",
}


class Request(msgspec.Struct, rename="camel"):
    pass


class Envelopes:
    """Cuts a request's stream into its messages."""

    def __init__(self, limit: int) -> None:
        self._limit, self.held = limit, bytearray()

    def feed(self, data: bytes | bytearray) -> Iterator[bytearray]:
        self.held += data
        while len(self.held) >= _HEAD:
            if self.held[0]:
                raise _damaged("is compressed, or has unknown flags")
            if (length := int.from_bytes(self.held[1:_HEAD])) > self._limit:
                raise too_large(self._limit)
            if len(self.held) < _HEAD + length:
                return
            message = self.held[_HEAD : _HEAD + length]
            del self.held[: _HEAD + length]
            yield message

    def end(self) -> None:
        if self.held:
            raise _damaged("is cut short")


class Events:
    """The messages of a response's stream."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self._stream = exchange, Stream(exchange, _STREAMING)
        self.clock = trio.CancelScope()

    def post(self, message: object, flags: int = 0) -> None:
        body = msgspec.json.encode(message)
        self._stream.post(bytes([flags]) + len(body).to_bytes(_HEAD - 1) + body)

    async def next_from(self, agent: Agent, keepalive: object, *kinds: type[M]) -> M:
        """What was posted leaves before this waits, and `keepalive` whenever the wait is long."""
        while not agent.has_more():
            await self._flush()
            with trio.move_on_after(keepalive_seconds(self._exchange)):
                return await agent.receive(*kinds)
            self.post(keepalive)
        return await agent.receive(*kinds)

    async def end(self, error: JaildError | None) -> None:
        self.post({"error": _worded(error)} if error else {}, _LAST)
        await self._stream.flush(last=True)

    async def _flush(self) -> None:
        """The clock must not cut a write, after which the caller could not be told that its time is up."""
        await trio.lowlevel.checkpoint_if_cancelled()
        deadline, self.clock.deadline = self.clock.deadline, math.inf
        await self._stream.flush()
        self.clock.deadline = deadline


def unary(
    door: Door, kind: type[T], method: Callable[[Visit, T], Awaitable[object]], limit: int = MAX_MESSAGE
) -> Handler:
    async def handle(exchange: Exchange) -> None:
        try:
            async with door.visit(exchange) as visit:
                with _call(exchange, _UNARY, trio.CancelScope()):
                    answer = await method(visit, decode(await visit.body(limit), kind))
                await exchange.respond(as_json(answer))
        except JaildError as error:
            refusal = refusal_for(error)
            await exchange.respond(as_json(_worded(error), refusal.status, refusal.headers))

    return handle


def streaming(door: Door, method: Callable[[Visit, Events], Awaitable[None]]) -> Handler:
    async def handle(exchange: Exchange) -> None:
        events = Events(exchange)
        try:
            async with door.visit(exchange) as visit:
                with visit.drain.admitted(), _call(exchange, _STREAMING, events.clock):
                    await method(visit, events)
                await events.end(None)
        except JaildError as error:
            await events.end(error)

    return handle


async def only_message(visit: Visit, kind: type[T]) -> T:
    envelopes = Envelopes(MAX_MESSAGE)
    messages = envelopes.feed(await visit.body(_HEAD + MAX_MESSAGE))
    if (message := next(messages, None)) is None or envelopes.held:
        raise _damaged("is cut short, or is not the only one")
    return decode(message, kind)


async def each_message(visit: Visit, kind: type[T], limit: int) -> AsyncGenerator[T]:
    """The caller may fall silent between messages for as long as it likes."""
    envelopes, most = Envelopes(limit), 0
    async for piece in visit.exchange.body(paced=False):
        if (held := len(envelopes.held) + len(piece)) > most:
            visit.take_memory(4 * (held - most))
            most = held
        for message in envelopes.feed(piece):
            await trio.lowlevel.checkpoint()
            yield decode(message, kind)
    envelopes.end()


def timeout_of(exchange: Exchange) -> float | None:
    return _number(exchange, "connect-timeout-ms") / 1000 or None


def timed_out() -> HttpError:
    return HttpError(504, "unavailable", "The time that the request allowed has passed")


def as_root(exchange: Exchange) -> bool:
    scheme, _, credentials = exchange.request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return False
    try:
        return is_root(base64.b64decode(credentials).decode().partition(":")[0])
    except ValueError:
        raise JaildError("invalid_argument", "The Authorization header is damaged. Leave it out.") from None


@contextmanager
def _call(exchange: Exchange, media_type: str, clock: trio.CancelScope) -> Iterator[None]:
    headers = exchange.request.headers
    require_method(exchange.request.method, "POST")
    if headers.get("content-type", "").partition(";")[0].strip().lower() != media_type:
        raise HttpError(415, "invalid_argument", f"This method takes only {media_type}. Use Connect's JSON codec.")
    if headers.get("content-encoding", "identity") != "identity":
        raise HttpError(501, "invalid_argument", "This method takes no compression. Send the request without.")
    as_root(exchange)
    clock.deadline = trio.current_time() + (timeout_of(exchange) or math.inf)
    with clock:
        yield
    if clock.cancelled_caught:
        raise timed_out()


def keepalive_seconds(exchange: Exchange) -> int:
    return _number(exchange, "keepalive-ping-interval") or _KEEPALIVE_SECONDS


def _number(exchange: Exchange, header: str) -> int:
    if not re.fullmatch("[0-9]{1,16}", text := exchange.request.headers.get(header, "0")):
        raise JaildError("invalid_argument", f"The header {header} is not a whole number. Correct it.")
    return int(text)


def _worded(error: JaildError) -> dict[str, str]:
    refusal = refusal_for(error)
    code = "resource_exhausted" if error.code == "busy" else _CODES.get(refusal.status, "internal")
    return {"code": code, "message": refusal.message}


def _damaged(how: str) -> JaildError:
    return JaildError("invalid_argument", f"A message of the request {how}. Send it again, as Connect's plain JSON.")

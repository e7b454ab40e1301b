"""Responses that hold a guest's bytes. They share the service's origin, so a browser must never show one as a page."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TypeVar

import msgspec
from starlette.responses import Response

from jaild.errors import JaildError
from jaild.frontend.e2b.inside.door import Visit
from jaild.frontend.http.exchange import Exchange

T = TypeVar("T")

MAX_LIST = 32 << 20
INERT = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "X-Content-Type-Options": "nosniff",
}


def as_json(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, INERT | (headers or {}), "application/json")


async def gathered(visit: Visit, items: AsyncGenerator[T], shown: Callable[[T], object]) -> msgspec.Raw:
    """A JSON array, within the caller's share of memory."""
    array = bytearray(b"[")
    async with aclosing(items):
        async for item in items:
            encoded = msgspec.json.encode(shown(item))
            if len(array) + len(encoded) > MAX_LIST:
                cure = "Ask for less, or use a command such as `find`."
                raise JaildError("too_large", f"The list is over {MAX_LIST >> 20} MiB. {cure}")
            visit.take_memory(2 * len(encoded))
            array += encoded + b","
    return msgspec.Raw(array.rstrip(b",") + b"]")


class Stream:
    """A response of unknown length. Its head leaves with the first `flush`, so until then it can be a refusal."""

    def __init__(
        self, exchange: Exchange, media_type: str, headers: dict[str, str] | None = None, status: int = 200
    ) -> None:
        self._exchange, self._status = exchange, status
        head = INERT | {"Content-Type": media_type, "X-Accel-Buffering": "no"} | (headers or {})
        self._head = [(name.lower().encode(), value.encode()) for name, value in head.items()]
        self._posted: list[bytes] = []

    def post(self, data: bytes) -> None:
        self._posted.append(data)

    async def flush(self, *, last: bool = False) -> None:
        body, self._posted = b"".join(self._posted), []
        if self._exchange.status is None:
            # If the request's body is unread, only its length can tell that a response is whole.
            length = [(b"content-length", b"%d" % len(body))] if last and body else []
            head = {"type": "http.response.start", "status": self._status, "headers": self._head + length}
            await self._exchange.send(head)
        await self._exchange.send({"type": "http.response.body", "body": body, "more_body": not last})

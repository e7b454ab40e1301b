"""One request and its response. Keeps the request's body coming at a fair pace, and deals with what is left unread."""

import math
from collections.abc import AsyncIterator

import trio
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jaild.frontend.http.refusals import HttpError

MIN_BYTES_PER_SECOND = 4096
_QUEUED = 1 << 20
_LINGER_SECONDS = 5
_HEAD_SECONDS = 5


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send, timeout: float) -> None:
        self.request = Request(scope)
        self.receive, self._send, self._timeout = receive, send, timeout
        self.declared_size = int(self.request.headers.get("content-length", 0))  # h11 has checked its form
        self._unread = self.declared_size > 0 or "transfer-encoding" in self.request.headers
        self.status: int | None = None  # once the response has begun
        self.answered = False
        self.extra_headers: list[tuple[bytes, bytes]] = []

    @property
    def backlog(self) -> int:
        """The most of its body that can wait in the server's queue."""
        return _QUEUED if "transfer-encoding" in self.request.headers else min(self.declared_size, _QUEUED)

    def check_length(self) -> None:
        """A proxy may have gone by the other header, and would take the rest for another person's request."""
        if "content-length" in self.request.headers and "transfer-encoding" in self.request.headers:
            raise HttpError(400, "invalid_argument", "Send Content-Length or Transfer-Encoding, and not both.")

    async def body(self, *, paced: bool = True) -> AsyncIterator[bytes]:
        """Waiting spends the client's patience, and bytes earn it back: neither a stall nor a trickle lasts."""
        patience = self._timeout
        while True:
            began = trio.current_time()
            try:
                with trio.fail_after(max(patience, 0) if paced else math.inf):
                    message = await self.receive()
            except trio.TooSlowError:
                cure = f"Send it again, at {MIN_BYTES_PER_SECOND} bytes a second or more."
                raise HttpError(408, "invalid_argument", f"The request's body came too slowly. {cure}") from None
            if message["type"] != "http.request":
                raise HttpError(400, "invalid_argument", "The request's body was cut short. Send it again.")
            earned = len(message["body"]) / MIN_BYTES_PER_SECOND
            patience = min(patience - (trio.current_time() - began) + earned, self._timeout)
            yield message["body"]
            if not message["more_body"]:
                self._unread = False
                return

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            closing = [(b"connection", b"close")] * self._unread
            message = {**message, "headers": [*message["headers"], *self.extra_headers, *closing]}
        elif not message.get("more_body"):
            self.answered = True
            if self._unread:  # hypercorn would close the connection at the response's end; `finish` does it instead
                await self._send({**message, "more_body": True})
                await self.request.state.end_body()
                return
        if message["type"] == "http.response.start":  # cancelled there, hypercorn would try to begin another
            with trio.move_on_after(_HEAD_SECONDS, shield=True):
                await self._send(message)
        else:
            await self._send(message)

    async def respond(self, response: ASGIApp) -> None:
        await response(self.request.scope, self.receive, self.send)

    async def finish(self) -> None:
        """Closing on a client that is still sending resets the connection, and it would never see the refusal."""
        if self._unread:
            self.request.state.give_way()
            with trio.move_on_after(min(_LINGER_SECONDS, self._timeout)):
                while (await self.receive()).get("more_body"):
                    pass
            self.request.state.hang_up()

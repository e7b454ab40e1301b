"""Carries one request to a guest's server, and its answer back, in pieces. Each message is parsed and written anew."""

import socket
import ssl
from collections.abc import Iterable

import h11
import trio

from jaild.errors import JaildError, first_of
from jaild.frontend.drain import Drain
from jaild.frontend.http.exchange import Exchange
from jaild.frontend.http.refusals import HttpError

Headers = list[tuple[bytes, bytes]]

_PIECE = 32 << 10
MEMORY = 4 * _PIECE  # a head, and a piece each way
_HANDSHAKE_SECONDS = 60  # until a WebSocket is accepted, nothing would notice that its client has gone
_MAX_HEADS = 16  # with those before the answer, such as 103
_ONE_HOP = (b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect")
_WEBSOCKET = [(b"connection", b"Upgrade"), (b"upgrade", b"websocket")]

_UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # the socket can lead nowhere but into the jail
_UNVERIFIED.check_hostname, _UNVERIFIED.verify_mode = False, ssl.CERT_NONE


async def carry(exchange: Exchange, connection: socket.socket, headers: Headers, drain: Drain, *, tls: bool) -> None:
    with trio.socket.from_stdlib_socket(connection) as own:
        try:
            plain = trio.SocketStream(own)
            stream = trio.SSLStream(plain, _UNVERIFIED, https_compatible=True) if tls else plain
            await _Proxy(exchange, stream, drain).run(headers)
        except* (JaildError, h11.ProtocolError, trio.BrokenResourceError, trio.TooSlowError, OSError) as group:
            failure = first_of(group)
        else:
            return
    if isinstance(failure, JaildError):
        raise failure
    cure = "Check that it speaks HTTP/1.1 or, if it speaks HTTPS, that its port is in https_ports."
    raise HttpError(502, "unavailable", f"The sandbox's server gave no whole answer. {cure}")


class _Proxy:
    def __init__(self, exchange: Exchange, stream: trio.abc.Stream, drain: Drain) -> None:
        self._exchange, self._stream, self._drain = exchange, stream, drain
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=2 * _PIECE)

    async def run(self, headers: Headers) -> None:
        request = self._exchange.request
        if request.method == "CONNECT":
            raise HttpError(405, "invalid_argument", "A preview is not a proxy. Use another method than CONNECT.")
        chunked = "transfer-encoding" in request.headers
        websocket = request.headers.get("upgrade", "").lower() == "websocket"
        websocket &= request.method == "GET" and not chunked and not self._exchange.declared_size
        headers = _end_to_end(headers) + (_WEBSOCKET if websocket else [(b"connection", b"close")])
        headers += [(b"transfer-encoding", b"chunked")] * chunked
        query = request.scope["query_string"]
        target = request.scope["raw_path"] + (query and b"?" + query)
        await self._send(h11.Request(method=request.method, target=target, headers=headers))
        if websocket:
            await self._send(h11.EndOfMessage())
            with trio.fail_after(_HANDSHAKE_SECONDS):
                head = await self._head()
            await (self._tunnel(head) if head.status_code == 101 else self._download(head))
            return
        async with trio.open_nursery() as nursery:  # a server may answer before it has read everything
            nursery.start_soon(self._upload)
            await self._download(await self._head())
            nursery.cancel_scope.cancel()

    async def _upload(self) -> None:
        try:
            async for piece in self._exchange.body():
                if piece:
                    await self._send(h11.Data(piece))
            await self._send(h11.EndOfMessage())
        except trio.BrokenResourceError:
            pass  # its answer may say why

    async def _head(self) -> h11.Response | h11.InformationalResponse:
        for _ in range(_MAX_HEADS):
            event = await self._next()
            if not isinstance(event, h11.Response | h11.InformationalResponse):
                break
            if isinstance(event, h11.Response) or event.status_code == 101:
                return event
        raise trio.BrokenResourceError

    async def _download(self, head: h11.Response | h11.InformationalResponse) -> None:
        await self._begin(head, [])
        while isinstance(event := await self._next(), h11.Data):
            await self._exchange.send({"type": "http.response.body", "body": event.data, "more_body": True})
        await self._exchange.send({"type": "http.response.body"})

    async def _tunnel(self, head: h11.Response | h11.InformationalResponse) -> None:
        """Frames pass unread. A WebSocket has no end to wait for, so a front end that stops cuts it at once."""
        state = self._exchange.request.state

        async def inward() -> None:
            async for data in state.raw_input():
                await self._stream.send_all(data)
            nursery.cancel_scope.cancel()

        await self._begin(head, _WEBSOCKET)
        with self._drain.admitted(0):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(inward)
                await state.raw_output(self._http.trailing_data[0])
                while data := await self._stream.receive_some(_PIECE):
                    await state.raw_output(data)
                nursery.cancel_scope.cancel()

    async def _begin(self, head: h11.Response | h11.InformationalResponse, more: Headers) -> None:
        chunked = any(name == b"transfer-encoding" for name, _ in head.headers)
        dropped = (b"date", b"content-length") if chunked else (b"date",)  # hypercorn adds its own date
        headers = [(name, value) for name, value in _end_to_end(head.headers) if name not in dropped]
        await self._exchange.send(
            {"type": "http.response.start", "status": head.status_code, "headers": headers + more}
        )

    async def _send(self, event: h11.Event) -> None:
        if data := self._http.send(event):
            await self._stream.send_all(data)

    async def _next(self) -> object:
        await trio.lowlevel.checkpoint()  # one piece may hold thousands of events
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(bytes(await self._stream.receive_some(_PIECE)))
        return event


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name, value) for name, value in headers if name not in _ONE_HOP]

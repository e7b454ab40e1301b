"""One connection's requests and responses, one exchange at a time. Both sides are parsed, and written anew.

h11's errors quote what it read or was given, so none of their text may reach a note or a log.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

import h11
import trio
from trio.abc import Stream
from wsproto.frame_protocol import ParseFailed

from jaild.egress.secrets.requests import Refused, rewrite
from jaild.egress.secrets.responses import Frames, Head, Inflater, Unsearchable, scrubbed_headers
from jaild.egress.secrets.scrubber import Scrubber, Spellings
from jaild.egress.secrets.turns import Turns
from jaild.policy.secrets import Grant

BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError)
MAX_HEAD = 64 << 10
MAX_GATHERED = 256 << 10
_GATHER_SECONDS = 0.1
_PAUSE_SECONDS = 0.5
_READ = 64 << 10
_REQUEST_LINE = b"http/"


class Host(Protocol):
    name: str
    port: int

    def grants(self) -> Sequence[Grant]: ...
    def spellings(self) -> Spellings: ...
    async def report(self, secret: str) -> None: ...
    async def note(self, text: str) -> None: ...


class _Side:
    """What is written waits for `flush`, so that a short message is one TLS record."""

    def __init__(self, stream: Stream, role: type[h11.CLIENT | h11.SERVER], turns: Turns) -> None:
        self.stream, self.http, self._turns = stream, h11.Connection(role, MAX_HEAD), turns
        self.out = bytearray()

    def next_event(self) -> h11.Event | type[h11.NEED_DATA | h11.PAUSED]:
        with self._turns.charged():
            return self.http.next_event()

    async def read(self) -> bytes:
        return bytes(await self.stream.receive_some(_READ))

    async def fill(self) -> None:
        self.http.receive_data(await self.read())

    def write(self, event: h11.Event) -> None:
        self.out += self.http.send(event) or b""

    async def flush(self) -> None:
        if self.out:
            data, self.out = self.out, bytearray()
            await self.stream.send_all(data)


class Conversation:
    def __init__(self, guest: Stream, server: Stream, host: Host, turns: Turns) -> None:
        self._guest, self._server = _Side(guest, h11.SERVER, turns), _Side(server, h11.CLIENT, turns)
        self._host, self._turns = host, turns
        self._spellings: Spellings = {}
        self._scrubber = Scrubber({})  # the response's
        self._method = b""
        self._last = False  # no further request may go to the server
        self._moved = trio.Event()  # an exchange has ended, or become a WebSocket
        self._refusal: tuple[int, str] | None = None
        self._clean = False

    async def run(self) -> bool:
        """Returns whether the guest has whole responses. Otherwise its connection must be reset."""
        async with trio.open_nursery() as self._both:
            self._both.start_soon(self._requests)
            self._both.start_soon(self._responses)
        if self._refusal:
            status, text = self._refusal
            await self._host.note(text)
            with suppress(h11.LocalProtocolError, *BROKEN), trio.move_on_after(1):  # a response may have begun
                body = f"jaild: {self._host.name}:{self._host.port} {text}\n".encode()
                headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(body))), ("Connection", "close")]
                self._guest.write(h11.Response(status_code=status, headers=headers))
                self._guest.write(h11.Data(b"" if self._method == b"HEAD" else body))
                await self._guest.flush()
                return True
        return self._clean

    def _next_exchange(self) -> None:
        """Either direction may be the last to finish."""
        if self._guest.http.our_state is self._guest.http.their_state is h11.DONE and not self._last:
            self._guest.http.start_next_cycle()
            self._server.http.start_next_cycle()
            self._method = b""
            self._moved.set()

    # From the guest.

    async def _requests(self) -> None:
        try:
            await self._carry_requests()
        except Refused as error:
            self._refusal = 400, str(error)
        except h11.ProtocolError:
            self._refusal = (
                400,
                f"gets a secret, so it takes only well-formed HTTP/1.1, with {MAX_HEAD >> 10} KiB of headers.",
            )
        except BROKEN:
            pass
        self._both.cancel_scope.cancel()

    async def _carry_requests(self) -> None:
        guest, server, tail = self._guest, self._server, b""
        while True:
            await self._turns.wait()
            if guest.http.their_state is h11.SWITCHED_PROTOCOL:
                break
            if guest.http.their_state is h11.MUST_CLOSE:  # a further request goes unanswered, as the response says
                await self._flush_to_server()
                while await guest.read():
                    await self._turns.wait()
                return
            match event := guest.next_event():
                case h11.Request():
                    await self._begin(event)
                case h11.Data():
                    # A server that ignores a body would read it as a request, and the next one's secret as its body.
                    tail = tail[-len(_REQUEST_LINE) :] + event.data
                    self._last |= _REQUEST_LINE in tail.lower()
                    server.write(event)
                case h11.EndOfMessage():
                    server.write(h11.EndOfMessage())  # without trailers, which some servers take for headers
                    self._next_exchange()
                    if self._last and guest.http.our_state is h11.DONE:
                        await self._flush_to_server()
                        self._clean = True
                        return
                case h11.ConnectionClosed():
                    self._clean = guest.http.our_state in (h11.IDLE, h11.MUST_CLOSE)
                    return
                case h11.PAUSED:
                    self._moved = trio.Event()
                    await self._flush_to_server()
                    await self._moved.wait()
                case _:
                    await self._flush_to_server()
                    await guest.fill()
        data = guest.http.trailing_data[0] or await guest.read()
        while data:
            await self._turns.wait()
            await server.stream.send_all(data)
            data = await guest.read()

    async def _begin(self, request: h11.Request) -> None:
        host, self._method = self._host, request.method
        new = rewrite(request, host.grants(), host.name, host.port)
        self._spellings = host.spellings() | new.spellings
        self._scrubber = Scrubber(self._spellings)
        self._last |= new.misdirected
        for text in new.notes:
            await host.note(text)
        for secret in new.used:
            await host.report(secret)
        self._server.write(h11.Request(method=request.method, target=request.target, headers=new.headers))

    async def _flush_to_server(self) -> None:
        with suppress(*BROKEN):  # it may have refused the body, and its response is still to be carried
            await self._server.flush()

    # From the server.

    async def _responses(self) -> None:
        try:
            while await self._carry_response():
                pass
            self._clean = True
        except Unsearchable:
            self._refusal = 502, "sent an encoding that jaild cannot search for secrets. Ask it for plain or gzip data."
        except (h11.ProtocolError, ParseFailed):
            self._refusal = 502, "ended its response early, or sent a malformed one. Try again."
        except BROKEN:
            pass
        self._both.cancel_scope.cancel()

    async def _carry_response(self) -> bool:
        """Returns whether another may follow."""
        guest, server = self._guest, self._server
        while True:
            await self._turns.wait()
            asked = server.http.our_state is not h11.IDLE and server.http.their_state is h11.SEND_RESPONSE
            data, closed = server.http.trailing_data
            if (data and not asked) or (closed and not data):  # as when a kept connection times out: clients try again
                return False
            head = server.next_event() if asked else None
            if isinstance(head, h11.Response):
                break
            if not isinstance(head, h11.InformationalResponse):
                await server.fill()
                continue
            if any(name == b"sec-websocket-extensions" for name, _ in head.headers):
                raise Unsearchable
            self._write_head(head, scrubbed_headers(head, self._scrubber, set()))
            await self._flush_to_guest()
            if head.status_code == 101:
                await self._carry_frames()
                return False
        await self._carry_body(head)
        self._last = closing = self._last or guest.http.our_state is h11.MUST_CLOSE
        await self._flush_to_guest()
        self._next_exchange()
        return not closing

    def _write_head(self, head: Head, headers: list[tuple[bytes, bytes]]) -> None:
        reason = self._scrubber.whole(head.reason)
        self._guest.write(type(head)(status_code=head.status_code, reason=reason, headers=headers))

    async def _carry_body(self, head: h11.Response) -> None:
        guest, server, scrubber, present = self._guest, self._server, self._scrubber, dict(head.headers)
        empty = self._method == b"HEAD" or head.status_code in (204, 304)
        chunked, length = b"transfer-encoding" in present, present.get(b"content-length")
        inflater, without = Inflater(() if empty else head.headers), {b"alt-svc", b"trailer"}
        if inflater.active or chunked:
            without, length = without | {b"content-length"}, None
        headers = scrubbed_headers(head, scrubber, without | ({b"content-encoding"} if inflater.active else set()))
        if self._last or head.http_version < b"1.1" or not (empty or chunked or b"content-length" in present):
            headers.append((b"Connection", b"close"))
        start = b"" if length is None or empty or int(length) > MAX_GATHERED else await self._gather(int(length))
        if start and len(start) == int(length or 0):  # so its length is still free to change
            body = scrubber.whole(start)
            size = b"%d" % len(body)
            self._write_head(head, [(key, size if key.lower() == b"content-length" else old) for key, old in headers])
        else:
            self._write_head(head, headers)
            scrubber.same_length = length is not None
            body = scrubber.feed(start)
        self._write_data(body)
        while not isinstance(event := server.next_event(), h11.EndOfMessage):
            if not isinstance(event, h11.Data):
                await self._read_on()
                await self._turns.wait()
                continue
            for piece in inflater.pieces(bytes(event.data)):
                self._write_data(scrubber.feed(piece))
                if len(guest.out) >= _READ:
                    await self._flush_to_guest()
                await self._turns.wait()
        inflater.finish()
        self._write_data(scrubber.whole(b""))
        guest.write(h11.EndOfMessage())

    async def _gather(self, length: int) -> bytes:
        """As much of a body as comes at once."""
        body = bytearray()
        with trio.move_on_after(_GATHER_SECONDS):
            while len(body) < length:
                if isinstance(event := self._server.next_event(), h11.Data):
                    body += event.data
                else:
                    await self._server.fill()
                    await self._turns.wait()
        return bytes(body)

    def _write_data(self, data: bytes) -> None:
        if data:  # an empty chunk would end the body
            self._guest.write(h11.Data(data))

    async def _read_on(self) -> None:
        """A stream that falls silent may be waiting for the guest, which then gets what was held back."""
        await self._flush_to_guest()
        if self._scrubber.waiting and not self._scrubber.same_length:
            with trio.move_on_after(_PAUSE_SECONDS):
                await self._server.fill()
                return
            self._write_data(self._scrubber.pause())
            await self._flush_to_guest()
        await self._server.fill()

    async def _flush_to_guest(self) -> None:
        if self._scrubber.changed:
            self._scrubber.changed = False
            await self._host.note("repeated a secret, so its response has the placeholder or stars in that place.")
        await self._guest.flush()

    async def _carry_frames(self) -> None:
        self._moved.set()
        frames = Frames(self._scrubber, Scrubber(self._spellings, same_length=True))
        data = self._server.http.trailing_data[0] or await self._server.read()
        while data:
            await self._turns.wait()
            with self._turns.charged():
                self._guest.out += frames.feed(data)
            await self._flush_to_guest()
            data = await self._server.read()

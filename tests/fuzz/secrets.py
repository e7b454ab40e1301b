"""The relay's HTTP, between a guest and a server that each send any bytes, a few at a time."""

import base64
import gzip
from contextlib import suppress

import h11
import trio
import trio.testing

from jaild.egress.secrets.conversation import Conversation
from jaild.egress.secrets.scrubber import Scrubber, spellings_of
from jaild.egress.secrets.turns import Turns
from jaild.policy.network import Rule
from jaild.policy.secrets import Grant

VALUE, PLACEHOLDER = b"Zq7/w+3Lm9Xv2Rt5", b"a-placeholder-of-ours"
_GRANT = Grant("KEY", PLACEHOLDER, VALUE, (Rule("api.test", False, 443),), frozenset())
_HEAD = b"HTTP/1.1\r\nHost: api.test\r\nAuthorization: Bearer %s\r\n" % PLACEHOLDER
_UPGRADE = b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"

REQUESTS = [
    b"GET /a %s\r\nHEAD /b %sConnection: close\r\n\r\n" % (_HEAD, _HEAD),
    b"POST / %sContent-Length: 3\r\nExpect: 100-continue\r\n\r\nabcGET / %s\r\n" % (_HEAD, _HEAD),
    b"PUT / %sTransfer-Encoding: chunked\r\n\r\n2;x\r\nab\r\n0\r\nHost: b\r\n\r\n" % _HEAD,
    b"GET / HTTP/1.0\r\nHost: api.test:443\r\nAuthorization: Basic bWU6YS1wbGFjZWhvbGRlci1vZi1vdXJz\r\n\r\n",
    b"GET / %s%s\x81\x80abcd" % (_HEAD, _UPGRADE),
]
RESPONSES = [
    b"HTTP/1.1 200 %s\r\nX: %s\r\nContent-Length: 16\r\n\r\n%s" % (VALUE, VALUE, VALUE),
    b"HTTP/1.1 103 A\r\n\r\nHTTP/1.1 200 A\r\nTransfer-Encoding: chunked\r\n\r\n"
    b"4\r\n%s\r\nc\r\n%s\r\n0\r\nX: %s\r\n\r\n" % (VALUE[:4], VALUE[4:], VALUE),
    b"HTTP/1.0 200 A\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(VALUE, mtime=0) * 2,
    b"HTTP/1.1 304 A\r\nContent-Length: 9\r\n\r\n",
    b"HTTP/1.1 101 A\r\n%s\x01\x04%s\x89\x10%s\x80\x0c%s\x88\x02\x03\xe8" % (_UPGRADE, VALUE[:4], VALUE, VALUE[4:]),
    b"HTTP/1.1 101 A\r\n%splain %s" % (_UPGRADE, VALUE),
]


def new_turns():
    return Turns(trio.Lock())


class Host:
    name, port = "api.test", 443

    def __init__(self):
        self.notes = []

    def grants(self):
        return [_GRANT]

    def spellings(self):
        return spellings_of(VALUE, PLACEHOLDER)

    async def report(self, secret):
        pass

    async def note(self, text):
        assert VALUE.decode() not in text
        self.notes.append(text)


class _Peer(trio.abc.Stream):
    """Sends `data` once it has waited for `delay`, and hangs up a while after it."""

    def __init__(self, data, delay, patience):
        self._data, self._delay, self._patience, self.received = data, delay, patience, b""

    async def receive_some(self, max_bytes=None):
        await trio.sleep(self._delay if self._data else self._patience)
        size = max(29, len(self._data) // 4)
        piece, self._data, self._delay = self._data[:size], self._data[size:], 0.001 * (len(self._data) % 30)
        return piece

    async def send_all(self, data):
        await trio.lowlevel.checkpoint()
        self.received += data

    async def wait_send_all_might_not_block(self):
        pass

    async def aclose(self):
        pass


def _converse(request, response):
    guest, server = _Peer(request, 0, 100), _Peer(response, 1, 1)

    async def run():
        with trio.fail_after(1000):
            await Conversation(guest, server, Host(), new_turns()).run()

    trio.run(run, clock=trio.testing.MockClock(autojump_threshold=0))
    return guest.received, server.received


def guest_requests(data):
    """The server is sent only well-formed requests, and a value only in one that is for its own site."""
    _, sent = _converse(data.replace(VALUE, b""), b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
    server = h11.Connection(h11.SERVER, 1 << 20)
    server.receive_data(sent or b"GET")
    while (event := server.next_event()) is not h11.NEED_DATA:
        if isinstance(event, h11.Request) and any(VALUE in value for _, value in event.headers):
            assert dict(event.headers)[b"host"].lower().removesuffix(b":443").removesuffix(b".") == b"api.test"
            assert event.target.startswith(b"/")
        elif isinstance(event, h11.EndOfMessage):
            rest, server = server.trailing_data[0], h11.Connection(h11.SERVER, 1 << 20)
            server.receive_data(rest or b"GET")


def server_responses(data):
    received, _ = _converse(REQUESTS[-1], data)
    guest = h11.Connection(h11.CLIENT)
    guest.send(h11.Request(method="GET", target="/", headers=[("Host", "a"), ("Upgrade", "websocket")]))
    guest.receive_data(received)
    body = b""
    with suppress(h11.RemoteProtocolError):  # it was cut short
        while isinstance(event := guest.next_event(), h11.InformationalResponse | h11.Response | h11.Data):
            body += getattr(event, "data", b"")
    assert VALUE not in received and VALUE not in body


STREAMS = [
    b"\x03\x85\x01\x07a %s\nb%s" % (VALUE, VALUE.hex().encode()),
    b"\x90\x02\x81\x30" + base64.b64encode(b"a" + VALUE * 2) + VALUE[:9] + VALUE.upper(),
]


def scrubbed_streams(data):
    """The first bytes say where the rest is cut, and where its sender pauses."""
    cuts, text, spellings = data[:4], data[4:], spellings_of(VALUE, PLACEHOLDER)
    scrubber, rest, out = Scrubber(spellings, same_length=True), text, b""
    for cut in cuts * 8:
        size = cut & 0x7F
        out, rest = out + scrubber.feed(rest[:size]) + (scrubber.pause() if cut & 0x80 else b""), rest[size:]
    out += scrubber.whole(rest)
    assert not any(each in out.lower() for each in spellings)
    assert all(shown in (sent, ord("*")) for shown, sent in zip(out, text, strict=True))
    assert out == text or any(each in text.lower() for each in spellings)

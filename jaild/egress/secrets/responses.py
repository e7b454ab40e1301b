"""Rewrites a server's response, so that it holds no value."""

import codecs
import zlib
from collections.abc import Iterable, Iterator

import h11
from wsproto.frame_protocol import FrameProtocol, Opcode

from jaild.egress.secrets.scrubber import Scrubber

_STEP = 64 << 10
_MAX_FRAME = 1 << 20

Head = h11.Response | h11.InformationalResponse


class Unsearchable(Exception):
    """The response is in a form in which no value could be found."""


def scrubbed_headers(head: Head, scrubber: Scrubber, without: set[bytes]) -> list[tuple[bytes, bytes]]:
    scrub = scrubber.whole
    return [
        (name, value if name.lower() in (b"content-length", b"transfer-encoding") else scrub(value))
        for name, value in head.headers.raw_items()
        if name.lower() not in without and scrub(name) == name
    ]


class Inflater:
    """For a server that compresses although it was asked not to."""

    def __init__(self, headers: Iterable[tuple[bytes, bytes]]) -> None:
        codings = [value.lower() for name, value in headers if name == b"content-encoding"]
        codings = [each for each in codings if each not in (b"", b"identity")]
        if codings not in ([], [b"gzip"], [b"x-gzip"], [b"deflate"]):
            raise Unsearchable
        self.active = bool(codings)
        self._stream: zlib._Decompress | None = None

    def pieces(self, data: bytes) -> Iterator[bytes]:
        """Each is small, however far `data` expands."""
        if not self.active:
            yield data
            return
        full = False
        while data or full:
            if not self._stream or self._stream.eof:  # gzip may have several members
                self._stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
            try:
                piece = self._stream.decompress(data, _STEP)
            except zlib.error:
                raise Unsearchable from None
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            full = len(piece) == _STEP and not self._stream.eof
            yield piece

    def finish(self) -> None:
        if self._stream and not self._stream.eof:
            raise Unsearchable


class Frames:
    """A server's WebSocket frames, each passed on once it is whole. Raises wsproto's ParseFailed."""

    def __init__(self, message: Scrubber, control: Scrubber) -> None:
        self._message, self._control = message, control
        self._theirs, self._ours = FrameProtocol(True, []), FrameProtocol(False, [])
        self._waiting = bytearray()
        self._text = codecs.getincrementaldecoder("utf-8")()  # what is held back may be half a character
        self.closed = False

    def feed(self, data: bytes) -> bytes:
        if self.closed:  # wsproto would keep what follows for ever
            return b""
        self._theirs.receive_bytes(data)
        out, scrub = bytearray(), self._control.whole
        for opcode, payload, frame_finished, finished in self._theirs.received_frames():
            if isinstance(payload, tuple):
                out += self._ours.close(payload[0], scrub(payload[1].encode()).decode())
                self.closed = True
            elif opcode.iscontrol():
                assert not isinstance(payload, str)
                out += (self._ours.ping if opcode is Opcode.PING else self._ours.pong)(scrub(bytes(payload)))
            else:
                self._waiting += payload.encode() if isinstance(payload, str) else payload
                if frame_finished or len(self._waiting) > _MAX_FRAME:
                    out += self._frame(opcode, finished)
        return bytes(out)

    def _frame(self, opcode: Opcode, last: bool) -> bytearray:
        data = (self._message.whole if last else self._message.feed)(bytes(self._waiting))
        self._waiting.clear()
        if opcode is Opcode.BINARY:
            return self._ours.send_data(data, last)
        return self._ours.send_data(self._text.decode(data, last), last)

"""A frame is a four-byte length and that many bytes of MessagePack."""

import socket
import sys
from typing import TypeVar

import msgspec

MAX_FRAME = 20 << 20
HEADER = 4
T = TypeVar("T")

_encoder = msgspec.msgpack.Encoder()


class ProtocolError(Exception):
    """The peer sent something that it never should."""


def encode(message: object) -> bytes:
    body = _encoder.encode(message)
    return len(body).to_bytes(HEADER) + body


def decode(body: bytes | bytearray | msgspec.Raw, decoder: msgspec.msgpack.Decoder[T]) -> T:
    try:
        return decoder.decode(body)
    except (msgspec.MsgspecError, ValueError, OverflowError, RecursionError) as error:
        raise ProtocolError(str(error)[:300]) from None


def announced(buffer: bytes | bytearray, limit: int) -> int | None:
    """The length of the frame at the start of `buffer`, checked against `limit`; None until its header is whole."""
    if len(buffer) < HEADER:
        return None
    length = int.from_bytes(buffer[:HEADER])
    if length > limit:
        raise ProtocolError(f"a message of {length} bytes is over the limit of {limit}")
    return length


def take(buffer: bytearray, limit: int) -> bytearray | None:
    """Remove one whole frame from `buffer` and return its body."""
    length = announced(buffer, limit)
    if length is None or len(buffer) < HEADER + length:
        return None
    body = buffer[HEADER : HEADER + length]
    del buffer[: HEADER + length]
    return body


def inherited_socket() -> socket.socket:
    """In a helper process: its end of the socket to the supervisor, under a number low enough for `select`."""
    with socket.socket(fileno=int(sys.argv[-1])) as inherited:
        return inherited.dup()


class BlockingChannel:
    """For helpers and for processes in a jail. It never reads ahead, so the socket can be polled."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock

    def send(self, message: object, *fds: int) -> None:
        data = encode(message)
        sent = socket.send_fds(self.socket, [data], fds) if fds else 0
        if sent < len(data):
            self.socket.sendall(data[sent:], socket.MSG_NOSIGNAL)

    def receive(self, decoder: msgspec.msgpack.Decoder[T]) -> T:
        return self._body(self.socket.recv(HEADER, socket.MSG_WAITALL), decoder)

    def receive_with_fds(self, decoder: msgspec.msgpack.Decoder[T]) -> tuple[T, list[int]]:
        header, fds, _, _ = socket.recv_fds(self.socket, HEADER, 128)
        return self._body(header, decoder), fds

    def _body(self, header: bytes, decoder: msgspec.msgpack.Decoder[T]) -> T:
        length = announced(header, MAX_FRAME)
        if length is None:
            raise EOFError
        body = bytearray()
        while len(body) < length:
            if not (chunk := self.socket.recv(length - len(body), socket.MSG_WAITALL)):
                raise EOFError
            body += chunk
        return decode(body, decoder)

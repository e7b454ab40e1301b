"""Frames over a socket, without waiting. Whoever holds one does the waiting, in its own way."""

import os
import select
import socket

from jaild.protocol import framing


def hung_up(fd: int) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLRDHUP)
    return bool(poll.poll(0))


class Wire:
    """Both directions are buffered, so a cancelled call never leaves half a frame. A lost peer is EOFError."""

    def __init__(self, sock: socket.socket, limit: int = framing.MAX_FRAME, unread: bytes = b"") -> None:
        sock.setblocking(False)
        self.socket = sock
        self._limit = limit
        self._incoming = bytearray(unread)
        self._outgoing = bytearray()

    def post(self, message: object) -> None:
        """Queue a message for the next `flush`."""
        self._outgoing += framing.encode(message)

    def send_some(self) -> int:
        """Write what fits without waiting. Returns the number of bytes that are left."""
        try:
            while self._outgoing:
                del self._outgoing[: self.socket.send(self._outgoing, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError as error:
            raise EOFError from error
        return len(self._outgoing)

    def fill(self, most: int = 1 << 16, fds: list[int] | None = None) -> bool:
        """Read what has arrived, if anything has, without waiting. Descriptors are dropped unless `fds` takes them."""
        try:
            data, received = (self.socket.recv(most), []) if fds is None else socket.recv_fds(self.socket, most, 2)[:2]
        except BlockingIOError:
            return False
        except OSError as error:
            raise EOFError from error
        if not data:
            raise EOFError
        self._incoming += data
        if fds is not None:
            fds += received
        for fd in received:
            os.set_inheritable(fd, False)
        return True

    def take(self) -> bytearray | None:
        return framing.take(self._incoming, self._limit)

    def unread(self) -> bytes:
        return bytes(self._incoming)

    def hung_up(self) -> bool:
        return hung_up(self.socket.fileno())

    def close(self) -> None:
        self.socket.close()

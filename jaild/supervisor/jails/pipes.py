"""The supervisor's ends of a jail's control socket and standard streams.

All are sockets that only init holds, and init relays to the program's pipes. A pipe has one lock for both ends, which a
guest can sleep on for as long as it likes (with sendfile), so root must never touch one that a guest has.
"""

import os
import select
import socket
from contextlib import suppress

import trio

from jaild.linux.sockets import guarded_pair
from jaild.protocol.channel import Channel

READ_SIZE = 1 << 16
_BUFFER = 1 << 17  # which the kernel doubles. The host's default may be many MiB
MOST_WAITING = 8 * _BUFFER  # more than one stream's socket holds


class Pipes:
    def __init__(self, frame_limit: int, theirs: dict[str, int]) -> None:
        """Puts the jail's ends of its streams in `theirs`, which the caller closes."""
        self.outputs: dict[int, int] = {}  # descriptor: stream number
        self.stdin = -1
        self.events = select.epoll()
        ours, self.far_control = socket.socketpair()
        self.control = Channel(ours, frame_limit)
        try:
            self.events.register(ours, select.EPOLLIN)
            self.stdin, theirs["stdin"] = _pair()
            for stream, name in ((1, "stdout"), (2, "stderr")):
                fd, theirs[name] = _pair()
                self.outputs[fd] = stream
                self.events.register(fd, select.EPOLLIN)
        except OSError:
            self.close()
            raise

    async def feed(self, data: bytes) -> bool:
        """Write to the program's stdin. Returns False if it is closed."""
        view = memoryview(data)
        while view:
            try:
                view = view[os.write(self.stdin, view) :]
            except BlockingIOError:
                with suppress(trio.ClosedResourceError):
                    await trio.lowlevel.wait_writable(self.stdin)
            except OSError:
                return False
        return True

    def close_stdin(self) -> None:
        if self.stdin >= 0:
            trio.lowlevel.notify_closing(self.stdin)
            os.close(self.stdin)
            self.stdin = -1

    def read(self, fd: int) -> bytes:
        """What one of `outputs` holds now. At its end, it is closed."""
        try:
            data = os.read(fd, READ_SIZE)
        except BlockingIOError:
            return b""
        if not data:
            self.events.unregister(fd)
            del self.outputs[fd]
            os.close(fd)
        return data

    def close(self) -> None:
        self.close_stdin()
        self.events.close()
        trio.lowlevel.notify_closing(self.control.socket)
        self.control.close()
        self.far_control.close()
        while self.outputs:
            os.close(self.outputs.popitem()[0])


def _pair() -> tuple[int, int]:
    ours, theirs = guarded_pair()
    ours.setblocking(False)
    theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER)
    return ours.detach(), theirs.detach()

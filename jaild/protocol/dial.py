"""Finds a server on a jail's loopback, whichever address it has bound."""

import errno
import socket
from contextlib import suppress

from trio.socket import SocketType

BUFFER = 128 << 10  # small, since any user can open such connections under any policy


async def dial(candidates: list[SocketType], port: int) -> SocketType:
    """`candidates` are unconnected sockets of the jail's, one for each family. All but the result are closed."""
    connected = None
    try:
        for each in candidates:
            with suppress(OSError):
                each.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER)
                each.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER)
                await each.connect(("127.0.0.1" if each.family == socket.AF_INET else "::1", port))
                if each.getsockname() != each.getpeername():  # TCP can connect a free port to itself
                    return (connected := each)
        raise ConnectionRefusedError(errno.ECONNREFUSED, "nothing listens there")
    finally:
        for each in candidates:
            if each is not connected:
                each.close()

"""Unix sockets whose other end is not trusted."""

import socket
from contextlib import suppress

_SO_PASSRIGHTS = 83


def refuse_descriptors(sock: socket.socket) -> None:
    """Even dropping one can block, as the last close of a lingering socket does. A listener passes this on."""
    with suppress(OSError):  # before Linux 6.16
        sock.setsockopt(socket.SOL_SOCKET, _SO_PASSRIGHTS, 0)


def guarded_pair() -> tuple[socket.socket, socket.socket]:
    """The first takes no descriptors from the second."""
    ours, theirs = socket.socketpair()
    refuse_descriptors(ours)
    return ours, theirs

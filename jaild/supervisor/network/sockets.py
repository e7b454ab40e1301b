"""Makes sockets inside a jail's network namespace, for the relay. Root never reads from them."""

import ctypes
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jaild.linux.syscalls import CLONE_NEWNET, setns
from jaild.protocol.relay import STAND_INS

_SO_ATTACH_FILTER = 26
# Classic BPF over an IPv4 packet: keep a TCP reset from a stand-in address, and nothing else.
_RESETS_FROM_STAND_INS = [
    (0x30, 0, 0, 33),  # load the TCP flags (the kernel's resets have no IP options)
    (0x45, 0, 4, 0x04),  # RST, or drop
    (0x20, 0, 0, 12),  # load the source address
    (0x54, 0, 0, int(STAND_INS.netmask)),
    (0x15, 0, 1, int(STAND_INS.network_address)),  # a stand-in, or drop
    (0x06, 0, 0, 40),  # keep both headers
    (0x06, 0, 0, 0),  # drop
]


class JailSockets:
    def __init__(self, pidfd: int, own_namespace: int) -> None:
        self._pidfd, self._own_namespace = os.dup(pidfd), own_namespace

    def close(self) -> None:
        os.close(self._pidfd)

    def resolver(self) -> socket.socket:
        with self._new(socket.AF_INET, socket.SOCK_DGRAM) as made:
            made.bind(("127.0.0.1", 53))
        return made

    def listener(self, address: str, port: int) -> socket.socket:
        with self._new(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_STREAM) as made:
            made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            made.bind((address, port))
            made.listen(256)
        return made

    def refusals(self) -> socket.socket:
        """Receives a copy of the reset with which the kernel refuses a port that is not allowed."""
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in _RESETS_FROM_STAND_INS))
        program = struct.pack("HP", len(_RESETS_FROM_STAND_INS), ctypes.addressof(code))
        with self._new(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP) as made:
            made.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
        return made

    def unconnected(self) -> list[socket.socket]:
        """One for each family that the kernel has: a job's server may listen on either."""
        with self._new(socket.AF_INET, socket.SOCK_STREAM) as ipv4:
            made = [ipv4]
        with suppress(OSError), self._new(socket.AF_INET6, socket.SOCK_STREAM) as ipv6:
            made.append(ipv6)
        return made

    @contextmanager
    def _new(self, family: int, kind: int, protocol: int = 0) -> Iterator[socket.socket]:
        """A socket stays in the namespace where it was made. This thread is there for that one call alone."""
        setns(self._pidfd, CLONE_NEWNET)
        try:
            made = socket.socket(family, kind | socket.SOCK_NONBLOCK, protocol)
        finally:
            try:
                setns(self._own_namespace, CLONE_NEWNET)
            except OSError:
                os.abort()  # root must not carry on inside a jail's network
        try:
            yield made
        except BaseException:
            made.close()
            raise

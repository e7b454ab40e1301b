"""Makes sockets inside a jail's network namespace, for the relay. Root never reads from them."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jaild.linux.syscalls import CLONE_NEWNET, setns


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
        """Sees the jail's TCP packets, among them the kernel's refusal of a port that is not allowed."""
        with self._new(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP) as made:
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

"""Listens on this host's loopback, and carries each connection into a jail, in a thread of its own."""

import errno
import os
import socket
import threading
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack, suppress
from typing import Self

import trio
from trio.socket import SocketType

from jaild.egress import pump
from jaild.errors import Code, JaildError
from jaild.protocol.dial import BUFFER

Connect = Callable[[], AbstractAsyncContextManager[socket.socket]]


class Forwarder:
    def __init__(self, port: int, connect: Connect, on_error: Callable[[JaildError], object] | None) -> None:
        self._connect, self._on_error = connect, on_error
        self._listeners = _listen(port)
        self.port: int = self._listeners[0].getsockname()[1]
        self._stop = os.eventfd(0)
        self._thread = threading.Thread(target=trio.run, args=[self._serve], name="jaild forward", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        os.eventfd_write(self._stop, 1)
        self._thread.join()
        os.close(self._stop)

    async def _serve(self) -> None:
        turn = trio.Lock()
        async with trio.open_nursery() as nursery:
            for listener in self._listeners:
                nursery.start_soon(self._accept, trio.socket.from_stdlib_socket(listener), nursery, turn)
            await trio.lowlevel.wait_readable(self._stop)
            nursery.cancel_scope.cancel()

    async def _accept(self, listener: SocketType, nursery: trio.Nursery, turn: trio.Lock) -> None:
        with listener:
            while True:
                try:
                    nursery.start_soon(self._carry, (await listener.accept())[0], turn)
                except OSError:  # out of descriptors, until a connection ends
                    await trio.sleep(0.1)

    async def _carry(self, visitor: SocketType, turn: trio.Lock) -> None:
        with visitor, suppress(OSError):
            pump.prepare(visitor, in_jail=False, buffer=BUFFER)
            try:
                async with self._connect() as connection:
                    pump.prepare(server := trio.socket.from_stdlib_socket(connection), in_jail=True, buffer=BUFFER)
                    await pump.pump(visitor, server, turn, lambda: None)
            except JaildError as error:
                if self._on_error:
                    self._on_error(error)


def _listen(port: int) -> list[socket.socket]:
    """On ::1 too where there is one, or `localhost` could lead a browser to another program."""
    try:
        with ExitStack() as undo:
            listeners = [undo.enter_context(socket.create_server(("127.0.0.1", port), backlog=socket.SOMAXCONN))]
            same = ("::1", listeners[0].getsockname()[1])
            try:
                listeners.append(socket.create_server(same, family=socket.AF_INET6, backlog=socket.SOMAXCONN))
            except OSError as error:
                if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                    raise
            undo.pop_all()
    except OSError as error:
        problem = f"Port {port} of this host cannot be used ({os.strerror(error.errno or 0)})."
        code: Code = "conflict" if error.errno == errno.EADDRINUSE else "not_allowed"
        raise JaildError(code, f"{problem} Choose another local port, or 0 for a free one.") from None
    return listeners

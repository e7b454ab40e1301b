"""Where init becomes the agent."""

import socket
from collections.abc import Callable
from typing import NoReturn

from jaild.guest.processes import Processes
from jaild.protocol import orders

_BACKLOG = 512


def serve(order: orders.Serve, home: str, processes: Processes, ready: Callable[[], None]) -> NoReturn:
    listener = socket.socket()
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.bind((b"127.0.0.1", orders.AGENT_PORT))  # text would need the idna codec
    listener.listen(_BACKLOG)
    listener.setblocking(False)
    ready()
    from .server import Server  # it loads while the news travels to the caller

    Server(order, home, processes).run(listener)

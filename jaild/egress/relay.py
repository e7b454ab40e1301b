"""The relay's process. The supervisor hands it jails over a socket, and it ends when that does."""

import encodings.idna  # noqa: F401  (the socket module loads it on first use)
import os
import resource
import socket
import traceback
from contextlib import suppress

import msgspec
import prctl
import trio

from jaild.egress.channel import JailChannel
from jaild.egress.connections import Connections
from jaild.linux.privileges import becoming
from jaild.protocol.channel import Channel
from jaild.protocol.framing import inherited_socket
from jaild.protocol.relay import RELAY_UID, Rules

MAX_CONNECTIONS = 4096

_RULES = msgspec.msgpack.Decoder(Rules)


def main() -> None:
    """Root on entry; powerless before it reads its first byte."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    with becoming(RELAY_UID, RELAY_UID):
        import jaild.egress.served_jail  # noqa: F401  (so that root never loads its HTTP libraries)
    prctl.set_name("jaild-relay")
    trio.run(_serve, min(MAX_CONNECTIONS, descriptors // 8))  # two sockets and two pipes each, and listeners


async def _serve(max_connections: int) -> None:
    supervisor, connections = Channel(inherited_socket()), Connections(max_connections)
    async with trio.open_nursery() as nursery:
        with suppress(EOFError):
            while True:
                rules, fds = await supervisor.receive_with_fds(_RULES)
                for fd in fds:  # none if it did not fit; the supervisor then sees its end close
                    nursery.start_soon(_serve_jail, fd, rules, connections)
        os._exit(0)


async def _serve_jail(fd: int, rules: Rules, connections: Connections) -> None:
    from jaild.egress.served_jail import ServedJail

    try:
        with socket.socket(fileno=fd) as end:
            await ServedJail(JailChannel(end), rules, connections).run()
    except Exception:  # the supervisor sees the channel close, and tells that one jail
        traceback.print_exc()

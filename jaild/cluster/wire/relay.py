"""Carries one request to the supervisor or to another host, with all that flows either way until its answer."""

import socket
from contextlib import suppress

import msgspec
import trio

from jaild.cluster.base.tasks import alongside
from jaild.cluster.wire import tunnel
from jaild.cluster.wire.links import Link, UnixLink
from jaild.cluster.wire.visit import BeforeAnswer, Outcome, Visit
from jaild.protocol import framing
from jaild.protocol.envelope import Chunk, Notice, Refusal, Reply, Resize
from jaild.protocol.operations import ConnectPort
from jaild.protocol.sandboxes import ConnectSandbox

_Output = Chunk | Notice | Reply | Refusal
_INPUT: msgspec.msgpack.Decoder[Chunk | Resize] = msgspec.msgpack.Decoder(Chunk | Resize)
_OUTPUT: msgspec.msgpack.Decoder[_Output] = msgspec.msgpack.Decoder(_Output)
_CONNECTS = (ConnectPort.__name__, ConnectSandbox.__name__)


class Broken(Exception):
    """The far end went away, and the request may have run. EOFError is for the client's going."""


async def relay(visit: Visit, far: Link, before_answer: BeforeAnswer | None = None) -> Outcome:
    client, far.spent, had_input = visit.client, True, False

    async def pass_input() -> None:
        nonlocal had_input
        while True:
            message, had_input = await client.receive(_INPUT), True
            with suppress(EOFError):  # its answer says why
                await far.send(message)

    with suppress(EOFError):
        await far.send(visit.request)
    connects = visit.name in _CONNECTS
    async with alongside(pass_input):
        while True:
            message, connection = await _next(far, with_socket=connects)
            try:
                if before_answer:
                    await before_answer(message)
                    before_answer = None
                if isinstance(message, Reply | Refusal) or (connects and isinstance(message, Chunk)):
                    break
                await client.send(message)
            except BaseException:
                if connection:
                    connection.close()
                raise
    if isinstance(message, Chunk):
        await tunnel.join(client, far, message, connection)
        raise EOFError
    far.spent = had_input
    return message


async def _next(far: Link, with_socket: bool) -> tuple[_Output, socket.socket | None]:
    try:
        if with_socket and isinstance(far, UnixLink):
            message, fds = await far.channel.receive_with_fds(_OUTPUT)
            if isinstance(message, Chunk) and not fds:  # the kernel drops one that does not fit
                raise Broken
            return message, socket.socket(fileno=fds[0]) if fds else None
        await trio.lowlevel.checkpoint_if_cancelled()
        return await far.receive(_OUTPUT), None
    except (EOFError, framing.ProtocolError):
        raise Broken from None

"""Connections into a jail. Root makes each, hands it to the client, and keeps no part of it."""

import math
import os
from contextlib import suppress

import trio

from jaild.errors import JaildError, quote
from jaild.protocol.envelope import Chunk
from jaild.protocol.operations import ConnectPort
from jaild.supervisor.api.call import Call
from jaild.supervisor.jails.jail import Jail

_SECONDS = 40  # a server with a full backlog is tried again after 1, 3, 7, 15 and 31
_THREADS = trio.CapacityLimiter(math.inf)  # the user's share of connections bounds them


async def connect(call: Call, operation: ConnectPort) -> None:
    who = call.caller.who(operation)
    with call.trail.audited("port_connect", who, port=operation.port) as entry:
        call.service.index.require_known(who, operation.workspace)
        if not (found := await dial(_candidates(call, operation), operation.port)):
            problem = f"Nothing listens on port {operation.port} in this workspace"
            raise JaildError("not_found", f"{problem}. Start a job that does.")
        jail, connection = found
        entry["job"] = jail.label
    await hand_over(call, connection)


async def hand_over(call: Call, connection: trio.socket.SocketType, data: bytes = b"") -> None:
    try:
        await call.client.channel.send(Chunk(data), [connection.fileno()])
    finally:
        with trio.CancelScope(shield=True):  # a quick client can make this the last close, and one that lingers
            await trio.to_thread.run_sync(os.close, connection.detach(), limiter=_THREADS)
    await trio.sleep_forever()  # it counts against the user's share until the client hangs up


def _candidates(call: Call, operation: ConnectPort) -> list[Jail]:
    """The job that is named, or else the one that publishes the port, or else all that runs in the workspace."""
    session = call.service.sessions.find(call.caller.who(operation), operation.workspace)
    jails = [
        jail
        for jail in reversed(call.service.jails.live())
        if session and jail.link and jail.link.owner == session.workspace.id and operation.job_id in (None, jail.label)
    ]
    if operation.job_id is not None and not jails:
        raise JaildError("not_found", f"No job {quote(operation.job_id, 40)} runs in this workspace. Start it again.")
    return [jail for jail in jails if jail.link and operation.port in jail.link.published] or jails


async def dial(jails: list[Jail], port: int) -> tuple[Jail, trio.socket.SocketType] | None:
    with trio.move_on_after(_SECONDS) as patience:
        for jail in jails:
            with suppress(ConnectionError, ProcessLookupError):
                if jail.link:
                    return jail, await jail.link.connect(port)
    if patience.cancelled_caught:
        raise JaildError("busy", f"The server on port {port} took no connection for {_SECONDS} s. Check its job.")
    return None

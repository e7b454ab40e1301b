"""Serves clients until the service is told to stop."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress

import trio

from jaild.errors import JaildError
from jaild.supervisor.api.call import Service
from jaild.supervisor.api.listening import listening, notify_systemd
from jaild.supervisor.api.server import Server

_LINGER_SECONDS = 1  # an embedded supervisor waits this long for another client

Chore = Callable[[], Awaitable[None]]  # runs until it is cancelled


async def run_until_stopped(
    service: Service, chores: Iterable[Chore], signals: AsyncIterator[int], embedded: bool
) -> None:
    server = Server(service)

    async with trio.open_nursery() as nursery:
        with listening(service.settings.config.socket) as listener:
            accepting = await nursery.start(server.serve, listener)
            for chore in chores:
                nursery.start_soon(chore)
            notify_systemd("READY=1")
            await _await_stop(server, signals, embedded)
            accepting.cancel()
        notify_systemd("STOPPING=1")
        await service.sessions.close()
        with trio.move_on_after(1):  # the calls that this cancelled still get their results
            while server.requests_in_progress:
                await trio.sleep(0.01)
        nursery.cancel_scope.cancel()


async def _await_stop(server: Server, signals: AsyncIterator[int], embedded: bool) -> None:
    idle_since = trio.current_time() + 10  # time for the client that started it to connect
    while True:
        with trio.move_on_after(0.2 if embedded else float("inf")):
            if await anext(signals) != signal.SIGHUP:
                return
            with suppress(JaildError), trio.CancelScope(shield=True):  # the reason is in the log
                await server.service.settings.reload()
        if server.was_used() or any(session.users for session in server.service.sessions.live.values()):
            idle_since = trio.current_time()
        elif embedded and trio.current_time() - idle_since > _LINGER_SECONDS:
            return

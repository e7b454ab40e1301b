"""Serves clients until the service is told to stop, and then lets their running calls finish."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress

import trio

from jaild.errors import JaildError
from jaild.supervisor.api.call import Service
from jaild.supervisor.api.listening import listening, notify_systemd
from jaild.supervisor.api.server import Server
from jaild.supervisor.base.tasks import contained, log

_LINGER_SECONDS = 1  # an embedded supervisor waits this long for another client
_REPORT_SECONDS = 2  # for the calls that a stop ends to send their results
_CLOSING_SECONDS = 90  # that systemd is asked to allow for unmounting
_RESTART_SECONDS = 0.25
_CAUSE = "was stopped because the service was stopping. Files are kept: check them, and retry in a few seconds."

Chore = Callable[[], Awaitable[None]]  # runs until it is cancelled


async def run_until_stopped(
    service: Service, chores: Iterable[Chore], signals: AsyncIterator[int], embedded: bool
) -> None:
    server = Server(service)

    async with trio.open_nursery() as nursery:
        with listening(service.settings.config.socket) as listener:
            accepting = await nursery.start(server.serve, listener)
            for chore in chores:
                nursery.start_soon(_keep_up, chore)
            notify_systemd("READY=1")
            await _await_stop(server, signals, embedded)
            await _drain(server, signals)
            accepting.cancel()
        notify_systemd("STOPPING=1")  # no sooner: after a plain kill, systemd answers it by stopping the jails' scopes
        for request in server.requests:
            request.relative_deadline = _REPORT_SECONDS
        await service.sessions.close(_CAUSE)
        with trio.move_on_after(_REPORT_SECONDS + 0.5):
            while server.requests:
                await trio.sleep(0.01)
        nursery.cancel_scope.cancel()


async def _keep_up(chore: Chore) -> None:
    """Any of them can fail, if only because clients have taken every descriptor."""
    while True:
        await contained(chore)
        await trio.sleep(_RESTART_SECONDS)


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


async def _drain(server: Server, signals: AsyncIterator[int]) -> None:
    """The socket still accepts, since the next piece of an upload may come on a new connection."""
    seconds = server.service.settings.host.drain_timeout
    server.load.stopping = True
    server.service.admission.close()
    log.info("stopping: running calls get %g s to finish (drain_timeout); a second signal ends them now", seconds)
    notify_systemd(f"EXTEND_TIMEOUT_USEC={int(seconds + _CLOSING_SECONDS) * 10**6}")
    with trio.move_on_after(seconds):
        while not server.load.drained():
            with trio.move_on_after(0.05):
                if await anext(signals) != signal.SIGHUP:
                    return

"""Runs the HTTP front end until it is told to stop."""

import signal
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack

import trio

from jaild.client import Client
from jaild.frontend.http.api import ApiOpener, Commons
from jaild.frontend.http.app import App
from jaild.frontend.http.connections import Connections, connection_limit
from jaild.frontend.http.identity import Gate
from jaild.frontend.http.links import Links
from jaild.frontend.http.listener import Listener
from jaild.frontend.http.settings import Settings
from jaild.frontend.http.shares import Shares

GRACE_SECONDS = 5
MAX_BYTES_HELD = 256 << 20


async def serve_http(
    openers: Sequence[ApiOpener], socket: str, pinned: str | None, settings: Settings, listener: Listener
) -> None:
    limit = connection_limit()
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with Client(socket) as client, AsyncExitStack() as opened:
            commons = _commons(client, pinned, settings, limit)
            apis = [await opened.enter_async_context(open_api(commons)) for open_api in openers]
            connections = Connections(App(apis, commons, settings), limit, settings.request_timeout)
            async with trio.open_nursery() as serving:
                async with trio.open_nursery() as accepting:
                    accepting.start_soon(connections.accept, listener, serving)
                    for api in apis:
                        print(f"jaild: serving {api.name} at {listener.url}{api.path}", file=sys.stderr, flush=True)
                    await anext(signals)
                    accepting.cancel_scope.cancel()
                await connections.wind_down()
                serving.cancel_scope.relative_deadline = GRACE_SECONDS


def _commons(client: Client, pinned: str | None, settings: Settings, connections: int) -> Commons:
    return Commons(
        client=client,
        gate=Gate(client, settings, pinned),
        links=Links(settings.link_lifetime, settings.public_url),
        # A quarter of the connections, which leaves plenty for saying that the service is busy.
        requests=Shares(connections // 4, "requests in progress"),
        memory=Shares(MAX_BYTES_HELD, "large requests and transfers"),
    )

"""Runs the HTTP front end until it is told to stop."""

import signal
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack

import trio

from jaild.client import Client
from jaild.frontend.drain import Drain
from jaild.frontend.http.api import ApiOpener, Commons
from jaild.frontend.http.app import App
from jaild.frontend.http.connections import Connections, connection_limit
from jaild.frontend.http.identity import Gate
from jaild.frontend.http.links import Links
from jaild.frontend.http.listener import Listener
from jaild.frontend.http.oauth.resource import Resource
from jaild.frontend.http.settings import Settings
from jaild.frontend.http.sieve import Sieve
from jaild.protocol.shares import Shares

MAX_BYTES_HELD = 256 << 20


async def serve_http(
    openers: Sequence[ApiOpener],
    socket: str,
    pinned: str | None,
    settings: Settings,
    listener: Listener,
    oauth: Resource | None,
) -> None:
    limit = connection_limit()
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with Client(socket) as client, AsyncExitStack() as opened:
            commons = _commons(client, pinned, settings, limit, oauth)
            apis = [await opened.enter_async_context(open_api(commons)) for open_api in openers]
            connections = Connections(App(apis, commons, settings), limit, settings.request_timeout)
            async with trio.open_nursery() as serving:
                serving.start_soon(commons.sieve.run)
                if oauth:
                    serving.start_soon(oauth.provider.run)
                serving.start_soon(connections.accept, listener, serving)
                for api in apis:
                    print(f"jaild: serving {api.name} at {listener.url}{api.path}", file=sys.stderr, flush=True)
                await commons.drain.after_signal(signals)
                serving.cancel_scope.cancel()


def _commons(
    client: Client, pinned: str | None, settings: Settings, connections: int, oauth: Resource | None
) -> Commons:
    sieve = Sieve(client)
    requests = connections * 3 // 4  # the other connections are for saying that the service is busy
    return Commons(
        client=client,
        sieve=sieve,
        gate=Gate(client, sieve, settings, pinned, oauth),
        drain=Drain(),
        links=Links(client, settings.link_lifetime, settings.public_url),
        requests=Shares(requests, f"the {requests} requests that the HTTP front end serves at once"),
        memory=Shares(MAX_BYTES_HELD, f"the HTTP front end's {MAX_BYTES_HELD >> 20} MiB for requests and transfers"),
        oauth=oauth,
    )

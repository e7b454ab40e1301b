"""What an API gives the HTTP service, and what it gets in return."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from starlette.requests import Request

from jaild.client import Client
from jaild.frontend.drain import Drain
from jaild.frontend.http.exchange import Exchange
from jaild.frontend.http.identity import Gate
from jaild.frontend.http.links import Links
from jaild.frontend.http.oauth.resource import Resource
from jaild.frontend.http.refusals import Wording
from jaild.frontend.http.sieve import Sieve
from jaild.protocol.shares import Shares

Handler = Callable[[Exchange], Awaitable[None]]


@dataclass(frozen=True)
class Commons:
    """One for all the APIs on a port, so that a caller is the same person with the same share in each."""

    client: Client  # with the front end's own account
    sieve: Sieve
    gate: Gate
    drain: Drain
    links: Links
    requests: Shares
    memory: Shares  # in bytes
    oauth: Resource | None


@dataclass(frozen=True)
class Api:
    """A handler is called once Host and Origin have passed. It admits the caller, and refuses by a `JaildError`."""

    name: str
    path: str  # where to point a client
    routes: Mapping[str, Handler]  # by a regular expression for the whole path
    wording: Wording
    # Takes the requests that are for a site of its own, whatever their path. Their Host and Origin are its to judge.
    claim: Callable[[Request], Handler | None] = lambda _: None

    def handler_for(self, path: str) -> Handler | None:
        return next((handler for pattern, handler in self.routes.items() if re.fullmatch(pattern, path)), None)


ApiOpener = Callable[[Commons], AbstractAsyncContextManager[Api]]

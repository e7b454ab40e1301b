"""Leads each request through the common checks to an API's handler, or to one of the service's own."""

import logging
from collections.abc import Sequence

import trio
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from jaild.errors import JaildError, quote
from jaild.frontend import drain
from jaild.frontend.http import links, transfers
from jaild.frontend.http.api import Api, Commons, Handler
from jaild.frontend.http.exchange import Exchange
from jaild.frontend.http.hosts import Hosts
from jaild.frontend.http.refusals import HttpError, Wording, as_plain_text, refusal_for, require_method
from jaild.frontend.http.settings import Settings

_HEALTH = "/healthz"
_HEALTH_SECONDS = 5

log = logging.getLogger("jaild")


class App:
    def __init__(self, apis: Sequence[Api], commons: Commons, settings: Settings) -> None:
        self._apis, self._commons = apis, commons
        self._hosts, self._timeout = Hosts(settings.allowed_hosts), settings.request_timeout

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send, self._timeout)
        claimed = self._claim(exchange.request)
        handler, wording = claimed or self._route(scope["path"])
        try:
            exchange.check_length()
            if not claimed and scope["path"] != _HEALTH:  # a load balancer asks by address, and learns nothing else
                self._check_host_and_origin(exchange.request)
            with self._commons.drain.admitted(drain.SECONDS + 1):  # a tool that is cut off says so first
                await handler(exchange)
        except JaildError as error:
            log.info("refused a request from %s: %s", scope["client"][0], quote(error.message))
            scope["state"]["give_way"]()
            if exchange.status is None:  # or else the client learns of it from a response that is cut short
                await exchange.respond(wording(refusal_for(error)))
        await exchange.finish()

    def _claim(self, request: Request) -> tuple[Handler, Wording] | None:
        return next(((handler, api.wording) for api in self._apis if (handler := api.claim(request))), None)

    def _route(self, path: str) -> tuple[Handler, Wording]:
        if path == _HEALTH:
            return self._health, as_plain_text
        if path == "/metrics":
            return self._metrics, as_plain_text
        if path.startswith(links.PREFIX):
            return self._link, as_plain_text
        if (oauth := self._commons.oauth) and path in oauth.metadata_paths:
            return oauth.describe, as_plain_text
        for api in self._apis:
            if handler := api.handler_for(path):
                return handler, api.wording
        return self._nothing, as_plain_text

    def _check_host_and_origin(self, request: Request) -> None:
        cure = "The operator can allow a name with --allowed-host."
        host = request.headers.get("host", "")  # h11 refuses a second one
        if not self._hosts.allows_host(host, request.scope["scheme"]):
            raise HttpError(421, "not_allowed", f"This service does not answer to the name {quote(host, 80)}. {cure}")
        for origin in request.headers.getlist("origin"):
            if not self._hosts.allows_origin(origin):
                raise JaildError("not_allowed", f"Pages from {quote(origin, 80)} may not use this service. {cure}")

    async def _nothing(self, _: Exchange) -> None:
        ways = " ".join(f"The {api.name} endpoint is {api.path}." for api in self._apis if api.path)
        raise JaildError("not_found", f"Nothing is here. {ways}")

    async def _link(self, exchange: Exchange) -> None:
        link = await self._commons.links.open(exchange.request.scope["path"].removeprefix(links.PREFIX))
        visitor = link.visitor
        if link.token is not None and not await self._still_valid(link.token):
            raise JaildError("not_allowed", "The access behind this link has ended. Ask for a new one.")
        exchange.request.state.keep_place()
        with self._commons.requests.hold(visitor.who, 1), self._commons.memory.hold(visitor.who, transfers.MEMORY):
            await transfers.transfer(exchange, visitor.client(self._commons.client), link)

    async def _still_valid(self, token: str) -> bool:
        try:
            await self._commons.gate.identify(token)
        except JaildError as error:
            if error.code != "unauthenticated":
                raise
            return False
        return True

    async def _metrics(self, exchange: Exchange) -> None:
        visitor = await self._commons.gate.admit(exchange.request, needs_user=False)
        require_method(exchange.request.method, "GET", "HEAD")
        if visitor.pinned is not None:
            raise JaildError("not_allowed", "Metrics are not for one user. Use a token made with --any-user.")
        with self._commons.requests.hold(visitor.who, 1):
            text = await visitor.client(self._commons.client).metrics()
            await exchange.respond(Response(text, media_type="text/plain; version=0.0.4"))

    async def _health(self, exchange: Exchange) -> None:
        require_method(exchange.request.method, "GET", "HEAD")
        try:
            with trio.fail_after(_HEALTH_SECONDS):
                await self._commons.sieve.passes(None)
        except trio.TooSlowError:
            raise JaildError("unavailable", "The supervisor does not answer. Its log may say why.") from None
        except JaildError as error:
            raise JaildError("unavailable", error.message) from None
        await exchange.respond(PlainTextResponse("ok\n", headers={"Cache-Control": "no-store"}))

"""PORT-ID.DOMAIN: a sandbox's own servers.

A guest writes these pages, so they are served under no other name: on the service's origin, their scripts could use it.
"""

import hmac
import re
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace
from starlette.datastructures import MutableHeaders
from starlette.requests import Request

from jaild.errors import JaildError
from jaild.frontend.e2b import proxy
from jaild.frontend.e2b.keys import Keys, traffic_token
from jaild.frontend.e2b.note import Note
from jaild.frontend.http.api import Commons, Handler
from jaild.frontend.http.exchange import Exchange
from jaild.frontend.http.hosts import parse_authority
from jaild.frontend.http.refusals import HttpError
from jaild.frontend.http.settings import Settings
from jaild.protocol.orders import AGENT_PORT

_ID, _PORT, _TRAFFIC_TOKEN = "e2b-sandbox-id", "e2b-sandbox-port", "e2b-traffic-access-token"
_AGENT_PORTS = (str(AGENT_PORT), "49999")  # and the interpreter's, which the agent stands in for
_WITHHELD = ("host", "x-api-key", "x-access-token", "proxy-authorization", _TRAFFIC_TOKEN, _ID, _PORT)
_MAX_SITES = 8192


class _Site(NamedTuple):
    """None of this changes while a sandbox lives."""

    visitors: tuple[str, tuple[str, str]]  # their share is apart from the owner's, which they must not use up
    note: Note


class Previews:
    def __init__(self, commons: Commons, settings: Settings, keys: Keys, inside: Mapping[str, Handler]) -> None:
        self._commons, self._keys, self._inside, self._domain = commons, keys, inside, settings.preview_domain
        self._withheld = {name.lower().encode() for name in (*_WITHHELD, settings.user_header or "")}
        self._sites: dict[str, _Site] = {}  # so that those who are refused cost the supervisor nothing

    def claim(self, request: Request) -> Handler | None:
        if self._domain and (named := parse_authority(request.headers.get("host", ""))):
            label, _, domain = named.host.partition(".")
            if domain == self._domain.host and (match := re.fullmatch(r"([1-9][0-9]{0,4})-([a-z0-9]{1,63})", label)):
                if match[1] in _AGENT_PORTS:
                    return partial(self._agent, match[2], match[1])
                return partial(self._preview, match[2], int(match[1]))
        return None if request.headers.get(_PORT) in (None, *_AGENT_PORTS) else self._misdirected

    async def _misdirected(self, _: Exchange) -> None:
        cure = "Use the name that get_host gives" if self._domain else "Ask the operator to set --preview-domain"
        raise HttpError(421, "not_allowed", f"A sandbox's ports are not served under the service's own name. {cure}.")

    async def _agent(self, name: str, port: str, exchange: Exchange) -> None:
        """These routes check the sandbox's tokens themselves. Nothing else reaches the agent's ports."""
        scope = exchange.request.scope
        MutableHeaders(scope=scope).update({_ID: name, _PORT: port})
        exchange.request = Request(scope)
        for pattern, handler in self._inside.items():
            if re.fullmatch(pattern, scope["path"]):
                return await handler(exchange)
        raise JaildError("not_found", f"Port {port} serves only E2B's SDKs. Give your own server another.")

    async def _preview(self, name: str, port: int, exchange: Exchange) -> None:
        if port > 65535:
            raise JaildError("invalid_argument", "A port is a number from 1 to 65535. Correct the address.")
        if (key := await self._keys.key_of(name)) is None:
            raise _gone()
        enter = partial(self._enter, exchange, name, port)
        async with AsyncExitStack() as held:
            try:
                note, connection = await held.enter_async_context(enter(key))
            except JaildError as error:  # another front end may have had the key replaced
                refused = error.code in ("not_found", "not_allowed")
                if not refused or (newer := (await self._keys.all()).get(name, key)) == key:
                    raise
                note, connection = await held.enter_async_context(enter(newer))
            headers = self._headers(exchange.request, note, port)
            await proxy.carry(exchange, connection, headers, self._commons.drain, tls=port in note.tls_ports)

    @asynccontextmanager
    async def _enter(
        self, exchange: Exchange, name: str, port: int, key: str
    ) -> AsyncIterator[tuple[Note, socket.socket]]:
        commons, request = self._commons, exchange.request
        async with AsyncExitStack() as held:
            try:
                visitors, note = await self._admit(request, name, key)
                held.enter_context(commons.requests.hold(visitors, 1))
                held.enter_context(commons.memory.hold(visitors, proxy.MEMORY + exchange.backlog))
                request.state.keep_place()
                _, connection = await held.enter_async_context(commons.client.connect_sandbox(name, key, port))
            except JaildError as error:
                if error.code == "not_found":
                    raise _gone() from None
                if error.code in ("conflict", "unavailable"):
                    raise HttpError(502, error.code, error.message) from None
                raise
            yield note, connection

    async def _admit(self, request: Request, name: str, key: str) -> _Site:
        if (site := self._sites.get(name)) is None:
            info = await self._commons.client.find_sandbox(name, key)
            if len(self._sites) >= _MAX_SITES:
                self._sites.clear()
            note = replace(Note.of(info), metadata={}, env={})
            site = self._sites[name] = _Site((info.tenant, ("previews", info.user)), note)
        token = request.headers.get(_TRAFFIC_TOKEN, "").encode()
        if not (site.note.public or hmac.compare_digest(traffic_token(key).encode(), token)):
            cure = "Send its traffic access token in the header E2B-Traffic-Access-Token."
            raise JaildError("not_allowed", f"This sandbox's ports are private. {cure}")
        return site

    def _headers(self, request: Request, note: Note, port: int) -> proxy.Headers:
        """Authorization passes, for the guest's own logins, unless it holds one of this service's tokens."""
        host, gate = request.headers["host"], self._commons.gate
        added = {"host": (note.host or host).replace("${PORT}", str(port)), "x-forwarded-host": host}
        if "x-forwarded-proto" not in request.headers:
            added["x-forwarded-proto"] = request.scope["scheme"]
        return [(name.encode(), value.encode()) for name, value in added.items()] + [
            (name, value)
            for name, value in request.headers.raw
            if name not in self._withheld
            and name != b"x-forwarded-host"
            and not (name == b"authorization" and any(map(gate.could_be_token, value.decode("latin-1").split())))
        ]


def _gone() -> JaildError:
    return HttpError(502, "not_found", "The sandbox was not found: it was killed, or its time ran out. Make a new one.")

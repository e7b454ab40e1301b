"""Who sent a request. The supervisor judges a token here, and again for each operation done with it."""

import hmac
import re
from dataclasses import dataclass, field, replace

import trio
from starlette.datastructures import Headers

from jaild.client import Client
from jaild.errors import JaildError, quote
from jaild.frontend.http.settings import Settings
from jaild.frontend.http.sieve import Sieve
from jaild.protocol.identity import check_name
from jaild.protocol.results import Identity

_TOKEN = re.compile(r"jaild_[0-9a-f]{12}_[0-9a-f]{64}")
_MAX_KNOWN = 16384
_WRONG = "The token is wrong, expired or revoked. Ask the operator for a new one."


@dataclass(frozen=True)
class Visitor:
    token: str | None = field(repr=False)  # None: it acts with the front end's own account
    tenant: str | None  # the token's
    pinned: str | None

    @property
    def who(self) -> tuple[str | None, str | None]:
        return self.tenant, self.pinned

    def client(self, own: Client) -> Client:
        return own if self.token is None else own.with_token(self.token)


class Gate:
    def __init__(self, client: Client, sieve: Sieve, settings: Settings, pinned: str | None) -> None:
        self._client, self._sieve, self._settings, self._pinned = client, sieve, settings, pinned
        self._known: dict[str, None] = {}  # tokens that were valid when last used, which spares them only the sieve
        self._asking = trio.CapacityLimiter(16)  # each takes a connection, before its user's share is counted

    async def admit(self, headers: Headers, *, needs_user: bool = True) -> Visitor:
        """A token, --user and the user header may each pin the user. Where several do, they must agree."""
        visitor = await self._authenticate(headers)
        named = self._named_user(headers, required=needs_user and visitor.pinned is None)
        pins = {pin for pin in (visitor.pinned, self._pinned, named) if pin is not None}
        if len(pins) > 1:
            message = "This token or server is pinned to another user. Ask the operator for a token of your own."
            raise JaildError("not_allowed", message)
        return replace(visitor, pinned=pins.pop() if pins else None)

    async def _authenticate(self, headers: Headers) -> Visitor:
        given = headers.getlist("authorization")
        if not given and self._settings.allow_unauthenticated:
            return Visitor(None, None, None)
        scheme, _, token = given[0].partition(" ") if len(given) == 1 else ("", "", "")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise JaildError(
                "unauthenticated",
                "Send one header `Authorization: Bearer TOKEN`. The operator makes a token with `jaild token create`.",
            )
        shared = self._settings.auth_token
        if shared is not None and hmac.compare_digest(token.encode("latin-1"), shared.encode()):
            return Visitor(None, None, None)
        identity = await self.identify(token)
        return Visitor(token, identity.tenant, identity.user)

    async def identify(self, token: str) -> Identity:
        if token not in self._known and not (_TOKEN.fullmatch(token) and await self._sieve.passes(token)):
            raise JaildError("unauthenticated", _WRONG)
        try:
            async with self._asking:
                identity = await self._client.with_token(token).identify()
        finally:
            self._known.pop(token, None)
        self._known[token] = None
        if len(self._known) > _MAX_KNOWN:
            del self._known[next(iter(self._known))]
        return identity

    def _named_user(self, headers: Headers, required: bool) -> str | None:
        name = self._settings.user_header
        if name is None or (name not in headers and not required):
            return None
        values = headers.getlist(name)
        if len(values) != 1:  # of two, one may be the client's own
            message = f"Exactly one header {quote(name)} must name the user. Connect through the proxy that sets it."
            raise JaildError("invalid_argument", message)
        return check_name(values[0].encode("latin-1").decode(errors="surrogateescape"), f"The header {name}")

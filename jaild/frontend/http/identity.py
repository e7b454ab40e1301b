"""Who sent a request. The supervisor judges a token of jaild's here, and again for each operation done with it."""

import hmac
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace

import trio
from starlette.datastructures import Headers
from starlette.requests import Request

from jaild.client import Client
from jaild.errors import JaildError, quote
from jaild.frontend.http.oauth.resource import Resource
from jaild.frontend.http.settings import Settings
from jaild.frontend.http.sieve import Sieve
from jaild.frontend.token_spelling import for_jaild
from jaild.protocol.identity import check_name
from jaild.protocol.results import Identity

_TOKEN = re.compile(r"jaild_[0-9a-f]{12}_[0-9a-f]{64}")
_MAX_KNOWN = 16384
_MISSING = "Send one header `Authorization: Bearer TOKEN`. The operator makes a token with `jaild token create`."
_WRONG = "The token is wrong, expired or revoked. Ask the operator for a new one."


@dataclass(frozen=True)
class Visitor:
    token: str | None = field(repr=False)  # one of jaild's; a provider's goes no further than the gate
    tenant: str | None  # the token's or the provider's. None: it acts with the front end's own account
    pinned: str | None
    expires: float = field(default=math.inf, compare=False)  # when a provider's token does, which root can't know

    @property
    def who(self) -> tuple[str | None, str | None]:
        return self.tenant, self.pinned

    def client(self, own: Client) -> Client:
        if self.token is not None:
            return own.with_token(self.token)
        if self.tenant is None:
            return own
        assert self.pinned is not None
        return own.with_oauth_user(self.tenant, self.pinned)


class Gate:
    def __init__(
        self, client: Client, sieve: Sieve, settings: Settings, pinned: str | None, oauth: Resource | None
    ) -> None:
        self._client, self._sieve, self._settings, self._pinned = client, sieve, settings, pinned
        self._oauth = oauth
        self._known: dict[str, None] = {}  # tokens that were valid when last used, which spares them only the sieve
        self._asking = trio.CapacityLimiter(16)  # each takes a connection, before its user's share is counted

    async def admit(self, request: Request, *, needs_user: bool = True, token: str | None = None) -> Visitor:
        """A token, --user and the user header may each pin the user. Where several do, they must agree.

        `token` is for an API that carries it elsewhere than in Authorization.
        """
        headers = request.headers
        try:
            visitor = await (self._authenticate(headers) if token is None else self._judge(token))
        except JaildError as error:
            raise self._oauth.with_challenge(error, headers) if self._oauth else error from None
        named = self._named_user(headers, required=needs_user and visitor.pinned is None)
        pins = {pin for pin in (visitor.pinned, self._pinned, named) if pin is not None}
        if len(pins) > 1:
            message = "This token or server is pinned to another user. Ask the operator for a token of your own."
            raise JaildError("not_allowed", message)
        request.state.keep_place()
        return replace(visitor, pinned=pins.pop() if pins else None)

    async def _authenticate(self, headers: Headers) -> Visitor:
        given = headers.getlist("authorization")
        if not given and self._settings.allow_unauthenticated:
            return Visitor(None, None, None)
        scheme, _, token = given[0].partition(" ") if len(given) == 1 else ("", "", "")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise JaildError("unauthenticated", f"Sign in with OAuth. Or: {_MISSING}" if self._oauth else _MISSING)
        return await self._judge(token)

    def could_be_token(self, text: str) -> bool:
        """Whether it has the form of one of jaild's, or is the shared one."""
        return bool(_TOKEN.fullmatch(for_jaild(text))) or self._is_shared(text)

    def _is_shared(self, token: str) -> bool:
        shared = self._settings.auth_token
        return shared is not None and hmac.compare_digest(token.encode("latin-1"), shared.encode())

    async def _judge(self, token: str) -> Visitor:
        if self._is_shared(token):
            return Visitor(None, None, None)
        token = for_jaild(token)
        if self._oauth and not token.startswith("jaild_"):
            return await self._signed_in(self._oauth, token)
        identity = await self.identify(token)
        return Visitor(token, identity.tenant, identity.user)

    async def _signed_in(self, oauth: Resource, token: str) -> Visitor:
        try:
            user, expires = await oauth.verify(token)
        except JaildError as error:
            if error.code != "unavailable":
                with suppress(JaildError):  # for the audit log and the metrics, at the pace of other wrong tokens
                    await self._sieve.passes("refused by the front end")
            raise
        visitor = Visitor(None, oauth.tenant, user, expires)
        async with self._asking:
            await visitor.client(self._client).identify()  # refuses a disabled user
        return visitor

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

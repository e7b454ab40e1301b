"""The service as a protected resource: how a client learns where to sign in, and whom a token lets in."""

from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse

from jaild.errors import JaildError, quote
from jaild.frontend.http.exchange import Exchange
from jaild.frontend.http.hosts import LOOPBACK, Authority, origin, parse_authority
from jaild.frontend.http.listener import Listener
from jaild.frontend.http.oauth.names import name_for, tenant_of
from jaild.frontend.http.oauth.provider import Provider
from jaild.frontend.http.oauth.tokens import Claims, claims_of, invalid
from jaild.frontend.http.refusals import HttpError, challenge, require_method
from jaild.frontend.http.settings import OAuth, Settings

_METADATA = "/.well-known/oauth-protected-resource"
_SCOPE_OF_CLAIM = {"email": "email", "preferred_username": "profile"}


class Resource:
    def __init__(self, oauth: OAuth, settings: Settings, listener: Listener) -> None:
        self._oauth, self._scheme = oauth, urlsplit(listener.url).scheme
        self._bases = [settings.public_url] if settings.public_url else _own_urls(settings, listener)
        self._audiences = [oauth.audience] if oauth.audience else [base + oauth.path for base in self._bases]
        self.provider, self.tenant = Provider(oauth.issuer), tenant_of(oauth.issuer)
        prefix = urlsplit(self._bases[0]).path
        self.metadata_paths = {_METADATA, _METADATA + oauth.path, _METADATA + prefix + oauth.path}

    async def verify(self, token: str) -> tuple[str, int]:
        """Returns the user, and when the token expires."""
        claims, name = await claims_of(token, self.provider, self._audiences), self._oauth.claim
        if not isinstance(value := claims.get(name), str) or not value:
            raise invalid(f"has no text in its claim {quote(name)}", "The provider must add it, or see --oauth-claim.")
        if name == "email" and claims.get("email_verified") in (False, "false"):
            raise invalid("has an address that is not verified", "Verify it with the provider, and sign in again.")
        if missing := [scope for scope in self._oauth.scopes if not _has_scope(claims, scope)]:
            raise _LacksScope("not_allowed", f"The access token lacks the scope {missing[0]}. Sign in again, with it.")
        return name_for(value), int(claims["exp"])

    def with_challenge(self, error: JaildError, headers: Headers) -> JaildError:
        """Adds the way to sign in to a refusal that signing in may cure."""
        if isinstance(error, _LacksScope):
            status, reason = 403, "insufficient_scope"
        elif error.code == "unauthenticated":
            status, reason = 401, "invalid_token" if "authorization" in headers else ""
        else:
            return error
        # Below the public URL's own path, which is all that a proxy is sure to pass on.
        metadata = self._base(headers) + _METADATA + self._oauth.path
        header = challenge(error=reason, resource_metadata=metadata, scope=" ".join(self._oauth.scopes))
        return HttpError(status, error.code, error.message, header)

    async def describe(self, exchange: Exchange) -> None:
        """RFC 9728."""
        require_method(exchange.request.method, "GET", "HEAD")
        with suppress(JaildError):
            await self.provider.keys()  # and with them its scopes
        # Told of none, one client asks for every scope that the provider has, and another for none, which many refuse.
        least = ("openid", _SCOPE_OF_CLAIM.get(self._oauth.claim))
        scopes = self._oauth.scopes or [scope for scope in least if scope in self.provider.scopes]
        metadata = {
            "resource": self._base(exchange.request.headers) + self._oauth.path,
            "resource_name": "jaild",
            "authorization_servers": [self.provider.issuer],
            "bearer_methods_supported": ["header"],
            **({"scopes_supported": scopes} if scopes else {}),
        }
        await exchange.respond(JSONResponse(metadata))

    def _base(self, headers: Headers) -> str:
        """Host only chooses among the service's URLs. If it made one, a token for any other service could get in."""
        asked = (named := parse_authority(headers.get("host", ""))) and origin(self._scheme, named)
        return next((base for base in self._bases if base == asked), self._bases[0])


class _LacksScope(JaildError):
    pass


def _own_urls(settings: Settings, listener: Listener) -> list[str]:
    scheme, port = urlsplit(listener.url).scheme, listener.socket.getsockname()[1]
    names = (*settings.allowed_hosts, *(LOOPBACK if listener.loopback or not settings.allowed_hosts else ()))
    return [origin(scheme, Authority(name.host, name.port or port)) for name in names]


def _has_scope(claims: Claims, scope: str) -> bool:
    """RFC 9068's `scope`, or the `scp` that some providers use instead."""
    granted = claims.get("scope", claims.get("scp"))
    granted = granted.split() if isinstance(granted, str) else granted
    return isinstance(granted, list) and scope in granted

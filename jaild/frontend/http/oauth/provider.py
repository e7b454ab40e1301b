"""Finds a provider's signing keys and keeps them fresh. One task fetches, at a pace that no caller can raise."""

import itertools
import logging
import math
import ssl
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2
import jwt
import msgspec
import trio

from jaild.errors import JaildError, quote
from jaild.frontend.http.oauth.names import on_loopback

# None with a shared secret, which a published key would then be.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
KEY_SECONDS = 300  # so a key that the provider withdraws is soon refused
BURST, FETCH_EVERY, RETRY_EVERY = 3, 10, 2  # fetches at once; then seconds between them, and after one that failed
FETCH_SECONDS = 5
_MAX_DOCUMENT = 1 << 20
_UNAVAILABLE = "The OAuth provider's keys cannot be fetched, so nobody can sign in. Retry; the operator's log says why."

T = TypeVar("T")
log = logging.getLogger("jaild")


class _Metadata(msgspec.Struct):
    issuer: str
    jwks_uri: str
    scopes_supported: list[str] | None = None


class KeySet(msgspec.Struct):
    keys: list[dict[str, Any]]


class Provider:
    def __init__(self, issuer: str) -> None:
        self.issuer = issuer  # gains or loses a final slash, to be as the provider spells it
        self.scopes: list[str] = []
        self._http = httpx2.AsyncClient(
            verify=ssl.create_default_context(),
            trust_env=not on_loopback(issuer),  # for HTTPS_PROXY
            headers={"Accept": "application/json", "Accept-Encoding": "identity"},
            timeout=None,
        )
        self._keys: list[jwt.PyJWK] = []
        self._fetched = self._paced = self._next_fetch = -math.inf
        self._failure: str | None = None  # of the last fetch
        self._wanted, self._done = trio.Event(), trio.Event()
        self._wanted.set()

    async def keys(self) -> list[jwt.PyJWK]:
        age = trio.current_time() - self._fetched
        if age >= KEY_SECONDS:
            return await self.newest_keys()
        if age >= KEY_SECONDS / 2:
            self._want()
        return self._keys

    async def newest_keys(self) -> list[jwt.PyJWK]:
        """If it is too soon to fetch them again, the last fetch's outcome stands."""
        if self._want():
            await self._done.wait()
        if self._failure is not None:
            raise JaildError("unavailable", _UNAVAILABLE)
        return self._keys

    def _want(self) -> bool:
        if trio.current_time() >= self._next_fetch:
            self._wanted.set()
        return self._wanted.is_set()

    async def run(self) -> None:
        async with self._http:
            while True:
                await self._wanted.wait()
                await self._refresh()
                self._done.set()
                self._wanted, self._done = trio.Event(), trio.Event()

    async def _refresh(self) -> None:
        try:
            with trio.fail_after(FETCH_SECONDS):
                self._keys = await self._fetch()
        except Exception as error:  # whatever the provider does, jaild's own tokens must go on working
            if (failure := _reason(error)) != self._failure:
                log.warning("cannot fetch the keys of the OAuth provider %s: %s", self.issuer, failure[:1000])
            self._failure, self._next_fetch = failure, trio.current_time() + RETRY_EVERY
        else:
            self._failure, self._fetched = None, trio.current_time()
            self._next_fetch = self._paced = max(self._paced, self._fetched - BURST * FETCH_EVERY) + FETCH_EVERY

    async def _fetch(self) -> list[jwt.PyJWK]:
        metadata = await self._discover()
        if metadata.issuer.rstrip("/") != self.issuer.rstrip("/"):
            raise ValueError(f"it calls itself {quote(metadata.issuer)}; give that to --oauth-issuer")
        url = metadata.jwks_uri
        if not (url.startswith("https://") or (on_loopback(url) and on_loopback(self.issuer))):
            raise ValueError(f"its jwks_uri, {quote(url)}, needs https")
        self.issuer, self.scopes = metadata.issuer, metadata.scopes_supported or []
        return signing_keys((await self._get(url, KeySet)).keys)

    async def _discover(self) -> _Metadata:
        problems = []
        for url in metadata_urls(self.issuer):
            try:
                return await self._get(url, _Metadata)
            except ValueError as error:
                problems.append(str(error))
        raise ValueError("; ".join(problems))

    async def _get(self, url: str, kind: type[T]) -> T:
        body = bytearray()
        async with self._http.stream("GET", url) as response:
            if response.status_code != 200:
                raise ValueError(f"{url} answers {response.status_code}")
            async for piece in response.aiter_raw():
                body += piece[: _MAX_DOCUMENT - len(body)]
        if len(body) == _MAX_DOCUMENT:
            raise ValueError(f"{url} is over {_MAX_DOCUMENT >> 20} MiB")
        try:
            return msgspec.json.decode(body, type=kind)
        except msgspec.DecodeError as error:
            raise ValueError(f"{url}: {error}") from None


def _reason(error: BaseException) -> str:
    if isinstance(error, trio.TooSlowError):
        return f"no answer within {FETCH_SECONDS} s"
    cause = error.__cause__ or error.__context__  # httpx2 passes on a failed handshake with no words
    return str(error) or (_reason(cause) if cause else repr(error))


def metadata_urls(issuer: str) -> list[str]:
    """RFC 8414's and OpenID Connect's, in the order that the MCP specification gives."""
    scheme, host, path, _, _ = urlsplit(issuer.rstrip("/"))
    paths = [f"/.well-known/{name}{path}" for name in ("oauth-authorization-server", "openid-configuration")]
    return [f"{scheme}://{host}{each}" for each in dict.fromkeys([*paths, f"{path}/.well-known/openid-configuration"])]


def signing_keys(published: list[dict[str, Any]]) -> list[jwt.PyJWK]:
    """One for each algorithm that each key may be used with. A key that jaild can't use costs only its own tokens."""
    keys = []
    for each, algorithm in itertools.product(published, ALGORITHMS):
        is_public = "d" not in each  # or else anyone can sign with it
        if is_public and each.get("use", "sig") == "sig" and each.get("alg", algorithm) == algorithm:
            with suppress(jwt.PyJWTError):
                keys.append(jwt.PyJWK(each, algorithm))
    return keys

"""A link is its own record: all that it allows is sealed into it.

The key lives and dies with the process. In a cluster, the front ends share one.
"""

import base64
import math
import os
import time
from contextlib import suppress

import msgspec
import trio
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from starlette.requests import Request

from jaild.client import Client
from jaild.frontend.http.identity import Visitor
from jaild.frontend.http.refusals import HttpError

PREFIX = "/files/"
_NONCE = 12
_ASK_SECONDS = 1  # between the questions that strangers' links can cause


class Link(msgspec.Struct, array_like=True, frozen=True):
    token: str | None  # the transfer is done with it, so the link ends when the token does
    tenant: str | None
    user: str | None
    workspace: str | None
    path: str
    upload: bool
    expires: int
    issued: int  # in nanoseconds

    @property
    def visitor(self) -> Visitor:
        return Visitor(self.token, self.tenant, self.user)


class Links:
    def __init__(self, client: Client, lifetime: float, public_url: str | None) -> None:
        self._client, self._lifetime, self._public_url = client, lifetime, public_url
        self._own = ChaCha20Poly1305(ChaCha20Poly1305.generate_key())
        self._shared: ChaCha20Poly1305 | None = None
        self._asking, self._asked = trio.Lock(), -math.inf

    async def _ciphers(self, patience: float) -> list[ChaCha20Poly1305]:
        """The one to seal with comes first. A host may join a cluster at any time."""
        async with self._asking:
            if not self._shared and trio.current_time() >= self._asked + patience:
                key, self._asked = await self._client.link_key(), trio.current_time()
                self._shared = ChaCha20Poly1305(key) if key else None
        return [self._shared, self._own] if self._shared else [self._own]

    async def issue(
        self, request: Request, visitor: Visitor, user: str | None, workspace: str | None, path: str, upload: bool
    ) -> tuple[str, int]:
        """Returns the URL, and when it expires."""
        expires = int(min(round(time.time() + self._lifetime), visitor.expires))
        link = Link(visitor.token, visitor.tenant, user, workspace, path, upload, expires, time.time_ns())
        nonce = os.urandom(_NONCE)
        sealed = nonce + (await self._ciphers(0))[0].encrypt(nonce, msgspec.msgpack.encode(link), None)
        base = self._public_url or f"{request.scope['scheme']}://{request.headers['host']}"
        return base + PREFIX + _encode(sealed), link.expires

    async def open(self, text: str) -> Link:
        try:
            sealed = base64.urlsafe_b64decode(text + "==")
            if _encode(sealed) != text:  # the decoder forgives stray characters and spare bits
                raise ValueError
            link = _unsealed(sealed, [self._own]) or _unsealed(sealed, await self._ciphers(_ASK_SECONDS))
        except ValueError:
            link = None
        if link is None:
            message = "This link is incomplete, or the service has restarted since it was made. Ask for a new one."
            raise HttpError(404, "not_found", message)
        if time.time() >= link.expires:
            raise HttpError(410, "not_found", "This link has expired. Ask for a new one.")
        return link


def _unsealed(sealed: bytes, ciphers: list[ChaCha20Poly1305]) -> Link | None:
    for cipher in ciphers:
        with suppress(InvalidTag):
            return msgspec.msgpack.decode(cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], None), type=Link)
    return None


def _encode(sealed: bytes) -> str:
    return base64.urlsafe_b64encode(sealed).decode().rstrip("=")

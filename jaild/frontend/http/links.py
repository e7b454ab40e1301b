"""A link is its own record: all that it allows is sealed into it, under a key that lives and dies with the process."""

import base64
import os
import time

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from starlette.requests import Request

from jaild.frontend.http.identity import Visitor
from jaild.frontend.http.refusals import HttpError

PREFIX = "/files/"
_NONCE = 12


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
    def __init__(self, lifetime: float, public_url: str | None) -> None:
        self._lifetime, self._public_url = lifetime, public_url
        self._cipher = ChaCha20Poly1305(ChaCha20Poly1305.generate_key())

    def issue(
        self, request: Request, visitor: Visitor, user: str | None, workspace: str | None, path: str, upload: bool
    ) -> tuple[str, int]:
        """Returns the URL, and when it expires."""
        expires = int(min(round(time.time() + self._lifetime), visitor.expires))
        link = Link(visitor.token, visitor.tenant, user, workspace, path, upload, expires, time.time_ns())
        nonce = os.urandom(_NONCE)
        sealed = nonce + self._cipher.encrypt(nonce, msgspec.msgpack.encode(link), None)
        base = self._public_url or f"{request.scope['scheme']}://{request.headers['host']}"
        return base + PREFIX + _encode(sealed), link.expires

    def open(self, text: str) -> Link:
        try:
            sealed = base64.urlsafe_b64decode(text + "==")
            if _encode(sealed) != text:  # the decoder forgives stray characters and spare bits
                raise ValueError
            link = msgspec.msgpack.decode(self._cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], None), type=Link)
        except (ValueError, InvalidTag):
            message = "This link is incomplete, or the service has restarted since it was made. Ask for a new one."
            raise HttpError(404, "not_found", message) from None
        if time.time() >= link.expires:
            raise HttpError(410, "not_found", "This link has expired. Ask for a new one.")
        return link


def _encode(sealed: bytes) -> str:
    return base64.urlsafe_b64encode(sealed).decode().rstrip("=")

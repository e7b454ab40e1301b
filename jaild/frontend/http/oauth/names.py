"""Which URLs a provider may have, and what jaild calls it and its users."""

import hashlib
import re

from jaild.errors import JaildError, quote
from jaild.frontend.http.hosts import parse_authority
from jaild.protocol.identity import OAUTH_TENANTS

_ISSUER = re.compile(r"https?://([^/]+)(?:/[\w.~%:@+=,-]*)*", re.ASCII)
_LOOPBACK = re.compile(r"https?://(?:localhost|127(?:\.[0-9]{1,3}){3}|\[::1\])(?::[0-9]+)?(?:/.*)?")
_MAX_NAME = 128  # bytes


def on_loopback(url: str) -> bool:
    return _LOOPBACK.fullmatch(url) is not None


def check_issuer(url: str) -> str:
    if not ((match := _ISSUER.fullmatch(url)) and parse_authority(match[1])):
        problem = "is not a plain URL"
    elif not url.startswith("https:") and not on_loopback(url):
        problem = "needs https, or anyone on the way could supply its keys"
    elif "/.well-known/" in url:
        problem = "names a document of the provider's, whose `issuer` is what is needed"
    else:
        return url
    cure = "Write it like https://login.example.com."
    raise JaildError("invalid_argument", f"--oauth-issuer {quote(url)} {problem}. {cure}")


def tenant_of(issuer: str) -> str:
    """Each provider has its own, because two of them may give one name to different people."""
    return name_for(OAUTH_TENANTS + issuer.partition("://")[2].rstrip("/"))


def name_for(text: str) -> str:
    """A valid name that no other text gets: itself where it can be. Escaping never makes the `%%` before a hash."""
    name = "".join(each if each.isprintable() and each not in "%/" else _escape(each) for each in text)
    if name in (".", ".."):
        return _escape(name)
    if len(encoded := name.encode()) <= _MAX_NAME:
        return name
    digest = "%%" + hashlib.sha256(encoded).hexdigest()
    return encoded[: _MAX_NAME - len(digest)].decode(errors="ignore") + digest


def _escape(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode(errors="surrogatepass"))

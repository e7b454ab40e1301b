"""The names under which the service answers. Checking them keeps a web page from reaching it by DNS rebinding."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from jaild.errors import JaildError, quote

_AUTHORITY = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9._-]+)(?::([0-9]{1,5}))?")
_DOMAIN = re.compile(r"(?:[a-z0-9][a-z0-9-]*\.)*[a-z][a-z0-9-]*")
DEFAULT_PORTS = {"http": 80, "https": 443}


class Authority(NamedTuple):
    host: str  # in lower case; an IPv6 address keeps its brackets
    port: int | None = None

    def __str__(self) -> str:
        return self.host if self.port is None else f"{self.host}:{self.port}"


LOOPBACK = (Authority("localhost"), Authority("127.0.0.1"), Authority("[::1]"))


def parse_authority(text: str) -> Authority | None:
    match = _AUTHORITY.fullmatch(text.lower()) if text.isascii() else None
    if match is None or int(match[2] or 0) > 65535:
        return None
    return Authority(match[1], None if match[2] is None else int(match[2]))


def parse_domain(text: str, flag: str) -> Authority:
    """A name that can have others below it, and perhaps a port."""
    named = parse_authority(text)
    if named is None or named.port == 0 or not _DOMAIN.fullmatch(named.host):
        cure = "Write it like previews.example.net or localhost:8080, with no wildcard."
        raise JaildError("invalid_argument", f"{flag} {quote(text)} is not DOMAIN[:PORT]. {cure}")
    return named


def origin(scheme: str, named: Authority) -> str:
    """As clients spell it."""
    return f"{scheme}://{named.host}" + ("" if named.port in (None, DEFAULT_PORTS[scheme]) else f":{named.port}")


class Hosts:
    """An entry without a port stands for every port."""

    def __init__(self, allowed: Iterable[Authority]) -> None:
        self._allowed = frozenset((*LOOPBACK, *allowed))

    def allows_host(self, header: str, scheme: str) -> bool:
        named = parse_authority(header)
        if named is None:
            return False
        port = DEFAULT_PORTS[scheme] if named.port is None else named.port
        return not self._allowed.isdisjoint((Authority(named.host), Authority(named.host, port)))

    def allows_origin(self, header: str) -> bool:
        scheme, _, authority = header.lower().partition("://")
        return scheme in DEFAULT_PORTS and self.allows_host(authority, scheme)

"""Rewrites the head of a guest's request: the only place where a value goes in."""

import base64
import binascii
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import h11

from jaild.egress.secrets.scrubber import Spellings
from jaild.policy.network import host_name
from jaild.policy.secrets import Grant

MAX_SWAPS = 16

# Servers repeat, store or act on these, and none takes a credential there.
_NEVER = re.compile(
    rb"host|connection|upgrade|te|trailer|transfer-encoding|expect|range|origin|referer|user-agent|via|from|prefer|link"
    rb"|(accept|content|if|access-control|x-forwarded|x-(amz|goog|ms)-meta)(-.*)?|x-(request|correlation)-id"
    rb"|sec-websocket-(key|version)"
)
# Some front ends choose the site by these in place of Host.
_OTHER_HOST = {b"forwarded", b"x-forwarded-host", b"x-forwarded-server", b"x-original-host", b"x-host"}
# Each would have the answer come in a form that cannot be searched.
_DROPPED = {b"accept-encoding", b"te", b"sec-websocket-extensions", b"http2-settings", b"upgrade"}


class Refused(Exception):
    """The request is not passed on. The text ends a note that begins with the host."""


@dataclass
class Rewritten:
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)
    used: list[str] = field(default_factory=list)  # the secrets that went in
    spellings: Spellings = field(default_factory=dict)  # the Basic credentials as they were sent
    notes: list[str] = field(default_factory=list)
    misdirected: bool = False


def rewrite(request: h11.Request, grants: Sequence[Grant], name: str, port: int) -> Rewritten:
    present = dict(request.headers)
    if request.method.upper() in (b"CONNECT", b"TRACE", b"TRACK") or not request.http_version.startswith(b"1."):
        raise Refused("gets a secret, so it takes only HTTP/1.1, and neither CONNECT nor TRACE.")
    if b"content-length" in present and b"transfer-encoding" in present:
        raise Refused("was sent both Content-Length and Transfer-Encoding. Send one of them.")
    result = Rewritten(misdirected=not _is_for(request.target, present, name, port))
    if result.misdirected:
        result.notes.append("got no secret in a request that names another site. Leave Host as the URL gives it.")
    if b"host" not in present:  # as HTTP/1.0 allows
        result.headers.append((b"Host", f"{name}:{port}".encode()))
    for header, value in request.headers.raw_items():
        if (lower := header.lower()) not in _DROPPED or (lower, value.lower()) == (b"upgrade", b"websocket"):
            for grant in () if result.misdirected else grants:
                value = _swap(lower, value, grant, result)
            result.headers.append((header, value))
    result.headers.append((b"Accept-Encoding", b"identity"))
    if any(grant.placeholder in request.target for grant in grants):
        result.notes.append("got only a placeholder in its URL: a secret goes into headers alone. Send it in one.")
    return result


def _is_for(target: bytes, headers: dict[bytes, bytes], name: str, port: int) -> bool:
    host, colon, number = headers.get(b"host", b"").decode("latin-1").partition(":")
    same = host_name(host) == name and (not colon or number == str(port))
    return same and target.startswith(b"/") and not any(each.replace(b"_", b"-") in _OTHER_HOST for each in headers)


def _swap(header: bytes, value: bytes, grant: Grant, result: Rewritten) -> bytes:
    credentials = _basic(value) if header == b"authorization" else b""
    if not (count := value.count(grant.placeholder) or credentials.count(grant.placeholder)):
        return value
    if header not in grant.headers if grant.headers else _NEVER.fullmatch(header.replace(b"_", b"-")):
        result.notes.append(f"got only the placeholder of {grant.name} in {header.decode():.60}. Use another header.")
        return value
    result.used += [grant.name] * count
    if len(result.used) > MAX_SWAPS:
        raise Refused(f"was sent more than {MAX_SWAPS} placeholders in one request. Send each once.")
    if grant.placeholder in value:
        return value.replace(grant.placeholder, grant.value)
    scheme, theirs = value.split()
    ours = base64.b64encode(credentials.replace(grant.placeholder, grant.value))
    result.spellings[ours.lower()] = result.spellings.get(theirs.lower(), theirs)  # both parts may be secrets
    return b"%s %s" % (scheme, ours)


def _basic(value: bytes) -> bytes:
    match value.split():
        case [scheme, encoded] if scheme.lower() == b"basic":
            try:
                return base64.b64decode(encoded + b"=" * (-len(encoded) % 4), validate=True)
            except binascii.Error:
                pass
    return b""

"""Who is asking, and the way from an operation to its typed result."""

import copy
import functools
import os
from typing import Any, Self, TypeVar

import msgspec

from jaild import locations
from jaild.client import loops
from jaild.client.connection import Connection, Listener, Sink, Source
from jaild.client.pool import Pool
from jaild.errors import JaildError
from jaild.protocol import envelope, framing
from jaild.protocol import operations as op

T = TypeVar("T")
NOTHING = type(None)


class Requester:
    def __init__(self, socket: str | None = None, *, tenant: str | None = None, token: str | None = None) -> None:
        self._pool = Pool(socket or os.environ.get("JAILD_SOCKET") or locations.SOCKET)
        self._tenant, self._token = tenant, token
        self._oauth_user: str | None = None
        self._workspace: str | None = None
        self._listener: Listener | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    @property
    def socket(self) -> str:
        return self._pool.path

    def with_token(self, token: str) -> Self:
        """A client that shares this one's connections, and has only the token's authority."""
        other = copy.copy(self)
        other._tenant, other._token, other._oauth_user = None, token, None
        return other

    def with_oauth_user(self, tenant: str, user: str) -> Self:
        """For a front end in the group jaild-oauth: a client with only the authority of a user who has signed in."""
        other = copy.copy(self)
        other._tenant, other._token, other._oauth_user = tenant, None, user
        return other

    def with_tenant(self, tenant: str) -> Self:
        """For root: a client that shares this one's connections, and acts for `tenant`."""
        other = copy.copy(self)
        other._tenant = tenant
        return other

    def with_workspace(self, workspace: str | None) -> Self:
        """A client that shares this one's connections, and acts on `workspace` unless a call names another."""
        other = copy.copy(self)
        other._workspace = workspace
        return other

    def with_notices(self, listener: Listener) -> Self:
        """A client that shares this one's connections. A cluster's notices go to `listener`, and refuse nothing."""
        other = copy.copy(self)
        other._listener = listener
        return other

    async def check_tokens(self, tokens: list[str]) -> list[bool]:
        """Which of up to 256 tokens are valid. This needs no token itself."""
        return await self._request(op.CheckTokens(tokens), list[bool])

    def _loop(self) -> loops.Loop:
        return loops.running()

    async def _request(
        self, operation: op.Operation, result: type[T], source: Source | None = None, sink: Sink | None = None
    ) -> T:
        who = (self._token or self._tenant, self._oauth_user or getattr(operation, "user", None))
        request = self._envelope(operation)
        return decode(await self._pool.exchange(self._loop(), request, who, source, sink, self._listener), result)

    async def _begin(self, operation: op.Operation) -> tuple[Connection, bytes]:
        return await self._pool.begin(self._loop(), self._envelope(operation), self._listener)

    def _envelope(self, operation: op.Operation) -> envelope.Request:
        if isinstance(operation, op.WorkspaceOperation) and operation.workspace is None:
            operation.workspace = None if getattr(operation, "scratch", False) else self._workspace
        try:
            encoded = msgspec.Raw(msgspec.msgpack.encode(operation))
            request = envelope.Request(envelope.VERSION, encoded, self._tenant, self._token, self._oauth_user)
            request.takes_notices = self._listener is not None
            f"{self._tenant}{self._token}{self._oauth_user}".encode()
        except (UnicodeEncodeError, OverflowError):
            message = "A name or path is not valid Unicode, or a number is too large. Correct it and call again."
            raise JaildError("invalid_argument", message) from None
        return request


def within(name: str, value: str | bytes, limit: int) -> bytes:
    """An argument as bytes, if it is within its limit."""
    try:
        data = value.encode() if isinstance(value, str) else value
    except UnicodeEncodeError:
        raise JaildError("invalid_argument", f"{name} holds a lone surrogate, which is not text. Remove it.") from None
    if len(data) > limit:
        cure = "Put the data in a workspace file instead, in pieces with write_file's append."
        raise JaildError("too_large", f"{name} is {len(data)} bytes, over the limit of {limit >> 20} MiB. {cure}")
    return data


@functools.cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)


def decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        value: T = framing.decode(data, _decoder(kind))  # type: ignore[arg-type]
    except framing.ProtocolError as error:
        raise JaildError("sandbox_error", f"The answer made no sense ({error}). Call stop_session and retry.") from None
    return value

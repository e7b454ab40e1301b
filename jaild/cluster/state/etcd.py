"""The few requests that jaild makes of etcd, through its JSON gateway."""

import socket
import ssl
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

import httpx2
import msgspec
import trio
from msgspec import Struct, field

from jaild.errors import JaildError, quote

T = TypeVar("T")

_PAGE = 2000
_KEEP_ALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 2),
]


class Pair(Struct):
    key: bytes
    value: bytes = b""
    mod_revision: int = 0


class Event(Struct):
    kv: Pair
    type: str = "PUT"


class _Header(Struct):
    revision: int = 0


class _Answer(Struct):
    """Any of etcd's. The gateway leaves out whatever is zero, false or empty."""

    header: _Header = field(default_factory=_Header)
    kvs: list[Pair] = []
    more: bool = False
    succeeded: bool = False
    lease: int = field(default=0, name="ID")
    seconds: int = field(default=0, name="TTL")
    events: list[Event] = []
    canceled: bool = False


class _Streamed(Struct):
    result: _Answer


class Etcd:
    """No request is repeated. One that fails makes the next go to another member."""

    def __init__(self, endpoints: Sequence[str], tls: ssl.SSLContext, lease: float) -> None:
        self._endpoints, self._patience = [each.rstrip("/") for each in endpoints], max(1.5, lease / 6)
        transport = httpx2.AsyncHTTPTransport(verify=tls, socket_options=_KEEP_ALIVE)
        self._http = httpx2.AsyncClient(transport=transport, timeout=None, trust_env=False)
        self._http.headers["Grpc-Metadata-Hasleader"] = "true"  # a member that is cut off must say so, and not wait

    async def aclose(self) -> None:
        await self._http.aclose()

    async def get(self, key: bytes) -> Pair | None:
        return next(iter((await self._ask("kv/range", {"key": key}, _Answer)).kvs), None)

    async def get_all(self, prefix: bytes) -> tuple[list[Pair], int]:
        """As they were at one revision, which it returns too."""
        pairs, start, revision = list[Pair](), prefix, 0
        while True:
            wanted = {"key": start, "range_end": _past(prefix), "limit": _PAGE, "revision": revision}
            page = await self._ask("kv/range", wanted, _Answer)
            pairs, revision = pairs + page.kvs, revision or page.header.revision
            if not page.more:
                return pairs, revision
            start = pairs[-1].key + b"\0"

    async def transact(
        self,
        revisions: Mapping[bytes, int],
        then: Mapping[bytes, bytes | None],
        otherwise: Mapping[bytes, bytes | None],
        lease: int = 0,
    ) -> tuple[bool, int]:
        """A key that is absent has revision 0, and a value of None deletes. Returns the branch, and the revision."""

        def writes(changes: Mapping[bytes, bytes | None]) -> list[object]:
            return [
                {"request_delete_range": {"key": key}}
                if value is None
                else {"request_put": {"key": key, "value": value, "lease": str(lease)}}
                for key, value in changes.items()
            ]

        compare = [{"key": key, "target": "MOD", "mod_revision": str(each)} for key, each in revisions.items()]
        request = {"compare": compare, "success": writes(then), "failure": writes(otherwise)}
        answer = await self._ask("kv/txn", request, _Answer)
        return answer.succeeded, answer.header.revision

    async def delete_all(self, prefix: bytes) -> None:
        await self._ask("kv/deleterange", {"key": prefix, "range_end": _past(prefix)}, _Answer)

    async def grant(self, seconds: int) -> int:
        return (await self._ask("lease/grant", {"TTL": seconds}, _Answer)).lease

    async def renew(self, lease: int) -> bool:
        """False if it has expired."""
        return (await self._ask("lease/keepalive", {"ID": str(lease)}, _Streamed)).result.seconds > 0

    async def watch(self, prefix: bytes, revision: int) -> AsyncGenerator[list[Event]]:
        """Every change after `revision`. It ends only by raising."""
        request = {"create_request": {"key": prefix, "range_end": _past(prefix), "start_revision": revision + 1}}
        with self._failures_named() as endpoint:
            url, body = f"{endpoint}/v3/watch", msgspec.json.encode(request)
            async with self._http.stream("POST", url, content=body) as response:
                async for line in response.aiter_lines():
                    if (answer := _decode(line, _Streamed).result).canceled:
                        break
                    yield answer.events
            raise ValueError("it ended the watch")

    async def _ask(self, path: str, request: object, kind: type[T]) -> T:
        with self._failures_named() as endpoint, trio.fail_after(self._patience):
            response = await self._http.post(f"{endpoint}/v3/{path}", content=msgspec.json.encode(request))
            if response.status_code != 200:
                raise ValueError(quote(response.text))
            return _decode(response.text, kind)

    @contextmanager
    def _failures_named(self) -> Iterator[str]:
        endpoint = self._endpoints[0]
        try:
            yield endpoint
        except (httpx2.HTTPError, OSError, ValueError, trio.TooSlowError) as error:
            if self._endpoints[0] == endpoint:
                self._endpoints.append(self._endpoints.pop(0))
            slow = isinstance(error, trio.TooSlowError)
            reason = f"no answer in {self._patience:.2g} s" if slow else str(error) or "the connection broke"
            raise JaildError(
                "unavailable", f"This host cannot use its cluster's etcd at {endpoint}: {reason}."
            ) from None


def _decode(text: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind, strict=False)  # its large numbers are strings
    except msgspec.DecodeError:
        raise ValueError(quote(text)) from None


def _past(prefix: bytes) -> bytes:
    return prefix[:-1] + bytes([prefix[-1] + 1])

"""Admits a request to one sandbox. A wrong key looks like a sandbox that does not exist."""

import hashlib
import hmac
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from jaild.client import Client
from jaild.errors import JaildError, quote
from jaild.frontend.drain import Drain
from jaild.frontend.e2b.inside.agent import MEMORY, Agent
from jaild.frontend.e2b.keys import Keys, traffic_token
from jaild.frontend.e2b.note import Note
from jaild.frontend.http.api import Commons
from jaild.frontend.http.exchange import Exchange
from jaild.frontend.http.refusals import HttpError
from jaild.guest.runners.agent.messages import Message
from jaild.protocol.sandboxes import Purpose, SandboxInfo

T = TypeVar("T")
M = TypeVar("M", bound=Message)

_COPIES = 4  # of a body, while it is decoded and passed on
_MAX_OWNERS = 8192


class NotRunning(HttpError):
    """The SDKs look for the status, and for the words "was not found"."""

    def __init__(self, name: str, *, paused: bool = False) -> None:
        cure = "among those that run, since it is paused. Connect to it to resume it"
        cure = cure if paused else "with this access token. If it has ended, create another"
        super().__init__(502, "unavailable", f"The sandbox {quote(name, 40)} was not found {cure}")


@dataclass(frozen=True)
class Visit:
    exchange: Exchange
    name: str
    key: str
    take_memory: Callable[[int], None]
    drain: Drain
    client: Client

    async def body(self, limit: int) -> bytearray:
        body = bytearray()
        if self.exchange.declared_size > limit:
            raise too_large(limit)
        async for piece in self.exchange.body():
            if len(body) + len(piece) > limit:
                raise too_large(limit)
            self.take_memory(_COPIES * len(piece))
            body += piece
        return body

    async def info(self) -> SandboxInfo:
        with _running(self.name):
            return await self.client.find_sandbox(self.name, self.key)

    @asynccontextmanager
    async def enter(self, purpose: Purpose, text: str | None = None) -> AsyncIterator[tuple[SandboxInfo, Agent]]:
        """`text` is the command or code, whose hash the audit log keeps."""
        sha256 = None if text is None else hashlib.sha256(text.encode()).hexdigest()
        async with AsyncExitStack() as stack:
            with _running(self.name):
                connecting = self.client.connect_sandbox(self.name, self.key, purpose=purpose, sha256=sha256)
                info, connection = await stack.enter_async_context(connecting)
            yield info, Agent(connection, self.take_memory)

    async def ask(self, purpose: Purpose, request: Message, kind: type[M]) -> M:
        async with self.enter(purpose) as (_, agent):
            return await agent.ask(request, kind)


class Door:
    def __init__(self, commons: Commons, keys: Keys) -> None:
        self._commons, self._keys = commons, keys
        self._owners: dict[str, tuple[str, str]] = {}  # spares a question; the supervisor still judges each connection

    @asynccontextmanager
    async def visit(self, exchange: Exchange, *, by_traffic_token: bool = False) -> AsyncIterator[Visit]:
        headers = exchange.request.headers
        if not (name := headers.get("e2b-sandbox-id")):
            raise JaildError("invalid_argument", "The request names no sandbox. Send its id as E2b-Sandbox-Id.")
        derived = by_traffic_token and "x-access-token" not in headers
        given = headers.get("e2b-traffic-access-token" if derived else "x-access-token", "").encode()

        def fits(key: str) -> bool:
            return hmac.compare_digest((traffic_token(key) if derived else key).encode(), given)

        # Checked here first, so that strangers cannot keep the supervisor busy.
        if (key := await self._keys.key_of(name, fits)) is None:
            raise NotRunning(name)
        async with self.visit_with(exchange, name, key) as visit:
            yield visit

    @asynccontextmanager
    async def visit_with(self, exchange: Exchange, name: str, key: str) -> AsyncIterator[Visit]:
        commons = self._commons
        if (who := self._owners.get(name)) is None:
            with _running(name):
                info = await commons.client.find_sandbox(name, key)
            if len(self._owners) >= _MAX_OWNERS:
                self._owners.clear()
            who = self._owners[name] = info.tenant, info.user
        try:
            with commons.requests.hold(who, 1), commons.memory.hold(who, MEMORY + exchange.backlog) as take:
                exchange.request.state.keep_place()
                yield Visit(exchange, name, key, take, commons.drain, commons.client)
        except NotRunning:
            self._owners.pop(name, None)
            raise


def environment(info: SandboxInfo) -> dict[str, str]:
    note = Note.of(info)
    return {"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": info.name, "E2B_TEMPLATE_ID": note.template} | note.env


def is_root(account: str | None) -> bool:
    if account not in (None, "", "user", "root"):
        cure = 'Leave it out, or name "user" or "root".'
        raise JaildError("invalid_argument", f"A sandbox cannot act as the user {quote(account or '', 40)}. {cure}")
    return account == "root"


def decode(body: bytes | bytearray, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body or b"{}", type=kind)
    except (ValueError, RecursionError) as error:
        message = f"The request cannot be read: {quote(str(error))}. Send JSON, as the SDKs do."
        raise JaildError("invalid_argument", message) from None


def too_large(limit: int) -> JaildError:
    return JaildError("too_large", f"The request is over {limit >> 10} KiB. Write large data to a file in the sandbox.")


@contextmanager
def _running(name: str) -> Iterator[None]:
    try:
        yield
    except JaildError as error:
        if error.code in ("not_found", "conflict"):
            raise NotRunning(name, paused=error.code == "conflict") from None
        raise

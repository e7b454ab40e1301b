"""One request on its way, with the link that it came on."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self, TypeVar

import msgspec

from jaild import accounts
from jaild.client.requester import decode
from jaild.cluster.wire.links import Link, OwnLink
from jaild.errors import JaildError
from jaild.protocol import envelope
from jaild.protocol.envelope import Notice, Peer, Refusal, Reply, Request
from jaild.protocol.operations import Operation

T = TypeVar("T")
Outcome = Reply | Refusal
BeforeAnswer = Callable[[object], Awaitable[None]]  # is shown the first message, before the client gets it

AGENT = Peer(0, accounts.CLUSTER)


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)


@dataclass(frozen=True)
class Visit:
    peer: Peer
    request: Request
    client: Link

    @classmethod
    def own(cls, operation: Operation, tenant: str | None = None, client: Link | None = None) -> Self:
        return cls(AGENT, Request(envelope.VERSION, _raw(operation), tenant), client or OwnLink())

    def instead(self, operation: Operation | None = None, client: Link | None = None) -> "Visit":
        """With the same authority. The answer is for the agent."""
        encoded = self.request.operation if operation is None else _raw(operation)
        request = msgspec.structs.replace(self.request, operation=encoded, takes_notices=False)
        return Visit(self.peer, request, client or OwnLink())

    @cached_property
    def name(self) -> str:
        return envelope.name_of(self.request)

    def read(self, kind: type[T]) -> T:
        operation: T = envelope.operation_of(self.request, _decoder(kind))  # type: ignore[arg-type]
        return operation

    @property
    def is_root(self) -> bool:
        return envelope.is_root(self.peer, self.request)

    def require_root(self) -> None:
        if not self.is_root:
            raise JaildError("not_allowed", "Only root may do this. Run the command with sudo.")

    async def remark(self, text: str) -> None:
        """To a client that takes no notices, it is a refusal."""
        if not self.request.takes_notices:
            raise JaildError("unavailable", text)
        await self.client.send(Notice(text))


def reply(result: object = None) -> Reply:
    return Reply(_raw(result))


def result_of(outcome: Outcome, kind: type[T]) -> T:
    if isinstance(outcome, Refusal):
        raise JaildError(outcome.code, outcome.message)
    return decode(outcome.result, kind)


def _raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(value))

"""The supervisor's end of the issuer, an unprivileged process that lives for one question."""

from contextlib import aclosing
from typing import TypeVar

import msgspec

from jaild.errors import JaildError
from jaild.protocol.issuer import ForJava, Issue, Issued
from jaild.supervisor.base.helper import LOST, Helper

T = TypeVar("T")


class Issuer:
    def __init__(self) -> None:
        self._issued: dict[tuple[str, ...], Issued] = {}  # kept, so that trust outlasts reloads and relays

    async def issued(self, names: tuple[str, ...]) -> Issued:
        if names not in self._issued:
            self._issued.setdefault(names, await _ask(Issue(names), Issued))
        return self._issued[names]

    async def java_store(self, certificates: bytes) -> bytes:
        return await _ask(ForJava(certificates), bytes)


async def _ask(request: Issue | ForJava, answer: type[T]) -> T:
    async with aclosing(Helper("jaild.egress.issuer")) as helper:
        try:
            channel = await helper.connect()
            await channel.send(request)
            return await channel.receive(msgspec.msgpack.Decoder(answer))
        except LOST:
            problem = "Nothing ran, because the issuer of this policy's certificates failed"
            raise JaildError("sandbox_error", f"{problem}. Try again; the operator can find why in the log.") from None

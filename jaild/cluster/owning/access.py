"""Tokens and disabled users. etcd has the truth, and each supervisor a copy, by which it judges every request."""

from collections.abc import Awaitable, Callable, Mapping
from itertools import islice

import trio

from jaild.cluster.state.codec import Key
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import Disabled, Record, Revoked, Token
from jaild.cluster.wire.supervisor import Supervisor
from jaild.cluster.wire.visit import Outcome
from jaild.errors import JaildError
from jaild.protocol.cluster import Access, GetAccess, SetAccess
from jaild.protocol.identity import Who

_BATCH = 50  # etcd takes 128 steps in a transaction


def as_records(access: Access, name_of: Callable[[Who], str]) -> dict[Key, Record]:
    tokens: dict[Key, Record] = {(Token, each.id): Token(each) for each in access.tokens}
    return tokens | {(Disabled, name_of(who)): Disabled(who) for who in access.disabled}


class SharedAccess:
    def __init__(self, ledger: Ledger, supervisor: Supervisor) -> None:
        self._ledger, self._supervisor = ledger, supervisor
        self._turn = trio.StrictFIFOLock()
        self._applied: int | None = None
        self.generation = 0  # of the supervisor's copy

    def _edits(self) -> int:
        return self._ledger.edits[Token] + self._ledger.edits[Disabled]

    async def apply(self) -> None:
        async with self._turn:
            await self._apply()

    async def follow(self) -> None:
        while True:
            await self._ledger.changed.until(lambda: self._applied != self._edits())
            await self.apply()

    async def _apply(self) -> None:
        if self._applied != (edits := self._edits()):
            ledger = self._ledger
            wanted = Access(
                [each.saved for _, each in ledger.all(Token)], [each.who for _, each in ledger.all(Disabled)]
            )
            if as_records(wanted, ledger.name_of) != await self._local():  # a full disk must not stop a host needlessly
                await self._supervisor.tell(SetAccess(wanted))
            self._applied, self.generation = edits, self.generation + 1

    async def _local(self) -> dict[Key, Record]:
        return as_records(await self._supervisor.ask(GetAccess(), Access), self._ledger.name_of)

    async def change(self, request: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """The supervisor judges, audits and does `request`. What that changed then goes to etcd, or is undone."""
        await self._ledger.settled()
        async with self._turn:
            await self._apply()
            before, self._applied = await self._local(), None
            try:
                outcome = await request()
                after = await self._local()
                await self._publish(
                    {key: after.get(key) for key in {*before, *after} if before.get(key) != after.get(key)}
                )
            finally:
                self._ledger.changed.ring()
            await self._apply()
        return outcome

    async def _publish(self, changes: Mapping[Key, Record | None]) -> None:
        waiting = iter(changes.items())
        while batch := dict(islice(waiting, _BATCH)):
            batch |= {
                (Revoked, name): Revoked() for (kind, name), new in batch.items() if kind is Token and new is None
            }
            if not await self._ledger.commit({}, batch):
                raise JaildError("unavailable", "This host has just lost its lease in etcd. Try again.")

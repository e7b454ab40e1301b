"""This host's copy of the shared records, which a watch keeps current, and the one way to change any record.

Calls read only the copy. A transaction whose outcome is unknown could still land later, so it puts the ledger in
doubt until the host has written its Live record anew, which dooms that transaction, and has read everything again.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

import trio

from jaild.cluster.base.tasks import Bell
from jaild.cluster.state.codec import Codec, Entry, Key
from jaild.cluster.state.etcd import Etcd, Pair
from jaild.cluster.state.records import SHARED, Live, Member, Owner, Record
from jaild.errors import JaildError
from jaild.protocol.identity import Who

R = TypeVar("R", bound=Record)

_PATIENCE = 5
RESUMES = "Nothing is lost, and service resumes by itself: retry in a few seconds."


class Ledger:
    def __init__(self, etcd: Etcd, codec: Codec, host: str) -> None:
        self._etcd, self._codec, self.host = etcd, codec, host
        self.name_of = codec.name_of
        self._tables: dict[type[Record], dict[str, Entry[Any]]] = {kind: {} for kind in SHARED}
        self.revision = 0
        self.edits: Counter[type[Record]] = Counter()
        self.users_by_host: Counter[str] = Counter()
        self.users_by_tenant: Counter[str] = Counter()
        self.changed = Bell()
        self.after_change: list[Callable[[], None]] = []
        self.doubt: str | None = "This host has not reached its cluster's etcd yet."
        self._barrier = 0  # the revision of this host's Live record
        self._changing: set[Key] = set()

    # The copy.

    def get(self, kind: type[R], name: str) -> Entry[R] | None:
        return self._tables[kind].get(name)

    def all(self, kind: type[R]) -> Iterator[tuple[str, R]]:
        return ((name, entry.record) for name, entry in list(self._tables[kind].items()))

    def revision_of(self, kind: type[Record], name: str) -> int:
        return entry.revision if (entry := self.get(kind, name)) else 0

    def owner_of(self, who: Who) -> Entry[Owner] | None:
        return self.get(Owner, self.name_of(who))

    def fence_of(self, who: Who) -> int | None:
        """None unless this host may serve the user."""
        owner = self.get(Owner, name := self.name_of(who))
        if owner and (owner.record.host, owner.record.offered_to) == (self.host, None):
            return None if (Owner, name) in self._changing else owner.revision
        return None

    def owned(self) -> list[Who]:
        return [owner.who for _, owner in self.all(Owner) if owner.host == self.host]

    def is_live(self, host: str) -> bool:
        return host in self._tables[Live]

    def label(self, host: str) -> str:
        return member.record.name if (member := self.get(Member, host)) else host

    # Keeping it.

    async def load(self, barrier: int) -> None:
        pairs, revision = await self._etcd.get_all(self._codec.shared)
        fresh = {key: pair for pair in pairs if (key := self._codec.parse(pair.key))}
        opened: dict[Key, Entry[Record] | None] = {}
        for key, pair in fresh.items():
            if self.revision_of(*key) != pair.mod_revision or revision < self.revision:
                opened[key] = self._codec.open(pair, key[0])
                await trio.lowlevel.checkpoint()
        gone = {
            (kind, name): None for kind, table in self._tables.items() for name in table if (kind, name) not in fresh
        }
        self._barrier, self._changing, self.doubt = barrier, set(), None
        self._apply(opened | gone, revision)

    async def follow(self) -> None:
        async with aclosing(self._etcd.watch(self._codec.shared, self.revision)) as batches:
            async for events in batches:
                changes = {
                    key: self._codec.open(event.kv, key[0]) if event.type == "PUT" else None
                    for event in events
                    if (key := self._codec.parse(event.kv.key))
                }
                self._apply(changes, events[-1].kv.mod_revision if events else self.revision)

    def _apply(self, changes: Mapping[Key, Entry[Record] | None], revision: int) -> None:
        for (kind, name), new in changes.items():
            self.edits[kind] += 1
            for entry, step in ((self._tables[kind].pop(name, None), -1), (new, 1)):
                if entry and isinstance(entry.record, Owner):
                    self.users_by_host[entry.record.host] += step
                    self.users_by_tenant[entry.record.who.tenant] += step
            if new:
                self._tables[kind][name] = new
        self.revision = revision
        for listener in self.after_change:
            listener()
        self.changed.ring()

    def cast_doubt(self, reason: str) -> None:
        self.doubt = reason
        self.changed.ring()

    async def settled(self) -> None:
        with trio.move_on_after(_PATIENCE):
            await self.changed.until(lambda: not self.doubt)
        if self.doubt:
            raise JaildError("unavailable", f"{self.doubt} {RESUMES}")

    # etcd itself.

    async def read(self, kind: type[R], name: str) -> Entry[R] | None:
        try:
            pair: Pair | None = await self._etcd.get(self._codec.key(kind, name))
        except JaildError as error:
            raise JaildError(error.code, f"{error.message} {RESUMES}") from None
        return self._codec.open(pair, kind) if pair else None

    async def catch_up(self) -> None:
        await self.commit({}, {})

    async def commit(self, revisions: Mapping[Key, int], changes: Mapping[Key, Record | None]) -> int | None:
        """All of the changes, if each key is still at its revision, and then returns their new one.

        Either way, the copy then shows the outcome.
        """
        await self.settled()
        codec, tick, barrier = self._codec, {self._codec.tick: b""}, self._barrier
        expected = {codec.key(*key): each for key, each in revisions.items()} | {codec.key(Live, self.host): barrier}
        sealed = codec.seal_all(changes)
        shared = not changes or any(kind in SHARED for kind, _ in changes)
        self._changing |= changes.keys()
        try:
            done, revision = await self._etcd.transact(expected, (sealed | tick) if shared else sealed, tick)
            with trio.fail_after(_PATIENCE):
                await self.changed.until(lambda: self.revision >= revision or (done and not shared))
        except BaseException as error:
            reason = error.message if isinstance(error, JaildError) else "etcd did not confirm a change."
            if barrier == self._barrier:
                self.cast_doubt(reason)
            if isinstance(error, JaildError | trio.TooSlowError):
                raise JaildError("unavailable", f"{reason} {RESUMES}") from None
            raise
        self._changing -= changes.keys()
        return revision if done else None

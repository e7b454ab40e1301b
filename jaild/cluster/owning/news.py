"""What a user must be told after a move. Each workspace is told once, and again if its host dies before noting that."""

import secrets
from collections.abc import Collection
from contextlib import suppress

from jaild.cluster.base.tasks import Bell
from jaild.cluster.state.codec import Key
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import Checkpoint, Item, News, Owner
from jaild.errors import JaildError
from jaild.frontend.timestamps import timestamp
from jaild.protocol.identity import MAIN, Who

_MAX_NAMES = 256
_MOVED = (
    "This user was moved to another host, for maintenance. Every file is kept, but jobs, contexts and a sandbox's "
    "processes have ended: start again those that you need."
)


def rollback(checkpoint: Checkpoint | None) -> Item:
    state = "empty, since that was before their first checkpoint"
    if checkpoint:
        state = f"back from their checkpoint of {timestamp(checkpoint.time)}, and any later change is missing"
    text = (
        f"This user's host failed. The workspaces are {state}. Jobs and contexts have ended. Check the files, and redo "
        "what is missing; the operator can export it once that host is back."
    )
    return Item(secrets.token_hex(6), text, binding=True)


def move() -> Item:
    return Item(secrets.token_hex(6), _MOVED, binding=False)


class Newsdesk:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._told: dict[Who, set[tuple[str, str]]] = {}  # workspaces and items that etcd still lists
        self._bell = Bell()

    def _untold(self, who: Who) -> dict[str, list[Item]]:
        news, told = self._ledger.get(News, self._ledger.name_of(who)), self._told.get(who, ())
        listed = news.record.by_workspace if news else {}
        lost = {name: listed.get(MAIN, []) for name, _ in told if len(listed) < _MAX_NAMES}
        return {
            name: [each for each in items if (name, each.id) not in told] for name, items in (lost | listed).items()
        }

    def has_any(self, who: Who) -> bool:
        return self._ledger.get(News, self._ledger.name_of(who)) is not None

    def pending(self, who: Who, workspace: str) -> list[Item]:
        untold = self._untold(who)
        return untold.get(workspace[:64], untold.get(MAIN, []))

    def mark_told(self, who: Who, workspace: str, items: list[Item]) -> None:
        if items:
            self._told.setdefault(who, set()).update((workspace[:64], each.id) for each in items)
            self._bell.ring()

    def with_item(self, who: Who, workspaces: Collection[str], item: Item, told_to: Collection[str]) -> News | None:
        """The record for a user who has these `workspaces`. Of the rollbacks still untold, the first and last stay."""
        untold, found = self._untold(who), {}
        for name in {MAIN, *workspaces}:
            found[name] = untold.get(name, [])
            if name in told_to and (item.binding or not found[name]):
                found[name] = [*[each for each in found[name] if each.binding][:1], item]
        return News(found) if any(found.values()) else None

    async def record(self) -> None:
        """Runs for ever, beside the calls."""
        while True:
            await self._bell.until(lambda: self._told)
            for who in list(self._told):
                with suppress(JaildError):
                    await self._record(who)

    async def _record(self, who: Who) -> None:
        ledger, name, told = self._ledger, self._ledger.name_of(who), set(self._told[who])
        await ledger.settled()
        if (owner := ledger.owner_of(who)) and owner.record.host == ledger.host:
            untold = self._untold(who)
            expected: dict[Key, int] = {(Owner, name): owner.revision, (News, name): ledger.revision_of(News, name)}
            if not await ledger.commit(expected, {(News, name): News(untold) if any(untold.values()) else None}):
                return
        if self._told[who] == told:
            del self._told[who]

"""Makes, loads and prunes one user's checkpoints. The caller holds the user's turn.

What restic has stored counts only once a transaction on the owner's fence has put it in the dossier. After a
fail-over the new owner writes to a new repository, so an old one that wakes can neither publish nor prune anything of
its successor's.
"""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import trio
from msgspec.structs import replace

from jaild.cluster.base.tasks import alongside
from jaild.cluster.state.codec import Entry, Key
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import Checkpoint, Dossier, Image, Owner, Record, Sandboxes
from jaild.cluster.store.restic import Damaged, Restic, Write
from jaild.cluster.wire.links import OwnLink
from jaild.cluster.wire.supervisor import Supervisor
from jaild.errors import JaildError
from jaild.protocol.cluster import AdoptUser, Holding
from jaild.protocol.identity import Who
from jaild.protocol.operations import BackUpImage
from jaild.protocol.results import Catalog, PackedImage, SavedWorkspace

_LOADS = 4  # users at once, since each restic takes about 100 MB
_AHEAD = 3  # restic takes half a second to start, so this many images are opened at once


def stamps_of(holdings: list[Holding]) -> dict[str, str]:
    return {_key(each.saved): each.stamp for each in holdings}


def _key(saved: SavedWorkspace) -> str:
    return saved.name if saved.snapshot is None else f"@{saved.snapshot}"


class Checkpoints:
    def __init__(self, ledger: Ledger, supervisor: Supervisor, restic: Restic, kept: int) -> None:
        self._ledger, self._supervisor, self._restic, self._kept = ledger, supervisor, restic, kept
        self._loading = trio.CapacityLimiter(_LOADS)

    async def dossier_of(self, who: Who) -> Entry[Dossier]:
        return await self._ledger.read(Dossier, self._ledger.name_of(who)) or Entry(Dossier(), 0)

    async def publish(
        self, who: Who, fence: int, old: Entry[Dossier], new: Dossier, more: Mapping[Key, Record | None] = {}
    ) -> Entry[Dossier]:
        name = self._ledger.name_of(who)
        expected: dict[Key, int] = {(Owner, name): fence, (Dossier, name): old.revision}
        if not (revision := await self._ledger.commit(expected, {(Dossier, name): new, **more})):
            raise JaildError("unavailable", "This user's records in etcd changed meanwhile. Try again.")
        return Entry(new, revision)

    async def save(self, who: Who, fence: int, *, prune: bool = True) -> dict[str, str]:
        """Unless nothing has changed. Returns the stamps that the newest checkpoint stands for."""
        began, holdings = time.time(), await self._supervisor.holdings_of(who)
        entry, stamps = await self.dossier_of(who), stamps_of(holdings)
        if changed := stamps != entry.record.stamps:
            if not entry.record.repository and any(stamps.values()):
                new = await self._restic.create(f"users/{self._ledger.name_of(who)}")
                begun = replace(entry.record, repository=new, repositories=[*entry.record.repositories, new])
                entry = await self.publish(who, fence, entry, begun)
            try:
                checkpoint = Checkpoint(began, entry.record.repository, await self._upload(holdings, entry.record))
            except Damaged:
                await self.start_afresh(who, fence)
                raise
            entry = await self._publish_checkpoint(who, fence, entry, checkpoint, holdings)
        if prune:
            await self._prune(who, fence, entry, changed)
        return stamps

    async def start_afresh(self, who: Who, fence: int) -> None:
        """The next checkpoint goes, whole, to a new repository, since it would share damaged data with this one."""
        entry = await self.dossier_of(who)
        await self.publish(who, fence, entry, replace(entry.record, repository=None, stamps={}))

    async def _upload(self, holdings: list[Holding], dossier: Dossier) -> list[Image]:
        usable = [each for each in dossier.checkpoints[:1] if each.repository == dossier.repository]
        known, images = {_key(image.saved): image for each in usable for image in each.images}, []
        for holding in holdings:
            saved, key = holding.saved, _key(holding.saved)
            if key in known and dossier.stamps.get(key) == holding.stamp:
                images.append(known[key])
            elif dossier.repository and holding.stamp and (made := await self._send(dossier.repository, saved)):
                images.append(Image(replace(saved, image=made[1]), made[0]))
            elif Catalog([saved], [], []).present():
                images.append(Image(saved, None))
        return images

    async def _send(self, repository: str, saved: SavedWorkspace) -> tuple[str, PackedImage] | None:
        async def produce(write: Write) -> PackedImage | None:
            snapshot = None if saved.snapshot is None else (saved.snapshot, saved.created)
            operation, kind = BackUpImage(user=saved.user, uid=saved.uid, snapshot=snapshot), PackedImage | None
            result: Any = kind
            packed: PackedImage | None = await self._supervisor.ask(operation, result, saved.tenant, OwnLink(write))
            return packed

        return await self._restic.save(repository, produce)

    async def _publish_checkpoint(
        self, who: Who, fence: int, entry: Entry[Dossier], checkpoint: Checkpoint, holdings: list[Holding]
    ) -> Entry[Dossier]:
        old, name = entry.record, self._ledger.name_of(who)
        kept = [checkpoint, *old.checkpoints][: self._kept]
        new = replace(old, checkpoints=kept, published=old.published + 1, stamps=stamps_of(holdings), only_copy=False)
        keys = {each.saved.name: each.sandbox for each in holdings if each.sandbox}
        listed, sandboxes = self._ledger.get(Sandboxes, name), Sandboxes(who, keys) if keys else None
        same = sandboxes == (listed.record if listed else None)
        return await self.publish(who, fence, entry, new, {} if same else {(Sandboxes, name): sandboxes})

    async def _prune(self, who: Who, fence: int, entry: Entry[Dossier], just_published: bool) -> None:
        """The repository in use only after a publication, which has doomed any earlier one that is still on its way."""
        dossier = entry.record
        needed = {dossier.repository, *(each.repository for each in dossier.checkpoints)}
        if unused := [each for each in dossier.repositories if each not in needed]:
            stuck = []
            for repository in unused:
                try:
                    await self._restic.keep_only(repository, ())
                except Damaged:
                    stuck.append(repository)
            left = [each for each in dossier.repositories if each in needed]
            await self.publish(who, fence, entry, replace(dossier, repositories=left))
            if stuck:
                raise Damaged(
                    "unavailable", f"restic cannot empty {', '.join(stuck)}: delete it from the store by hand."
                )
        due = dossier.published > self._kept and dossier.published % self._kept == 0
        if just_published and due and dossier.repository:
            wanted = {image.snapshot for each in dossier.checkpoints for image in each.images if image.snapshot}
            try:
                await self._restic.keep_only(dossier.repository, wanted)
            except Damaged:
                await self.start_afresh(who, fence)
                raise

    async def load(self, who: Who, checkpoint: Checkpoint) -> None:
        """All of it, or nothing. The supervisor checks each image's SHA-256 before it puts any in force."""
        snapshots = [image.snapshot for image in checkpoint.images if image.snapshot]
        pipes = [trio.open_memory_channel[bytes](0) for _ in snapshots]
        joined, source = trio.open_memory_channel[bytes](0)

        async def fetch(position: int) -> None:
            assert checkpoint.repository
            await self._restic.load(checkpoint.repository, snapshots[position], pipes[position][0].send)
            pipes[position][0].close()

        async def join() -> None:
            for position, (_, pieces) in enumerate(pipes):
                for ahead in range(position + _AHEAD - 1 if position else 0, min(position + _AHEAD, len(pipes))):
                    nursery.start_soon(partial(fetch, ahead))
                async for piece in pieces:
                    await joined.send(piece)
            joined.close()

        operation = AdoptUser(user=who.user, workspaces=[image.saved for image in checkpoint.images])
        answer: Any = str | None
        async with self._loading, alongside(join) as nursery:
            damage = await self._supervisor.ask(operation, answer, who.tenant, OwnLink(source=source))
        if damage:
            raise Damaged.because(damage)

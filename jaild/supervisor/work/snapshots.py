"""Takes snapshots, rolls back to them, forks them, and deletes snapshots and forks.

Each change makes a whole new image first, and then puts it in force with one transaction of the index.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from weakref import WeakValueDictionary

import trio

from jaild.errors import JaildError, quote
from jaild.policy.sizes import Size
from jaild.protocol.identity import BEFORE_RESTORE, MAIN, Who, check_label
from jaild.protocol.results import SnapshotInfo
from jaild.protocol.sandboxes import Terms
from jaild.supervisor.base.tasks import contained, in_thread
from jaild.supervisor.sessions.registry import Sessions
from jaild.supervisor.sessions.session import ABORTED, Session
from jaild.supervisor.sessions.writers import STEP
from jaild.supervisor.storage.discarded import delete_discarded
from jaild.supervisor.storage.images import Image, Images
from jaild.supervisor.storage.index import Index, Snapshot, Workspace
from jaild.supervisor.storage.outputs import OutputStore

_ROLLED_BACK = "was stopped because the workspace was rolled back to a snapshot."


class Snapshots:
    """One user's changes take turns, so a name or a limit that one of them has checked stays as it was."""

    def __init__(self, sessions: Sessions, index: Index, images: Images, outputs: OutputStore) -> None:
        self._sessions, self._index, self._images, self._outputs = sessions, index, images, outputs
        self._turns: WeakValueDictionary[Who, trio.StrictFIFOLock] = WeakValueDictionary()

    async def create(self, who: Who, workspace: str | None, name: str | None, limit: int) -> SnapshotInfo:
        async with self._turn(who), AsyncExitStack() as drafts:
            session = await self._sessions.get(who, workspace)  # first: a restored backup may bring names meanwhile
            taken = [each.name for each in self._index.snapshots_of(who) if each.name != BEFORE_RESTORE]
            name = _next_name(taken) if name is None else name
            if name == BEFORE_RESTORE:
                raise JaildError("invalid_argument", f"The name {name} is kept for rollbacks. Choose another.")
            _require_free("snapshot", name, taken, limit)
            draft = await self._clone(session, drafts)
            await self._keep(draft, partial(self._index.add_snapshot, who, name, session.workspace))
            return self._index.require_snapshot(who, name).info()

    async def _clone(self, session: Session, drafts: AsyncExitStack) -> Image:
        with session.held(), session.until_stopped():
            volume = await session.healthy_volume()
            async with self._images.copying:
                draft = await drafts.enter_async_context(session.clone(volume, self._leaving(volume.quota)))
            if session.notice_abort():
                raise JaildError("host_disk_full", ABORTED)
        return draft

    async def add_sandbox(self, who: Who, name: str, terms: Terms, source: Snapshot | str | None, limit: int) -> None:
        """Its workspace: empty, or a copy of a snapshot or of the workspace with that name."""
        async with self._turn(who), AsyncExitStack() as drafts:
            if sum(each.is_sandbox for each in self._index.workspaces_of(who)) >= limit:
                full = f"This user is at the limit of {limit} sandboxes, running or paused ([limits] sandboxes)"
                raise JaildError("busy", f"{full}. Kill one, or ask the operator to raise the limit.")
            add = partial(self._index.add_sandbox, await self._sessions.main_workspace(who), who, name, terms)
            if source is None:
                await add(None)
            elif isinstance(source, Snapshot):
                await self._keep(await drafts.enter_async_context(self._copy(who, source, None)), add)
            else:
                await self._keep(await self._clone(await self._sessions.get(who, source), drafts), add)

    async def fork(self, who: Who, name: str, into: str, limit: int) -> None:
        async with self._turn(who):
            snapshot = self._index.require_snapshot(who, name)
            if into == MAIN:
                raise JaildError("conflict", f"The workspace {MAIN} exists already. To roll it back, leave `into` out.")
            others = self._index.workspaces_of(who)[1:]
            sandboxes = sum(each.is_sandbox for each in others)  # which have a limit of their own
            _require_free("workspace", into, [each.name for each in others], limit, sandboxes)
            like = self._index.find(who, snapshot.workspace) or self._index.require(who)
            async with self._copy(who, snapshot, like if self._images.stat(like.image) else None) as draft:
                await self._keep(draft, partial(self._index.add_fork, who, into, snapshot))

    async def roll_back(self, who: Who, name: str, workspace: str | None) -> None:
        async def swap(image: int) -> list[int]:
            async with self._sessions.shut_out(who, target.name, _ROLLED_BACK):
                if self._index.find(who, target.name) != target or self._quota(target) != quota:
                    raise JaildError("conflict", "The workspace was resized or replaced meanwhile. Restore again.")
                await in_thread(self._images.at(target.image).sync)
                return await self._index.roll_back(who, target, image)

        async with self._turn(who):
            snapshot, target = self._index.require_snapshot(who, name), self._index.require(who, workspace)
            if not self._images.stat(target.image):  # its user has only had sandboxes
                with (session := await self._sessions.get(who, workspace)).held():
                    await session.mount()
            quota = self._quota(target)
            async with self._copy(who, snapshot, target) as draft:
                await self._keep(draft, swap)

    async def delete(self, who: Who, name: str) -> None:
        async with self._turn(who):
            await self._delete(await self._index.delete_snapshot(self._index.require_snapshot(who, name)))

    async def delete_workspace(self, who: Who, name: str) -> None:
        if name == MAIN:
            raise JaildError("invalid_argument", f"{MAIN} cannot be deleted. Delete its files, or restore a snapshot.")
        async with self._turn(who):
            async with self._sessions.shut_out(who, name, "was stopped because its workspace was deleted."):
                unwanted = await self._index.delete_workspace(self._index.require(who, name))
            await self._delete(unwanted)

    def _turn(self, who: Who) -> trio.StrictFIFOLock:
        return self._turns.setdefault(who, trio.StrictFIFOLock())

    def _quota(self, workspace: Workspace) -> int:
        return self._images.at(workspace.image).size()

    def _leaving(self, quota: int) -> int:
        """A copy must not take the room that a call needs."""
        return 0 if self._images.reflinks else min(quota, STEP)

    @asynccontextmanager
    async def _copy(self, who: Who, snapshot: Snapshot, like: Workspace | None) -> AsyncIterator[Image]:
        """With the quota that `like` has now, since that is the operator's to set, or else with its own."""
        self._index.require_still(who, snapshot)
        source = self._images.at(snapshot.image)
        quota = self._quota(like) if like else source.size()
        same = source.size() == quota
        async with AsyncExitStack() as drafts:
            async with self._images.copying:
                if same:
                    copy = self._images.clone(source, self._leaving(quota))
                else:
                    copy = self._images.resized(source, quota, self._leaving(quota))
                try:
                    draft = await drafts.enter_async_context(copy)
                except JaildError as error:
                    raise (
                        _too_large(snapshot, like, quota) if like and error.code == "workspace_full" else error
                    ) from None
                except FileNotFoundError:  # it has waited for its turn, and perhaps for room
                    self._index.require_still(who, snapshot)
                    raise
            yield draft

    async def _keep(self, draft: Image, enter: Callable[[int], Awaitable[list[int]]]) -> None:
        """`enter` puts the image's number in the index, and returns the numbers of the images that this discarded."""
        unwanted = await self._index.reserve(1)
        try:
            await self._images.replace(unwanted[0], draft)
            unwanted = await enter(unwanted[0])
        finally:
            await self._delete(unwanted)

    async def _delete(self, unwanted: list[int]) -> None:
        """The change stands even if this fails, and the next start finishes it."""
        with trio.CancelScope(shield=True):
            await contained(delete_discarded, self._index, self._images, self._outputs, unwanted)


def _next_name(taken: list[str]) -> str:
    numbers = (int(match[1]) for name in taken if (match := re.fullmatch(r"snapshot-([0-9]+)", name)))
    return f"snapshot-{max(numbers, default=0) + 1}"


def _require_free(what: str, name: str, taken: Collection[str], limit: int, exempt: int = 0) -> None:
    if check_label(name, what) in taken:
        raise JaildError(
            "conflict", f"The {what} {quote(name)} exists already. Choose another name, or delete it first."
        )
    if len(taken) - exempt >= limit:
        cure = (
            f"Remove one with delete_{what}: {', '.join(taken)[:1000]}." if limit else "Ask the operator to raise it."
        )
        raise JaildError("not_allowed", f"This user is at the limit of {limit} {what}s ([limits] {what}s). {cure}")


def _too_large(snapshot: Snapshot, workspace: Workspace, quota: int) -> JaildError:
    return JaildError(
        "workspace_full",
        f"The files of {quote(snapshot.name)} do not fit the {Size(quota)} quota of {quote(workspace.name)}, so "
        "nothing was changed. Ask the operator to raise it with `jaild workspace resize`.",
    )

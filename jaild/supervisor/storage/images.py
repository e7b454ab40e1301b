"""The one owner of the images of workspaces and snapshots: it mounts, clones, replaces, resizes and deletes them.

Work on a workspace's data happens in a draft, so a failure leaves the data whole.
"""

import errno
import os
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Self

import trio

from jaild.errors import JaildError
from jaild.linux.files import sync_directory
from jaild.supervisor.base.steps import step
from jaild.supervisor.base.tasks import in_thread
from jaild.supervisor.storage import ext4, sparse
from jaild.supervisor.storage.disk import Disk, no_room
from jaild.supervisor.storage.freezer import MARKER, Freezer, Pause, thaw_abandoned
from jaild.supervisor.storage.index import Workspace
from jaild.supervisor.storage.spare import Spare
from jaild.supervisor.storage.state import State
from jaild.supervisor.storage.volume import Volume

_SLACK = 32 << 20  # what mounting or checking a copy may add to it: the journal, and bitmaps


class Image:
    """A file that nothing has mounted. As a draft, it claims the room that it was promised and has not yet taken."""

    def __init__(self, path: str, promised: int = 0) -> None:
        self.path, self._promised = path, promised
        self.suspect = os.path.exists(path + ext4.SUSPECT)

    def size(self) -> int:
        return os.stat(self.path).st_size

    def unallocated(self) -> int:
        try:
            return max(0, self._promised - sparse.allocated(self.path))
        except FileNotFoundError:  # not made yet, or renamed by a thread just now
            return self._promised

    def sync(self) -> None:
        with ext4.locked(self.path) as fd:  # also waits until its loop device has let go
            os.fsync(fd)


def sweep(state: State) -> None:
    """What a crash left. Call it before the cgroups are swept, since a jail cannot die in a frozen workspace."""
    for unfinished in state.find("*.new") + state.find(f"*.new{ext4.SUSPECT}"):
        os.unlink(unfinished)
    for marker in state.find(f"*{MARKER}"):
        thaw_abandoned(marker.removesuffix(MARKER), state.mount_point("abandoned"))


class Images:
    def __init__(self, state: State, disk: Disk) -> None:
        self._state, self._disk, self.reflinks = state, disk, state.reflinks
        self._freezer = Freezer(lasting=state.reflinks)
        self.spare = Spare(state.images)
        self.copying = trio.Lock()  # one image at a time, so that each is frozen as briefly as the disk allows

    async def __aenter__(self) -> Self:
        await self._freezer.prepare()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._freezer.aclose()

    def stat(self, number: int) -> os.stat_result | None:
        """None until the workspace is first used. An image's size is its quota."""
        with suppress(FileNotFoundError):
            return os.stat(self._state.image(number))
        return None

    def at(self, number: int) -> Image:
        """A snapshot's, which nothing writes, or that of a workspace which is shut out."""
        return Image(self._state.image(number))

    async def mount(self, workspace: Workspace, quota: int) -> Volume:
        """Makes the image, with `quota`, if there is none. Pair it with `unmount`."""
        path = self._state.image(workspace.image)
        with step("workspace"):
            if not self.stat(workspace.image):
                if self._disk.spare() < 0:
                    raise self._disk.full()
                await self.spare.create(path, quota)
            return await in_thread(Volume, path, self._state.mount_point(workspace.id), workspace.uid, self.reflinks)

    async def unmount(self, volume: Volume) -> None:
        await in_thread(volume.unmount)

    @asynccontextmanager
    async def locked(self, number: int) -> AsyncIterator[Image]:
        """The workspace's own image, which nothing can mount meanwhile."""
        with ExitStack() as stack:
            await in_thread(stack.enter_context, ext4.locked(path := self._state.image(number)))
            yield Image(path)

    @asynccontextmanager
    async def draft(self, room: int, leaving: int = 0) -> AsyncIterator[Image]:
        """A name that is promised `room` bytes of the host's disk, if `leaving` more are spare.

        Its file is deleted, unless `replace` takes it.
        """
        draft = Image(self._state.draft(secrets.token_hex(8)), room)
        async with self._disk.promised(draft, leaving):
            try:
                yield draft
            finally:
                await in_thread(ext4.remove, draft.path)

    @asynccontextmanager
    async def blank(self, number: int, quota: int, leaving: int) -> AsyncIterator[Image]:
        """A draft with room for all that the workspace can hold at `quota`."""
        async with self.draft(quota, leaving) as draft:
            await in_thread(ext4.create, draft.path, quota, self._state.image(number))
            yield draft

    def can_clone(self, source: Volume | Image) -> bool:
        return self._disk.spare() >= self._room_for_clone(source)

    @asynccontextmanager
    async def clone(self, source: Volume | Image, leaving: int = 0, pause: Pause = nullcontext) -> AsyncIterator[Image]:
        """A draft that holds `source` as it is at one instant. Hold `copying` while entering this."""
        async with self.draft(self._room_for_clone(source), leaving) as draft:
            if isinstance(source, Volume):
                async with self._freezer.frozen(source, pause) as heartbeat:
                    try:
                        await in_thread(sparse.copy, source.image, draft.path, heartbeat)
                    finally:
                        source.assume_shared()
            else:
                await in_thread(sparse.copy, source.path, draft.path)
            draft.suspect = source.aborted() if isinstance(source, Volume) else source.suspect
            yield draft

    def _room_for_clone(self, source: Volume | Image) -> int:
        if self.reflinks:
            return _SLACK
        if isinstance(source, Image):
            return sparse.allocated(source.path)
        # Writes that have not reached the image yet count too.
        return min(source.quota, max(source.used(), sparse.allocated(source.image)) + _SLACK)

    @asynccontextmanager
    async def resized(self, source: Image, size: int, leaving: int = 0) -> AsyncIterator[Image]:
        """As `clone`, with another quota."""
        # Moving blocks may write the data a second time, and growing adds a few blocks to each group.
        async with self.draft(2 * sparse.allocated(source.path) + size // 1024 + _SLACK, leaving) as draft:
            await in_thread(sparse.copy, source.path, draft.path)
            await in_thread(ext4.resize, draft.path, size)
            yield draft

    @asynccontextmanager
    async def mounted(self, draft: Image, uid: int) -> AsyncIterator[Volume]:
        """Raises OSError unless all that the block wrote has reached the draft."""
        volume = await in_thread(Volume, draft.path, self._state.mount_point(Path(draft.path).stem), uid)
        try:
            yield volume
            await in_thread(volume.sync)
            if volume.aborted():
                raise OSError("the host's disk refused a write")
        finally:
            await in_thread(volume.unmount)

    async def replace(self, number: int, draft: Image) -> None:
        """Waits until the old image, if there is one, is mounted nowhere."""
        await in_thread(_replace, self._state.image(number), draft)

    async def resize(self, number: int, size: int) -> None:
        """The caller keeps the workspace from being mounted meanwhile."""
        path = self._state.image(number)
        if not self.stat(number):
            async with self.draft(_SLACK):
                await in_thread(ext4.create, path, size)
            return
        async with AsyncExitStack() as drafts:
            async with self.locked(number) as image:
                draft = await drafts.enter_async_context(self.resized(image, size))
            await self.replace(number, draft)

    async def delete(self, numbers: list[int]) -> None:
        for number in numbers:
            await in_thread(ext4.remove, self._state.image(number))
        await in_thread(sync_directory, self._state.images)


def _replace(path: str, draft: Image) -> None:
    draft.sync()
    marker = Path(path + ext4.SUSPECT)
    with ext4.locked(path) if os.path.exists(path) else nullcontext():
        os.replace(draft.path, path)
        marker.touch() if draft.suspect else marker.unlink(missing_ok=True)
        sync_directory(os.path.dirname(path))


@contextmanager
def explained(work: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise no_room("more room") from None
        message = f"The {work} failed ({error}), and the old data is whole. Check the host's disk, and try again."
        raise JaildError("sandbox_error", message) from None

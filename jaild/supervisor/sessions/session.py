"""One mounted workspace, with its file worker, jobs and contexts."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from typing import Protocol

import trio

from jaild.errors import JaildError
from jaild.policy.languages import Language
from jaild.protocol.identity import ORDINARY_ACCOUNT, SANDBOX_ACCOUNT, SANDBOX_FOLDER, Account, Place, Who, home_of
from jaild.protocol.orders import OUTPUT_DIRECTORY
from jaild.supervisor.base.bases import Base
from jaild.supervisor.base.settings import Settings
from jaild.supervisor.base.steps import step
from jaild.supervisor.base.tasks import in_thread
from jaild.supervisor.jails.blueprint import HostTree
from jaild.supervisor.jails.builder import Jails
from jaild.supervisor.jails.jail import Jail, Kind, Shortage
from jaild.supervisor.jails.parent import Parent
from jaild.supervisor.sessions.presence import Presence
from jaild.supervisor.sessions.reset import Reset
from jaild.supervisor.sessions.worker import FileWorker
from jaild.supervisor.sessions.writers import Claim, Writers
from jaild.supervisor.storage.images import Image, Images
from jaild.supervisor.storage.index import Workspace
from jaild.supervisor.storage.outputs import OutputStore
from jaild.supervisor.storage.system import System
from jaild.supervisor.storage.volume import Volume

ABORTED = (
    "The host's disk failed or filled, and the workspace stopped taking writes, so the latest changes may be lost. "
    "Earlier acknowledged writes are safe. It is repaired on the next call: check the files, and redo this step."
)
_CHOSEN_IMAGE = "image"


class Resident(Protocol):
    """A job or a context."""

    @property
    def status(self) -> str: ...


class Registry(Protocol):
    def of(self, who: Who) -> "list[Session]": ...

    def stop_soon(self, session: "Session", cause: str) -> None: ...


class Session(Presence):
    def __init__(
        self,
        settings: Settings,
        images: Images,
        outputs: OutputStore,
        writers: Writers,
        jails: Jails,
        who: Who,
        workspace: Workspace,
        registry: Registry,
    ) -> None:
        account = SANDBOX_ACCOUNT if workspace.is_sandbox else Account(ORDINARY_ACCOUNT, home_of(who.user))
        super().__init__(settings, jails, who, self._own_id, account)
        self._images, self._outputs, self._writers, self._registry = images, outputs, writers, registry
        self.workspace, self.place = workspace, Place(who, workspace.name)
        self.created = time.time()
        self.residents: dict[str, Resident] = {}
        self.worker = FileWorker(jails, self._build_worker, self.require_running, lambda: self.policy.mounts)
        self.reset = Reset(self.systems, self._settling, self.healthy_volume, self._jail_in, lambda: self.policy.limits)
        self.volume: Volume | None = None
        self._mounting = trio.Lock()

    async def _own_id(self) -> int:
        return self.workspace.id

    def others(self) -> "list[Session]":
        """Those of the user's other workspaces, with which it shares every limit."""
        return [session for session in self._registry.of(self.who) if session is not self]

    def has_state(self) -> bool:
        return any(resident.status == "running" for resident in self.residents.values())

    async def mount(self) -> Volume:
        if self.volume is None:
            async with self._mounting:
                self.volume = self.volume or await self._images.mount(self.workspace, self.policy.limits.workspace)
        return self.volume

    async def healthy_volume(self) -> Volume:
        volume = await self.mount()
        if self.notice_abort():  # under a job, which leaves the session up so that its note can be read
            raise JaildError("host_disk_full", ABORTED)
        return volume

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[Claim]:
        """Waits until the host's disk can take writes."""
        async with AsyncExitStack() as stack:
            with self.until_stopped():
                claim = await stack.enter_async_context(self._writers.claim(await self.healthy_volume()))
            yield claim

    def clone(self, volume: Volume, leaving: int = 0) -> AbstractAsyncContextManager[Image]:
        """`Images.clone`, for its own volume."""
        return self._images.clone(volume, leaving, self._paused)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        jails = [jail for jail in self._own if jail.kind.at_work]
        for jail in jails:
            jail.pause(Shortage.STILLNESS)
        try:
            yield
        finally:
            for jail in jails:
                jail.pause(Shortage.STILLNESS, False)

    def activity(self, volume: Volume) -> str:
        """Differs whenever its own volume may have been written. A jail runs on for a moment after its claim."""
        dying = any(jail.kind.at_work and jail.discarded and not jail.gone.is_set() for jail in self._own)
        return f"ending:{time.monotonic_ns()}" if dying else self._writers.activity(volume)

    async def confirm_writes(self) -> None:
        await self._writers.confirm(await self.mount())

    def notice_abort(self) -> bool:
        """If the workspace's filesystem has aborted, stop the session, so that its next mount repairs it."""
        if self.volume and self.volume.aborted():
            self._registry.stop_soon(
                self, "was stopped so that the workspace can be repaired after the host's disk failed or filled."
            )
            return True
        return False

    async def choose_image(self, name: str) -> None:
        """For a new sandbox, and so for each copy of it."""
        await in_thread((await self.mount()).write_record, _CHOSEN_IMAGE, name.encode())

    async def _chosen_image(self) -> bytes:
        return await in_thread((await self.mount()).read_record, _CHOSEN_IMAGE) if self.workspace.is_sandbox else b""

    async def pass_image_to(self, successor: Volume) -> None:
        if chosen := await self._chosen_image():
            await in_thread(successor.write_record, _CHOSEN_IMAGE, chosen)

    async def _current_system(self) -> System | None:
        if not (name := (await self._chosen_image()).decode() or self.policy.system.image):
            return None
        base = self._settings.bases.get(name) or await in_thread(Base.named, self._settings.store, name)
        if self.policy.system.writable:
            return await self.systems.writable(base, await self.healthy_volume(), self.reset.wipe)
        return await self.systems.read_only(base)

    def has_outgrown_its_image(self) -> bool:
        wanted = self._settings.bases.get(self.policy.system.image)
        return bool(self.system and self.system.layered and wanted and wanted.digest != self.system.base.digest)

    @asynccontextmanager
    async def _jail_in(self, folder: str) -> AsyncIterator[Jail]:
        """With `folder` as its home, and nothing else of the workspace."""
        home = HostTree(folder, self.account.home, writable=True)
        jail = await self._build(Kind.TRANSFER, self.workspace.uid, (home,), None, None)
        try:
            self.require_running()
            yield jail
        finally:
            self._jails.discard(jail)

    async def build(
        self, kind: Kind, volume: Volume, language: Language | None = None, template: Parent | None = None
    ) -> Jail:
        with step("workspace"):
            output = await self._outputs.make_directory(self.workspace.id)
            trees = [HostTree(volume.home, self.account.home, writable=True), HostTree(output, OUTPUT_DIRECTORY)]
            if self.workspace.is_sandbox and kind is Kind.STANDBY:
                async with self._mounting:
                    trees.append(
                        HostTree(await in_thread(volume.own_folder, "workspace"), SANDBOX_FOLDER, writable=True)
                    )
        return await self._build(kind, self.workspace.uid, tuple(trees), language, template)

    async def build_standby(self, language: Language | None, template: Parent | None) -> Jail:
        return await self.build(Kind.STANDBY, await self.mount(), language, template)

    async def _build_worker(self) -> Jail:
        return await self.build(Kind.WORKER, await self.mount())

    async def close(self) -> None:
        self.worker.stop()
        await super().close()
        if self.volume:
            await self._images.unmount(self.volume)

"""One user's mounted workspace, file worker, jobs and contexts."""

import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Protocol

import trio

from jaild.errors import JaildError
from jaild.policy.languages import Language
from jaild.policy.model import Policy
from jaild.protocol.identity import SCRATCH, Who, home_of
from jaild.protocol.orders import OUTPUT_DIRECTORY
from jaild.supervisor.base.settings import Settings
from jaild.supervisor.base.steps import step
from jaild.supervisor.base.tasks import Signal
from jaild.supervisor.jails.blueprint import Blueprint, HostTree, Root
from jaild.supervisor.jails.builder import Jails
from jaild.supervisor.jails.environment import Environment
from jaild.supervisor.jails.jail import Jail, Kind
from jaild.supervisor.launcher.spec import Role
from jaild.supervisor.sessions.worker import FileWorker
from jaild.supervisor.storage.images import Images
from jaild.supervisor.storage.index import Workspace
from jaild.supervisor.storage.outputs import OutputStore
from jaild.supervisor.storage.volume import Volume

ABORTED = (
    "The host's disk failed or filled, and the workspace stopped taking writes, so the latest changes may be lost. "
    "Earlier acknowledged writes are safe. It is repaired on the next call: check the files, and redo this step."
)


class SessionStopped(JaildError):
    def __init__(self) -> None:
        super().__init__("conflict", "The session was stopped before this ran. Call again to start a new one.")


class Resident(Protocol):
    """A job or a context."""

    async def forget(self) -> None: ...


class Session:
    def __init__(
        self,
        settings: Settings,
        images: Images,
        outputs: OutputStore,
        jails: Jails,
        who: Who,
        workspace: Workspace,
        stop: "Callable[[Session], None]",
    ) -> None:
        self._settings, self._images, self._outputs, self._jails, self._stop = settings, images, outputs, jails, stop
        self.who, self.workspace = who, workspace
        self.id = f"s-{secrets.token_hex(8)}"
        self.home = home_of(who.user)
        self.created = time.time()
        self.last_used = trio.current_time()
        self.users = 0  # calls and running jobs; a session with none is idle
        self.stopping = False
        self.residents: dict[str, Resident] = {}
        self.worker = FileWorker(jails, self._build_worker, self.require_running)
        self.volume: Volume | None = None
        self._holders = 0
        self._released = Signal()
        self._mounting = trio.Lock()
        self._waits: set[trio.CancelScope] = set()
        self._environments: dict[tuple[str, bool], Environment] = {}

    @property
    def policy(self) -> Policy:
        return self._settings.config.policy_for(*self.who)

    @contextmanager
    def held(self, *, in_use: bool = True) -> Iterator[None]:
        """The session closes only after this block. With `in_use`, the block also keeps it from idling."""
        self._holders += 1
        self.users += in_use
        try:
            yield
        finally:
            self._holders -= 1
            self.users -= in_use
            if in_use:
                self.last_used = trio.current_time()
            self._released.fire()

    @contextmanager
    def until_stopped(self) -> Iterator[None]:
        """For the waits before a jail starts work. A jail that is at work is ended instead, and reports."""
        self.require_running()
        with trio.CancelScope() as scope:
            self._waits.add(scope)
            try:
                yield
            finally:
                self._waits.remove(scope)
        self.require_running()

    def require_running(self) -> None:
        if self.stopping:
            raise SessionStopped

    def environment(self, language: Language, scratch: bool = False) -> Environment:
        known, policy = self._environments.get((language.name, scratch)), self.policy
        if known is None or known.language is not language or known.policy is not policy:
            known = Environment(language, self._settings.languages, policy, SCRATCH if scratch else self.home)
            self._environments[language.name, scratch] = known
        return known

    async def workspace_id(self) -> int:
        return self.workspace.id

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
    async def writing(self) -> AsyncIterator[None]:
        """Holds a claim on the host's disk."""
        with ExitStack() as stack:
            with self.until_stopped():
                stack.callback(await self._images.claim(await self.healthy_volume()))
            yield

    def notice_abort(self) -> bool:
        """If the workspace's filesystem has aborted, stop the session, so that its next mount repairs it."""
        if self.volume and self.volume.aborted():
            self._stop(self)
            return True
        return False

    async def build(self, kind: Kind, volume: Volume | None, language: Language | None = None) -> Jail:
        """A standby is for any code. With no volume, a scratch jail. A language adds its root and so on."""
        trees: tuple[HostTree, ...] = ()
        if volume:
            with step("workspace"):
                output = await self._outputs.make_directory(self.workspace.id)
            trees = (HostTree(volume.home, self.home, writable=True), HostTree(output, OUTPUT_DIRECTORY))
        blueprint = Blueprint(
            who=self.who,
            policy=self.policy,
            role=Role.WORKER if kind is Kind.WORKER else Role.INIT,
            uid=self.workspace.uid if volume else None,
            home=self.home if volume else SCRATCH,
            root=Root.under(self._settings, self.policy, language.root if language else ""),
            trees=trees,
            overlays=language.overlays if language else (),
            linked=kind is Kind.STANDBY,
            database=bool(language and language.database),
        )
        return await self._jails.build(blueprint)

    async def _build_worker(self) -> Jail:
        return await self.build(Kind.WORKER, await self.mount())

    def begin_stopping(self) -> None:
        self.stopping = True
        for scope in self._waits:
            scope.cancel()
        for jail in self._jails.of(self.who):
            if jail.kind.at_work:
                jail.end("cancelled")

    async def released(self) -> None:
        while self._holders:
            await self._released.wait()

    async def close(self) -> None:
        """Once it is released, and its standbys are dropped."""
        self.worker.stop()
        for resident in self.residents.values():
            await resident.forget()
        for jail in self._jails.of(self.who):
            await jail.gone.wait()
        if self.volume:
            await self._images.unmount(self.volume)

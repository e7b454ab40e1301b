"""One user's jails, and what holds or stops them. On its own it serves eval_code; a session adds a workspace."""

import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from weakref import WeakSet

import trio

from jaild.errors import JaildError
from jaild.policy.languages import Language
from jaild.policy.model import Policy
from jaild.protocol.identity import SANDBOX_ACCOUNT, SCRATCH_ACCOUNT, Account, Who
from jaild.supervisor.base.settings import Settings
from jaild.supervisor.base.steps import step
from jaild.supervisor.base.tasks import Signal
from jaild.supervisor.jails.blueprint import Blueprint, HostTree, Outline, Root
from jaild.supervisor.jails.builder import Jails
from jaild.supervisor.jails.environment import Environment
from jaild.supervisor.jails.jail import Jail, Kind
from jaild.supervisor.jails.parent import Parent
from jaild.supervisor.launcher.spec import Role
from jaild.supervisor.sessions.systems import Systems
from jaild.supervisor.storage.system import System


class SessionStopped(JaildError):
    def __init__(self, cause: str) -> None:
        stopped = cause or "was stopped."
        super().__init__("conflict", f"The session {stopped} This had not run yet; call again to start a new one.")


class Presence:
    def __init__(
        self,
        settings: Settings,
        jails: Jails,
        who: Who,
        workspace_id: Callable[[], Awaitable[int]],
        account: Account = SCRATCH_ACCOUNT,
    ) -> None:
        """`workspace_id` is asked only for output that must be saved, and may register the user for that."""
        self._settings, self._jails, self.who, self.workspace_id = settings, jails, who, workspace_id
        self.account, self.systems = account, Systems(settings, account)
        self.system: System | None = None  # None: the host's. It is current after `settle`
        self._settled, self._settling = -1, trio.Lock()
        self.id = f"s-{secrets.token_hex(8)}"
        self.last_used = trio.current_time()
        self.users = 0  # calls and running jobs; with none it is idle
        self.stopping = False
        self._cause = ""
        self._own: WeakSet[Jail] = WeakSet()
        self._holders = 0
        self._released = Signal()
        self._waits: set[trio.CancelScope] = set()
        self._environments: dict[str, Environment] = {}

    @property
    def policy(self) -> Policy:
        return self._settings.config.policy_for(*self.who)

    @contextmanager
    def held(self, *, in_use: bool = True) -> Iterator[None]:
        """It closes only after this block. With `in_use`, the block also keeps it from idling."""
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
            raise SessionStopped(self._cause)

    async def settle(self) -> None:
        """Mount the system that the policy now gives it. Hold it meanwhile."""
        while self._settled != self._settings.generation:
            async with self._settling:
                if self._settled != (generation := self._settings.generation):
                    with step("system"):
                        self.system, self._settled = await self._current_system(), generation

    async def _current_system(self) -> System | None:
        name = self.policy.system.image
        return await self.systems.read_only(self._settings.bases[name]) if name else None

    def environment(self, language: Language) -> Environment:
        known, policy = self._environments.get(language.name), self.policy
        if not known or known.language is not language or known.policy is not policy or known.system is not self.system:
            known = Environment(language, self._settings.languages, policy, self.account, self.system)
            self._environments[language.name] = known
        return known

    async def build_standby(self, language: Language | None, template: Parent | None) -> Jail:
        """A jail for any code. A language adds its root and so on."""
        return await self._build(Kind.STANDBY, None, (), language, template)

    async def _build(
        self,
        kind: Kind,
        uid: int | None,
        trees: tuple[HostTree, ...],
        language: Language | None,
        template: Parent | None,
    ) -> Jail:
        """Only a jail for code has the image, so the file tools and an export work whatever state that is in."""
        image, overlays, usr = None, language.overlays if language else (), language.root if language else ""
        sandbox = self.account == SANDBOX_ACCOUNT
        if kind is Kind.STANDBY and not (language and language.on_host):
            await self.settle()
            if (system := self.system) and not template:
                image, overlays, usr = Outline.of(system, self.policy, sandbox, self._settings.store.sudo), (), ""
                own = (
                    HostTree(system.source(name), f"/{name}", system.writable) for name in image.folders + image.files
                )
                trees = (*(tree for tree in trees if not image.has(tree.target)), *own)
        blueprint = Blueprint(
            who=self.who,
            policy=self.policy,
            role=Role.WORKER if kind is Kind.WORKER else Role.INIT,
            uid=uid,
            account=self.account,
            root=Root.under(self._settings, self.policy, usr, image, sandbox),
            trees=trees,
            overlays=overlays,
            linked=kind is Kind.STANDBY,
            database=bool(language and language.database),
        )
        return await self._jails.build(blueprint, self._own.add, template)

    def begin_stopping(self, cause: str = "") -> None:
        self.stopping, self._cause = True, cause
        for scope in self._waits:
            scope.cancel()
        for jail in self._own:
            if jail.kind.at_work and not jail.discarded:
                jail.end("cancelled", cause)

    async def released(self) -> None:
        while self._holders:
            await self._released.wait()

    async def close(self) -> None:
        """Once it is released, and its standbys are dropped."""
        for jail in list(self._own):
            await jail.gone.wait()
        await self.systems.close()
        self.system = None  # so that its image is free now, and not at the next collection
        self._environments.clear()

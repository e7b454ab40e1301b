"""Makes sandboxes, keeps a jail for each that is in use, and pauses or deletes them when their time is up."""

import secrets
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

import trio
from msgspec.structs import replace

from jaild.errors import JaildError
from jaild.policy.network import Rule
from jaild.protocol import orders
from jaild.protocol.identity import Who
from jaild.protocol.results import Terms
from jaild.supervisor.audit.log import Audit
from jaild.supervisor.base.settings import Settings
from jaild.supervisor.base.tasks import contained, in_thread
from jaild.supervisor.jails.jail import Jail, Shortage, Unheard
from jaild.supervisor.sessions.registry import Sessions
from jaild.supervisor.sessions.session import Session
from jaild.supervisor.storage.index import Index, Sandbox, Snapshot, no_sandbox
from jaild.supervisor.work.lease import Leases
from jaild.supervisor.work.snapshots import Snapshots

_START_SECONDS = 60
_RETRY_SECONDS = 30


class Sandboxes:
    """The index says what each should be. Its jail is made when it is needed, so also after a restart."""

    def __init__(
        self,
        settings: Settings,
        index: Index,
        sessions: Sessions,
        leases: Leases,
        snapshots: Snapshots,
        audit: Audit,
        nursery: trio.Nursery,
    ) -> None:
        self._settings, self._index, self._sessions, self._leases = settings, index, sessions, leases
        self._snapshots, self._audit, self._nursery = snapshots, audit, nursery
        self._jails: dict[str, Jail] = {}
        self._due: dict[str, float] = {}  # when to look at each again
        self._turns: WeakValueDictionary[str, trio.StrictFIFOLock] = WeakValueDictionary()

    def jail_of(self, name: str) -> Jail | None:
        jail = self._jails.get(name)
        return jail if jail and not (jail.ended_by or jail.control.hung_up()) else None

    def require(self, who: Who, name: str) -> Sandbox:
        if (sandbox := self._index.find_sandbox(name)) and sandbox.who == who:
            return sandbox
        raise no_sandbox(name)

    async def create(self, who: Who, terms: Terms, source: Snapshot | str | None, image: str | None) -> str:
        """Returns its name. Unless its agent listens, nothing is left of it."""
        name, limit = secrets.token_hex(10), self._settings.config.policy_for(*who).limits.sandboxes
        try:
            await self._snapshots.add_sandbox(who, name, terms, source, limit)
            if image:
                with (session := await self._sessions.get(who, name)).held():
                    await session.choose_image(image)
            await self.running(who, name)
        except BaseException:
            with trio.CancelScope(shield=True), suppress(JaildError):
                await self._snapshots.delete_workspace(who, name)
            raise
        self._due[name] = terms.ends or 0
        return name

    async def running(self, who: Who, name: str) -> Jail:
        async with self._turn(who, name) as sandbox:
            if sandbox.terms.ends is None:
                if not sandbox.terms.wake:
                    raise JaildError("conflict", "The sandbox is paused. Connect to it, which resumes it.")
                sandbox = await self._change(sandbox, ends=time.time() + sandbox.terms.seconds)
                self._audit.record("sandbox_wake", who, workspace=name)
            return await self._run(sandbox)

    async def resume(self, who: Who, name: str, seconds: float, shorten: bool, account: str, token: str | None) -> None:
        async with self._turn(who, name) as sandbox:
            ends = max(time.time() + seconds, 0 if shorten else sandbox.terms.ends or 0)
            await self._run(await self._change(sandbox, ends=ends, seconds=seconds, account=account, token=token))

    async def pause(self, who: Who, name: str, keep_processes: bool) -> bool:
        async with self._turn(who, name) as sandbox:
            if sandbox.terms.ends is not None or not keep_processes:
                await self._pause(sandbox, keep_processes)
            return sandbox.terms.ends is not None

    async def narrow(self, who: Who, name: str, allow: tuple[str, ...] | None) -> None:
        async with self._turn(who, name) as sandbox:
            await self._change(sandbox, allow=allow)
            if (jail := self.jail_of(name)) and jail.link:
                jail.link.narrow(_rules(allow))

    async def recall(self) -> None:
        """At the start, and after a restore."""
        self._due = {each.name: each.terms.ends for each in await self._index.sandboxes() if each.terms.ends}

    async def expire(self) -> None:
        now = time.time()
        for name in [name for name, due in self._due.items() if due <= now]:
            del self._due[name]
            if sandbox := self._index.find_sandbox(name):
                self._due[name] = now + _RETRY_SECONDS
                self._nursery.start_soon(contained, self._end, sandbox.who, name)

    async def _end(self, who: Who, name: str) -> None:
        with suppress(JaildError):  # it was killed meanwhile, or else it is tried again
            async with self._turn(who, name) as sandbox:
                if sandbox.terms.ends is None or sandbox.terms.ends > time.time():
                    self._remember(sandbox)
                    return
                if sandbox.terms.pause_at_end:
                    await self._pause(sandbox, keep_processes=True)
                else:
                    await self._snapshots.delete_workspace(who, name)
                self._audit.record("sandbox_timeout", who, workspace=name, paused=sandbox.terms.pause_at_end)

    @asynccontextmanager
    async def _turn(self, who: Who, name: str) -> AsyncIterator[Sandbox]:
        async with self._turns.setdefault(name, trio.StrictFIFOLock()):
            yield self.require(who, name)

    async def _change(self, sandbox: Sandbox, **changes: Any) -> Sandbox:
        await self._index.set_terms(sandbox.name, replace(sandbox.terms, **changes))
        return self._remember(self.require(sandbox.who, sandbox.name))

    def _remember(self, sandbox: Sandbox) -> Sandbox:
        self._due.pop(sandbox.name, None)
        if sandbox.terms.ends:
            self._due[sandbox.name] = sandbox.terms.ends
        return sandbox

    async def _pause(self, sandbox: Sandbox, keep_processes: bool) -> None:
        await self._change(sandbox, ends=None)
        with trio.CancelScope(shield=True):
            if not keep_processes:
                await self._sessions.stop(sandbox.who, sandbox.name)
            elif (jail := self.jail_of(sandbox.name)) and (session := self._sessions.find(sandbox.who, sandbox.name)):
                jail.pause(Shortage.REQUEST)
                with session.held():
                    await in_thread((await session.healthy_volume()).sync)

    async def _run(self, sandbox: Sandbox) -> Jail:
        if jail := self.jail_of(sandbox.name):
            jail.pause(Shortage.REQUEST, False)
            return jail
        await self._settings.notice_new_toolchains()
        session = await self._sessions.get(sandbox.who, sandbox.name)
        with session.held():
            started: Jail = await self._nursery.start(self._live, session, sandbox)
        return started

    async def _live(self, session: Session, sandbox: Sandbox, task_status: trio.TaskStatus[Jail]) -> None:
        async with AsyncExitStack() as stack:
            stack.enter_context(session.held())
            jail = await stack.enter_async_context(self._leases.for_a_sandbox(session))
            assert jail.link
            jail.link.narrow(_rules(sandbox.terms.allow))
            report = None
            with trio.move_on_after(_START_SECONDS):
                await jail.tell(self._order(session))
                report = await jail.watch(Unheard())
            if not isinstance(report, orders.Ready):
                session.require_running()
                raise JaildError("sandbox_error", "The sandbox's agent did not start. Try again.")
            self._jails[sandbox.name] = jail
            task_status.started(jail)
            await contained(jail.watch, Unheard())
            if self._jails.get(sandbox.name) is jail:
                del self._jails[sandbox.name]
            self._audit.record("sandbox_stop", sandbox.who, workspace=sandbox.name, status=jail.ended_by or "error")

    def _order(self, session: Session) -> orders.Serve:
        languages = self._settings.languages
        offered = languages.in_image if session.system else languages.installed
        live = (session.environment(languages.all[name]) for name, each in offered.items() if each.context)
        interpreters = {each.language.name: orders.Interpreter(each.context, each.variables) for each in live}
        shell = session.environment(languages.shell).variables
        return orders.Serve({name: value for name, value in shell.items() if name != "BASH_ENV"}, interpreters)


def _rules(allow: tuple[str, ...] | None) -> tuple[Rule, ...] | None:
    return None if allow is None else tuple(map(Rule.parse, allow))

"""Makes sandboxes, keeps a jail for each that is in use, and pauses or deletes them when their time is up."""

import secrets
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

import trio
from msgspec.structs import replace

from jaild.errors import JaildError
from jaild.policy.network import Rule
from jaild.protocol import orders
from jaild.protocol.identity import Who
from jaild.protocol.sandboxes import Terms
from jaild.supervisor.audit.log import Audit
from jaild.supervisor.base.settings import Settings
from jaild.supervisor.base.tasks import contained, in_thread
from jaild.supervisor.jails.jail import Jail, Shortage, Unheard
from jaild.supervisor.sessions.registry import Sessions
from jaild.supervisor.sessions.session import Session
from jaild.supervisor.sessions.writers import Claim, Need
from jaild.supervisor.storage.index import Index, Sandbox, Snapshot, no_sandbox
from jaild.supervisor.work.lease import Leases
from jaild.supervisor.work.snapshots import Snapshots

_START_SECONDS = 60
_RETRY_SECONDS = 30
_MAX_TOKENS = 16  # that share one key


def new_key() -> str:
    return secrets.token_hex(32)


class _Live:
    """A sandbox's jail. While it is paused, its session counts as idle, and it is last in turn for the disk."""

    status = "running"

    def __init__(self, session: Session, jail: Jail, claim: Claim, allow: tuple[str, ...] | None) -> None:
        self.session, self.jail, self.allow, self._claim = session, jail, allow, claim
        self._in_use = ExitStack()

    def set_paused(self, paused: bool) -> None:
        self._in_use.close()
        if not paused:
            self._in_use.enter_context(self.session.held())
        self._claim.need = Need.IDLE if paused else Need.JOB
        self.jail.pause(Shortage.REQUEST, paused)

    def follow_policy(self) -> None:
        """Unlike a job, it can be extended for ever, so a reload changes its network too."""
        if self.jail.link:
            self.jail.link.follow(
                self.session.policy, None if self.allow is None else tuple(map(Rule.parse, self.allow))
            )

    def release(self) -> None:
        self._in_use.close()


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
        self._live: dict[str, _Live] = {}
        self._due: dict[str, float] = {}  # when to look at each again
        self._turns: WeakValueDictionary[str, trio.StrictFIFOLock] = WeakValueDictionary()
        settings.after_reload.append(self._follow_policies)

    def _follow_policies(self) -> None:
        for live in self._live.values():
            live.follow_policy()

    def _alive(self, name: str) -> _Live | None:
        live = self._live.get(name)
        return live if live and not (live.jail.ended_by or live.jail.control.hung_up()) else None

    def jail_of(self, name: str) -> Jail | None:
        return live.jail if (live := self._alive(name)) else None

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
            await self.running(self.require(who, name))
        except BaseException:
            with trio.CancelScope(shield=True), suppress(JaildError):
                await self._snapshots.delete_workspace(who, name)
            raise
        self._due[name] = terms.ends or 0
        return name

    async def running(self, just_read: Sandbox) -> tuple[Sandbox, Jail]:
        async with self._turn(just_read.who, just_read.name, just_read) as sandbox:
            if sandbox.terms.ends is not None:
                return sandbox, (await self._run(sandbox)).jail
            if not sandbox.terms.wake:
                raise JaildError("conflict", "The sandbox is paused. Connect to it, which resumes it.")
            woken = await self._wake(sandbox, ends=time.time() + sandbox.terms.seconds)
            self._audit.record("sandbox_wake", sandbox.who, workspace=sandbox.name)
            return woken

    async def resume(self, who: Who, name: str, seconds: float, shorten: bool, account: str, token: str | None) -> None:
        async with self._turn(who, name) as sandbox:
            key, tokens = sandbox.terms.key, tuple(dict.fromkeys(filter(None, (token, *sandbox.terms.tokens))))
            if len(tokens) > _MAX_TOKENS or not all(map(self._index.access.is_valid, tokens)):
                key, tokens = new_key(), tokens[: bool(token)]
            ends = max(time.time() + seconds, 0 if shorten else sandbox.terms.ends or 0)
            changes = {"ends": ends, "seconds": seconds, "account": account, "key": key, "tokens": tokens}
            if sandbox.terms.ends is None:
                await self._wake(sandbox, **changes)
            else:
                await self._run(await self._change(sandbox, **changes))

    async def _wake(self, sandbox: Sandbox, **changes: Any) -> tuple[Sandbox, Jail]:
        """Its clock starts only once it runs, so a refusal cannot lead to its deletion."""
        live = await self._run(sandbox)
        sandbox = await self._change(sandbox, **changes)
        if self._alive(sandbox.name) is live:
            live.set_paused(False)
        return sandbox, live.jail

    async def pause(self, who: Who, name: str, keep_processes: bool) -> bool:
        async with self._turn(who, name) as sandbox:
            if sandbox.terms.ends is not None or not keep_processes:
                await self._pause(sandbox, keep_processes)
            return sandbox.terms.ends is not None

    async def narrow(self, who: Who, name: str, allow: tuple[str, ...] | None) -> None:
        async with self._turn(who, name) as sandbox:
            await self._change(sandbox, allow=allow)
            if live := self._alive(name):
                live.allow = allow
                live.follow_policy()

    async def recall(self) -> None:
        """At the start, and after a restore."""
        self._due = await self._index.sandbox_ends()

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
    async def _turn(self, who: Who, name: str, just_read: Sandbox | None = None) -> AsyncIterator[Sandbox]:
        """A row that was read since the last await still holds, unless this has to wait."""
        turn = self._turns.setdefault(name, trio.StrictFIFOLock())
        try:
            turn.acquire_nowait()
        except trio.WouldBlock:
            just_read = None
            await turn.acquire()
        try:
            yield just_read or self.require(who, name)
        finally:
            turn.release()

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
            elif live := self._alive(sandbox.name):
                live.set_paused(True)
                with live.session.held():
                    await in_thread((await live.session.healthy_volume()).sync)

    async def _run(self, sandbox: Sandbox) -> _Live:
        """Its jail, which is as paused as its terms say."""
        if live := self._alive(sandbox.name):
            await live.session.healthy_volume()
            if Shortage.DISK in live.jail.pauses:
                with live.session.held():
                    async with live.session.writing():  # its turn at the disk, or the reason why it has none
                        pass
        if live := self._alive(sandbox.name):
            return live
        await self._settings.notice_new_toolchains()
        session = await self._sessions.get(sandbox.who, sandbox.name)
        with session.held():
            started: _Live = await self._nursery.start(self._keep, session, sandbox)
        return started

    async def _keep(self, session: Session, sandbox: Sandbox, task_status: trio.TaskStatus[_Live]) -> None:
        async with AsyncExitStack() as stack:
            stack.enter_context(session.held(in_use=False))
            jail, claim = await stack.enter_async_context(self._leases.for_a_sandbox(session))
            report = None
            with trio.move_on_after(_START_SECONDS):
                await jail.tell(self._order(session))
                report = await jail.watch(Unheard())
            if not isinstance(report, orders.Ready):
                session.require_running()
                raise JaildError("sandbox_error", "The sandbox's agent did not start. Try again.")
            live = self._live[sandbox.name] = session.residents[jail.name] = _Live(
                session, jail, claim, sandbox.terms.allow
            )
            stack.callback(self._forget, sandbox, live)
            live.follow_policy()
            live.set_paused(sandbox.terms.ends is None)
            task_status.started(live)
            await contained(jail.watch, Unheard())

    def _forget(self, sandbox: Sandbox, live: _Live) -> None:
        live.release()
        del live.session.residents[live.jail.name]
        if self._live.get(sandbox.name) is live:
            del self._live[sandbox.name]
        self._audit.record("sandbox_stop", sandbox.who, workspace=sandbox.name, status=live.jail.ended_by or "error")

    def _order(self, session: Session) -> orders.Serve:
        languages = self._settings.languages
        offered = languages.in_image if session.system else languages.installed
        live = (session.environment(languages.all[name]) for name, each in offered.items() if each.context)
        interpreters = {each.language.name: orders.Interpreter(each.context, each.variables) for each in live}
        shell = session.environment(languages.shell).variables
        return orders.Serve({name: value for name, value in shell.items() if name != "BASH_ENV"}, interpreters)

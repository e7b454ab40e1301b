"""Builds jails and destroys them."""

import itertools
import math
import os
import secrets
from collections.abc import Callable
from contextlib import ExitStack

import trio

from jaild.errors import JaildError
from jaild.linux import syscalls as linux
from jaild.policy.load import SECCOMP_LISTS
from jaild.protocol import framing, orders
from jaild.protocol.envelope import Refusal
from jaild.supervisor.base.steps import step
from jaild.supervisor.base.tasks import contained, in_thread
from jaild.supervisor.base.uids import ScratchUids
from jaild.supervisor.cgroups.interface import Backend, Resources
from jaild.supervisor.cgroups.memory import Meter
from jaild.supervisor.jails import rootfs
from jaild.supervisor.jails.blueprint import Blueprint, Root
from jaild.supervisor.jails.folders import Folders
from jaild.supervisor.jails.jail import REPORT, Jail
from jaild.supervisor.jails.launcher import Launcher
from jaild.supervisor.jails.parent import Parent
from jaild.supervisor.jails.pipes import Pipes
from jaild.supervisor.jails.seccomp import compile_filter
from jaild.supervisor.jails.trust import trust_files
from jaild.supervisor.jails.users import Users
from jaild.supervisor.launcher.spec import Role, Spawn
from jaild.supervisor.network.network import Network

_BUILD_SECONDS = 90
# Tearing down and building take CPU from the reply that is on its way to the caller, so they wait a moment.
AFTER_THE_REPLY = 0.003
BURST_GAP = 0.02  # calls that follow each other this closely leave no pause to work in


class Jails:
    def __init__(
        self,
        launcher: Launcher,
        backend: Backend,
        meter: Meter,
        network: Network,
        uids: ScratchUids,
        nursery: trio.Nursery,
    ) -> None:
        self.all: dict[str, Jail] = {}
        self._users, self._meter = Users(backend, meter), meter
        self._launcher, self._network = launcher, network
        self._uids, self._nursery = uids, nursery
        self._filters = {key: compile_filter(*key) for key in itertools.product(SECCOMP_LISTS, (False, True))}
        self._roots: dict[Root, int] = {}
        self._assembling = trio.Lock()
        self._unreaped: set[Parent] = set()
        self._last_build = -math.inf

    async def build(self, blueprint: Blueprint, own: Callable[[Jail], None], template: Parent | None = None) -> Jail:
        """A confined jail that has received nothing from any caller. Hand it to `discard` afterwards.

        `own` is told of it at once, since even one that fails to be built holds its workspace until it is gone.
        """
        theirs: dict[str, int] = {}
        self._last_build = trio.current_time()
        with ExitStack() as undo, step("process"), trio.move_on_after(_BUILD_SECONDS, shield=True):
            try:
                undo.callback(self.discard, jail := self._provide(blueprint, theirs))
                own(jail)
                await self._spawn(jail, blueprint, theirs, template)
            finally:
                for fd in theirs.values():
                    os.close(fd)
            if isinstance(report := await jail.control.receive(REPORT), Refusal):
                raise JaildError("sandbox_error", report.message)
            if blueprint.linked:
                with step("network"):
                    jail.link = await self._network.attach(
                        jail.pidfd, blueprint.who, blueprint.policy, blueprint.database
                    )
                    jail.link.open_doors()
            undo.pop_all()
            return jail
        raise JaildError(
            "sandbox_error",
            f"Nothing ran, because the jail was not ready within {_BUILD_SECONDS} s. The host is overloaded, or a "
            "folder in the policy's [mounts] is slow to answer. Try again.",
        )

    def discard(self, jail: Jail) -> None:
        if not jail.discarded:
            jail.discarded = True
            if jail.link:
                jail.link.close()  # at once, so that a stopped job's ports are free for the next call
            self._nursery.start_soon(contained, self._destroy, jail)

    def reap(self) -> None:
        while self._unreaped:
            self._unreaped.pop().reap()

    def live(self) -> list[Jail]:
        return [jail for jail in self.all.values() if jail.pid > 0 and not jail.discarded]

    async def assemble(self, root: Root) -> int:
        """A descriptor of the mount namespace that holds `root`. It is good until the next await."""
        if root not in self._roots:
            async with self._assembling:
                if root not in self._roots:
                    for stale in [old for old in self._roots if old.generation < root.generation]:
                        os.close(self._roots.pop(stale))
                    with step("root filesystem"):
                        plan = await in_thread(rootfs.shared_plan, root, await trust_files(root, self._network.issuer))
                        self._roots[root] = await (await self._launcher.parent()).assemble(plan)
        return self._roots[root]

    def _provide(self, blueprint: Blueprint, theirs: dict[str, int]) -> Jail:
        """All that a jail has before it has a process, or none of it. The cgroup is last, as it is slow to remove."""
        name, limits = secrets.token_hex(6), blueprint.policy.limits
        frame_limit = orders.MAX_REPORT if blueprint.role is Role.INIT else framing.MAX_FRAME - 4096
        with ExitStack() as undo:
            undo.callback(self._uids.give_back, uid := blueprint.uid or self._uids.borrow())
            undo.callback((pipes := Pipes(frame_limit, theirs)).close)
            with step("cgroup"):
                user = self._users.join(blueprint.who, int(limits.user_memory), name)
                undo.callback(self._nursery.start_soon, contained, self._users.leave, user, name)
                group = user.group.create(name, Resources(int(limits.memory), limits.cpus, limits.tasks))
            undo.pop_all()
        self._meter.jails.add(group.directory)
        self.all[name] = Jail(name, user, uid, group, pipes)
        return self.all[name]

    async def _spawn(self, jail: Jail, blueprint: Blueprint, fds: dict[str, int], template: Parent | None) -> None:
        if blueprint.policy.mounts:
            jail.folders = Folders(blueprint.policy.mounts, blueprint.root.state_dir)
            self._nursery.start_soon(contained, jail.folders.keep_fresh, lambda: jail.kind.at_work, jail.gone)
            await jail.folders.open(fds)
        if not template:  # which is in its root already
            fds["root"] = os.dup(await self.assemble(blueprint.root))
        jail.parent = template or await self._launcher.parent()
        jail.pid, jail.pidfd = await jail.parent.fork(jail.pipes.far_control, jail.control)
        with step("cgroup"):
            await jail.group.adopt(jail.pid)
        for tree in blueprint.trees:
            fds[tree.target] = linux.open_tree(tree.source)
        for number, path in enumerate(jail.group.entrances()):
            fds[f"cgroup{number}"] = os.open(path, os.O_WRONLY)
        request = Spawn(
            role=blueprint.role,
            uid=jail.uid,
            home=blueprint.account.home,
            mounts=rootfs.private_plan(blueprint, jail.uid),
            filter=self._filters[blueprint.policy.seccomp, blueprint.policy.system.debuggers],
            descriptors=list(fds),
        )
        await jail.control.send(request, list(fds.values()))

    async def _destroy(self, jail: Jail) -> None:
        try:
            with trio.CancelScope(shield=True):
                if not (busy := trio.current_time() - self._last_build < BURST_GAP):
                    await trio.sleep(AFTER_THE_REPLY)
                jail.kill()
                if jail.pidfd >= 0:
                    await jail.death()
                self._uids.give_back(jail.uid)  # only now that no process has it
                try:
                    await jail.group.remove()
                finally:
                    await contained(self._users.leave, jail.user, jail.name)
                    if jail.parent:
                        jail.parent.bury(jail.pidfd)
                        self._unreaped.add(jail.parent)
                    if not busy:  # or else the next fork does it, without a message of its own
                        self.reap()
        finally:
            del self.all[jail.name]
            self._meter.jails.remove(jail.group.directory)
            jail.gone.set()
            jail.close()

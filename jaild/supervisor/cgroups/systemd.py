"""A transient scope per jail, in a slice per user. systemd sets the limits, and this module checks them."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress

import trio

from jaild.errors import JaildError
from jaild.linux.files import read
from jaild.policy.config import Host
from jaild.supervisor.base.tasks import log
from jaild.supervisor.cgroups import v2
from jaild.supervisor.cgroups.interface import Backend, Counters, Resources
from jaild.supervisor.cgroups.scope_link import Refused, ScopeAgent
from jaild.supervisor.cgroups.scope_orders import LimitSlice, Slice, StartScope, StopUnits

SERVICE = "jaild.service"
SLICE = "jaild.slice"
_TREE = "/sys/fs/cgroup"
_GRACE = 2  # seconds for systemd to notice by itself that a scope is empty


def _failure(cause: str) -> JaildError:
    return JaildError("sandbox_error", f"The cgroup layer failed, so nothing ran: {cause}")


def _refusal(what: str, reason: Refused) -> JaildError:
    return _failure(f"systemd did not {what}: {reason}. See `systemctl status dbus {SLICE}` and `journalctl -b`.")


def cpu_percent(cpus: float) -> int:
    """systemd saves a quota in whole percent, so a finer one could grow at the next daemon-reload."""
    return max(1, int(round(cpus * 100, 6)))


class Scopes:
    name = "systemd"

    def __init__(self, agent: ScopeAgent, nursery: trio.Nursery, instance: str, is_service: bool) -> None:
        self.agent = agent
        self.nursery = nursery
        self.prefix = f"jaild-{instance}"
        # Any other supervisor gets a slice of its own inside jaild.slice, and so leaves the service's totals alone.
        self.slice = SLICE if is_service else f"{self.prefix}.slice"
        self.directory = f"{_TREE}/{SLICE}" if is_service else f"{_TREE}/{SLICE}/{self.slice}"
        self.stops_with = [SERVICE] if is_service else []
        self.leftovers = StopUnits(f"{self.prefix}[-_]*")
        self.stopping = trio.Lock()  # one stop at a time, so that no new scope waits behind a crowd of them

    def create(self, name: str, memory: int | None) -> "UserSlice":
        joint = "_" if self.slice == SLICE else "-"  # a slice's parent is its name up to the last dash
        return UserSlice(self, f"{self.prefix}{joint}{name}.slice", memory)

    async def stop(self, unit: str) -> None:
        try:
            await self.agent.ask(StopUnits(unit))
        except Refused as reason:
            log.warning("systemd did not stop %s: %s", unit, reason)


class UserSlice:
    def __init__(self, scopes: Scopes, unit: str, memory: int | None) -> None:
        self._scopes, self.unit, self.memory = scopes, unit, memory
        self.directory = f"{scopes.directory}/{unit}"
        self.description = Slice(unit, self.directory, memory, scopes.stops_with)

    def create(self, name: str, resources: Resources) -> "Scope":
        return Scope(self._scopes, self, f"{self._scopes.prefix}-{name}.scope", resources)

    def oom_kills(self) -> int:
        """In all of its jails, past and present."""
        return v2.field(f"{self.directory}/memory.events", b"oom_kill")

    async def remove(self) -> None:
        self._scopes.nursery.start_soon(self._stop)

    async def _stop(self) -> None:
        async with self._scopes.stopping:
            await self._scopes.stop(self.unit)


class Scope:
    def __init__(self, scopes: Scopes, user: UserSlice, unit: str, resources: Resources) -> None:
        self._scopes, self._user = scopes, user
        self._unit = unit
        self._resources = resources
        self.directory = f"{user.directory}/{unit}"
        self._requested = self._adopted = False
        self._oom_kills_in_slice = 0  # when this scope was last seen

    def entrances(self) -> Sequence[str]:
        return ()

    async def adopt(self, pid: int) -> None:
        order = StartScope(
            unit=self._unit,
            slice=self._user.description,
            pid=pid,
            memory=self._resources.memory,
            cpu_percent=cpu_percent(self._resources.cpus),
            tasks=self._resources.tasks,
        )
        try:
            pidfd = os.pidfd_open(pid)
            try:
                self._requested = True
                await self._scopes.agent.ask(order, pidfd)
            finally:
                os.close(pidfd)
            self._check(pid)
            self._adopted, self._oom_kills_in_slice = True, self._user.oom_kills()
        except Refused as reason:
            raise _refusal("start the jail's scope", reason) from None
        except OSError as error:
            raise _failure(f"the jail ended while systemd was starting its scope ({error.strerror}).") from None

    def _check(self, pid: int) -> None:
        """systemd reports success even where it could not apply a limit, so ask the kernel."""
        if f"0::{self.directory.removeprefix(_TREE)}" not in read(f"/proc/{pid}/cgroup").decode().splitlines():
            raise _failure(f"systemd did not move the jail into {self._unit}. See `journalctl -u {self._unit}`.")
        wanted = {"memory.max": self._resources.memory, "pids.max": self._resources.tasks}
        if self._user.memory:
            wanted["../memory.max"] = self._user.memory
        if os.path.exists(f"{self.directory}/memory.swap.max") or v2.host_has_swap():
            wanted["memory.swap.max"] = 0
        for name, most in wanted.items():
            if not self._setting(name)[0] <= most:
                raise _not_applied(name)
        quota, period = self._setting("cpu.max")
        if not quota * 100 <= cpu_percent(self._resources.cpus) * period:
            raise _not_applied("cpu.max")

    def _setting(self, name: str) -> list[float]:
        try:
            return [float(word.replace(b"max", b"inf")) for word in read(f"{self.directory}/{name}").split()]
        except FileNotFoundError:
            if not os.path.isdir(self.directory):
                raise
            raise _not_applied(name) from None

    def counters(self) -> Counters:
        in_slice = self._user.oom_kills()
        counters = v2.counters(self.directory)
        self._oom_kills_in_slice = in_slice
        return counters

    def freeze(self, frozen: bool) -> None:
        v2.freeze(self.directory, frozen)  # not through systemd, which would then refuse to stop the scope

    def is_frozen(self) -> bool:
        return v2.is_frozen(self.directory)

    def peak_tasks(self) -> int:
        return int(read(f"{self.directory}/pids.peak"))

    def load(self) -> tuple[int, int]:
        return v2.load(self.directory)

    async def killed_for_memory(self) -> bool:
        with suppress(OSError):
            return self.counters().oom_kills > 0
        with suppress(OSError):  # the scope has gone with its last process, but the slice has counted the kill too
            return self._adopted and self._user.oom_kills() > self._oom_kills_in_slice
        return False

    async def remove(self) -> None:
        if self._requested:
            self._requested = False
            self._scopes.nursery.start_soon(self._stop_if_left)

    async def _stop_if_left(self) -> None:
        """systemd collects a scope when it sees it empty, but misses one whose process died while it started."""
        await trio.sleep(_GRACE)
        async with self._scopes.stopping:
            if not self._adopted or os.path.isdir(self.directory):
                await self._scopes.stop(self._unit)


def _not_applied(name: str) -> JaildError:
    controller = os.path.basename(name).partition(".")[0]
    return _failure(
        f"systemd did not set {name} on the jail's scope. Check that {_TREE}/cgroup.controllers lists {controller}, "
        f"that `systemctl cat {SLICE}` shows no DisableControllers=, and that the kernel's command line has no "
        "cgroup_disable= or swapaccount=0."
    )


def _is_service() -> bool:
    return read("/proc/self/cgroup").decode().rstrip().endswith(f"/{SERVICE}")


async def _prepare(scopes: Scopes, host: Host) -> None:
    try:
        await scopes.agent.ask(scopes.leftovers)
        exists = scopes.slice == SLICE or os.path.isdir(scopes.directory)
        await scopes.agent.ask(LimitSlice(scopes.slice, int(host.memory), host.tasks, exists))
    except Refused as reason:
        raise _refusal(f"set up {scopes.slice}", reason) from None


@asynccontextmanager
async def open_scopes(instance: str, host: Host) -> AsyncIterator[Backend]:
    if not os.path.exists(f"{_TREE}/cgroup.controllers"):
        raise _failure(
            f"scopes need cgroup v2 at {_TREE}. Boot with systemd.unified_cgroup_hierarchy=1 on the kernel's command "
            "line or, where systemd does not run the host, use --cgroups cgroupfs."
        )
    async with aclosing(ScopeAgent()) as agent, trio.open_nursery() as nursery:
        scopes = Scopes(agent, nursery, instance, _is_service())
        await _prepare(scopes, host)
        try:
            yield scopes
        finally:
            nursery.cancel_scope.cancel()
            with trio.move_on_after(10, shield=True), suppress(Refused):  # otherwise the next start sweeps
                await agent.ask(scopes.leftovers if scopes.slice == SLICE else StopUnits(scopes.slice))

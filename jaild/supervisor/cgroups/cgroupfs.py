"""Limits without systemd: cgroups that jaild makes itself, strictly below the one that it was started in."""

import errno
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import Self

import trio

from jaild.errors import JaildError
from jaild.linux.files import read, write
from jaild.policy.config import Host
from jaild.supervisor.cgroups import cgroupfs_tree as tree
from jaild.supervisor.cgroups import v2
from jaild.supervisor.cgroups.interface import Backend, Counters, Resources

_PERIOD_US = 100_000


class _Group:
    """All jails', one user's or one jail's. `paths` maps each controller to its directory, which on v2 is the same."""

    def __init__(self, paths: dict[str, str]) -> None:
        self.paths = paths
        self.directories = list(dict.fromkeys(paths.values()))
        self.directory = paths["memory"]

    @contextmanager
    def child(self, name: str) -> Iterator[Self]:
        """It stays, unless the block fails."""
        group = type(self)({controller: f"{parent}/{name}" for controller, parent in self.paths.items()})
        with ExitStack() as undo:
            for directory in group.directories:
                os.mkdir(directory)
                undo.callback(os.rmdir, directory)
            yield group
            undo.pop_all()

    async def adopt(self, pid: int) -> None:
        pass

    async def killed_for_memory(self) -> bool:
        return self.counters().oom_kills > 0

    def peak_tasks(self) -> int:
        return int(read(f"{self.paths['pids']}/pids.peak"))

    def counters(self) -> Counters:
        raise NotImplementedError

    async def remove(self) -> None:
        for directory in self.directories:
            for delay in (0.001, 0.005, 0.02, 0.1, 0.5, 2, 5, None):  # a dead task leaves its cgroup a moment later
                try:
                    os.rmdir(directory)
                except FileNotFoundError:
                    pass
                except OSError as error:
                    if error.errno != errno.EBUSY or delay is None:
                        raise
                    await trio.sleep(delay)
                    continue
                break


class _V1Group(_Group):
    def hand_down(self) -> None:
        pass

    def limit_memory(self, memory: int) -> None:
        write(f"{self.paths['memory']}/memory.limit_in_bytes", memory)
        try:
            write(f"{self.paths['memory']}/memory.memsw.limit_in_bytes", memory)
        except FileNotFoundError:  # the kernel does not account swap
            write(f"{self.paths['memory']}/memory.swappiness", 0)
        with suppress(FileNotFoundError):  # v1 counts socket buffers apart, and only once they have a limit
            write(f"{self.paths['memory']}/memory.kmem.tcp.limit_in_bytes", memory // 4)

    def limit(self, memory: int, tasks: int, cpus: float | None) -> None:
        self.limit_memory(memory)
        write(f"{self.paths['pids']}/pids.max", tasks)
        if cpus is not None:
            try:
                write(f"{self.paths['cpu']}/cpu.cfs_quota_us", round(cpus * _PERIOD_US))
            except OSError as error:
                if error.errno != errno.EINVAL:  # EINVAL: a cgroup above ours already sets a lower quota
                    raise

    def entrances(self) -> Sequence[str]:
        # A thread that moves itself through `tasks` skips a lock whose writers wait out an RCU grace period.
        return [f"{directory}/tasks" for directory in self.directories]

    def counters(self) -> Counters:
        return Counters(
            cpu_ns=int(read(f"{self.paths['cpuacct']}/cpuacct.usage")),
            peak_memory=int(read(f"{self.paths['memory']}/memory.max_usage_in_bytes")),
            oom_kills=v2.field(f"{self.paths['memory']}/memory.oom_control", b"oom_kill"),
            refused_forks=v2.field(f"{self.paths['pids']}/pids.events", b"max"),
        )

    def freeze(self, frozen: bool) -> None:
        write(f"{self.paths['freezer']}/freezer.state", "FROZEN" if frozen else "THAWED")

    def is_frozen(self) -> bool:
        return read(f"{self.paths['freezer']}/freezer.state") == b"FROZEN\n"

    def load(self) -> tuple[int, int]:
        memory = read(f"{self.paths['memory']}/memory.usage_in_bytes")
        return int(memory), int(read(f"{self.paths['pids']}/pids.current"))


class _V2Group(_Group):
    def hand_down(self) -> None:
        write(f"{self.directory}/cgroup.subtree_control", tree.ENABLE)

    def limit_memory(self, memory: int) -> None:
        write(f"{self.directory}/memory.max", memory)
        try:
            write(f"{self.directory}/memory.swap.max", 0)
        except FileNotFoundError:
            if v2.host_has_swap():
                raise

    def limit(self, memory: int, tasks: int, cpus: float | None) -> None:
        self.limit_memory(memory)
        write(f"{self.directory}/pids.max", tasks)
        if cpus is not None:
            write(f"{self.directory}/cpu.max", f"{round(cpus * _PERIOD_US)} {_PERIOD_US}")

    def entrances(self) -> Sequence[str]:
        return [f"{self.directory}/cgroup.procs"]

    def counters(self) -> Counters:
        return v2.counters(self.directory)

    def freeze(self, frozen: bool) -> None:
        v2.freeze(self.directory, frozen)

    def is_frozen(self) -> bool:
        return v2.is_frozen(self.directory)

    def load(self) -> tuple[int, int]:
        return v2.load(self.directory)


class _User:
    def __init__(self, group: _V1Group | _V2Group) -> None:
        self._group, self.directory = group, group.directory

    def create(self, name: str, resources: Resources) -> _V1Group | _V2Group:
        with self._group.child(name) as group:
            group.limit(resources.memory, resources.tasks, resources.cpus)
        return group

    async def remove(self) -> None:
        await self._group.remove()


class _Cgroupfs:
    def __init__(self, version: int, paths: dict[str, str], host: Host) -> None:
        self.name = f"cgroupfs v{version}"
        self._all = _V1Group(paths) if version == 1 else _V2Group(paths)
        self._all.limit(int(host.memory), host.tasks, None)
        self.directory = self._all.directory

    def create(self, name: str, memory: int | None) -> _User:
        with self._all.child(name) as group:
            group.hand_down()
            if memory:
                group.limit_memory(memory)
        return _User(group)


@asynccontextmanager
async def open_cgroupfs(instance: str, host: Host) -> AsyncIterator[Backend]:
    owned = tree.OwnedTree(instance)
    try:
        try:
            backend = _Cgroupfs(*owned.create(), host)
        except OSError as error:
            raise JaildError(
                "sandbox_error",
                f"cgroup limits cannot be set up ({error}), so nothing can run. Start jaild in a writable cgroup "
                "that has the cpu, memory and pids controllers, and on v1 the freezer.",
            ) from error
        yield backend
    finally:
        owned.remove()

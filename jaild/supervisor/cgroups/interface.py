"""What the supervisor needs from a cgroup back end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Resources:
    """Bounds on one jail. Swap is always zero."""

    memory: int
    cpus: float
    tasks: int


@dataclass(frozen=True)
class Counters:
    cpu_ns: int = 0
    peak_memory: int = 0
    oom_kills: int = 0
    refused_forks: int = 0
    peak_is_exact: bool = True  # before Linux 5.19, v2 tells only the memory in use now


class Group(Protocol):
    """One jail's cgroup."""

    directory: str  # on v1, the memory controller's, here and below

    def entrances(self) -> Sequence[str]:
        """Files into which the jail writes "0" to move itself in. Empty if `adopt` does the moving."""

    async def adopt(self, pid: int) -> None:
        """Return once `pid`, which waits and cannot be reaped meanwhile, may go on. Raises JaildError."""

    def counters(self) -> Counters:
        """Totals so far. Raises OSError if the group has vanished."""

    def peak_tasks(self) -> int:
        """Raises OSError before Linux 6.1, or if the group has vanished."""

    def load(self) -> tuple[int, int]:
        """Bytes of memory and number of tasks now. Raises OSError if the group has vanished."""

    def freeze(self, frozen: bool) -> None:
        """A process stops once its system call has returned. Raises OSError if the group has vanished."""

    def is_frozen(self) -> bool:
        """Whether every process has stopped. Raises OSError if the group has vanished."""

    async def killed_for_memory(self) -> bool:
        """Whether the OOM killer struck; asked when init died unexpectedly, and the group may have vanished."""

    async def remove(self) -> None:
        """Called once the jail's processes are dead, whether or not `adopt` ran or succeeded."""


class UserGroup(Protocol):
    """Holds one user's jails, so that the kernel shares the CPU and I/O between users and not between jails."""

    directory: str

    def create(self, name: str, resources: Resources) -> Group:
        """Quick; raises OSError or JaildError."""

    async def remove(self) -> None:
        """Called once each of its groups is removed."""


class Backend(Protocol):
    name: str
    directory: str

    def create(self, name: str, memory: int | None) -> UserGroup:
        """Every name is made of letters and digits by the supervisor, and used once. Quick; raises OSError."""

"""Reads or freezes a cgroup v2 directory, whether systemd or jaild made it."""

import os

from jaild.linux.files import read, write
from jaild.supervisor.cgroups.interface import Counters


def field(path: str, key: bytes) -> int:
    """One value from a file of "key value" lines."""
    words = read(path).split()
    return int(words[words.index(key) + 1])


def host_has_swap() -> bool:
    return os.path.exists("/proc/swaps") and len(read("/proc/swaps").splitlines()) > 1


def counters(directory: str) -> Counters:
    try:
        peak, exact = int(read(f"{directory}/memory.peak")), True
    except FileNotFoundError:  # before Linux 5.19
        peak, exact = int(read(f"{directory}/memory.current")), False
    return Counters(
        cpu_ns=field(f"{directory}/cpu.stat", b"usage_usec") * 1000,
        peak_memory=peak,
        peak_is_exact=exact,
        oom_kills=field(f"{directory}/memory.events", b"oom_kill"),
        refused_forks=field(f"{directory}/pids.events", b"max"),
    )


def freeze(directory: str, frozen: bool) -> None:
    write(f"{directory}/cgroup.freeze", int(frozen))


def is_frozen(directory: str) -> bool:
    return bool(field(f"{directory}/cgroup.events", b"frozen"))


def load(directory: str) -> tuple[int, int]:
    return int(read(f"{directory}/memory.current")), int(read(f"{directory}/pids.current"))

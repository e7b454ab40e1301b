"""What a cgroup and those below it keep in memory, on v1 or v2."""

import errno
import re
from contextlib import suppress
from typing import NamedTuple

from jaild.linux.files import read

_HOSTS = re.compile(rb"^(AnonPages|Shmem|Dirty|Writeback): +(\d+)", re.MULTILINE)
_NOTICEABLE = 16 << 20


class Memory(NamedTuple):
    held: int  # by programs, in /tmp and in buffers. Unlike cached files, the kernel cannot take it back
    unwritten: int  # file data that has yet to reach its disk


def memory_of(directory: str) -> Memory:
    try:
        words = read(f"{directory}/memory.stat").split()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENODEV):
            raise
        return Memory(0, 0)  # it has ended, or is yet to begin
    stat = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    if b"total_rss" in stat:  # v1 does not tell what the kernel holds for them from its caches, so that is left out
        return Memory(stat[b"total_rss"] + stat[b"total_shmem"], stat[b"total_dirty"] + stat[b"total_writeback"])
    kernel = stat.get(b"kernel", stat[b"slab"]) - stat[b"slab_reclaimable"] + stat[b"sock"]  # "kernel" is from 5.18
    return Memory(stat[b"anon"] + stat[b"shmem"] + kernel, stat[b"file_dirty"] + stat[b"file_writeback"])


class Meter:
    """For the cgroup of all jails.

    A reading can race with a jail that grows fast. The kernel then keeps the totals above that jail as they were, for
    up to two seconds or until the jail's own are read. The host's totals never stick, and so give that away.
    """

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self.users: set[str] = set()  # their directories
        self.jails: set[str] = set()
        self._total = self._best = self._host = Memory(0, 0)

    def read(self) -> Memory:
        total, host = memory_of(self._directory), _host()
        if total != self._total:
            self._total, self._best, self._host = total, total, host
        elif any(abs(now - then) > _NOTICEABLE for now, then in zip(host, self._host, strict=True)):
            jails = [memory_of(directory) for directory in self.jails]
            for directory in self.users:  # these can stick too
                memory_of(directory)
            held, unwritten = sum(each.held for each in jails), sum(each.unwritten for each in jails)
            self._best, self._host = Memory(max(total.held, held), max(total.unwritten, unwritten)), host
        return self._best


def _host() -> Memory:
    sizes = {name: int(kibibytes) << 10 for name, kibibytes in _HOSTS.findall(read("/proc/meminfo"))}
    return Memory(sizes[b"AnonPages"] + sizes[b"Shmem"], sizes[b"Dirty"] + sizes[b"Writeback"])


def has_reached(directory: str, limit: int) -> bool:
    """False only if it is known never to have come near. Cached files count, so True proves little."""
    for name in ("memory.peak", "memory.max_usage_in_bytes"):
        with suppress(OSError):
            return int(read(f"{directory}/{name}")) >= limit * 15 // 16
    return True

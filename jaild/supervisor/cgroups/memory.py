"""What a cgroup and those below it keep in memory, on v1 or v2."""

from contextlib import suppress
from typing import NamedTuple

from jaild.linux.files import read


class Memory(NamedTuple):
    held: int  # by programs, in /tmp and in buffers. Unlike cached files, the kernel cannot take it back
    unwritten: int  # file data that has yet to reach its disk


def memory_of(directory: str) -> Memory:
    words = read(f"{directory}/memory.stat").split()
    stat = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    if b"total_rss" in stat:  # v1 does not tell what the kernel holds for them from its caches, so that is left out
        return Memory(stat[b"total_rss"] + stat[b"total_shmem"], stat[b"total_dirty"] + stat[b"total_writeback"])
    kernel = stat.get(b"kernel", stat[b"slab"]) - stat[b"slab_reclaimable"] + stat[b"sock"]  # "kernel" is from 5.18
    return Memory(stat[b"anon"] + stat[b"shmem"] + kernel, stat[b"file_dirty"] + stat[b"file_writeback"])


def has_reached(directory: str, limit: int) -> bool:
    """False only if it is known never to have come near. Cached files count, so True proves little."""
    for name in ("memory.peak", "memory.max_usage_in_bytes"):
        with suppress(OSError):
            return int(read(f"{directory}/{name}")) >= limit * 15 // 16
    return True

"""What a cgroup and those below it keep in memory, on v1 or v2."""

from typing import NamedTuple

from jaild.linux.files import read


class Memory(NamedTuple):
    held: int  # by programs and in /tmp. Unlike cached files, the kernel cannot take it back
    unwritten: int  # file data that has yet to reach its disk


def memory_of(directory: str) -> Memory:
    words = read(f"{directory}/memory.stat").split()
    stat = dict(zip(words[::2], words[1::2], strict=True))
    if b"total_rss" in stat:
        names = b"total_rss", b"total_shmem", b"total_dirty", b"total_writeback"
    else:
        names = b"anon", b"shmem", b"file_dirty", b"file_writeback"
    programs, files, dirty, on_its_way = (int(stat[name]) for name in names)
    return Memory(programs + files, dirty + on_its_way)

"""Copies sparse files without reading what is in them. Everything here blocks."""

import errno
import os
from collections.abc import Callable, Iterator


def allocated(path: str) -> int:
    return os.stat(path).st_blocks * 512


def extents(fd: int, longest: int) -> Iterator[tuple[int, int]]:
    end = 0
    while True:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:  # only a hole is left
                return
            raise
        end = os.lseek(fd, start, os.SEEK_HOLE)
        for offset in range(start, end, longest):
            yield offset, min(longest, end - offset)


def copy(source: str, target: str, on_step: Callable[[], object] = lambda: None) -> None:
    """Where the host's filesystem can share blocks between files, this is nearly instant."""
    with open(source, "rb") as old, open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as new:
        new.truncate(os.fstat(old.fileno()).st_size)
        for offset, length in extents(old.fileno(), 16 << 20):
            while length:
                if not (done := os.copy_file_range(old.fileno(), new.fileno(), length, offset, offset)):
                    raise OSError(errno.EIO, "the image ended early")
                offset, length = offset + done, length - done
            on_step()

"""The kernel's small files, which take one read or one write, and descriptors of directories."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 65536)
    finally:
        os.close(fd)


def write(path: str, value: object, dir_fd: int | None = None) -> None:
    fd = os.open(path, os.O_WRONLY, dir_fd=dir_fd)
    try:
        os.write(fd, str(value).encode())
    finally:
        os.close(fd)


@contextmanager
def directory(path: str) -> Iterator[int]:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield fd
    finally:
        os.close(fd)


def sync_directory(path: str) -> None:
    with directory(path) as fd:
        os.fsync(fd)


def replace_durably(path: str, content: bytes) -> None:
    """Follows no link in the place of the file or of its draft."""
    with suppress(FileNotFoundError):
        os.unlink(f"{path}.new")
    with open(draft := f"{path}.new", "xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)
    sync_directory(os.path.dirname(path))

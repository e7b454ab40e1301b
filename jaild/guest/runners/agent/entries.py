"""Describes files."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from jaild.guest.paths import printable

from .messages import PIECE, Entry, Kind

METADATA = "user.e2b."  # the extended attributes that are a caller's own


def describe(path: str) -> Entry:
    own = info = os.lstat(path)
    target = None
    if stat.S_ISLNK(own.st_mode):
        target = os.readlink(path)
        with suppress(OSError, RecursionError):
            info, target = os.stat(path), os.path.realpath(path)
    kind: Kind = "folder" if stat.S_ISDIR(info.st_mode) else "other" if stat.S_ISLNK(info.st_mode) else "file"
    return Entry(
        printable(path),
        kind,
        own.st_size,
        stat.S_IFMT(own.st_mode) | stat.S_IMODE(info.st_mode),
        _account(own.st_uid, os.getuid()),
        _account(own.st_gid, os.getgid()),
        divmod(own.st_mtime_ns, 10**9),
        target and printable(target),
        dict(_metadata(path)),
    )


def below(folder: str, depth: float) -> Iterator[str]:
    """In order, each folder followed by what it holds. Links are not followed, nor folders that cannot be read."""
    pending = _contents(folder, 1)
    while pending:
        path, is_folder, level = pending.pop()
        yield path
        if is_folder and level < depth:
            with suppress(OSError):
                pending += _contents(path, level + 1)


def _contents(folder: str, level: int) -> list[tuple[str, bool, int]]:
    with os.scandir(folder) as found:
        return sorted(((each.path, each.is_dir(follow_symlinks=False), level) for each in found), reverse=True)


def _account(number: int, own: int) -> str:
    """The jail's user namespace maps one id. What shows as any other is the system's."""
    return "user" if number == own else "root"


def _metadata(path: str) -> Iterator[tuple[str, str]]:
    room = PIECE
    with suppress(OSError):
        for name in os.listxattr(path):
            if name.startswith(METADATA):
                value = os.getxattr(path, name)
                if (room := room - len(name) - len(value)) < 0:
                    return
                yield printable(name.removeprefix(METADATA)), value.decode(errors="replace")

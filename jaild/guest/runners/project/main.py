"""Answers the host's requests about one project, until its input ends. Each request names a method of `Copy`."""

import errno
import fcntl
import json
import os
import sys
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from . import history
from .frames import PIECE, frame, message, take, take_message
from .git import GitError, blank_repository, borrowing, included_files, project_files
from .tree import LINK, STAGE, Changes, Tree, Version, stamp, sync_filesystem

RECORDS = ".jaild/projects"
SIGNATURE = 32  # the bytes with which a base begins

_WRITE_BEHIND = 32 << 20
_read = open(0, "rb", 1 << 17, closefd=False).read  # noqa: SIM115
_output = sys.stdout.buffer


class Copy:
    def __init__(self, name: str) -> None:
        self._root, self._kept = os.path.abspath(name), os.path.abspath(f"{RECORDS}/{name}")
        self._known: dict[str, Sequence[str]] = {}
        if os.path.isdir(self._kept):
            self._records.discard(STAGE)  # of a push that was killed
            with suppress(ValueError):
                self._known = json.loads(self._load("known"))

    @cached_property
    def _records(self) -> Tree:
        """Made at the last moment, so that a push that is refused leaves nothing."""
        os.makedirs(self._kept, exist_ok=True)
        fcntl.flock((records := Tree(self._kept)).fd, fcntl.LOCK_EX)
        return records

    def _load(self, name: str) -> bytes:
        with suppress(OSError), open(f"{self._kept}/{name}", "rb") as file:
            return file.read()
        return b""

    def _save(self, name: str, data: bytes) -> None:
        draft = f"{self._kept}/draft"
        with suppress(FileNotFoundError):
            os.unlink(draft)
        self._records.create("draft", "600", [data])
        self._records.flush(["draft"])
        os.rename(draft, f"{self._kept}/{name}")

    def _save_known(self) -> None:
        with suppress(OSError):  # a full workspace can still be pulled from
            self._save("known", json.dumps(self._known).encode())

    def _tree(self) -> Tree:
        tree = Tree(self._root)
        tree.known = self._known
        return tree

    def describe(self) -> object:
        room = os.statvfs(".")
        if (present := os.path.lexists(self._root)) and (os.path.islink(self._root) or not os.path.isdir(self._root)):
            raise OSError(f"{self._root} is a file or a link; move it away")
        free = {"free_bytes": room.f_bavail * room.f_frsize, "free_files": room.f_favail}
        return {"present": present, "signature": self._load("base")[:SIGNATURE].hex() if present else "", **free}

    def base(self) -> list[bytes]:
        return [self._load("base")]

    def record(self) -> None:
        self._save("base", take(_read))
        os.fsync(self._records.fd)

    def scan(self, globs: list[str], unwanted: list[str], largest: int) -> dict[str, Version]:
        """Whatever differs from the base."""
        base = json.loads(zlib.decompress(self._load("base")[SIGNATURE:]))["files"]
        with blank_repository() as blank:
            options = "-c", "core.excludesFile=/dev/null"
            paths = project_files(self._root, lambda prefix: borrowing(blank, f"{self._root}/{prefix}", *options))
        folders, known = tuple(unwanted), dict(self._known)
        paths = {*base, *included_files(self._root, globs), *(path for path in paths if not path.startswith(folders))}
        with self._tree() as tree:
            found = {path: tree.version(path, largest) for path in sorted(paths)}
        self._known = {path: each for path, each in self._known.items() if found.get(path)}
        if self._known != known:
            self._save_known()
        return {path: version for path, version in found.items() if version != base.get(path)}

    def versions(self, paths: list[str], largest: int) -> list[Version]:
        with self._tree() as tree:
            return [tree.version(path, largest) for path in paths]

    def sizes(self, paths: list[str]) -> list[int]:
        with self._tree() as tree:
            return [info.st_size if (info := tree.stat(path)) else 0 for path in paths]

    def fetch(self, ranges: list[tuple[str, int, int]]) -> list[bytes]:
        pieces = []
        with self._tree() as tree:
            for path, offset, length in ranges:
                pieces.append(b"")  # the host checks each file's digest
                with suppress(OSError), open(tree.open(path)[0], "rb", 0) as file:
                    pieces[-1] = os.pread(file.fileno(), length, offset)
        return pieces

    def tips(self, paths: list[str]) -> list[history.Tips | None]:
        return [history.last_tips(f"{self._root}/{prefix}") for prefix in paths]

    def receive(self) -> object:
        """Takes files into a stage, and only once all are on the disk puts them in place."""
        try:
            with self._records.empty_folder(STAGE) as stage, stage.empty_folder("files") as files:
                stamps = _stage(stage)
                order = take_message(_read)
                failed = self._put_in_place(files, order["changes"], stamps)
                notes = []
                for number, (prefix, tips) in enumerate(order["histories"]):
                    try:
                        history.adopt(f"{self._root}/{prefix}", f"{stage.root}/{number}", tips)
                    except (GitError, OSError, ValueError, KeyError) as error:
                        notes.append(str(error))
                return {"failed": failed, "notes": notes}
        finally:
            self._records.discard(STAGE)

    def _put_in_place(self, files: Tree, changes: Changes, stamps: dict[str, str]) -> dict[str, str]:
        if os.path.lexists(self._root):
            with self._tree() as tree:
                return tree.settle(files, changes)
        with suppress(FileNotFoundError):
            os.unlink("base", dir_fd=self._records.fd)  # it is of a copy that has been deleted
        os.rename(files.root, self._root)
        self._known = {path: (stamps[f"files/{path}"], new or "") for path, (_, new) in changes.items()}
        self._save_known()
        return {}


def _stage(stage: Tree) -> dict[str, str]:
    """Returns the files' stamps. The disk works meanwhile, which shortens the wait at the end."""
    stamps, unsynced, writer = {}, 0, threading.Thread()
    while header := take(_read):
        path, version = os.fsdecode(header).split("\0")
        try:
            info = stage.create(path, version, () if version.startswith(LINK) else _pieces())
        except _Withdrawn:
            os.unlink(f"{stage.root}/{path}")
            continue
        stamps[path], unsynced = stamp(info), unsynced + info.st_size
        if unsynced > _WRITE_BEHIND and not writer.is_alive():
            unsynced, writer = 0, threading.Thread(target=_write_behind, args=[stage.root], daemon=True)
            writer.start()
    stage.flush(list(stamps))
    return stamps


class _Withdrawn(Exception):
    """The host could not read the file after all."""


def _pieces() -> Iterator[bytes]:
    while piece := take(_read):
        yield piece
    if take(_read):
        raise _Withdrawn


def _write_behind(folder: str) -> None:
    with suppress(OSError), Tree(folder) as tree:  # with a descriptor of its own, or `flush` would miss an error
        sync_filesystem(tree.fd)


def _serve() -> None:
    with suppress(OSError):
        fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, PIECE)  # so that init and this take turns less often
    copy = Copy(take_message(_read))
    while True:
        step, arguments = take_message(_read)
        answer: Any = getattr(copy, step)(**arguments)
        _output.write(b"".join(map(frame, answer)) if step in ("base", "fetch") else message(answer))
        _output.flush()


def main() -> None:
    try:
        _serve()
    except EOFError:
        os._exit(0)
    except (OSError, GitError) as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(errno.ENOSPC if getattr(error, "errno", 0) in (errno.ENOSPC, errno.EFBIG) else 1)

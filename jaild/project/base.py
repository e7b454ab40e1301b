"""The base: the version of each file when the two sides last agreed on it.

It is kept in the workspace, so that a snapshot, a fork or a backup has the base that goes with its files. It is signed
on the host, so that all a guest can do is lose it or bring back an earlier one, as a rollback does.
"""

import hmac
import json
import os
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from jaild.errors import JaildError, quote
from jaild.guest.runners.project.frames import frame
from jaild.guest.runners.project.tree import Tree, Version, conflict_name
from jaild.project.remote import Remote

_SIGNATURE = 32


@dataclass
class Base:
    origin: list[str]  # the folder, by its path and by its inode, so that it may be moved or cloned again
    files: dict[str, str] = field(default_factory=dict)
    stamps: dict[str, str] = field(default_factory=dict)  # of the host's files, where they had that version
    globs: list[str] = field(default_factory=list)  # of every --include so far
    unwanted: list[str] = field(default_factory=list)  # the copy's folders that only the host knows to ignore
    beside_host: dict[str, str] = field(default_factory=dict)  # the workspace's versions in conflicts
    beside_guest: dict[str, str] = field(default_factory=dict)  # the host's
    history: bool = True  # until the first --no-history

    def include(self, globs: Iterable[str]) -> None:
        self.globs = list(dict.fromkeys([*self.globs, *globs]))

    def agree(self, path: str, version: Version) -> None:
        self.stamps.pop(path, None)
        if version is None:
            self.files.pop(path, None)
        else:
            self.files[path] = version

    def notice_resolutions(self, tree: Tree) -> None:
        """By deleting the workspace's version beside a file, the person says that the file has all they want of it."""
        for path, version in list(self.beside_host.items()):
            if tree.version(conflict_name(path, version)) is None:
                self.agree(path, self.beside_host.pop(path))


class WrittenBack:
    """Nobody chose what --write-back wrote, so a rollback should undo it, and not take it for the person's edit."""

    def __init__(self) -> None:
        self._runs: dict[str, list[Version]] = {}  # each file's versions since the person last changed it

    def add(self, changed: Mapping[str, tuple[Version, Version]]) -> None:
        for path, (old, new) in changed.items():
            self._runs.setdefault(path, [old]).append(new)

    def forget(self, path: str) -> None:
        self._runs.pop(path, None)

    def bring_up_to_date(self, base: Base, tree: Tree) -> None:
        for path, run in list(self._runs.items()):
            if tree.version(path) != run[-1]:
                del self._runs[path]
            elif base.files.get(path) in run:
                base.agree(path, run[-1])


class Bases:
    def __init__(self, key: bytes, tree: Tree, remote: Remote, written: WrittenBack) -> None:
        self._key, self._tree, self._remote, self.written, self._loaded = key, tree, remote, written, b""
        self.stored_files: dict[str, str] = {}  # as the workspace's end reads them
        info = os.fstat(tree.fd)
        places = os.fsencode(tree.root), b"%d %d" % (info.st_dev, info.st_ino)
        self._origin = [hmac.digest(key, b"origin " + place, "sha256").hex() for place in places]

    def blank(self) -> Base:
        return Base(self._origin)

    def load(self) -> Base | None:
        self._remote.begin("base")
        stored = self._remote.piece()
        if not hmac.compare_digest(stored[:_SIGNATURE], self._sign(stored[_SIGNATURE:])):
            return None
        self._loaded = zlib.decompress(stored[_SIGNATURE:])
        base = Base(**json.loads(self._loaded))
        if not set(base.origin) & set(self._origin):
            problem = f"{quote(self._remote.path)} is the copy of another folder of that name."
            cure = "Pass another --user for this one, or pull into that one and delete the copy with `jaild run -c`."
            raise JaildError("conflict", f"{problem} {cure}")
        base.origin = self._origin
        self._tree.known = {path: (stamp, base.files[path]) for path, stamp in base.stamps.items()}
        self.stored_files = dict(base.files)
        base.notice_resolutions(self._tree)
        self.written.bring_up_to_date(base, self._tree)
        return base

    def save(self, base: Base) -> None:
        known = self._tree.known
        base.stamps = {
            path: stamp for path, (stamp, version) in known.items() if stamp and base.files.get(path) == version
        }
        if (text := json.dumps(vars(base), sort_keys=True).encode()) != self._loaded:
            body = zlib.compress(text, 1)
            self._remote.begin("record")
            self._remote.send(frame(self._sign(body) + body))
            self._remote.answer(type(None))

    def _sign(self, body: bytes) -> bytes:
        return hmac.digest(self._key, b"base 1 " + body, "sha256")

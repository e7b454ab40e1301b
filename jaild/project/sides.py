"""The two sides of a project, held open for one push, diff or pull, and the report of what happened."""

import errno
import fcntl
import os
import shutil
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from jaild.errors import JaildError, quote
from jaild.guest.runners.project.git import GitError, blank_repository
from jaild.guest.runners.project.tree import Tree, Version, conflict_name
from jaild.project.base import Base, Bases, WrittenBack
from jaild.project.folder import Folder
from jaild.project.memory import Memory
from jaild.project.remote import Place, Remote

Change = tuple[Version, Version]  # from and to


class Meter(Protocol):
    def advance(self, size: int) -> None: ...


class _Unseen:
    def advance(self, size: int) -> None:
        pass


@contextmanager
def _unmetered(label: str, total: int | None) -> Iterator[Meter]:
    yield _Unseen()


@dataclass(frozen=True)
class Project:
    root: str
    globs: tuple[str, ...] = ()
    history: bool = True
    metered: Callable[[str, int | None], AbstractContextManager[Meter]] = _unmetered

    def __post_init__(self) -> None:
        if not os.path.isdir(self.root):
            raise JaildError("not_found", f"{quote(self.root)} is not a folder. Name the project's folder.")
        if self.name in ("", ".jaild") or ".git" in self.root.split("/"):
            raise JaildError("invalid_argument", f"{quote(self.root)} cannot be a project. Name the project's folder.")
        if any(not glob.strip() or "\n" in glob for glob in self.globs):
            raise JaildError("invalid_argument", "--include needs a glob of one line, such as 'data/*.csv'.")
        if not shutil.which("git"):
            raise JaildError("not_found", "A project needs git, which decides what is ignored. Install it.")

    @property
    def name(self) -> str:
        return os.path.basename(self.root)


@dataclass
class Report:
    changed: dict[str, Change] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # each makes the exit code 1
    notes: list[str] = field(default_factory=list)

    def skip(self, path: str, reason: str) -> None:
        self.notes.append(f"skipped {quote(path)}: {reason}.")


@dataclass
class Sides:
    project: Project
    tree: Tree
    folder: Folder
    remote: Remote
    memory: Memory
    bases: Bases


@contextmanager
def both_sides(
    project: Project, memory: Memory, connection: socket.socket, place: Place, written: WrittenBack | None = None
) -> Iterator[Sides]:
    with explained(), Tree(project.root) as tree, blank_repository() as blank:
        fcntl.flock(tree.fd, fcntl.LOCK_EX)
        remote = Remote(connection, place, project.name)
        bases = Bases(memory.key, tree, remote, written or WrittenBack())
        yield Sides(project, tree, Folder(project.root, blank), remote, memory, bases)
        remote.finish()


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except GitError as error:
        raise JaildError("invalid_argument", f"{quote(str(error), 500)}. Put that right, and run this again.") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise JaildError("host_disk_full", "The host's disk is full. Free some room, and run this again.") from None
        where = f"{quote(str(error.filename))}: " if error.filename else ""
        raise JaildError("invalid_argument", f"{where}{error.strerror}. Put that right, and run this again.") from None


def outdated_copies(beside: dict[str, str], base: Base, source: Mapping[str, Version]) -> dict[str, tuple[str, None]]:
    """Drops from `beside` the conflicts that are over or have moved on. Returns the deletions of their copies."""
    over = [path for path, version in beside.items() if version != source.get(path) or version == base.files.get(path)]
    return {conflict_name(path, version): (version, None) for path in over for version in [beside.pop(path)]}

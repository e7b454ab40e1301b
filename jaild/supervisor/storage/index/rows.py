"""What the index's rows stand for, and the steps that several of its transactions share."""

from dataclasses import dataclass
from sqlite3 import Connection

from msgspec import json

from jaild.protocol.identity import MAIN, Who
from jaild.protocol.results import SnapshotInfo
from jaild.protocol.sandboxes import Terms
from jaild.supervisor.base import uids

WHO = "WHERE tenant = ? AND user = ?"


@dataclass(frozen=True)
class Workspace:
    id: int
    uid: int
    created: float
    name: str
    image: int
    is_sandbox: bool = False


@dataclass(frozen=True)
class Sandbox:
    who: Who
    name: str
    created: float
    terms: Terms


@dataclass(frozen=True)
class Snapshot:
    image: int
    name: str
    created: float
    workspace: str

    def info(self) -> SnapshotInfo:
        return SnapshotInfo(self.name, self.created, self.workspace)


def draw_uid(index: Connection, among: range) -> int:
    return uids.draw(among, lambda uid: has_used(index, uid))


def has_used(index: Connection, uid: int) -> bool:
    query = "SELECT 1 FROM used_uids WHERE uid = :uid UNION ALL SELECT 1 FROM workspaces WHERE uid = :uid"
    return bool(index.execute(query, {"uid": uid}).fetchone())


def take_numbers(index: Connection, count: int) -> list[int]:
    """From SQLite's own sequence, which the installer keeps if it puts an earlier index back."""
    (last,) = numbers_of(index, "SELECT seq FROM sqlite_sequence WHERE name = 'workspaces'")
    index.execute("UPDATE sqlite_sequence SET seq = ? WHERE name = 'workspaces'", (last + count,))
    return list(range(last + 1, last + count + 1))


def add_workspace(index: Connection, who: Who, new: Workspace, terms: Terms | None = None) -> Workspace:
    row = (new.id, *who, new.uid, new.created, new.name, new.image, text_of(terms) if terms else None)
    index.execute("INSERT INTO workspaces VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
    if new.name == MAIN:  # a fork's uid comes free with it, or forking and deleting would use the range up
        index.execute("INSERT OR IGNORE INTO used_uids VALUES (?)", (new.uid,))
    put_in_force(index, new.image)
    return new


def add_snapshot(index: Connection, who: Who, new: Snapshot) -> None:
    row = (new.image, *who, new.name, new.created, new.workspace)
    index.execute("INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?)", row)
    put_in_force(index, new.image)


def put_in_force(index: Connection, image: int) -> None:
    index.execute("DELETE FROM discarded WHERE id = ?", (image,))


def discard_workspaces(index: Connection, where: str, *values: str | int) -> list[int]:
    index.execute(f"INSERT INTO discarded_output SELECT id FROM workspaces {where}", values)
    return discard(index, "workspaces", where, *values)


def discard(index: Connection, table: str, where: str, *values: str | int) -> list[int]:
    images = numbers_of(index, f"SELECT image FROM {table} {where}", *values)
    index.executemany("INSERT INTO discarded VALUES (?)", zip(images))
    index.execute(f"DELETE FROM {table} {where}", values)
    return images


def text_of(terms: Terms) -> str:
    return json.encode(terms).decode()


def numbers_of(index: Connection, query: str, *values: str | int) -> list[int]:
    return [number for (number,) in index.execute(query, values)]

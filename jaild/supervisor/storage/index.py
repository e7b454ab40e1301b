"""The index of workspaces, snapshots, disabled users and tokens. All of the service's queries are here."""

import hashlib
import time
from collections.abc import Iterable
from dataclasses import dataclass
from sqlite3 import Connection

from msgspec import json
from msgspec.structs import astuple, replace

from jaild.errors import JaildError, quote
from jaild.protocol.cluster import Access
from jaild.protocol.identity import BEFORE_RESTORE, MAIN, Place, Who, place_of
from jaild.protocol.results import Catalog, SavedToken, SavedWorkspace, SnapshotInfo, TokenInfo
from jaild.protocol.sandboxes import Terms
from jaild.supervisor.base import uids
from jaild.supervisor.storage.database import Database
from jaild.supervisor.storage.schema import MIGRATIONS

_WHO = "WHERE tenant = ? AND user = ?"
_WORKSPACES = "SELECT id, uid, created, name, image, sandbox IS NOT NULL FROM workspaces"
_SANDBOXES = "SELECT tenant, user, name, created, sandbox FROM workspaces WHERE sandbox IS NOT NULL"
_BY_SANDBOX = (
    "SELECT name, json_extract(sandbox, '$.{}') FROM workspaces "
    "WHERE sandbox IS NOT NULL AND json_extract(sandbox, '$.{}') "
)
_SNAPSHOTS = "SELECT image, name, created, workspace FROM snapshots"
_TOKENS = "SELECT id, tenant, user, created, expires FROM tokens"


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


class Index:
    """A method that changes it and returns numbers has discarded those images. Pass them to `delete_discarded`."""

    def __init__(self, path: str, workspace_uids: range) -> None:
        database, self._uids = Database(path, MIGRATIONS), workspace_uids
        self._reader, self._transaction, self.close = database.reader, database.transaction, database.close

    async def _change(self, statement: str, values: tuple[object, ...]) -> None:
        await self._transaction(lambda index: index.execute(statement, values))

    # Workspaces. None is the name of the main one, which a user has before any other.

    def find(self, who: Who, name: str | None = None) -> Workspace | None:
        row = self._reader.execute(f"{_WORKSPACES} {_WHO} AND name = ?", (*who, place_of(who, name).name)).fetchone()
        return Workspace(*row) if row else None

    def workspaces_of(self, who: Who) -> list[Workspace]:
        return [Workspace(*row) for row in self._reader.execute(f"{_WORKSPACES} {_WHO} ORDER BY id", who)]

    def require(self, who: Who, name: str | None = None) -> Workspace:
        if workspace := self.find(who, name):
            return workspace
        if name is not None and name != MAIN:
            names = [each.name for each in self.workspaces_of(who)] or [MAIN]
            raise _unknown("workspace", name, names, "restore_snapshot with `into`")
        missing = f"Tenant {quote(who.tenant)} has no workspace for {quote(who.user)}"
        raise JaildError("not_found", f"{missing}. `jaild workspace list` shows them.")

    def require_known(self, who: Who, name: str | None) -> None:
        """As `require`, but the main one need not have been used yet."""
        if name not in (None, MAIN):
            self.require(who, name)

    def main_of(self, workspace: int) -> int:
        """The id of its user's main one, which stands for that user."""
        owner = "SELECT tenant, user FROM workspaces WHERE id = ?"
        query = f"SELECT min(id) FROM workspaces WHERE (tenant, user) = ({owner})"
        return self._reader.execute(query, (workspace,)).fetchone()[0] or workspace

    async def find_or_add(self, who: Who, per_tenant: int) -> Workspace:
        def add(index: Connection) -> Workspace:
            if row := index.execute(f"{_WORKSPACES} {_WHO} AND name = ?", (*who, MAIN)).fetchone():
                return Workspace(*row)  # another of the user's first calls came before
            query = "SELECT count(*) FROM workspaces WHERE tenant = ? AND name = ?"
            if index.execute(query, (who.tenant, MAIN)).fetchone()[0] >= per_tenant:
                raise JaildError(
                    "not_allowed",
                    f"This tenant has reached its limit of {per_tenant} workspaces. Use an existing user_id, or ask "
                    "the operator to purge some or raise workspaces_per_tenant.",
                )
            (number,) = _take_numbers(index, 1)
            return _add_workspace(index, who, Workspace(number, self._draw_uid(index), time.time(), MAIN, number))

        return self.find(who) or await self._transaction(add)

    async def delete_workspace(self, workspace: Workspace) -> list[int]:
        return await self._transaction(lambda index: _discard_workspaces(index, "WHERE id = ?", workspace.id))

    def _draw_uid(self, index: Connection) -> int:
        return uids.draw(self._uids, lambda uid: self.has_used(uid, index))

    def has_used(self, uid: int, index: Connection | None = None) -> bool:
        query = "SELECT 1 FROM used_uids WHERE uid = :uid UNION ALL SELECT 1 FROM workspaces WHERE uid = :uid"
        return bool((index or self._reader).execute(query, {"uid": uid}).fetchone())

    async def workspaces(self) -> dict[Place, Workspace]:
        query = "SELECT tenant, user, id, uid, created, name, image, sandbox IS NOT NULL FROM workspaces"
        return await self._transaction(
            lambda index: {Place(Who(*row[:2]), row[5]): Workspace(*row[2:]) for row in index.execute(query)}
        )

    def counts(self) -> dict[tuple[str, ...], int]:
        """By "workspaces" or "snapshots", and tenant."""
        return {
            (table, tenant): count
            for table in ("workspaces", "snapshots")
            for tenant, count in self._reader.execute(f"SELECT tenant, count(*) FROM {table} GROUP BY tenant")
        }

    # Sandboxes. Each is a workspace, and goes with it.

    def find_sandbox(self, name: str) -> Sandbox | None:
        return next(iter(self._sandboxes("AND name = ?", name)), None)

    def sandboxes_of(self, who: Who) -> list[Sandbox]:
        return self._sandboxes("AND tenant = ? AND user = ? ORDER BY id", *who)

    def _sandboxes(self, where: str, *values: str) -> list[Sandbox]:
        return [_sandbox(*row) for row in self._reader.execute(f"{_SANDBOXES} {where}", values)]

    async def sandbox_ends(self) -> dict[str, float]:
        """By name, for those that are not paused."""
        query = _BY_SANDBOX.format("ends", "ends") + "IS NOT NULL"
        return await self._transaction(lambda index: dict(index.execute(query)))

    async def sandbox_keys(self, account: str) -> dict[str, str]:
        query = _BY_SANDBOX.format("key", "account") + "= ?"
        return await self._transaction(lambda index: dict(index.execute(query, (account,))))

    async def add_sandbox(self, main: Workspace, who: Who, name: str, terms: Terms, image: int | None) -> list[int]:
        """Without an `image`, it gets an empty one at its first use."""

        def add(index: Connection) -> list[int]:
            _require_still(index, "workspaces", who, main.image)
            number = image or _take_numbers(index, 1)[0]
            _add_workspace(index, who, Workspace(number, self._draw_uid(index), time.time(), name, number), terms)
            return []

        return await self._transaction(add)

    async def set_terms(self, name: str, terms: Terms) -> None:
        await self._change(
            "UPDATE workspaces SET sandbox = ? WHERE sandbox IS NOT NULL AND name = ?", (_text(terms), name)
        )

    # Snapshots. Each `image` that is passed in was reserved.

    def snapshots_of(self, who: Who) -> list[Snapshot]:
        return [Snapshot(*row) for row in self._reader.execute(f"{_SNAPSHOTS} {_WHO} ORDER BY created", who)]

    def require_snapshot(self, who: Who, name: str) -> Snapshot:
        snapshots = {each.name: each for each in self.snapshots_of(who)}
        if name not in snapshots:
            raise _unknown("snapshot", name, snapshots, "create_snapshot")
        return snapshots[name]

    def require_still(self, who: Who, snapshot: Snapshot) -> None:
        _require_still(self._reader, "snapshots", who, snapshot.image)

    async def snapshot_images(self) -> list[tuple[Who, int]]:
        query = "SELECT tenant, user, image FROM snapshots"
        return await self._transaction(lambda index: [(Who(*row[:2]), row[2]) for row in index.execute(query)])

    async def add_snapshot(self, who: Who, name: str, source: Workspace, image: int) -> list[int]:
        def add(index: Connection) -> list[int]:
            _require_still(index, "workspaces", who, source.image)
            _add_snapshot(index, who, Snapshot(image, name, time.time(), source.name))
            return []

        return await self._transaction(add)

    async def add_fork(self, who: Who, name: str, source: Snapshot, image: int) -> list[int]:
        def add(index: Connection) -> list[int]:
            _require_still(index, "snapshots", who, source.image)
            _add_workspace(index, who, Workspace(image, self._draw_uid(index), time.time(), name, image))
            return []

        return await self._transaction(add)

    async def roll_back(self, who: Who, workspace: Workspace, image: int) -> list[int]:
        """The workspace gets `image`, and the one that it had becomes the snapshot before-restore."""

        def swap(index: Connection) -> list[int]:
            _require_still(index, "workspaces", who, workspace.image)
            replaced = _discard(index, "snapshots", f"{_WHO} AND name = ?", *who, BEFORE_RESTORE)
            _add_snapshot(index, who, Snapshot(workspace.image, BEFORE_RESTORE, time.time(), workspace.name))
            index.execute("UPDATE workspaces SET image = ? WHERE id = ?", (image, workspace.id))
            _put_in_force(index, image)
            return replaced

        return await self._transaction(swap)

    async def delete_snapshot(self, snapshot: Snapshot) -> list[int]:
        return await self._transaction(lambda index: _discard(index, "snapshots", "WHERE image = ?", snapshot.image))

    # Files that nothing owns.

    async def reserve(self, count: int) -> list[int]:
        """Numbers for new images. Each counts as discarded until it is in force, so a crash leaves no stray image."""

        def take(index: Connection) -> list[int]:
            index.executemany("INSERT INTO discarded VALUES (?)", zip(numbers := _take_numbers(index, count)))
            return numbers

        return await self._transaction(take)

    def discarded(self) -> list[int]:
        return _numbers(self._reader, "SELECT id FROM discarded")

    def discarded_output(self) -> list[int]:
        return _numbers(self._reader, "SELECT id FROM discarded_output")

    async def forget_discarded(self, images: list[int], workspaces: list[int]) -> None:
        def forget(index: Connection) -> None:
            index.executemany("DELETE FROM discarded WHERE id = ?", zip(images))
            index.executemany("DELETE FROM discarded_output WHERE id = ?", zip(workspaces))

        await self._transaction(forget)

    # Users.

    def is_disabled(self, who: Who) -> bool:
        return bool(self._reader.execute(f"SELECT 1 FROM disabled {_WHO}", who).fetchone())

    def require_enabled(self, who: Who) -> None:
        if self.is_disabled(who):
            raise JaildError("not_allowed", "This user is disabled. Ask the operator to run `jaild user enable`.")

    async def disabled(self) -> set[Who]:
        return await self._transaction(lambda index: set(map(Who._make, index.execute("SELECT * FROM disabled"))))

    async def disable(self, who: Who) -> None:
        await self._change("INSERT OR IGNORE INTO disabled VALUES (?, ?)", who)

    async def enable(self, who: Who) -> None:
        await self._change(f"DELETE FROM disabled {_WHO}", who)

    async def purge(self, who: Who, seen: bool) -> list[int]:
        """A user who was `seen` running eval_code may have nothing here."""
        if not (seen or self._reader.execute(f"SELECT 1 FROM tokens {_WHO}", who).fetchone() or self.is_disabled(who)):
            self.require(who)  # a mistyped name must not pass for a purge

        def forget(index: Connection) -> list[int]:
            index.execute(f"DELETE FROM tokens {_WHO}", who)
            return _discard_user(index, who)

        return await self._transaction(forget)

    async def users(self) -> list[Who]:
        query = "SELECT tenant, user FROM workspaces WHERE name = ?"
        return await self._transaction(lambda index: list(map(Who._make, index.execute(query, (MAIN,)))))

    async def adopt(self, who: Who, saved: list[SavedWorkspace], numbers: list[int], terms: dict[int, Terms]) -> None:
        """Under reserved numbers. A uid that this host has used, or may not, gives way to a new one."""

        def commit(index: Connection) -> None:
            if index.execute(f"SELECT 1 FROM workspaces {_WHO}", who).fetchone():
                raise JaildError("conflict", "This user has a workspace on this host already. Purge it first.")
            for number, each in zip(numbers, saved, strict=True):
                free = each.snapshot or (each.uid in self._uids and not self.has_used(each.uid, index))
                _add_saved(index, each if free else replace(each, uid=self._draw_uid(index)), number, terms)

        await self._transaction(commit)

    async def retire(self, who: Who, into: str | None) -> list[int]:
        """In another tenant, a sandbox is a plain workspace, which no key opens and no time-out deletes."""

        def commit(index: Connection) -> list[int]:
            if into is None:
                return _discard_user(index, who)
            index.execute(f"UPDATE workspaces SET tenant = ?, sandbox = NULL {_WHO}", (into, *who))
            index.execute(f"UPDATE snapshots SET tenant = ? {_WHO}", (into, *who))
            return []

        return await self._transaction(commit)

    # Tokens. Only their hashes are stored.

    def find_token(self, token: str) -> TokenInfo | None:
        query = f"{_TOKENS} WHERE sha256 = ? AND (expires IS NULL OR expires > ?)"
        row = self._reader.execute(query, (_digest(token), time.time())).fetchone()
        return TokenInfo(*row) if row else None

    def is_valid(self, token_id: str) -> bool:
        query = f"{_TOKENS} WHERE id = ? AND (expires IS NULL OR expires > ?)"
        return bool(self._reader.execute(query, (token_id, time.time())).fetchone())

    def tokens(self) -> list[TokenInfo]:
        return [TokenInfo(*row) for row in self._reader.execute(f"{_TOKENS} ORDER BY created")]

    async def add_token(self, token: str, info: TokenInfo) -> None:
        row = (info.id, _digest(token), info.tenant, info.user, info.created, info.expires)
        await self._change("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?)", row)

    async def delete_token(self, token_id: str) -> None:
        await self._change("DELETE FROM tokens WHERE id = ?", (token_id,))

    async def access(self) -> Access:
        return await self._transaction(_access)

    async def set_access(self, access: Access) -> set[Who]:
        """Returns the users whom this has disabled."""

        def commit(index: Connection) -> set[Who]:
            before = _access(index).disabled
            _add_access(index, access.tokens, access.disabled, alone=True)
            return set(access.disabled).difference(before)

        return await self._transaction(commit)

    # Backups.

    async def catalog(self) -> Catalog:
        def read(index: Connection) -> Catalog:
            workspaces = index.execute("SELECT tenant, user, uid, created, NULL, name FROM workspaces ORDER BY id")
            snapshots = index.execute("SELECT tenant, user, 0, created, NULL, workspace, name FROM snapshots")
            saved, access = [SavedWorkspace(*row) for row in (*workspaces, *snapshots)], _access(index)
            return Catalog(saved, list(access.disabled), access.tokens)

        return await self._transaction(read)

    async def restore(self, catalog: Catalog, numbers: list[int], terms: dict[int, Terms], alone: bool) -> list[int]:
        """Put the catalog in force, under reserved numbers. Unless `alone`, present tokens and disabled users stay."""

        def commit(index: Connection) -> list[int]:
            replaced = _discard_workspaces(index, "") + _discard(index, "snapshots", "")
            for number, saved in zip(numbers, catalog.workspaces, strict=True):
                _add_saved(index, saved, number, terms)
            _add_access(index, catalog.tokens, catalog.disabled, alone)
            return replaced

        return await self._transaction(commit)


def _take_numbers(index: Connection, count: int) -> list[int]:
    """From SQLite's own sequence, which the installer keeps if it puts an earlier index back."""
    (last,) = _numbers(index, "SELECT seq FROM sqlite_sequence WHERE name = 'workspaces'")
    index.execute("UPDATE sqlite_sequence SET seq = ? WHERE name = 'workspaces'", (last + count,))
    return list(range(last + 1, last + count + 1))


def _add_workspace(index: Connection, who: Who, new: Workspace, terms: Terms | None = None) -> Workspace:
    row = (new.id, *who, new.uid, new.created, new.name, new.image, _text(terms) if terms else None)
    index.execute("INSERT INTO workspaces VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
    if new.name == MAIN:  # a fork's uid comes free with it, or forking and deleting would use the range up
        index.execute("INSERT OR IGNORE INTO used_uids VALUES (?)", (new.uid,))
    _put_in_force(index, new.image)
    return new


def _add_saved(index: Connection, saved: SavedWorkspace, number: int, terms: dict[int, Terms]) -> None:
    who = Who(saved.tenant, saved.user)
    if saved.snapshot is None:
        _add_workspace(index, who, Workspace(number, saved.uid, saved.created, saved.name, number), terms.get(number))
    else:
        _add_snapshot(index, who, Snapshot(number, saved.snapshot, saved.created, saved.name))


def _access(index: Connection) -> Access:
    tokens = index.execute("SELECT id, sha256, tenant, user, created, expires FROM tokens").fetchall()
    return Access([SavedToken(*row) for row in tokens], list(map(Who._make, index.execute("SELECT * FROM disabled"))))


def _add_access(index: Connection, tokens: list[SavedToken], disabled: Iterable[tuple[str, str]], alone: bool) -> None:
    if alone:
        index.execute("DELETE FROM tokens")
        index.execute("DELETE FROM disabled")
    index.executemany("INSERT OR IGNORE INTO disabled VALUES (?, ?)", disabled)
    index.executemany("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?, ?, ?)", map(astuple, tokens))


def _sandbox(tenant: str, user: str, name: str, created: float, terms: str) -> Sandbox:
    return Sandbox(Who(tenant, user), name, created, json.decode(terms, type=Terms))


def _text(terms: Terms) -> str:
    return json.encode(terms).decode()


def _add_snapshot(index: Connection, who: Who, new: Snapshot) -> None:
    row = (new.image, *who, new.name, new.created, new.workspace)
    index.execute("INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?)", row)
    _put_in_force(index, new.image)


def _put_in_force(index: Connection, image: int) -> None:
    index.execute("DELETE FROM discarded WHERE id = ?", (image,))


def _require_still(index: Connection, table: str, who: Who, image: int) -> None:
    if not _numbers(index, f"SELECT image FROM {table} {_WHO} AND image = ?", *who, image):
        message = "This user was purged, restored or moved meanwhile, so this was not done. See get_session_info."
        raise JaildError("conflict", message)


def _discard_user(index: Connection, who: Who) -> list[int]:
    return _discard_workspaces(index, _WHO, *who) + _discard(index, "snapshots", _WHO, *who)


def _discard_workspaces(index: Connection, where: str, *values: str | int) -> list[int]:
    index.execute(f"INSERT INTO discarded_output SELECT id FROM workspaces {where}", values)
    return _discard(index, "workspaces", where, *values)


def _discard(index: Connection, table: str, where: str, *values: str | int) -> list[int]:
    images = _numbers(index, f"SELECT image FROM {table} {where}", *values)
    index.executemany("INSERT INTO discarded VALUES (?)", zip(images))
    index.execute(f"DELETE FROM {table} {where}", values)
    return images


def no_sandbox(name: str) -> JaildError:
    return JaildError(
        "not_found", f"The sandbox {quote(name, 40)} was not found. It may have timed out: create another."
    )


def _unknown(what: str, name: str, known: Iterable[str], maker: str) -> JaildError:
    missing, names = f"This user has no {what} {quote(name, 70)}", ", ".join(known)[:1000]
    choice = f". Use one of {names}, or make" if names else ", nor any other. Make"
    return JaildError("not_found", f"{missing}{choice} one by {maker}.")


def _numbers(index: Connection, query: str, *values: str | int) -> list[int]:
    return [number for (number,) in index.execute(query, values)]


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()  # 256 random bits need no slow hash

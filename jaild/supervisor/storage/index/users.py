"""All that a user has, or that everyone has, coming or going in one transaction."""

from secrets import token_hex
from sqlite3 import Connection

from msgspec.structs import replace

from jaild.errors import JaildError
from jaild.protocol.identity import MAIN, Who
from jaild.protocol.results import Catalog, SavedWorkspace
from jaild.protocol.sandboxes import Terms
from jaild.supervisor.storage.database import Database
from jaild.supervisor.storage.index import rows
from jaild.supervisor.storage.index.access import add_access, read_access
from jaild.supervisor.storage.index.rows import WHO, Snapshot, Workspace

_SHELVED = (
    "name = name || '.' || id, "
    "sandbox = json_set(sandbox, '$.key', ?, '$.account', '', '$.ends', NULL, '$.wake', json('false'))"
)


class Users:
    def __init__(self, database: Database, workspace_uids: range) -> None:
        self._reader, self._transaction, self._uids = database.reader, database.transaction, workspace_uids

    def is_known(self, who: Who) -> bool:
        tables = "workspaces", "tokens", "disabled"
        return any(self._reader.execute(f"SELECT 1 FROM {table} {WHO}", who).fetchone() for table in tables)

    async def purge(self, who: Who) -> list[int]:
        def forget(index: Connection) -> list[int]:
            index.execute(f"DELETE FROM tokens {WHO}", who)
            return _discard_user(index, who)

        return await self._transaction(forget)

    async def with_workspaces(self) -> list[Who]:
        query = "SELECT tenant, user FROM workspaces WHERE name = ?"
        return await self._transaction(lambda index: list(map(Who._make, index.execute(query, (MAIN,)))))

    async def adopt(self, who: Who, saved: list[SavedWorkspace], numbers: list[int], terms: dict[int, Terms]) -> None:
        """Under reserved numbers. A uid that this host has used, or may not, gives way to a new one."""

        def commit(index: Connection) -> None:
            if index.execute(f"SELECT 1 FROM workspaces {WHO}", who).fetchone():
                raise JaildError("conflict", "This user has a workspace on this host already. Purge it first.")
            for number, each in zip(numbers, saved, strict=True):
                free = each.snapshot or (each.uid in self._uids and not rows.has_used(index, each.uid))
                _add_saved(index, each if free else replace(each, uid=rows.draw_uid(index, self._uids)), number, terms)

        await self._transaction(commit)

    async def retire(self, who: Who, into: str | None) -> list[int]:
        """In another tenant, a sandbox is paused for good, under a new name and a key that nobody has."""

        def commit(index: Connection) -> list[int]:
            if into is None:
                return _discard_user(index, who)
            index.execute(f"UPDATE workspaces SET {_SHELVED} {WHO} AND sandbox IS NOT NULL", (token_hex(32), *who))
            index.execute(f"UPDATE workspaces SET tenant = ? {WHO}", (into, *who))
            index.execute(f"UPDATE snapshots SET tenant = ? {WHO}", (into, *who))
            return []

        return await self._transaction(commit)

    # Backups.

    async def catalog(self) -> Catalog:
        def read(index: Connection) -> Catalog:
            workspaces = index.execute("SELECT tenant, user, uid, created, NULL, name FROM workspaces ORDER BY id")
            snapshots = index.execute("SELECT tenant, user, 0, created, NULL, workspace, name FROM snapshots")
            saved, access = [SavedWorkspace(*row) for row in (*workspaces, *snapshots)], read_access(index)
            return Catalog(saved, list(access.disabled), access.tokens)

        return await self._transaction(read)

    async def restore(self, catalog: Catalog, numbers: list[int], terms: dict[int, Terms], alone: bool) -> list[int]:
        """Put the catalog in force, under reserved numbers. Unless `alone`, present tokens and disabled users stay."""

        def commit(index: Connection) -> list[int]:
            replaced = rows.discard_workspaces(index, "") + rows.discard(index, "snapshots", "")
            for number, saved in zip(numbers, catalog.workspaces, strict=True):
                _add_saved(index, saved, number, terms)
            add_access(index, catalog.tokens, catalog.disabled, alone)
            return replaced

        return await self._transaction(commit)


def _add_saved(index: Connection, saved: SavedWorkspace, number: int, terms: dict[int, Terms]) -> None:
    who = Who(saved.tenant, saved.user)
    if saved.snapshot is None:
        rows.add_workspace(
            index, who, Workspace(number, saved.uid, saved.created, saved.name, number), terms.get(number)
        )
    else:
        rows.add_snapshot(index, who, Snapshot(number, saved.snapshot, saved.created, saved.name))


def _discard_user(index: Connection, who: Who) -> list[int]:
    return rows.discard_workspaces(index, WHO, *who) + rows.discard(index, "snapshots", WHO, *who)

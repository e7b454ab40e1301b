"""The index itself: workspaces, sandboxes, snapshots, and the files that nothing owns."""

import time
from collections.abc import Iterable
from sqlite3 import Connection

from msgspec import json

from jaild.errors import JaildError, quote
from jaild.protocol.identity import BEFORE_RESTORE, MAIN, Place, Who, place_of
from jaild.protocol.sandboxes import Terms
from jaild.supervisor.storage.database import Database
from jaild.supervisor.storage.index import rows
from jaild.supervisor.storage.index.access import AccessList
from jaild.supervisor.storage.index.rows import WHO, Sandbox, Snapshot, Workspace
from jaild.supervisor.storage.index.users import Users
from jaild.supervisor.storage.schema import MIGRATIONS

_WORKSPACES = "SELECT id, uid, created, name, image, sandbox IS NOT NULL FROM workspaces"
_SANDBOXES = "SELECT tenant, user, name, created, sandbox FROM workspaces WHERE sandbox IS NOT NULL"
_BY_SANDBOX = (
    "SELECT name, json_extract(sandbox, '$.{}') FROM workspaces "
    "WHERE sandbox IS NOT NULL AND json_extract(sandbox, '$.{}') "
)
_SNAPSHOTS = "SELECT image, name, created, workspace FROM snapshots"


class Index:
    """A method that changes it and returns numbers has discarded those images. Pass them to `delete_discarded`."""

    def __init__(self, path: str, workspace_uids: range) -> None:
        database, self._uids = Database(path, MIGRATIONS), workspace_uids
        self._reader, self._transaction, self.close = database.reader, database.transaction, database.close
        self.access, self.users = AccessList(database), Users(database, workspace_uids)

    # Workspaces. None is the name of the main one, which a user has before any other.

    def find(self, who: Who, name: str | None = None) -> Workspace | None:
        row = self._reader.execute(f"{_WORKSPACES} {WHO} AND name = ?", (*who, place_of(who, name).name)).fetchone()
        return Workspace(*row) if row else None

    def workspaces_of(self, who: Who) -> list[Workspace]:
        return [Workspace(*row) for row in self._reader.execute(f"{_WORKSPACES} {WHO} ORDER BY id", who)]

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
            if row := index.execute(f"{_WORKSPACES} {WHO} AND name = ?", (*who, MAIN)).fetchone():
                return Workspace(*row)  # another of the user's first calls came before
            query = "SELECT count(*) FROM workspaces WHERE tenant = ? AND name = ?"
            if index.execute(query, (who.tenant, MAIN)).fetchone()[0] >= per_tenant:
                raise JaildError(
                    "not_allowed",
                    f"This tenant has reached its limit of {per_tenant} workspaces. Use an existing user_id, or ask "
                    "the operator to purge some or raise workspaces_per_tenant.",
                )
            (number,) = rows.take_numbers(index, 1)
            return rows.add_workspace(
                index, who, Workspace(number, rows.draw_uid(index, self._uids), time.time(), MAIN, number)
            )

        return self.find(who) or await self._transaction(add)

    async def delete_workspace(self, workspace: Workspace) -> list[int]:
        return await self._transaction(lambda index: rows.discard_workspaces(index, "WHERE id = ?", workspace.id))

    def has_used(self, uid: int) -> bool:
        return rows.has_used(self._reader, uid)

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
            number = image or rows.take_numbers(index, 1)[0]
            rows.add_workspace(
                index, who, Workspace(number, rows.draw_uid(index, self._uids), time.time(), name, number), terms
            )
            return []

        return await self._transaction(add)

    async def set_terms(self, name: str, terms: Terms) -> None:
        statement = "UPDATE workspaces SET sandbox = ? WHERE sandbox IS NOT NULL AND name = ?"
        await self._transaction(lambda index: index.execute(statement, (rows.text_of(terms), name)))

    # Snapshots. Each `image` that is passed in was reserved.

    def snapshots_of(self, who: Who) -> list[Snapshot]:
        return [Snapshot(*row) for row in self._reader.execute(f"{_SNAPSHOTS} {WHO} ORDER BY created", who)]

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
            rows.add_snapshot(index, who, Snapshot(image, name, time.time(), source.name))
            return []

        return await self._transaction(add)

    async def add_fork(self, who: Who, name: str, source: Snapshot, image: int) -> list[int]:
        def add(index: Connection) -> list[int]:
            _require_still(index, "snapshots", who, source.image)
            rows.add_workspace(index, who, Workspace(image, rows.draw_uid(index, self._uids), time.time(), name, image))
            return []

        return await self._transaction(add)

    async def roll_back(self, who: Who, workspace: Workspace, image: int) -> list[int]:
        """The workspace gets `image`, and the one that it had becomes the snapshot before-restore."""

        def swap(index: Connection) -> list[int]:
            _require_still(index, "workspaces", who, workspace.image)
            replaced = rows.discard(index, "snapshots", f"{WHO} AND name = ?", *who, BEFORE_RESTORE)
            rows.add_snapshot(index, who, Snapshot(workspace.image, BEFORE_RESTORE, time.time(), workspace.name))
            index.execute("UPDATE workspaces SET image = ? WHERE id = ?", (image, workspace.id))
            rows.put_in_force(index, image)
            return replaced

        return await self._transaction(swap)

    async def delete_snapshot(self, snapshot: Snapshot) -> list[int]:
        return await self._transaction(
            lambda index: rows.discard(index, "snapshots", "WHERE image = ?", snapshot.image)
        )

    # Files that nothing owns.

    async def reserve(self, count: int) -> list[int]:
        """Numbers for new images. Each counts as discarded until it is in force, so a crash leaves no stray image."""

        def take(index: Connection) -> list[int]:
            index.executemany("INSERT INTO discarded VALUES (?)", zip(numbers := rows.take_numbers(index, count)))
            return numbers

        return await self._transaction(take)

    def discarded(self) -> list[int]:
        return rows.numbers_of(self._reader, "SELECT id FROM discarded")

    def discarded_output(self) -> list[int]:
        return rows.numbers_of(self._reader, "SELECT id FROM discarded_output")

    async def forget_discarded(self, images: list[int], workspaces: list[int]) -> None:
        def forget(index: Connection) -> None:
            index.executemany("DELETE FROM discarded WHERE id = ?", zip(images))
            index.executemany("DELETE FROM discarded_output WHERE id = ?", zip(workspaces))

        await self._transaction(forget)


def _sandbox(tenant: str, user: str, name: str, created: float, terms: str) -> Sandbox:
    return Sandbox(Who(tenant, user), name, created, json.decode(terms, type=Terms))


def _require_still(index: Connection, table: str, who: Who, image: int) -> None:
    if not rows.numbers_of(index, f"SELECT image FROM {table} {WHO} AND image = ?", *who, image):
        message = "This user was purged, restored or moved meanwhile, so this was not done. See get_session_info."
        raise JaildError("conflict", message)


def no_sandbox(name: str) -> JaildError:
    return JaildError(
        "not_found", f"The sandbox {quote(name, 40)} was not found. It may have timed out: create another."
    )


def _unknown(what: str, name: str, known: Iterable[str], maker: str) -> JaildError:
    missing, names = f"This user has no {what} {quote(name, 70)}", ", ".join(known)[:1000]
    choice = f". Use one of {names}, or make" if names else ", nor any other. Make"
    return JaildError("not_found", f"{missing}{choice} one by {maker}.")

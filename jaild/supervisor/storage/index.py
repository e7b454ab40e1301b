"""The index of workspaces, disabled users and tokens. All of the service's SQL is here."""

import hashlib
import time
from dataclasses import dataclass
from sqlite3 import Connection

from msgspec.structs import astuple

from jaild.errors import JaildError, quote
from jaild.protocol.identity import Who
from jaild.protocol.results import Catalog, SavedToken, SavedWorkspace, TokenInfo
from jaild.supervisor.base import uids
from jaild.supervisor.storage.database import Database

# MIGRATIONS[n] takes format n to n + 1. Entries are only ever appended.
MIGRATIONS = (
    """
    CREATE TABLE workspaces (
        id INTEGER PRIMARY KEY AUTOINCREMENT,  -- names its files on the host, and is never used twice
        tenant TEXT NOT NULL,
        user TEXT NOT NULL,
        uid INTEGER NOT NULL UNIQUE,
        created REAL NOT NULL,
        UNIQUE (tenant, user)
    );
    CREATE TABLE used_uids (uid INTEGER PRIMARY KEY);  -- outlives the workspace, so that no uid has a second owner
    CREATE TABLE disabled (tenant TEXT NOT NULL, user TEXT NOT NULL, PRIMARY KEY (tenant, user));
    CREATE TABLE tokens (
        id TEXT PRIMARY KEY,
        sha256 BLOB NOT NULL UNIQUE,
        tenant TEXT NOT NULL,
        user TEXT,  -- NULL: any user
        created REAL NOT NULL,
        expires REAL
    );
    CREATE TABLE discarded (id INTEGER PRIMARY KEY);  -- no longer, or not yet, a workspace: its files are to go
    """,
)
FORMAT = len(MIGRATIONS)

_WHO = "WHERE tenant = ? AND user = ?"
_TOKENS = "SELECT id, tenant, user, created, expires FROM tokens"


@dataclass(frozen=True)
class Workspace:
    id: int
    uid: int
    created: float


class Index:
    def __init__(self, path: str, workspace_uids: range) -> None:
        database, self._uids = Database(path, MIGRATIONS), workspace_uids
        self._reader, self._transaction, self.close = database.reader, database.transaction, database.close

    async def _change(self, statement: str, values: tuple[object, ...]) -> None:
        await self._transaction(lambda index: index.execute(statement, values))

    # Workspaces.

    def find(self, who: Who) -> Workspace | None:
        row = self._reader.execute(f"SELECT id, uid, created FROM workspaces {_WHO}", who).fetchone()
        return Workspace(*row) if row else None

    def require(self, who: Who) -> Workspace:
        if workspace := self.find(who):
            return workspace
        missing = f"Tenant {quote(who.tenant)} has no workspace for {quote(who.user)}"
        raise JaildError("not_found", f"{missing}. `jaild workspace list` shows them.")

    async def find_or_add(self, who: Who, per_tenant: int) -> Workspace:
        def add(index: Connection) -> Workspace:
            (count,) = index.execute("SELECT count(*) FROM workspaces WHERE tenant = ?", (who.tenant,)).fetchone()
            if count >= per_tenant:
                raise JaildError(
                    "not_allowed",
                    f"This tenant has reached its limit of {per_tenant} workspaces. Use an existing user_id, or ask "
                    "the operator to purge some or raise workspaces_per_tenant.",
                )
            uid, now = uids.draw(self._uids, lambda uid: self.has_used(uid, index)), time.time()
            index.execute("INSERT INTO used_uids VALUES (?)", (uid,))
            row = index.execute("INSERT INTO workspaces VALUES (NULL, ?, ?, ?, ?)", (*who, uid, now))
            assert row.lastrowid
            return Workspace(row.lastrowid, uid, now)

        return self.find(who) or await self._transaction(add)

    def has_used(self, uid: int, index: Connection | None = None) -> bool:
        return bool((index or self._reader).execute("SELECT 1 FROM used_uids WHERE uid = ?", (uid,)).fetchone())

    async def workspaces(self) -> dict[Who, Workspace]:
        query = "SELECT tenant, user, id, uid, created FROM workspaces"
        return await self._transaction(
            lambda index: {Who(*row[:2]): Workspace(*row[2:]) for row in index.execute(query)}
        )

    def count_by_tenant(self) -> dict[str, int]:
        return dict(self._reader.execute("SELECT tenant, count(*) FROM workspaces GROUP BY tenant"))

    def discarded(self) -> list[int]:
        return _numbers(self._reader, "SELECT id FROM discarded")

    async def forget_discarded(self, numbers: list[int]) -> None:
        await self._transaction(lambda index: index.executemany("DELETE FROM discarded WHERE id = ?", zip(numbers)))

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
        """Returns the ids that it discarded. A user who was `seen` running eval_code may have nothing here."""
        if not (seen or self._reader.execute(f"SELECT 1 FROM tokens {_WHO}", who).fetchone() or self.is_disabled(who)):
            self.require(who)  # a mistyped name must not pass for a purge

        def forget(index: Connection) -> list[int]:
            index.execute(f"DELETE FROM tokens {_WHO}", who)
            return _discard(index, _WHO, *who)

        return await self._transaction(forget)

    # Tokens. Only their hashes are stored.

    def find_token(self, token: str) -> TokenInfo | None:
        query = f"{_TOKENS} WHERE sha256 = ? AND (expires IS NULL OR expires > ?)"
        row = self._reader.execute(query, (_digest(token), time.time())).fetchone()
        return TokenInfo(*row) if row else None

    def tokens(self) -> list[TokenInfo]:
        return [TokenInfo(*row) for row in self._reader.execute(f"{_TOKENS} ORDER BY created")]

    async def add_token(self, token: str, info: TokenInfo) -> None:
        row = (info.id, _digest(token), info.tenant, info.user, info.created, info.expires)
        await self._change("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?)", row)

    async def delete_token(self, token_id: str) -> None:
        await self._change("DELETE FROM tokens WHERE id = ?", (token_id,))

    # Backups.

    async def catalog(self) -> Catalog:
        def read(index: Connection) -> Catalog:
            workspaces = index.execute("SELECT tenant, user, uid, created FROM workspaces ORDER BY id").fetchall()
            disabled = index.execute("SELECT tenant, user FROM disabled").fetchall()
            tokens = index.execute("SELECT id, sha256, tenant, user, created, expires FROM tokens").fetchall()
            return Catalog([SavedWorkspace(*row) for row in workspaces], disabled, [SavedToken(*row) for row in tokens])

        return await self._transaction(read)

    async def reserve(self, count: int) -> list[int]:
        """Ids that nothing else will get. They count as discarded until `restore`, so a crash leaves no stray image."""

        def take(index: Connection) -> list[int]:
            placeholder = index.execute("INSERT INTO workspaces VALUES (NULL, '', '', 0, 0)").lastrowid
            assert placeholder
            index.execute("DELETE FROM workspaces WHERE id = ?", (placeholder,))
            index.execute("UPDATE sqlite_sequence SET seq = seq + ? WHERE name = 'workspaces'", (count,))
            numbers = list(range(placeholder, placeholder + count))
            index.executemany("INSERT INTO discarded VALUES (?)", zip(numbers))
            return numbers

        return await self._transaction(take)

    async def restore(self, catalog: Catalog, numbers: list[int], replace: bool) -> list[int]:
        """Put the catalog in force, under reserved ids. Returns the ids that it discarded."""

        def commit(index: Connection) -> list[int]:
            replaced = _discard(index, "")
            if replace:
                index.execute("DELETE FROM tokens")
                index.execute("DELETE FROM disabled")
            for number, saved in zip(numbers, catalog.workspaces, strict=True):
                row = (number, saved.tenant, saved.user, saved.uid, saved.created)
                index.execute("INSERT INTO workspaces VALUES (?, ?, ?, ?, ?)", row)
                index.execute("INSERT OR IGNORE INTO used_uids VALUES (?)", (saved.uid,))
                index.execute("DELETE FROM discarded WHERE id = ?", (number,))
            index.executemany("INSERT OR IGNORE INTO disabled VALUES (?, ?)", catalog.disabled)
            index.executemany("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?, ?, ?)", map(astuple, catalog.tokens))
            return replaced

        return await self._transaction(commit)


def _discard(index: Connection, where: str, *values: str) -> list[int]:
    numbers = _numbers(index, f"SELECT id FROM workspaces {where}", *values)
    index.executemany("INSERT INTO discarded VALUES (?)", zip(numbers))
    index.execute(f"DELETE FROM workspaces {where}", values)
    return numbers


def _numbers(index: Connection, query: str, *values: str) -> list[int]:
    return [number for (number,) in index.execute(query, values)]


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()  # 256 random bits need no slow hash

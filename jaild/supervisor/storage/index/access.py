"""Who may call: the tokens, and the users who are disabled."""

import hashlib
import time
from collections.abc import Iterable
from sqlite3 import Connection

from msgspec.structs import astuple

from jaild.errors import JaildError
from jaild.protocol.cluster import Access
from jaild.protocol.identity import Who
from jaild.protocol.results import SavedToken, TokenInfo
from jaild.supervisor.storage.database import Database
from jaild.supervisor.storage.index.rows import WHO

_TOKENS = "SELECT id, tenant, user, created, expires FROM tokens"


class AccessList:
    def __init__(self, database: Database) -> None:
        self._reader, self._transaction = database.reader, database.transaction

    async def _change(self, statement: str, values: tuple[object, ...]) -> None:
        await self._transaction(lambda index: index.execute(statement, values))

    # Disabled users.

    def is_disabled(self, who: Who) -> bool:
        return bool(self._reader.execute(f"SELECT 1 FROM disabled {WHO}", who).fetchone())

    def require_enabled(self, who: Who) -> None:
        if self.is_disabled(who):
            raise JaildError("not_allowed", "This user is disabled. Ask the operator to run `jaild user enable`.")

    async def disabled(self) -> set[Who]:
        return await self._transaction(lambda index: set(map(Who._make, index.execute("SELECT * FROM disabled"))))

    async def disable(self, who: Who) -> None:
        await self._change("INSERT OR IGNORE INTO disabled VALUES (?, ?)", who)

    async def enable(self, who: Who) -> None:
        await self._change(f"DELETE FROM disabled {WHO}", who)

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

    # Both at once.

    async def saved(self) -> Access:
        return await self._transaction(read_access)

    async def replace_all(self, access: Access) -> set[Who]:
        """Returns the users whom this has disabled."""

        def commit(index: Connection) -> set[Who]:
            before = read_access(index).disabled
            add_access(index, access.tokens, access.disabled, alone=True)
            return set(access.disabled).difference(before)

        return await self._transaction(commit)


def read_access(index: Connection) -> Access:
    tokens = index.execute("SELECT id, sha256, tenant, user, created, expires FROM tokens").fetchall()
    return Access([SavedToken(*row) for row in tokens], list(map(Who._make, index.execute("SELECT * FROM disabled"))))


def add_access(index: Connection, tokens: list[SavedToken], disabled: Iterable[tuple[str, str]], alone: bool) -> None:
    if alone:
        index.execute("DELETE FROM tokens")
        index.execute("DELETE FROM disabled")
    index.executemany("INSERT OR IGNORE INTO disabled VALUES (?, ?)", disabled)
    index.executemany("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?, ?, ?)", map(astuple, tokens))


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()  # 256 random bits need no slow hash

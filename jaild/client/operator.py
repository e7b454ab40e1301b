"""What an operator does to a tenant or the whole service: jails, tokens, reports, workspaces, users and backups."""

import io
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from math import inf
from typing import Any, Self

import msgspec

from jaild.client.connection import Sink
from jaild.client.metrics import exposition
from jaild.client.requester import NOTHING, Requester
from jaild.errors import JaildError
from jaild.protocol import operations as op
from jaild.protocol.cluster import GetLinkKey
from jaild.protocol.framing import MAX_FRAME
from jaild.protocol.results import Catalog, JailInfo, PackedImage, Reading, SavedWorkspace, TokenInfo, WorkspaceInfo

Writer = Callable[[bytes], Awaitable[object]]


class _Enough(Exception):
    """Hangs up on a stream."""


class OperatorMethods(Requester):
    async def link_key(self) -> bytes | None:
        """For a front end: a key that it shares with those under the same account on a cluster's other hosts."""
        key: Any = bytes | None
        found: bytes | None = await self._request(GetLinkKey(), key)
        return found

    async def jails(self) -> list[JailInfo]:
        return await self._request(op.ListJails(), list[JailInfo])

    async def kill(self, jail_id: str) -> None:
        await self._request(op.Kill(jail_id), NOTHING)

    async def reload(self) -> None:
        """Needs root, as do the token methods."""
        await self._request(op.Reload(), NOTHING)

    async def create_token(self, user: str | None, *, lifetime: float | None = None) -> str:
        """A token for one user, or with None for any user of the tenant."""
        return await self._request(op.CreateToken(user, lifetime), str)

    async def tokens(self) -> list[TokenInfo]:
        return await self._request(op.ListTokens(), list[TokenInfo])

    async def revoke_token(self, token_id: str) -> None:
        await self._request(op.RevokeToken(token_id), NOTHING)

    async def audit(
        self,
        *,
        user: str | None = None,
        event: str | None = None,
        since: float | None = None,
        until: float | None = None,
        limit: int | None = 1000,
    ) -> list[dict[str, Any]]:
        """The last `limit` entries that match, oldest first. Times are seconds since the epoch."""
        if limit is not None and limit < 1:
            raise JaildError("invalid_argument", "limit must be at least 1. Pass None for every entry.")
        entries: list[dict[str, Any]] = []
        earliest, latest = -inf if since is None else since, inf if until is None else until

        async def search(_: int, lines: bytes) -> None:
            for entry in map(msgspec.json.decode, lines.splitlines()):
                if event in (None, entry.get("event")) and earliest <= entry.get("time", 0) <= latest:
                    entries.append(entry)
                    if len(entries) == limit:
                        raise _Enough

        with suppress(_Enough):
            await self._request(op.StreamAudit(user), NOTHING, None, search)
        return entries[::-1]

    async def metrics(self) -> str:
        """Prometheus text for the caller's tenant; for root, the whole service. A token for one user is refused."""
        return exposition(await self._request(op.TakeReadings(), list[Reading]))

    async def workspaces(self) -> list[WorkspaceInfo]:
        return await self._request(op.ListWorkspaces(), list[WorkspaceInfo])

    async def export_workspace(
        self, write: Writer, *, user: str | None = None, workspace: str | None = None
    ) -> list[str]:
        """Hand `write` a tar archive of the workspace as it was at one instant. Returns notes on what it left out."""
        return await self._request(op.ExportWorkspace(user=user, workspace=workspace), list[str], None, _into(write))

    async def import_workspace(
        self,
        archive: AsyncIterable[bytes],
        *,
        user: str | None = None,
        workspace: str | None = None,
        replace: bool = False,
    ) -> list[str]:
        """Make a tar archive the whole workspace, or change nothing. Returns notes on what it left out.

        The archive comes in pieces of at most 16 MiB.
        """
        return await self._request(
            op.ImportWorkspace(user=user, workspace=workspace, replace=replace), list[str], archive
        )

    async def resize_workspace(self, user: str, size: int, *, workspace: str | None = None) -> WorkspaceInfo:
        """Needs root, as do the methods below. Ends the workspace's session."""
        return await self._request(op.ResizeWorkspace(user=user, workspace=workspace, size=int(size)), WorkspaceInfo)

    async def disable_user(self, user: str) -> None:
        await self._request(op.DisableUser(user=user), NOTHING)

    async def enable_user(self, user: str) -> None:
        await self._request(op.EnableUser(user=user), NOTHING)

    async def purge_user(self, user: str) -> None:
        await self._request(op.PurgeUser(user=user), NOTHING)

    async def back_up_index(self) -> Catalog:
        return await self._request(op.BackUpIndex(), Catalog)

    async def back_up_image(self, saved: SavedWorkspace, write: Writer) -> None:
        """Hand `write` the image of one entry in the catalog, and set the entry's `image` if it has one."""
        snapshot = None if saved.snapshot is None else (saved.snapshot, saved.created)
        operation, owner = (
            op.BackUpImage(user=saved.user, uid=saved.uid, snapshot=snapshot),
            self.with_tenant(saved.tenant),
        )
        result: Any = PackedImage | None
        saved.image = await owner._request(operation, result, None, _into(write))

    async def restore(self, catalog: Catalog, images: AsyncIterable[bytes], *, replace: bool = False) -> None:
        """`images` is what `back_up_image` wrote, joined in the catalog's order. It restores all or nothing."""
        operation = op.Restore(catalog, replace)
        if len(msgspec.msgpack.encode(catalog)) > MAX_FRAME // 2:
            listing = msgspec.msgpack.encode(catalog.workspaces)
            operation = op.Restore(msgspec.structs.replace(catalog, workspaces=[]), replace, len(listing))
            images = _Joined(listing, images)
        await self._request(operation, NOTHING, images)


class _Joined:
    """No generator, which would have to be closed while a SyncClient's thread may still be in it."""

    def __init__(self, first: bytes, rest: AsyncIterable[bytes]) -> None:
        self._first, self._rest = io.BytesIO(first), aiter(rest)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        return self._first.read(1 << 20) or await anext(self._rest)


def _into(write: Writer) -> Sink:
    async def sink(_: int, data: bytes) -> None:
        await write(data)

    return sink

"""Long-lived jails, on which the E2B API is built. `delete_workspace` and `create_snapshot` take a sandbox's name."""

import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from jaild.client.ports import connected
from jaild.client.requester import NOTHING, Requester, decode
from jaild.protocol import sandboxes as op
from jaild.protocol.sandboxes import Purpose, SandboxInfo


class SandboxMethods(Requester):
    async def create_sandbox(
        self,
        seconds: float,
        *,
        user: str | None = None,
        pause_at_end: bool = False,
        wake: bool = False,
        image: str | None = None,
        snapshot: str | None = None,
        copy_of: str | None = None,
        allow: Sequence[str] | None = None,
        note: bytes = b"",
    ) -> SandboxInfo:
        """It is deleted, or paused, after `seconds`. `allow` can only narrow the policy's hosts."""
        request = op.CreateSandbox(
            user=user,
            seconds=seconds,
            pause_at_end=pause_at_end,
            wake=wake,
            image=image,
            snapshot=snapshot,
            copy_of=copy_of,
            allow=None if allow is None else tuple(allow),
            note=note,
        )
        return await self._request(request, SandboxInfo)

    async def sandboxes(self, *, user: str | None = None) -> list[SandboxInfo]:
        return await self._request(op.ListSandboxes(user=user), list[SandboxInfo])

    async def sandbox(self, name: str, *, user: str | None = None) -> SandboxInfo:
        """With what it uses now."""
        return (await self._request(op.ListSandboxes(user=user, name=name), list[SandboxInfo]))[0]

    async def resume_sandbox(
        self, name: str, seconds: float, *, user: str | None = None, shorten: bool = False
    ) -> SandboxInfo:
        """Paused or not, it then runs for `seconds` more; without `shorten`, for at least that."""
        return await self._request(
            op.ResumeSandbox(user=user, name=name, seconds=seconds, shorten=shorten), SandboxInfo
        )

    async def pause_sandbox(self, name: str, *, user: str | None = None, keep_processes: bool = True) -> bool:
        """False if it was paused already."""
        return await self._request(op.PauseSandbox(user=user, name=name, keep_processes=keep_processes), bool)

    async def narrow_sandbox(self, name: str, allow: Sequence[str] | None, *, user: str | None = None) -> None:
        hosts = None if allow is None else tuple(allow)
        await self._request(op.NarrowSandbox(user=user, name=name, allow=hosts), NOTHING)

    async def sandbox_keys(self) -> dict[str, str]:
        """By name, for the sandboxes that were made or last resumed through this account. This needs no token."""
        return await self._request(op.ListSandboxKeys(), dict[str, str])

    async def find_sandbox(self, name: str, key: str) -> SandboxInfo:
        """The key is all the authority that this and `connect_sandbox` need."""
        return await self._request(op.FindSandbox(name=name, key=key), SandboxInfo)

    @asynccontextmanager
    async def connect_sandbox(
        self, name: str, key: str, port: int | None = None, *, purpose: Purpose = "port", sha256: str | None = None
    ) -> AsyncIterator[tuple[SandboxInfo, socket.socket]]:
        """A blocking TCP socket, connected to `port` or else to the agent. It is closed when the block ends."""
        request, info = await self._begin(
            op.ConnectSandbox(name=name, key=key, port=port, purpose=purpose, sha256=sha256)
        )
        with connected(request) as connection:
            yield decode(info, SandboxInfo), connection

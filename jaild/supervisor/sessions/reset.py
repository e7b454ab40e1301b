"""Discards what a workspace has changed in its system. Root only disowns the layer, and a jail deletes its files."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

import trio

from jaild.policy.model import Limits
from jaild.protocol.orders import Source, Start
from jaild.supervisor.base.steps import step
from jaild.supervisor.base.tasks import in_thread
from jaild.supervisor.jails.jail import Jail, Kind, Unheard
from jaild.supervisor.sessions.systems import Systems
from jaild.supervisor.storage import layer
from jaild.supervisor.storage.volume import Volume

_WIPE = Start(
    source=Source(b"", "unused", (), verbatim=True),
    compile=(),
    run=("/bin/sh", "-c", "chmod -Rf u+rwx . ; find . -mindepth 1 -delete 2>/dev/null"),
    env={"PATH": "/usr/bin:/bin"},
    path_on_fd3=False,
)


class Reset:
    """One session's."""

    def __init__(
        self,
        systems: Systems,
        turn: trio.Lock,
        volume: Callable[[], Awaitable[Volume]],
        jail_in: Callable[[str], AbstractAsyncContextManager[Jail]],
        limits: Callable[[], Limits],
    ) -> None:
        """`turn` is held by whoever calls `systems`."""
        self._systems, self._turn, self._volume, self._jail_in, self._limits = systems, turn, volume, jail_in, limits

    async def begin(self) -> bool:
        """Returns whether there is a layer. Any session that begins after this wipes it, before it runs anything."""
        async with self._turn:
            if found := await in_thread(layer.exists, volume := await self._volume()):
                await in_thread(layer.disown, volume)
        return found

    async def finish(self) -> None:
        async with self._turn:
            with step("system"):
                await self._systems.tidy_layer(await self._volume(), self.wipe)

    async def wipe(self, folder: str) -> None:
        async with self._jail_in(folder) as jail:
            jail.assign(Kind.TRANSFER, "reset")
            jail.begin(_WIPE)
            await jail.attend(Unheard(), self._limits().job_timeout)

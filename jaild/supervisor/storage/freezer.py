"""Holds a mounted workspace still while its image is copied. Its writers wait, and then go on.

The kernel keeps a filesystem frozen after whoever froze it has died, and its writers cannot even be killed. So a
guard process does the freezing, and thaws as soon as the supervisor dies or falls silent; the supervisor thaws if
the guard dies; and if both die at once, the next supervisor finds the marker and thaws.
"""

import os
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, asynccontextmanager, suppress
from pathlib import Path

import trio

from jaild.linux import loop
from jaild.linux import syscalls as linux
from jaild.linux.files import directory
from jaild.supervisor.base.helper import LOST, Helper
from jaild.supervisor.base.tasks import in_thread
from jaild.supervisor.storage import guard
from jaild.supervisor.storage.volume import Volume

MARKER = ".frozen"  # beside the image; holds the name of its loop device
_PROMPT_SECONDS = 1

Pause = Callable[[], AbstractContextManager[None]]  # holds the workspace's jails still for a block


class Freezer:
    """For one workspace at a time."""

    def __init__(self, lasting: bool) -> None:
        """A `lasting` guard waits for the next freeze, since starting one takes longer than a reflink."""
        self._guard, self._lasting = Helper(guard.__name__), lasting

    async def prepare(self) -> None:
        if self._lasting:
            await self._guard.connect()

    @asynccontextmanager
    async def frozen(self, volume: Volume, pause: Pause) -> AsyncIterator[Callable[[], object]]:
        """The working thread calls what this yields at each step. Raises OSError unless the freeze lasts throughout."""
        async with AsyncExitStack() as stack:
            marker = Path(volume.image + MARKER)
            stack.callback(marker.unlink, missing_ok=True)
            await in_thread(marker.write_text, volume.device)
            root = stack.enter_context(directory(volume.mount_point))
            stack.push_async_callback(in_thread, linux.thaw, root)
            (dismissal := await stack.enter_async_context(AsyncExitStack())).push_async_callback(self.aclose)
            channel, beaten = await self._guard.connect(), time.monotonic()

            def heartbeat() -> None:
                nonlocal beaten
                if time.monotonic() - beaten > 1:  # each takes a turn of the event loop, while the writers wait
                    trio.from_thread.run(channel.send, guard.Word.HOLD)
                    beaten = time.monotonic()

            try:
                await channel.send(guard.Word.FREEZE, [root])
                with trio.move_on_after(_PROMPT_SECONDS) as prompt:
                    await channel.receive(guard.WORD)
                # A freeze waits for each write that has begun, and other users' copies wait for this one. A guest can
                # keep a write waiting, on a lease or for the CPU; a pause interrupts the one and frees the other.
                if prompt.cancelled_caught:
                    with pause():
                        await channel.receive(guard.WORD)
                yield heartbeat
                await channel.send(guard.Word.THAW)
                await channel.receive(guard.WORD)
            except EOFError:
                raise OSError("the workspace did not stay frozen until the copy was whole") from None
            if self._lasting:
                dismissal.pop_all()

    async def aclose(self) -> None:
        """The guard thaws and exits before it is killed, so the supervisor is never the only one who could thaw."""
        if channel := self._guard.channel():
            with trio.move_on_after(guard.SILENCE_SECONDS, shield=True), suppress(*LOST):
                channel.socket.shutdown(socket.SHUT_WR)
                while True:
                    await channel.receive(guard.WORD)
        await self._guard.aclose()


def thaw_abandoned(image: str, mount_point: str) -> None:
    """A frozen filesystem outlives its last mount. Mounting its device again reaches that same filesystem."""
    device = Path(image + MARKER).read_text()
    with ExitStack() as stack:
        try:
            stack.callback(os.close, fd := os.open(device, os.O_RDONLY))  # while it is open, the answer stays true
            attached = loop.holds(fd, image)
        except OSError:
            attached = False
        if attached:
            os.mkdir(mount_point)
            stack.callback(os.rmdir, mount_point)
            linux.mount(device, mount_point, "ext4", linux.MS_NOSUID | linux.MS_NODEV)
            stack.callback(linux.umount2, mount_point, linux.MNT_DETACH)
            linux.thaw(stack.enter_context(directory(mount_point)))
    os.unlink(image + MARKER)

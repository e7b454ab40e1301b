"""One blank image, made ahead, because formatting is the slowest step of a new user's first call.

It has no name until a workspace takes it, so a crash leaves nothing.
"""

import os
from contextlib import suppress

import trio

from jaild.linux.files import directory
from jaild.supervisor.base.tasks import Signal, in_thread
from jaild.supervisor.storage import ext4

_AFTER_THE_CALL = 0.05


class Spare:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._ready: tuple[int, int] | None = None  # its size, and the open file
        self._wanted = 0
        self._asked = Signal()

    async def create(self, path: str, size: int) -> None:
        """As `ext4.create`. The next spare has this size."""
        ready, self._ready, self._wanted = self._ready, None, size
        try:
            if ready and ready[0] == size:
                await in_thread(self._name, ready[1], path)
            else:
                await in_thread(ext4.create, path, size)
        finally:
            if ready:
                os.close(ready[1])
        self._asked.fire()

    async def keep(self) -> None:
        while True:
            await self._asked.wait()
            await trio.sleep(_AFTER_THE_CALL)
            if not self._ready:
                with suppress(OSError):  # the next workspace makes its own, and says what is wrong
                    self._ready = await in_thread(self._make, self._wanted)

    def _make(self, size: int) -> tuple[int, int]:
        with open(os.open(self._folder, os.O_TMPFILE | os.O_RDWR, 0o600), "rb", buffering=0) as file:
            ext4.make_filesystem(file.fileno(), size)
            return size, os.dup(file.fileno())

    def _name(self, fd: int, path: str) -> None:
        with directory(self._folder) as folder:
            os.link(f"/proc/self/fd/{fd}", os.path.basename(path), dst_dir_fd=folder, follow_symlinks=True)
            os.fsync(fd)
            os.fsync(folder)

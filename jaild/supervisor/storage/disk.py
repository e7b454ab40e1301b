"""The room on the host's disk. If it filled under a sparse image, unsynced writes would silently be lost."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Protocol

import trio

from jaild.errors import JaildError
from jaild.policy.config import Host
from jaild.policy.sizes import Size

_RETRY_SECONDS = 0.1


class Draft(Protocol):
    def unallocated(self) -> int:
        """What it was promised and has not yet taken."""


class Disk:
    def __init__(self, path: str, host: Host, unwritten: Callable[[], int]) -> None:
        """`unwritten` tells how much jails have written that is still only in memory."""
        self._path, self._host, self._unwritten = path, host, unwritten
        self._drafts: set[Draft] = set()

    def spare(self) -> int:
        """Free space, less the reserve and all that is owed."""
        owed = self.owed()  # first, so that what is written meanwhile counts twice, and not never
        return self.free() - owed

    def free(self) -> int:
        """Less the reserve alone."""
        disk = os.statvfs(self._path)
        return disk.f_bavail * disk.f_frsize - self._host.disk_reserve

    def owed(self) -> int:
        """Some of this may come free again by itself."""
        return self._unwritten() + sum(draft.unallocated() for draft in self._drafts)

    @asynccontextmanager
    async def promised(self, draft: Draft, leaving: int) -> AsyncIterator[None]:
        deadline = trio.current_time() + self._host.queue_timeout
        while (missing := draft.unallocated() + leaving - self.spare()) > 0:
            if missing > self.owed() or trio.current_time() > deadline:
                raise no_room(f"{Size(draft.unallocated() + leaving)} beyond its reserve")
            await trio.sleep(_RETRY_SECONDS)
        self._drafts.add(draft)
        try:
            yield
        finally:
            self._drafts.remove(draft)

    def full(self) -> JaildError:
        promised = Size(sum(draft.unallocated() for draft in self._drafts))
        besides = f", after {promised} set aside for imports and copies" if promised else ""
        return JaildError(
            "host_disk_full",
            f"The host's disk is nearly down to its {self._host.disk_reserve} reserve (disk_reserve){besides}, so "
            "nothing was run or written. Reading files and eval_code still work. Ask the operator to free disk space.",
        )


def no_room(needed: str) -> JaildError:
    message = f"The host's disk needs {needed} for a working copy, so nothing was changed. Free disk space, and retry."
    return JaildError("host_disk_full", message)

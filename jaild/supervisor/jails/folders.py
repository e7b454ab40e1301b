"""A policy's [mounts] in one jail.

Each folder is seen through a read-only overlay, whose inodes are its own: no socket, FIFO or lock is shared with the
host, or with another jail. An overlay remembers each name that it found or missed, so it is told to forget them.
"""

import errno
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import lru_cache
from typing import TypeVar

import trio

from jaild.errors import JaildError, quote
from jaild.linux import overlay
from jaild.policy.mounts import check_apart, check_sources

T = TypeVar("T")
_REFRESH_SECONDS = 1
_THREADS = trio.CapacityLimiter(8)  # their own, since a folder may be on a file server that has stopped answering


class Folders:
    def __init__(self, mounts: dict[str, str], state_dir: str) -> None:
        self.mounts, self._state_dir = mounts, state_dir
        self._empty = f"{state_dir}/mounts/empty"  # an overlay needs two layers
        self._handles: list[int] = []
        self._shown: dict[str, tuple[int, ...]] = {}
        self._turn = trio.Lock()

    async def open(self, trees: dict[str, int]) -> None:
        """Adds a detached mount to `trees` for each target."""
        await self._in_thread(lambda: self._open(trees))

    async def refresh(self) -> bool:
        """Show the host's files as they are now. False if a folder itself was replaced, which takes a new jail."""
        return await self._in_thread(self._refresh)

    async def keep_fresh(self, wanted: Callable[[], bool], gone: trio.Event) -> None:
        """For programs that run on. Closes the overlays once the jail has gone."""
        try:
            while not gone.is_set():
                if wanted():
                    await self.refresh()
                with trio.move_on_after(_REFRESH_SECONDS):
                    await gone.wait()
        finally:
            await self._in_thread(self._close)  # the last close unmounts, which is slow

    async def _in_thread(self, function: Callable[[], T]) -> T:
        with trio.CancelScope(shield=True):
            async with self._turn:
                return await trio.to_thread.run_sync(function, limiter=_THREADS)
        raise AssertionError("nothing cancels this scope")

    def _open(self, trees: dict[str, int]) -> None:
        os.makedirs(self._empty, exist_ok=True)
        for target, source in self.mounts.items():
            try:
                with ExitStack() as stack:
                    stack.callback(os.close, top := os.open(source, os.O_PATH | os.O_DIRECTORY))
                    stack.callback(os.close, bottom := os.open(self._empty, os.O_PATH | os.O_DIRECTORY))
                    _require_shareable(os.readlink(f"/proc/self/fd/{top}"), self._state_dir)
                    self._shown[source] = _identity(top)
                    self._handles.append(overlay.create([top, bottom]))
                trees[target] = overlay.mount(self._handles[-1])
            except OSError as error:
                raise JaildError(
                    "sandbox_error",
                    f"Nothing ran, because the host's folder for {quote(target)} could not be mounted "
                    f"({error.strerror}). Ask the operator to restore it, or to take it out of the policy's [mounts].",
                ) from None

    def _refresh(self) -> bool:
        with suppress(OSError):
            for handle in self._handles:
                overlay.forget_names(handle)
            return all(_identity(source) == identity for source, identity in self._shown.items())
        return False

    def _close(self) -> None:
        while self._handles:
            os.close(self._handles.pop())


@lru_cache
def _require_shareable(folder: str, state_dir: str) -> None:
    """A link on the source's path may lead elsewhere than when the policy was checked."""
    try:
        check_sources({"": folder})
        check_apart({"": folder}, {state_dir: ""})
    except ValueError:
        raise PermissionError(errno.EACCES, "its path now leads to a folder that no jail may see") from None


def _identity(folder: int | str) -> tuple[int, ...]:
    info = os.stat(folder)
    return info.st_dev, info.st_ino, info.st_mode

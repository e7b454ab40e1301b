"""The supervisor's end of a session's file worker."""

from collections.abc import Awaitable, Callable

import msgspec
import trio

from jaild.errors import JaildError
from jaild.protocol.files import Answer, ListChanges, Reading, Writing
from jaild.protocol.framing import ProtocolError
from jaild.supervisor.jails.builder import Jails
from jaild.supervisor.jails.jail import Jail, Kind

_ANSWER = msgspec.msgpack.Decoder(Answer)
_PATIENCE_SECONDS = 120


class FileWorker:
    def __init__(
        self,
        jails: Jails,
        build: Callable[[], Awaitable[Jail]],
        require_running: Callable[[], None],
        mounts: Callable[[], dict[str, str]],
    ) -> None:
        self._jails, self._build, self._require_running, self._mounts = jails, build, require_running, mounts
        self._jail: Jail | None = None
        self._lock = trio.StrictFIFOLock()

    async def start(self) -> None:
        """It tracks changes from the moment that it exists, so a call needs it first."""
        if not self.alive():
            async with self._lock:
                await self._running()

    async def ask(self, request: Reading | Writing | ListChanges) -> bytes:
        try:
            self._lock.acquire_nowait()  # spares every call a turn of the event loop
        except trio.WouldBlock:
            await self._lock.acquire()
        try:
            return await self._exchange(request)
        finally:
            self._lock.release()

    async def _exchange(self, request: Reading | Writing | ListChanges) -> bytes:
        if not isinstance(request, ListChanges):  # a call that was cancelled still reports its changes
            if not await self._has_current_folders():
                self.stop()
            self._require_running()
        jail = await self._running()
        with trio.move_on_after(_PATIENCE_SECONDS, shield=True):  # an answer left unread would go to the next
            try:
                await jail.control.send(request)
                answer = await jail.control.receive(_ANSWER)
            except (EOFError, ProtocolError, trio.ClosedResourceError):
                pass
            else:
                if answer.refusal:
                    raise JaildError(answer.refusal.code, answer.refusal.message[:2000])
                return answer.result
        self.stop()
        raise JaildError("sandbox_error", "The file worker died. A write was made whole or not at all; try again.")

    def stop(self) -> None:
        if self._jail:
            self._jails.discard(self._jail)
            self._jail = None

    async def _has_current_folders(self) -> bool:
        if folders := self._jail and self._jail.folders:
            return folders.mounts == self._mounts() and await folders.refresh()
        return not self._mounts()

    def alive(self) -> bool:
        return self._jail is not None and not self._jail.control.hung_up()

    async def _running(self) -> Jail:
        if self._jail is None or not self.alive():
            self.stop()
            self._jail = await self._build()
            self._jail.assign(Kind.WORKER, "files")
        return self._jail

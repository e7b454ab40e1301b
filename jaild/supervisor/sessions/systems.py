"""Decides which system a user's jails get, and keeps it mounted."""

import errno
import secrets
from collections.abc import Awaitable, Callable
from functools import partial

from jaild.errors import JaildError, quote
from jaild.protocol.identity import Account
from jaild.supervisor.base.bases import Base
from jaild.supervisor.base.settings import Settings
from jaild.supervisor.base.tasks import in_thread
from jaild.supervisor.storage.layer import Layer, Origin
from jaild.supervisor.storage.system import System
from jaild.supervisor.storage.volume import Volume

Wipe = Callable[[str], Awaitable[None]]  # deletes all that is in a folder, from a jail

RESET = "stop_session with reset_system=true discards what was installed, and keeps the workspace's files"
_FULL = f"The system is read-only, because the workspace was full. Delete files and call stop_session; or {RESET}."


class Systems:
    """One session's. Its methods are called in turn."""

    def __init__(self, settings: Settings, account: Account) -> None:
        self._settings, self._account = settings, account
        self._read_only: dict[str, System] = {}  # by digest; a reload may bring another, while jobs keep theirs
        self._layer: Layer | None = None
        self._layered: System | None = None
        self._note = ""

    def take_notes(self) -> list[str]:
        """For the next result."""
        note, self._note = self._note, ""
        return [note] if note else []

    async def read_only(self, base: Base) -> System:
        if base.digest not in self._read_only:
            self._read_only[base.digest] = await self._mount(base)
        return self._read_only[base.digest]

    async def writable(self, base: Base, volume: Volume, wipe: Wipe) -> System:
        """A layer stays on its own image for as long as that has the same name, and is never put on another."""
        try:
            if not self._layered:
                layer = await self.tidy_layer(volume, wipe)
                origin = await in_thread(layer.origin)
                if origin and origin.digest != base.digest and not await in_thread(layer.is_empty):
                    self._layered = await self._mount(await self._earlier(origin, base), layer)
                else:
                    if origin != (wanted := Origin(base.name, base.digest)):
                        await in_thread(layer.claim, wanted)
                    self._layered = await self._mount(base, layer)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            self._note = _FULL
            return await self.read_only(base)
        if (own := self._layered.base).digest != base.digest:
            if own.name != base.name and self._layer and await in_thread(self._layer.is_empty):
                raise JaildError("conflict", "Nothing ran: the policy has a new image. Call stop_session, and retry.")
            if own.name != base.name:
                raise _changed(own.name, base)
            self._note = (
                f"The image {quote(base.name)} has a newer version. This workspace keeps its own until {RESET}."
            )
        if not self._layered.writable:
            self._note = _FULL
        return self._layered

    async def tidy_layer(self, volume: Volume, wipe: Wipe) -> Layer:
        """Finishes a reset."""
        layer = self._layer = self._layer or await in_thread(Layer, volume)
        if self._layered is None and await in_thread(layer.is_disowned):
            await wipe(layer.upper)
            if not await in_thread(layer.is_empty):
                raise JaildError("sandbox_error", "The reset of the workspace's system did not finish. Call again.")
        return layer

    async def _earlier(self, origin: Origin, base: Base) -> Base:
        if origin.name != base.name:
            raise _changed(origin.name, base)
        try:
            return await in_thread(Base, self._settings.store, origin.name, origin.digest)
        except JaildError:
            gone = f"a version of the image {quote(origin.name)} that this host no longer has ({origin.digest})"
            cure = f"The operator can pull it again; or else {RESET}"
            raise JaildError("conflict", f"Nothing ran: this workspace's packages are for {gone}. {cure}.") from None

    async def _mount(self, base: Base, layer: Layer | None = None) -> System:
        folder = f"{self._settings.state_dir}/mounts/system-{secrets.token_hex(8)}"
        return await in_thread(partial(System, base, folder, self._account, layer))

    async def close(self) -> None:
        """Once its jails are gone."""
        mounted, self._layered, self._read_only = [self._layered, *self._read_only.values()], None, {}
        for system in filter(None, mounted):
            await in_thread(system.unmount)


def _changed(name: str, base: Base) -> JaildError:
    problem = f"this workspace's system was made from the image {quote(name)}, and its image is now {quote(base.name)}"
    return JaildError("conflict", f"Nothing ran: {problem}. The file tools still work, and {RESET}.")

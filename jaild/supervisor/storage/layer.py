"""What a workspace has changed in its system. It lies in the workspace's image, beside the home. Everything blocks."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from jaild.policy.images import Digest
from jaild.supervisor.storage.volume import Volume

_ORIGIN = "layer.json"
_BALLAST = 256 << 10


class Origin(msgspec.Struct, frozen=True):
    """The container image on which a layer was made, and over which alone it means anything."""

    name: str
    digest: Digest


class Layer:
    """One for each mount of the volume. Guests write only below the top-level folders in `upper`."""

    def __init__(self, volume: Volume) -> None:
        self._volume, self.uid = volume, volume.uid
        volume.own_folder("system", inside="upper")
        self.upper, self.work = volume.path("system/upper"), volume.path("system/work")
        self._ballast = Path(volume.path("system/ballast"))
        os.makedirs(self.work, 0o700, exist_ok=True)

    def require_no_link_at(self, names: Iterable[str]) -> None:
        for name in names:
            self._volume.path(f"system/upper/{name}")

    @contextmanager
    def room_to_mount(self) -> Iterator[None]:
        """An overlay writes as it is mounted, or else is read-only, and then nobody could delete what filled it."""
        if self._volume.free() < 4 * _BALLAST:
            self._ballast.unlink(missing_ok=True)
            self._volume.sync()
        yield
        with suppress(OSError), self._ballast.open("ab") as file:
            os.posix_fallocate(file.fileno(), 0, _BALLAST)

    def is_empty(self) -> bool:
        return self._volume.is_empty(("system/upper",))

    def origin(self) -> Origin | None:
        text = self._volume.read_record(_ORIGIN)
        return msgspec.json.decode(text, type=Origin) if text else None

    def is_disowned(self) -> bool:
        """Whether it holds files that are to be deleted."""
        return not (self.origin() or self.is_empty())

    def claim(self, origin: Origin) -> None:
        self._volume.write_record(_ORIGIN, msgspec.json.encode(origin))


def exists(volume: Volume) -> bool:
    return os.path.isdir(volume.path("system"))


def disown(volume: Volume) -> None:
    """One step that takes no room, so neither a crash nor a full workspace leaves half a system in use."""
    volume.delete_record(_ORIGIN)

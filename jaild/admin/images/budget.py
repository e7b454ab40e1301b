"""How much disk an image may take while it is made."""

import os
from contextlib import suppress
from dataclasses import dataclass

from jaild.errors import JaildError
from jaild.policy.sizes import Size

DEFAULT_MAX_SIZE = Size(16 << 30)
BLOCK = 4096


@dataclass(frozen=True)
class Budget:
    max_size: Size
    reserve: Size  # of free disk, which is left alone

    def check_size(self, size: int) -> None:
        if size > self.max_size:
            raise JaildError(
                "too_large",
                f"The image takes more than {self.max_size}, counting at least {Size(BLOCK)} for each file. "
                "If you expect that, pass a larger --max-size.",
            )

    def check_disk(self, path: str, needed: int = 0) -> None:
        disk = os.statvfs(path)
        free = disk.f_bavail * disk.f_frsize
        if free - needed < self.reserve:
            wanted = f"The image needs {Size(needed)} more" if needed else "The image does not fit"
            raise JaildError(
                "host_disk_full",
                f"{wanted}: its disk has {Size(free)} free, of which disk_reserve keeps {self.reserve}. "
                "Free some space, as with `jaild image remove`, or set `images` in jaild.toml to a larger disk.",
            )


def cost(size: int) -> int:
    """Every name costs a block, so that the size bounds the number of files too."""
    return max(BLOCK, -(-size // BLOCK) * BLOCK)


def usage(top: str) -> int:
    """Of a tree that may be changing. It stays on one filesystem, and counts a file once however many names it has."""
    total, folders, seen = 0, [top], set()
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            device = os.stat(top).st_dev
            for entry in entries:
                status = entry.stat(follow_symlinks=False)
                if entry.is_dir(follow_symlinks=False):
                    folders += [entry.path] if status.st_dev == device else []
                    total += BLOCK
                elif status.st_nlink == 1 or status.st_ino not in seen:
                    seen.add(status.st_ino if status.st_nlink > 1 else 0)
                    total += cost(status.st_size)
    return total

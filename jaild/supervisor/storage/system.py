"""A container image as one session's system: an overlay of jaild's few files, and perhaps of a workspace's layer.

Jails get its top-level folders one by one, and never its root. So no guest can replace one, and those are the only
names in it that root resolves. Everything here blocks.
"""

import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from jaild.linux import syscalls as linux
from jaild.protocol.identity import Account
from jaild.protocol.orders import IMAGE_SETTINGS
from jaild.supervisor.base.bases import Base
from jaild.supervisor.launcher.spec import INSIDE_ID, NAME_FILES
from jaild.supervisor.storage import idmap
from jaild.supervisor.storage.layer import Layer

_STANDARD = ("usr", "etc", "var", "opt", "srv", "root", "home", "run", "mnt")  # folders, whatever the image has
_CUSTOMARY = ("app", "data")  # under a layer too, since programs expect to make them
_LINKS = {
    "etc/mtab": "/proc/self/mounts",
    "etc/resolv.conf": f"{IMAGE_SETTINGS}/resolv.conf",
    "var/tmp": "/tmp",
}
# Without an index or metacopy, a layer refers to its image by paths alone, and so moves with a backup to any host.
_OPTIONS = "redirect_dir=on,index=off,metacopy=off,xino=off"


class System:
    def __init__(self, base: Base, folder: str, account: Account, layer: Layer | None = None) -> None:
        """`folder` is a new one, in root's own tmpfs. A layer may be in only one System at a time."""
        self.base, self.layered, self._folder, self._merged = base, layer is not None, folder, f"{folder}/merged"
        added = {*_STANDARD, *(set(_CUSTOMARY) - base.folders - base.files - base.links.keys() if layer else ())}
        self.folders = base.folders | added
        self.files = base.files - self.folders
        self.links = {name: target for name, target in base.links.items() if name not in self.folders}
        if layer:
            layer.require_no_link_at(self.folders | self.files)
        os.makedirs(self._merged)
        try:
            _write_settings(f"{folder}/settings", added, base, account, layer.uid if layer else 0)
            self._mount(layer)
        except OSError:
            self._remove()
            raise
        # The kernel makes it read-only if the workspace has no room for the overlay's work folder.
        self.writable = self.layered and not os.statvfs(self._merged).f_flag & os.ST_RDONLY

    def _mount(self, layer: Layer | None) -> None:
        with ExitStack() as stack:

            def by_descriptor(path: str) -> str:
                """So that no comma or colon needs escaping, and the mount table shows no path of the host."""
                stack.callback(os.close, fd := os.open(path, os.O_PATH | os.O_DIRECTORY))
                return f"/proc/self/fd/{fd}"

            image, options = self.base.root, ""
            if layer:
                stack.enter_context(layer.room_to_mount())
                # The workspace's uid must own every file, to change it without a capability.
                os.mkdir(image := f"{self._folder}/image")
                idmap.show(self.base.root, image, {0: layer.uid})
                stack.callback(linux.umount2, image, linux.MNT_DETACH)  # the overlay keeps a copy
                options = f",upperdir={by_descriptor(layer.upper)},workdir={by_descriptor(layer.work)},{_OPTIONS}"
            lower = f"{by_descriptor(f'{self._folder}/settings')}:{by_descriptor(image)}"
            flags = linux.MS_NOSUID | linux.MS_NODEV | linux.MS_NOATIME
            linux.mount("overlay", self._merged, "overlay", flags, f"lowerdir={lower}{options}")

    def source(self, name: str) -> str:
        """Of a top-level folder or file. What no layer changes is spared the overlay's cost."""
        direct = not self.layered and name not in ("etc", "var") and name in self.base.folders | self.files
        return f"{self.base.root if direct else self._merged}/{name}"

    def unmount(self) -> None:
        linux.umount2(self._merged, linux.MNT_DETACH)
        self._remove()

    def _remove(self) -> None:
        for mount_point in ("merged", "image"):  # rmdir, which fails where a mount is left
            with suppress(FileNotFoundError):
                os.rmdir(f"{self._folder}/{mount_point}")
        shutil.rmtree(self._folder)


def _write_settings(folder: str, added: set[str], base: Base, account: Account, owner: int) -> None:
    """Real files, since a guest's useradd replaces them."""
    name, manifest = account.name, base.manifest
    files = {
        **NAME_FILES,
        "etc/passwd": _with_entry(
            manifest.passwd or "root:x:0:0:root:/root:/bin/sh",
            f"{name}:x:{INSIDE_ID}:{INSIDE_ID}:{name}:{account.home}:/bin/sh",
        ),
        "etc/group": _with_entry(manifest.group or "root:x:0:", f"{name}:x:{INSIDE_ID}:"),
    }
    for each in added:
        os.makedirs(f"{folder}/{each}")
    for path, text in files.items():
        Path(folder, path).write_text(text, encoding="utf-8")
    for path, target in _LINKS.items():
        os.symlink(target, f"{folder}/{path}")
    for path in (*added, *files, *_LINKS):
        os.lchown(f"{folder}/{path}", owner, owner)


def _with_entry(table: str, entry: str) -> str:
    """First, so that it wins over one of the image's with the same id."""
    name = entry.partition(":")[0]
    return "".join(
        f"{line}\n" for line in (entry, *(old for old in table.splitlines() if old.partition(":")[0] != name))
    )

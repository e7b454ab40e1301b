"""Applies a mount plan. Runs as root, but only on paths that jaild or the operator made."""

import os
import stat
from contextlib import suppress

from jaild.linux import syscalls as linux
from jaild.supervisor.launcher.spec import Bind, Cover, Directory, File, Filesystem, Hide, Mount, Symlink, Tree

_PLAIN = linux.MOUNT_ATTR_NOSUID | linux.MOUNT_ATTR_NODEV
_WHOLE_TREE = linux.AT_EMPTY_PATH | linux.AT_RECURSIVE


def enter_new_root(mounts: list[Mount]) -> None:
    """Move to a new mount namespace that holds only `mounts`, on a read-only root."""
    linux.unshare(linux.CLONE_NEWNS)
    linux.mount("none", "/", "", linux.MS_REC | linux.MS_PRIVATE)
    trees: dict[str, int] = {}
    try:
        # The sources are taken first, so that the host is already out of reach when any target is resolved.
        for mount in mounts:
            if isinstance(mount, Bind):
                trees[mount.target] = linux.open_tree(mount.source)
        linux.mount("tmpfs", "/dev", "tmpfs", linux.MS_NOSUID | linux.MS_NODEV, "mode=755")
        os.chdir("/dev")
        linux.pivot_root(".", ".")
        linux.umount2(".", linux.MNT_DETACH)
        os.chdir("/")
        apply_mounts(mounts, trees)
        linux.mount_setattr(linux.AT_FDCWD, "/", 0, linux.MOUNT_ATTR_RDONLY)
    finally:
        for tree in trees.values():
            os.close(tree)


def apply_mounts(mounts: list[Mount], trees: dict[str, int]) -> None:
    for mount in mounts:
        match mount:
            case Cover():
                linux.mount(mount.source, mount.target, "", linux.MS_BIND)
            case Filesystem():
                flags = linux.MS_NOSUID | (0 if mount.executable else linux.MS_NOEXEC)
                flags |= 0 if mount.kind == "devpts" else linux.MS_NODEV
                flags |= 0 if mount.writable else linux.MS_RDONLY
                linux.mount(mount.kind, mount.target, mount.kind, flags, mount.options)
            case Hide():
                _hide(mount.target)
            case Directory():
                os.makedirs(mount.target, exist_ok=True)
                if mount.owner:
                    os.chown(mount.target, mount.owner, mount.owner)
            case File():
                _place_file(mount.target, mount.content)
            case Tree():
                read_only = 0 if mount.writable else linux.MOUNT_ATTR_RDONLY
                _attach(trees[mount.target], mount.target, _PLAIN | read_only)
            case Symlink():
                _make_parent(mount.target)
                os.symlink(mount.points_to, mount.target)
            case Bind():
                attributes = linux.MOUNT_ATTR_NOSUID if mount.device else _PLAIN
                _attach(trees[mount.target], mount.target, attributes | linux.MOUNT_ATTR_RDONLY)


def _attach(tree: int, target: str, attributes: int) -> None:
    linux.mount_setattr(tree, "", _WHOLE_TREE, attributes)
    if not os.path.exists(target):
        if stat.S_ISDIR(os.fstat(tree).st_mode):
            os.makedirs(target)
        else:
            _create(target, b"")
    linux.move_mount(tree, target)


def _hide(target: str) -> None:
    try:
        is_directory = stat.S_ISDIR(os.stat(target).st_mode)
    except FileNotFoundError:
        return
    with suppress(OSError):  # it is no mount point
        linux.umount2(target, linux.MNT_DETACH)
    linux.mount("/var/empty" if is_directory else "/dev/null", target, "", linux.MS_BIND)
    if is_directory:
        linux.mount_setattr(linux.AT_FDCWD, target, 0, linux.MOUNT_ATTR_RDONLY)


def _place_file(target: str, content: bytes) -> None:
    if not os.path.exists(target):
        _create(target, content)
        return
    _create("/.cover", content)
    tree = linux.open_tree("/.cover")
    try:
        _attach(tree, target, _PLAIN | linux.MOUNT_ATTR_RDONLY)
    finally:
        os.close(tree)
        os.unlink("/.cover")


def _create(path: str, content: bytes) -> None:
    _make_parent(path)
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    try:
        if os.write(fd, content) != len(content):
            raise OSError(f"short write to {path}")
    finally:
        os.close(fd)


def _make_parent(path: str) -> None:
    parent = path.rpartition("/")[0]
    if parent and not os.path.isdir(parent):
        os.makedirs(parent)

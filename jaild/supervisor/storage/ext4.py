"""Makes, checks and resizes the file that holds an ext4 filesystem. Everything here blocks."""

import os
import struct
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jaild.errors import JaildError
from jaild.linux import loop
from jaild.linux.files import sync_directory
from jaild.policy.sizes import Size
from jaild.supervisor.base.tasks import log
from jaild.supervisor.storage.state import lock

SUSPECT = ".suspect"  # beside an image that must be checked before its next use

# A sparse file reads as zeros already, so neither the inode tables nor the journal need writing.
_MKFS = ("mkfs.ext4", "-q", "-F", "-T", "default", "-b4096", "-I256", "-O", "^resize_inode")
_EXTENDED = "nodiscard,lazy_itable_init=1,lazy_journal_init=1"
_LOCK_SECONDS = 30
# Resizing adds or drops whole block groups. While all groups are alike, a resized image has the inodes and the free
# blocks of a new one, and so its export fits the image that an import makes. These give one inode per 8 KiB.
_GROUP_BLOCKS, _GROUP_INODES = 8192, 4096
_STATE_AT, _ERROR_COUNT_AT, _GROUP_AT, _HAS_ERRORS = 0x3A, 0x194, 0x20, 2  # in the superblock


def _e2fsprogs(*argv: str, holding: int | None = None) -> subprocess.CompletedProcess[str]:
    """The tool inherits the locked image, so the lock holds until it exits even if the supervisor dies first."""
    return subprocess.run(
        argv,
        env={"PATH": "/usr/sbin:/sbin:/usr/bin:/bin"},
        pass_fds=() if holding is None else (holding,),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )


def create(path: str, size: int, instead_of: str | None = None) -> None:
    """The image gets its name only once it is whole, so an image that has its name is never formatted."""
    draft = Path(f"{path}.new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600, exist_ok=False)
    try:
        with draft.open("r+b") as file:
            make_filesystem(file.fileno(), size, instead_of)
        os.link(draft, path)  # unlike a rename, this cannot replace an image
    finally:
        draft.unlink()
    sync_directory(os.path.dirname(path))


def make_filesystem(empty: int, size: int, instead_of: str | None = None) -> None:
    """Formats an open file, and syncs it.

    One that is made `instead_of` another must hold whatever that could: it has the same groups, which differ in an
    earlier release's images, the small journal, which an image keeps when it grows, and none of the few reserved
    blocks, since the same files never pack quite the same way twice.
    """
    blocks, inodes = _group_of(instead_of) if instead_of else (_GROUP_BLOCKS, _GROUP_INODES)
    journal = 16 if size >= 256 << 20 and not instead_of else 4
    total = size // loop.BLOCK_SIZE
    groups = 1 + (total - inodes // 16 - 64) // blocks  # a last one must have room for its inode table
    layout = f"-g{blocks}", f"-N{inodes * groups}", f"-Jsize={journal}", f"-m{0 if instead_of else 0.25}"
    os.ftruncate(empty, size - size % loop.BLOCK_SIZE)
    device = f"/proc/self/fd/{empty}", str(min(total, groups * blocks))
    if (done := _e2fsprogs(*_MKFS, *layout, "-E", _EXTENDED, *device, holding=empty)).returncode:
        raise OSError(f"mkfs.ext4: {done.stdout.strip()[-300:]}")


def _group_of(path: str) -> tuple[int, int]:
    """The blocks and the inodes in each of an image's groups."""
    with suppress(FileNotFoundError), open(path, "rb") as image:
        image.seek(1024 + _GROUP_AT)
        return struct.unpack("<I4xI", image.read(12))
    return _GROUP_BLOCKS, _GROUP_INODES


@contextmanager
def locked(path: str) -> Iterator[int]:
    """A second mount would corrupt the image, and a dying jail's mount shows in no table: only this lock tells."""
    fd = os.open(path, os.O_RDWR)
    try:
        if not lock(fd, _LOCK_SECONDS):
            raise JaildError("busy", "The workspace is still held by a jail that is ending. Try again in a minute.")
        yield fd
    finally:
        os.close(fd)


def remove(path: str) -> None:
    with suppress(FileNotFoundError), locked(path):
        os.unlink(path)
    Path(path + SUSPECT).unlink(missing_ok=True)


def resize(path: str, size: int) -> None:
    """Only for a copy: a failure leaves it in any state."""
    with locked(path) as image:
        if (done := _e2fsprogs("e2fsck", "-p", "-f", path, holding=image)).returncode & ~3:
            raise OSError(f"e2fsck: {done.stdout.strip()[-300:]!r}")
        before, group = os.fstat(image).st_size, _group_of(path)[0] * loop.BLOCK_SIZE
        os.ftruncate(image, max(size, before))
        # The other groups' inode tables fill half of the first group, until steps of their own have dropped them.
        for step in (*(stop for stop in (4 * group, group) if size < stop < before), size):
            # -f sets aside resize2fs's estimate of the smallest size, which is far too high; e2fsck judges instead.
            if (done := _e2fsprogs("resize2fs", "-f", path, f"{step >> 10}K", holding=image)).returncode:
                break
        else:
            os.ftruncate(image, size)
            done = _e2fsprogs("e2fsck", "-n", "-f", path, holding=image)
        if done.returncode:
            log.warning("cannot resize %s: %r", path, done.stdout[-2000:])
            raise too_small(size) if size < before else OSError(f"resize2fs: {done.stdout.strip()[-300:]!r}")


def too_small(size: int) -> JaildError:
    return JaildError(
        "workspace_full",
        f"The workspace's files and bookkeeping do not fit in {Size(size)}, so it is unchanged. "
        "Delete files first, or choose a larger size.",
    )


def mark_suspect(path: str) -> None:
    with suppress(OSError):  # on a full disk, the journal alone must do
        Path(path + SUSPECT).touch()


def repair_if_needed(path: str, image: int) -> bool:
    """Returns whether it was."""
    superblock = os.pread(image, 1024, 1024).ljust(1024, b"\0")
    (state,) = struct.unpack_from("<H", superblock, _STATE_AT)
    (errors,) = struct.unpack_from("<I", superblock, _ERROR_COUNT_AT)
    if needed := bool(state & _HAS_ERRORS or errors or os.path.exists(path + SUSPECT)):
        done = _e2fsprogs("e2fsck", "-p", "-f", path, holding=image)
        log.warning("e2fsck -p %s exited with %d: %r", path, done.returncode, done.stdout[-2000:])
        if done.returncode & ~3:
            raise damaged(path, "Ask the operator")
        Path(path + SUSPECT).unlink(missing_ok=True)
    return needed


def damaged(path: str, cure: str) -> JaildError:
    return JaildError(
        "sandbox_error",
        f"The workspace is damaged, and was left as it is. {cure} to free disk space and, if that is not enough, "
        f"to run `e2fsck -f` on workspaces/{os.path.basename(path)} in the state directory.",
    )

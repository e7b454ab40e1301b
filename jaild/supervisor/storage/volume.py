"""A mounted image. Everything here but the quick readings blocks, so call it in a thread."""

import errno
import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jaild.errors import JaildError, quote
from jaild.linux import loop, reflinks
from jaild.linux import syscalls as linux
from jaild.linux.files import read, replace_durably
from jaild.supervisor.base.tasks import log
from jaild.supervisor.storage import ext4, idmap, sparse

BESIDE_HOME = {"system/upper": "what was installed in the system", "workspace": "the sandbox's /workspace"}
_FLAGS = linux.MS_NOSUID | linux.MS_NODEV | linux.MS_NOATIME
_OPTIONS = "errors=remount-ro,data_err=abort,discard,noinit_itable"
_DAMAGE = (errno.EINVAL, errno.EUCLEAN, errno.EBADMSG, errno.EIO)  # what ext4 says of an image that it refuses


@dataclass
class _Shared:
    at_most: int  # bytes of an image that other files have too


class Volume:
    """The workspace is a directory in it, so the filesystem's own root stays out of guests' reach."""

    def __init__(self, image: str, mount_point: str, uid: int, cloneable: bool = False) -> None:
        """A `cloneable` image may have blocks in common with other files, now or later."""
        self.image, self.mount_point, self.uid = image, mount_point, uid
        self._own: set[str] = set()
        self.claims_ended = 0  # counted by whoever lets it be written
        self._cloneable, self._aborted = cloneable, False
        os.makedirs(mount_point, exist_ok=True)
        self.device = self._mount()
        try:
            self.home = self.own_folder("home")
            self.quota = os.stat(image).st_size
            self.assume_shared()
            self._errors = f"/sys/fs/ext4/{os.path.basename(self.device)}/errors_count"
            self._errors_at_mount = read(self._errors)
            self._root = os.open(mount_point, os.O_RDONLY)  # syncfs reports only what failed since this was opened
        except BaseException:
            linux.umount2(mount_point, linux.MNT_DETACH)
            os.rmdir(mount_point)
            raise

    def _mount(self) -> str:
        with ext4.locked(self.image) as image:
            self.repaired = ext4.repair_if_needed(self.image, image)
            if self._cloneable:
                reflinks.unshare_by(image, loop.BLOCK_SIZE)
            fd, device = loop.attach(image)
        try:
            linux.mount(device, self.mount_point, "ext4", _FLAGS, _OPTIONS)
        except OSError as error:
            if error.errno not in _DAMAGE:
                raise
            log.error("cannot mount %s: %s", self.image, error)
            ext4.mark_suspect(self.image)
            raise ext4.damaged(self.image, "Call again, which checks it. If that fails too, ask the operator") from None
        finally:
            os.close(fd)
        return device

    def path(self, name: str) -> str:
        """The only way to a name in it. The image may be from a backup or another host, and so hold links anywhere.

        Guests can replace none of the names that root uses, so what is checked stays so.
        """
        for part in (*reversed(Path(name).parents), Path(name)):
            try:
                found = os.lstat(f"{self.mount_point}/{part}")
            except FileNotFoundError:
                break
            if not (stat.S_ISDIR(found.st_mode) or (stat.S_ISREG(found.st_mode) and found.st_nlink == 1)):
                raise JaildError(
                    "sandbox_error",
                    f"The image workspaces/{os.path.basename(self.image)} has a link or a special file at "
                    f"{quote(str(part))}, where jaild never puts one, so it was refused. Restore a snapshot, or ask "
                    "the operator for another backup.",
                )
        return f"{self.mount_point}/{name}"

    def own_folder(self, name: str, inside: str = ".") -> str:
        """A top-level folder, made if need be, where `inside` and all below that belong to the workspace's uid."""
        folder = self.path(name)
        if name not in self._own:
            os.makedirs(owned := self.path(os.path.normpath(f"{name}/{inside}")), 0o700, exist_ok=True)
            if not (stored := os.lstat(owned).st_uid):
                os.lchown(owned, self.uid, self.uid)
            elif stored != self.uid:  # it is a copy of another workspace
                beside = {} if inside == "." else {0: 0}  # an overlay writes there as root
                idmap.show(folder, folder, {stored: self.uid} | beside)
            self._own.add(name)
        return folder

    # Records are root's own small files, which no jail sees. They travel with each snapshot, fork and backup.

    def read_record(self, name: str) -> bytes:
        with suppress(FileNotFoundError):
            return read(self.path(name))
        return b""

    def write_record(self, name: str, content: bytes) -> None:
        replace_durably(self.path(name), content)

    def delete_record(self, name: str) -> None:
        Path(self.path(name)).unlink(missing_ok=True)
        os.fsync(self._root)

    def unallocated(self) -> int:
        """How much more of the host's disk it could take. A shared block takes room when it is overwritten."""
        return max(0, self.quota - max(0, sparse.allocated(self.image) - self._shared.at_most))

    def assume_shared(self) -> None:
        """After each clone, and until `count_shared`. A count that began earlier goes to the object that it found."""
        self._shared = _Shared(self.quota if self._cloneable else 0)

    def may_share(self) -> bool:
        return self._shared.at_most > 0

    def count_shared(self) -> None:
        shared = self._shared
        with suppress(OSError):  # the last figure stays, and is too high if anything
            shared.at_most = reflinks.shared_bytes(self.image)

    def usage(self) -> os.statvfs_result:
        return os.statvfs(self.mount_point)

    def used(self) -> int:
        usage = self.usage()
        return (usage.f_blocks - usage.f_bfree) * usage.f_frsize

    def free(self) -> int:
        usage = self.usage()
        return usage.f_bavail * usage.f_frsize

    def require_fit(self, quota: int) -> None:
        if self.used() > quota:
            raise ext4.too_small(quota)

    def is_empty(self, folders: tuple[str, ...] = ("home", *BESIDE_HOME)) -> bool:
        """Guests cannot replace these folders, and no name in them is used."""
        for folder in folders:
            with suppress(FileNotFoundError), os.scandir(self.path(folder)) as entries:
                if any(entries):
                    return False
        return True

    def aborted(self) -> bool:
        """After the host's disk fails a write, the mount still claims to be writable; only this count moves.

        It moves at the next change to the filesystem, which a paused writer does not make. After the unmount, which
        runs in a thread, the count is gone or is another volume's, so the last answer stands.
        """
        try:
            if read(self._errors) != self._errors_at_mount and self._is_mounted():
                self._aborted = True
        except OSError:
            if self._is_mounted():
                raise
        return self._aborted

    def _is_mounted(self) -> bool:
        return self._root >= 0

    def sync(self) -> None:
        try:
            linux.syncfs(self._root)
        except OSError:
            self._aborted = True
            raise

    def unmount(self) -> None:
        try:
            with suppress(OSError):  # a failure shows as `aborted`
                self.sync()
            if self.aborted():
                log.error("%s had write errors, and will be checked before its next use", self.image)
                ext4.mark_suspect(self.image)
        finally:
            root, self._root = self._root, -1
            os.close(root)
            linux.umount2(self.mount_point, linux.MNT_DETACH)
            os.rmdir(self.mount_point)

"""The toolchains' folders. Each is built under .builds, and appears in one rename of the link that bears its name."""

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator

from jaild import locations
from jaild.admin.toolchains.commands import log_path, prepare_to_write, run, say
from jaild.errors import JaildError


def _builds() -> str:
    return os.path.realpath(f"{locations.TOOLCHAINS}/.builds")


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Be the only installer, with what earlier ones left behind removed."""
    prepare_to_write()
    os.makedirs(_builds(), exist_ok=True)
    # Not the folder itself: every jail can open that, and so could hold its lock.
    lock = os.open(f"{_builds()}/lock", os.O_CREAT | os.O_WRONLY | os.O_CLOEXEC, 0o600)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("waiting for another `jaild toolchain install` to finish")
            fcntl.flock(lock, fcntl.LOCK_EX)
        _sweep()
        yield
    finally:
        os.close(lock)


@contextlib.contextmanager
def building(name: str) -> Iterator[tuple[str, str]]:
    """Yield an empty folder that becomes the toolchain if the block succeeds, and one for scratch files."""
    link = f"{locations.TOOLCHAINS}/{name}"
    if os.path.exists(link) and not os.path.islink(link):
        raise JaildError("conflict", f"{link} was not made by `jaild toolchain install`. Move it away and try again.")
    prefix = tempfile.mkdtemp(prefix=f"{name}-", dir=_builds())
    scratch = tempfile.mkdtemp(prefix="scratch-", dir=_builds())
    try:
        yield prefix, scratch
        _publish(prefix)
        run(["sync", "--file-system", prefix], "Check the disk.")
        os.symlink(f".builds/{os.path.basename(prefix)}", f"{scratch}/.link")
        # The folder that this replaces stays until the next install, for the jails that are running from it.
        os.replace(f"{scratch}/.link", link)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if os.path.realpath(link) != prefix:
            shutil.rmtree(prefix, ignore_errors=True)


def _sweep() -> None:
    live = {os.path.realpath(f"{locations.TOOLCHAINS}/{name}") for name in os.listdir(locations.TOOLCHAINS)}
    for name in os.listdir(_builds()):
        if os.path.isdir(path := f"{_builds()}/{name}") and path not in live:
            shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(log_path())


def _publish(prefix: str) -> None:
    """Make everything root's, readable by all, writable by no one else, and never set-uid. The top folder is last."""
    for folder, folders, files in os.walk(prefix, topdown=False):
        for name in folders + files:
            path = f"{folder}/{name}"
            os.lchown(path, 0, 0)
            mode = os.lstat(path).st_mode
            if not stat.S_ISLNK(mode):
                os.chmod(path, 0o755 if stat.S_ISDIR(mode) or mode & 0o111 else 0o644)
    os.chmod(prefix, 0o755)

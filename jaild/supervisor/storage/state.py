"""The state directory's layout. No name in it comes from a user."""

import fcntl
import glob
import hashlib
import os
import time

from jaild.errors import JaildError
from jaild.linux import reflinks
from jaild.linux import syscalls as linux
from jaild.supervisor.storage import database, schema


class State:
    """Locks the directory for as long as this process lives. Make it inside the private mount namespace."""

    def __init__(self, path: str, patience: float = 2) -> None:
        self.path = os.path.realpath(path)
        self.index, self.images, self.audit, self.host_id = (
            f"{self.path}/{name}" for name in ("index.sqlite", "workspaces", "audit", "cluster")
        )
        self.instance = hashlib.sha256(os.fsencode(self.path)).hexdigest()[:12]
        os.makedirs(self.path, 0o700, exist_ok=True)
        self._lock = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        if os.fstat(self._lock).st_uid != 0:
            raise JaildError("invalid_config", f"{self.path} must belong to root. Run `chown root` on it.")
        if os.fstat(self._lock).st_mode & 0o022:
            raise JaildError("invalid_config", f"Only root may write to {self.path}. Run `chmod go-w` on it.")
        if not lock(self._lock, patience):
            cure = "Wait for it to end, or stop it. To run both, give `jaild serve` another --state-dir and --socket."
            raise JaildError("conflict", f"Another supervisor is using {self.path}. {cure}")
        database.require_readable(self.index, schema.FORMAT)
        if self.find("*.img") and not (os.path.exists(self.index) and os.path.getsize(self.index)):
            raise JaildError(  # a new index would hand these images to whoever came first
                "invalid_config",
                f"{self.index} is missing or empty, and only it says whose workspaces these are. Put it back, or "
                "move the state directory aside and run `jaild restore`.",
            )
        for name in ("workspaces", "output", "jobs", "audit", "mounts"):
            os.makedirs(f"{self.path}/{name}", 0o700, exist_ok=True)
            os.chmod(f"{self.path}/{name}", 0o700)
        linux.mount("tmpfs", f"{self.path}/mounts", "tmpfs", linux.MS_NOSUID | linux.MS_NODEV, "mode=700")
        self.reflinks = reflinks.supported(f"{self.path}/probe")

    def find(self, pattern: str) -> list[str]:
        return glob.glob(f"{glob.escape(self.images)}/{pattern}")

    def draft(self, name: str) -> str:
        return f"{self.images}/{name}.new"

    def image(self, number: int) -> str:
        return f"{self.images}/{number}.img"

    def mount_point(self, workspace: int | str) -> str:
        return f"{self.path}/mounts/{workspace}"

    def output(self, workspace: int | str = "") -> str:
        return f"{self.path}/output/{workspace}"

    def jobs(self, workspace: int | str = "") -> str:
        return f"{self.path}/jobs/{workspace}"


def lock(fd: int, patience: float) -> bool:
    deadline = time.monotonic() + patience
    while True:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        else:
            return True

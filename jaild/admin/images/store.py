"""Writes the store that `jaild.policy.images` describes. An image is made under drafts/, and appears in one rename."""

import fcntl
import os
import re
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from jaild.admin.images.tree import ROOT, Apt
from jaild.admin.images.workshop import Workshop
from jaild.admin.toolchains.commands import prepare_to_write, say
from jaild.errors import JaildError, quote
from jaild.linux import files, syscalls
from jaild.policy.config import Config
from jaild.policy.images import MAX_MANIFEST, MAX_VARIABLES, NAME, Manifest, Store


def check_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise JaildError(
            "invalid_argument",
            f"{quote(name, 70)} cannot name an image. Choose 1 to 64 of A-Z, a-z, 0-9, '.', '_' and '-', "
            "that start with a letter or a digit.",
        )


class Shelf(Store):
    """The store, for root. Whatever changes it is called inside `locked`."""

    def __init__(self, config: Config) -> None:
        if os.geteuid() != 0:
            raise JaildError("not_allowed", "Images are open to root alone: run this command with sudo.")
        super().__init__(config.images)
        self._jail_uids, self._drafts = config.host.uid_range, f"{self.path}/drafts"

    def named(self) -> dict[str, str]:
        """Each name's digest."""
        return {name: digest for name in self.names() if (digest := self.digest_of(name))}

    def digests(self) -> list[str]:
        return [f"sha256:{path.name}" for path in sorted(Path(self.path, "sha256").glob("*"))]

    def apt(self, digest: str) -> Apt | None:
        path = Path(self.folder(digest), "apt.json")
        return msgspec.json.decode(path.read_bytes(), type=Apt) if path.exists() else None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer, with what earlier ones left behind removed."""
        prepare_to_write()
        try:
            for name, mode in (("names", 0o755), ("sha256", 0o700), ("drafts", 0o700)):
                os.makedirs(f"{self.path}/{name}", mode, exist_ok=True)
                os.chmod(f"{self.path}/{name}", mode)
            with files.directory(self._drafts) as lock:
                if not _try_lock(lock):
                    say("waiting for another `jaild image` command to finish")
                    fcntl.flock(lock, fcntl.LOCK_EX)
                self._sweep()
                try:
                    yield
                finally:
                    self._sweep()
        except OSError as error:
            raise JaildError(
                "unavailable", f"{self.path} cannot be written ({error}). Check its disk, or `images` in jaild.toml."
            ) from None

    def tidy(self) -> None:
        """Sweep, unless a writer is at work."""
        with suppress(FileNotFoundError), files.directory(self._drafts) as lock:
            if _try_lock(lock):
                self._sweep()

    def workshop(self) -> Workshop:
        return Workshop(f"{tempfile.mkdtemp(dir=self._drafts)}/work", self._jail_uids)

    def add(self, workshop: Workshop, manifest: Manifest, apt: Apt | None) -> None:
        """Take the tree out of a workshop. Its processes are dead, and with them went the only way to it."""
        if len(text := msgspec.json.encode(manifest)) > MAX_MANIFEST or len(manifest.env) > MAX_VARIABLES:
            problem = f"The image's ENV is too long, or has over {MAX_VARIABLES} variables"
            raise JaildError("too_large", f"{problem}. Build it with a shorter one.")
        image = Path(tempfile.mkdtemp(dir=self._drafts))
        os.rename(f"{workshop.folder}/{ROOT}", image / "root")
        if not stat.S_ISDIR(os.lstat(image / "root").st_mode):
            raise JaildError("invalid_argument", "The image's root is not a folder. Do not trust this image.")
        if subprocess.run(["chown", "-R", "-P", "--no-dereference", "0:0", image.absolute() / "root"]).returncode:
            raise JaildError("unavailable", f"The image cannot be given to root. Check the disk of {self.path}.")
        (image / "image.json").write_bytes(text)
        if apt:
            (image / "apt.json").write_bytes(msgspec.json.encode(apt))
        image.chmod(0o755)
        with files.directory(self.path) as fd:
            syscalls.syncfs(fd)
        os.rename(image, self.folder(manifest.digest))
        files.sync_directory(f"{self.path}/sha256")

    def name(self, name: str, digest: str) -> None:
        link = f"{tempfile.mkdtemp(dir=self._drafts)}/link"
        os.symlink(f"../sha256/{os.path.basename(self.folder(digest))}", link)
        os.replace(link, self.link(name))
        files.sync_directory(f"{self.path}/names")

    def put_sudo(self, program: bytes) -> None:
        if os.path.exists(self.sudo) and Path(self.sudo).read_bytes() == program:
            return
        with tempfile.NamedTemporaryFile(dir=self._drafts, delete=False, buffering=0) as new:
            new.write(program)
            os.fchmod(new.fileno(), 0o755)
            os.fsync(new.fileno())
        os.replace(new.name, self.sudo)

    def unname(self, names: list[str]) -> None:
        for name in names:
            os.unlink(self.link(name))
        files.sync_directory(f"{self.path}/names")

    def delete(self, digest: str, names: list[str]) -> bool:
        """False if the image is in use."""
        with files.directory(self.folder(digest)) as folder:
            if not _try_lock(folder):
                return False
            self.unname(names)
            os.rename(self.folder(digest), tempfile.mkdtemp(dir=self._drafts))
            files.sync_directory(f"{self.path}/sha256")
        return True

    def _sweep(self) -> None:
        if left := [path.absolute() for path in Path(self._drafts).iterdir()]:
            subprocess.run(["rm", "-rf", "--one-file-system", *left], start_new_session=True)


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

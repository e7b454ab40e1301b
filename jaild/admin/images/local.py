"""Copies an image's archive or folder into a draft, unread: where it lies, only root may be able to open it."""

import os
import shutil
import stat
import subprocess
from dataclasses import replace
from typing import IO

from jaild.admin.images.budget import Budget, cost
from jaild.admin.images.reference import EXPORTERS, Reference
from jaild.admin.images.workshop import DRAFT, UID
from jaild.errors import JaildError, quote

_CHUNK = 1 << 20
_MAX_DEPTH = 3  # blobs/sha256/HEX


def bring(reference: Reference, draft: str, budget: Budget) -> Reference:
    """Returns how a step names the copy. No step may have run in the draft yet."""
    copier = _Copier(draft, budget)
    try:
        if reference.transport in EXPORTERS:
            copier.export(EXPORTERS[reference.transport], reference.place, f"{draft}/source0")
            return Reference("docker-archive", f"{DRAFT}/source0")
        paths = reference.place.split(":") if reference.transport == "tarball" else [reference.place]
        for number, path in enumerate(paths):
            copier.copy(os.path.realpath(path), None, f"{draft}/source{number}", _MAX_DEPTH)
    except OSError as error:
        raise JaildError("not_found", f"{quote(str(reference))} cannot be read: {error}. Check the name.") from None
    return replace(reference, place=":".join(f"{DRAFT}/source{number}" for number in range(len(paths))))


class _Copier:
    def __init__(self, draft: str, budget: Budget) -> None:
        self._draft, self._budget, self._size = draft, budget, 0

    def copy(self, name: str, parent: int | None, target: str, depth: int) -> None:
        """Only folders and regular files: a link could lead to any file of the host's."""
        status = os.stat(name, dir_fd=parent, follow_symlinks=False)
        if not (stat.S_ISREG(status.st_mode) or (stat.S_ISDIR(status.st_mode) and depth)):
            return
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        try:
            if stat.S_ISDIR(status.st_mode):
                self._spend(0)
                os.mkdir(target)
                for child in os.listdir(fd):
                    self.copy(child, fd, f"{target}/{child}", depth - 1)
            else:
                with open(fd, "rb", closefd=False) as file:
                    self._write(file, target)
        finally:
            os.close(fd)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))  # a tarball's digest depends on it
        os.chown(target, UID, UID)

    def export(self, program: str, name: str, target: str) -> None:
        """Their stores are open to root alone, so their own programs write the archive."""
        if not shutil.which(program):
            raise JaildError("unavailable", f"This host has no {program}. Pull the image from a registry or a file.")
        with subprocess.Popen(
            [program, "save", "--", name], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        ) as saving:
            assert saving.stdout
            self._write(saving.stdout, target)
        if saving.returncode:
            raise JaildError("not_found", f"`{program} save` failed for {quote(name)}. See `{program} images`.")

    def _write(self, source: IO[bytes], target: str) -> None:
        self._spend(0)
        with open(target, "xb") as file:
            while data := source.read(_CHUNK):
                self._spend(len(data))
                file.write(data)

    def _spend(self, size: int) -> None:
        self._size += size or cost(0)
        self._budget.check_size(self._size)
        self._budget.check_disk(self._draft)

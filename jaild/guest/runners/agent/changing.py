"""Changes to the tree of files, each on disk when it returns. They block, so call them aside."""

import errno
import math
import os
import re
import stat
from contextlib import suppress

from jaild.errors import JaildError, quote
from jaild.guest.files import write_all

from .entries import METADATA, below
from .messages import PIECE

DRAFT = re.compile(r"\.jaild-(new|old)-[0-9a-f]{16}")  # by whether a file of the final name exists


class Draft:
    """A file's next content. Until `commit` the file is untouched, so an upload that fails costs nothing else."""

    def __init__(self, path: str) -> None:
        self._path, self._mode = os.path.realpath(path), None
        with suppress(FileNotFoundError):
            self._mode = stat.S_IMODE(require_regular(path, os.stat(self._path)).st_mode)
        self._folder = os.path.dirname(self._path)
        make_folders(self._folder)
        self._name = f"{self._folder}/.jaild-{'new' if self._mode is None else 'old'}-{os.urandom(8).hex()}"
        self.fd = os.open(self._name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if self._mode is None else 0o600)

    def label(self, metadata: dict[str, str]) -> None:
        try:
            for name, value in metadata.items():
                os.setxattr(self.fd, METADATA + name, value.encode())
        except OSError as error:
            cause = "it is too large, or the policy or this filesystem has no extended attributes"
            message = f"The metadata was not stored ({error.strerror}): {cause}. Write the file with less, or none."
            raise JaildError("invalid_argument", message) from None

    def commit(self) -> None:
        if self._mode is not None:
            os.fchmod(self.fd, self._mode)
        os.fsync(self.fd)
        os.rename(self._name, self._path)
        _sync(self._folder)

    def close(self) -> None:
        with suppress(OSError):
            os.unlink(self._name)
        os.close(self.fd)


def require_regular(path: str, info: os.stat_result) -> os.stat_result:
    if stat.S_ISDIR(info.st_mode):
        raise IsADirectoryError(errno.EISDIR, "is a directory")
    if not stat.S_ISREG(info.st_mode):
        raise JaildError("invalid_argument", f"{quote(path)} is a FIFO, socket or device. Use a command for it.")
    return info


def make_folders(path: str) -> bool:
    """Returns whether any was missing."""
    missing = []
    while not os.path.isdir(path):
        missing.append(path)
        path = os.path.dirname(path)
    for folder in reversed(missing):
        try:
            os.mkdir(folder)
        except FileExistsError:  # another request may have made it meanwhile
            if not os.path.isdir(folder):
                raise NotADirectoryError(errno.ENOTDIR, "not a directory") from None
        _sync(os.path.dirname(folder))
    return bool(missing)


def move(source: str, destination: str) -> None:
    make_folders(os.path.dirname(destination))
    try:
        os.rename(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _carry_over(source, destination)
    for path in (source, destination):
        _sync(os.path.dirname(path))


def remove(path: str) -> None:
    """With all that it holds. What does not exist is removed already."""
    if os.path.lexists(path):
        for each in reversed(_tree(path)):
            with suppress(FileNotFoundError):
                (os.rmdir if stat.S_ISDIR(os.lstat(each).st_mode) else os.unlink)(each)
        _sync(os.path.dirname(path))


def _tree(path: str) -> list[str]:
    """Its folders are opened to their owner on the way, since tools such as Go leave read-only ones."""

    def opened(each: str) -> str:
        with suppress(OSError):
            if stat.S_ISDIR(mode := os.lstat(each).st_mode) and mode & 0o700 != 0o700:
                os.chmod(each, mode | 0o700)
        return each

    is_folder = stat.S_ISDIR(os.lstat(opened(path)).st_mode)
    return [path, *map(opened, below(path, math.inf) if is_folder else ())]


def _carry_over(source: str, destination: str) -> None:
    """To another filesystem, as from /tmp to the home directory. The source goes only once the copy is whole."""
    if os.statvfs(os.path.dirname(source)).f_flag & os.ST_RDONLY:
        raise JaildError("not_allowed", f"{quote(source)} cannot leave a read-only part of the sandbox. Copy it.")
    copy = f"{os.path.dirname(destination)}/.jaild-new-{os.urandom(8).hex()}"
    try:
        for path in _tree(source):
            _copy(path, copy + path.removeprefix(source))
        os.rename(copy, destination)
    finally:
        remove(copy)
    _sync(os.path.dirname(destination))
    remove(source)


def _copy(source: str, target: str) -> None:
    info = os.lstat(source)
    if stat.S_ISLNK(info.st_mode):
        os.symlink(os.readlink(source), target)
    elif stat.S_ISDIR(info.st_mode):
        os.mkdir(target)
        os.chmod(target, stat.S_IMODE(info.st_mode))
    else:
        require_regular(source, info)
        with open(source, "rb", buffering=0) as old, open(target, "xb", buffering=0) as new:
            while piece := old.read(PIECE):
                write_all(new.fileno(), piece)
            for name in os.listxattr(source):
                if name.startswith("user."):
                    os.setxattr(target, name, os.getxattr(source, name))
            os.chmod(target, stat.S_IMODE(info.st_mode))
            os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))
            os.fsync(new.fileno())
    _sync(os.path.dirname(target))


def _sync(folder: str) -> None:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)

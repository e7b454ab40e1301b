"""Reads an image's layers through before any is unpacked. umoci would quietly bend a bad name, and has no limits."""

import gzip
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import IO, cast

from jaild.admin.images.budget import BLOCK, Budget, cost
from jaild.admin.images.programs import Progress
from jaild.errors import JaildError, quote

MAX_DEPTH = 128
MAX_LINKS = 40  # on the way to one file, as in the kernel
_MAX_HEADER = 1 << 20

_Folder = dict[str, "_Folder | str"]  # its folders, and its links' targets


def check(paths: Sequence[str], budget: Budget) -> int:
    """Returns the most disk that unpacking them can take."""
    tree = _Tree()
    with Progress("checking its files") as progress:
        try:
            for path in paths:
                for member in _members(path):
                    tree.add(member)
                    budget.check_size(tree.size)
                    progress.show(tree.size)
        except (tarfile.TarError, OSError, EOFError, zlib.error, ValueError, RecursionError) as error:
            raise JaildError(
                "invalid_argument", f"A layer of the image is not a whole tar archive ({error}). Build it again."
            ) from None
    return tree.size


class _Bounded:
    """tarfile reads an extended header into memory whole, whatever size that claims."""

    def __init__(self, file: IO[bytes] | gzip.GzipFile) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_HEADER:
            raise tarfile.ReadError("a header is too long")
        return self._file.read(size)


def _members(path: str) -> Iterator[tarfile.TarInfo]:
    with open(path, "rb") as file, ExitStack() as stack:
        plain = stack.enter_context(gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file
        if not plain.peek(1):
            return
        with tarfile.TarFile(fileobj=cast(IO[bytes], _Bounded(plain))) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                yield member


class _Tree:
    """The folders and links that the entries so far would leave."""

    def __init__(self) -> None:
        self._root: _Folder = {}
        self.size = 0

    def add(self, member: tarfile.TarInfo) -> None:
        if member.size < 0:
            raise tarfile.ReadError("a size is negative")
        self.size += cost(member.size)
        if member.isdir() and member.name in ("", "."):
            return
        folder, name = self._place(member.name, member)
        if name.startswith(
            ".wh."
        ):  # a whiteout. After an opaque one the old links are kept, which errs on the safe side
            folder.pop(name.removeprefix(".wh."), None)
        elif member.isdir():
            if not isinstance(folder.get(name), dict):
                folder[name] = {}
        elif member.issym():
            folder[name] = member.linkname
        elif member.islnk() and isinstance(target := dict.get(*self._place(member.linkname, member)), str):
            folder[name] = target
        else:
            folder.pop(name, None)

    def _place(self, path: str, member: tarfile.TarInfo) -> tuple[_Folder, str]:
        names = _names(path)
        if path.startswith("/") or ".." in names or not names or names[-1] in (".wh.", ".wh..", ".wh..."):
            raise _leaves(member, f"as a hard link to {quote(path)}" if path != member.name else "by its name")
        trail, ahead, links = [self._root], names[-2::-1], 0
        while ahead:
            if (name := ahead.pop()) == "..":
                trail.pop()
                if not trail:
                    raise _leaves(member, "through a link")
                continue
            self.size += BLOCK * (name not in trail[-1])
            found = trail[-1].setdefault(name, {})
            if isinstance(found, dict):
                trail.append(found)
            elif found.startswith("/") or (links := links + 1) > MAX_LINKS:
                raise _leaves(member, f"through a link to {quote(found)}")
            else:
                ahead += reversed(_names(found))
            if len(trail) > MAX_DEPTH:
                raise JaildError(
                    "too_large", f"The image's {quote(member.name)} lies over {MAX_DEPTH} folders deep. Leave it out."
                )
        return trail[-1], names[-1]


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


def _leaves(member: tarfile.TarInfo, how: str) -> JaildError:
    return JaildError(
        "invalid_argument",
        f"The image's {quote(member.name)} leaves its root {how}. Do not trust this image; if it is yours, "
        "build it with plain relative names.",
    )

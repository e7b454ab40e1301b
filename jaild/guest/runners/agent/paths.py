"""A caller's paths, which may lead anywhere in the sandbox, and the kernel's errors about them."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from jaild.errors import Code, JaildError, quote

_FULL: tuple[Code, str] = "workspace_full", "was not written, because its disk is full. Delete files, then retry"
_EXPLANATIONS: dict[int | None, tuple[Code, str]] = {
    errno.ENOENT: ("not_found", "does not exist. Check the path"),
    errno.ENOSPC: _FULL,
    errno.EFBIG: _FULL,
    errno.EISDIR: ("invalid_argument", "is a directory. Name a file"),
    errno.ENOTDIR: ("invalid_argument", "needs a directory where there is a file. Check the path"),
    errno.ENOTEMPTY: ("invalid_argument", "is a directory that is not empty. Remove it first"),
    errno.ELOOP: ("invalid_argument", "is a loop of symbolic links. Remove one of them"),
    errno.ENAMETOOLONG: ("invalid_argument", "is too long. Keep each name within 255 bytes"),
    errno.EBUSY: ("not_allowed", "is a mount point, and stays. Change what is in it instead"),
    errno.EACCES: ("not_allowed", "is closed by its permissions. Change them with chmod"),
    errno.EROFS: (
        "not_allowed",
        "is in a read-only part of the sandbox. Use the home directory, /workspace or /tmp, or ask the operator for a "
        "policy with a writable system",
    ),
}
_FIXED: tuple[Code, str] = (
    "not_allowed",
    "needs a new name in / or /home, and no policy allows one. Use the home directory, /workspace or /tmp, or a "
    "writable image that has the folder",
)


def absolute(home: str, path: str) -> str:
    if "\0" in path:
        raise JaildError("invalid_argument", "The path holds a NUL. Give one such as 'data/a.csv'.")
    if path == "~" or path.startswith("~/"):
        path = home + path[1:]
    return "/" + os.path.normpath(os.path.join(home, path)).lstrip("/")


@contextmanager
def explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        other: tuple[Code, str] = "invalid_argument", f"could not be used: {error.strerror}. Check it with `ls -l`"
        name = str(error.filename) if error.errno in (errno.EROFS, errno.EACCES) else ""
        fixed = os.path.dirname(name) in ("/", "//", "/home") and not os.path.lexists(name)
        code, explanation = _FIXED if fixed else _EXPLANATIONS.get(error.errno, other)
        raise JaildError(code, f"{quote(path)} {explanation}.") from None

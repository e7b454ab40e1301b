"""[system.files]: settings files that a policy puts into every jail, for tools that read no variable."""

from itertools import combinations
from pathlib import PurePosixPath

from jaild.errors import quote
from jaild.policy.mounts import JAILS_OWN, overlap

MAX_FILES, MAX_TEXT = 16, 65536


def check(files: dict[str, str], taken: list[str]) -> None:
    """`taken` are the paths that mounts or languages need."""
    if len(files) > MAX_FILES:
        raise ValueError(f"system.files: at most {MAX_FILES}, not {len(files)}")
    for path, text in files.items():
        plain = path == str(PurePosixPath("/", *(name for name in path.split("/") if name != "..")))
        if not plain or not path.isprintable() or len(path.encode()) > 255:
            raise _wrong(path, "it must be a plain absolute path of at most 255 bytes")
        if len(text) > MAX_TEXT:
            raise _wrong(path, "its text must be at most 64 KiB")
        for place in (*JAILS_OWN, *taken):
            if overlap(path, place):
                raise _wrong(path, f"it overlaps {place}, which a jail needs; choose a place such as /.config/NAME")
    for one, other in combinations(files, 2):
        if overlap(one, other):
            raise _wrong(other, f"it overlaps the file {quote(one)}")


def _wrong(path: str, problem: str) -> ValueError:
    return ValueError(f"system.files.{quote(path)}: {problem}")

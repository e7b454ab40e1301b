"""[mounts]: which of the host's folders a policy may show, and where."""

import os
import stat
from collections.abc import Iterable, Iterator
from itertools import combinations
from pathlib import PurePosixPath

from jaild import locations
from jaild.errors import quote

MAX_MOUNTS = 16  # each is a descriptor in the launcher's request
BESIDE_USR = ("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
NEVER_AN_IMAGES = ("/dev", "/proc", "/sys", "/tmp", "/code", "/output", "/workspaces", "/jaild", "/.layers", "/.cover")
JAILS_OWN = (*BESIDE_USR, "/usr", "/etc", "/var/tmp", "/var/empty", locations.TOOLCHAINS, *NEVER_AN_IMAGES)
_NEVER_SHOWN = ("/dev", "/proc", "/sys", os.path.dirname(locations.CONFIG))


def tidied(mounts: dict[str, str]) -> dict[str, str]:
    """Checks what needs no look at the host, and gives each target its one spelling."""
    if len(mounts) > MAX_MOUNTS:
        raise ValueError(f"mounts: at most {MAX_MOUNTS} folders, not {len(mounts)}; mount one that holds several")
    for target, source in mounts.items():
        for path in (target, source):
            if not path.startswith("/") or not path.isprintable() or ".." in path.split("/"):
                raise _wrong(target, f"{quote(path)} must be an absolute path of printable text, with no '..'")
            if len(path.encode()) > 1024 or any(len(name.encode()) > 255 for name in path.split("/")):
                raise _wrong(target, "a path may have 1024 bytes, and each name in it 255")
    for one, other in combinations(mounts, 2):
        if overlap(one, other):
            raise _wrong(other, f"it overlaps the mount at {quote(one)}; give each folder a place of its own")
    check_targets(mounts, JAILS_OWN)
    return {str(_path(target)): source for target, source in mounts.items()}


def check_targets(mounts: Iterable[str], taken: Iterable[str]) -> None:
    for place in taken:
        for target in mounts:
            if overlap(target, place):
                raise _wrong(target, f"it overlaps {place}, which a jail needs; choose a place such as /data")


def check_sources(mounts: dict[str, str]) -> None:
    check_apart(mounts, {path: path for path in _NEVER_SHOWN})
    for target, source in mounts.items():
        try:
            mode = os.stat(source).st_mode
        except OSError as error:
            if isinstance(error, PermissionError) and os.geteuid() != 0:
                continue  # the supervisor can look, and will
            hint = unit_hint(source) or "; the host's folder goes to the right of the ="
            raise _wrong(target, f"{quote(source)} cannot be opened ({error.strerror}){hint}") from None
        if not stat.S_ISDIR(mode):
            raise _wrong(target, f"{quote(source)} is not a folder; name the folder that holds it")
        if not mode & stat.S_IXOTH:
            cure = "a jail reads only what every account may, so run `chmod -R o+rX` on it"
            raise _wrong(target, f"{quote(source)} is closed to other accounts; {cure}{unit_hint(source)}")


def check_apart(mounts: dict[str, str], private: dict[str, str]) -> None:
    """`private` gives a description for each host path that no source may hold or lie in."""
    for target, source in mounts.items():
        for path, description in private.items():
            if overlap(os.path.realpath(source), os.path.realpath(path)):
                raise _wrong(target, f"{quote(source)} overlaps {description}, which no jail may see")


def warnings(mounts: dict[str, str], installed: bool) -> Iterator[str]:
    """What is allowed, but is not what the operator is likely to expect."""
    for target, source in mounts.items():
        if installed and (hint := unit_hint(source)):
            yield f"mounts.{quote(target)}: {hint.removeprefix('; ')}"
        for point in _mount_points():
            if PurePosixPath(os.path.realpath(source)) in PurePosixPath(point).parents:
                yield f"mounts.{quote(target)}: {quote(point)} is a mount of its own, and needs a line of its own"


def _mount_points() -> list[str]:
    with open("/proc/self/mounts", "rb") as table:
        escaped = sorted({line.split(b" ")[1] for line in table})
    return [os.fsdecode(point.decode("unicode_escape").encode("latin-1")) for point in escaped]


def unit_hint(source: str, cure: str = "or bind-mount the folder into /srv") -> str:
    for place in locations.HIDDEN_FROM_THE_SERVICE:
        if _path(os.path.realpath(source)).is_relative_to(place):
            return f"; the installed service cannot see {place}, so move {cure}"
    return ""


def _path(text: str) -> PurePosixPath:
    return PurePosixPath("/" + text.lstrip("/"))  # pathlib keeps two leading slashes


def overlap(one: str, other: str) -> bool:
    return _path(one).is_relative_to(_path(other)) or _path(other).is_relative_to(_path(one))


def _wrong(target: str, problem: str) -> ValueError:
    return ValueError(f"mounts.{quote(target)}: {problem}")

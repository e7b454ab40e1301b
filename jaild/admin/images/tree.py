"""Makes an unpacked tree fit for the store, and describes it. Runs in a workshop, once nothing else does."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from jaild.admin import apt_sources
from jaild.admin.apt_sources import Entry
from jaild.admin.images.budget import Budget, usage
from jaild.admin.images.layers import MAX_LINKS
from jaild.errors import JaildError
from jaild.policy.images import MAX_TOP_LEVEL, Text
from jaild.policy.sizes import Size

ROOT = "root"  # in the draft
_MAX_TEXT = Size(1 << 16)
_MAX_SOURCES = 256
_FOR_DPKG = {
    "/usr/sbin/policy-rc.d": (
        0o755,
        "#!/bin/sh\n# A jail has no init system to start a package's services.\nexit 101\n",
    ),
    "/etc/apt/apt.conf.d/00jaild": (
        0o644,
        """\
// A jail has one uid, nobody to answer questions, and a quota.
APT::Sandbox::User "root";
Acquire::https::CaInfo "/jaild/etc/ca-certificates.crt";
Acquire::EnableSrvRecords "false";
APT::Get::Assume-Yes "true";
Dpkg::Options { "--force-confdef"; "--force-confold"; };
Dpkg::Use-Pty "false";
APT::Keep-Downloaded-Packages "false";
Binary::apt::APT::Keep-Downloaded-Packages "false";
Dir::Cache::srcpkgcache "";
""",
    ),
}


class Apt(Struct, frozen=True):
    """Where an image's own apt looks."""

    release: Text
    listed: list[Entry]  # in sources.list
    parts: list[Entry]  # in sources.list.d


class Contents(Struct, frozen=True):
    size: int
    passwd: Text
    group: Text
    apt: Apt | None


def finish(budget: Budget) -> Contents:
    for path in _walk():
        _normalise(path)
    if has_dpkg := os.path.isfile(inside("/usr/bin/dpkg")):
        for path, (mode, text) in _FOR_DPKG.items():
            put(path, text, mode)
    if (count := len(os.listdir(ROOT))) > MAX_TOP_LEVEL:
        raise JaildError(
            "too_large", f"The image has {count} names in /, and a jail takes {MAX_TOP_LEVEL}. Move some into a folder."
        )
    for top in Path(ROOT).iterdir():
        if not (top.name + (os.readlink(top) if top.is_symlink() else "")).isprintable():
            problem = f"The name or target of the image's {'/' + top.name!a} is not printable UTF-8"
            raise JaildError("invalid_argument", f"{problem}. Rename it, or move it into a folder.")
    budget.check_size(size := usage(ROOT))
    return Contents(size, _text("/etc/passwd"), _text("/etc/group"), _apt() if has_dpkg else None)


def digest() -> str:
    """Of every name, mode and byte."""
    total = hashlib.sha256()
    for path in _walk():
        mode, content = os.lstat(path).st_mode, b""
        if stat.S_ISREG(mode):
            with open(path, "rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
        elif stat.S_ISLNK(mode):
            content = os.readlink(os.fsencode(path))
        total.update(b"%s\0%o\0%s\0" % (os.fsencode(path), mode, content))
    return f"sha256:{total.hexdigest()}"


def inside(path: str) -> str:
    """Where `path` leads for a program whose root is the image."""
    done: list[str] = []
    ahead, links = path.split("/")[::-1], 0
    while ahead:
        name = ahead.pop()
        if name in ("", ".", ".."):
            done = done[:-1] if name == ".." else done
        elif not os.path.islink(here := os.path.join(ROOT, *done, name)):
            done.append(name)
        elif (links := links + 1) > MAX_LINKS:
            raise JaildError("invalid_argument", f"The image's {path} is a loop of links. Build it again without.")
        else:
            target = os.readlink(here)
            done = [] if target.startswith("/") else done
            ahead += target.split("/")[::-1]
    return os.path.join(ROOT, *done)


def put(path: str, text: str, mode: int = 0o644) -> None:
    folder = Path(inside(os.path.dirname(path)))
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / os.path.basename(path)
    file.unlink(missing_ok=True)
    file.write_text(text)
    file.chmod(mode)


def _walk() -> Iterator[str]:
    """In one order, and each folder before it is opened."""
    ahead = [ROOT]
    while ahead:
        yield (path := ahead.pop())
        if not os.path.islink(path) and os.path.isdir(path):
            ahead += [f"{path}/{name}" for name in sorted(os.listdir(path))]


def _normalise(path: str) -> None:
    mode = os.lstat(path).st_mode
    if stat.S_ISLNK(mode):
        return
    if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
        os.unlink(path)
        return
    if names := os.listxattr(path):
        os.chmod(path, 0o700)
    for name in names:
        with suppress(PermissionError):  # a label that the host gave it
            os.removexattr(path, name)
    wanted = mode & 0o1777 | (0o755 if stat.S_ISDIR(mode) else 0o555 if mode & 0o111 else 0o444)
    if names or wanted != stat.S_IMODE(mode):
        os.chmod(path, wanted)


def _text(path: str) -> str:
    if not os.path.isfile(found := inside(path)):
        return ""
    if os.path.getsize(found) > _MAX_TEXT:
        raise JaildError("too_large", f"The image's {path} is over {_MAX_TEXT}. Build it with a shorter one.")
    return Path(found).read_text(errors="replace").replace("\0", "")


def _apt() -> Apt:
    def entries(*paths: str) -> list[Entry]:
        return apt_sources.entries(source for path in paths for source in apt_sources.parse(path, _text(path)))

    folder = "/etc/apt/sources.list.d"
    names = sorted(os.listdir(inside(folder))) if os.path.isdir(inside(folder)) else []
    release = apt_sources.release(_text("/etc/os-release") or _text("/usr/lib/os-release"))
    parts = entries(*(f"{folder}/{name}" for name in names if name.endswith((".list", ".sources"))))
    return Apt(release, entries("/etc/apt/sources.list")[:_MAX_SOURCES], parts[:_MAX_SOURCES])

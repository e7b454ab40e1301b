"""The store of container images, as it is read. `jaild image` writes it.

    names/NAME              a link to ../sha256/HEX
    sha256/HEX/image.json   a `Manifest`
    sha256/HEX/root/        its files: root's, readable by all, and only folders, links and regular files
    sha256/HEX/apt.json     its release and apt sources, for `allow-registry`
    drafts/                 images that are being made
    sudo                    a static program, which jails with a writable system get

Whoever uses an image holds a shared `flock` on its folder, and whoever removes it an exclusive one.
"""

import os
import re
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from jaild.errors import JaildError, quote

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
MAX_TOP_LEVEL = 64  # names in an image's root: each is a descriptor in the launcher's request
MAX_MANIFEST = 1 << 20
MAX_VARIABLES = 1024  # the supervisor goes through them for each session

Digest = Annotated[str, Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]
Variable = Annotated[str, Meta(pattern=r"\A[^=\x00]+\Z")]
Text = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z", max_length=1 << 16)]


class Manifest(Struct, frozen=True, kw_only=True):
    """All that root knows of an image. It opens no file inside one, since any may be a link to the host's."""

    digest: Digest
    reference: str  # what it was pulled from, with no password
    created: float
    size: int  # unpacked
    env: Annotated[dict[Variable, Text], Meta(max_length=MAX_VARIABLES)] = {}
    passwd: Text = ""  # its /etc/passwd
    group: Text = ""


class Store:
    def __init__(self, path: str) -> None:
        self.path, self.sudo = path, f"{path}/sudo"

    def link(self, name: str) -> str:
        return f"{self.path}/names/{name}"

    def folder(self, digest: str) -> str:
        return f"{self.path}/sha256/{digest.removeprefix('sha256:')}"

    def names(self) -> tuple[str, ...]:
        try:
            return tuple(sorted(name for name in os.listdir(f"{self.path}/names") if re.fullmatch(NAME, name)))
        except FileNotFoundError:
            return ()

    def digest_of(self, name: str) -> str | None:
        try:
            return f"sha256:{os.path.basename(os.readlink(self.link(name)))}" if re.fullmatch(NAME, name) else None
        except FileNotFoundError:
            return None
        except OSError as error:
            problem = f"{self.link(name)} cannot be read as a link ({error.strerror})"
            raise JaildError("invalid_config", f"{problem}. Copy the store with its links, as `cp -a` does.") from None

    def require(self, name: str) -> str:
        if digest := self.digest_of(name):
            return digest
        raise JaildError(
            "not_found",
            f"This host has no image {quote(name, 70)}. `jaild image list` shows the operator those that it has, and "
            "`jaild image pull` adds one.",
        )

    def manifest(self, digest: str) -> Manifest:
        with open(f"{self.folder(digest)}/image.json", "rb") as file:
            return msgspec.json.decode(file.read(MAX_MANIFEST), type=Manifest)

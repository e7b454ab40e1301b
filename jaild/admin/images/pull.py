"""Pulls an image with skopeo, and unpacks it with umoci."""

import hashlib
import platform
import time
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from jaild.admin.images import caller, layers, local, programs, tree
from jaild.admin.images.adding import FOR_APT, Added, add
from jaild.admin.images.budget import Budget
from jaild.admin.images.reference import Reference
from jaild.admin.images.store import Shelf
from jaild.admin.images.workshop import DRAFT, printable
from jaild.errors import JaildError, quote
from jaild.policy.config import Config
from jaild.policy.images import Digest, Manifest, Text, Variable
from jaild.policy.sizes import Size

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_LAYOUT = "layout"  # in the draft

T = TypeVar("T")


class _Blob(Struct):
    digest: Digest
    size: int = 0


class _Listing(Struct):
    """A manifest, or an index of them."""

    layers: list[_Blob] | None = None
    manifests: list[_Blob] | None = None


class _Process(Struct):
    env: list[Text] | None = field(name="Env", default=None)


class _Settings(Struct):
    os: str = ""
    architecture: str = ""
    config: _Process | None = None


class _Identity(Struct):
    digest: Digest
    download: int  # 0 if it is not known


class _Variables(Struct):
    env: dict[Variable, Text]


def pull(config: Config, text: str, name: str | None, max_size: Size) -> Added:
    reference = Reference.parse(text)
    name = reference.default_name() if name is None else name
    return add(config, name, max_size, ["skopeo", "umoci"], lambda shelf, budget: _make(shelf, budget, reference))


def _make(shelf: Shelf, budget: Budget, reference: Reference) -> str:
    workshop, access = shelf.workshop(), caller.access_to(reference)
    source = reference if reference.is_remote else local.bring(reference, workshop.folder, budget)
    skopeo = _Skopeo(source, access.env, budget)
    identity = workshop.do(skopeo.identify, _Identity, online=source.is_remote, home=access.home)
    if identity.digest in shelf.digests():
        return identity.digest
    env = workshop.do(lambda: skopeo.fetch(identity), _Variables, online=source.is_remote, home=access.home).env
    workshop.do(lambda: _unpack(budget), type(None))
    contents = workshop.do(lambda: tree.finish(budget), tree.Contents)
    manifest = Manifest(
        digest=identity.digest,
        reference=printable(str(reference)),
        created=time.time(),
        size=contents.size,
        env=(FOR_APT if contents.apt else {}) | env,
        passwd=contents.passwd,
        group=contents.group,
    )
    shelf.add(workshop, manifest, contents.apt)
    return identity.digest


class _Skopeo:
    """Its methods run in a workshop."""

    def __init__(self, source: Reference, env: dict[str, str], budget: Budget) -> None:
        self._source, self._env, self._budget = source, env, budget

    def identify(self) -> _Identity:
        raw = self._run("inspect", "--raw", *self._insecure("--"), self._pinned(self._source.digest))
        digest = f"sha256:{hashlib.sha256(raw).hexdigest()}"
        if not self._is_filed_under(digest):
            raise JaildError(
                "invalid_argument",
                f"The image's digest is {digest}, which is not the one that it goes by. "
                "It was damaged or changed: get it from another source.",
            )
        return _Identity(digest, sum(layer.size for layer in _decode(raw, _Listing).layers or ()))

    def fetch(self, identity: _Identity) -> _Variables:
        source = self._pinned(identity.digest)
        settings = _decode(self._run("inspect", "--config", *self._insecure("--"), source), _Settings)
        own = f"linux/{_ARCHITECTURES.get(platform.machine(), platform.machine())}"
        if (found := f"{settings.os}/{settings.architecture}") != own:
            raise JaildError(
                "invalid_argument",
                f"The image is for another architecture or system, {quote(found)}. Pull one that is built for {own}.",
            )
        self._budget.check_size(identity.download)
        self._budget.check_disk(".", identity.download)
        # umoci cannot read zstd.
        options = ["--remove-signatures", "--dest-compress-format=gzip", "--dest-compress-level=1"]
        arguments = ["copy", "--quiet", "--retry-times=3", *options, *self._insecure("--src-")]
        self._run(*arguments, source, f"oci:{_LAYOUT}:image", title="fetching the image", total=identity.download)
        pairs = (entry.partition("=") for entry in (settings.config and settings.config.env) or ())
        return _Variables({name: value for name, equals, value in pairs if name and equals})

    def _is_filed_under(self, digest: str) -> bool:
        """skopeo checks every other blob, but not always the first."""
        source, blob = self._source, f"blobs/{digest.replace(':', '/')}"
        if source.transport == "oci-archive":
            return blob.encode() in programs.run(["tar", "-tf", source.place], "Save the image again.", self._budget)
        return Path(source.place, blob).exists() if source.transport == "oci" else source.digest in ("", digest)

    def _pinned(self, digest: str) -> str:
        """A tag may move between two requests."""
        source = self._source
        return str(replace(source, tag="", digest=digest) if digest and source.is_remote else source)

    def _insecure(self, prefix: str) -> list[str]:
        return [f"{prefix}tls-verify=false"] if self._source.is_loopback else []

    def _run(self, *arguments: str, title: str = "", total: int = 0) -> bytes:
        cure = "Check the reference, and that the image is whole."
        if self._source.is_remote:
            cure = "Check the reference and the network. For a private image, run `sudo skopeo login` first."
        argv = ["skopeo", f"--tmpdir={DRAFT}/tmp", *arguments]
        return programs.run(argv, cure, self._budget, fills=_LAYOUT, title=title, total=total, env=self._env)


def _unpack(budget: Budget) -> None:
    def blob(entry: _Blob) -> str:
        return f"{_LAYOUT}/blobs/{entry.digest.replace(':', '/')}"

    (entry,) = _decode(Path(_LAYOUT, "index.json").read_bytes(), _Listing).manifests or list[_Blob]()
    size = layers.check([*map(blob, _decode(Path(blob(entry)).read_bytes(), _Listing).layers or ())], budget)
    budget.check_disk(".", size)
    argv = ["umoci", "--log=error", "raw", "unpack", "--rootless", "--image", f"{_LAYOUT}:image", tree.ROOT]
    programs.run(argv, "The image is damaged. Build it again.", budget, fills=tree.ROOT, title="unpacking", total=size)


def _decode(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise JaildError(
            "invalid_argument", f"The image's description is malformed ({error}). Build it again."
        ) from None

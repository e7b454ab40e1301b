"""What names an image: a reference as skopeo takes it, or a bare one as Docker does."""

import os
import re
from dataclasses import dataclass
from ipaddress import ip_address

from jaild.errors import JaildError, quote
from jaild.policy.network import is_address, is_localhost

EXPORTERS = {"docker-daemon": "docker", "containers-storage": "podman"}
_TAKE_A_TAG = ("oci", "oci-archive", "docker-archive")
_TRANSPORTS = (*_TAKE_A_TAG, "dir", "sif", "tarball", *EXPORTERS)
_REMOTE = re.compile(
    r"(?P<place>(?:(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9a-f:]+\])(?::[0-9]+)?/)?[a-z0-9][a-z0-9._/-]*)"
    r"(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Reference:
    transport: str
    place: str  # a repository, a path, or a name in Docker's or Podman's own store
    tag: str = ""
    digest: str = ""

    @classmethod
    def parse(cls, text: str) -> "Reference":
        transport, _, rest = text.partition(":")
        if transport in _TRANSPORTS and rest:
            place, _, tag = rest.partition(":") if transport in _TAKE_A_TAG else (rest, "", "")
            return cls(transport, place, tag)
        if found := _REMOTE.fullmatch(text.removeprefix("docker://")):
            return cls("docker", found["place"], found["tag"] or "", found["digest"] or "")
        if re.search("@(?!sha256:)", text):
            raise JaildError("invalid_argument", "A reference holds no password. Use `skopeo login` or `docker login`.")
        raise JaildError(
            "invalid_argument",
            f"{quote(text)} is not a reference to an image. Write [HOST/]NAME[:TAG][@sha256:HEX], "
            f"or start with one of {', '.join(f'{each}:' for each in _TRANSPORTS)}.",
        )

    def __str__(self) -> str:
        ending = f":{self.tag}" * bool(self.tag) + f"@{self.digest}" * bool(self.digest)
        return f"{self.transport}:{'//' * self.is_remote}{self.place}{ending}"

    @property
    def is_remote(self) -> bool:
        return self.transport == "docker"

    @property
    def registry(self) -> str:
        """As HOST[:PORT], or "" where skopeo chooses it."""
        first, slash, _ = self.place.partition("/")
        return first if self.is_remote and slash and (first == "localhost" or re.search("[.:]", first)) else ""

    @property
    def is_loopback(self) -> bool:
        host = re.sub(r":[0-9]+$", "", self.registry).strip("[]").lower()
        return ip_address(host).is_loopback if is_address(host) else is_localhost(host)

    def default_name(self) -> str:
        """python:3.12 gives python-3.12, and oci-archive:/srv/tools.tar gives tools."""
        name = os.path.basename(self.place if self.is_remote else os.path.abspath(self.place))
        name = re.sub(r"(\.tar(\.\w+)?|\.tgz|\.sif|:latest)$", "", name)
        tag = os.path.basename(self.tag).removesuffix("latest")
        return re.sub(r"[^A-Za-z0-9._-]+", "-", f"{name}-{tag}").strip("._-")[:64]

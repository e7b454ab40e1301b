"""[cluster] in jaild.toml. The supervisor only hands it to the cluster agent, and opens none of its files."""

import os
import socket
from typing import Annotated, Self

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from jaild.policy.tomlfile import expect

_HOST = r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)"
_PORT = r":([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"


class Cluster(Struct, frozen=True, kw_only=True):
    name: str = field(default_factory=socket.gethostname)
    address: str
    etcd: Annotated[tuple[str, ...], Meta(min_length=1)]
    prefix: str = "/jaild"
    ca: str
    certificate: str
    key: str
    store: str
    secrets: str
    lease: Annotated[int, Meta(ge=3, le=600)] = 15
    checkpoint_interval: Annotated[float, Meta(ge=1, le=86400)] = 300
    checkpoints: Annotated[int, Meta(ge=1, le=10)] = 3

    def __post_init__(self) -> None:
        expect("name", [self.name], r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", "1 to 64 letters, digits, '.', '_' or '-'")
        reachable = r"(?!0\.0\.0\.0:|\[::\])" + _HOST + _PORT
        expect("address", [self.address], reachable, "the HOST:PORT that other hosts dial, like 10.0.0.1:7443")
        expect("etcd", self.etcd, f"https://{_HOST}{_PORT}/?", "like https://10.0.0.9:2379")
        expect("prefix", [self.prefix], r"(/[A-Za-z0-9._-]+)+", "like /jaild")
        if "@" in self.store:  # and it must not be quoted back
            raise ValueError("store must hold no password: the keys go in the file that `secrets` names")
        bucket = f"s3:https?://{_HOST}({_PORT})?(/[A-Za-z0-9_-][A-Za-z0-9._-]*)+/?"
        expect("store", [self.store], bucket, "like s3:https://HOST/BUCKET/FOLDER")

    def relative_to(self, directory: str) -> Self:
        paths = {key: os.path.join(directory, getattr(self, key)) for key in ("ca", "certificate", "key", "secrets")}
        return replace(self, **paths)

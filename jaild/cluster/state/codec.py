"""Records as keys and values. Each is sealed to its key, so whoever has only etcd can neither read nor forge one."""

import os
from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from jaild.cluster.base.credentials import Credentials
from jaild.cluster.state.etcd import Pair
from jaild.cluster.state.records import SHARED, Record
from jaild.errors import JaildError, quote
from jaild.protocol.identity import Who

R = TypeVar("R", bound=Record, covariant=True)
Key = tuple[type[Record], str]

_NONCE = 12
_KINDS = {kind.__name__.lower(): kind for kind in SHARED}


class Entry(NamedTuple, Generic[R]):
    record: R
    revision: int


class Codec:
    def __init__(self, prefix: str, credentials: Credentials) -> None:
        self._prefix, self._credentials = prefix, credentials
        self._cipher = ChaCha20Poly1305(credentials.derive("etcd"))
        self.everything = f"{prefix}:".encode()  # no prefix has a colon, so none lies within another
        self.shared = self.everything + b"shared/"
        self.tick = self.shared + b"tick"

    def name_of(self, who: Who) -> str:
        return self._credentials.derive("user", *who).hex()[:32]

    def key(self, kind: type[Record], name: str) -> bytes:
        return f"{self._prefix}:{'shared' if kind in SHARED else 'own'}/{kind.__name__.lower()}/{name}".encode()

    def parse(self, key: bytes) -> Key | None:
        """None for what is not a shared record that this release knows."""
        kind, _, name = key.removeprefix(self.shared).decode(errors="replace").partition("/")
        return (_KINDS[kind], name) if kind in _KINDS else None

    def seal(self, key: bytes, record: Record) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._cipher.encrypt(nonce, msgspec.msgpack.encode(record), key)

    def seal_all(self, changes: Mapping[Key, Record | None]) -> dict[bytes, bytes | None]:
        keyed = ((self.key(*key), record) for key, record in changes.items())
        return {key: None if record is None else self.seal(key, record) for key, record in keyed}

    def open(self, pair: Pair, kind: type[R]) -> Entry[R]:
        try:
            plain = self._cipher.decrypt(pair.value[:_NONCE], pair.value[_NONCE:], pair.key)
            return Entry(msgspec.msgpack.decode(plain, type=kind), pair.mod_revision)
        except (InvalidTag, ValueError):
            problem = f"This host's secret does not open {quote(pair.key.decode(errors='replace'))} in etcd"
            cure = "Give every host the same secret; if they have it, something else has written that key"
            raise JaildError("invalid_config", f"{problem}. {cure}.") from None

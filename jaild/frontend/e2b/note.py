"""What E2B's API must remember of a sandbox. The supervisor keeps it, unread."""

from typing import Self

import msgspec

from jaild.errors import JaildError
from jaild.protocol.sandboxes import MAX_NOTE, SandboxInfo


class Note(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    template: str = "base"
    metadata: dict[str, str] = {}
    env: dict[str, str] = {}  # for every process that is started in it
    public: bool = False  # its previews need no traffic token
    host: str | None = None  # the Host that its previews are sent, with ${PORT} for the port
    tls_ports: tuple[int, ...] = ()  # that speak HTTPS
    attempt: str | None = None  # identifies the request that made it, so that a retry makes no other

    @classmethod
    def of(cls, info: SandboxInfo) -> Self:
        try:
            return msgspec.json.decode(info.note, type=cls)
        except (ValueError, RecursionError):  # it was made with jaild's own client
            return cls()

    def encode(self) -> bytes:
        if len(encoded := msgspec.json.encode(self)) > MAX_NOTE:
            cure = "Put large values in a file in the sandbox."
            raise JaildError("too_large", f"metadata and envs together are over {MAX_NOTE >> 10} KiB. {cure}")
        return encoded

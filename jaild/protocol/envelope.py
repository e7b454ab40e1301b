"""Between a client and the supervisor: one Request at a time, Chunks either way, then one Reply or Refusal."""

from msgspec import Raw, Struct

from jaild.errors import Code

VERSION = 1


class Request(Struct, tag=True):
    version: int
    operation: Raw  # decoded after the version is checked
    tenant: str | None = None
    token: str | None = None
    oauth_user: str | None = None  # of `tenant`, on the front end's word


class Chunk(Struct, tag=True):
    """Part of a stream. From a client, empty data ends the stream."""

    data: bytes
    stream: int = 1


class Resize(Struct, tag=True):
    """A terminal's new size."""

    rows: int
    columns: int


class Reply(Struct, tag=True):
    result: Raw


class Refusal(Struct, tag=True):
    code: Code
    message: str

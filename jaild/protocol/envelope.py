"""Between a client and the supervisor: one Request at a time, Chunks either way, then one Reply or Refusal."""

from typing import TypeVar

from msgspec import Raw, Struct
from msgspec.msgpack import Decoder

from jaild.errors import Code, JaildError
from jaild.protocol import framing

VERSION = 1
T = TypeVar("T")


class Peer(Struct, frozen=True, tag=True):
    """Who has connected, from SO_PEERCRED. The cluster agent begins each connection with the one that it acts for."""

    uid: int
    account: str
    vouches: bool = False  # its group is accounts.OAUTH
    routed: bool = False  # it comes through the agent


class Request(Struct, tag=True):
    version: int
    operation: Raw  # decoded after the version is checked
    tenant: str | None = None
    token: str | None = None
    oauth_user: str | None = None  # of `tenant`, on the front end's word
    takes_notices: bool = False


class Chunk(Struct, tag=True):
    """Part of a stream. From a client, empty data ends the stream."""

    data: bytes
    stream: int = 1


class Resize(Struct, tag=True):
    """A terminal's new size."""

    rows: int
    columns: int


class Notice(Struct, tag=True):
    """Something that a cluster has to say besides the answer. A client that takes none is refused with it instead."""

    text: str


class Reply(Struct, tag=True):
    result: Raw


class Refusal(Struct, tag=True):
    code: Code
    message: str


class _Tag(Struct):
    type: str


_TAG = Decoder(_Tag)


def name_of(request: Request) -> str:
    """The operation's, which need not be one that exists."""
    return operation_of(request, _TAG).type[:40]


def operation_of(request: Request, decoder: Decoder[T]) -> T:
    try:
        return framing.decode(request.operation, decoder)
    except framing.ProtocolError as error:
        raise JaildError("invalid_argument", f"The request is not valid: {error}. Correct it and call again.") from None


def is_root(peer: Peer, request: Request) -> bool:
    return peer.uid == 0 and request.token is None and request.oauth_user is None

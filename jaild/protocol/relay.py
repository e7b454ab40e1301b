"""What the supervisor and the relay say to each other, on a socket pair for each jail."""

from ipaddress import IPv4Network
from typing import Literal

from msgspec import Struct

from jaild.policy.network import Rule, Server
from jaild.policy.secrets import Grant

MAX_MESSAGE = 4096
MAX_NOTE = 800
MAX_NOTES = 10

# A jail's loopback covers all of 127/8. Its upper half stands in for allowed names.
STAND_INS = IPv4Network("127.128.0.0/9")
DATABASE_ADDRESS = "127.127.0.1"

RELAY_UID = 0x7FFE_0000  # just past the jails' default range

DoorKind = Literal["resolver", "refusals", "database", "job"]


class Rules(Struct, frozen=True):
    """All that the relay learns of a policy. It comes on the relay's own socket, with a new jail's socket pair."""

    allow: tuple[Rule, ...]
    hosts: dict[str, str]
    proxy: Server | None
    isolated: bool
    database: tuple[str, int] | None  # host and port; the password never comes here
    generation: int  # how many relays served this jail before; see `StandIns`
    owner: int | None  # the user, whose jails share a bound on connections


class Keyring(Struct, frozen=True):
    """What the relay needs to put one jail's secrets into its requests."""

    grants: tuple[Grant, ...]  # as of the last reload
    ca_bundle: str  # the certificates that servers are verified with, beside the host's
    certified: tuple[Rule, ...] = ()  # the hosts that `identity` covers, which are fixed when the jail is built
    identity: bytes = b""


class Keys(Struct, tag=True):
    """To the relay, before any door and after each reload: a `Keyring`, in a memfd so that root need not wait."""


class Door(Struct, tag=True):
    """To the relay, with a socket in the jail that has something waiting on it."""

    kind: DoorKind


class Answer(Struct, tag=True):
    """To the relay: the answer to `Listen`, `Dial` or `Used`, with any sockets or an errno."""

    errno: int = 0


class Flush(Struct, tag=True):
    """To the relay: send every outstanding note, then `Flushed`."""


class Listen(Struct, tag=True):
    """To the supervisor: make a listener on a stand-in address in this jail."""

    address: str
    port: int


class Dial(Struct, tag=True):
    """To the supervisor: make an unconnected socket of each family in the job that publishes `port` to this jail."""

    port: int


class Note(Struct, tag=True):
    """To the supervisor: a sentence for the call's result."""

    text: str


class Used(Struct, tag=True):
    """To the supervisor, for the audit log: this secret will go to this host once there is an answer."""

    secret: str
    host: str
    port: int


class Flushed(Struct, tag=True):
    """To the supervisor: the answer to `Flush`."""


ToRelay = Keys | Door | Answer | Flush
ToSupervisor = Listen | Dial | Note | Used | Flushed

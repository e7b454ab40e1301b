"""Between two hosts: a Knock, and if it is welcome, one request as on the supervisor's socket.

So a request that finds its host dead or its user gone has not run, and can go elsewhere.
"""

import enum

from msgspec import Struct

from jaild.errors import JaildError
from jaild.protocol.envelope import Peer
from jaild.protocol.identity import Who
from jaild.protocol.operations import Name, Operation


class Advice(enum.Enum):
    """For a user who has no live owner."""

    WAIT = "wait"  # and ask this host again
    ANOTHER = "another"  # may be quicker
    UNABLE = "unable"  # it has tried. If every host has, that is the answer


class Knock(Struct, tag=True):
    peer: Peer
    who: Who | None  # None: it is for the host itself
    restore: bool = True  # False: the user is about to be purged


class Welcome(Struct, tag=True):
    pass


class NotNow(Struct, tag=True):
    reason: str
    advice: Advice


class Declined(JaildError):
    """Nothing ran, and asking again, or asking another host, may work."""

    def __init__(self, reason: str, advice: Advice = Advice.ANOTHER) -> None:
        super().__init__("unavailable", reason)
        self.advice = advice


class TakeUser(Operation):
    """-> None. The sender has offered this user."""

    who: Who


class CatchUp(Operation):
    """-> None, once the host's supervisor has the tokens and disabled users of that revision."""

    revision: int


class DescribeHost(Operation):
    """-> Health"""


class Health(Struct):
    unsaved: int
    problem: str


# What root's commands ask of any host's agent.


class GetStatus(Operation):
    """-> Status"""

    users: bool = False


class Drain(Operation):
    """-> int, the number of users that it moved"""

    host: Name | None = None  # None: this one


class Leave(Operation):
    """-> str, what became of the host's users"""

    host: Name | None = None


class HostStatus(Struct):
    name: str
    address: str | None
    state: str  # serving, draining or down
    users: int
    unsaved: int | None  # users with changes that were found, and are not yet in a checkpoint
    problem: str
    version: str | None


class AsideStatus(Struct):
    host: str
    tenant: str
    user: str
    kept_as: str
    since: float


class UserStatus(Struct):
    tenant: str
    user: str
    host: str
    fence: int
    checkpoint: float | None


class Status(Struct):
    host: str
    hosts: list[HostStatus]
    aside: list[AsideStatus]
    users: list[UserStatus]

"""What a host's cluster agent asks of its supervisor. Root knows nothing of other hosts, etcd or the store."""

from typing import Annotated

from msgspec import Meta, Struct

from jaild.policy.cluster import Cluster
from jaild.protocol.envelope import Peer
from jaild.protocol.identity import Who
from jaild.protocol.operations import Name, Operation, UserOperation
from jaild.protocol.results import SavedToken, SavedWorkspace

HostId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]


class Standing(Struct):
    id: str | None  # None: the host is in no cluster
    attached: bool  # an agent is
    settings: Cluster | None
    sessions: int  # these three are from [host]
    workspaces_per_tenant: int
    drain_timeout: float


class Handed(Struct, tag=True):
    """A client's connection, whose descriptor comes with this."""

    peer: Peer
    unread: bytes  # what the supervisor had taken from it


class Ended(Struct, tag=True):
    """A session of this user's."""

    who: Who


class Access(Struct):
    tokens: list[SavedToken]
    disabled: list[Who]


class Holding(Struct):
    """A workspace or a snapshot."""

    saved: SavedWorkspace
    stamp: str  # differs whenever the image may. Empty: it has no image yet
    busy: bool = False  # it has a job, a context or a sandbox's processes
    sandbox: tuple[str, str] | None = None  # its key, and the account that has seen that


class GetLinkKey(Operation):
    """-> bytes | None: what all of the cluster's front ends under this account share. None outside a cluster."""


class GetStanding(Operation):
    """-> Standing"""


class SetMembership(Operation):
    """-> None. While the host has an id, it serves users only through its agent, and only under a lease."""

    id: HostId | None


class Attach(Operation):
    """Sends, bare and not in Chunks, a Handed for each client's connection and each Ended, until the agent hangs up."""


class ExtendLease(Operation):
    """-> None. When it runs out, every call is cut off and every session is stopped."""

    until: float  # on CLOCK_BOOTTIME, so that neither a late message nor a wrong date prolongs it


class GetAccess(Operation):
    """-> Access"""


class SetAccess(Operation):
    """-> None. It replaces all tokens and disabled users."""

    access: Access


class ListHoldings(UserOperation):
    """-> list[Holding]. Everyone's, if no user is named."""


class StopUser(UserOperation, kw_only=True):
    """-> None. Ends all of the user's sessions."""

    cause: Name  # it follows "The session"


class AdoptUser(UserOperation, kw_only=True):
    """-> None, or how what came is damaged, and then nothing is taken. As Restore, for a user who has nothing here."""

    workspaces: list[SavedWorkspace]


class RetireUser(UserOperation, kw_only=True):
    """-> None. Moves the user's workspaces and snapshots to another tenant, or deletes them. Tokens stay."""

    into: Name | None

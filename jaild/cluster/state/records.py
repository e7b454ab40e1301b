"""Everything that a cluster keeps in etcd. Fields are only ever added, with defaults, so that releases can mix.

A record's key is its kind and a name. A host's name there is its id, and a user's is a keyed hash.
"""

from msgspec import Struct

from jaild.protocol.identity import OWN_TENANTS, Who
from jaild.protocol.results import SavedToken, SavedWorkspace

FORMAT = 1
ASIDE_TENANTS = f"{OWN_TENANTS}aside:"


class Record(Struct, frozen=True):
    pass


class Member(Record, frozen=True):
    name: str
    address: str  # so that a copy of its disk cannot pass for it
    proof: str  # an empty repository, by which later hosts know the cluster's store
    draining: bool = False  # it takes no users
    joining: bool = False  # not all of its users and tokens are entered yet
    removed: bool = False  # while it was down, so it may still own users
    format: int = FORMAT


class Live(Record, frozen=True):
    """Lasts as long as the host's lease. Each of the host's transactions requires this very revision of it."""

    address: str
    fingerprint: str
    capacity: int
    version: str


class Owner(Record, frozen=True):
    """Its revision is the fence: whatever is published for the user requires that it has not changed."""

    who: Who
    host: str
    offered_to: str | None = None  # the user is stopped, and whole in the newest checkpoint


class Token(Record, frozen=True):
    saved: SavedToken


class Disabled(Record, frozen=True):
    who: Who


class Leftover(Record, frozen=True):
    """A copy of a user, on a host that is not the owner. Its name is random."""

    who: Who
    host: str
    keep: bool  # or else the host deletes it
    since: float
    aside: bool = False  # the host has moved it to a tenant of its own


class Item(Struct, frozen=True):
    id: str
    text: str
    binding: bool  # a client that takes no notices is refused with it


class News(Record, frozen=True):
    """What the next result in each of a user's workspaces has to say. One that was lost is told what main is."""

    by_workspace: dict[str, list[Item]]


class Sandboxes(Record, frozen=True):
    """Those in a user's newest checkpoint, so that they can be found while the owner is down."""

    who: Who
    keys: dict[str, tuple[str, str]]  # by name, the key and the account that has seen it


class Image(Struct, frozen=True):
    saved: SavedWorkspace
    snapshot: str | None  # restic's. None: the workspace has no image yet


class Checkpoint(Struct, frozen=True):
    time: float  # it has every write that was acknowledged before this, by its host's clock
    repository: str | None
    images: list[Image]


class Dossier(Record, frozen=True):
    """A user's checkpoints. Unlike the records above, no host keeps a copy of it."""

    checkpoints: list[Checkpoint] = []  # newest first
    published: int = 0  # how many, ever
    stamps: dict[str, str] = {}  # of the owner's images, when they were as the newest checkpoint has them
    repository: str | None = None  # that the owner writes to. A fail-over leaves it to the old owner
    repositories: list[str] = []  # all that may hold anything
    only_copy: bool = False  # the user joined with the host, and has no checkpoint yet


class Revoked(Record, frozen=True):
    """A token that no joining host may bring back. No host keeps a copy of this either."""


SHARED: tuple[type[Record], ...] = (Member, Live, Owner, Token, Disabled, Leftover, News, Sandboxes)

"""What the supervisor asks of the launcher. None of it is a caller's code, input or output."""

import enum
from typing import Literal

from msgspec import Struct

INSIDE_ID = 1000  # the uid and gid that every jail sees
HOSTNAME = "jail"
NAME_FILES = {"etc/hostname": f"{HOSTNAME}\n", "etc/hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n"}
LIBRARY = "library"  # begins the name of each descriptor from which a template imports jaild


class Role(enum.Enum):
    """What a jail's first process does once it is confined."""

    INIT = "init"
    WORKER = "worker"
    TEMPLATE = "template"


class Directory(Struct, tag=True):
    target: str
    owner: int = 0


class File(Struct, tag=True):
    target: str
    content: bytes


class Symlink(Struct, tag=True):
    target: str
    points_to: str


class Bind(Struct, tag=True):
    """A host path and its submounts, read-only."""

    target: str
    source: str
    device: bool = False


class Tree(Struct, tag=True):
    """A detached mount that came with the request, under its target's name."""

    target: str
    writable: bool = False


class Filesystem(Struct, tag=True):
    target: str
    kind: Literal["tmpfs", "proc", "devpts", "overlay"]
    options: str
    executable: bool = False
    writable: bool = True


class Hide(Struct, tag=True):
    """Cover a file or directory, if it exists, with an empty one. A mount there is let go first."""

    target: str


class Cover(Struct, tag=True):
    """Show a path of the finished, read-only root at the target too."""

    target: str
    source: str


Mount = Directory | File | Symlink | Bind | Tree | Filesystem | Hide | Cover


class AssembleRoot(Struct, tag=True):
    """Answered by Ready, with a descriptor of a mount namespace that holds nothing but this root."""

    mounts: list[Mount]


class Fork(Struct, tag=True):
    """Comes with the child's end of its control socket. There the child answers Ready, with its own pidfd."""

    reap: list[int]


class Spawn(Struct, tag=True, kw_only=True):
    """For that child, once it may go on. Answered by Ready again."""

    role: Role
    uid: int
    home: str
    mounts: list[Mount]
    filter: bytes
    descriptors: list[str]  # names for those that came with the request


class Reap(Struct, tag=True):
    """Until this, a dead jail's pid is not reused, so the supervisor can never mistake another process for it."""

    reap: list[int]

"""Sandboxes: each is a named workspace and one long-lived jail, whose init is an agent that listens on a port.

Root keeps their lifetimes and makes connections into them. It knows nothing of what is said there.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from jaild.protocol.operations import Name, Operation, Seconds, UserOperation

MAX_NOTE = 128 << 10
Hosts = Annotated[tuple[Name, ...], Meta(max_length=256)]  # as in a policy's network.allow
Purpose = Literal["command", "terminal", "code", "read", "write", "control", "port"]


class SandboxInfo(Struct, kw_only=True):
    name: str  # its workspace's: 20 lower-case letters and digits
    tenant: str
    user: str
    key: str  # whoever has this may connect to it. Empty for a token that has neither made nor resumed it
    note: bytes  # its maker's, unread
    created: float
    ends: float | None  # None: it is paused
    pause_at_end: bool  # or else it is deleted
    wake: bool  # a connection resumes it
    allow: tuple[str, ...] | None  # None: all that the policy allows
    boot: str | None  # its jail's id, so it changes whenever its processes are lost. None: it has no jail now
    writable: bool  # sudo works
    cpus: float
    memory: int
    disk_quota: int
    cpu_ms: float = 0  # these three are measured only when one sandbox is asked for
    memory_used: int = 0
    disk_used: int = 0


class Terms(Struct, frozen=True, kw_only=True):
    """What makes a workspace a sandbox, as the index and a backup hold it. `SandboxInfo` explains most fields."""

    key: str
    account: str  # that made it, or last resumed it
    tokens: tuple[str, ...]  # the ids of those that were given the key, which is good only while they all are
    seconds: float  # the last lifetime that it was given
    ends: float | None
    pause_at_end: bool
    wake: bool
    allow: tuple[str, ...] | None
    note: bytes


class CreateSandbox(UserOperation, kw_only=True):
    """-> SandboxInfo, once its agent listens. At most one of `image`, `snapshot` and `copy_of` is set."""

    seconds: Seconds
    pause_at_end: bool = False
    wake: bool = False
    image: Name | None = None  # None: the policy's system
    snapshot: Name | None = None
    copy_of: Name | None = None  # another sandbox
    allow: Hosts | None = None
    note: Annotated[bytes, Meta(max_length=MAX_NOTE)] = b""


class ListSandboxes(UserOperation, kw_only=True):
    """-> list[SandboxInfo], oldest first"""

    name: Name | None = None  # only this one, which must exist


class ResumeSandbox(UserOperation, kw_only=True):
    """-> SandboxInfo. It runs, and ends in `seconds`. It has a new key if the old one is no longer good."""

    name: Name
    seconds: Seconds
    shorten: bool = False  # even if it would have ended later


class PauseSandbox(UserOperation, kw_only=True):
    """-> bool: whether it was running"""

    name: Name
    keep_processes: bool = True


class NarrowSandbox(UserOperation, kw_only=True):
    """-> None. Its open connections to other hosts are cut."""

    name: Name
    allow: Hosts | None


class ListSandboxKeys(Operation):
    """-> dict[str, str], by name: of those that the caller's account made or last resumed, and so has seen before"""


class FindSandbox(Operation, kw_only=True):
    """-> SandboxInfo. A wrong key, or one whose token is no longer good, is `not_found` like a wrong name."""

    name: Name
    key: Name


class ConnectSandbox(FindSandbox, kw_only=True):
    """As ConnectPort; the Chunk holds a SandboxInfo. `conflict` if it is paused, `unavailable` if nothing listens."""

    port: Annotated[int, Meta(ge=1, le=65535)] | None = None  # None: the agent's
    purpose: Purpose = "port"  # this and the next are for the audit log
    sha256: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")] | None = None

"""What the supervisor answers. `jaild.client` hands these to its callers."""

import signal
from typing import Annotated, Literal

from msgspec import Meta, Struct

from jaild.protocol.identity import MAIN

Status = Literal["ok", "error", "compile_error", "signal", "timeout", "out_of_memory", "output_limit", "cancelled"]
RUN_SECONDS_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 30, 120, float("inf"))


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"SIG{number}"


class Identity(Struct):
    tenant: str
    user: str | None  # set when a token pins it
    version: str
    reflinks: bool = False  # the state directory shares blocks between files, so snapshots and forks copy nothing
    clustered: bool = False


class LanguageInfo(Struct):
    name: str
    aliases: tuple[str, ...]
    available: bool
    version: str | None
    packages: tuple[str, ...]
    note: str = ""
    libraries: dict[str, str] = {}  # name: version


class ListedLanguage(LanguageInfo):
    version_of: str = ""  # the package from which the client reads `version`
    host_packages: bool = False  # the caller's policy keeps the host's own libraries
    # Under an image, the client finds out in a jail whether it has these programs, and asks the first for its version.
    in_image: bool = False
    programs: tuple[str, ...] = ()
    version_arguments: tuple[str, ...] = ()


class Usage(Struct):
    wall_ms: float = 0
    cpu_ms: float = 0
    peak_memory_bytes: int = 0


class Output(Struct):
    """One stream. Past the inline limit, `head` and `tail` are its two ends and `file` holds all of it."""

    head: bytes = b""
    tail: bytes = b""
    size: int = 0
    file: str | None = None

    @property
    def truncated(self) -> bool:
        return self.size > len(self.head) + len(self.tail)

    @property
    def text(self) -> str:
        if not self.truncated:
            return (self.head + self.tail).decode(errors="replace")
        # The cuts may fall inside a character; dropping its pieces keeps U+FFFD for bytes that are really invalid.
        head = self.head.decode(errors="replace").removesuffix("\ufffd")
        tail = self.tail[:3].lstrip(bytes(range(0x80, 0xC0))) + self.tail[3:]
        omitted = self.size - len(self.head) - len(self.tail)
        return f"{head}\n[... {omitted} bytes omitted ...]\n{tail.decode(errors='replace')}"


class RunResult(Struct, kw_only=True):
    status: Status
    exit_code: int
    signal: str | None = None
    notes: list[str] = []
    usage: Usage
    stdout: Output
    stderr: Output
    language: str
    filepath: str | None = None  # where `filename` was saved
    context_fresh: bool | None = None
    context_outdated: bool = False  # it began under another policy, or with other toolchains
    figures: list[bytes] = []  # PNG, if the jail is honest
    changes: bytes | None = None  # the file worker's encoded Changes; the client turns it into `files_changed`
    files_changed: list[str] | None = None


class JobInfo(Struct, kw_only=True):
    id: str
    command: str  # a job's command, shortened; a context's language
    context: str | None  # a context's name
    started: float
    status: Status | Literal["running"]
    exit_code: int | None
    notes: list[str]
    terminal: tuple[int, int] | None
    ports: tuple[int, ...]
    first: int  # the offset of the oldest output that is still kept
    end: int
    dropped: str = ""  # why there is none before `first`; it follows "because"


class JobPage(Struct):
    job: JobInfo
    offset: int  # later than asked for, if the output there has been dropped
    data: bytes


class SnapshotInfo(Struct):
    name: str
    created: float
    workspace: str  # that it was taken of, which may since have been deleted


class NamedWorkspace(Struct):
    name: str
    created: float


class SessionInfo(Struct, kw_only=True):
    id: str
    workspace: str  # its path in a jail
    workspace_name: str = MAIN
    created: float
    limits: dict[str, int | float]
    disk_used: int
    disk_free: int
    disk_quota: int
    allowed_hosts: tuple[str, ...]
    image: str = ""  # the name of the container image that is its system; "" is the host's
    images: tuple[str, ...] = ()  # the names of all that a sandbox may choose
    writable_system: bool = False
    debuggers: bool = False
    templates: bool = False
    mounts: tuple[str, ...] = ()  # the operator's read-only folders, as a jail sees them
    secrets: dict[str, tuple[str, ...]] = {}  # the variable that holds each one's placeholder, and its hosts
    jobs: list[JobInfo]  # this workspace's
    snapshots: list[SnapshotInfo] = []  # the user's, oldest first
    workspaces: list[NamedWorkspace] = []  # the user's, main first


class Stopped(Struct):
    stopped: bool
    session_id: str | None


class JailInfo(Struct, kw_only=True):
    id: str
    tenant: str
    user: str
    workspace: str | None = None  # None: it has none, as with eval_code
    kind: str  # call, job, context, sandbox, transfer, worker or standby
    label: str
    pid: int
    age_seconds: float
    cpu_ms: float
    memory_bytes: int
    tasks: int
    host: str | None = None  # in a cluster


class TokenInfo(Struct):
    id: str
    tenant: str
    user: str | None
    created: float
    expires: float | None


class Reading(Struct, array_like=True):
    """One of the numbers from which the client makes its metrics."""

    name: str
    labels: tuple[str, ...]  # the tenant first; none for a number about the host
    value: float


class WorkspaceInfo(Struct, kw_only=True):
    tenant: str
    user: str
    name: str = MAIN
    created: float | None  # None: a user who was disabled before their first call, or purged since
    quota: int
    host_bytes: int  # what its image takes of the host's disk, with the blocks that it shares
    snapshots: int = 0  # all of the user's, on the row of the main workspace
    snapshot_bytes: int = 0
    active: bool
    disabled: bool
    host: str | None = None  # in a cluster


class PackedImage(Struct, kw_only=True):
    """A workspace's image without its holes."""

    size: Annotated[int, Meta(ge=1, le=1 << 50)]  # once unpacked
    length: Annotated[int, Meta(ge=0)]
    sha256: str
    suspect: bool = False  # it had write errors, and needs e2fsck before its next use
    preface: Annotated[int, Meta(ge=0, le=1 << 20)] = 0  # of its first bytes, this many are a sandbox's terms


class SavedWorkspace(Struct):
    """Or a snapshot of one."""

    tenant: str
    user: str
    uid: int  # 0 for a snapshot
    created: float
    image: PackedImage | None = None
    name: str = MAIN
    snapshot: str | None = None  # its own name; `name` is then the workspace that it was taken of


class SavedToken(Struct):
    id: str
    sha256: bytes
    tenant: str
    user: str | None
    created: float
    expires: float | None


class Catalog(Struct):
    """The index, as a backup holds it."""

    workspaces: list[SavedWorkspace]
    disabled: list[tuple[str, str]]
    tokens: list[SavedToken]

    def present(self) -> list[SavedWorkspace]:
        """Without the snapshots and named workspaces that were deleted before the backup reached them."""
        return [each for each in self.workspaces if each.image or (each.name, each.snapshot) == (MAIN, None)]

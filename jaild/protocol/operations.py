"""What a client may ask of the supervisor. Each docstring names the result, which is in results.py."""

from typing import Annotated

from msgspec import Meta, Struct

from jaild.protocol.files import Path, Reading, Writing
from jaild.protocol.results import Catalog

MAX_CODE = 4 << 20
MAX_STDIN = 8 << 20
MAX_WAIT = 50
MAX_TOKENS = 256

Name = Annotated[str, Meta(max_length=1024)]
Seconds = Annotated[float, Meta(gt=0)]
Dimension = Annotated[int, Meta(ge=1, le=1000)]


class Operation(Struct, tag=True, kw_only=True):
    pass


class UserOperation(Operation, kw_only=True):
    """Acts on one user of the caller's tenant: the token's user, or else "default", when none is named."""

    user: str | None = None


class WorkspaceOperation(UserOperation, kw_only=True):
    """Acts on one of that user's workspaces: the main one, when none is named. A job's id is then sought in all."""

    workspace: Name | None = None


class Identify(Operation):
    """-> Identity"""


class CheckTokens(Operation):
    """-> list[bool]: which of them are valid. It tells no more than trying each would."""

    tokens: Annotated[list[Name], Meta(max_length=MAX_TOKENS)]


class ListLanguages(WorkspaceOperation):
    """-> list[ListedLanguage]"""


class Run(WorkspaceOperation, kw_only=True):
    """-> RunResult"""

    code: Annotated[bytes, Meta(max_length=MAX_CODE)]
    language: Name | None = None  # None: the shell
    filename: Path | None = None
    working_directory: Path | None = None
    stdin: Annotated[bytes, Meta(max_length=MAX_STDIN)] = b""
    timeout: Seconds | None = None
    max_timeout: Seconds | None = None  # this and the next can only lower the policy's
    max_inline: Annotated[int, Meta(ge=1)] | None = None
    save_over: Annotated[int, Meta(ge=1)] | None = None  # also save a longer stream that fits inline
    context: Annotated[str, Meta(min_length=1, max_length=128)] | None = None
    scratch: bool = False  # no workspace
    host_system: bool = False  # the host's, whatever the policy's image: for jaild's own programs
    stream: bool = False  # output travels as Chunks
    more_stdin: bool = False  # further input does too
    terminal: tuple[Dimension, Dimension] | None = None  # rows and columns; bounded by job_timeout


class ReadFiles(WorkspaceOperation, kw_only=True):
    """-> the worker's encoded result"""

    request: Reading


class WriteFiles(WorkspaceOperation, kw_only=True):
    """-> the worker's encoded result"""

    request: Writing


class GetSession(WorkspaceOperation):
    """-> SessionInfo"""

    start: bool = True  # False starts and mounts nothing, and leaves empty what it then cannot tell


class StopSession(WorkspaceOperation):
    """-> Stopped"""

    session_id: Name | None = None
    reset_system: bool = False  # also discard what the workspace has changed in its system


class StartJob(WorkspaceOperation, kw_only=True):
    """-> JobInfo. With `confirm` that comes first as a Chunk, and the job is undone unless the client sends one."""

    command: Annotated[bytes, Meta(max_length=MAX_CODE)]
    working_directory: Path | None = None
    timeout: Seconds | None = None
    terminal: tuple[Dimension, Dimension] | None = None
    ports: Annotated[tuple[Annotated[int, Meta(ge=1024, le=65535)], ...], Meta(max_length=16)] = ()
    confirm: bool = False


class ReadJob(WorkspaceOperation, kw_only=True):
    """-> JobPage. Waits up to `wait` seconds while the job runs and has nothing at `offset`."""

    job_id: Name
    offset: Annotated[int, Meta(ge=0)] = 0
    length: Annotated[int, Meta(ge=0, le=1 << 20)] | None = None  # None: the policy's inline_output
    wait: Annotated[float, Meta(ge=0, le=MAX_WAIT)] = 0


class WriteJob(WorkspaceOperation, kw_only=True):
    """-> JobInfo, as it was just before the input"""

    job_id: Name
    data: Annotated[bytes, Meta(max_length=MAX_STDIN)]
    eof: bool = False


class StopJob(WorkspaceOperation, kw_only=True):
    """-> JobInfo"""

    job_id: Name


class ConnectPort(WorkspaceOperation, kw_only=True):
    """One Chunk, with a TCP socket that is connected to the port. The client hangs up when it has done with that."""

    port: Annotated[int, Meta(ge=1, le=65535)]
    job_id: Name | None = None  # None: the job that publishes the port, or else any jail that listens there


class CreateSnapshot(WorkspaceOperation, kw_only=True):
    """-> SnapshotInfo"""

    name: Name | None = None  # None: the next of snapshot-1, snapshot-2 and so on


class RestoreSnapshot(WorkspaceOperation, kw_only=True):
    """-> str, the name of the workspace that now holds it"""

    name: Name
    into: Name | None = None  # a new workspace; without it, `workspace` is rolled back


class DeleteSnapshot(UserOperation, kw_only=True):
    """-> None"""

    name: Name


class DeleteWorkspace(UserOperation, kw_only=True):
    """-> None"""

    name: Name


class ListJails(Operation):
    """-> list[JailInfo]"""


class Kill(Operation):
    """-> None"""

    id: Name


class Reload(Operation):
    """-> None"""


class CreateToken(Operation):
    """-> str"""

    user: str | None  # None: any user
    lifetime: Annotated[float, Meta(gt=0, le=100 * 366 * 86400)] | None = None


class ListTokens(Operation):
    """-> list[TokenInfo]"""


class RevokeToken(Operation):
    """-> None"""

    id: Name


class StreamAudit(Operation):
    """-> None. Chunks carry the log as whole lines, newest first, until the client has had enough and hangs up."""

    user: str | None = None  # None: everyone that the caller may see


class TakeReadings(Operation):
    """-> list[Reading]"""


class ListWorkspaces(Operation):
    """-> list[WorkspaceInfo]"""


class ExportWorkspace(WorkspaceOperation):
    """-> list[str], the notes. Chunks carry the tar archive."""


class ImportWorkspace(WorkspaceOperation):
    """-> list[str], the notes. The client's Chunks carry the tar archive."""

    replace: bool = False


class ResizeWorkspace(WorkspaceOperation, kw_only=True):
    """-> WorkspaceInfo"""

    size: int


class DisableUser(UserOperation):
    """-> None"""


class EnableUser(UserOperation):
    """-> None"""


class PurgeUser(UserOperation):
    """-> None"""


class BackUpIndex(Operation):
    """-> Catalog, with no images"""


class BackUpImage(UserOperation, kw_only=True):
    """-> PackedImage, or None if the user has no image. Chunks carry it."""

    uid: int  # from the catalog: a workspace that was purged and begun again since is not the one that it lists
    snapshot: tuple[Name, float] | None = None  # its name and `created`, if it is a snapshot that is wanted


class Restore(Operation):
    """-> None. The client's Chunks carry the catalog's packed images, in order."""

    catalog: Catalog
    replace: bool = False
    # The length of the catalog's `workspaces`, as MessagePack, if they do not fit a frame and come before the images.
    listing: Annotated[int, Meta(ge=0, le=128 << 20)] = 0

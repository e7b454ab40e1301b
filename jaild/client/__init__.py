"""The typed Python client: `Client` on asyncio or trio, and `SyncClient` without either. See docs/client.md.

Every refusal is a `JaildError`. A run that fails is not one: see its result's `status`.
"""

from jaild.client.asynchronous import Client
from jaild.client.files import Replacements
from jaild.client.programs import Program
from jaild.client.synchronous import SyncClient
from jaild.errors import JaildError
from jaild.protocol.envelope import Resize
from jaild.protocol.files import Entry, FileData, Image, Listing, Written
from jaild.protocol.results import (
    Catalog,
    Identity,
    JailInfo,
    JobInfo,
    JobPage,
    LanguageInfo,
    NamedWorkspace,
    Output,
    PackedImage,
    RunResult,
    SavedWorkspace,
    SessionInfo,
    SnapshotInfo,
    Stopped,
    TokenInfo,
    Usage,
    WorkspaceInfo,
)
from jaild.protocol.sandboxes import SandboxInfo

__all__ = [
    "Catalog",
    "Client",
    "Entry",
    "FileData",
    "Identity",
    "Image",
    "JailInfo",
    "JaildError",
    "JobInfo",
    "JobPage",
    "LanguageInfo",
    "Listing",
    "NamedWorkspace",
    "Output",
    "PackedImage",
    "Program",
    "Replacements",
    "Resize",
    "RunResult",
    "SandboxInfo",
    "SavedWorkspace",
    "SessionInfo",
    "SnapshotInfo",
    "Stopped",
    "SyncClient",
    "TokenInfo",
    "Usage",
    "WorkspaceInfo",
    "Written",
]

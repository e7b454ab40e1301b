"""The typed Python client, on trio. docs/client.md has an example.

Every refusal is a `JaildError`. A run that fails is not one: see its result's `status`.
"""

from jaild.client.files import FileMethods, Replacements
from jaild.client.operator import OperatorMethods
from jaild.client.user import UserMethods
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
    Output,
    PackedImage,
    RunResult,
    SavedWorkspace,
    SessionInfo,
    Stopped,
    TokenInfo,
    Usage,
    WorkspaceInfo,
)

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
    "Output",
    "PackedImage",
    "Replacements",
    "Resize",
    "RunResult",
    "SavedWorkspace",
    "SessionInfo",
    "Stopped",
    "TokenInfo",
    "Usage",
    "WorkspaceInfo",
    "Written",
]


class Client(UserMethods, FileMethods, OperatorMethods):
    """Connects on first use, and again after the supervisor restarts. Any number of tasks may share one."""

"""The index of workspaces, snapshots, disabled users and tokens. All of the service's queries are here."""

from jaild.supervisor.storage.index.rows import Sandbox, Snapshot, Workspace
from jaild.supervisor.storage.index.workspaces import Index, no_sandbox

__all__ = ["Index", "Sandbox", "Snapshot", "Workspace", "no_sandbox"]

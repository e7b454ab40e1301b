"""What a user does with whole workspaces: snapshots, rollbacks and forks. `session` lists them."""

from jaild.client.requester import NOTHING, Requester
from jaild.protocol import operations as op
from jaild.protocol.results import SnapshotInfo


class SnapshotMethods(Requester):
    async def create_snapshot(
        self, name: str | None = None, *, user: str | None = None, workspace: str | None = None
    ) -> SnapshotInfo:
        """The workspace at one instant. Its calls and jobs go on."""
        return await self._request(op.CreateSnapshot(user=user, workspace=workspace, name=name), SnapshotInfo)

    async def restore_snapshot(
        self, name: str, into: str | None = None, *, user: str | None = None, workspace: str | None = None
    ) -> str:
        """Roll `workspace` back, or make the new workspace `into`. Returns the name of the one that holds it.

        A rollback ends the workspace's jobs and contexts, and keeps its present state as the snapshot `before-restore`.
        """
        return await self._request(op.RestoreSnapshot(user=user, workspace=workspace, name=name, into=into), str)

    async def delete_snapshot(self, name: str, *, user: str | None = None) -> None:
        await self._request(op.DeleteSnapshot(user=user, name=name), NOTHING)

    async def delete_workspace(self, name: str, *, user: str | None = None) -> None:
        """Any but `main`. Snapshots that were taken of it stay."""
        await self._request(op.DeleteWorkspace(user=user, name=name), NOTHING)

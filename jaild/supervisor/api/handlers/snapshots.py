"""Snapshots and named workspaces."""

from jaild.protocol.identity import MAIN
from jaild.protocol.operations import CreateSnapshot, DeleteSnapshot, DeleteWorkspace, RestoreSnapshot
from jaild.protocol.results import SnapshotInfo
from jaild.supervisor.api.call import Call
from jaild.supervisor.storage.images import explained


async def create(call: Call, operation: CreateSnapshot) -> SnapshotInfo:
    who, name = call.caller.who(operation), operation.name
    limit = call.service.settings.config.policy_for(*who).limits.snapshots
    with call.trail.audited("snapshot_create", who, name=name and name[:64]) as entry, explained("snapshot"):
        snapshot = await call.service.snapshots.create(who, operation.workspace, name, limit)
        entry["name"] = snapshot.name
        return snapshot


async def restore(call: Call, operation: RestoreSnapshot) -> str:
    service, who, name, into = call.service, call.caller.who(operation), operation.name, operation.into
    with call.trail.audited("snapshot_restore", who, name=name[:64], into=into and into[:64]), explained("restore"):
        service.index.require_known(who, operation.workspace)
        if into is not None:
            await service.snapshots.fork(who, name, into, service.settings.config.policy_for(*who).limits.workspaces)
            return into
        await service.snapshots.roll_back(who, name, operation.workspace)
        return operation.workspace or MAIN


async def delete(call: Call, operation: DeleteSnapshot) -> None:
    who = call.caller.who(operation)
    with call.trail.audited("snapshot_delete", who, name=operation.name[:64]):
        await call.service.snapshots.delete(who, operation.name)


async def delete_workspace(call: Call, operation: DeleteWorkspace) -> None:
    who = call.caller.who(operation)
    with call.trail.audited("workspace_delete", who, workspace=operation.name[:64]):
        await call.service.snapshots.delete_workspace(who, operation.name)

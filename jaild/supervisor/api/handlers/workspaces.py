"""Lists, resizes, exports and imports workspaces."""

from collections import defaultdict
from collections.abc import Callable

from jaild.errors import JaildError
from jaild.policy.sizes import Size
from jaild.protocol.identity import MAIN, Place, Who
from jaild.protocol.operations import ExportWorkspace, ImportWorkspace, ListWorkspaces, ResizeWorkspace
from jaild.protocol.results import WorkspaceInfo
from jaild.supervisor.api.call import Call, Service
from jaild.supervisor.base.tasks import in_thread
from jaild.supervisor.storage.images import explained

SMALLEST, LARGEST = Size(16 << 20), Size(8 << 40)


async def list_all(call: Call, operation: ListWorkspaces) -> list[WorkspaceInfo]:
    async with call.service.listing:
        return await _describe(call.service, call.caller.sees)


async def _describe(service: Service, wanted: Callable[[Who], bool]) -> list[WorkspaceInfo]:
    active = set(service.sessions.live)
    workspaces, disabled = await service.index.workspaces(), await service.index.access.disabled()
    snapshots: defaultdict[Place, list[int]] = defaultdict(list)
    for who, image in await service.index.snapshot_images():
        snapshots[Place(who, MAIN)].append(image)

    def describe(place: Place) -> WorkspaceInfo:
        who, workspace = place.who, workspaces.get(place)
        image = service.images.stat(workspace.image) if workspace else None
        return WorkspaceInfo(
            tenant=who.tenant,
            user=who.user,
            name=place.name,
            created=workspace.created if workspace else None,
            quota=image.st_size if image else int(service.settings.config.policy_for(*who).limits.workspace),
            host_bytes=image.st_blocks * 512 if image else 0,
            snapshots=len(snapshots[place]),
            snapshot_bytes=sum(each.st_blocks * 512 for each in map(service.images.stat, snapshots[place]) if each),
            active=place in active,
            disabled=who in disabled,
        )

    def describe_all() -> list[WorkspaceInfo]:
        places = (place for place in workspaces.keys() | {Place(who, MAIN) for who in disabled} if wanted(place.who))
        return [describe(place) for place in sorted(places, key=lambda each: (each.who, each.name != MAIN, each.name))]

    return await in_thread(describe_all)


async def resize(call: Call, operation: ResizeWorkspace) -> WorkspaceInfo:
    service, who, size = call.service, call.caller.who(operation), operation.size >> 20 << 20
    if not SMALLEST <= size <= LARGEST:
        raise JaildError("invalid_argument", f"A workspace's size is from {SMALLEST} to {LARGEST}. Give one of those.")
    with call.trail.audited("workspace_resize", who, size=size), explained("resize"):
        if (session := service.sessions.find(who, operation.workspace)) and session.volume:
            session.volume.require_fit(size)  # refuse before ending the session
        async with service.sessions.shut_out(who, operation.workspace):
            workspace = service.index.require(who, operation.workspace)
            await service.images.resize(workspace.image, size)
            return next(row for row in await _describe(service, who.__eq__) if row.name == workspace.name)


async def export(call: Call, operation: ExportWorkspace) -> list[str]:
    who = call.caller.who(operation)
    with call.trail.audited("workspace_export", who), explained("export"):
        return await call.service.transfers.export(who, operation.workspace, call.client, call.caller.root)


async def import_(call: Call, operation: ImportWorkspace) -> list[str]:
    who = call.caller.who(operation)
    with call.trail.audited("workspace_import", who, replace=operation.replace), explained("import"):
        return await call.service.transfers.import_(
            who, operation.workspace, call.client, call.caller.root, operation.replace
        )

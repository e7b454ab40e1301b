"""Lists, resizes, exports and imports workspaces."""

from collections.abc import Callable

from jaild.errors import JaildError
from jaild.policy.sizes import Size
from jaild.protocol.identity import Who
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
    workspaces, disabled = await service.index.workspaces(), await service.index.disabled()

    def describe(who: Who) -> WorkspaceInfo:
        workspace = workspaces.get(who)
        image = service.images.stat(workspace.id) if workspace else None
        return WorkspaceInfo(
            tenant=who.tenant,
            user=who.user,
            created=workspace.created if workspace else None,
            quota=image.st_size if image else int(service.settings.config.policy_for(*who).limits.workspace),
            host_bytes=image.st_blocks * 512 if image else 0,
            active=who in active,
            disabled=who in disabled,
        )

    return await in_thread(lambda: [describe(who) for who in sorted(workspaces.keys() | disabled) if wanted(who)])


async def resize(call: Call, operation: ResizeWorkspace) -> WorkspaceInfo:
    service, who, size = call.service, call.caller.who(operation), operation.size >> 20 << 20
    if not SMALLEST <= size <= LARGEST:
        raise JaildError("invalid_argument", f"A workspace's size is from {SMALLEST} to {LARGEST}. Give one of those.")
    with call.trail.audited("workspace_resize", who, size=size), explained("resize"):
        if (session := service.sessions.live.get(who)) and session.volume:
            session.volume.require_fit(size)  # refuse before ending the session
        async with service.sessions.shut_out(who):
            await service.images.resize(service.index.require(who).id, size)
            return (await _describe(service, lambda each: each == who))[0]


async def export(call: Call, operation: ExportWorkspace) -> list[str]:
    who = call.caller.who(operation)
    with call.trail.audited("workspace_export", who), explained("export"):
        return await call.service.transfers.export(who, call.client, call.caller.root)


async def import_(call: Call, operation: ImportWorkspace) -> list[str]:
    who = call.caller.who(operation)
    with call.trail.audited("workspace_import", who, replace=operation.replace), explained("import"):
        return await call.service.transfers.import_(who, call.client, call.caller.root, operation.replace)

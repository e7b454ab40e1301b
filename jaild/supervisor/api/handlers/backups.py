"""Sends the index and the images to a client, which keeps them. The supervisor opens no path of the operator's."""

from contextlib import AsyncExitStack

import msgspec

from jaild.errors import JaildError
from jaild.protocol.identity import Who
from jaild.protocol.operations import BackUpImage, BackUpIndex
from jaild.protocol.results import Catalog, PackedImage
from jaild.supervisor.api.call import Call, Service
from jaild.supervisor.storage.images import Image, explained
from jaild.supervisor.storage.packing import pack


def require_whole_service(call: Call) -> None:
    if not call.caller.every_tenant:
        raise JaildError("invalid_argument", "A backup covers every tenant. Leave --tenant out.")


async def send_index(call: Call, operation: BackUpIndex) -> Catalog:
    require_whole_service(call)
    with call.trail.audited("backup"):
        return await call.service.index.users.catalog()


async def send_image(call: Call, operation: BackUpImage) -> PackedImage | None:
    """None also for what has been deleted since the catalog was made."""
    service, who = call.service, call.caller.who(operation)
    with call.trail.audited("workspace_backup", who) as entry, explained("backup"):
        for snapshot in service.index.snapshots_of(who):
            if (snapshot.name, snapshot.created) == operation.snapshot:
                entry["snapshot"] = snapshot.name
                return await pack(service.images.at(snapshot.image), call.client.send)
        if not (names := [each.name for each in service.index.workspaces_of(who) if each.uid == operation.uid]):
            return None
        entry["workspace"], sandbox = names[0], service.index.find_sandbox(names[0])
        terms = msgspec.json.encode(sandbox.terms) if sandbox and sandbox.who == who else b""
        async with AsyncExitStack() as stack:
            async with service.images.copying:
                image = await _still_image(stack, service, who, names[0], operation.uid)
            return await pack(image, call.client.send, terms) if image else None


async def _still_image(stack: AsyncExitStack, service: Service, who: Who, name: str, uid: int) -> Image | None:
    """One that holds the workspace at one instant, and stays so while `stack` lasts."""
    images, sessions = service.images, service.sessions
    while session := await sessions.settled(who, name):
        if session.workspace.uid != uid or not images.stat(session.workspace.image):
            return None
        with session.held(in_use=False):
            try:
                volume = await session.healthy_volume()
            except JaildError:  # a damaged image is saved as it is, and must not cost everyone else their backup
                volume = None
            if volume and (session.users or images.can_clone(volume)):
                return await stack.enter_async_context(session.clone(volume))
            # An idle session must not stand in the way of the method below.
            sessions.stop_soon(session, "was stopped for a backup, which had no room to copy a workspace in use.")
    async with AsyncExitStack() as holding:
        await holding.enter_async_context(sessions.shut_out(who, name))  # there is no session for it to stop
        workspace = service.index.find(who, name)
        if workspace is None or workspace.uid != uid or not images.stat(workspace.image):
            return None
        image = await holding.enter_async_context(images.locked(workspace.image))
        if images.can_clone(image):
            return await stack.enter_async_context(images.clone(image))
        stack.push_async_exit(holding.pop_all())  # a full disk must not prevent a backup, so the user waits for it
        return image

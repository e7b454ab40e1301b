"""The cluster agent's primitives: membership, the lease, tokens, and one user's images coming and going."""

import hashlib

import trio

from jaild.errors import JaildError, quote
from jaild.protocol import cluster as op
from jaild.protocol.cluster import Access, Holding, Standing
from jaild.protocol.identity import Who, check_name
from jaild.protocol.results import SavedWorkspace
from jaild.supervisor.api.call import Call, Service
from jaild.supervisor.api.handlers import restore, users
from jaild.supervisor.storage.discarded import delete_discarded
from jaild.supervisor.storage.images import explained
from jaild.supervisor.storage.index import Workspace


async def get_link_key(call: Call, operation: op.GetLinkKey) -> None:
    """In a cluster, the agent answers this."""


async def get_standing(call: Call, operation: op.GetStanding) -> Standing:
    membership, host, settings = (
        call.service.membership,
        call.service.settings.host,
        call.service.settings.config.cluster,
    )
    limits = host.sessions, host.workspaces_per_tenant, host.drain_timeout
    return Standing(membership.id, membership.attached(), settings, *limits)


async def set_membership(call: Call, operation: op.SetMembership) -> None:
    with call.trail.audited("cluster_join" if operation.id else "cluster_leave"), explained("change"):
        await call.service.membership.set(operation.id)


async def attach(call: Call, operation: op.Attach) -> None:
    await call.service.membership.attach(call.client.channel)


async def extend_lease(call: Call, operation: op.ExtendLease) -> None:
    if call.service.membership.id:
        await call.service.membership.extend(operation.until)


async def get_access(call: Call, operation: op.GetAccess) -> Access:
    return await call.service.index.access.saved()


async def set_access(call: Call, operation: op.SetAccess) -> None:
    with trio.CancelScope(shield=True):
        for who in await call.service.index.access.replace_all(operation.access):
            await call.service.sessions.interrupt(users.DISABLED, who)


async def list_holdings(call: Call, operation: op.ListHoldings) -> list[Holding]:
    service, found = call.service, []
    for who in await service.index.users.with_workspaces() if operation.user is None else [call.caller.who(operation)]:
        found += [_workspace(service, who, each) for each in service.index.workspaces_of(who)]
        for each in service.index.snapshots_of(who):
            saved = SavedWorkspace(*who, 0, each.created, None, each.workspace, each.name)
            found.append(Holding(saved, _stamp(service, each.image)))
        await trio.lowlevel.checkpoint()
    return found


def _workspace(service: Service, who: Who, workspace: Workspace) -> Holding:
    holding = Holding(
        SavedWorkspace(*who, workspace.uid, workspace.created, None, workspace.name), _stamp(service, workspace.image)
    )
    if (session := service.sessions.find(who, workspace.name)) and session.volume:
        holding.stamp, holding.busy = f"{session.id}:{session.activity(session.volume)}", session.has_state()
    elif service.sessions.is_changing(who, workspace.name):  # its last writes may not have reached the image
        holding.stamp = f"changing:{trio.current_time()}"
    if workspace.is_sandbox and (sandbox := service.index.find_sandbox(workspace.name)):
        holding.sandbox = sandbox.terms.key, sandbox.terms.account
        holding.stamp += holding.stamp and hashlib.sha256(repr(sandbox.terms).encode()).hexdigest()[:16]
    return holding


def _stamp(service: Service, image: int) -> str:
    return f"{image}:{info.st_ino}:{info.st_ctime_ns}" if (info := service.images.stat(image)) else ""


async def stop_user(call: Call, operation: op.StopUser) -> None:
    await call.service.sessions.interrupt(operation.cause, call.caller.who(operation))


async def adopt_user(call: Call, operation: op.AdoptUser) -> str | None:
    try:
        await _adopt(call, operation)
    except restore.Damaged as damage:
        return damage.how
    return None


async def _adopt(call: Call, operation: op.AdoptUser) -> None:
    service, who, saved = call.service, call.caller.who(operation), operation.workspaces
    with call.trail.audited("user_adopt", who, workspaces=len(saved)), explained("move"):
        if any((each.tenant, each.user) != who for each in saved):
            raise JaildError("invalid_argument", f"The checkpoint is not all {quote(who.user)}'s. Use another.")
        restore.check_names(saved)
        async with restore.received(call, saved) as arrival:
            await service.index.users.adopt(who, saved, arrival.numbers, arrival.terms)
            await service.sandboxes.recall()


async def retire_user(call: Call, operation: op.RetireUser) -> None:
    service, who = call.service, call.caller.who(operation)
    into = None if operation.into is None else check_name(operation.into, "A tenant")
    with call.trail.audited("user_retire", who, into=into), trio.CancelScope(shield=True):
        async with service.sessions.paused(who):
            await service.sessions.stop_all("was stopped because its user is on another host now.", who)
            discarded = await service.index.users.retire(who, into)
            await delete_discarded(service.index, service.images, service.outputs, discarded)

"""Everything that the supervisor will do for a client, and the authority that each needs."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from jaild.errors import JaildError, quote
from jaild.protocol import cluster as many
from jaild.protocol import operations as op
from jaild.protocol import sandboxes as box
from jaild.protocol.envelope import Peer, Request, is_root, name_of, operation_of
from jaild.protocol.identity import NOBODY, OWN_TENANTS, Who
from jaild.supervisor.api.authority import Authority, Caller, holder_of, identify
from jaild.supervisor.api.call import Call, Service
from jaild.supervisor.api.handlers import (
    backups,
    cluster,
    files,
    ports,
    reports,
    restore,
    runs,
    sandboxes,
    sessions,
    snapshots,
    tokens,
    users,
    workspaces,
)
from jaild.supervisor.api.handlers import service as itself
from jaild.supervisor.api.load import Load
from jaild.supervisor.audit.trail import Trail
from jaild.supervisor.base.streams import Stream
from jaild.supervisor.storage.index import Index

ANYONE, KEY, TENANT, ROOT = Authority.ANYONE, Authority.KEY, Authority.TENANT, Authority.ROOT

TABLE: dict[type[op.Operation], tuple[Authority, Callable[[Call, Any], Awaitable[object]]]] = {
    op.CheckTokens: (ANYONE, tokens.check),
    box.ListSandboxKeys: (ANYONE, sandboxes.list_keys),
    many.GetLinkKey: (ANYONE, cluster.get_link_key),
    box.FindSandbox: (KEY, sandboxes.find),
    box.ConnectSandbox: (KEY, sandboxes.connect),
    op.Identify: (TENANT, itself.identify),
    op.ListLanguages: (TENANT, itself.list_languages),
    op.Run: (TENANT, runs.run),
    op.ReadFiles: (TENANT, files.read),
    op.WriteFiles: (TENANT, files.write),
    op.GetSession: (TENANT, sessions.describe),
    op.StopSession: (TENANT, sessions.stop),
    op.StartJob: (TENANT, runs.start_job),
    op.ReadJob: (TENANT, runs.read_job),
    op.WriteJob: (TENANT, runs.write_job),
    op.StopJob: (TENANT, runs.stop_job),
    op.ConnectPort: (TENANT, ports.connect),
    op.CreateSnapshot: (TENANT, snapshots.create),
    op.RestoreSnapshot: (TENANT, snapshots.restore),
    op.DeleteSnapshot: (TENANT, snapshots.delete),
    op.DeleteWorkspace: (TENANT, snapshots.delete_workspace),
    box.CreateSandbox: (TENANT, sandboxes.create),
    box.ListSandboxes: (TENANT, sandboxes.list_own),
    box.ResumeSandbox: (TENANT, sandboxes.resume),
    box.PauseSandbox: (TENANT, sandboxes.pause),
    box.NarrowSandbox: (TENANT, sandboxes.narrow),
    op.ListJails: (TENANT, sessions.list_jails),
    op.Kill: (TENANT, sessions.kill),
    op.StreamAudit: (TENANT, reports.stream_audit),
    op.TakeReadings: (TENANT, reports.take_readings),
    op.ListWorkspaces: (TENANT, workspaces.list_all),
    op.ExportWorkspace: (TENANT, workspaces.export),
    op.ImportWorkspace: (TENANT, workspaces.import_),
    op.ResizeWorkspace: (ROOT, workspaces.resize),
    op.DisableUser: (ROOT, users.disable),
    op.EnableUser: (ROOT, users.enable),
    op.PurgeUser: (ROOT, users.purge),
    op.BackUpIndex: (ROOT, backups.send_index),
    op.BackUpImage: (ROOT, backups.send_image),
    op.Restore: (ROOT, restore.restore),
    op.Reload: (ROOT, itself.reload),
    op.CreateToken: (ROOT, tokens.create),
    op.ListTokens: (ROOT, tokens.list_all),
    op.RevokeToken: (ROOT, tokens.revoke),
    many.GetStanding: (ROOT, cluster.get_standing),
    many.SetMembership: (ROOT, cluster.set_membership),
    many.Attach: (ROOT, cluster.attach),
    many.ExtendLease: (ROOT, cluster.extend_lease),
    many.GetAccess: (ROOT, cluster.get_access),
    many.SetAccess: (ROOT, cluster.set_access),
    many.ListHoldings: (ROOT, cluster.list_holdings),
    many.StopUser: (ROOT, cluster.stop_user),
    many.AdoptUser: (ROOT, cluster.adopt_user),
    many.RetireUser: (ROOT, cluster.retire_user),
}

# In a cluster, only root may do these without a lease. All else needs one, outside the host's own tenants.
_UNLEASED = {
    *(op.Identify, op.Reload, op.ListJails, op.Kill, op.StreamAudit, op.TakeReadings, op.ListWorkspaces, op.ListTokens),
    *(op.ExportWorkspace, op.BackUpIndex, op.BackUpImage),
    *(kind for kind, (authority, _) in TABLE.items() if kind.__module__ == many.__name__ and authority is ROOT),
}
_BY_NAME = {kind.__name__: (msgspec.msgpack.Decoder(kind), authority) for kind, (authority, _) in TABLE.items()}
_UNLEASED_NAMES = {kind.__name__ for kind in TABLE if kind in _UNLEASED}
_FOR_ANYONE = {name for name, (_, authority) in _BY_NAME.items() if authority in (ANYONE, KEY)}


async def serve(service: Service, load: Load, peer: Peer, request: Request, client: Stream) -> object:
    """The only way from a request to a handler."""
    caller, name, operation = Caller(peer.account, NOBODY.tenant), None, None
    try:
        name = name_of(request)
        # First, since a host without a lease may have an outdated index, and must not call a token or a key wrong.
        with service.membership.serving(peer, needs_lease=_needs_lease(peer, request, name)):
            if name not in _FOR_ANYONE:
                caller = identify(peer, request, service.index)
            operation = decode(name, request, caller)
            authority, handler = TABLE[type(operation)]
            if authority is KEY:
                assert isinstance(operation, box.FindSandbox)
                caller = holder_of(peer, operation.name, operation.key, service.index)
            _require_enabled(service.index, caller, authority, operation)
            trail = Trail(service.audit, caller.account, caller.token_id, getattr(operation, "workspace", None))
            with load.admitted(peer.account, _whose(caller, operation), operation, len(request.operation)):
                return await handler(Call(service, caller, client, trail), operation)
    except JaildError as error:
        _note_refusal(service, caller, error, name, getattr(operation, "user", None))
        raise


def _needs_lease(peer: Peer, request: Request, name: str) -> bool:
    own_tenant = name not in _FOR_ANYONE and (request.tenant or "").startswith(OWN_TENANTS)
    return not (is_root(peer, request) and (own_tenant or name in _UNLEASED_NAMES))


def decode(name: str, request: Request, caller: Caller) -> op.Operation:
    if name not in _BY_NAME:
        raise JaildError("invalid_argument", f"No operation is called {quote(name)}. Use this release's client.")
    decoder, authority = _BY_NAME[name]
    if authority is ROOT and not caller.root:  # before the body is decoded, which for some is costly
        raise JaildError("not_allowed", "Only root may do this. Run the command with sudo.")
    return operation_of(request, decoder)


def _whose(caller: Caller, operation: op.Operation) -> Who:
    return caller.who(operation) if isinstance(operation, op.UserOperation) else Who(caller.tenant, caller.pinned or "")


def _require_enabled(index: Index, caller: Caller, authority: Authority, operation: op.Operation) -> None:
    if caller.root and (authority is ROOT or isinstance(operation, op.ExportWorkspace | op.ImportWorkspace)):
        return  # off-boarding goes on after a user is disabled
    if (who := _whose(caller, operation)).user:
        index.access.require_enabled(who)


def _note_refusal(service: Service, caller: Caller, error: JaildError, operation: str | None, user: str | None) -> None:
    service.audit.tally["refusals", caller.tenant, error.code] += 1
    if error.code in ("not_allowed", "unauthenticated"):
        service.audit.record_refusal(
            Who(caller.tenant, caller.pinned or (user or "")[:128]),
            caller.account,
            token=caller.token_id,
            operation=operation,
            code=error.code,
            reason=error.message.partition(". ")[0],
        )

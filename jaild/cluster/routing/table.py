"""Where each operation goes. Whichever supervisor gets it judges its authority, by its own table."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from jaild.cluster.base.credentials import Credentials
from jaild.cluster.routing.commands import Commands
from jaild.cluster.routing.everywhere import Everywhere
from jaild.cluster.routing.users import Users
from jaild.cluster.state.lease import Lease
from jaild.cluster.wire import messages
from jaild.cluster.wire.supervisor import Supervisor
from jaild.cluster.wire.visit import Outcome, Visit, reply
from jaild.errors import JaildError, quote
from jaild.protocol import cluster as many
from jaild.protocol import envelope
from jaild.protocol import operations as op
from jaild.protocol import sandboxes as box
from jaild.protocol.envelope import Reply

Route = Callable[[Visit], Awaitable[Outcome]]

TO_THE_OWNER = (
    *(op.Run, op.ReadFiles, op.WriteFiles, op.GetSession, op.ConnectPort),
    *(op.StartJob, op.ReadJob, op.WriteJob, op.StopJob),
    *(op.CreateSnapshot, op.RestoreSnapshot, op.DeleteSnapshot, op.DeleteWorkspace),
    *(box.CreateSandbox, box.ListSandboxes, box.ResumeSandbox, box.PauseSandbox, box.NarrowSandbox),
    *(op.ExportWorkspace, op.ImportWorkspace, op.ResizeWorkspace),
)
TO_THIS_HOST = (
    *(op.Identify, op.CheckTokens, op.ListLanguages, op.ListTokens, op.TakeReadings, op.Reload),
    *(op.BackUpImage, many.GetStanding),
)
CHANGING_ACCESS = (op.CreateToken, op.RevokeToken, op.DisableUser, op.EnableUser)
THE_AGENTS_OWN = (
    *(many.Attach, many.ExtendLease, many.GetAccess, many.SetAccess),
    *(many.ListHoldings, many.StopUser, many.AdoptUser, many.RetireUser),
)


@dataclass(frozen=True)
class Router:
    lease: Lease
    supervisor: Supervisor
    credentials: Credentials
    users: Users
    everywhere: Everywhere
    commands: Commands
    has_left: Callable[[], None]

    def table(self) -> dict[str, Route]:
        routes: dict[type[op.Operation], Route] = {
            **dict.fromkeys(TO_THE_OWNER, self.users.serve),
            **dict.fromkeys(TO_THIS_HOST, self._here),
            **dict.fromkeys(CHANGING_ACCESS, self.everywhere.change_access),
            **dict.fromkeys(THE_AGENTS_OWN, _refuse),
            box.FindSandbox: self.users.serve_by_key,
            box.ConnectSandbox: self.users.serve_by_key,
            box.ListSandboxKeys: self.users.list_keys,
            op.StopSession: self.everywhere.stop_session,
            op.ListJails: self.everywhere.list_jails,
            op.ListWorkspaces: self.everywhere.list_workspaces,
            op.StreamAudit: self.everywhere.stream_audit,
            op.Kill: self.everywhere.kill,
            op.PurgeUser: self.everywhere.purge,
            op.BackUpIndex: self._back_up,
            op.Restore: _refuse_restore,
            many.GetLinkKey: self._link_key,
            many.SetMembership: self._leave_by_force,
            messages.GetStatus: self.commands.status,
            messages.Drain: self.commands.drain,
            messages.Leave: self.commands.leave,
        }
        return {kind.__name__: route for kind, route in routes.items()}

    def route(self) -> Route:
        table = self.table()

        async def serve(visit: Visit) -> Outcome:
            if visit.request.version != envelope.VERSION:
                raise JaildError("unavailable", "The cluster agent is from another release of jaild. Restart both.")
            if not (route := table.get(visit.name)):
                problem = f"No operation is called {quote(visit.name, 40)}"
                raise JaildError("invalid_argument", f"{problem}. Use this release's client.")
            if not self.lease.tried.is_set():
                await self.lease.tried.wait()
            if not visit.is_root:  # the supervisor would refuse it too, but cannot name the cause
                self.lease.require()
            return await route(visit)

        return serve

    async def _here(self, visit: Visit) -> Outcome:
        return await self.supervisor.serve(visit)

    async def _back_up(self, visit: Visit) -> Outcome:
        if visit.is_root and visit.request.takes_notices:
            await visit.remark("In a cluster, a backup has only the users that are on this host.")
        return await self.supervisor.serve(visit)

    async def _link_key(self, visit: Visit) -> Outcome:
        return reply(self.credentials.derive("links", visit.peer.account, visit.peer.vouches))

    async def _leave_by_force(self, visit: Visit) -> Outcome:
        if isinstance(outcome := await self.supervisor.serve(visit), Reply):
            self.has_left()
        return outcome


async def _refuse(visit: Visit) -> Outcome:
    raise JaildError("not_allowed", "Only the cluster agent may do this. Use `jaild cluster`.")


async def _refuse_restore(visit: Visit) -> Outcome:
    visit.require_root()
    cure = "Restore it on a host that is in no cluster, and then run `jaild cluster join` there."
    raise JaildError("conflict", f"A backup cannot be restored into a cluster. {cure}")

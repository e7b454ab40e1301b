"""What root's `jaild cluster` commands ask of the supervisor's socket."""

from jaild.client import Client
from jaild.client.requester import NOTHING
from jaild.cluster.wire import messages as op
from jaild.errors import JaildError
from jaild.protocol.cluster import GetStanding, SetMembership, Standing


class Operator(Client):
    async def standing(self) -> Standing:
        return await self._request(GetStanding(), Standing)

    async def status(self, *, users: bool = False) -> op.Status:
        await self._require_agent()
        return await self._request(op.GetStatus(users), op.Status)

    async def drain(self, host: str | None) -> int:
        await self._require_agent()
        return await self._request(op.Drain(host), int)

    async def leave(self, host: str | None) -> str:
        await self._require_agent()
        return await self._request(op.Leave(host), str)

    async def leave_by_force(self) -> None:
        await self._request(SetMembership(None), NOTHING)

    async def _require_agent(self) -> None:
        if not (standing := await self.standing()).id:
            raise JaildError("not_found", "This host is in no cluster. docs/cluster.md says how to make or join one.")
        if not standing.attached:
            cure = "Start jaild-cluster.service, or run `jaild cluster agent`; its log says what stops it."
            raise JaildError("unavailable", f"This host's cluster agent is not running. {cure}")

"""Snapshots and named workspaces."""

from jaild.errors import JaildError
from jaild.protocol.operations import UserOperation
from jaild.supervisor.api.call import Call


async def refuse(call: Call, operation: UserOperation) -> None:
    raise JaildError("not_found", "This supervisor keeps no snapshots. Upgrade jaild.")

"""create_snapshot, restore_snapshot, delete_snapshot and delete_workspace."""

from jaild.frontend.mcp.tool import Invocation, Outcome, Parameter, Tool, fields
from jaild.frontend.timestamps import timestamp

_NAME = Parameter("string", "Its name.", required=True)


async def _create_snapshot(call: Invocation) -> Outcome:
    snapshot = await call.client.create_snapshot(call.arguments.get("name") or None, user=call.user)
    return Outcome({"name": snapshot.name, "created": timestamp(snapshot.created)})


async def _restore_snapshot(call: Invocation) -> Outcome:
    given = call.arguments  # an empty `into` is refused, not taken as absent: that would turn a fork into a rollback
    return Outcome({"workspace": await call.client.restore_snapshot(given["name"], given.get("into"), user=call.user)})


async def _delete_snapshot(call: Invocation) -> Outcome:
    await call.client.delete_snapshot(call.arguments["name"], user=call.user)
    return Outcome({"deleted": True})


async def _delete_workspace(call: Invocation) -> Outcome:
    await call.client.delete_workspace(call.arguments["name"], user=call.user)
    return Outcome({"deleted": True})


TOOLS = (
    Tool(
        "create_snapshot",
        "Take a snapshot",
        "Save the workspace's files as they are now, to roll back to or to fork. Jobs go on.",
        {"name": Parameter("string", "Of A-Za-z0-9._-")},
        _create_snapshot,
        output=fields(name="string", created="string"),
        destructive=False,
    ),
    Tool(
        "restore_snapshot",
        "Roll back or fork",
        "Roll `workspace` back to a snapshot: its jobs and contexts end, and its present files become the snapshot "
        "before-restore. Or fork with `into`, and pass that name to other tools as `workspace`; paths stay the same.",
        {"name": _NAME, "into": Parameter("string", "A new workspace's name.")},
        _restore_snapshot,
        output=fields(workspace="string"),
    ),
    Tool(
        "delete_snapshot",
        "Delete a snapshot",
        "Delete a snapshot. Its forks stay.",
        {"name": _NAME},
        _delete_snapshot,
        output=fields(deleted="boolean"),
        in_workspace=False,
    ),
    Tool(
        "delete_workspace",
        "Delete a fork",
        "Delete a workspace other than main, with its files and jobs.",
        {"name": _NAME},
        _delete_workspace,
        output=fields(deleted="boolean"),
        in_workspace=False,
    ),
)

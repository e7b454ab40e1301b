"""Off-boarding."""

import trio

from jaild.errors import JaildError, quote
from jaild.protocol.operations import DisableUser, EnableUser, PurgeUser
from jaild.supervisor.api.call import Call
from jaild.supervisor.storage.discarded import delete_discarded

DISABLED = "was stopped because the operator disabled this user."


async def disable(call: Call, operation: DisableUser) -> None:
    who = call.caller.who(operation)
    with call.trail.audited("user_disable", who), trio.CancelScope(shield=True):
        await call.service.index.access.disable(who)
        await call.service.sessions.interrupt(DISABLED, who)


async def enable(call: Call, operation: EnableUser) -> None:
    who = call.caller.who(operation)
    with call.trail.audited("user_enable", who):
        await call.service.index.access.enable(who)


async def purge(call: Call, operation: PurgeUser) -> None:
    """A disabled user stays disabled. Any other starts afresh at their next call, under a new uid."""
    service, who = call.service, call.caller.who(operation)
    with call.trail.audited("user_purge", who):
        seen = who in service.sessions.stateless  # one who has only run eval_code has nothing in the index
        async with service.sessions.paused(who):
            with trio.CancelScope(shield=True):
                await service.sessions.stop_all(who=who)
                if not (seen or service.index.users.is_known(who)):
                    service.index.require(who)  # a mistyped name must not pass for a purge
                discarded = await service.index.users.purge(who)
                try:
                    await delete_discarded(service.index, service.images, service.outputs, discarded)
                except (JaildError, OSError) as error:
                    problem = f"The user is purged, but their files are still on the disk ({quote(str(error))})"
                    raise JaildError("busy", f"{problem}. Restart the supervisor, which deletes them.") from None

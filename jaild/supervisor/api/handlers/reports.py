"""The audit log and the raw readings, each cut down to what the caller may see. Clients search and format them."""

from collections import Counter
from contextlib import aclosing, suppress

import msgspec

from jaild.errors import JaildError
from jaild.protocol.identity import Who
from jaild.protocol.operations import StreamAudit, TakeReadings
from jaild.protocol.results import Reading
from jaild.supervisor.api.call import Call, Service


class _Owner(msgspec.Struct):
    tenant: str
    user: str


_OWNER = msgspec.json.Decoder(_Owner)


async def stream_audit(call: Call, operation: StreamAudit) -> None:
    def shown(line: bytes) -> bool:
        with suppress(msgspec.MsgspecError, UnicodeDecodeError):  # a torn line
            owner = _OWNER.decode(line)
            return call.caller.sees(Who(owner.tenant, owner.user)) and operation.user in (None, owner.user)
        return False

    if call.caller.pinned is not None and operation.user not in (None, call.caller.pinned):
        raise JaildError("not_allowed", "This token belongs to another user. Leave the user out.")
    async with aclosing(call.service.audit.newest_first()) as batches:
        while True:
            async with call.service.listing:  # not while sending, which a client can stall
                if (lines := await anext(batches, None)) is None:
                    return
            await call.client.send(b"".join(line + b"\n" for line in filter(shown, lines)))


async def take_readings(call: Call, operation: TakeReadings) -> list[Reading]:
    service, caller = call.service, call.caller
    if caller.pinned is not None:
        raise JaildError("not_allowed", "Metrics cover a whole tenant. Use a token made with --any-user.")
    async with service.listing:
        counts = service.audit.tally | _load(service)
    readings = [Reading(key[0], key[1:], value) for key, value in counts.items() if caller.sees(Who(key[1], ""))]
    return readings + ([Reading(name, (), value) for name, value in _host(service).items()] if caller.root else [])


def _load(service: Service) -> Counter[tuple[str, ...]]:
    load: Counter[tuple[str, ...]] = Counter(("queued", who.tenant) for who in service.admission.waiters())
    load.update(("sessions", place.who.tenant) for place in service.sessions.live)
    load.update(service.index.counts())
    for jail in service.jails.live():
        load["jails", jail.who.tenant, jail.kind] += 1
        with suppress(OSError):  # it is ending
            load["memory_bytes", jail.who.tenant, jail.kind] += jail.group.load()[0]
    return load


def _host(service: Service) -> dict[str, int]:
    return {
        "host_jails_working": service.admission.total,
        "host_jails_limit": service.settings.host.jails,
        "host_sessions_limit": service.settings.host.sessions,
        "host_memory_limit_bytes": int(service.settings.host.memory),
        "host_disk_spare_bytes": service.disk.spare(),
        "host_output_bytes": service.outputs.used,
    }

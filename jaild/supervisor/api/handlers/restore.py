"""Restores a backup. Every image is received and checked first, and then one transaction puts them all in force."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import msgspec
import trio

from jaild.errors import JaildError, quote
from jaild.protocol import framing
from jaild.protocol.identity import MAIN, check_label, check_name
from jaild.protocol.operations import Restore
from jaild.protocol.results import Catalog, SavedWorkspace
from jaild.protocol.sandboxes import Terms
from jaild.supervisor.api.call import Call, Service
from jaild.supervisor.api.handlers.backups import require_whole_service
from jaild.supervisor.base.tasks import contained, in_thread
from jaild.supervisor.storage.discarded import delete_discarded
from jaild.supervisor.storage.images import explained
from jaild.supervisor.storage.packing import take, unpack

_LISTING = msgspec.msgpack.Decoder(list[SavedWorkspace])


class Damaged(JaildError):
    def __init__(self, how: str) -> None:
        super().__init__("invalid_argument", f"The backup is damaged: {how}. Nothing was restored. Use another backup.")
        self.how = how


@dataclass
class Arrival:
    """Images that are whole, and not yet in force."""

    numbers: list[int]
    terms: dict[int, Terms] = field(default_factory=dict)
    replaced: list[int] = field(default_factory=list)  # set by whoever puts them in force


async def restore(call: Call, operation: Restore) -> None:
    require_whole_service(call)
    service, catalog = call.service, await _catalog(call, operation)
    count = len(catalog.workspaces)
    with call.trail.audited("restore", replace=operation.replace, workspaces=count), explained("restore"):
        check_names(catalog.workspaces)
        _check_uids(service, catalog)
        await _require_vacancy(service, operation)
        async with received(call, catalog.workspaces) as new, service.sessions.paused():
            await _require_vacancy(service, operation)  # again, as someone may have begun work meanwhile
            await service.sessions.stop_all()
            await _require_vacancy(service, operation)
            new.replaced = await service.index.users.restore(catalog, new.numbers, new.terms, operation.replace)
            await service.sandboxes.recall()


async def _catalog(call: Call, operation: Restore) -> Catalog:
    catalog = operation.catalog
    if operation.listing:
        listing = await take(call.client.receive, operation.listing)
        try:
            catalog.workspaces = framing.decode(listing, _LISTING)
        except framing.ProtocolError:
            raise Damaged("its list of workspaces cannot be read") from None
    return msgspec.structs.replace(catalog, workspaces=catalog.present())


@asynccontextmanager
async def received(call: Call, workspaces: list[SavedWorkspace]) -> AsyncIterator[Arrival]:
    """Deletes the images again, unless the block puts them in force."""
    service, arrival = call.service, Arrival(await call.service.index.reserve(len(workspaces)))
    try:
        for number, saved in zip(arrival.numbers, workspaces, strict=True):
            if saved.image:
                async with service.images.draft(saved.image.length) as draft:
                    if (preface := await unpack(saved.image, call.client.receive, draft)) is None:
                        raise Damaged(f"the image of {quote(saved.user)} does not match its checksum")
                    if preface:
                        arrival.terms[number] = _terms(preface)
                    await service.images.replace(number, draft)
        if await call.client.receive(1):
            raise Damaged("it holds more data than its manifest lists")
        yield arrival
    finally:
        with trio.CancelScope(shield=True):  # a failure here must not pass for the restore's; the next start retries
            unwanted = arrival.numbers + arrival.replaced
            await contained(delete_discarded, service.index, service.images, service.outputs, unwanted)


def _terms(preface: bytes) -> Terms:
    try:
        return msgspec.json.decode(preface, type=Terms)
    except (msgspec.DecodeError, UnicodeError):
        raise Damaged("a sandbox's terms cannot be read") from None


def _check_uids(service: Service, catalog: Catalog) -> None:
    first, last = service.settings.host.uid_range
    for saved in catalog.workspaces:
        if saved.snapshot is None and not first <= saved.uid <= last:  # only that range belongs to no account
            raise JaildError(
                "invalid_config",
                f"The files of {quote(saved.user)} belong to uid {saved.uid}, outside this host's uid_range. "
                "Nothing was restored. Set uid_range under [host] as it was where the backup was made.",
            )


def check_names(listed: list[SavedWorkspace]) -> None:
    for saved in listed:
        check_name(saved.tenant, "A tenant")
        check_name(saved.user)
        check_label(saved.name, "workspace")
        if saved.snapshot is not None:
            check_label(saved.snapshot, "snapshot")
    workspaces = [each for each in listed if each.snapshot is None]
    names = {(each.tenant, each.user, each.snapshot or (each.name,)) for each in listed}
    if len(names) < len(listed) or len({each.uid for each in workspaces}) < len(workspaces):
        raise Damaged("it lists a user or a uid twice, or a user's workspace or snapshot")
    users = set()
    for saved in listed:
        if (saved.name, saved.snapshot) == (MAIN, None):
            users.add((saved.tenant, saved.user))
        elif (saved.tenant, saved.user) not in users:
            raise Damaged(f"it does not list the main workspace of {quote(saved.user)} before the rest")


async def _require_vacancy(service: Service, operation: Restore) -> None:
    if operation.replace:
        return
    workspaces = (await service.index.workspaces()).values()
    with_files = await in_thread(lambda: sum(bool(service.images.stat(each.image)) for each in workspaces))
    if held := with_files + len(await service.index.snapshot_images()):
        raise JaildError(
            "conflict",
            f"This service already holds workspaces or snapshots ({held}), so nothing was restored. Pass --replace to "
            "discard them and their tokens, or restore into an empty state directory.",
        )

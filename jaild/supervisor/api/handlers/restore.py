"""Restores a backup. Every image is received and checked first, and then one transaction puts them all in force."""

import msgspec
import trio

from jaild.errors import JaildError, quote
from jaild.protocol.identity import MAIN, check_label, check_name
from jaild.protocol.operations import Restore
from jaild.protocol.results import Catalog
from jaild.protocol.sandboxes import Terms
from jaild.supervisor.api.call import Call, Service
from jaild.supervisor.api.handlers.backups import require_whole_service
from jaild.supervisor.base.tasks import in_thread
from jaild.supervisor.storage.discarded import delete_discarded
from jaild.supervisor.storage.images import explained
from jaild.supervisor.storage.packing import unpack


async def restore(call: Call, operation: Restore) -> None:
    service, catalog = call.service, msgspec.structs.replace(operation.catalog, workspaces=operation.catalog.present())
    count = len(catalog.workspaces)
    require_whole_service(call)
    with call.trail.audited("restore", replace=operation.replace, workspaces=count), explained("restore"):
        _check(service, catalog)
        await _require_vacancy(service, operation)
        unwanted = numbers = await service.index.reserve(count)
        terms: dict[int, Terms] = {}
        try:
            for number, saved in zip(numbers, catalog.workspaces, strict=True):
                if saved.image:
                    async with service.images.draft(saved.image.length) as draft:
                        if (preface := await unpack(saved.image, call.client.receive, draft)) is None:
                            raise _damaged(f"the image of {quote(saved.user)} does not match its checksum")
                        if preface:
                            terms[number] = _terms(preface)
                        await service.images.replace(number, draft)
            if await call.client.receive(1):
                raise _damaged("it holds more data than its manifest lists")
            async with service.sessions.paused():
                await _require_vacancy(service, operation)  # again, as someone may have begun work meanwhile
                await service.sessions.stop_all()
                await _require_vacancy(service, operation)
                unwanted = await service.index.restore(catalog, numbers, terms, operation.replace)
                await service.sandboxes.recall()
        finally:
            with trio.CancelScope(shield=True):
                await delete_discarded(service.index, service.images, service.outputs, unwanted)


def _terms(preface: bytes) -> Terms:
    try:
        return msgspec.json.decode(preface, type=Terms)
    except (msgspec.DecodeError, UnicodeError):
        raise _damaged("a sandbox's terms cannot be read") from None


def _check(service: Service, catalog: Catalog) -> None:
    first, last = service.settings.host.uid_range
    for saved in catalog.workspaces:
        check_name(saved.tenant, "A tenant")
        check_name(saved.user)
        check_label(saved.name, "workspace")
        if saved.snapshot is not None:
            check_label(saved.snapshot, "snapshot")
        elif not first <= saved.uid <= last:  # only that range is known to belong to no account
            raise JaildError(
                "invalid_config",
                f"The files of {quote(saved.user)} belong to uid {saved.uid}, outside this host's uid_range. "
                "Nothing was restored. Set uid_range under [host] as it was where the backup was made.",
            )
    workspaces = [each for each in catalog.workspaces if each.snapshot is None]
    names = {(each.tenant, each.user, each.snapshot or (each.name,)) for each in catalog.workspaces}
    if len(names) < len(catalog.workspaces) or len({each.uid for each in workspaces}) < len(workspaces):
        raise _damaged("it lists a user or a uid twice, or a user's workspace or snapshot")
    users = set()
    for saved in catalog.workspaces:
        if (saved.name, saved.snapshot) == (MAIN, None):
            users.add((saved.tenant, saved.user))
        elif (saved.tenant, saved.user) not in users:
            raise _damaged(f"it does not list the main workspace of {quote(saved.user)} before the rest")


async def _require_vacancy(service: Service, operation: Restore) -> None:
    if operation.replace:
        return
    workspaces = (await service.index.workspaces()).values()
    if held := await in_thread(lambda: sum(bool(service.images.stat(each.image)) for each in workspaces)):
        raise JaildError(
            "conflict",
            f"This service already holds workspaces ({held}), so nothing was restored. Pass --replace to discard "
            "them and their tokens, or restore into an empty state directory.",
        )


def _damaged(how: str) -> JaildError:
    return JaildError("invalid_argument", f"The backup is damaged: {how}. Nothing was restored. Use another backup.")

"""The file tools, which the session's file worker carries out."""

from contextlib import nullcontext, suppress

import trio

from jaild.errors import JaildError
from jaild.protocol import files
from jaild.protocol.operations import ReadFiles, WriteFiles
from jaild.supervisor.api.call import Call
from jaild.supervisor.sessions.session import ABORTED, Session

_EVENTS = {files.WriteFile: "file_write", files.EditFile: "file_edit", files.MakeDirectory: "directory_make"}


async def read(call: Call, operation: ReadFiles) -> bytes:
    session = await call.service.sessions.get(call.caller.who(operation), operation.workspace)
    if not isinstance(operation.request, files.Hold):
        return await _ask(session, operation.request)
    try:  # what the worker keeps open for a transfer lasts no longer than the client's connection
        await call.client.send(await _ask(session, operation.request))
        return await trio.sleep_forever()
    finally:
        with trio.CancelScope(shield=True), suppress(JaildError):
            await _ask(session, files.Release(operation.request.name))


async def _ask(session: Session, request: files.Reading) -> bytes:
    with session.held():
        try:
            return await session.worker.ask(request)
        except JaildError:
            session.notice_abort()
            raise


async def write(call: Call, operation: WriteFiles) -> bytes:
    who, request = call.caller.who(operation), operation.request
    staging = isinstance(request, files.WriteFile) and request.upload is not None and not request.last
    with nullcontext() if staging else call.trail.audited(_EVENTS[type(request)], who, path=request.path[:256]):
        session = await call.service.sessions.get(who, operation.workspace)
        with session.held():
            async with session.writing():
                try:
                    return await session.worker.ask(request)
                finally:
                    if session.notice_abort():
                        raise JaildError("host_disk_full", ABORTED)

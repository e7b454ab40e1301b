"""The file tools, which the session's file worker carries out."""

from contextlib import nullcontext

from jaild.errors import JaildError
from jaild.protocol import files
from jaild.protocol.operations import ReadFiles, WriteFiles
from jaild.supervisor.api.call import Call
from jaild.supervisor.sessions.session import ABORTED

_EVENTS = {files.WriteFile: "file_write", files.EditFile: "file_edit", files.MakeDirectory: "directory_make"}


async def read(call: Call, operation: ReadFiles) -> bytes:
    session = await call.service.sessions.get(call.caller.who(operation))
    with session.held():
        try:
            return await session.worker.ask(operation.request)
        except JaildError:
            session.notice_abort()
            raise


async def write(call: Call, operation: WriteFiles) -> bytes:
    who, request = call.caller.who(operation), operation.request
    staging = isinstance(request, files.WriteFile) and request.upload is not None and not request.last
    with nullcontext() if staging else call.trail.audited(_EVENTS[type(request)], who, path=request.path[:256]):
        session = await call.service.sessions.get(who)
        with session.held():
            async with session.writing():
                try:
                    return await session.worker.ask(request)
                finally:
                    if session.notice_abort():
                        raise JaildError("host_disk_full", ABORTED)

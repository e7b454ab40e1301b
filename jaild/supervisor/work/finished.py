"""A job of an earlier session, of which only its log is left."""

from dataclasses import dataclass

from jaild.errors import JaildError
from jaild.protocol.results import JobInfo, JobPage
from jaild.supervisor.storage.joblog import JobLog
from jaild.supervisor.storage.outputs import OutputStore
from jaild.supervisor.work.job import TAKES_NO_INPUT, check_offset

_LOST = "The job was lost when the service crashed, and may have done part of its work. Check, then start it again."


@dataclass(frozen=True)
class FinishedJob:
    log: JobLog
    info: JobInfo

    async def read(self, offset: int, length: int, wait: float) -> JobPage:
        check_offset(offset, self.log)
        return JobPage(self.info, *await self.log.read(offset, length))

    async def write(self, data: bytes, eof: bool) -> JobInfo:
        raise JaildError("conflict", TAKES_NO_INPUT)

    async def stop(self) -> JobInfo:
        return self.info


async def find_finished(outputs: OutputStore, workspace: int, job_id: str) -> FinishedJob | None:
    log = outputs.find(workspace, job_id)
    if not isinstance(log, JobLog) or not (info := await log.record()) or info.id != job_id:
        return None
    if info.status == "running":
        info.status, info.notes = "error", [*info.notes, _LOST]
    return FinishedJob(log, info)

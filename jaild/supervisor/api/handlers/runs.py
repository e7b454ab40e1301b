"""Calls and jobs."""

import hashlib

from jaild.errors import JaildError, quote
from jaild.policy.languages import Language, Languages
from jaild.protocol.identity import check_name
from jaild.protocol.operations import ReadJob, Run, StartJob, StopJob, WriteJob
from jaild.protocol.results import JobInfo, JobPage, Output, RunResult, Usage
from jaild.supervisor.api.call import Call
from jaild.supervisor.sessions.presence import SessionStopped
from jaild.supervisor.work.job import Job


async def run(call: Call, operation: Run) -> RunResult:
    service, who = call.service, call.caller.who(operation)
    event, sha256 = "eval" if operation.scratch else "run", hashlib.sha256(operation.code).hexdigest()
    with call.trail.audited(event, who, language=None, sha256=sha256) as entry:
        await service.settings.notice_new_toolchains()
        languages = service.settings.languages
        language = languages.shell if operation.language is None else languages.find(operation.language)
        entry["language"] = language.name  # only a known name, because the metrics have it as a label
        _check(operation, languages.find_installed(language.name), languages)
        try:
            session = await (service.sessions.get_stateless if operation.scratch else service.sessions.get)(who)
            result = await service.calls.run(session, language, operation, call.client)
        except SessionStopped as stopped:
            entry["status"] = "cancelled"
            return _never_ran(language, stopped)
        entry.update(status=result.status, exit_code=result.exit_code, usage=result.usage)
        return result


def _check(operation: Run, language: Language, languages: Languages) -> None:
    if operation.scratch and (operation.filename or operation.context):
        raise JaildError("invalid_argument", "A scratch call has no workspace: leave filename and context out.")
    if operation.context and (operation.more_stdin or operation.terminal):
        raise JaildError("invalid_argument", "A context takes no streamed input or terminal.")
    if operation.terminal and not operation.stream:
        raise JaildError("invalid_argument", "A terminal needs a streamed call, or start_job.")
    if operation.context and check_name(operation.context, "context") and not language.context:
        live = ", ".join(each.name for each in languages.installed.values() if each.context)
        raise JaildError("invalid_argument", f"{language.name} has no contexts; leave context out, or use {live}.")


def _never_ran(language: Language, reason: JaildError) -> RunResult:
    nothing, notes, name = Output(), [reason.message], language.name
    return RunResult(
        status="cancelled", exit_code=137, notes=notes, usage=Usage(), stdout=nothing, stderr=nothing, language=name
    )


async def start_job(call: Call, operation: StartJob) -> JobInfo:
    service, who = call.service, call.caller.who(operation)
    await service.settings.notice_new_toolchains()
    session = await service.sessions.get(who)
    return await service.jobs.start(session, service.settings.languages.shell, operation, call.trail)


async def read_job(call: Call, operation: ReadJob) -> JobPage:
    with (job := _find(call, operation)).session.held():
        return await job.read(operation.offset, operation.length, operation.wait)


async def write_job(call: Call, operation: WriteJob) -> JobInfo:
    with (job := _find(call, operation)).session.held():
        return await job.write(operation.data, operation.eof)


async def stop_job(call: Call, operation: StopJob) -> JobInfo:
    with (job := _find(call, operation)).session.held():
        return await job.stop()


def _find(call: Call, operation: ReadJob | WriteJob | StopJob) -> Job:
    session = call.service.sessions.live.get(call.caller.who(operation))
    if session and isinstance(job := session.residents.get(operation.job_id), Job) and job.ready:
        return job
    missing = f"This user has no job {quote(operation.job_id, 40)}; jobs end with their session"
    raise JaildError("not_found", f"{missing}. get_session_info lists the current ones.")

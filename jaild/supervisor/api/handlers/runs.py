"""Calls and jobs."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from jaild.errors import JaildError, quote
from jaild.policy.languages import Language, Languages
from jaild.protocol.identity import MAIN, SANDBOX_ACCOUNT, Who, check_name
from jaild.protocol.operations import ReadJob, Run, StartJob, StopJob, WriteJob
from jaild.protocol.results import JobInfo, JobPage, Output, RunResult, Usage
from jaild.supervisor.api.call import Call, Service
from jaild.supervisor.sessions.presence import Presence, SessionStopped
from jaild.supervisor.storage.outputs import KEEP_SECONDS
from jaild.supervisor.work.finished import FinishedJob, find_finished
from jaild.supervisor.work.job import Job


async def run(call: Call, operation: Run) -> RunResult:
    service, who = call.service, call.caller.who(operation)
    event, sha256 = "eval" if operation.scratch else "run", hashlib.sha256(operation.code).hexdigest()
    with call.trail.audited(event, who, language=None, sha256=sha256) as entry:
        await service.settings.notice_new_toolchains()
        languages = service.settings.languages
        language = languages.shell if operation.language is None else languages.find(operation.language)
        entry["language"] = language.name  # only a known name, because the metrics have it as a label
        _check(operation, language, languages)
        _require_offered(service, who, operation, language)
        try:
            sessions, name = service.sessions, operation.workspace
            session = await (sessions.get_stateless(who) if operation.scratch else sessions.get(who, name))
            with session.held():
                language = await _as_it_runs(session, language, languages, operation.host_system)
                result = await service.calls.run(session, language, operation, call.client)
        except SessionStopped as stopped:
            entry["status"] = "cancelled"
            return _never_ran(language, stopped)
        entry.update(status=result.status, exit_code=result.exit_code, usage=result.usage)
        return result


def _require_offered(service: Service, who: Who, operation: Run, language: Language) -> None:
    """Before a session is started for it. Only a sandbox's session can tell whether that has an image."""
    if not (operation.workspace and (named := service.index.find(who, operation.workspace)) and named.is_sandbox):
        image = service.settings.config.policy_for(*who).system.image
        service.settings.languages.find_installed(language.name, in_image=bool(image) and not operation.host_system)


async def _as_it_runs(session: Presence, language: Language, languages: Languages, host_system: bool) -> Language:
    if host_system and (session.policy.system.image or session.account == SANDBOX_ACCOUNT):
        installed = languages.find_installed(language.name)
        return msgspec.structs.replace(installed, name=f"host-{language.name}", on_host=True)
    if not language.on_host:
        await session.settle()
    return languages.find_installed(language.name, in_image=session.system is not None)


def _check(operation: Run, language: Language, languages: Languages) -> None:
    if operation.scratch and (operation.filename or operation.context or operation.workspace not in (None, MAIN)):
        raise JaildError(
            "invalid_argument", "A scratch call has no workspace: leave filename, context and workspace out."
        )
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
    session = await service.sessions.get(who, operation.workspace)
    async with service.jobs.starting(session, service.settings.languages.shell, operation, call.trail) as info:
        if operation.confirm:
            await call.client.send(msgspec.msgpack.encode(info))
            await call.client.receive()
        return info


async def read_job(call: Call, operation: ReadJob) -> JobPage:
    page = call.service.settings.config.policy_for(*call.caller.who(operation)).limits.inline_output
    async with _found(call, operation) as job:
        return await job.read(operation.offset, page if operation.length is None else operation.length, operation.wait)


async def write_job(call: Call, operation: WriteJob) -> JobInfo:
    async with _found(call, operation) as job:
        return await job.write(operation.data, operation.eof)


async def stop_job(call: Call, operation: StopJob) -> JobInfo:
    async with _found(call, operation) as job:
        return await job.stop()


@asynccontextmanager
async def _found(call: Call, operation: ReadJob | WriteJob | StopJob) -> AsyncIterator[Job | FinishedJob]:
    """Starts no session. One that is stopping is waited for, as it has yet to save its jobs' results."""
    service, who, job_id = call.service, call.caller.who(operation), operation.job_id
    named = operation.workspace
    service.index.require_known(who, named)
    places = [each for each in service.index.workspaces_of(who) if named in (None, each.name)]
    # The one that holds its log goes first, so that no other is waited for.
    for workspace in sorted(places, key=lambda each: not service.outputs.find(each.id, job_id)):
        session = service.sessions.find(who, workspace.name) or await service.sessions.settled(who, workspace.name)
        if session and isinstance(job := session.residents.get(job_id), Job) and job.ready:
            with session.held():
                yield job
            return
        if finished := await find_finished(service.outputs, workspace.id, job_id):
            yield finished
            return
    where = "" if named is None else f" in the workspace {named}"
    raise JaildError(
        "not_found",
        f"This user has no job {quote(job_id, 40)}{where}. A finished job is kept for {KEEP_SECONDS // 60} minutes, "
        "or until the host's output_store needs the room. get_session_info lists this session's jobs.",
    )

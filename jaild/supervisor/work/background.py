"""Starts a background job, copies its output to its log, and records how it ended."""

import hashlib
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import trio

from jaild.errors import JaildError
from jaild.policy.languages import Language
from jaild.protocol import orders
from jaild.protocol.operations import StartJob
from jaild.protocol.results import JobInfo
from jaild.supervisor.audit.trail import Trail
from jaild.supervisor.base.tasks import contained
from jaild.supervisor.jails.builder import Jails
from jaild.supervisor.jails.environment import Environment
from jaild.supervisor.jails.jail import Kind
from jaild.supervisor.sessions.session import ABORTED, Session
from jaild.supervisor.storage.outputs import OutputStore
from jaild.supervisor.work.job import Job
from jaild.supervisor.work.lease import Leases
from jaild.supervisor.work.verdict import Attempt, clamp, fullness_notes, judge

_START_SECONDS = 60
_BYTES_PER_SECOND = 32 << 20  # a flooding job waits; the supervisor's other users do not


class _Recorder:
    def __init__(self, job: Job, limit: int) -> None:
        self._job, self._limit = job, limit
        self._pending = bytearray()

    def write(self, stream: int, data: bytes) -> bool:
        self._pending += data
        return True

    async def flush(self) -> None:
        if self._pending:
            data, self._pending = bytes(self._pending), bytearray()
            await self._job.log.append(data, self._limit)
            self._job.changed.fire()
            await trio.sleep(max(0.002, len(data) / _BYTES_PER_SECOND))


class Jobs:
    def __init__(self, leases: Leases, jails: Jails, outputs: OutputStore, nursery: trio.Nursery) -> None:
        self._leases, self._jails, self._outputs, self._nursery = leases, jails, outputs, nursery

    @asynccontextmanager
    async def starting(
        self, session: Session, shell: Language, request: StartJob, trail: Trail
    ) -> AsyncIterator[JobInfo]:
        """Unless the block ends well, nothing is left of the job."""
        job = Job(session, self._outputs, request.command[:800].decode(errors="replace"))
        job.terminal, job.ports = request.terminal, tuple(dict.fromkeys(request.ports))
        try:
            with session.held():
                await self._nursery.start(self._live, job, shell, request, trail)
            yield job.info()
        except BaseException:
            with trio.CancelScope(shield=True):
                await job.abandon()
            raise

    async def _live(
        self, job: Job, shell: Language, request: StartJob, trail: Trail, task_status: trio.TaskStatus[None]
    ) -> None:
        session, limits = job.session, job.session.policy.limits
        timeout, job.notes = clamp(request.timeout, limits.job_timeout, limits.job_timeout)
        recorder, sha256 = _Recorder(job, limits.output), hashlib.sha256(request.command).hexdigest()
        async with AsyncExitStack() as stack:
            with trail.audited("job_start", session.who, job=job.id, sha256=sha256):
                job.enrol()
                jail = await stack.enter_async_context(job.equipped(self._leases, Kind.JOB, shell))
                await job.log.open(job.info())
                attempt = Attempt("The job", limits, timeout, limits.job_timeout, jail.counters(), time.monotonic())
                report = None
                with trio.move_on_after(_START_SECONDS):
                    await jail.tell(_order(session.environment(shell), request))
                    report = await jail.watch(recorder)
                if not isinstance(report, orders.Ready):
                    if jail.pauses:
                        jail.end("cancelled", "could not start, because it was paused all the while.")
                    verdict = await judge(jail, report, attempt)  # raises the reason, if there is one
                    raise JaildError("conflict", " ".join(["The job did not begin; start it again.", *verdict.notes]))
            job.ready = True
            task_status.started()
            try:
                await contained(self._follow, job, recorder, attempt)
            finally:
                await job.conclude("error", None)  # unless it has a status already
                trail.record("job_end", session.who, job=job.id, status=job.status, exit_code=job.exit_code)

    async def _follow(self, job: Job, recorder: _Recorder, attempt: Attempt) -> None:
        jail = job.jail
        report = await jail.attend(recorder, attempt.timeout)
        await recorder.flush()
        try:
            verdict = await judge(jail, report, attempt)
        except JaildError as error:
            job.notes.append(error.message)
            return
        await job.session.confirm_writes()
        volume = await job.session.mount()
        job.notes += verdict.notes + ([ABORTED] if volume.aborted() else fullness_notes(volume, verdict.status))
        if job.ports or jail.ended_by:  # whoever sees it finished may count on its processes and ports being gone
            self._jails.discard(jail)
            await jail.gone.wait()
        await job.conclude(verdict.status, verdict.exit_code)


def _order(shell: Environment, request: StartJob) -> orders.Start:
    return orders.Start(
        source=orders.Source(request.command, shell.language.source, (), shell.language.verbatim),
        compile=(),
        run=shell.run,
        env=shell.variables | ({"TERM": "xterm-256color"} if request.terminal else {}),
        path_on_fd3=False,
        working_directory=request.working_directory,
        terminal=request.terminal,
        merge_output=True,
        acknowledge=True,
    )

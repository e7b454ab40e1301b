"""Background jobs. They belong to the session, so they outlive the connection that started them."""

import hashlib
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Literal

import trio

from jaild.errors import JaildError
from jaild.policy.languages import Language
from jaild.protocol import orders
from jaild.protocol.operations import StartJob
from jaild.protocol.results import JobInfo, JobPage, Status
from jaild.supervisor.audit.trail import Trail
from jaild.supervisor.base.tasks import Signal, contained
from jaild.supervisor.jails.builder import Jails
from jaild.supervisor.jails.environment import Environment
from jaild.supervisor.jails.jail import Jail, Kind
from jaild.supervisor.sessions.session import ABORTED, Session
from jaild.supervisor.sessions.standbys import Flavor
from jaild.supervisor.storage.joblog import JobLog
from jaild.supervisor.storage.outputs import OutputStore
from jaild.supervisor.work.lease import Leases
from jaild.supervisor.work.verdict import Attempt, clamp, fullness_notes, judge

KEEP_FINISHED = 16
_KEEP_LOGS = 2  # finished jobs keep this many full logs between them, or one user could fill the host's store
_INPUT_SECONDS = 5
_START_SECONDS = 60


class Job:
    """A resident of its session from before it has a jail, so that the limit on jobs counts it at once."""

    jail: Jail  # once it is `ready`

    def __init__(self, session: Session, command: str, context: str | None = None) -> None:
        self.session, self.command, self.context = session, command[:200], context
        self.id = f"job-{secrets.token_hex(5)}"
        self.started = time.time()
        self.status: Status | Literal["running"] = "running"
        self.exit_code: int | None = None
        self.notes: list[str] = []
        self.terminal: tuple[int, int] | None = None
        self.ports: tuple[int, ...] = ()
        self.log: JobLog | None = None
        self.ready = False
        self.changed = Signal()
        self.turn = trio.StrictFIFOLock()  # one writer, or one cell, at a time

    def info(self) -> JobInfo:
        return JobInfo(
            id=self.id,
            command=self.command,
            context=self.context,
            started=self.started,
            status=self.status,
            exit_code=self.exit_code,
            notes=self.notes,
            terminal=self.terminal,
            ports=self.ports,
            first=self.log.first if self.log else 0,
            end=self.log.end if self.log else 0,
        )

    def finish(self, status: Status, exit_code: int | None) -> None:
        if self.status == "running":
            self.status, self.exit_code = status, exit_code
            self.changed.fire()

    async def forget(self) -> None:
        if self.log:
            await self.log.close()

    def enrol(self) -> None:
        """Pair it with `equipped`."""
        limit = self.session.policy.limits.jobs
        running = [job for job in jobs_of(self.session) if job.status == "running"]
        if len(running) >= limit:
            names = ", ".join(job.id for job in running) or "none"
            message = f"This user is at the limit of {limit} jobs and contexts. End one with stop_job ({names})."
            raise JaildError("busy", message)
        if taken := sorted({port for job in running for port in job.ports} & set(self.ports)):
            raise JaildError("conflict", f"Another job has port {taken[0]}. Choose another port, or stop_job that one.")
        self.session.residents[self.id] = self

    @asynccontextmanager
    async def equipped(self, leases: Leases, kind: Kind, language: Language) -> AsyncIterator[Jail]:
        try:
            with self.session.held(in_use=kind is Kind.JOB):
                await self._forget_oldest()
                lease = leases.lease(self.session, kind, self.id, Flavor.cold(language), ports=self.ports)
                async with lease as self.jail:
                    yield self.jail
        finally:
            self.finish("error", None)
            if not self.ready:
                self.session.residents.pop(self.id, None)
                with trio.CancelScope(shield=True):
                    await self.forget()

    async def read(self, offset: int, length: int | None, wait: float) -> JobPage:
        if offset > self.info().end:
            message = "That cursor is not from this job. Pass its nextCursor, or leave it out."
            raise JaildError("invalid_argument", message)
        with trio.move_on_after(wait):
            while self.status == "running" and self.info().end == offset:
                await self.changed.wait()
        if self.status == "running" and self.jail.link and len(self.notes) < 20:
            self.notes += [note for note in await self.jail.link.notes() if note not in self.notes]
        length = self.session.policy.limits.inline_output if length is None else length
        offset, data = await self.log.read(offset, length) if self.log else (0, b"")
        return JobPage(self.info(), offset, data)

    async def write(self, data: bytes, eof: bool) -> JobInfo:
        if self.context is not None:
            message = "That is a context. Send it code with execute_code or run_shell_command, and its context name."
            raise JaildError("invalid_argument", message)
        if self.terminal and eof:  # Ctrl-D ends the input only at the start of a line
            data += b"\x04" if data[-1:] in (b"", b"\n", b"\r") else b"\x04\x04"
        with trio.move_on_after(_INPUT_SECONDS):
            async with self.turn:
                before, pipes = self.info(), self.jail.pipes
                if self.status != "running" or pipes.stdin < 0 or not await pipes.feed(data):
                    closed = "The job's input is already closed. See read_job, or start another job."
                    finished = "The job has finished, and takes no input. See read_job, or start another."
                    raise JaildError("conflict", closed if before.status == "running" else finished)
                if eof and not self.terminal:
                    pipes.close_stdin()
                return before
        raise JaildError(
            "busy",
            f"The job did not read its input within {_INPUT_SECONDS} s, so only part of it may have arrived. "
            "Check it with read_job, or put large input in a file.",
        )

    async def stop(self) -> JobInfo:
        if self.status == "running":
            self.jail.end("cancelled")
        while self.status == "running":
            await self.changed.wait()
        return self.info()

    async def _forget_oldest(self) -> None:
        finished = [job for job in jobs_of(self.session) if job.status != "running"]
        room = _KEEP_LOGS * self.session.policy.limits.output
        for count, job in enumerate(reversed(finished)):
            room -= job.log.end - job.log.first if job.log else 0
            if count < KEEP_FINISHED and room >= 0:
                continue
            if self.session.residents.pop(job.id, None):
                with trio.CancelScope(shield=True):
                    await job.forget()


def jobs_of(session: Session) -> list[Job]:
    """Contexts too."""
    return [resident for resident in session.residents.values() if isinstance(resident, Job)]


class Jobs:
    def __init__(self, leases: Leases, jails: Jails, outputs: OutputStore, nursery: trio.Nursery) -> None:
        self._leases, self._jails, self._outputs, self._nursery = leases, jails, outputs, nursery

    async def start(self, session: Session, shell: Language, request: StartJob, trail: Trail) -> JobInfo:
        job = Job(session, request.command[:800].decode(errors="replace"))
        job.terminal, job.ports = request.terminal, tuple(dict.fromkeys(request.ports))
        with session.held():
            await self._nursery.start(self._live, job, shell, request, trail)
        return job.info()

    async def _live(
        self, job: Job, shell: Language, request: StartJob, trail: Trail, task_status: trio.TaskStatus[None]
    ) -> None:
        session, limits = job.session, job.session.policy.limits
        timeout, job.notes = clamp(request.timeout, limits.job_timeout, limits.job_timeout)
        async with AsyncExitStack() as stack:
            with trail.audited(
                "job_start", session.who, job=job.id, sha256=hashlib.sha256(request.command).hexdigest()
            ):
                job.enrol()
                jail = await stack.enter_async_context(job.equipped(self._leases, Kind.JOB, shell))
                job.log = JobLog(self._outputs, session.workspace.id, limits.output, job.changed)
                attempt = Attempt("The job", limits, timeout, limits.job_timeout, jail.counters(), time.monotonic())
                report = None
                with trio.move_on_after(_START_SECONDS):
                    await jail.tell(_order(session.environment(shell), request))
                    report = await jail.watch(job.log)
                if not isinstance(report, orders.Ready):
                    await judge(jail, report, attempt)  # raises the reason, if there is one
                    raise JaildError("conflict", "The job was stopped before it began. Start it again.")
            job.ready = True
            task_status.started()
            await contained(self._follow, job, job.log, attempt)
            job.finish("error", None)  # unless it has a status already
            trail.record("job_end", session.who, job=job.id, status=job.status, exit_code=job.exit_code)

    async def _follow(self, job: Job, log: JobLog, attempt: Attempt) -> None:
        jail = job.jail
        report = await jail.attend(log, attempt.timeout)
        await log.flush()
        try:
            verdict = await judge(jail, report, attempt)
        except JaildError as error:
            job.notes.append(error.message)
            return
        volume = await job.session.mount()
        job.notes += verdict.notes + ([ABORTED] if volume.aborted() else fullness_notes(volume, verdict.status))
        if job.ports or jail.ended_by:  # whoever sees it finished may count on its processes and ports being gone
            self._jails.discard(jail)
            await jail.gone.wait()
        job.finish(verdict.status, verdict.exit_code)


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

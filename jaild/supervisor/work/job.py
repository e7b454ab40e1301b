"""A job or a context. It belongs to its session, so it outlives the connection that started it."""

import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

import msgspec
import trio

from jaild.errors import JaildError
from jaild.policy.languages import Language
from jaild.protocol.results import JobInfo, JobPage, Status
from jaild.supervisor.base.tasks import Signal
from jaild.supervisor.jails.jail import Jail, Kind
from jaild.supervisor.sessions.flavor import Flavor
from jaild.supervisor.sessions.session import Session
from jaild.supervisor.storage.joblog import JobLog
from jaild.supervisor.storage.outputs import OutputStore, write_failed
from jaild.supervisor.work.lease import Leases
from jaild.supervisor.work.verdict import pause_notes

TAKES_NO_INPUT = "The job has finished, and takes no input. See read_job, or start another."
_LISTED = 16  # finished jobs; older ones are only in the store
_INPUT_SECONDS = 5


class Job:
    """A resident of its session from before it has a jail, so that the limit on jobs counts it at once."""

    jail: Jail  # once it is `ready`

    def __init__(self, session: Session, outputs: OutputStore, command: str, context: str | None = None) -> None:
        self.session, self.command, self.context = session, command[:200], context
        self.id = f"job-{secrets.token_hex(5)}"
        self.started = time.time()
        self.status: Status | Literal["running"] = "running"
        self.exit_code: int | None = None
        self.notes: list[str] = []
        self.terminal: tuple[int, int] | None = None
        self.ports: tuple[int, ...] = ()
        self.log = JobLog(outputs, session.workspace.id, self.id)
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
            notes=self.notes + (pause_notes(self.jail) if self.ready and self.status == "running" else []),
            terminal=self.terminal,
            ports=self.ports,
            first=self.log.first,
            end=self.log.end,
            dropped=self.log.dropped,
        )

    def finish(self, status: Status, exit_code: int | None) -> None:
        if self.status == "running":
            self.status, self.exit_code = status, exit_code
            self.changed.fire()

    async def conclude(self, status: Status, exit_code: int | None) -> None:
        """Saves the result before anyone can see it."""
        if self.status == "running":
            result = msgspec.structs.replace(self.info(), status=status, exit_code=exit_code, notes=self.notes)
            try:
                await self.log.close(result)
            except OSError as error:
                self.notes.append(f"This result will end with the session, because {write_failed(error)}.")
            self.finish(status, exit_code)

    def enrol(self) -> None:
        """Pair it with `equipped`."""
        limit = self.session.policy.limits.jobs
        running = [job for job in jobs_of(self.session) if job.status == "running"]
        elsewhere = [job for other in self.session.others() for job in jobs_of(other) if job.status == "running"]
        if len(running) + len(elsewhere) >= limit:
            labels = [job.id for job in running] + [f"{job.id} in {job.session.place.name}" for job in elsewhere]
            names = ", ".join(labels[:_LISTED])
            cure = f"End one with stop_job ({names})." if limit else "Use a plain call, with no context."
            raise JaildError("busy", f"This user is at the limit of {limit} jobs and contexts (jobs). {cure}")
        if taken := sorted({port for job in running for port in job.ports} & set(self.ports)):
            raise JaildError("conflict", f"Another job has port {taken[0]}. Choose another port, or stop_job that one.")
        for job in [job for job in jobs_of(self.session) if job.status != "running"][:-_LISTED]:
            del self.session.residents[job.id]
        self.session.residents[self.id] = self

    @asynccontextmanager
    async def equipped(self, leases: Leases, kind: Kind, language: Language) -> AsyncIterator[Jail]:
        try:
            with self.session.held(in_use=kind is Kind.JOB):
                lease = leases.lease(self.session, kind, self.id, Flavor.cold(language), ports=self.ports)
                async with lease as self.jail:
                    yield self.jail
        finally:
            self.finish("error", None)
            if not self.ready:
                self.session.residents.pop(self.id, None)

    async def read(self, offset: int, length: int, wait: float) -> JobPage:
        check_offset(offset, self.log)
        with trio.move_on_after(wait):
            while self.status == "running" and self.log.end == offset:
                await self.changed.wait()
        if self.status == "running" and self.jail.link and len(self.notes) < 20:
            self.notes += [note for note in await self.jail.link.notes() if note not in self.notes]
        info = self.info()  # of the same instant as the page: one that stops short of `end` tells that it is full
        offset = max(offset, info.first)
        while (page := await self.log.read(offset, min(length, info.end - offset)))[0] != offset:  # dropped meanwhile
            info = self.info()
            offset = info.first
        return JobPage(info, *page)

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
                    raise JaildError("conflict", closed if before.status == "running" else TAKES_NO_INPUT)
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

    async def abandon(self) -> None:
        """Its caller never learned its id."""
        if self.ready:
            self.session.residents.pop(self.id, None)
            if self.jail.link:
                self.jail.link.close()  # so its ports are free as soon as its place is
            await self.stop()
        await self.log.delete("the job was abandoned")


def check_offset(offset: int, log: JobLog) -> None:
    if offset > log.end:
        raise JaildError("invalid_argument", "That cursor is not from this job. Pass its nextCursor, or leave it out.")


def jobs_of(session: Session) -> list[Job]:
    """Contexts too."""
    return [resident for resident in session.residents.values() if isinstance(resident, Job)]

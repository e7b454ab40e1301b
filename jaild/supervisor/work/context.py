"""Live interpreters that keep their state between calls. Each is a job whose work arrives as cells."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from jaild.errors import JaildError, quote
from jaild.policy.languages import Language
from jaild.protocol import orders
from jaild.protocol.envelope import Refusal
from jaild.protocol.results import Status
from jaild.supervisor.base.tasks import contained
from jaild.supervisor.jails.jail import Kind, Sink
from jaild.supervisor.sessions.session import Session
from jaild.supervisor.work.job import Job, jobs_of
from jaild.supervisor.work.lease import Leases
from jaild.supervisor.work.verdict import Attempt, Verdict, judge, timeout_note

_INTERRUPTS = 2  # the first may come before the cell has begun, or be swallowed by a bare `except`
_INTERRUPT_SECONDS = 1
_KEPT = "The context was interrupted, and keeps its state."
_LOST = "The context's interpreter ended, and its state is lost; the next call starts a fresh one."


class Context(Job):
    def __init__(self, session: Session, language: Language, name: str) -> None:
        super().__init__(session, language.name, name)
        self.language = language
        self.used = False
        self._environment = session.environment(language)

    def outdated(self) -> bool:
        """Whether a context that began now would have another policy, or other toolchains."""
        then, now = self._environment, self.session.environment(self.language)
        return then is not now and (then.policy, then.variables) != (now.policy, now.variables)

    def alive(self) -> bool:
        return self.status == "running" and not (self.ready and (self.jail.ended_by or self.jail.control.hung_up()))

    async def live(self, leases: Leases, task_status: trio.TaskStatus[None]) -> None:
        async with self.equipped(leases, Kind.CONTEXT, self.language) as jail:
            await jail.tell(orders.Prestart(self._environment.context, self._environment.variables))
            self.ready = True
            task_status.started()
            await contained(self._until_it_dies)

    async def _until_it_dies(self) -> None:
        await self.jail.death()
        async with self.turn:  # a cell that was running reports first
            self.finish(self.jail.ended_by or "error", 137)

    async def run(self, cell: orders.Cell, sink: Sink, attempt: Attempt) -> Verdict:
        jail, report = self.jail, None
        was_used, self.used, jail.saved = self.used, True, None
        try:
            with trio.move_on_after(attempt.timeout) as deadline:
                await jail.tell(cell)
                report = await jail.watch(sink)
        except trio.Cancelled:
            await self._interrupt(sink, "cancelled")
            jail.drain(sink)
            raise
        timed_out = deadline.cancelled_caught
        if timed_out:
            report = await self._interrupt(sink, "timeout")
        jail.drain(sink)
        if isinstance(report, Refusal):
            self.used = was_used
            if report.code == "sandbox_error":
                jail.end("error")
        verdict = await judge(jail, report, attempt)
        if timed_out and verdict.status != "timeout":
            verdict.status = "timeout"
            verdict.notes.append(timeout_note(jail, attempt))
        if jail.ended_by or not verdict.report.interpreter_alive:
            verdict.notes.append(_LOST)
            self.finish(verdict.status, verdict.exit_code)
            jail.kill()
        elif timed_out:
            verdict.notes.append(_KEPT)
        return verdict

    async def _interrupt(self, sink: Sink, reason: Status) -> orders.Report | None:
        """Give the cell a moment to stop, so that the state survives; failing that, kill the jail."""
        report = None
        for _ in range(_INTERRUPTS):
            with trio.move_on_after(_INTERRUPT_SECONDS, shield=True):
                await self.jail.tell(orders.Interrupt())
                report = await self.jail.watch(sink)
                break
        if not (isinstance(report, orders.Finished) and report.interpreter_alive):
            self.jail.end(reason)
        return report


class Contexts:
    def __init__(self, leases: Leases, nursery: trio.Nursery) -> None:
        self._leases, self._nursery = leases, nursery

    @asynccontextmanager
    async def turn(self, session: Session, language: Language, name: str) -> AsyncIterator[Context]:
        """Wait for the context's earlier calls, making it if need be."""
        while True:
            context = _find(session, language, name)
            if context is None:
                context = Context(session, language, name)
                context.enrol()
                context.turn.acquire_nowait()
            else:
                with trio.move_on_after(session.policy.limits.max_timeout) as waiting:
                    await context.turn.acquire()  # stopping the session ends the cell that holds it
                if waiting.cancelled_caught:
                    message = f"Context {quote(name)} is busy with earlier calls. Retry, or stop_job it."
                    raise JaildError("busy", message)
            try:
                if not context.ready and context.status == "running":
                    await self._nursery.start(context.live, self._leases)
                elif not context.alive():
                    context.finish((context.ready and context.jail.ended_by) or "error", None)
                    continue
                yield context
                return
            finally:
                context.turn.release()


def _find(session: Session, language: Language, name: str) -> Context | None:
    for job in jobs_of(session):
        if isinstance(job, Context) and job.context == name and job.status == "running":
            if job.language.name != language.name:
                message = f"Context {quote(name)} runs {job.language.name}. Use another name, or stop_job {job.id}."
                raise JaildError("conflict", message)
            return job
    return None

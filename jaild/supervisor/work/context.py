"""Live interpreters that keep their state between calls. Each is a job whose work arrives as cells."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
import trio

from jaild.errors import JaildError, quote
from jaild.policy.languages import Language
from jaild.protocol import orders
from jaild.protocol.envelope import Refusal
from jaild.protocol.results import Status
from jaild.supervisor.base.tasks import contained
from jaild.supervisor.jails.jail import Kind, Sink
from jaild.supervisor.sessions.session import Session
from jaild.supervisor.storage.joblog import CONTEXT, JobLog
from jaild.supervisor.storage.outputs import OutputStore
from jaild.supervisor.work.job import Job, jobs_of
from jaild.supervisor.work.lease import Leases
from jaild.supervisor.work.verdict import Attempt, Verdict, judge, memory_cause, timeout_note

_INTERRUPTS = 2  # the first may come before the cell has begun, or be swallowed by a bare `except`
_INTERRUPT_SECONDS = 1
_TURN_PATIENCE_SECONDS = 5  # a paused context hears nothing until its next turn at the disk
_KEPT = "The context was interrupted, and keeps its state."
_LOST = "The context's interpreter ended, and its state is lost; the next call starts a fresh one."
_FRESH = "This context is fresh, so set its state up again. The last one of this name "
_SUBJECT = "The context "
_CRASHED = "was lost when the service crashed."
_DIED = "ended when its interpreter exited or was killed between calls."
_UNSTOPPABLE = "was killed, because a call that was cancelled would not stop."
_ENDED_BY: dict[Status, str] = {  # where the jail was ended with no cause given
    "cancelled": "",  # by its own user, who needs no telling
    "output_limit": "was stopped at the output limit (output).",
    "timeout": "was killed, because a call would not stop at its time limit (timeout).",
    "error": "was stopped, because its jail could not run a call.",
}


class Context(Job):
    """Its log holds only its record, by which the next one of its name learns why it went."""

    def __init__(self, session: Session, outputs: OutputStore, language: Language, name: str) -> None:
        super().__init__(session, outputs, language.name, name)
        self.log = JobLog(outputs, session.workspace.id, CONTEXT + hashlib.sha256(name.encode()).hexdigest()[:32])
        self.language = language
        self.used = False
        self._why_fresh = ""  # the cause of the last one's end
        self._limits = session.policy.limits
        self._oom_kills = 0  # of those that the interpreter is known to have outlived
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
            if isinstance(last := self.log.store.find(self.log.workspace, self.log.name), JobLog):
                if (record := await last.record()) and record.notes:
                    self._why_fresh = record.notes[0].removeprefix(_SUBJECT)
                await last.delete("the context began anew")
            await self.log.open(msgspec.structs.replace(self.info(), notes=[_SUBJECT + _CRASHED]))
            self.ready = True
            task_status.started()
            try:
                await contained(self._until_it_dies)
            finally:
                await self._retire("error", None, _DIED)  # unless it has a status already

    async def _until_it_dies(self) -> None:
        await self.jail.death()
        async with self.turn:  # a cell that was running reports first
            await self.notice_death()

    async def notice_death(self) -> None:
        """The caller has the turn."""
        if self.status == "running":
            jail, kills = self.jail, self.jail.counters().oom_kills
            if not jail.ended_by and (kills > self._oom_kills or (not kills and await jail.group.killed_for_memory())):
                await self._retire("out_of_memory", 137, memory_cause(jail, self._limits))
            else:
                await self._retire(jail.ended_by or "error", 137, _DIED)

    async def _retire(self, status: Status, exit_code: int | None, cause: str) -> None:
        """`cause` counts only if the supervisor did not end the jail itself."""
        if self.status != "running":
            return
        if not self.used:  # nobody has been told yet
            cause = self._why_fresh
        elif self.jail.ended_by:
            cause = self.jail.cause or _ENDED_BY.get(self.jail.ended_by, cause)
        if cause:
            self.notes = [_SUBJECT + cause]
            await self.conclude(status, exit_code)
        else:
            await self.log.delete("the context ended")
            self.finish(status, exit_code)

    async def run(self, cell: orders.Cell, sink: Sink, attempt: Attempt) -> Verdict:
        jail, report = self.jail, None
        was_used, self.used, jail.saved = self.used, True, None
        jail.was_paused.clear()  # while it was idle, which nobody noticed
        try:
            with trio.move_on_after(attempt.timeout) as deadline:
                if jail.folders:
                    await jail.folders.refresh()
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
        if self._why_fresh and not was_used:
            verdict.notes.insert(0, _FRESH + self._why_fresh)
        if jail.ended_by or not verdict.report.interpreter_alive:
            verdict.notes.append(_LOST)
            cause = f"ended during a call, with the status {verdict.status} and exit code {verdict.exit_code}."
            if verdict.status == "out_of_memory":
                cause = memory_cause(jail, self._limits)
            await self._retire(verdict.status, verdict.exit_code, cause)
            jail.kill()
        elif timed_out:
            verdict.notes.append(_KEPT)
        self._oom_kills = jail.counters().oom_kills
        return verdict

    async def _interrupt(self, sink: Sink, reason: Status) -> orders.Report | None:
        """Give the cell a moment to stop, so that the state survives; failing that, kill the jail."""
        report = None
        for _ in range(_INTERRUPTS):
            with trio.move_on_after(_TURN_PATIENCE_SECONDS, shield=True):
                while self.jail.pauses and not self.jail.ended_by:
                    await trio.sleep(0.05)
            with trio.move_on_after(_INTERRUPT_SECONDS, shield=True):
                await self.jail.tell(orders.Interrupt())
                report = await self.jail.watch(sink)
                break
        if not (isinstance(report, orders.Finished) and report.interpreter_alive):
            self.jail.end(reason, _UNSTOPPABLE if reason == "cancelled" else "")
        return report


class Contexts:
    def __init__(self, leases: Leases, outputs: OutputStore, nursery: trio.Nursery) -> None:
        self._leases, self._outputs, self._nursery = leases, outputs, nursery

    @asynccontextmanager
    async def turn(self, session: Session, language: Language, name: str) -> AsyncIterator[Context]:
        """Wait for the context's earlier calls, making it if need be."""
        while True:
            context = _find(session, language, name)
            if context is None:
                context = Context(session, self._outputs, language, name)
                context.enrol()
                context.turn.acquire_nowait()
            else:
                with trio.move_on_after(patience := session.policy.limits.max_timeout) as waiting:
                    await context.turn.acquire()  # stopping the session ends the cell that holds it
                if waiting.cancelled_caught:
                    busy = f"Context {quote(name)} was busy with earlier calls for {patience:g} s (max_timeout)"
                    raise JaildError("busy", f"{busy}, so this one did not run. Retry, or stop_job {context.id}.")
            try:
                if not context.ready and context.status == "running":
                    await self._nursery.start(context.live, self._leases)
                elif not context.alive():
                    await context.notice_death()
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

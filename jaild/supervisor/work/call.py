"""The path of one call: lease a jail or wait for its context, start it, watch it, and report."""

import time
from contextlib import AsyncExitStack
from functools import partial

from jaild.errors import JaildError
from jaild.policy.languages import Language
from jaild.policy.model import Limits
from jaild.protocol import orders
from jaild.protocol.envelope import Resize
from jaild.protocol.files import ListChanges
from jaild.protocol.operations import Run
from jaild.protocol.results import RunResult
from jaild.supervisor.base.streams import Stream
from jaild.supervisor.jails.environment import Environment
from jaild.supervisor.jails.jail import Jail, Kind, Sink
from jaild.supervisor.sessions.flavor import Flavor
from jaild.supervisor.sessions.presence import Presence
from jaild.supervisor.sessions.session import ABORTED, Session
from jaild.supervisor.storage.outputs import OutputStore
from jaild.supervisor.work.capture import Capture, Forward
from jaild.supervisor.work.context import Contexts
from jaild.supervisor.work.lease import Leases
from jaild.supervisor.work.verdict import Attempt, Verdict, clamp, fullness_notes, judge

_SCRATCH_INLINE = 256 << 10  # what eval-mcp's clients expect
_FITS_A_PIPE = 4096
_REPAIRED = "The workspace was repaired after the host's disk failed or filled; check the last files written before."


class Calls:
    def __init__(self, leases: Leases, contexts: Contexts, outputs: OutputStore) -> None:
        self._leases, self._contexts, self._outputs = leases, contexts, outputs

    async def run(self, session: Presence, language: Language, call: Run, client: Stream) -> RunResult:
        limits = session.policy.limits
        maximum = min(limits.job_timeout if call.terminal else limits.max_timeout, call.max_timeout or 1e18)
        timeout, notes = clamp(call.timeout, maximum if call.terminal else limits.timeout, maximum)
        source = orders.Source(call.code, language.source, language.extensions, language.verbatim, call.filename)
        fresh = changes = None
        async with AsyncExitStack() as stack:
            stack.enter_context(session.held())
            sink = self._sink(session, limits, call, client)
            stack.callback(sink.close)
            if call.context and isinstance(session, Session):
                context = await stack.enter_async_context(self._contexts.turn(session, language, call.context))
                await stack.enter_async_context(self._leases.for_a_cell(session))
                jail, fresh = context.jail, not context.used
            else:
                flavor = Flavor.warmest(session.environment(language), call)
                lease = self._leases.lease(session, Kind.CALL, language.name, flavor, lasting=bool(call.terminal))
                jail = await stack.enter_async_context(lease)
            attempt = Attempt(language.name, limits, timeout, maximum, jail.counters(), time.monotonic())
            clocks = ListChanges(time.monotonic_ns(), time.time_ns())
            if call.context:
                verdict = await context.run(orders.Cell(source, call.stdin, call.working_directory), sink, attempt)
            else:
                order = _order(session.environment(language), call, source, timeout)  # as it is by now
                verdict = await _execute(jail, order, call, client, sink, attempt)
            stdout, stderr = await sink.finish()
            notes += verdict.notes + sink.notes() + session.systems.take_notes()
            if isinstance(session, Session) and session.volume:
                await session.confirm_writes()
                notes += [ABORTED] if session.notice_abort() else fullness_notes(session.volume, verdict.status)
                if session.volume.repaired:  # its last session may have ended with nobody to tell
                    session.volume.repaired = False
                    notes.append(_REPAIRED)
                try:
                    changes = await session.worker.ask(clocks)
                except JaildError:
                    notes.append("filesChanged could not be worked out this time; use list_files.")
            if jail.saved and jail.saved.path is None:
                notes.append("The code ran, but filename was not saved: the workspace was full.")
            return RunResult(
                status=verdict.status,
                exit_code=verdict.exit_code,
                signal=verdict.signal,
                notes=notes,
                usage=verdict.usage,
                stdout=stdout,
                stderr=stderr,
                language=language.name,
                filepath=jail.saved.path if jail.saved else None,
                context_fresh=fresh,
                context_outdated=bool(call.context) and context.outdated(),
                figures=verdict.report.figures,
                changes=changes,
            )

    def _sink(self, session: Presence, limits: Limits, call: Run, client: Stream) -> Capture | Forward:
        if call.stream:
            return Forward(client.channel, None if call.terminal else limits.output)
        inline = max(limits.inline_output, _SCRATCH_INLINE) if call.scratch else limits.inline_output
        inline = min(inline, call.max_inline or inline)
        save_over = min(inline, call.save_over or inline)
        return Capture(self._outputs, session.workspace_id, inline, save_over, limits.output)


def _order(environment: Environment, call: Run, source: orders.Source, timeout: float) -> orders.Start:
    env = environment.variables
    if environment.language.database:
        env = env | {"JAILD_TIMEOUT": f"{timeout:g}"}
    if call.terminal:
        env = env | {"TERM": "xterm-256color"}
    return orders.Start(
        source=source,
        compile=environment.compile,
        run=environment.run,
        env=env,
        path_on_fd3=environment.language.standby,
        requires=environment.requires if call.language else (),  # any shell will do for a command
        working_directory=call.working_directory,
        terminal=call.terminal,
    )


async def _execute(jail: Jail, order: orders.Start, call: Run, client: Stream, sink: Sink, attempt: Attempt) -> Verdict:
    jail.begin(order)
    at_once = not call.more_stdin and len(call.stdin) <= _FITS_A_PIPE  # which spares the call a task
    if at_once:
        await _feed(jail, call, client)
    report = await jail.attend(sink, attempt.timeout, None if at_once else partial(_feed, jail, call, client))
    return await judge(jail, report, attempt)


async def _feed(jail: Jail, call: Run, client: Stream) -> None:
    await jail.pipes.feed(call.stdin)
    if not call.more_stdin:
        jail.pipes.close_stdin()
        return
    async for message in client.incoming:
        if isinstance(message, Resize):
            await jail.tell(message)
        elif not message.data or not await jail.pipes.feed(message.data):
            jail.pipes.close_stdin()

"""Says how a run ended and what to do about it, from the supervisor's clock and the cgroup before init's word."""

import signal
import time
from contextlib import suppress
from dataclasses import dataclass

from jaild.errors import JaildError
from jaild.policy.model import Limits
from jaild.policy.sizes import Size
from jaild.protocol.envelope import Refusal
from jaild.protocol.orders import Finished, Report
from jaild.protocol.results import Status, Usage, signal_name
from jaild.supervisor.cgroups.interface import Counters
from jaild.supervisor.cgroups.memory import has_reached
from jaild.supervisor.jails.jail import Jail, Kind, Shortage
from jaild.supervisor.storage.volume import Volume


@dataclass
class Verdict:
    status: Status
    exit_code: int
    signal: str | None
    notes: list[str]
    usage: Usage
    report: Finished


@dataclass(frozen=True)
class Attempt:
    """What was known when the run started."""

    what: str  # as the subject of a sentence
    limits: Limits
    timeout: float
    max_timeout: float
    before: Counters
    started: float


async def judge(jail: Jail, report: Report | None, attempt: Attempt) -> Verdict:
    if isinstance(report, Refusal):
        raise JaildError(report.code, report.message[:2000])
    now, after, before = time.monotonic(), jail.counters(), attempt.before
    out_of_memory = after.oom_kills > before.oom_kills
    if not isinstance(report, Finished):
        if not jail.ended_by:
            out_of_memory = out_of_memory or await jail.group.killed_for_memory()
            if not out_of_memory:
                message = "The jail died while the code ran, which may have done part of its work. Check, then retry."
                raise JaildError("sandbox_error", message)
        report = Finished(code=-signal.SIGKILL)
    status = jail.ended_by or _status(report, out_of_memory)
    notes = _notes(jail, status, report, attempt, after.refused_forks > before.refused_forks)
    if out_of_memory and not jail.cause:
        victim = attempt.what if status == "out_of_memory" else "A process"
        notes.insert(0, f"{victim} {memory_cause(jail, attempt.limits)}")
    if jail.link:
        notes += await jail.link.notes()
    wall_ms, cpu_ms = (now - attempt.started) * 1000, max(0, after.cpu_ns - before.cpu_ns) / 1e6
    usage = Usage(round(wall_ms, 1), round(cpu_ms, 1), after.peak_memory)
    if report.code < 0:
        return Verdict(status, 128 - report.code, signal_name(-report.code), notes, usage, report)
    return Verdict(status, report.code, None, notes, usage, report)


def _status(report: Finished, out_of_memory: bool) -> Status:
    if not report.code:
        return "ok"
    if out_of_memory:
        return "out_of_memory"
    if report.compiling:
        return "compile_error"
    return "signal" if report.code < 0 else "error"


def timeout_note(jail: Jail, attempt: Attempt) -> str:
    more = f"raise timeout_seconds (up to {attempt.max_timeout:g}), " if attempt.timeout < attempt.max_timeout else ""
    cure = "split the work" if jail.kind is Kind.JOB else "split the work, or use start_job"
    return f"{attempt.what} was stopped at the {attempt.timeout:g} s time limit (timeout); {more}{cure}."


def memory_cause(jail: Jail, limits: Limits) -> str:
    """Of a kill by the kernel, which does not say whose limit it was. One that was never neared is ruled out."""
    counters, shared = jail.counters(), limits.user_memory
    own = not (counters.oom_kills and counters.peak_is_exact and counters.peak_memory < limits.memory * 15 // 16)
    if shared and has_reached(jail.user.group.directory, shared):
        limit = f"the {shared} memory limit for all of this user's jails together (user_memory)"
        limit += f", or at the {limits.memory} for one (memory)" if own and limits.memory < shared else ""
        return f"was killed at {limit}; use less at once, or end other jobs and contexts with stop_job."
    if not own:
        return "was killed because the host ran out of memory for all of its jails ([host] memory); retry in a minute."
    return f"was killed at the {limits.memory} memory limit, which counts /tmp too; process the data in chunks."


def _tasks_note(jail: Jail, limits: Limits) -> str:
    with suppress(OSError):
        if jail.group.peak_tasks() < limits.tasks:
            return "The host ran out of tasks for all of its jails ([host] tasks); start fewer, or retry in a minute."
    return f"The limit of {limits.tasks} tasks (processes and threads) was reached; start fewer at once."


def pause_notes(jail: Jail) -> list[str]:
    if Shortage.DISK not in jail.was_paused | jail.pauses:
        return []
    return ["The host's disk is nearly full, so this was paused while it had no room. Ask the operator to free space."]


def _notes(jail: Jail, status: Status, report: Finished, attempt: Attempt, refused_forks: bool) -> list[str]:
    what, limits, notes = attempt.what, attempt.limits, pause_notes(jail)
    if jail.cause:
        notes.append(f"{what} {jail.cause}")
    elif status == "timeout":
        notes.append(timeout_note(jail, attempt))
    elif status == "output_limit":
        notes.append(f"{what} was stopped at the {limits.output} output limit; print less, or write to a file.")
    elif status == "cancelled":
        notes.append(f"{what} was stopped on request, or because its session ended. Files are kept.")
    if refused_forks:
        notes.append(_tasks_note(jail, limits))
    if report.tmp_full:
        notes.append(f"/tmp is full at its {limits.tmp} limit; put large files in the workspace.")
    if report.left_behind and jail.kind is Kind.JOB:
        notes.append("The job's other processes were killed when its main one ended; drop the &, or add `wait`.")
    elif report.left_behind:
        notes.append("Processes still running when the main one ended were killed; use start_job to keep one running.")
    if report.figures and jail.kind is Kind.JOB:
        notes.append("A job returns no images, so its figures were dropped; save them as files in the workspace.")
    return notes + [f"From the jail: {note}" for note in report.notes]  # a guest can write these, so they are marked


def fullness_notes(volume: Volume, status: Status) -> list[str]:
    usage = volume.usage()
    # A large write fails a little before the last block is gone.
    if usage.f_bavail * usage.f_frsize < (256 << 10 if status == "ok" else 3 << 20):
        return [f"The workspace is full at its {Size(volume.quota)} limit; delete files that you can spare."]
    if not usage.f_favail:
        return [f"The workspace is full at its limit of {usage.f_files} files; delete or archive some."]
    return []


def clamp(asked: float | None, default: float, maximum: float) -> tuple[float, list[str]]:
    if asked is not None and asked > maximum:
        return maximum, [f"The timeout of {asked:g} s was clamped to the maximum of {maximum:g} s."]
    return min(asked or default, maximum), []

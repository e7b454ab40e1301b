"""Judges a recorded history. It touches nothing else."""

import enum
from bisect import bisect_right
from collections import Counter
from itertools import accumulate, pairwise
from typing import NamedTuple

from tests.cluster.chaos.history import START, Line

# A paused host cannot know that time has passed until it runs again, so for this long it may still write its own copy.
WAKING = 2.0


class Broken(enum.Enum):
    TWO_OWNERS = "two owners at once"
    LOST = "an acknowledged write was lost, though its host did not fail"
    UNREPORTED = "a fail-over was not reported"
    FALSE_REPORT = "a fail-over was reported without cause, or twice"
    BEFORE_CHECKPOINT = "a write from before the reported checkpoint was lost"
    NOT_ASIDE = "a lost write was not kept aside"
    STALE_READ = "a read missed an acknowledged write"
    RAN_WRONGLY = "a request ran twice, or though it was refused"
    DAMAGED = "a copy is not a log that was ever written"
    UNEXPLAINED = "a refusal did not name etcd"
    DISOWNED = "a sandbox that exists was said not to"
    NO_SERVICE = "the cluster did not do its part by itself"


class Violation(NamedTuple):
    broken: Broken
    time: float
    detail: str


class Handover(NamedTuple):
    """Two lines that follow each other in time, but not on one host or not in one log."""

    old: Line
    new: Line | None  # None for the end of the run
    dropped: list[Line]


def violations(history):
    found = [Violation(Broken.NO_SERVICE, each.start, words) for each in history.rounds for words in each.complaints]
    for name, workspace in history.workspaces.items():
        found += (each._replace(detail=f"{name}: {each.detail}") for each in _Judge(history, workspace).violations())
    return sorted(found, key=lambda each: each.time)


def counts(history):
    """What the run exercised, over all workspaces."""
    total = Counter(rounds=len(history.rounds))
    for workspace in history.workspaces.values():
        total.update(_Judge(history, workspace).counts())
    return total


def _first_reports(requests):
    """Requests that were already open when a report arrived may all carry it: any of them could have been the first."""
    found = []
    for request in sorted((each for each in requests if each.checkpoint is not None), key=lambda each: each.end):
        if not any(each.checkpoint == request.checkpoint and request.start < each.end for each in found):
            found.append(request)
    return found


class _Judge:
    def __init__(self, history, workspace):
        self._history, self._requests, self._final = history, workspace.requests, workspace.final
        self._copies = [workspace.final, *workspace.aside]
        self._acknowledged = {each.wrote: each for each in self._requests if each.wrote}
        self._reports = _first_reports(self._requests)
        self._lines = sorted({line for copy in self._copies for line in copy} | self._acknowledged.keys())
        self._kept = {line for copy in workspace.aside for line in copy}
        self._handovers, self._on_waking, self._intruders = [], [], []
        self._follow()

    def _follow(self):
        """Takes the lines in the order of time. Each must continue the live log, or go back to a line of it."""
        live, places = [], {START: 0}
        for line in self._lines:
            old = live[-1] if live else None
            if old and self._is_waking(line, old):
                self._on_waking.append(line)
            elif line.parent not in places:
                self._intruders.append(line)
            else:
                dropped = live[places[line.parent] :]
                for each in dropped:
                    del places[each.time], live[-1]
                if old and (dropped or old.host != line.host):
                    self._handovers.append(Handover(old, line, dropped))
                live.append(line)
                places[line.time] = len(live)
        final = set(self._final)
        if missing := [line for line in live if line not in final]:
            self._handovers.append(Handover(live[-1], None, missing))

    def _is_waking(self, line, latest):
        """Whether a host that was paused wrote this at once, in a copy that another host had already replaced."""
        resumed = self._round_at(line.time).resumed.get(line.host)
        is_stale = latest.host != line.host and line.parent != latest.time
        return is_stale and resumed is not None and resumed <= line.time <= resumed + WAKING

    def violations(self):
        for line in self._intruders:
            yield Violation(Broken.TWO_OWNERS, line.time, f"{line} continues a copy that had been replaced")
        for handover in self._handovers:
            yield from self._judge_handover(handover)
        yield from self._judge_aside()
        yield from self._judge_reports()
        yield from self._judge_reads()
        yield from self._judge_runs()
        yield from self._judge_refusals()

    def counts(self):
        moves = [each for each in self._handovers if each.new and not self._reports_of(each)]
        return {
            "writes acknowledged": len(self._acknowledged),
            "downloads": sum(bool(each.read) for each in self._requests),
            "requests that failed": sum(not each.succeeded for each in self._requests),
            "moves by a drain": sum(bool(self._round_at(each.new.time).drains) for each in moves),
            "fail-overs reported": len(self._reports),
            "reports that may have gone astray": sum(self._must_be_reported(each) for each in moves),
            "writes rolled back": len(self._lost()),
            "copies kept aside": len(self._copies) - 1,
            "lines written on waking": len(self._on_waking),
        }

    def _judge_handover(self, handover):
        old, new, dropped = handover
        time, lost = (new or old).time, [line for line in dropped if line in self._acknowledged]
        current = self._round_at(time)
        if unexcused := [line for line in lost if new is None or line.host not in current.failed]:
            yield Violation(Broken.LOST, time, f"{len(unexcused)} writes, from {unexcused[0]}")
        elif new and self._must_be_reported(handover):
            reports = self._reports_of(handover)
            if not reports and not self._report_may_be_lost(handover):
                yield Violation(Broken.UNREPORTED, time, f"from {old} to {new}, dropping {len(lost)} writes")
            first = min(lost, key=lambda line: self._acknowledged[line].end, default=None)
            if first and reports and all(self._acknowledged[first].end < self._true_time(each) for each in reports):
                yield Violation(Broken.BEFORE_CHECKPOINT, time, f"{first} is gone, after: {reports[-1].text}")

    def _must_be_reported(self, handover):
        has_lost = any(line in self._acknowledged for line in handover.dropped)
        return has_lost or not self._round_at(handover.new.time).drains

    def _in_time(self, handover):
        """The requests that could have had the first result after it."""
        later = (each.end for line, each in self._acknowledged.items() if line.time >= handover.new.time)
        first_end = min(later, default=float("inf"))
        return [each for each in self._requests if each.end > handover.old.time and each.start <= first_end]

    def _reports_of(self, handover):
        since = self._round_at(handover.new.time).start
        return [
            each
            for each in self._in_time(handover)
            if each.checkpoint is not None and each.end > since and each.wrote != handover.old
        ]

    def _report_may_be_lost(self, handover):
        """Only a request that was still open once the lease could have run out can have taken the report with it."""
        current = self._round_at(handover.new.time)
        earliest = current.start + self._history.lease / 2
        return bool(current.failed) and any(
            not each.answered and each.end > earliest for each in self._in_time(handover)
        )

    def _true_time(self, report):
        """Of its checkpoint. A skew is far longer than a round, so a clock that was ahead gives a time yet to come."""
        if report.checkpoint <= report.end:
            return report.checkpoint
        recent = [each.skew for each in self._history.rounds if each.start <= report.end][-3:]
        return report.checkpoint - max(0, *recent)

    def _lost(self):
        return sorted(self._acknowledged.keys() - set(self._final))

    def _judge_aside(self):
        if missing := [line for line in self._lost() if line not in self._kept]:
            yield Violation(Broken.NOT_ASIDE, missing[0].time, f"{len(missing)} writes, from {missing[0]}")

    def _judge_reports(self):
        """Each failure of a host accounts for one report at most."""
        unused = [each for each in self._history.rounds for _ in each.failed]
        for report in self._reports:
            cause = next((each for each in unused if each.start <= report.end and report.start <= each.end), None)
            if cause:
                unused.remove(cause)
            else:
                yield Violation(Broken.FALSE_REPORT, report.end, f"{report.id}: {report.text}")

    def _judge_reads(self):
        """A read may go behind an acknowledged write only to the line from which a later log goes on."""
        writes = sorted(
            (each.end, line.time) for line, each in self._acknowledged.items() if line not in self._on_waking
        )
        newest = list(accumulate((time for _, time in writes), max, initial=START))
        for request in (each for each in self._requests if each.read):
            due = newest[bisect_right(writes, (request.start,))]
            forks = (each.new.parent for each in self._handovers if each.new and each.new.time > due)
            if request.read.time < due and request.read.time not in forks:
                yield Violation(Broken.STALE_READ, request.end, f"{request.id} ends at {request.read}, not at {due}")

    def _judge_runs(self):
        runs = Counter(line.write for line in self._lines)
        for request in self._requests:
            if runs[request.id] > (0 if request.nothing_ran else 1):
                yield Violation(Broken.RAN_WRONGLY, request.end, f"{request.id} ran {runs[request.id]} times")
        for copy in self._copies:
            for before, line in pairwise([Line(START, START, "", ""), *copy]):
                if line.parent != before.time:
                    yield Violation(Broken.DAMAGED, line.time, f"{line} follows {before}")

    def _judge_refusals(self):
        for request in self._requests:
            if "was not found" in request.text:  # at which E2B's SDKs give the sandbox up
                yield Violation(Broken.DISOWNED, request.end, f"{request.id}: {request.text}")
        for start, end in (each.without_etcd for each in self._history.rounds if each.without_etcd):
            for request in self._requests:
                is_within = start + self._history.lease < request.start and request.end < end
                if is_within and "etcd" not in request.text:
                    yield Violation(Broken.UNEXPLAINED, request.end, f"{request.id}: {request.text or 'it succeeded'}")
                    break

    def _round_at(self, time):
        rounds = self._history.rounds
        return next((each for each in reversed(rounds) if each.start <= time), rounds[0])

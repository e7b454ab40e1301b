"""Who ran what, when, and how it ended: JSON lines, with no code, file contents or secrets."""

import bisect
import os
import time
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator
from contextlib import ExitStack, suppress
from itertools import accumulate

import msgspec
import trio

from jaild.protocol.identity import NOBODY, Who
from jaild.protocol.results import RUN_SECONDS_BUCKETS, Usage
from jaild.supervisor.base.tasks import in_thread, log

REFUSALS_PER_MINUTE = 100  # a refusal costs its caller nothing, so a flood of them must not push the rest out
# The same goes for file writes, connections and refused work. What runs code, or is root's, is always recorded.
CHEAP_BYTES_PER_MINUTE = {"user": 512 << 10, "tenant": 2 << 20}
_CHEAP_EVENTS = ("file_write", "file_edit", "directory_make", "port_connect", "sandbox_connect")

_BLOCK = 128 << 10
_MAX_UNWRITTEN = 8 << 20


class Audit:
    """Two files of half the capacity each: the one being written, and the one before it."""

    def __init__(self, directory: str, capacity: int) -> None:
        # Since the start, by name, tenant and further labels; never by user_id, which callers choose freely.
        self.tally: defaultdict[tuple[str, ...], float] = defaultdict(float)
        self._path, self._capacity = f"{directory}/audit.jsonl", capacity
        self._lines: list[bytes] = []
        self._writing = trio.Lock()
        self._failing = False
        self._refusals: Counter[tuple[str, str]] = Counter()  # by account and tenant, in this minute
        self._cheap_bytes: Counter[Who | str] = Counter()  # by user and by tenant, in this minute
        self._omitted: Counter[Who] = Counter()
        self._minute_began = time.monotonic()

    def record(self, event: str, who: Who, **details: object) -> None:
        entry = {"time": time.time(), "event": event, "tenant": who.tenant, "user": who.user, **details}
        line = msgspec.json.encode(entry) + b"\n"
        self._count(event, who.tenant, details)
        if (event in _CHEAP_EVENTS and not details.get("sha256")) or details.get("status") == "refused":
            if self._cheap_bytes[who.tenant] > CHEAP_BYTES_PER_MINUTE["tenant"]:
                self._omitted[Who(who.tenant, "")] += 1
                return
            if self._cheap_bytes[who] > CHEAP_BYTES_PER_MINUTE["user"]:
                self._omitted[who] += 1
                return
            self._cheap_bytes.update({who: len(line), who.tenant: len(line)})
        self._lines.append(line)

    def record_refusal(self, who: Who, account: str, **details: object) -> None:
        self._refusals[account, who.tenant] += 1
        if self._refusals[account, who.tenant] <= REFUSALS_PER_MINUTE:
            self.record("refused", who, account=account, **details)

    async def flush(self) -> None:
        if time.monotonic() - self._minute_began > 60:
            self.sum_up_refusals()
        with trio.CancelScope(shield=True):  # the last flush comes during shutdown
            async with self._writing:
                if self._lines:
                    await self._write()

    async def aclose(self) -> None:
        self.sum_up_refusals()
        await self.flush()

    async def newest_first(self) -> AsyncGenerator[list[bytes], None]:
        """The lines in small batches, so that a long read never holds the event loop. Use it with `aclosing`."""
        await self.flush()
        with ExitStack() as stack:
            files = []
            async with self._writing:
                for path in (self._path, f"{self._path}.1"):
                    with suppress(FileNotFoundError):
                        file = stack.enter_context(open(path, "rb", buffering=0))
                        files.append((file.fileno(), os.fstat(file.fileno()).st_size))
            for fd, end in files:
                unfinished = b""
                while end:
                    start = max(0, end - _BLOCK)
                    lines = (await in_thread(os.pread, fd, end - start, start) + unfinished).split(b"\n")
                    unfinished, end = lines.pop(0) if start else b"", start
                    yield lines[::-1]

    def sum_up_refusals(self) -> None:
        for (account, tenant), number in self._refusals.items():
            if number > REFUSALS_PER_MINUTE:
                self.record("refusals_omitted", Who(tenant, ""), account=account, count=number - REFUSALS_PER_MINUTE)
        for who, number in self._omitted.items():
            self.record("entries_omitted", who, count=number)
        for counter in (self._refusals, self._cheap_bytes, self._omitted):
            counter.clear()
        self._minute_began = time.monotonic()

    def _count(self, event: str, tenant: str, details: dict[str, object]) -> None:
        if event == "job_end":
            self.tally["jobs", tenant, str(details["status"])] += 1
        elif event == "sandbox_connect":
            self.tally["sandbox_requests", tenant, str(details["purpose"])] += 1
        elif event in ("run", "eval"):
            self.tally["runs", tenant, str(details["language"] or ""), str(details["status"])] += 1
        if isinstance(usage := details.get("usage"), Usage):
            bucket = bisect.bisect_left(RUN_SECONDS_BUCKETS, usage.wall_ms / 1000)
            self.tally["runs_in_bucket", tenant, str(bucket)] += 1
            self.tally["run_seconds", tenant] += usage.wall_ms / 1000
            self.tally["run_cpu_seconds", tenant] += usage.cpu_ms / 1000

    async def _write(self) -> None:
        lines, self._lines = self._lines, []
        try:
            await in_thread(self._append, b"".join(lines))
        except OSError as error:
            if not self._failing:
                log.error("cannot write the audit log (%s); the newest entries wait in memory", error)
            kept = bisect.bisect(list(accumulate(map(len, reversed(lines)))), _MAX_UNWRITTEN)
            if lost := len(lines) - kept:
                self._omitted[NOBODY] += lost
            self._lines[:0] = lines[lost:]
            self._failing = True
        else:
            self._failing = False

    def _append(self, data: bytes) -> None:
        with suppress(FileNotFoundError):
            if os.stat(self._path).st_size + len(data) > self._capacity // 2:
                os.replace(self._path, f"{self._path}.1")
        with open(os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "ab", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":  # a crash tore the last line
                data = b"\n" + data
            if file.write(data) != len(data):
                file.truncate(size)  # all of it is tried again
                raise OSError("the disk is full")

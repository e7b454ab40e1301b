"""Turns a job's log into one result: it waits, searches, cuts a page and renders the screen."""

import codecs
import zlib
from typing import NamedTuple

import trio

from jaild.client import JobInfo, JobPage
from jaild.errors import JaildError
from jaild.frontend.mcp import dead_ends, handover, overdrawn, room, screen
from jaild.frontend.mcp.dead_ends import Evidence
from jaild.frontend.mcp.finder import Finder
from jaild.frontend.mcp.tool import Invocation, Json
from jaild.protocol.operations import MAX_WAIT

_QUIET_SECONDS = 0.05  # an answer often comes in several writes, and a terminal's echo comes before it
_SETTLE_SECONDS = 0.3
_CATCH_UP_SECONDS = 5  # to search the output that was already there, however short the wait
_REDRAW_SECONDS = 0.1  # between looks at a screen that keeps changing
_SCREEN = 16_000
_OTHER_FIELDS = 300
_LONGEST_CHARACTER = 4
_CONTINUATIONS = bytes(range(0x80, 0xC0))
_JOBS_REMEMBERED = 4096

_delivered: dict[str, int] = {}  # by job, where the furthest page that this process has served ends


def cursor_at(job_id: str, offset: int) -> str:
    return f"c{offset:x}-{zlib.crc32(f'{job_id}:{offset}'.encode(errors='replace')):08x}"


def offset_of(job_id: str, cursor: str) -> int:
    try:
        offset = int(cursor[1:16].partition("-")[0], 16)
    except ValueError:
        offset = 0
    if cursor != cursor_at(job_id, offset):
        raise JaildError("invalid_argument", "That cursor is not from this job. Pass its nextCursor, or leave it out.")
    return offset


class _Page(NamedTuple):
    text: str
    end: int
    more: bool


class _Dropped(Exception):
    """The job overwrote that part of its log meanwhile."""


class JobReader:
    """Serves one tool call. It holds the bytes of the log from `_start` to `_end`."""

    _job: JobInfo

    def __init__(self, call: Invocation, job_id: str, offset: int) -> None:
        self._call, self._id = call, job_id
        self._asked = self._start = offset
        self._data = b""
        self._page_size = max(call.options.max_output or 1 << 20, _LONGEST_CHARACTER)
        self._known_to_fit = 0
        self._must_show = 0  # the page reaches at least this offset
        self._matched: bool | None = None
        self._screen_before: str | None = None
        self.notes: list[str] = []

    @property
    def _end(self) -> int:
        return self._start + len(self._data)

    async def open(self, *, refuse_stale: bool = False) -> None:
        await self._extend(0)
        if refuse_stale and self._start > self._asked:
            raise JaildError(
                "invalid_argument",
                f"That cursor is stale: the output there was dropped, because {self._job.dropped}. Leave "
                f"cursor out for the oldest output that is kept, or pass {cursor_at(self._id, self._job.end)} to go "
                "on from the newest.",
            )

    async def wait(self, seconds: float) -> None:
        """For some output, and then for a pause in it."""
        deadline = trio.current_time() + seconds
        while not codecs.utf_8_decode(self._data, "replace")[1] and self._may_wait(deadline):
            await self._extend(deadline - trio.current_time())
        deadline = min(deadline, trio.current_time() + _SETTLE_SECONDS)
        while self._end == self._job.end and len(self._data) < self._page_size and self._may_wait(deadline):
            if not await self._extend(_QUIET_SECONDS):
                break

    async def wait_for(self, text: str, seconds: float) -> None:
        """Leaves the page that holds the text, or failing that the last one searched."""
        deadline, backlog = trio.current_time() + seconds, self._job.end
        finder, new, redrawn = Finder(text), self._data, False
        while (used := finder.feed(new)) is None:
            self._must_show = self._end
            self._keep_from(self._end - self._page_size)
            redrawn = redrawn or bool(self._job.terminal and screen.MOVES_THE_CURSOR.search(new))
            caught_up = self._end == self._job.end
            if redrawn and caught_up and await self._appeared_on_screen(text):
                self._matched = True
                return
            behind = self._end < backlog and trio.current_time() < deadline + _CATCH_UP_SECONDS
            if not (behind or (self._may_wait(deadline) if caught_up else trio.current_time() < deadline)):
                self._matched = False
                ended = caught_up and self._job.status != "running"
                self.notes.append(
                    "The job ended without printing the wait_for text."
                    if ended
                    else f"The wait_for text did not appear in {seconds:g} s; call read_job with nextCursor to go on."
                )
                return
            new = await self._extend(deadline - trio.current_time())
        self._matched, self._must_show = True, self._end - len(new) + used

    def note_unread(self) -> None:
        """For a reader that starts where the caller did not choose."""
        if (read := _delivered.get(self._id, 0)) < self._asked:
            self.notes.append(
                f"{self._asked - read} bytes of output from before this input are not shown; read_job with cursor "
                f"{cursor_at(self._id, read)} has them."
            )

    async def skip_to_last_page(self) -> None:
        if self._job.end - self._start > self._page_size:
            self._start, self._data = self._job.end - self._page_size, b""
            await self._extend(0)
        self._must_show = min(self._end, self._start + self._page_size)

    async def result(self) -> Json:
        job, extras = self._job, Json()
        if self._matched is not None:
            extras["matched"] = self._matched
        if job.terminal:
            shown = (await self._render(job.end)).within(_SCREEN)
            extras["screen"] = shown.text
            self.notes += shown.notes
        spare = room.RESULT - room.NOTES - _OTHER_FIELDS - room.cost(extras)
        data = await self._cut_page(spare)
        output, end, more = await self._without_overdrawn(job, data, spare) or self._decode(job, data)
        _delivered[job.id] = max(end, _delivered.pop(job.id, 0))
        if len(_delivered) > _JOBS_REMEMBERED:
            del _delivered[next(iter(_delivered))]
        command = self._call.arguments.get("command", job.command)  # the job's own record is shortened
        seen = Evidence(command, True, job.status, job.exit_code, output, job=job)
        notes = job.notes + await dead_ends.notes(self._call, seen) + self.notes + self._gap_notes(more)
        if "command" in self._call.arguments:  # it has just been started
            notes += await handover.of_job(self._call, job)
        return {
            "jobId": job.id,
            "status": job.status,
            "exitCode": job.exit_code,
            "notes": room.fit_notes(notes),
            "nextCursor": cursor_at(job.id, end),
            "moreOutput": more,
            "output": output,
        } | extras

    def _decode(self, job: JobInfo, data: bytes) -> _Page:
        skipped = len(data[:3]) - len(data[:3].lstrip(_CONTINUATIONS)) if self._start > self._asked else 0
        more = self._start + len(data) < job.end
        output, used = codecs.utf_8_decode(data[skipped:], "replace", job.status != "running" and not more)
        return _Page(output, self._start + skipped + used, more)

    async def _without_overdrawn(self, job: JobInfo, data: bytes, spare: int) -> _Page | None:
        """Only when one page cannot hold all that is unread."""
        start = max(self._asked, job.first)
        if job.end - start <= len(data) or self._call.arguments.get("exact") or not overdrawn.REDRAWS.search(data):
            return None
        size = max(len(data), min(self._page_size, self._known_to_fit))

        def fits(text: str) -> bool:
            return len(text.encode()) <= size and (size > room.DEFAULT_INLINE or room.cost(text) <= spare)

        async def read(offset: int, length: int) -> bytes:
            page = await self._read(offset, length)
            if page.offset > offset:
                raise _Dropped
            return page.data

        try:
            text, end = await overdrawn.first_page(read, start, job.end, job.status != "running", fits)
            if end < self._must_show:
                end = min(job.end, self._must_show + size // 8)
                both = await overdrawn.both_ends(read, start, end, size)
                text = (both if fits(both.text) else overdrawn.within(both, min(spare, size))).text
        except _Dropped:
            return None
        if end <= start:
            return None
        self._start = start
        self.notes.append(
            "Text that was drawn over, such as a progress bar's earlier states, is left out; read_job with exact and "
            f"cursor {cursor_at(job.id, start)} has every byte."
        )
        return _Page(text, end, end < job.end)

    def _gap_notes(self, more: bool) -> list[str]:
        notes, kept = [], max(self._asked, min(self._job.first, self._start))
        if kept > self._asked:
            notes.append(f"The oldest {kept - self._asked} bytes of output were dropped, because {self._job.dropped}.")
        if self._start > kept:
            cursor = cursor_at(self._id, kept)
            notes.append(f"{self._start - kept} earlier bytes are not shown; read_job with cursor {cursor} has them.")
        if more:
            notes.append("There is more output; call read_job with nextCursor.")
        return notes

    def _may_wait(self, deadline: float) -> bool:
        return self._job.status == "running" and trio.current_time() < deadline

    def _keep_from(self, offset: int) -> None:
        if offset > self._start:
            self._start, self._data = offset, self._data[offset - self._start :]

    async def _read(self, offset: int, length: int | None, wait: float = 0) -> JobPage:
        call, wait = self._call, min(max(wait, 0), MAX_WAIT)
        return await call.client.read_job(self._id, user=call.user, offset=offset, length=length, wait=wait)

    async def _extend(self, wait: float) -> bytes:
        page = await self._read(self._end, None, wait)
        self._job = page.job
        self._notice_size(page)
        if page.offset > self._end:
            self._start, self._data = page.offset, b""
        self._data += page.data
        return page.data

    def _notice_size(self, page: JobPage) -> None:
        """A page that stops short of the log's end has the policy's size."""
        self._known_to_fit = max(self._known_to_fit, len(page.data))
        if page.offset + len(page.data) < page.job.end:
            self._page_size = min(self._page_size, max(len(page.data), _LONGEST_CHARACTER))

    async def _cut_page(self, spare: int) -> bytes:
        if min(len(self._data), self._page_size) > self._known_to_fit:
            self._notice_size(await self._read(self._start, None))
        self._keep_from(self._must_show - self._page_size)
        page = self._data[: self._page_size]
        if len(page) > room.DEFAULT_INLINE:  # the operator asked for larger pages
            return page
        length = room.most(len(page), spare, lambda n: page[:n].decode(errors="replace"))
        if (needed := self._must_show - self._start) > length:
            length = room.most(needed, spare, lambda n: page[needed - n : needed].decode(errors="replace"))
            self._keep_from(self._must_show - length)
        return self._data[:length]

    async def _appeared_on_screen(self, text: str) -> bool:
        """A full-screen program writes only the cells that change, so its words may be in no piece of output."""
        if self._screen_before is None:
            self._screen_before = (await self._render(self._asked)).text
        if (await self._render(self._end)).text.count(text) > self._screen_before.count(text):
            return True
        await trio.sleep(_REDRAW_SECONDS)
        return False

    async def _render(self, end: int) -> screen.Shown:
        assert self._job.terminal
        start = max(0, end - screen.REPLAYED_BYTES)
        page = await self._read(start, end - start)
        output = page.data[: max(0, end - page.offset)]
        rows, columns = self._job.terminal
        return await trio.to_thread.run_sync(
            screen.render, output, rows, columns, page.offset > 0, limiter=overdrawn.RENDERERS
        )

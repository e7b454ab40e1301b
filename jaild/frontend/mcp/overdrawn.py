"""Leaves out the text that a program drew over, such as a progress bar's earlier states.

This is no terminal: it has no size, forgets no line that scrolls or is cleared, and is a hundred times as fast.
"""

import codecs
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Self

import trio

from jaild.client import Output
from jaild.frontend.mcp import room

Read = Callable[[int, int], Awaitable[bytes]]  # from an offset and a length

REDRAWS = re.compile(rb"\r[^\r\n]|\x08|\x1b(?:\[[0-9]*[ADFG]|\[2K|\[u|8)")
RENDERERS = trio.CapacityLimiter(2)  # each competes with the event loop for the interpreter

_PIECE = 256 << 10
_MOST_BYTES = 64 << 20
_CPU_SECONDS = 2
_REACH = 200  # lines that the cursor can go back to
_WIDEST = 8192
_SMALLEST_STEP = 64

_UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]*+|\][^\x07\x1b\n]*+)?\Z")
_COLOURS = re.compile(r"\x1b(?:\[[0-?]*+[mhl]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|\([0B])")
_REPLACED_FRAME = re.compile(r"\r[^\r\n\x08\x1b]*+(?=\r[^\r\n\x08\x1b])")
_TOKEN = re.compile(r"([^\r\x08\x1b]+)|(\x08+)|\x1b\[([0-9]{0,6})[0-?]*+([@-~])|\r|\x1b[78]?")


@dataclass
class Canvas:
    settled: str = ""
    lines: list[str] = field(default_factory=lambda: [""])
    row: int = 0
    column: int = 0
    marked: tuple[int, int] = (0, 0)
    seconds: float = 0

    @property
    def text(self) -> str:
        return self.settled + "\n".join(self.lines)

    def copy(self) -> Self:
        return replace(self, lines=list(self.lines))

    def feed(self, data: bytes, is_last: bool) -> int:
        """Returns how much it used: an unfinished character or escape is left for the next piece."""
        started = time.thread_time()
        if not is_last and (unfinished := _UNFINISHED.search(data, max(0, len(data) - 512))):
            data = data[: unfinished.start()]
        text, used = codecs.utf_8_decode(data, "replace", is_last)
        text = _REPLACED_FRAME.sub("", _COLOURS.sub("", text).replace("\r\n", "\n"))
        for token in _TOKEN.finditer(text):
            plain, backspaces, number, command = token.groups()
            if plain:
                self._write(plain)
            elif backspaces:
                self.column = max(0, self.column - len(backspaces))
            else:
                self._obey(command or token[0], int(number or 0))
        self.seconds += time.thread_time() - started
        return used

    def _write(self, text: str) -> None:
        lines = self.lines
        while text:
            piece, newline, text = text.partition("\n")
            if piece:
                line = lines[self.row] if self.column else ""  # a new frame leaves no stub of a longer one
                lines[self.row] = line[: self.column].ljust(self.column) + piece + line[self.column + len(piece) :]
                self.column += len(piece)
            if newline and self.row == len(lines) - 1:
                lines += text.split("\n")
                self.row, self.column = len(lines) - 1, len(lines[-1])
                break
            if newline:
                self.row, self.column = self.row + 1, 0
        if self.column > _WIDEST:
            self.settled, self.lines, self.row, self.column = self.text, [""], 0, 0
        elif (old := self.row - _REACH) > _REACH:
            self.settled += "\n".join(lines[:old]) + "\n"
            self.lines, self.row, self.marked = lines[old:], _REACH, (max(0, self.marked[0] - old), self.marked[1])

    def _obey(self, command: str, number: int) -> None:
        count, line, last = max(number, 1), self.lines[self.row], len(self.lines) - 1
        match command:
            case "\r":
                self.column = 0
            case "A" | "F":
                self.row = max(0, self.row - count)
            case "B" | "E":
                self.row = min(last, self.row + count)
            case "C" | "G":
                self.column = min(self.column + count if command == "C" else count - 1, len(line) + 1)
            case "D":
                self.column = max(0, self.column - count)
            case "K":
                self.lines[self.row] = line[: self.column] if number == 0 else ""
            case "J" if number == 0:
                self.lines[self.row :] = [line[: self.column]]
            case "H" | "f" | "d":  # to a place on a screen, which there isn't
                self.row, self.column = last, 0
                self._write("\n" if self.lines[last] else "")
            case "s" | "\x1b7":
                self.marked = self.row, self.column
            case "u" | "\x1b8":
                self.row, self.column = min(last, self.marked[0]), self.marked[1]
        if command in "EF":
            self.column = 0
        self.column = min(self.column, len(self.lines[self.row]) + 1)


def ends(output: Output, keep: int) -> Output:
    """At most `keep` bytes of each end."""
    if output.size <= 2 * keep and not output.truncated:
        return output
    head, tail = (output.head, output.tail) if output.truncated else (output.head + output.tail,) * 2
    return Output(head[:keep], tail[max(0, len(tail) - keep) :], output.size, output.file)


def within(output: Output, share: int) -> Output:
    """As much of each end as fits in `share` characters of JSON."""
    if room.cost(output.text) <= share:
        return output
    longest = max(len(output.head), len(output.tail))
    return ends(output, room.most(longest, share, lambda keep: ends(output, keep).text))


async def both_ends(read: Read, start: int, end: int, limit: int) -> Output:
    """What is left of a range, within `limit` bytes. When that takes too long, its middle counts as omitted."""
    canvas, offset, head, tail, size, skipped = Canvas(), start, b"", b"", 0, False
    while offset < end:
        data = await read(offset, min(_PIECE, end - offset))
        is_last = len(data) < _PIECE or offset + len(data) == end
        used = await trio.to_thread.run_sync(canvas.feed, data, is_last, limiter=RENDERERS)
        offset = end if is_last else offset + used
        tired = (canvas.seconds > _CPU_SECONDS or offset - start > _MOST_BYTES) and end - offset > _PIECE
        done = (canvas.text if is_last or tired else canvas.settled).encode()
        free = 0 if skipped else limit - len(head)
        head, tail, size, canvas.settled = head + done[:free], (tail + done[free:])[-limit:], size + len(done), ""
        if tired:
            size += end - _PIECE - offset
            canvas, offset, tail, skipped = Canvas(), end - _PIECE, b"", True
    return ends(Output(head, tail, size), (limit + 1) // 2)


async def first_page(read: Read, start: int, end: int, ended: bool, fits: Callable[[str], bool]) -> tuple[str, int]:
    """What is left of as much of a range as fits, and the offset that it reaches."""
    canvas, offset, step = Canvas(), start, _PIECE
    while offset < end and step >= _SMALLEST_STEP and canvas.seconds < _CPU_SECONDS and offset - start < _MOST_BYTES:
        data, trial = await read(offset, min(step, end - offset)), canvas.copy()
        used = await trio.to_thread.run_sync(trial.feed, data, ended and offset + len(data) == end, limiter=RENDERERS)
        if not used:
            break
        if fits(trial.text):
            canvas, offset, step = trial, offset + used, min(2 * step, _PIECE)
        else:
            canvas.seconds, step = trial.seconds, len(data) // 4
    return canvas.text, offset

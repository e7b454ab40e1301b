"""Renders what a terminal shows, by replaying the end of its output."""

import re
import time
import unicodedata
from contextlib import suppress
from dataclasses import dataclass

import pyte
from wcwidth import wcwidth

from jaild.frontend.mcp import room

REPLAYED_BYTES = 128 << 10
MOVES_THE_CURSOR = re.compile(rb"\x1b(?:\[[0-9;]*[A-HLMSTXZ`bdfr]|[8M])")

_CPU_SECONDS = 1  # a few bytes can ask for a lot of drawing
_ALTERNATE_SCREEN = re.compile(r"\x1b\[\?(?:47|1047|1049)([hl])")
_CLEARS = ("\x1b[H\x1b[2J", "\x1b[2J\x1b[H", "\x1b[H\x1b[J", "\x1bc")
# Colours, strings for the terminal itself and keyboard modes: none shows in text, and pyte misreads several.
_INVISIBLE = re.compile(r"\x1b(?:\[[0-?]*m|\[[<=>?][0-;]*[a-gi-km-z]|[P\]X^_][^\x07\x1b]*(?:\x07|\x1b\\))")
_UNSEEN = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|[ -/]*+[0-~])|[\0- ]+")
_PIECE = re.compile(r"\x1b\[[0-?]*+[@-~]|\x1b?[^\x1b]{1,512}")

_SAME_EMOJI = re.compile("\u200d[\u2190-\u2bff\U0001f000-\U0001faff]|[^ -~][\U0001f3fb-\U0001f3ff]")
_LONGEST_CELL = 32  # Unicode's own bound on a character's marks, in stream-safe text

_GONE = "`screen` is only what the terminal shows now: earlier text scrolled away or was cleared. `output` has it."
_PARTIAL = (
    f"`screen` is drawn from the last {REPLAYED_BYTES >> 10} KiB of output, so older text is missing from it. Send "
    "Ctrl-L (\\f) to have a full-screen program redraw."
)
_TOO_INVOLVED = "[The output is too involved to render. Send Ctrl-L (\\f) to have the program redraw.]"


@dataclass(frozen=True)
class Shown:
    text: str
    notes: list[str]

    def within(self, share: int) -> "Shown":
        text = self.text
        kept = room.most(len(text), share, lambda n: text[len(text) - n :])
        if kept == len(text):
            return self
        return Shown(text[len(text) - kept :], [*self.notes, "The top of `screen` did not fit; `output` has it."])


class _Screen(pyte.Screen):
    """Adds what ncurses sends to an xterm and pyte lacks."""

    last_drawn = " "
    lost_text = False

    def draw(self, data: str) -> None:
        """pyte gives up on the rest of the text at most characters that have no width."""
        self.last_drawn = data[-1:]
        if data.isascii() and data.isprintable():
            super().draw(data)
            return
        for character in data:
            line, x = self.buffer[self.cursor.y], self.cursor.x - 1
            x -= x > 0 and not line[x].data  # the second half of a wide character
            before, width = line[x].data if x >= 0 else "", wcwidth(character)
            joins = width == 0 or bool(_SAME_EMOJI.match(before[-1:] + character))
            if joins and 0 < len(before) < _LONGEST_CELL:
                line[x] = line[x]._replace(data=unicodedata.normalize("NFC", before + character))
            elif width > 0:
                super().draw(character)

    def index(self) -> None:
        top, bottom = self.margins or (0, self.lines - 1)
        if self.cursor.y == bottom:
            self._lose(top)
        super().index()

    def reverse_index(self) -> None:
        top, bottom = self.margins or (0, self.lines - 1)
        if self.cursor.y == top:
            self._lose(bottom)
        super().reverse_index()

    def erase_in_display(self, how: int = 0, *args: object, **kwargs: object) -> None:
        if how in (2, 3):
            self._lose(*range(self.lines))
        super().erase_in_display(how, *args, **kwargs)

    def _lose(self, *rows: int) -> None:
        self.lost_text = self.lost_text or any(cell.data.strip() for y in rows for cell in self.buffer[y].values())

    def repeat(self, count: int = 1) -> None:
        self.draw(self.last_drawn * min(max(count, 1), self.columns))

    def scroll_up(self, count: int = 1) -> None:
        self._scroll(count, up=True)

    def scroll_down(self, count: int = 1) -> None:
        self._scroll(count, up=False)

    def _scroll(self, count: int, up: bool) -> None:
        row, (top, bottom) = self.cursor.y, self.margins or (0, self.lines - 1)
        self.cursor.y = bottom if up else top
        for _ in range(min(max(count, 1), self.lines)):
            (self.index if up else self.reverse_index)()
        self.cursor.y = row

    def text(self) -> str:
        rows = ("".join(self.buffer[y][x].data for x in range(self.columns)) for y in range(self.lines))
        return "\n".join(row.rstrip() for row in rows).rstrip("\n")


class _Stream(pyte.Stream):
    csi = pyte.Stream.csi | {"b": "repeat", "S": "scroll_up", "T": "scroll_down", "`": "cursor_to_column"}


def render(output: bytes, rows: int, columns: int, partial: bool = False) -> Shown:
    """It can take a while, so call it in a thread. `partial` says that earlier output is missing."""
    screen = _Screen(columns, rows)
    stream = _Stream(screen)
    stream.use_utf8 = False  # the text is decoded already, and otherwise pyte ignores the line-drawing characters
    deadline = time.thread_time() + _CPU_SECONDS
    whole = _INVISIBLE.sub("", output.decode(errors="replace"))
    text = _what_still_shows(whole, rows)
    for piece in _PIECE.finditer(text):
        with suppress(Exception):  # pyte fails on sequences with arguments that it does not expect
            stream.feed(piece[0])
        if time.thread_time() > deadline:
            return Shown(_TOO_INVOLVED, [])
    lost = partial or screen.lost_text or _visible(text) < _visible(whole)
    stale = partial and MOVES_THE_CURSOR.search(output) and not text.startswith(_CLEARS)
    return Shown(screen.text(), [_PARTIAL] if stale else [_GONE] if lost else [])


def _visible(text: str) -> int:
    return len(_UNSEEN.sub("", text))


def _what_still_shows(text: str, rows: int) -> str:
    first, *switches = _ALTERNATE_SCREEN.split(text)
    sections = list(zip(switches[::2], switches[1::2], strict=True))
    if sections and sections[-1][0] == "h":
        text = sections[-1][1]
    else:  # a full-screen program that has ended leaves nothing behind
        text = first + "".join(section for switch, section in sections if switch == "l")
    text = text[max(0, *map(text.rfind, _CLEARS)) :]
    lines = text.rsplit("\n", 2 * rows)
    last = "\n".join(lines[1:])
    return last if len(lines) > 2 * rows and not MOVES_THE_CURSOR.search(text.encode()) else text

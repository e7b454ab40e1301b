"""Renders what a terminal shows, by replaying the end of its output."""

import re
import time
from contextlib import suppress

import pyte

REPLAYED_BYTES = 128 << 10
MOVES_THE_CURSOR = re.compile(rb"\x1b(?:\[[0-9;]*[A-HLMSTXZ`bdfr]|[8M])")

_CPU_SECONDS = 1  # a few bytes can ask for a lot of drawing
_ALTERNATE_SCREEN = re.compile(r"\x1b\[\?(?:47|1047|1049)([hl])")
_CLEARS = ("\x1b[H\x1b[2J", "\x1b[2J\x1b[H", "\x1b[H\x1b[J", "\x1bc")
# Colours, strings for the terminal itself and keyboard modes: none shows in text, and pyte misreads several.
_INVISIBLE = re.compile(r"\x1b(?:\[[0-?]*m|\[[<=>?][0-;]*[a-gi-km-z]|[P\]X^_][^\x07\x1b]*(?:\x07|\x1b\\))")
_PIECE = re.compile(r"\x1b\[[0-?]*+[@-~]|\x1b?[^\x1b]{1,512}")


class _Screen(pyte.Screen):
    """Adds what ncurses sends to an xterm and pyte lacks."""

    last_drawn = " "

    def draw(self, data: str) -> None:
        self.last_drawn = data[-1:]
        super().draw(data)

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


def render(output: bytes, rows: int, columns: int) -> str:
    """It can take a while, so call it in a thread."""
    screen = _Screen(columns, rows)
    stream = _Stream(screen)
    stream.use_utf8 = False  # the text is decoded already, and otherwise pyte ignores the line-drawing characters
    deadline = time.thread_time() + _CPU_SECONDS
    for piece in _PIECE.finditer(_what_still_shows(output.decode(errors="replace"), rows)):
        with suppress(Exception):  # pyte fails on sequences with arguments that it does not expect
            stream.feed(piece[0])
        if time.thread_time() > deadline:
            return "[The output is too involved to render. Send Ctrl-L (\\f) to have the program redraw.]"
    return screen.text()


def _what_still_shows(text: str, rows: int) -> str:
    first, *switches = _ALTERNATE_SCREEN.split(text)
    sections = list(zip(switches[::2], switches[1::2], strict=True))
    if sections and sections[-1][0] == "h":
        text = sections[-1][1]
    else:  # a full-screen program that has ended leaves nothing behind
        text = first + "".join(section for switch, section in sections if switch == "l")
    text = _INVISIBLE.sub("", text[max(0, *map(text.rfind, _CLEARS)) :])
    lines = text.rsplit("\n", 2 * rows)
    last = "\n".join(lines[1:])
    return last if len(lines) > 2 * rows and not MOVES_THE_CURSOR.search(text.encode()) else text

"""Replaces text within a file's bytes. Any line end matches any other, and new text takes the file's."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

_BOM = b"\xef\xbb\xbf"
_END = re.compile(rb"\r?\n")
_SNIPPET = 1500
_MARGIN = 200


class Edit:
    def __init__(self, content: bytes, old: bytes, new: bytes) -> None:
        self._content, self._end = content, _line_end(content)
        self._keeps_bom = content.startswith(_BOM) and old != _BOM + new
        self.text = _plain(content, self._end)  # what is searched
        self.old, self._new = _plain(old, self._end), _plain(new, self._end)
        about_ends = old != new and self.old == self._new
        if (about_ends and old in content) or self._end == b"" or old.endswith(b"\r"):
            self.text, self.old, self._new, self._end = content, old, new, b""  # exactly as given
        self.count = self.text.count(self.old)
        self.growth = self.count * (len(self._new) + self._new.count(b"\n") * (self._end != b"\n") - len(self.old))

    @property
    def mixed(self) -> bool:
        """Whether each match needs line ends of its own, which is slow."""
        return self._end is None and b"\n" in self.old + self._new

    def starts(self, step: int) -> Iterator[int]:
        """Of the matches in `text`. With a step of 1, of those that overlap too."""
        start = self.text.find(self.old)
        while start >= 0:
            yield start
            start = self.text.find(self.old, start + step)

    def overlaps(self) -> bool:
        size = len(self.old)
        return any(self.text.find(self.old, at + 1, at + 2 * size - 1) >= 0 for at in islice(self.starts(size), 10**5))

    def line_at(self, position: int) -> int:
        return self.text.count(b"\n", 0, position) + 1

    def result(self) -> bytes:
        if self.mixed:
            content = b"".join(self._pieces())
        else:
            end = self._end or b"\n"
            content = self._content.replace(self.old.replace(b"\n", end), self._new.replace(b"\n", end))
        return _BOM + content.removeprefix(_BOM) if self._keeps_bom else content

    def snippet(self) -> str:
        """The first replacement, with two lines on either side."""
        start = self.text.find(self.old)
        return excerpt(self.text.replace(self.old, self._new), start, start + len(self._new), 2)

    def _pieces(self) -> Iterator[bytes]:
        content, done, done_in_text, near = self._content, 0, 0, -1
        last = content.rfind(b"\n")
        for start_in_text in self.starts(len(self.old)):
            start = _advance(content, done, start_in_text - done_in_text)
            yield content[done:start]
            done, done_in_text = _advance(content, start, len(self.old)), start_in_text + len(self.old)
            if near < min(done, last):
                near = content.find(b"\n", min(done, last))
            yield self._with_ends(_END.findall(content, start, done), content[near - 1 : near] == b"\r")
        yield content[done:]

    def _with_ends(self, ends: list[bytes], crlf_nearby: bool) -> bytes:
        """Lines that stay keep their ends, and the others take those of the lines that they replace or follow."""
        (*old, _), (*new, rest) = self.old.split(b"\n"), self._new.split(b"\n")
        head = agreement(old, new)
        tail = agreement(old[head:][::-1], new[head:][::-1])
        before = ends[: len(old) - tail]
        filler = before[-1:] or ends[:1] or [b"\r\n" if crlf_nearby else b"\n"]
        ends = (before + filler * len(new))[: len(new) - tail] + ends[len(old) - tail :]
        return b"".join(line + end for line, end in zip(new, ends, strict=True)) + rest


def excerpt(text: bytes, start: int, end: int, around: int) -> str:
    """The lines from `start` to `end` and `around` more on either side, shortened with "…" where they are long."""
    first, last = start, max(start, end - 1)
    for _ in range(around + 1):
        first = text.rfind(b"\n", 0, max(first, 0))
        last = text.find(b"\n", last) + 1 or len(text)
    left, right = max(first + 1, start - _MARGIN), min(last, end + _MARGIN)
    shown = text[left:right].removeprefix(_BOM)
    if len(shown) > _SNIPPET:
        shown = shown[: _SNIPPET // 2] + "…".encode() + shown[-_SNIPPET // 2 :]
    return "…" * (left > first + 1) + shown.decode(errors="replace") + "…" * (right < last)


def agreement(one: Sequence[object], other: Sequence[object]) -> int:
    """The length of their common beginning."""
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _line_end(content: bytes) -> bytes | None:
    """Empty if there is none, and None if there are two kinds."""
    ends, pairs = content.count(b"\n"), content.count(b"\r\n")
    if not ends:
        return b"\r" * (b"\r" in content)
    return b"\n" if not pairs else b"\r\n" if pairs == ends else None


def _plain(text: bytes, end: bytes | None) -> bytes:
    text = text.replace(b"\r\n", b"\n")
    return text.replace(b"\r", b"\n") if end == b"\r" else text


def _advance(content: bytes, position: int, length: int) -> int:
    """Moves over `length` bytes, where a CRLF counts as one."""
    while length:
        position, length = position + length, content.count(b"\r\n", position, position + length + 1)
    return position

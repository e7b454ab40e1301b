"""Looks for text in output that arrives in pieces, as a reader would see it: without escapes or carriage returns."""

import bisect
import re

_UNSEEN = re.compile(rb"\r|\x1b(?:\[[0-?]*+[ -/]*+[@-~]|[P\]X^_][^\x07\x1b]*+(?:\x07|\x1b\\)|[ -/]*+[0-~])")
_UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]*+[ -/]*+|[P\]X^_][^\x07\x1b\n]*+\x1b?|[ -/]*+)\Z")
_LONGEST_ESCAPE = 4096


class Finder:
    def __init__(self, text: str) -> None:
        self._wanted = text.encode(errors="replace")
        self._verbatim = bool(_UNSEEN.search(self._wanted))
        self._before = b""  # enough of the visible text to finish a match that began in it
        self._unfinished = b""

    def feed(self, data: bytes) -> int | None:
        """How much of `data` it takes to complete the first match, if there is one."""
        visible, unfinished = self._read(data)
        if self._wanted in visible:
            return bisect.bisect_left(range(len(data)), True, key=lambda n: self._wanted in self._read(data[:n])[0])
        self._before, self._unfinished = visible[-len(self._wanted) :], unfinished
        return None

    def _read(self, data: bytes) -> tuple[bytes, bytes]:
        if self._verbatim:
            return self._before + data, b""
        data = self._unfinished + data
        cut = _UNFINISHED.search(data, max(0, len(data) - _LONGEST_ESCAPE))
        end = cut.start() if cut else len(data)
        return self._before + _UNSEEN.sub(b"", data[:end]), data[end:]

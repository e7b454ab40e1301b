"""Turns what a cell writes into the lines of /execute's response."""

import codecs
import time
from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec import UNSET, Raw, UnsetType

from jaild.guest.runners.agent.messages import PIECE, Output

MAX_RESULT = 24 << 20
_COPIES = 3
# Python's SDK also ends a line at the last three. JSON can hold those only in a string, and the others only outside.
_LINE_ENDS = {b"\n": b" ", b"\r": b" "} | {end.encode(): b"\\u%04x" % ord(end) for end in "\x85\u2028\u2029"}
_Text = str | UnsetType


class Result(msgspec.Struct, tag="result"):
    """The guest's nested values are checked as JSON, but never built."""

    is_main_result: bool = False
    text: _Text = UNSET
    html: _Text = UNSET
    markdown: _Text = UNSET
    svg: _Text = UNSET
    png: _Text = UNSET
    jpeg: _Text = UNSET
    pdf: _Text = UNSET
    latex: _Text = UNSET
    javascript: _Text = UNSET
    json: Raw = Raw(b"null")
    data: Raw = Raw(b"null")
    chart: Raw = Raw(b"null")
    extra: Raw = Raw(b"null")


class Error(msgspec.Struct, tag="error"):
    name: str
    value: str
    traceback: str


_RECORD: msgspec.json.Decoder[Result | Error] = msgspec.json.Decoder(Result | Error)


class Transcript:
    def __init__(self, post: Callable[[bytes], None], take_memory: Callable[[int], None]) -> None:
        self._post, self._take_memory = post, take_memory
        self._decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")}
        self._texts = {"stdout": "", "stderr": ""}  # gathered, so that a print is not told in its parts
        self._record: bytearray | None = bytearray()  # None: it was too large, and the rest of it is skipped
        self._largest = PIECE
        self.failed = False

    @property
    def waiting(self) -> int:
        return sum(map(len, self._texts.values()))

    def add(self, output: Output) -> None:
        if output.stream in self._texts:
            self._texts[output.stream] += self._decoders[output.stream].decode(output.data)
            return
        *ends, rest = output.data.split(b"\n")
        for end in ends:
            self._extend(end)
            self._end_record()
        self._extend(rest)

    def tell_text(self, how: Literal["lines", "all"] = "all") -> None:
        for name, text in self._texts.items():
            cut = (how == "lines" and text.rfind("\n") + 1) or len(text)
            if cut:
                self._line({"type": name, "text": text[:cut], "timestamp": time.time_ns()})
            self._texts[name] = text[cut:]

    def tell(self, record: object) -> None:
        self.tell_text()
        self._line(record)
        self.failed |= isinstance(record, Error)

    def end(self) -> None:
        self._end_record()
        for name, decoder in self._decoders.items():
            self._texts[name] += decoder.decode(b"", final=True)
        self.tell_text()

    def _extend(self, data: bytes) -> None:
        if self._record is None:
            return
        if (size := len(self._record) + len(data)) > MAX_RESULT:
            self._remark(f"A result of over {MAX_RESULT >> 20} MiB was dropped. Save it as a file instead.")
            self._record = None
            return
        if size > self._largest:
            self._take_memory(_COPIES * (size - self._largest))
            self._largest = size
        self._record += data

    def _end_record(self) -> None:
        record, self._record = self._record, bytearray()
        if record:
            try:
                record.decode()  # msgspec does not look at the text in a Raw
                self.tell(_RECORD.decode(record))
            except (ValueError, RecursionError):
                self._remark("A result was damaged, and was dropped. Display it again.")

    def _remark(self, text: str) -> None:
        if not self._texts["stderr"].endswith(line := f"jaild: {text}\n"):
            self._texts["stderr"] += line

    def _line(self, record: object) -> None:
        line = msgspec.json.encode(record)
        for end, replacement in _LINE_ENDS.items():
            line = line.replace(end, replacement)
        self._post(line + b"\n")

"""Turns an upload's body, as it arrives, into files: each is its path, then its pieces."""

import logging
import re
import zlib
from collections.abc import Iterator
from typing import Protocol

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from jaild.errors import JaildError
from jaild.frontend.http.refusals import HttpError
from jaild.guest.runners.agent.messages import PIECE

Part = str | bytes  # a path begins the next file, and so tells that the last one is whole
_MAX_OTHERS = 32
_GZIP = 16 + zlib.MAX_WBITS
_ESCAPED = re.compile(rb"%(22|[01][0-9A-F])")  # as browsers and the SDKs write quotes and line ends in a file's name

logging.getLogger("python_multipart").setLevel(logging.ERROR)  # a bad upload is told to its sender


class Layout(Protocol):
    def feed(self, data: bytes) -> list[Part]: ...

    def end(self) -> None: ...


class Upload:
    """A file is whole only once another path follows it, or `end` has returned."""

    def __init__(self, content_type: str, encoding: str, path: str | None) -> None:
        if encoding not in ("identity", "gzip"):
            raise HttpError(415, "invalid_argument", "An upload is compressed with gzip, or not at all. Send it again.")
        self._inflater = zlib.decompressobj(_GZIP) if encoding == "gzip" else None
        kind, options = parse_options_header(content_type)
        self._layout: Layout = _Form(options.get(b"boundary"), path) if kind == b"multipart/form-data" else _Raw(path)

    def feed(self, data: bytes) -> Iterator[list[Part]]:
        """Each step is a bounded amount of work, however well the data was compressed."""
        for piece in self._inflate(data) if self._inflater else [data]:
            yield self._layout.feed(piece)

    def end(self) -> None:
        if self._inflater and not self._inflater.eof:
            raise _damaged("Its gzip stream is cut short")
        self._layout.end()

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        piece = b""
        while self._inflater and (data or (len(piece) == PIECE and not self._inflater.eof)):
            if self._inflater.eof:  # another member follows
                self._inflater = zlib.decompressobj(_GZIP)
            try:
                piece = self._inflater.decompress(data, PIECE)
            except zlib.error:
                raise _damaged("It is not valid gzip") from None
            data = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
            yield piece


class _Raw:
    def __init__(self, path: str | None) -> None:
        if not path:
            raise JaildError("invalid_argument", "The upload has no path. Add ?path= to the address.")
        self._first: list[Part] = [path]

    def feed(self, data: bytes) -> list[Part]:
        first, self._first = self._first, []
        return [*first, data]

    def end(self) -> None:
        """HTTP has told where the body ends."""


class _Form:
    def __init__(self, boundary: bytes | None, path: str | None) -> None:
        self._path, self._files, self._in_file, self._whole = path, 0, False, False
        self._name = self._value = self._disposition = b""
        self._others = 0
        self._parts: list[Part] = []
        if not boundary or not re.fullmatch(rb"[ -~]{1,70}", boundary):
            raise _damaged("Its Content-Type has no valid boundary")
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": self._on_name,
                "on_header_value": self._on_value,
                "on_header_end": self._on_header,
                "on_headers_finished": self._on_head,
                "on_part_data": self._on_data,
                "on_end": self._on_end,
            },
        )

    def feed(self, data: bytes) -> list[Part]:
        try:
            self._parser.write(data)
        except FormParserError:
            raise _damaged("It is not valid multipart/form-data") from None
        parts, self._parts = self._parts, []
        return parts

    def end(self) -> None:
        if not self._whole:
            raise _damaged("Its last boundary is missing")
        if not self._files:
            raise _damaged('It has no part named "file"')

    def _on_name(self, data: bytes, start: int, end: int) -> None:
        self._name += data[start:end]

    def _on_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def _on_header(self) -> None:
        if self._name.lower() == b"content-disposition":
            self._disposition = self._value
        self._name = self._value = b""

    def _on_head(self) -> None:
        options, self._disposition = parse_options_header(self._disposition)[1], b""
        self._in_file = options.get(b"name") == b"file"
        if not self._in_file:
            self._others += 1
            if self._others > _MAX_OTHERS:
                raise _damaged(f'It has over {_MAX_OTHERS} parts that are not named "file"')
            return
        if self._path and self._files:
            raise JaildError("invalid_argument", "With ?path=, an upload holds one file. Send the others apart.")
        name = _ESCAPED.sub(lambda found: bytes.fromhex(found[1].decode()), options.get(b"filename", b""))
        if not (path := self._path or name.decode(errors="replace")):
            raise _damaged("One of its files has no name")
        self._files += 1
        self._parts.append(path)

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        if self._in_file:
            self._parts.append(data[start:end])

    def _on_end(self) -> None:
        self._whole = True


def _damaged(how: str) -> JaildError:
    return JaildError("invalid_argument", f"The upload cannot be read. {how}. Correct it, and send it again.")

"""Turns what was read of a file into read_file's result."""

import base64
import codecs

import msgspec

from jaild.client import FileData
from jaild.frontend.mcp.tool import Json

DEFAULT_LENGTH = 32 << 10
MAX_TEXT = 38_000  # of JSON in a default page; Claude Code sets a result of over 50,000 characters aside


def page(file: FileData, as_base64: bool, by_default: bool) -> Json:
    """A page whose length was not chosen is shortened to fit, and at the file's start to whole lines."""
    data, line, next_line, notes = file.data, file.line, file.next_line, list(file.notes)
    while True:
        content, encoding, used = _encoded(data, as_base64, is_last=file.offset + len(data) >= file.size)
        if not by_default or (size := len(msgspec.json.encode(content))) <= MAX_TEXT:
            break
        data = data[: len(data) * (MAX_TEXT - 100) // size]
    end = file.offset + used
    if by_default and not file.offset and end < file.size and encoding == "utf-8" and b"\n" in data[used // 2 :]:
        line = 1
    if line and end < file.size:
        if b"\n" in data:
            data = data[: data.rindex(b"\n") + 1]
            content, encoding, used = _encoded(data, encoding == "base64", is_last=True)
            end, next_line = file.offset + used, line + data.count(b"\n")
        else:
            next_line = line + 1 if b"\n" in file.data[:-1] else next_line
            notes.append(f"Line {line} is longer than a page. Read the rest of it with offset {end}.")
    return {
        "content": content,
        "encoding": encoding,
        "size": file.size,
        "truncated": end < file.size,
        "nextOffset": end if end < file.size else None,
        "nextLine": next_line,
        "notes": notes,
    }


def _encoded(data: bytes, as_base64: bool, is_last: bool) -> tuple[str, str, int]:
    """The content, its encoding and the bytes that it used. A character cut by the page's end is left for the next."""
    try:
        text, used = codecs.utf_8_decode(data, "strict", is_last)
    except UnicodeDecodeError:
        as_base64 = True
    if as_base64 or (data and not used):
        return base64.b64encode(data).decode(), "base64", len(data)
    return text, "utf-8", used

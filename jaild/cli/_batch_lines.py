"""The input of `jaild run --batch`: JSON Lines, each the arguments of one run."""

import codecs
import difflib
import functools
import os
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, NamedTuple, cast

import msgspec
import trio

from jaild.client import Program
from jaild.errors import JaildError, quote
from jaild.frontend.mcp.tool import Parameter

MAX_LINE = 32 << 20

_TEXT, _SECONDS = Parameter("string", ""), Parameter("number", "", minimum=0.001)
_KEYS = {  # the tools' names and the client's, each with the argument of `run` that it gives
    "code": ("code", _TEXT),
    "command": ("code", _TEXT),
    "language": ("language", _TEXT),
    "stdin": ("stdin", _TEXT),
    "timeout": ("timeout", _SECONDS),
    "timeout_seconds": ("timeout", _SECONDS),
    "timeout_ms": ("timeout", Parameter("number", "", minimum=1)),
    "user": ("user", _TEXT),
    "user_id": ("user", _TEXT),
    "workspace": ("workspace", _TEXT),
    "filename": ("filename", _TEXT),
    "working_directory": ("working_directory", _TEXT),
    "scratch": ("scratch", Parameter("boolean", "")),
}


class Line(NamedTuple):
    number: int
    text: bytes  # cut just past MAX_LINE


async def lines_of(fd: int) -> AsyncGenerator[Line, None]:
    """Those that are not blank, each as soon as it is whole: the writer may be waiting for its result."""
    number, start, ended = 0, bytearray(), False
    while not ended:
        with suppress(PermissionError):  # a file is always ready
            await trio.lowlevel.wait_readable(fd)
        ended = not (data := os.read(fd, 1 << 16))
        *ends, rest = (data or b"\n").split(b"\n")
        for end in ends:
            number, text = number + 1, bytes(start + end).removeprefix(codecs.BOM_UTF8)
            start.clear()
            if text.strip():
                yield Line(number, text)
        if len(start) <= MAX_LINE + len(codecs.BOM_UTF8):
            start += rest


def object_in(line: Line) -> dict[str, Any]:
    if len(line.text) > MAX_LINE:
        raise JaildError("too_large", f"It is over the {MAX_LINE >> 20} MiB limit. Copy data in with `jaild cp`.")
    try:
        return msgspec.json.decode(line.text, type=dict[str, Any])
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        cure = 'Write each program on one line, in UTF-8, such as {"code": "print(1)", "language": "python"}.'
        raise JaildError("invalid_argument", f"It is not a JSON object ({error}). {cure}") from None


def program_in(given: dict[str, Any]) -> Program:
    program: dict[str, Any] = {}
    for key, value in given.items():
        if meant := _misspelt(key[:40]):
            raise JaildError("invalid_argument", f"A program has no key {quote(key, 40)}; did you mean {meant!r}?")
        if key not in _KEYS or value is None:
            continue
        argument, parameter = _KEYS[key]
        value = parameter.check(key, value) / 1000 if key == "timeout_ms" else parameter.check(key, value)
        if program.setdefault(argument, value) != value:
            raise JaildError("invalid_argument", f"It gives the {argument} twice, under two names. Remove {key}.")
    if "code" not in program:
        raise JaildError("invalid_argument", "It has no code. Add the program's text under that key.")
    if given.get("command") is not None:
        program.setdefault("language", None)
    return cast(Program, program)


def notes_on(given: dict[str, Any]) -> list[str]:
    """Data sets have keys of their own, such as an expected answer."""
    if not (ignored := [quote(key, 40) for key in given if key != "id" and key not in _KEYS]):
        return []
    return [f"These keys were ignored: {', '.join(ignored[:10])}. Put what should come back in id."]


@functools.lru_cache
def _misspelt(key: str) -> str | None:
    near = [] if key in _KEYS else difflib.get_close_matches(key.lower(), _KEYS, n=1, cutoff=0.87)
    return near[0] if near else None

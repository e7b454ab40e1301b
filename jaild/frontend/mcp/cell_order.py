"""Keeps a client's calls to one context in the order that it sent them.

The supervisor runs a context's cells one at a time, but calls sent at once reach it over separate connections, which
can overtake each other.
"""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

import trio

from jaild.client import RunResult
from jaild.errors import JaildError


@dataclass
class _Line:
    lock: trio.StrictFIFOLock = field(default_factory=trio.StrictFIFOLock)
    members: int = 0
    stops: int = 0


_lines: dict[Hashable, _Line] = {}  # only while their calls last


async def in_turn(key: Hashable, run: Callable[[], Awaitable[RunResult]]) -> RunResult:
    line = _lines.setdefault(key, _Line())
    line.members += 1
    stops = line.stops
    try:
        async with line.lock:
            if line.stops != stops:
                raise JaildError("conflict", "The context was stopped before this ran. Call again to start a new one.")
            result = await run()
            line.stops += result.status == "cancelled"
            return result
    finally:
        line.members -= 1
        if not line.members:
            del _lines[key]

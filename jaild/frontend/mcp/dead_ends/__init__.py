"""The habits that lead nowhere in a jail, and a note for each: what to do now, and what to ask the operator for."""

import re
from collections.abc import Iterator
from contextlib import suppress

from jaild.errors import JaildError
from jaild.frontend.mcp.dead_ends import packages, runtimes, servers, surroundings, system
from jaild.frontend.mcp.dead_ends.evidence import Evidence
from jaild.frontend.mcp.dead_ends.row import DeadEnd
from jaild.frontend.mcp.tool import Invocation

__all__ = ["Evidence", "notes"]

_MOST_NOTES = 4
# Packages come late, since their last row knows any command that was not found.
DEAD_ENDS = (*system.DEAD_ENDS, *servers.DEAD_ENDS, *surroundings.DEAD_ENDS, *packages.DEAD_ENDS, *runtimes.DEAD_ENDS)
_CUES = {cue for row in DEAD_ENDS for cue in row.signs}


async def notes(call: Invocation, seen: Evidence) -> list[str]:
    found: list[str] = []
    session = None
    for dead_end, lines in _met(seen):
        if isinstance(dead_end.note, str):
            found.append(dead_end.note)
        else:
            with suppress(JaildError):
                session = session or await call.client.session(user=call.user, start=False)
                found += [note for line in lines if (note := dead_end.note(line, seen, session))][:1]
    return list(dict.fromkeys(found))[:_MOST_NOTES]


def _met(seen: Evidence) -> Iterator[tuple[DeadEnd, list[str]]]:
    """A line counts for the first row that knows it."""
    claimed: set[str] = set()
    cues = {cue for cue in _CUES if cue in seen.output}
    for row in DEAD_ENDS:
        lines = []
        if not cues.isdisjoint(row.signs) and (row.only is None or row.only(seen)):
            for cue, pattern in row.signs.items():
                lines += [line for line in seen.complaints(cue) if line not in claimed and re.search(pattern, line)]
            lines = [line for line in lines if row.own_words or line not in seen.code]
            claimed.update(lines)
        if row.silenced and seen.hides_errors:
            lines += [words for words in seen.commands if re.match(row.silenced, words)]
        if lines or (row.fact and row.fact(seen)):
            yield row, lines or [""]

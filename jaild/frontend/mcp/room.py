"""Measures and shares out the room in a result's JSON text."""

import bisect
from collections.abc import Callable, Sequence

import msgspec

RESULT = 49_000  # Claude Code puts a result of over 50,000 characters in a file
DEFAULT_INLINE = 32 << 10  # an operator who raises inline_output past this has asked for larger results
ERROR_END = 5000  # of a long error, it keeps this much of each end
NOTES = 4000

_MOST_NOTES = 30


def cost(value: object) -> int:
    """In UTF-16 units, as JavaScript counts."""
    encoded = msgspec.json.encode(value)
    return len(encoded) if encoded.isascii() else len(encoded.decode().encode("utf-16-le")) // 2


def most(limit: int, room: int, piece: Callable[[int], object]) -> int:
    """The largest number up to `limit` whose piece fits."""
    if cost(piece(limit)) <= room:
        return limit
    return max(0, bisect.bisect_right(range(limit), room, key=lambda n: cost(piece(n))) - 1)


def fair_share(needs: Sequence[int], room: int) -> int:
    """The most that any one may take, once the modest have all that they need."""
    for served, need in enumerate(sorted(needs)):
        if need > (share := room // (len(needs) - served)):
            return share
        room -= need
    return max(needs, default=0)


def clip(text: str, room: int) -> str:
    return text if cost(text) <= room else text[: most(len(text), room - 1, lambda n: text[:n])] + "…"


def fit_notes(notes: list[str]) -> list[str]:
    """A program can add notes of its own, of any length."""
    if cost(notes) <= NOTES:
        return notes
    if (spare := len(notes) - _MOST_NOTES) > 0:
        half = _MOST_NOTES // 2
        notes = [*notes[:half], f"{spare} more notes did not fit.", *notes[-half:]]
    share = fair_share([cost(note) for note in notes], NOTES - len(notes) - 1)
    return [clip(note, share) for note in notes]

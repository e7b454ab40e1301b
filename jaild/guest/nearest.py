"""Finds what was probably meant by a name or a text that is not there. Each search has a deadline."""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher

from jaild.guest import caches
from jaild.guest.edits import agreement, excerpt
from jaild.guest.paths import Location, printable

_NAME_SECONDS, _TEXT_SECONDS = 0.25, 1
_MAX_FOLDERS = 300
_COMPARED = 400  # bytes; the comparison's cost is quadratic


def path(missing: Location) -> str | None:
    """The path with its misspelt names corrected, or else the same name in another folder."""
    deadline, found = time.monotonic() + _NAME_SECONDS, missing.root
    for part in missing.parts:
        name = part if os.path.exists(f"{found}/{part}") else _most_like(part, found, deadline)
        if name is None:
            found = _elsewhere(missing.root, missing.parts[-1], deadline) or missing.absolute
            break
        found = f"{found}/{name}"
    if found == missing.absolute:
        return None
    return printable(found if missing.given.startswith("/") else found.removeprefix(f"{missing.root}/"))


def _most_like(wanted: str, folder: str, deadline: float) -> str | None:
    matcher, best, score = SequenceMatcher(None, "", wanted.lower()), None, 0.6
    for entry in _entries(folder, deadline):
        matcher.set_seq1(entry.name.lower())
        if entry.name != wanted and matcher.quick_ratio() > score and matcher.ratio() > score:
            best, score = entry.name, matcher.ratio()
    return best


def _elsewhere(root: str, name: str, deadline: float) -> str | None:
    pending, seen = deque([root]), 0
    while pending:
        for entry in _entries(pending.popleft(), deadline):
            if entry.name == name:
                return entry.path
            if seen < _MAX_FOLDERS and entry.is_dir(follow_symlinks=False) and not caches.is_cache(entry.path):
                pending.append(entry.path)
                seen += 1
    return None


def _entries(folder: str, deadline: float) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if time.monotonic() > deadline:
                return
            yield entry


def text(content: bytes, wanted: bytes) -> tuple[int, str] | None:
    """The lines that are most like `wanted`, and the number of the first. Of a long text, those where it differs."""
    wanted = wanted.strip()
    matcher, start, score = SequenceMatcher(None, b"", _squeezed(wanted), autojunk=False), None, 0.5
    for candidate in _candidates(content, wanted):
        matcher.set_seq1(_squeezed(content[candidate : candidate + len(wanted)]))
        if matcher.quick_ratio() > score and matcher.ratio() > score:
            start, score = candidate, matcher.ratio()
    if start is None:
        return None
    there = content[start : start + len(wanted)]
    start += len(there) - len(there.lstrip())
    if len(wanted) > 2 * _COMPARED:
        skipped = max(agreement(content[start : start + len(wanted)], wanted) - _COMPARED // 2, 0)
        start, wanted = start + skipped, wanted[skipped : skipped + 2 * _COMPARED]
    lines = content[start : start + len(wanted) * 3 // 2].split(b"\n")[: wanted.count(b"\n") + 1]
    return content.count(b"\n", 0, start) + 1, excerpt(content, start, start + len(b"\n".join(lines)), 0)


def _candidates(content: bytes, wanted: bytes) -> Iterator[int]:
    """Where `wanted` would begin, going by each fragment of it that is there. Long fragments come first."""
    deadline, seen, size = time.monotonic() + _TEXT_SECONDS, set(), min(len(wanted), 128)
    while size >= (3 if len(wanted) > 16 else 1):
        for offset in range(0, len(wanted) - size + 1, max(size // 4, len(wanted) // 32, 1)):
            fragment, hit = wanted[offset : offset + size], -1
            for _ in range(8):
                if time.monotonic() > deadline:
                    return
                if (hit := content.find(fragment, hit + 1)) < 0:
                    break
                if (start := _aligned(content, hit, wanted[:offset])) not in seen:
                    seen.add(start)
                    yield start
        size //= 2


def _aligned(content: bytes, hit: int, before: bytes) -> int:
    """Goes back as many lines as `before` has, since their lengths may differ."""
    earliest = max(hit - 2 * len(before) - _COMPARED, 0)
    lines = content[earliest:hit].rsplit(b"\n", before.count(b"\n") + 1)[-before.count(b"\n") - 1 :]
    spare = max(len(lines[0]) - len(before.partition(b"\n")[0]), 0)
    return hit - len(b"\n".join(lines)) + spare


def _squeezed(data: bytes) -> bytes:
    return b" ".join(data.split())[:_COMPARED]

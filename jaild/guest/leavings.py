"""What a run leaves outside the workspace: figures and notes for its result, and files that are about to be lost."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from jaild.guest.paths import printable
from jaild.protocol.identity import SCRATCH
from jaild.protocol.orders import CODE_DIRECTORY, MAX_FIGURE_BYTES, MAX_FIGURES, MAX_NOTE, MAX_NOTES

_FIGURES = f"{CODE_DIRECTORY}/.figures"
_NOTES = f"{CODE_DIRECTORY}/.notes"
_SCRATCH_DATABASE = f"{SCRATCH}/workspace.db"  # which every SQL call makes
_PASSING = ("/tmp", CODE_DIRECTORY, "/dev/shm")
_LITTER = re.compile(  # of runtimes and build tools, which nobody will look for
    r"\..*|__pycache__|hsperfdata_.*|pytest-of-.*|node-compile-cache|v8-compile-cache.*|tsx-\d+|jest_\w+|uv-.*\.lock"
    r"|sem\..*|MSBuild.*|NuGetScratch.*|VBCSCompiler|Rtmp\w+|TemporaryDirectory\.\w+",
    re.DOTALL,
)
_NAMED = 4
_LOOKED_AT = 500  # entries a run


class Leavings:
    def __init__(self, home: str) -> None:
        self._home = home
        self._known: dict[str, set[str]] = {top: set() for top in _PASSING}
        self._known[CODE_DIRECTORY] = {"stdin"}

    def overlook(self, path: str) -> None:
        directory, _, name = path.rpartition("/")
        self._known.get(directory, set()).add(name)

    def collect(self, context_lives: bool) -> tuple[list[bytes], list[str]]:
        """The figures and the notes."""
        figures, notes = _take_figures() if os.access(_FIGURES, os.F_OK) else ([], [])
        if files := self.new_files():
            notes.append(self._loss(files, context_lives))
        if os.access(_NOTES, os.F_OK):
            notes += _take(_NOTES, MAX_NOTES * MAX_NOTE * 4).decode(errors="replace").splitlines()
        return figures, [note[:MAX_NOTE] for note in dict.fromkeys(notes) if note][:MAX_NOTES]

    def new_files(self) -> list[str]:
        """Some of those that have appeared since the last time, which are all known from now on."""
        found: list[str] = []
        for top, known in self._known.items():
            with suppress(OSError):
                for name in sorted(set(os.listdir(top)) - known)[:_LOOKED_AT]:
                    below = filter(None, islice(_files(top, name), _LOOKED_AT if len(found) <= _NAMED else 1))
                    if files := list(islice(below, _NAMED + 1)):
                        known.add(name)
                        found += files
        return found

    def _loss(self, files: list[str], context_lives: bool) -> str:
        names = ", ".join(printable(path)[:100] for path in files[:_NAMED]) + " and more" * (len(files) > _NAMED)
        if self._home == SCRATCH:
            return f"{names} went with the throwaway sandbox. To keep files, use execute_code."
        fate = "can be seen only in this context, until it ends" if context_lives else "went with the sandbox"
        return f"{names} {fate}. To keep a file, write it to the workspace (~, or a relative path)."


def _files(directory: str, name: str, depth: int = 0) -> Iterator[str | None]:
    """Yields for every entry, so that the caller can bound the walk: a path for a file, and otherwise None."""
    path, mode = f"{directory}/{name}", 0
    with suppress(OSError):
        mode = 0 if _LITTER.fullmatch(name) or path == _SCRATCH_DATABASE else os.lstat(path).st_mode
    yield path if stat.S_ISREG(mode) else None
    if stat.S_ISDIR(mode) and depth < 20:
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                yield from _files(path, entry.name, depth + 1)


def _take_figures() -> tuple[list[bytes], list[str]]:
    names = []
    with suppress(OSError):
        if stat.S_ISDIR(os.lstat(_FIGURES).st_mode):  # a link would lead to files that must not be taken
            names = sorted(os.listdir(_FIGURES))[:_LOOKED_AT]
    figures: list[bytes] = []
    for name in names:
        data = _take(f"{_FIGURES}/{name}", MAX_FIGURE_BYTES + 1 if len(figures) < MAX_FIGURES else 0)
        if 0 < len(data) <= MAX_FIGURE_BYTES:
            figures.append(data)
    if dropped := len(names) - len(figures):
        limit = f"a call returns at most {MAX_FIGURES}, of {MAX_FIGURE_BYTES >> 20} MiB each"
        return figures, [f"{dropped} of {len(names)} figures were not shown: {limit}. Save them in the workspace."]
    return figures, []


def _take(path: str, most: int) -> bytes:
    data = b""
    with suppress(OSError):
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb", buffering=0) as file:
                data = file.read(most) or b""
        os.unlink(path)
    return data

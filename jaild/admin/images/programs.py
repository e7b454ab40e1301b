"""Runs skopeo, umoci and their like inside a workshop, within the budget and with progress."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from jaild.admin.images.budget import Budget, usage
from jaild.errors import JaildError
from jaild.policy.sizes import Size

_LAST_LINES = 12
_MAX_OUTPUT = 4 << 20


class Progress:
    """One line that is redrawn on a terminal; elsewhere, a line every ten seconds."""

    def __init__(self, title: str, total: int = 0) -> None:
        self._title, self._total, self._terminal = title, total, os.isatty(2)
        self._shown = time.monotonic()

    def __enter__(self) -> "Progress":
        self._print("")
        return self

    def __exit__(self, *_: object) -> None:
        if self._terminal and self._title:
            print(file=sys.stderr, flush=True)

    def show(self, done: int) -> None:
        if time.monotonic() - self._shown > (0.2 if self._terminal else 10):
            self._shown = time.monotonic()
            self._print(f": {Size(done)}" + (f" of {Size(self._total)}" if done <= self._total else ""))

    def _print(self, figures: str) -> None:
        if self._title:
            line = f"jaild: {self._title}{figures}"
            print(f"\r{line}\x1b[K" if self._terminal else f"{line}\n", end="", file=sys.stderr, flush=True)


def run(
    argv: Sequence[str],
    cure: str,
    budget: Budget,
    *,
    fills: str = "tmp",
    title: str = "",
    total: int = 0,
    env: Mapping[str, str] = {},
) -> bytes:
    """Returns its output. A refusal ends the step, and the program with it."""
    with tempfile.TemporaryFile(dir=".") as output, tempfile.TemporaryFile(dir=".") as log:
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=log, env={**os.environ, **env})
        with Progress(title, total) as progress:
            _watch(process, budget, fills, progress)
        if process.returncode:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 8192))
            lines = log.read().decode(errors="replace").strip().splitlines()[-_LAST_LINES:]
            ending = "".join(f"    {_tidied(line)}\n" for line in lines)
            raise JaildError("unavailable", f"{argv[0]} failed with status {process.returncode}.\n{ending}{cure}")
        output.seek(0)
        return output.read(_MAX_OUTPUT)


def _watch(process: subprocess.Popen[bytes], budget: Budget, fills: str, progress: Progress) -> None:
    due = 0.0
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.05)
        budget.check_disk(".")
        if (start := time.monotonic()) > due or process.returncode is not None:
            sizes = {folder: usage(folder) for folder in {fills, "tmp"}}
            budget.check_size(max(sizes.values()))
            progress.show(sizes[fills])
            due = start + 10 * (time.monotonic() - start)  # measuring gets a tenth of the time


def _tidied(line: str) -> str:
    if logged := re.fullmatch(r'time="[^"]*" level=\w+ msg="(.*)"\s*', line):
        line = logged[1].replace('\\"', '"')
    return re.sub(r"://[^/\s]*@", "://***@", line)

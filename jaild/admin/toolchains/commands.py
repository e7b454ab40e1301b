"""Runs the package managers, with their chatter on stderr."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

from jaild.errors import JaildError


def say(message: str) -> None:
    print(f"jaild: {message}", file=sys.stderr, flush=True)


def run(
    argv: Sequence[str],
    cure: str,
    *,
    env: Mapping[str, str] | None = None,
    cwd: str = "/",
    title: str = "",
    interruptible: bool = True,
) -> None:
    """Run a command to its end. An interruption kills it and its children, unless it must be left to finish."""
    try:
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=2, env=env, cwd=cwd, start_new_session=True)
    except OSError as error:
        raise JaildError("unavailable", f"Cannot run {argv[0]} ({error.strerror}). {cure}") from None
    try:
        status = process.wait()
    except BaseException:
        if interruptible:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        else:
            say(f"waiting for {argv[0]}, which would leave packages half installed if it stopped now")
        process.wait()
        raise
    if status:
        raise JaildError("unavailable", f"{title or shlex.join(argv)} failed with status {status}. {cure}")


def output(*argv: str) -> str:
    """What a query printed, in English, whatever its status."""
    env = os.environ | {"LC_ALL": "C"}
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=env, check=False).stdout

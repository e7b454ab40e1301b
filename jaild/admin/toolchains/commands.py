"""Runs the package managers, with their chatter in a log."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

from jaild import locations
from jaild.errors import JaildError

_LAST_LINES = 12


def log_path() -> str:
    return f"{locations.TOOLCHAINS}/.builds/install.log"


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
    title = title or shlex.join(argv)
    # For root alone: a package manager may print a registry's password.
    with open(log_path(), "a+b", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
        log.write(f"$ {title}\n".encode())
        start = log.tell()
        try:
            process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, cwd=cwd, start_new_session=True
            )
        except OSError as error:
            raise JaildError("unavailable", f"Cannot run {argv[0]} ({error.strerror}). {cure}") from None
        if status := _wait(process, argv[0], interruptible):
            log.seek(start)
            lines = log.read().decode(errors="replace").strip().splitlines()[-_LAST_LINES:]
            ending = "".join(f"    {line}\n" for line in lines)
            raise JaildError(
                "unavailable", f"{title} failed with status {status}.\n{ending}The log is {log_path()}. {cure}"
            )


def _wait(process: subprocess.Popen[bytes], name: str, interruptible: bool) -> int:
    try:
        return process.wait()
    except BaseException:
        if interruptible:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        else:
            say(f"waiting for {name}, which would leave packages half installed if it stopped now")
        process.wait()
        raise


def output(*argv: str) -> str:
    """What a query printed, in English, whatever its status."""
    env = os.environ | {"LC_ALL": "C"}
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=env, check=False).stdout

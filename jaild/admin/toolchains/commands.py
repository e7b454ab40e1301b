"""Runs the package managers, with their chatter in a log."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence

from jaild import locations
from jaild.errors import JaildError

_LAST_LINES = 12
_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def log_path() -> str:
    return f"{locations.TOOLCHAINS}/.builds/install.log"


def say(message: str) -> None:
    print(f"jaild: {message}", file=sys.stderr, flush=True)


def prepare_to_write() -> None:
    """From now on, jails can read what this process makes, and any interruption unwinds it as Ctrl-C does."""
    os.umask(0o022)
    for number in _INTERRUPTIONS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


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
        with contextlib.ExitStack() as running:
            try:
                with _interruptions_postponed():
                    process = subprocess.Popen(
                        argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, cwd=cwd, start_new_session=True
                    )
                    running.callback(_end, process, argv[0], interruptible)
            except OSError as error:
                raise JaildError("unavailable", f"Cannot run {argv[0]} ({error.strerror}). {cure}") from None
            status = process.wait()
            running.pop_all()
        if status:
            log.seek(start)
            lines = log.read().decode(errors="replace").strip().splitlines()[-_LAST_LINES:]
            ending = "".join(f"    {line}\n" for line in lines)
            raise JaildError(
                "unavailable", f"{title} failed with status {status}.\n{ending}The log is {log_path()}. {cure}"
            )


@contextlib.contextmanager
def _interruptions_postponed() -> Iterator[None]:
    """By a handler and not by a mask, which a child would inherit."""
    arrived: list[int] = []
    handlers = {number: handler for number in _INTERRUPTIONS if callable(handler := signal.getsignal(number))}
    for number in handlers:
        signal.signal(number, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if arrived:
            signal.raise_signal(arrived[0])


def _end(process: subprocess.Popen[bytes], name: str, interruptible: bool) -> None:
    if interruptible:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    else:
        say(f"waiting for {name}, which would leave packages half installed if it stopped now")
    process.wait()


def output(*argv: str) -> str:
    """What a query printed, in English, whatever its status."""
    env = os.environ | {"LC_ALL": "C"}
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=env, check=False).stdout

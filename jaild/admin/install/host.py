"""Runs systemd's tools, and keeps two installers from running at once."""

import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from jaild.errors import JaildError


def say(message: str) -> None:
    print(f"jaild: {message}", file=sys.stderr, flush=True)


def runs_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")


@contextmanager
def exclusively(command: str) -> Iterator[None]:
    """Check that `command` can work here, and turn a signal or a system error into an exception that says so."""
    if os.geteuid() != 0:
        raise JaildError("not_allowed", f"`jaild {command}` changes the host's services. Run it with sudo.")
    if not runs_systemd():
        raise JaildError(
            "unavailable",
            "systemd does not run this host, so it can have no jaild service. Run `jaild serve` under your own "
            "process manager; as root, `jaild mcp` and `jaild run` also work with no service at all.",
        )
    os.umask(0o022)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with open(os.open("/run/jaild-install.lock", os.O_WRONLY | os.O_CREAT, 0o600), "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise JaildError("busy", "Another `jaild install` or `uninstall` is running. Wait for it.") from None
            yield
    except OSError as error:
        raise JaildError("unavailable", f"`jaild {command}` failed: {error}. Fix that and run it again.") from None


def run(*argv: str, check: bool = True) -> str:
    # A session of its own, or a Ctrl-C would also hit the commands that put the previous install back.
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, start_new_session=True)
    if check and done.returncode:
        reason = done.stderr.strip().partition("\nSee ")[0]
        raise JaildError("unavailable", f"`{' '.join(argv)}` failed: {reason}")
    return done.stdout.strip()


def systemctl(*arguments: str, check: bool = True) -> str:
    return run("systemctl", *arguments, check=check)


def show(unit: str, name: str) -> str:
    return systemctl("show", "--value", f"--property={name}", unit)


def is_running(unit: str) -> bool:
    return show(unit, "ActiveState") in ("active", "activating", "reloading")


def is_enabled(unit: str) -> bool:
    return show(unit, "UnitFileState") == "enabled"


def last_words(unit: str, since: float) -> str:
    """What the unit's own processes have logged, as an indented block."""
    run("journalctl", "--sync", check=False)
    identifier = unit.removesuffix(".service")
    log = run("journalctl", "-q", "-o", "cat", "-n", "8", f"--since=@{since:.6f}", "-t", identifier, check=False)
    return "".join(f"\n    {line}" for line in dict.fromkeys(log.splitlines()))

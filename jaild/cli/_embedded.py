"""Starts a supervisor for root when none is running. Later clients share it, and it exits after the last one."""

import fcntl
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import msgspec

from jaild import locations
from jaild.errors import JaildError
from jaild.policy.load import policy_path
from jaild.protocol import envelope, framing
from jaild.protocol.operations import Identify

_START_SECONDS = 60
_ASSIGN = f"To use one that is running, give your user that policy in {locations.CONFIG}, and leave --policy out."


@contextmanager
def reach_supervisor(named: str | None) -> Iterator[str]:
    """Yields the socket's path. An embedded supervisor stays up at least until the block ends."""
    if named or os.geteuid() != 0:
        yield named or locations.SOCKET
        return
    with _greet() or _start():
        yield locations.SOCKET


@contextmanager
def own_supervisor(policy: str, named: str | None) -> Iterator[str]:
    """It has the usual workspaces but a private socket, since no other client has asked for its policy."""
    if named or os.geteuid() != 0:
        problem = "--policy starts a supervisor, so it needs root, and neither --socket nor JAILD_SOCKET."
        raise JaildError("invalid_argument", f"{problem} {_ASSIGN}")
    with tempfile.TemporaryDirectory(prefix="jaild-") as folder, open(f"{folder}/log", "a+b") as log:
        path = f"{folder}/jaild.sock"
        try:
            process, sock = _serve(path, log, "--policy", policy_path(policy))
        except JaildError:
            if not (other := _greet()):
                raise
            other.close()
            problem = "--policy starts a supervisor, and another has the workspaces."
            raise JaildError("conflict", f"{problem} {_ASSIGN}") from None
        with process, sock:
            try:
                yield path
            finally:
                process.terminate()


def _greet(path: str = locations.SOCKET) -> socket.socket | None:
    """A connection that has been answered, and so counts as a client: a supervisor that is exiting gives none."""
    sock = socket.socket(socket.AF_UNIX)
    with suppress(OSError):
        sock.settimeout(_START_SECONDS)
        sock.connect(path)
        sock.sendall(
            framing.encode(envelope.Request(envelope.VERSION, msgspec.Raw(msgspec.msgpack.encode(Identify()))))
        )
        if sock.recv(4096):
            return sock
    sock.close()
    return None


def _start() -> socket.socket:
    directory = Path(locations.SOCKET).parent
    if not directory.is_dir():
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(0o755)
    with open(os.open(directory / "embedded.log", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+b") as log:
        fcntl.lockf(log, fcntl.LOCK_EX)  # unlike an flock, this does not pass to the supervisor
        if sock := _greet():
            return sock
        log.truncate(0)
        return _serve(locations.SOCKET, log)[1]


def _serve(path: str, log: IO[bytes], *flags: str) -> tuple[subprocess.Popen[bytes], socket.socket]:
    command = locations.python_command("jaild.cli", "serve", "--embedded", "--socket", path, *flags)
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/", start_new_session=True
    )
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if sock := _greet(path):
            return process, sock
        time.sleep(0.01)
    process.kill()
    reason = os.pread(log.fileno(), 4000, 0).decode(errors="replace").strip().removeprefix("jaild: ")
    raise JaildError("sandbox_error", f"The embedded supervisor did not start. {reason}")

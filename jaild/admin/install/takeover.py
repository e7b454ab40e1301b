"""Frees the default socket for the service."""

import os
import select
import signal
import socket
import struct
from contextlib import suppress
from pathlib import Path

from jaild.admin.install import host
from jaild.errors import JaildError
from jaild.policy.config import load_config

_PATIENCE = 120  # seconds


def vacate(path: str) -> None:
    """Stop an embedded supervisor on `path`, whose clients then reconnect to the service. Refuse any other."""
    with socket.socket(socket.AF_UNIX) as probe, suppress(FileNotFoundError, ConnectionError, ProcessLookupError):
        probe.settimeout(_PATIENCE)
        probe.connect(path)
        pid, _, _ = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if not pid or b"--embedded" not in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
            raise JaildError("conflict", f"Process {pid} already serves {path}. Stop it, then run this again.")
        host.say(f"stopping the embedded supervisor (process {pid}); its files and clients pass to the service")
        pidfd = os.pidfd_open(pid)
        try:
            signal.pidfd_send_signal(pidfd, signal.SIGTERM)
            if not select.select([pidfd], [], [], _PATIENCE + load_config().host.drain_timeout)[0]:
                raise JaildError("conflict", f"Process {pid} did not stop. Kill it, then run this again.")
        finally:
            os.close(pidfd)

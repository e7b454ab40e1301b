"""Kills a cgroup's processes one by one, since v1 has no way to kill them at once."""

import os
import signal
from contextlib import ExitStack, suppress
from pathlib import Path

_BATCH = 256  # descriptors


def kill_members(directory: str) -> None:
    """A pid may be reused at any moment, so each is pinned first, and killed only if it is still a member then."""
    members = Path(directory, "cgroup.procs")
    with suppress(OSError):  # the cgroup has gone
        pids = members.read_bytes().split()
        for start in range(0, len(pids), _BATCH):
            with ExitStack() as stack:
                pinned = {}
                for pid in pids[start : start + _BATCH]:
                    with suppress(ProcessLookupError):
                        pinned[pid] = os.pidfd_open(int(pid))
                        stack.callback(os.close, pinned[pid])
                for pid in pinned.keys() & members.read_bytes().split():
                    with suppress(ProcessLookupError):
                        signal.pidfd_send_signal(pinned[pid], signal.SIGKILL)

"""A process that removes all of a rig once its socket closes, so also when the rig's own process is killed."""

import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from jaild import locations
from jaild.linux import syscalls as linux
from jaild.supervisor.cgroups.cgroupfs_tree import OwnedTree, own_cgroups
from jaild.supervisor.storage.images import sweep
from jaild.supervisor.storage.state import State
from tests.support import descendants_of

_GRACE = 2


class Sweeper:
    def __init__(self):
        self.dir = Path(tempfile.mkdtemp(prefix="jaild-cluster-")).resolve()
        self.dir.chmod(0o755)
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = locations.python_command(__name__, str(self.dir))
            self._process = subprocess.Popen(command, stdin=theirs, start_new_session=True)

    def watch(self, pid):
        """It gets a descriptor, since the number may be another process's by the time that it acts."""
        pidfd = os.pidfd_open(pid)
        socket.send_fds(self._socket, [b"%d" % pid], [pidfd])
        os.close(pidfd)

    def close(self):
        self._socket.close()
        assert self._process.wait() == 0, f"{self.dir} was not swept"


def main():
    folder, rig, watched = Path(sys.argv[1]), socket.socket(fileno=0), {}
    while (message := socket.recv_fds(rig, 16, 1))[0]:
        watched[message[1][0]] = int(message[0])
        for pidfd in [each for each in watched if _has_ended(each)]:
            os.close(pidfd)
            del watched[pidfd]
    _end(watched)
    linux.unshare(linux.CLONE_NEWNS)
    linux.mount("none", "/", "", linux.MS_REC | linux.MS_SLAVE)
    for state in folder.glob("*/state"):
        _recover(State(str(state), patience=20))
    shutil.rmtree(folder)


def _end(watched):
    started = []
    for pid in [each for pidfd, parent in watched.items() if not _has_ended(pidfd) for each in descendants_of(parent)]:
        with suppress(ProcessLookupError):
            started.append(os.pidfd_open(pid))
    everyone = [*watched, *started]
    _signal(everyone, signal.SIGCONT, 0)
    _signal(watched, signal.SIGTERM, _GRACE)
    _signal(everyone, signal.SIGKILL, _GRACE)


def _signal(pidfds, number, patience):
    for pidfd in pidfds:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(pidfd, number)
    deadline = time.monotonic() + patience
    for pidfd in pidfds:
        _has_ended(pidfd, max(0, deadline - time.monotonic()))


def _has_ended(pidfd, patience=0):
    poll = select.poll()
    poll.register(pidfd, select.POLLIN)
    return bool(poll.poll(patience * 1000))


def _recover(state):
    """A killed supervisor leaves its cgroups, and perhaps a frozen workspace, to its next start. This acts as that."""
    sweep(state)
    linux.umount2(f"{state.path}/mounts", linux.MNT_DETACH)
    own = own_cgroups(Path("/proc/self/cgroup").read_text(), Path("/proc/self/mountinfo").read_text())
    if any(os.path.exists(f"{parent}/jaild-{state.instance}") for parent in own.values()):
        tree = OwnedTree(state.instance)
        tree.create()
        tree.remove()

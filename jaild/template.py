"""What a template runs once its interpreter has loaded: the launcher's own code, in a user namespace."""

import _thread
import os
import re
import socket

import prctl

from jaild.guest import init
from jaild.guest.processes import Program
from jaild.linux import syscalls as linux
from jaild.protocol.framing import BlockingChannel
from jaild.protocol.orders import Ready
from jaild.supervisor.launcher.confine import close_all_but, confine, reported
from jaild.supervisor.launcher.forking import Forker


def serve(descriptor: int) -> Program:
    """Returns only in a jail, as the process that is to run the call's code."""
    _require_nothing_shared(descriptor)
    _enter_own_pid_namespace()
    forker = Forker(channel := BlockingChannel(socket.socket(fileno=descriptor)))
    channel.send(Ready())
    try:
        control, spec, fds = forker.serve()
        init.main(control, spec.home, reported(confine, spec, fds, control), forks=True)
    except Program as program:
        control.socket.close()
        close_all_but()
        prctl.set_dumpable(True)  # as any program is that has been executed
        return program
    except BaseException:
        os._exit(1)


def _enter_own_pid_namespace() -> None:
    """After each fork the forker returns to its PID namespace, which it may only if its user namespace owns that."""
    linux.unshare(linux.CLONE_NEWPID)
    if os.fork():
        close_all_but()
        os.wait()
        os._exit(1)


def _require_nothing_shared(own: int) -> None:
    """A library's shared memory would join the jails. Its thread or its open file would be missing from them."""
    if _thread._count():
        raise SystemExit("a preloaded library has started a thread")
    with open("/proc/self/smaps") as mappings:
        if re.search(r"^VmFlags:.* sh ", mappings.read(), re.MULTILINE):
            raise SystemExit("a preloaded library holds shared memory")
    if any(
        int(fd) not in (0, 1, 2, own) and os.path.exists(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")
    ):
        raise SystemExit("a preloaded library holds a file open")

"""The launcher: a small, single-threaded root process that forks each jail.

It never sees code, input or output, so a jail inherits no one else's data. It exits when the supervisor's end
of its socket closes, and every jail dies with it.
"""

import array  # noqa: F401 (Python 3.14's socket module imports it late, when sys.path is empty)
import gc
import os
import signal
import socket
import sys
from typing import NoReturn

import msgspec

from jaild.errors import JaildError
from jaild.guest import init, worker
from jaild.linux import syscalls as linux
from jaild.protocol.envelope import Refusal
from jaild.protocol.framing import BlockingChannel, inherited_socket
from jaild.protocol.orders import Ready
from jaild.supervisor.base.steps import step
from jaild.supervisor.launcher.confine import confine
from jaild.supervisor.launcher.mounts import enter_new_root
from jaild.supervisor.launcher.spec import AssembleRoot, Done, Reap, Role, Spawn

_REQUEST = msgspec.msgpack.Decoder(AssembleRoot | Spawn | Reap)
_ROLES = {Role.INIT: init.main, Role.WORKER: worker.main}


class Launcher:
    def __init__(self, channel: BlockingChannel) -> None:
        self._channel = channel
        self._proc = os.open("/proc", os.O_PATH)
        self._own_mounts = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        self._own_pids = os.open("/proc/self/ns/pid", os.O_RDONLY)

    def serve_one(self) -> None:
        request, fds = self._channel.receive_with_fds(_REQUEST)
        try:
            match request:
                case Spawn():
                    pid = self._spawn(request, fds)
                    fds.append(os.pidfd_open(pid))
                    self._channel.send(Done(pid), fds[-1])
                case Reap():
                    os.waitpid(request.pid, 0)
                case AssembleRoot():
                    fds.append(self._assemble(request))
                    self._channel.send(Done(), fds[-1])
        except JaildError as error:
            self._channel.send(Refusal(error.code, error.message))
        finally:
            for fd in fds:
                os.close(fd)

    def _assemble(self, request: AssembleRoot) -> int:
        try:
            with step("root filesystem"):
                enter_new_root(request.mounts)
                return os.open("self/ns/mnt", os.O_RDONLY, dir_fd=self._proc)
        finally:
            linux.setns(self._own_mounts, linux.CLONE_NEWNS)

    def _spawn(self, spec: Spawn, fds: list[int]) -> int:
        try:
            with step("PID namespace"):
                named = dict(zip(spec.descriptors, fds, strict=True), proc=self._proc)
                linux.unshare(linux.CLONE_NEWPID)
                if pid := os.fork():
                    return pid
            _become_jail(spec, named, self._channel)
        finally:
            linux.setns(self._own_pids, linux.CLONE_NEWPID)


def _become_jail(spec: Spawn, fds: dict[str, int], launchers: BlockingChannel) -> NoReturn:
    try:
        launchers.socket.close()  # or the supervisor would not see the launcher die while this child waits for it
        control = BlockingChannel(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fds["control"]))
        try:
            kept = confine(spec, fds, control)
        except JaildError as error:
            control.send(Refusal(error.code, error.message))
        else:
            control.send(Ready())
            _ROLES[spec.role](control, spec.home, kept)
    finally:
        os._exit(1)  # whatever happened, the child never returns into the launcher's loop


def main() -> None:
    # PID 1 receives only the signals that it handles, so with no handler a guest cannot disturb init.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.umask(0o022)
    launcher = Launcher(BlockingChannel(inherited_socket()))
    sys.path.clear()  # a jail can import nothing more, from the host or from a workspace
    gc.collect()
    gc.freeze()  # a collection in a child would copy every page that holds an object
    try:
        while True:
            launcher.serve_one()
    except (EOFError, ConnectionError):
        pass

"""Forks the first process of each jail. The launcher runs this as root, and a template in its own user namespace."""

import gc
import os
import signal
import socket
from contextlib import suppress

import msgspec

from jaild.errors import JaildError
from jaild.linux import syscalls as linux
from jaild.protocol.envelope import Refusal
from jaild.protocol.framing import BlockingChannel
from jaild.protocol.orders import Ready
from jaild.supervisor.base.steps import step
from jaild.supervisor.launcher.mounts import enter_new_root
from jaild.supervisor.launcher.spec import AssembleRoot, Fork, Reap, Spawn

_REQUEST = msgspec.msgpack.Decoder(AssembleRoot | Fork | Reap)
_SPAWN = msgspec.msgpack.Decoder(Spawn)


class Forker:
    """Only the child learns whose jail it is, so no jail inherits a trace of another."""

    def __init__(self, channel: BlockingChannel) -> None:
        self._channel = channel
        self._proc = os.open("/proc", os.O_PATH)
        self._own_mounts = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        self._own_pids = os.open("/proc/self/ns/pid", os.O_RDONLY)

    def serve(self) -> tuple[BlockingChannel, Spawn, dict[str, int]]:
        """Returns only in a child, which is PID 1 of a new PID namespace. EOFError once the supervisor has gone."""
        # PID 1 receives only the signals that it handles, so with no handler a guest cannot disturb init.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        gc.collect()
        gc.freeze()  # a collection in a child would copy every page that holds an object
        while (control := self._serve_one()) is None:
            pass
        self._channel.socket.close()  # or the supervisor would not see the parent die while this child waits
        control.send(Ready(), os.pidfd_open(os.getpid()))
        spec, fds = control.receive_with_fds(_SPAWN)
        return control, spec, dict(zip(spec.descriptors, fds, strict=True), proc=self._proc)

    def _serve_one(self) -> BlockingChannel | None:
        request, fds = self._channel.receive_with_fds(_REQUEST)
        if isinstance(request, AssembleRoot):
            self._assemble(request)
            return None
        for pid in request.reap:
            os.waitpid(pid, 0)
        for fd in fds:  # a Fork has one
            try:
                if not self._fork():
                    return _channel_at(fd)
            except JaildError as error:
                with suppress(OSError):
                    _channel_at(os.dup(fd)).send(Refusal(error.code, error.message))
            os.close(fd)
        return None

    def _fork(self) -> int:
        pid = None
        try:
            with step("PID namespace"):
                linux.unshare(linux.CLONE_NEWPID)
                pid = os.fork()
        finally:
            if pid != 0:
                linux.setns(self._own_pids, linux.CLONE_NEWPID)
        return pid

    def _assemble(self, request: AssembleRoot) -> None:
        try:
            with step("root filesystem"):
                enter_new_root(request.mounts)
                root = os.open("self/ns/mnt", os.O_RDONLY, dir_fd=self._proc)
        except JaildError as error:
            self._channel.send(Refusal(error.code, error.message))
        else:
            self._channel.send(Ready(), root)
            os.close(root)
        finally:
            linux.setns(self._own_mounts, linux.CLONE_NEWNS)


def _channel_at(fd: int) -> BlockingChannel:
    return BlockingChannel(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fd))

"""One jail, seen from outside: its output, its init's reports and its cgroup."""

import enum
import math
import os
import signal
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

import msgspec
import trio

from jaild.protocol import framing, orders
from jaild.protocol.results import Status
from jaild.supervisor.cgroups.interface import Counters, Group
from jaild.supervisor.cgroups.members import kill_members
from jaild.supervisor.jails.folders import Folders
from jaild.supervisor.jails.parent import Parent
from jaild.supervisor.jails.pipes import MOST_WAITING, READ_SIZE, Pipes
from jaild.supervisor.jails.users import User
from jaild.supervisor.network.link import Link

REPORT: msgspec.msgpack.Decoder[orders.Report | orders.Saved] = msgspec.msgpack.Decoder(orders.Report | orders.Saved)
_LINGER_SECONDS = 0.5


class Kind(enum.StrEnum):
    """What a jail is being used for. Every jail begins as a standby."""

    STANDBY = "standby"
    WORKER = "worker"
    TEMPLATE = "template"
    CALL = "call"
    JOB = "job"
    CONTEXT = "context"
    SANDBOX = "sandbox"
    TRANSFER = "transfer"

    @property
    def at_work(self) -> bool:
        return self not in (Kind.STANDBY, Kind.WORKER, Kind.TEMPLATE)


class Shortage(enum.Enum):
    """What a jail can be paused for."""

    DISK = enum.auto()
    MEMORY = enum.auto()
    STILLNESS = enum.auto()  # its workspace is slow to freeze
    REQUEST = enum.auto()  # its user has paused it


class Sink(Protocol):
    def write(self, stream: int, data: bytes) -> bool:
        """Take some output. Returns False once the output limit is passed."""

    async def flush(self) -> None:
        """Holds the program back while its output goes somewhere slow."""


class Unheard:
    """The sink of a jail that has nothing to say, and is ended if it does."""

    def write(self, stream: int, data: bytes) -> bool:
        return False

    async def flush(self) -> None:
        pass


class Jail:
    """Made and destroyed by `Jails`. It serves one call, job, context, sandbox or transfer."""

    def __init__(self, name: str, user: User, uid: int, group: Group, pipes: Pipes) -> None:
        self.name, self.user, self.who, self.uid, self.group, self.pipes = name, user, user.who, uid, group, pipes
        self.control = pipes.control
        self.kind, self.label, self.since = Kind.STANDBY, "", time.monotonic()
        self.parent: Parent | None = None
        self.pid = self.pidfd = -1  # until its parent has answered
        self.link: Link | None = None
        self.folders: Folders | None = None
        self.saved: orders.Saved | None = None
        self.ended_by: Status | None = None
        self.cause = ""  # of its end, where the status does not say: a sentence without its subject
        self.pauses: set[Shortage] = set()
        self.was_paused: set[Shortage] = set()
        self.discarded = False
        self.gone = trio.Event()
        self._counters = Counters()
        self._killed = False
        self._watching, self._dying = trio.CancelScope(), trio.CancelScope()

    def assign(self, kind: Kind, label: str) -> None:
        self.kind, self.label, self.since = kind, label, time.monotonic()

    async def tell(self, order: object) -> None:
        with suppress(EOFError):  # `watch` will find the jail dead
            await self.control.send(order)

    def begin(self, order: orders.Start) -> None:
        """Send what fits at once. `attend` sends the rest."""
        self.control.post(order)
        with suppress(EOFError):
            self.control.send_some()

    async def watch(self, sink: Sink) -> orders.Report | None:
        """Copy output until init reports. None means that the jail is dead, or that `end` was called."""
        with trio.CancelScope() as self._watching, suppress(EOFError, framing.ProtocolError):
            while not self.ended_by:
                if (report := self._next_report()) is not None:
                    return report
                await trio.lowlevel.wait_readable(self.pipes.events.fileno())
                for fd, _ in self.pipes.events.poll(0):
                    if fd in self.pipes.outputs:
                        self._copy(fd, sink)
                    else:
                        self.control.fill()
                await sink.flush()
        return None

    async def attend(
        self, sink: Sink, seconds: float, feed: Callable[[], Awaitable[None]] | None = None
    ) -> orders.Report | None:
        """Watch to the end, while `feed` writes the input. After `seconds`, end the jail."""
        report = None
        with trio.move_on_after(seconds) as deadline:
            with suppress(EOFError):
                await self.control.flush()
            if feed:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(feed)
                    report = await self.watch(sink)
                    nursery.cancel_scope.cancel()
            else:
                report = await self.watch(sink)
        if deadline.cancelled_caught and report is None:
            self.end("timeout")
        self.drain(sink)
        return report

    def drain(self, sink: Sink) -> None:
        """Copy what the pipes still hold, but not all that a guest goes on writing."""
        for fd in list(self.pipes.outputs):
            for _ in range(MOST_WAITING // READ_SIZE):
                if self._copy(fd, sink) < READ_SIZE:
                    break
        if self.ended_by:  # `watch` may have been cut short before it read of the saved file
            with suppress(EOFError, framing.ProtocolError):
                self._next_report()
                self.control.fill()
                self._next_report()

    def _next_report(self) -> orders.Report | None:
        while (body := self.control.take()) is not None:
            if not isinstance(report := framing.decode(body, REPORT), orders.Saved):
                return report
            self.saved = report
        return None

    def _copy(self, fd: int, sink: Sink) -> int:
        if (data := self.pipes.read(fd)) and not sink.write(self.pipes.outputs[fd], data):
            self.end("output_limit")
        return len(data)

    def counters(self) -> Counters:
        if not self.ended_by:
            with suppress(OSError):
                self._counters = self.group.counters()
        return self._counters

    def end(self, reason: Status, cause: str = "") -> None:
        """Kill everything in the jail. The first reason given is the one that counts."""
        if not self.ended_by:
            self.counters()  # now, because a scope's counters vanish with its last process
            self.ended_by, self.cause = reason, cause
            self.kill()
            self._watching.cancel()

    def pause(self, shortage: Shortage, paused: bool = True) -> None:
        """It runs while no shortage holds it. One that cannot be paused is ended."""
        if self._killed or paused == (shortage in self.pauses):
            return
        self.pauses ^= {shortage}
        self.was_paused.add(shortage)
        try:
            self.group.freeze(bool(self.pauses))
        except FileNotFoundError:  # it has ended
            pass
        except OSError as error:
            self.end("cancelled", f"was stopped, because the host is short of room and cannot pause it ({error}).")

    def is_still(self) -> bool:
        """Whether a pause has taken hold, or it is dying anyway."""
        with suppress(OSError):
            return self._killed or self.group.is_frozen()
        return True

    def kill(self) -> None:
        if not self._killed:
            self._killed, self._dying.deadline = True, trio.current_time() + _LINGER_SECONDS
        with suppress(OSError):  # it has ended already
            if self.pidfd >= 0:
                signal.pidfd_send_signal(self.pidfd, signal.SIGKILL)  # the death of PID 1 ends its whole namespace
            else:  # the launcher may have forked it, and died before it could say so
                self.control.socket.shutdown(socket.SHUT_RDWR)
        if self.pauses:
            with suppress(OSError):
                self.group.freeze(False)  # on v1, a frozen process cannot die

    async def death(self) -> None:
        """Wait for it. Init cannot die while it waits for a pipe's lock, so then the guest that holds it goes first."""
        while True:
            with trio.move_on_after(_LINGER_SECONDS if self._killed else math.inf) as self._dying:
                await trio.lowlevel.wait_readable(self.pidfd)
                return
            kill_members(self.group.directory)

    def close(self) -> None:
        self.pipes.close()
        if self.pidfd >= 0:
            os.close(self.pidfd)
            self.pidfd = -1

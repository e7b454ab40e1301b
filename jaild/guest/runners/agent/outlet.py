"""Carries a program's output to those who listen. While nobody does, it keeps the latest for whoever comes next."""

import os
from collections import deque
from collections.abc import Callable

from jaild.errors import JaildError

from . import loop
from .loop import Wait
from .messages import PIECE, Output, Stream
from .peer import Peer

MAX_UNHEARD = 256 << 10
MAX_LAG = 8 << 20  # behind another listener
_LARGEST_PIPE = 1 << 20
_OVERHEAD = 128  # of keeping one piece


class Outlet:
    def __init__(self, pipes: dict[int, Stream]) -> None:
        """It closes each descriptor at its end."""
        self.pipes = pipes
        self._remarks: Stream = "pty" if "pty" in pipes.values() else "stderr"
        self._listeners: set[Peer] = set()
        self._unheard: deque[Output] = deque()
        self._kept = self._dropped = 0
        for fd in pipes:
            os.set_blocking(fd, False)
        loop.start(self._pump())

    async def tell(self, peer: Peer, until: Callable[[], object]) -> None:
        self._listeners.add(peer)
        try:
            if self._dropped:
                self.remark(f"{self._dropped} bytes of output were dropped while nobody listened. Send it to a file.")
            for output in self._unheard:
                peer.post(output)
            self.forget()
            await peer.attend(lambda: until() or peer not in self._listeners)
            if peer not in self._listeners:
                lag = f"This stream fell {MAX_LAG >> 20} MiB behind another of the same command"
                raise JaildError("sandbox_error", f"{lag}, and was ended. Connect again, and read faster.")
            self.drain()
        finally:
            self._listeners.discard(peer)

    def remark(self, text: str) -> None:
        end = "\r\n" if self._remarks == "pty" else "\n"
        self._pass_on(Output(self._remarks, f"jaild: {text}{end}".encode()))

    def forget(self) -> None:
        self._unheard.clear()
        self._kept = self._dropped = 0

    def drain(self) -> None:
        """All that was written until now, and not much more, whatever goes on writing."""
        for fd in list(self.pipes):
            room = _LARGEST_PIPE
            while room > 0 and (copied := self._copy(fd)):
                room -= copied

    def close(self) -> None:
        self.drain()
        while self.pipes:
            os.close(self.pipes.popitem()[0])

    async def _pump(self) -> None:
        while self.pipes:
            if not self._wanted():
                await Wait(until=self._wanted)
            for fd in await Wait(read=self.pipes, until=lambda: not self.pipes):
                if fd in self.pipes:
                    self._copy(fd)

    def _wanted(self) -> bool:
        """The fastest listener sets the pace."""
        return not self._listeners or any(len(peer.outgoing) < PIECE for peer in self._listeners)

    def _copy(self, fd: int) -> int:
        try:
            data = os.read(fd, PIECE)
        except BlockingIOError:
            return 0
        except OSError:  # a terminal that was hung up
            data = b""
        if data:
            self._pass_on(Output(self.pipes[fd], data))
        else:
            del self.pipes[fd]
            os.close(fd)
        return len(data)

    def _pass_on(self, output: Output) -> None:
        self._listeners -= {peer for peer in self._listeners if len(peer.outgoing) > MAX_LAG}
        for peer in self._listeners:
            peer.post(output)
        if not self._listeners:
            self._unheard.append(output)
            self._kept += len(output.data) + _OVERHEAD
            while self._kept > MAX_UNHEARD:
                oldest = len(self._unheard.popleft().data)
                self._kept, self._dropped = self._kept - oldest - _OVERHEAD, self._dropped + oldest

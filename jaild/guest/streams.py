"""Relays between the supervisor's sockets and the program's pipes or terminal, so that root holds neither."""

import os
import select
from collections.abc import Iterable
from contextlib import suppress

from jaild.guest.files import write_all
from jaild.guest.processes import Action
from jaild.guest.terminal import Terminal

_CHUNK = 1 << 16
_LARGEST_PIPE = 1 << 20  # bounds the last drain, whatever a context's threads go on writing
_RETRY_MS = 2


class Streams:
    def __init__(self) -> None:
        """Puts pipes at descriptors 0 to 2, for every child to inherit, in place of the sockets that were there."""
        self._incoming, self._stdout, stderr = map(os.dup, (0, 1, 2))
        self._input, output, self._errors = map(_pipe_at, (0, 1, 2))
        self._outputs = {output: self._stdout, self._errors: stderr}
        self._pending = b""
        self._input_open = True
        self.terminal: Terminal | None = None

    def open_terminal(self, rows: int, columns: int) -> None:
        self.terminal = Terminal(rows, columns)
        self._input = self.terminal.master
        self._outputs[self._input] = self._stdout

    def merge(self) -> None:
        """Make stderr the same pipe as stdout."""
        os.dup2(1, 2)
        del self._outputs[self._errors]

    def actions(self) -> list[Action]:
        return self.terminal.actions() if self.terminal else []

    def relay(self, milliseconds: int, awaited: Iterable[int] = ()) -> dict[int, int]:
        """Wait for something to happen, and copy what can be. The result holds those of `awaited` that are readable."""
        interests = dict.fromkeys((*awaited, *self._outputs), select.POLLIN)
        if self._pending and self.terminal:  # nothing signals that a terminal's reader has caught up
            milliseconds = min(milliseconds, _RETRY_MS)
        elif self._pending:
            interests[self._input] = select.POLLOUT
        elif self._input_open:
            interests[self._incoming] = select.POLLIN
        poll = select.poll()
        for fd, events in interests.items():
            poll.register(fd, events)
        ready = dict(poll.poll(milliseconds))
        for fd in self._outputs.keys() & ready:
            self._copy(fd)
        if self._incoming in ready:
            self._receive()
        if self._pending:
            with suppress(BlockingIOError):
                taken = self.terminal.type(self._pending) if self.terminal else os.write(self._input, self._pending)
                self._pending = self._pending[taken:]
        return ready

    def drain(self) -> None:
        for fd in select.select(list(self._outputs), [], [], 0)[0]:
            room = _LARGEST_PIPE
            while room > 0 and (copied := self._copy(fd)):
                room -= copied

    def _receive(self) -> None:
        self._pending = os.read(self._incoming, _CHUNK)
        if not self._pending:
            self._input_open = False
            if self.terminal:
                self._pending = b"\x04"
            else:
                os.close(self._input)

    def _copy(self, fd: int) -> int:
        try:
            data = os.read(fd, _CHUNK)
        except OSError:  # empty, or a terminal that was hung up
            return 0
        write_all(self._outputs[fd], data)
        return len(data)


def _pipe_at(number: int) -> int:
    """Returns init's end. Init keeps the other too, so its own never reports a hang-up."""
    reader, writer = os.pipe()
    theirs, ours = (writer, reader) if number else (reader, writer)
    os.dup2(theirs, number)
    os.close(theirs)
    os.set_blocking(ours, False)
    return ours

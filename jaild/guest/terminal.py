"""A pseudo-terminal from the jail's own devpts."""

import fcntl
import os
import re
import select
import struct
import termios

from jaild.guest.processes import Action

_IUTF8 = 0x4000
_PIECE = 1000  # the kernel's line editor keeps 4095 characters of a line, and drops the rest
_REST_OF_A_CHARACTER = re.compile(rb"[\x80-\xbf]{1,3}")
_LINES = re.compile(rb"(?s).*[\r\n\x03\x04\x15]")  # up to the last key that ends or clears a line


class Terminal:
    def __init__(self, rows: int, columns: int) -> None:
        # Init keeps the far end open too, so the master never reports a hang-up between two programs.
        self.master, self._far_end = os.openpty()
        os.set_blocking(self.master, False)
        self.resize(rows, columns)
        modes = termios.tcgetattr(self._far_end)
        modes[0] |= _IUTF8  # backspace erases a whole character
        termios.tcsetattr(self._far_end, termios.TCSANOW, modes)
        self._line = 0  # characters typed since a line began

    def actions(self) -> list[Action]:
        """A session leader that opens a terminal by name makes it its controlling one."""
        opening = (os.POSIX_SPAWN_OPEN, 0, os.ttyname(self._far_end), os.O_RDWR, 0)
        return [opening, (os.POSIX_SPAWN_DUP2, 0, 1), (os.POSIX_SPAWN_DUP2, 0, 2)]

    def close(self) -> None:
        os.close(self.master)
        os.close(self._far_end)

    def resize(self, rows: int, columns: int) -> None:
        size = struct.pack("4H", min(max(rows, 1), 1000), min(max(columns, 1), 1000), 0, 0)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, size)

    def type(self, keys: bytes) -> int:
        """Returns how many were taken. A long line goes in pieces, each handed to the reader with a Ctrl-D."""
        rest = _REST_OF_A_CHARACTER.match(keys, _PIECE)
        piece = keys[: rest.end() if rest else _PIECE]
        if self._line >= _PIECE and not self._caught_up() and b"\x03" not in keys:
            return 0
        if lines := _LINES.match(piece):
            taken, self._line = os.write(self.master, lines[0]), 0
            return taken
        hand_over = self._line + len(piece) >= _PIECE and keys[len(piece) :][:1] != b"\x04" and self._edits_lines()
        taken = min(len(piece), os.write(self.master, piece + b"\x04" * hand_over))
        self._line += taken
        return taken

    def _caught_up(self) -> bool:
        """The program may switch the line editor on or off once it has read what came before."""
        return not select.select([self._far_end], [], [], 0)[0]

    def _edits_lines(self) -> bool:
        return bool(termios.tcgetattr(self._far_end)[3] & termios.ICANON)

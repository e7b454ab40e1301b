"""The freeze guard: a root helper that touches nothing but the descriptor that it is given.

It holds that filesystem frozen, and thaws it when it is told to, or as soon as the supervisor dies or falls silent.
"""

import enum
import os
import select
import signal
from contextlib import suppress

import msgspec

from jaild.linux import syscalls as linux
from jaild.protocol.framing import BlockingChannel, inherited_socket

SILENCE_SECONDS = 20


class Word(enum.Enum):
    FREEZE = "freeze"  # comes with the descriptor, and is echoed once that is frozen
    HOLD = "hold"
    THAW = "thaw"  # echoed only if the freeze lasted until it came


WORD = msgspec.msgpack.Decoder(Word)


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    supervisor = BlockingChannel(inherited_socket())  # it closes only after the thaw
    with suppress(EOFError, ConnectionError):
        while _hold(supervisor):
            supervisor.send(Word.THAW)


def _hold(supervisor: BlockingChannel) -> bool:
    """One freeze. Returns whether it lasted until the supervisor ended it."""
    _, (root,) = supervisor.receive_with_fds(WORD)
    linux.freeze(root)
    try:
        supervisor.send(Word.FREEZE)
        while select.select([supervisor.socket], [], [], SILENCE_SECONDS)[0]:
            if supervisor.receive(WORD) is Word.THAW:
                return True
        return False
    finally:
        linux.thaw(root)
        os.close(root)

"""The supervisor's end of a process that forks jails: the launcher, or a template."""

import os
import re
import socket
from collections.abc import Callable
from contextlib import suppress

import msgspec
import trio

from jaild.errors import JaildError
from jaild.linux.files import read
from jaild.linux.sockets import refuse_descriptors
from jaild.protocol.channel import Channel
from jaild.protocol.envelope import Refusal
from jaild.protocol.orders import Ready
from jaild.supervisor.base.helper import LOST
from jaild.supervisor.launcher.spec import AssembleRoot, Fork, Mount, Reap

_ANSWER: msgspec.msgpack.Decoder[Ready | Refusal] = msgspec.msgpack.Decoder(Ready | Refusal)
_PIDS = re.compile(rb"^NSpid:((?:\t[1-9]\d*)+)$", re.MULTILINE)
_PATIENCE_SECONDS = 60
_AT_ONCE = 256  # keeps a request small enough to be sent whole or not at all


class Parent:
    def __init__(self, channel: Channel, kill: Callable[[], None], nested: bool = False) -> None:
        """A `nested` one has a PID namespace of its own."""
        self.channel, self.kill, self._nested = channel, kill, nested
        self.children: dict[int, int] = {}  # by pidfd, the pids as the parent knows them
        self._dead: list[int] = []
        self._turn = trio.StrictFIFOLock()

    async def assemble(self, mounts: list[Mount]) -> int:
        async with self._turn:
            with trio.move_on_after(_PATIENCE_SECONDS, shield=True), suppress(*LOST):
                await self.channel.send(AssembleRoot(mounts))
                return await _descriptor(self.channel)
        self.kill()
        raise _lost()

    async def fork(self, theirs: socket.socket, ours: Channel) -> tuple[int, int]:
        """Returns the child's pid and a pidfd, which goes to `bury` once it is dead.

        The child answers by itself on its control socket, so any number can be under way.
        """
        request, self._dead = Fork(self._dead[:_AT_ONCE]), self._dead[_AT_ONCE:]
        try:
            # On a clock of its own: its death ends every jail, so it must not answer for time that was lost elsewhere.
            with trio.fail_after(_PATIENCE_SECONDS, shield=True):
                with theirs:
                    if not self.channel.offer(request, [theirs.fileno()]):
                        async with self._turn:
                            await self.channel.send(request, [theirs.fileno()])
                pidfd = await _descriptor(ours)
                refuse_descriptors(ours.socket)
        except LOST:
            raise _lost() from None
        except trio.TooSlowError:
            self.kill()
            raise _lost() from None
        found = _PIDS.search(read(f"/proc/self/fdinfo/{pidfd}"))
        pids = found[1].split() if found else []  # from the host's namespace inward
        # Outside its own namespace a template can name one process, by SO_PEERPIDFD on its sockets: this one.
        if len(pids) <= self._nested:
            os.close(pidfd)
            raise _lost()
        self.children[pidfd] = int(pids[-2:][0])
        return int(pids[0]), pidfd

    def bury(self, pidfd: int) -> None:
        """It is reaped with the next fork, or by `reap`."""
        if pid := self.children.pop(pidfd, None):
            self._dead.append(pid)

    def reap(self) -> None:
        if self._dead:
            self.channel.post(Reap(self._dead))
            self._dead = []
        with suppress(EOFError):
            self.channel.send_some()


async def _descriptor(channel: Channel) -> int:
    answer, received = await channel.receive_with_fds(_ANSWER)
    if isinstance(answer, Refusal):
        raise JaildError(answer.code, answer.message)
    if not received:  # this process has none to spare
        raise EOFError
    return received[0]


def _lost() -> JaildError:
    return JaildError("sandbox_error", "Nothing ran, because the jail launcher stopped answering. Try again.")

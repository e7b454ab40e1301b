"""The supervisor's end of a process that forks jails: the launcher, or a template."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec
import trio

from jaild.errors import JaildError
from jaild.linux.files import read
from jaild.protocol.channel import Channel
from jaild.protocol.envelope import Refusal
from jaild.supervisor.base.helper import LOST
from jaild.supervisor.base.tasks import log
from jaild.supervisor.launcher.spec import AssembleRoot, Done, Fork, Mount, Reap

_ANSWER: msgspec.msgpack.Decoder[Done | Refusal] = msgspec.msgpack.Decoder(Done | Refusal)
_PID = re.compile(rb"^Pid:\s+([1-9]\d*)$", re.MULTILINE)
_PATIENCE_SECONDS = 60


class Parent:
    def __init__(self, channel: Channel, kill: Callable[[], None]) -> None:
        self.channel, self._kill = channel, kill
        self.children: dict[int, int] = {}  # by pidfd, the pids as the parent knows them
        self._turn = trio.StrictFIFOLock()

    async def assemble(self, mounts: list[Mount]) -> int:
        return (await self._ask(AssembleRoot(mounts), ()))[1]

    async def fork(self, control: int) -> int:
        """Returns a pidfd. Hand it to `reap` once the process is dead."""
        pid, pidfd = await self._ask(Fork(), [control])
        self.children[pidfd] = pid
        return pidfd

    async def reap(self, pidfd: int) -> None:
        if pid := self.children.pop(pidfd, None):
            async with self._turn:
                with suppress(*LOST):
                    await self.channel.send(Reap(pid))

    async def _ask(self, request: AssembleRoot | Fork, fds: Sequence[int]) -> tuple[int, int]:
        async with self._turn:
            with trio.move_on_after(_PATIENCE_SECONDS, shield=True):
                try:
                    await self.channel.send(request, fds)
                    answer, received = await self.channel.receive_with_fds(_ANSWER)
                except LOST as error:
                    log.error("lost the launcher or a template: %r", error)
                else:
                    if isinstance(answer, Refusal):
                        raise JaildError(answer.code, answer.message)
                    return answer.pid, received[0]
            self._kill()
        raise JaildError("sandbox_error", "Nothing ran, because the jail launcher stopped answering. Try again.")


def host_pid(pidfd: int) -> int:
    """From the kernel. A template can name only processes in its own PID namespace, and under other numbers."""
    if found := _PID.search(read(f"/proc/self/fdinfo/{pidfd}")):
        return int(found[1])
    raise ProcessLookupError("its process has gone")

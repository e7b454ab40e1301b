"""The supervisor's end of the launcher. Its jails die with it, and the next request starts another."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
import trio

from jaild.errors import JaildError
from jaild.protocol.channel import Channel
from jaild.protocol.envelope import Refusal
from jaild.supervisor.base.helper import LOST, Helper
from jaild.supervisor.base.tasks import log
from jaild.supervisor.launcher.spec import AssembleRoot, Done, Reap, Spawn

_ANSWER: msgspec.msgpack.Decoder[Done | Refusal] = msgspec.msgpack.Decoder(Done | Refusal)
_PATIENCE_SECONDS = 60


class Launcher(Helper):
    def __init__(self) -> None:
        super().__init__("jaild.supervisor.launcher.process")
        self._turn = trio.StrictFIFOLock()
        self._parents: dict[int, Channel] = {}  # by pidfd, since a dead launcher's pids may come round again

    async def ask(self, request: AssembleRoot | Spawn, fds: Sequence[int] = ()) -> tuple[int, int]:
        """Returns the pid and the descriptor that come with `Done`."""
        async with self._turn:
            channel = None
            with trio.move_on_after(_PATIENCE_SECONDS, shield=True):
                try:
                    channel = await self.connect()
                    await channel.send(request, fds)
                    answer, received = await channel.receive_with_fds(_ANSWER)
                except LOST as error:
                    log.error("lost the launcher: %r", error)
                else:
                    if isinstance(answer, Refusal):
                        raise JaildError(answer.code, answer.message)
                    if answer.pid:
                        self._parents[received[0]] = channel
                    return answer.pid, received[0]
            self.kill(channel)
        raise JaildError("sandbox_error", "Nothing ran, because the jail launcher stopped answering. Try again.")

    async def reap(self, pid: int, pidfd: int) -> None:
        async with self._turn:
            if channel := self._parents.pop(pidfd, None):
                with suppress(*LOST):
                    await channel.send(Reap(pid))

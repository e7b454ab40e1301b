"""The supervisor's end of the scope agent. Many orders may be waiting at once."""

import os
import socket

import msgspec
import trio

from jaild.protocol.channel import Channel
from jaild.supervisor.base.helper import LOST, Helper
from jaild.supervisor.cgroups.scope_orders import Order, Outcome

PATIENCE = 30  # seconds; longer than D-Bus's own time-out, whose error says more

_OUTCOME = msgspec.msgpack.Decoder(Outcome)


class Refused(Exception):
    """systemd did not do it. The message is a clause that says why."""


class ScopeAgent(Helper):
    def __init__(self) -> None:
        env = {name: value for name, value in os.environ.items() if name == "DBUS_SYSTEM_BUS_ADDRESS"}
        super().__init__("jaild.supervisor.cgroups.scope_agent", env)
        self._sending = trio.Lock()  # only one task may wait for a full socket

    async def ask(self, order: Order, *pidfds: int) -> None:
        reason: str | None = f"it did not answer within {PATIENCE} seconds"
        with trio.move_on_after(PATIENCE):
            for _ in range(2):  # the first agent may be one that is just dying
                try:
                    reason = (await self._exchange(order, pidfds)).error
                    break
                except LOST as error:
                    reason = f"jaild's D-Bus agent did not start, or exited ({error!r})"
        if reason:
            raise Refused(reason)

    async def _exchange(self, order: Order, pidfds: tuple[int, ...]) -> Outcome:
        channel = await self.connect()
        ours, theirs = socket.socketpair()
        try:
            with ours, theirs:
                async with self._sending:
                    await channel.send(order, [theirs.fileno(), *pidfds])
                theirs.close()
                return await Channel(ours).receive(_OUTCOME)
        except EOFError:
            self.kill(channel)
            raise

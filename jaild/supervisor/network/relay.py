"""The supervisor's end of the relay's process, which starts when a jail is about to need it."""

import select
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from jaild.linux.sockets import guarded_pair
from jaild.protocol.channel import Channel
from jaild.protocol.relay import MAX_MESSAGE, Rules
from jaild.supervisor.base.helper import LOST, Helper
from jaild.supervisor.base.tasks import log

_START_SECONDS = 60  # on a busy host. To kill one that is still loading would only make the next one load


class Relay(Helper):
    def __init__(self, nursery: trio.Nursery, knocks: select.epoll) -> None:
        super().__init__("jaild.egress.relay", least_life=1)
        self.last_heard = trio.current_time()
        self._nursery, self._knocks = nursery, knocks
        self._watched: dict[int, Callable[[], bool]] = {}

    def want(self) -> None:
        if not (self.channel() or self._starting.locked()):
            self._nursery.start_soon(self._ready)

    def kill_if_silent_for(self, seconds: float) -> None:
        if trio.current_time() - self.last_heard >= seconds:  # otherwise others' connections work
            self.kill(self.channel())

    def open_channel(self, rules: Rules, serve: Callable[[Channel], Awaitable[None]]) -> Channel | None:
        """Hand the relay a jail, unless it cannot take one now. Never waits."""
        with suppress(*LOST):
            ours, theirs = guarded_pair()
            with ours, theirs:
                if (relay := self.channel()) and relay.offer(rules, [theirs.fileno()]):
                    self._nursery.start_soon(serve, channel := Channel(ours.dup(), MAX_MESSAGE))
                    return channel
        return None

    def watch(self, door: socket.socket, hand_over: Callable[[], bool]) -> None:
        """At the next knock, once the relay runs, call `hand_over`, which says whether the relay took the door."""
        if door.fileno() not in self._watched:
            self._knocks.register(door, select.EPOLLIN)
            self._watched[door.fileno()] = hand_over

    def forget(self, door: socket.socket) -> None:
        if self._watched.pop(door.fileno(), None):
            self._knocks.unregister(door)

    async def answer_knocks(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._knocks.fileno())
            await self._ready()
            for fd, _ in self._knocks.poll(0, 64):
                self._knocks.unregister(fd)
                if not self._watched.pop(fd)():
                    await trio.sleep(0.05)
                    break
            if relay := self.channel():
                with trio.move_on_after(5) as stuck, suppress(*LOST):
                    await relay.flush()  # the rest of a long list of rules
                if stuck.cancelled_caught:
                    self.kill(relay)

    async def _start(self) -> Channel:
        channel = await super()._start()
        self.last_heard = trio.current_time() + _START_SECONDS
        return channel

    async def _ready(self) -> None:
        try:
            await self.connect()
        except OSError as error:
            log.error("the egress relay could not be started: %s", error)

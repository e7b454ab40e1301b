"""Keeps one user's many calls from taking the cores that other users need.

The kernel shares the CPU between jails, not between users, and building jails is work that no jail's limit counts.
So while several users are active, each starts a further call only when fewer of their calls than their share of
the cores are using the CPU. Calls that sleep or wait for the network do not count.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

import trio

from jaild.protocol.identity import Who

TICK_SECONDS = 0.025
ACTIVE_SECONDS = 10  # how long after asking for a call a user still counts as active
PATIENCE_SECONDS = 1  # the longest that this holds a call back, unless its user asks for more than their limit

_BUSY = 0.02  # of a core; low, because on a crowded host even a busy loop gets little


@dataclass
class _User:
    asked: float
    started: float = 0
    measured: float = 0
    cpu_ns: dict[str, int] = field(default_factory=dict)  # of each running call, when it was measured
    resting: int = 0


class Pacing:
    def __init__(self, cpu_of_calls: Callable[[Who], dict[str, int]], cores: int | None = None) -> None:
        self._cpu_of_calls = cpu_of_calls
        self._cores = cores or len(os.sched_getaffinity(0))
        self._active: dict[Who, _User] = {}  # the longest silent first

    def asked(self, who: Who) -> None:
        now = trio.current_time()
        user = self._active[who] = self._active.pop(who, _User(now))
        user.asked = now

    def started(self, who: Who) -> None:
        if user := self._active.get(who):
            user.started = trio.current_time()

    def ended(self, who: Who) -> None:
        if user := self._active.get(who):
            user.resting = max(0, user.resting - 1)

    def allows(self, who: Who, running: int, *, flooding: bool) -> bool:
        now = trio.current_time()
        while self._active and now - self._active[oldest := next(iter(self._active))].asked > ACTIVE_SECONDS:
            del self._active[oldest]
        user = self._active.get(who)
        if user is None or len(self._active) == 1:
            return True
        share = max(1, self._cores // len(self._active))
        return running - user.resting < share or (not flooding and now - user.started > PATIENCE_SECONDS)

    def measure(self, who: Who) -> None:
        """Called every tick while the user has a call waiting, after `asked`."""
        user = self._active[who]
        if len(self._active) > 1:
            now, cpu_ns = trio.current_time(), self._cpu_of_calls(who)
            least = _BUSY * (now - user.measured) * 1e9
            user.resting = sum(name in user.cpu_ns and ns - user.cpu_ns[name] < least for name, ns in cpu_ns.items())
            user.measured, user.cpu_ns = now, cpu_ns

"""Background work that cannot take the supervisor down."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar, TypeVarTuple

import trio

log = logging.getLogger("jaild")
Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")


async def contained(function: Callable[[*Arguments], Awaitable[object]], *arguments: *Arguments) -> None:
    try:
        await function(*arguments)
    except Exception:
        log.exception("work in the background failed")


async def in_thread(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Runs even in a cancelled task: callers rely on it to finish what they began."""
    with trio.CancelScope(shield=True):
        return await trio.to_thread.run_sync(function, *arguments)
    raise AssertionError("nothing cancels this scope")


class Signal:
    """An event that can fire again. A waiter checks its own condition in a loop."""

    def __init__(self) -> None:
        self._lot = trio.lowlevel.ParkingLot()

    def fire(self) -> None:
        self._lot.unpark_all()

    async def wait(self) -> None:
        await self._lot.park()


async def every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await trio.sleep(seconds)
        await contained(chore)

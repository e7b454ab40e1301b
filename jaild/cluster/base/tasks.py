"""Waiting, and work that outlives whoever asked for it."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import trio

from jaild.errors import JaildError, first_of

log = logging.getLogger("jaild")
T = TypeVar("T")


@asynccontextmanager
async def alongside(*tasks: Callable[[], Awaitable[object]]) -> AsyncIterator[trio.Nursery]:
    """They run until the block ends. The first exception, theirs or its own, ends all, and comes out of no group."""
    try:
        async with trio.open_nursery() as nursery:
            for task in tasks:
                nursery.start_soon(task)
            yield nursery
            nursery.cancel_scope.cancel()
    except ExceptionGroup as group:
        raise first_of(group) from None


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]], at_once: int) -> dict[T, JaildError]:
    """Returns the refusals."""
    waiting, refused = iter(items), {}

    async def worker() -> None:
        for item in waiting:
            try:
                await work(item)
            except JaildError as error:
                refused[item] = error

    async with trio.open_nursery() as nursery:
        for _ in range(at_once):
            nursery.start_soon(worker)
    return refused


class Bell:
    """Whoever waits checks their own condition again."""

    def __init__(self) -> None:
        self._event = trio.Event()

    def ring(self) -> None:
        self._event.set()
        self._event = trio.Event()

    async def next(self) -> None:
        await self._event.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._event.wait()


@dataclass
class _Errand:
    done: trio.Event = field(default_factory=trio.Event)
    error: JaildError | None = None


class Errands:
    """Those who ask for the same thing at the same time share one run of it, which goes on if they give up."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._running: dict[Hashable, _Errand] = {}

    async def run(self, key: Hashable, work: Callable[[], Awaitable[object]]) -> None:
        if not (errand := self._running.get(key)):
            errand = self._running[key] = _Errand()
            self._nursery.start_soon(self._run, key, errand, work)
        await errand.done.wait()
        if errand.error:
            raise errand.error.with_traceback(None)

    async def _run(self, key: Hashable, errand: _Errand, work: Callable[[], Awaitable[object]]) -> None:
        try:
            await work()
        except Exception as error:
            errand.error = as_refusal(error)
        finally:
            del self._running[key]
            errand.done.set()


def as_refusal(error: Exception) -> JaildError:
    if isinstance(cause := first_of(error), JaildError):
        return cause
    log.error("the agent failed", exc_info=error)
    return JaildError("sandbox_error", "jaild's cluster agent failed. Try again; the operator can find why in its log.")

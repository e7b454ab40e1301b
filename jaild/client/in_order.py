"""Works on several items at once, and hands the results over in the items' order."""

import os
import queue
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable
from contextlib import suppress
from functools import partial
from typing import Generic, Self, TypeVar

from jaild.client import loops
from jaild.client.loops.blocking import Stoppable, finish
from jaild.errors import JaildError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_HELD = 64 << 20  # of results that wait for an earlier one
_OVERHEAD = 2048  # of each


class Window(Generic[Result]):
    """The items that have been started and not yet handed over, by number."""

    def __init__(self, concurrency: int | None, size_of: Callable[[Result], int]) -> None:
        self.concurrency = max(4, len(os.sched_getaffinity(0))) if concurrency is None else concurrency
        if self.concurrency < 1:
            raise JaildError("invalid_argument", "concurrency must be at least 1. Correct it and call again.")
        self._size_of = size_of
        self._finished: dict[int, tuple[Callable[[], Result], int]] = {}
        self._first = self._next = self._held = 0

    def __len__(self) -> int:
        return self._next - self._first

    @property
    def ready(self) -> bool:
        return self._first in self._finished

    @property
    def unfinished(self) -> int:
        return len(self) - len(self._finished)

    @property
    def has_room(self) -> bool:
        """The work runs far ahead of a slow item, but not of a slow reader, who may be about to leave."""
        return len(self) < 2 * self.concurrency if self.ready else self._held < MAX_HELD

    def start(self) -> int:
        self._next += 1
        return self._next - 1

    def finish(self, number: int, result: Result) -> None:
        size = self._size_of(result) + _OVERHEAD
        self._finished[number] = lambda: result, size
        self._held += size

    def fail(self, number: int, error: Exception) -> None:
        """The reader gets `error` raised, after the results that come before it."""

        def throw() -> Result:
            raise error

        self._finished[number] = throw, 0

    def take(self) -> Result:
        result, size = self._finished.pop(self._first)
        self._first += 1
        self._held -= size
        return result()


class InOrder(Generic[Item, Result]):
    """An asynchronous iterator. Dropping it, as `break` does, cancels the work; so do `aclose` and `async with`.

    It is no generator, because one that is dropped can clean up only later, and on trio not at all.
    """

    def __init__(
        self,
        work: Callable[[Item], Awaitable[Result]],
        items: Iterable[Item] | AsyncIterable[Item],
        window: Window[Result],
    ) -> None:
        self._tasks = _Tasks(work, items, window)  # which never refer back to this

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Result:
        try:
            return await self._tasks.next()
        except BaseException:
            self._tasks.cancel()
            raise

    async def aclose(self) -> None:
        self._tasks.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._tasks.cancel()

    def __del__(self) -> None:
        self._tasks.cancel()


class _Tasks(Generic[Item, Result]):
    def __init__(
        self,
        work: Callable[[Item], Awaitable[Result]],
        items: Iterable[Item] | AsyncIterable[Item],
        window: Window[Result],
    ) -> None:
        self._work, self._items, self._window = work, items, window
        self._cancels: dict[int | None, Callable[[], None]] = {}  # by number; None is the task that feeds them
        self._waiters: list[loops.Event] = []
        self._begun = self._cancelled = False

    async def next(self) -> Result:
        if not (self._begun or self._cancelled):
            self._begun, self._cancels[None] = True, loops.running().spawn(self._feed)
        while not (self._window.ready or self._cancelled):
            await self._change()
        if self._cancelled:
            raise StopAsyncIteration
        self._wake()
        return self._window.take()

    def cancel(self) -> None:
        self._cancelled = True
        while self._cancels:
            self._cancels.popitem()[1]()

    async def _feed(self) -> None:
        end: Exception = RuntimeError("The source of the programs was cancelled.")
        try:
            if isinstance(self._items, AsyncIterable):
                async for item in self._items:
                    await self._start(item)
            else:
                for item in self._items:
                    await self._start(item)
            end = StopAsyncIteration()
        except Exception as error:
            end = error
        finally:
            self._window.fail(self._window.start(), end)
            self._wake()
            if isinstance(self._items, AsyncGenerator):  # whoever passed it may have no name for it
                with suppress(Exception):
                    await loops.running().clean_up(self._items.aclose(), 5)

    async def _start(self, item: Item) -> None:
        window = self._window
        while self._cancelled or window.unfinished >= window.concurrency or not window.has_room:
            await self._change()
        number = window.start()
        self._cancels[number] = loops.running().spawn(partial(self._run, number, item))

    async def _run(self, number: int, item: Item) -> None:
        try:
            self._window.finish(number, await self._work(item))
        except Exception as error:
            self._window.fail(number, error)
        finally:
            self._cancels.pop(number, None)
            self._wake()

    async def _change(self) -> None:
        self._waiters.append(event := loops.running().event())
        await event.wait()

    def _wake(self) -> None:
        while self._waiters:
            self._waiters.pop().set()


def in_threads(
    work: Callable[[Item], Awaitable[Result]], items: Iterable[Item], window: Window[Result], loop: Stoppable
) -> Generator[Result, None, None]:
    """`work` waits on `loop`. Only the caller's thread touches `items`, which may belong to it, as a cursor does."""
    waiting: queue.SimpleQueue[tuple[int, Item] | None] = queue.SimpleQueue()
    reports: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def serve() -> None:
        while (job := waiting.get()) and not loop.stopped:
            try:
                reports.put(partial(window.finish, job[0], finish(work(job[1]))))
            except Exception as error:
                reports.put(partial(window.fail, job[0], error))

    source, more, threads = iter(items), True, 0
    try:
        while more or window:
            while not reports.empty():
                reports.get()()
            # Twice as many as can run, so that the threads have work while the caller is busy with a result.
            if more and window.has_room and window.unfinished < 2 * window.concurrency:
                try:
                    item = next(source)
                except StopIteration:
                    more = False
                except Exception as error:
                    more = False
                    window.fail(window.start(), error)
                else:
                    waiting.put((window.start(), item))
                    if threads < min(window.unfinished, window.concurrency):
                        threading.Thread(target=serve, name="jaild run_many", daemon=True).start()
                        threads += 1
            elif not window.ready:
                reports.get()()
            if window.ready:
                yield window.take()
    finally:
        loop.stop()
        for _ in range(threads):
            waiting.put(None)

"""Keeps one jail's HTTP from taking the relay's one thread from the others."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import trio

_FREE_SECONDS = 0.002
_REST = 9  # times as long as it worked


class Turns:
    """One jail's. Between two looks at the sockets, only one of its connections takes a step."""

    def __init__(self, lock: trio.Lock) -> None:
        self._lock, self._rested = lock, -math.inf

    async def wait(self) -> None:
        async with self._lock:
            if self._rested > trio.current_time():
                await trio.sleep_until(self._rested)

    @contextmanager
    def charged(self) -> Iterator[None]:
        """For a step that cannot be divided, and that thousands of tiny headers or frames make long."""
        began = time.thread_time()
        try:
            yield
        finally:
            if (spent := time.thread_time() - began) > _FREE_SECONDS:
                self._rested = max(self._rested, trio.current_time()) + spent * _REST

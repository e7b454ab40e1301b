"""No event loop: each wait blocks its thread, so a coroutine runs to its end in one step, and Ctrl-C unwinds it."""

import os
import select
import socket
import threading
import time
import weakref
from collections.abc import Awaitable, Callable
from typing import cast

from jaild.client.loops.interface import Lock, T, Task


def finish(work: Awaitable[T]) -> T:
    try:
        next(work.__await__())
    except StopIteration as end:
        return cast(T, end.value)
    raise RuntimeError(
        "SyncClient was given something asynchronous. Pass plain functions and iterables, or use Client."
    )


class Blocking:
    async def readable(self, sock: socket.socket) -> None:
        self._wait(sock, select.POLLIN)

    async def writable(self, sock: socket.socket) -> None:
        self._wait(sock, select.POLLOUT)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def in_thread(self, work: Callable[[], T]) -> T:
        return work()

    def lock(self) -> Lock:
        return _Lock()

    async def clean_up(self, work: Awaitable[object], seconds: float) -> None:
        await work  # a second Ctrl-C ends it

    async def alongside(self, side: Task, main: Awaitable[T]) -> T:
        """A thread cannot be cancelled. This one ends when it next uses its socket, and holds up no exit."""
        threading.Thread(target=lambda: finish(side()), name="jaild input", daemon=True).start()
        return await main

    def _wait(self, sock: socket.socket, event: int) -> None:
        poll = select.poll()
        poll.register(sock, event)
        poll.poll()


class Stopped(Exception):
    pass


class Stoppable(Blocking):
    """For threads that Ctrl-C does not reach. After `stop`, every wait raises Stopped."""

    def __init__(self) -> None:
        self.stopped = False
        self._stop, self._process = os.eventfd(0), os.getpid()
        weakref.finalize(self, os.close, self._stop).atexit = False

    def stop(self) -> None:
        self.stopped = True
        if os.getpid() == self._process:  # a forked child shares the descriptor
            os.eventfd_write(self._stop, 1)

    async def sleep(self, seconds: float) -> None:
        self._poll(select.poll(), seconds * 1000)

    def _wait(self, sock: socket.socket, event: int) -> None:
        poll = select.poll()
        poll.register(sock, event)
        self._poll(poll, None)

    def _poll(self, poll: "select.poll", milliseconds: float | None) -> None:
        poll.register(self._stop, select.POLLIN)
        poll.poll(milliseconds)
        if self.stopped:
            raise Stopped


class _Lock:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        self._lock.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()

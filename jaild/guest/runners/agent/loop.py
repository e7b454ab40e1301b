"""Runs coroutines in one thread, so that the agent still answers when no other task can be started."""

import _thread
import math
import os
import select
import signal
import time
from collections.abc import Callable, Coroutine, Generator, Iterable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")
Task = Coroutine[Any, Any, None]

_TROUBLE = select.POLLERR | select.POLLHUP | select.POLLNVAL
_LONGEST_SLEEP = 86400


class Wait:
    """Awaiting this ends when any one of its conditions holds, and gives the descriptors that were ready."""

    def __init__(
        self,
        *,
        read: Iterable[int] = (),
        write: Iterable[int] = (),
        hang_up: int | None = None,
        until: Callable[[], object] = bool,
        seconds: float = math.inf,
    ) -> None:
        self.interests = [(fd, select.POLLIN) for fd in read] + [(fd, select.POLLOUT) for fd in write]
        if hang_up is not None:
            self.interests.append((hang_up, select.POLLRDHUP))
        self.until, self.deadline = until, time.monotonic() + seconds

    def __await__(self) -> Generator["Wait", list[int], list[int]]:
        return (yield self)


_waiting: dict[Task, Wait | None] = {}  # None: it has not begun
_woken, _waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)


def start(task: Task) -> None:
    _waiting[task] = None


async def aside(work: Callable[[], T]) -> T:
    """For what may keep the disk busy. At the task limit there is no thread to be had, and the others must wait."""
    results: list[T] = []
    errors: list[Exception] = []

    def attempt() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)
        with suppress(BlockingIOError):
            os.write(_waker, b"\0")

    try:
        _thread.start_new_thread(attempt, ())
    except RuntimeError:
        attempt()
    await Wait(until=lambda: results or errors)
    if errors:
        raise errors.pop()
    return results[0]


def run(reap: Callable[[], None]) -> NoReturn:
    signal.set_wakeup_fd(_waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        ready, now = _sleep(), time.monotonic()
        if _woken in ready:
            os.read(_woken, 4096)
            reap()
        for task, wait in list(_waiting.items()):
            if wait is None:
                _step(task, None)
                continue
            fds = [fd for fd, events in wait.interests if ready.get(fd, 0) & (events | _TROUBLE)]
            if fds or wait.deadline <= now or wait.until():
                _step(task, fds)


def _sleep() -> dict[int, int]:
    interests, deadline = {_woken: select.POLLIN}, math.inf
    for wait in _waiting.values():
        deadline = 0 if wait is None or wait.until() else min(deadline, wait.deadline)
        for fd, events in wait.interests if wait else ():
            interests[fd] = interests.get(fd, 0) | events
    poll = select.poll()
    for fd, events in interests.items():
        poll.register(fd, events)
    return dict(poll.poll(1000 * min(max(deadline - time.monotonic(), 0), _LONGEST_SLEEP)))


def _step(task: Task, fds: list[int] | None) -> None:
    try:
        _waiting[task] = task.send(fds)
    except Exception:  # it has ended; and if it failed, that must not end the sandbox
        del _waiting[task]

import socket
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Task = Callable[[], Coroutine[Any, Any, None]]
Lock = AbstractAsyncContextManager[None]


class Loop(Protocol):
    def readable(self, sock: socket.socket) -> Awaitable[None]: ...

    def writable(self, sock: socket.socket) -> Awaitable[None]: ...

    def sleep(self, seconds: float) -> Awaitable[None]: ...

    def in_thread(self, work: Callable[[], T]) -> Awaitable[T]: ...

    def lock(self) -> Lock: ...

    async def clean_up(self, work: Awaitable[object], seconds: float) -> None:
        """Give `work` that long, although the caller may have been cancelled."""

    async def alongside(self, side: Task, main: Awaitable[T]) -> T:
        """Run `side`, which raises nothing, for no longer than `main`."""


class Event(Protocol):
    def set(self) -> None: ...

    def wait(self) -> Awaitable[object]: ...


class EventLoop(Loop, Protocol):
    def event(self) -> Event: ...

    def spawn(self, task: Task) -> Callable[[], None]:
        """Start a task that raises nothing. The result cancels it, from any thread and even from a finalizer."""

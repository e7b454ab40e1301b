import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

from jaild.client.loops.interface import EventLoop, T, Task


class _Asyncio:
    lock = asyncio.Lock
    event = asyncio.Event

    def readable(self, sock: socket.socket) -> Awaitable[None]:
        loop = asyncio.get_running_loop()
        return _ready(loop.create_future(), sock.fileno(), loop.add_reader, loop.remove_reader)

    def writable(self, sock: socket.socket) -> Awaitable[None]:
        loop = asyncio.get_running_loop()
        return _ready(loop.create_future(), sock.fileno(), loop.add_writer, loop.remove_writer)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def clean_up(self, work: Awaitable[object], seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(work, seconds)

    async def alongside(self, side: Task, main: Awaitable[T]) -> T:
        task = asyncio.create_task(side())
        try:
            return await main
        finally:
            if task.cancel():
                await asyncio.wait([task])

    def spawn(self, task: Task) -> Callable[[], None]:
        started = asyncio.create_task(task())

        def cancel() -> None:
            with suppress(RuntimeError):  # the loop is closed
                started.get_loop().call_soon_threadsafe(started.cancel)

        return cancel


async def _ready(
    future: asyncio.Future[None], fd: int, add: Callable[..., None], remove: Callable[[int], bool]
) -> None:
    add(fd, lambda: None if future.done() else future.set_result(None))
    try:
        await future
    finally:
        remove(fd)


LOOP: EventLoop = _Asyncio()

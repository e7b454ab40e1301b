import contextvars
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from jaild.client.loops.interface import EventLoop, T, Task
from jaild.errors import first_of


class _Trio:
    readable = staticmethod(trio.lowlevel.wait_readable)
    writable = staticmethod(trio.lowlevel.wait_writable)
    sleep = staticmethod(trio.sleep)
    lock = trio.Lock
    event = trio.Event

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await trio.to_thread.run_sync(work)

    async def clean_up(self, work: Awaitable[object], seconds: float) -> None:
        with trio.move_on_after(seconds, shield=True):
            await work

    async def alongside(self, side: Task, main: Awaitable[T]) -> T:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(side)
                result = await main
                nursery.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise first_of(group) from None
        return result

    def spawn(self, task: Task) -> Callable[[], None]:
        scope, token = trio.CancelScope(), trio.lowlevel.current_trio_token()

        async def run() -> None:
            with scope:
                await task()

        def cancel() -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(scope.cancel)

        trio.lowlevel.spawn_system_task(run, context=contextvars.copy_context())
        return cancel


LOOP: EventLoop = _Trio()

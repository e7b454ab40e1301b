"""One event loop for all cells. It runs during cells that await, and between cells."""

import asyncio
import contextvars
import functools
import socket
from collections.abc import Coroutine
from typing import Any


class Loop:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self.cancelling = False
        self._allow_nested_run()

    def install(self) -> asyncio.AbstractEventLoop:
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)  # asyncio.run unsets it
        return self._loop

    def __call__(self, cell: Coroutine[Any, Any, Any]) -> Any:
        loop, context = self.install(), contextvars.copy_context()
        task = loop.create_task(cell, context=context)
        try:
            return loop.run_until_complete(task)
        finally:
            if task.cancel():  # or an interrupted cell would go on during the next one
                self.cancelling = True
                try:
                    loop.run_until_complete(asyncio.wait([task], timeout=0.5))
                finally:
                    self.cancelling = False
            for variable, value in context.items():  # such as decimal's precision and numpy's print options
                variable.set(value)

    def run_until_readable(self, channel: socket.socket) -> None:
        loop = self.install()
        loop.add_reader(channel, loop.stop)
        try:
            loop.run_forever()
        finally:
            loop.remove_reader(channel)

    def _allow_nested_run(self) -> None:
        """A cell that awaits may also call asyncio.run, during which this loop stands still."""
        run = asyncio.run

        @functools.wraps(run)
        def run_aside(main: Any, **options: Any) -> Any:
            loop = asyncio._get_running_loop()
            if loop is None or loop is not self._loop or not (task := asyncio.current_task()):
                return run(main, **options)
            asyncio._leave_task(loop, task)
            asyncio._set_running_loop(None)
            try:
                return run(main, **options)
            finally:
                asyncio._set_running_loop(loop)
                asyncio._enter_task(loop, task)
                self.install()

        vars(asyncio)["run"] = run_aside

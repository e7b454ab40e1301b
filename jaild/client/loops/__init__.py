"""The few ways in which a client waits: on trio, on asyncio, or by blocking its thread."""

import functools
import importlib

import sniffio

from jaild.client.loops.interface import Event, EventLoop, Loop

__all__ = ["Event", "EventLoop", "Loop", "running"]


def running() -> EventLoop:
    return _named(sniffio.current_async_library())


@functools.cache
def _named(library: str) -> EventLoop:
    """Each library is slow to import, and a program needs only its own."""
    loop: EventLoop = importlib.import_module(f"{__name__}.on_{library}").LOOP
    return loop

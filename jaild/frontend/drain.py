"""Lets a front end's calls finish when it is told to stop."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import trio

from jaild.errors import JaildError

SECONDS = 15  # as the supervisor's drain_timeout defaults
_NOT_BEGUN = "jaild's front end is stopping, and nothing ran. Retry in a few seconds."
_CUT_OFF = "jaild's front end was stopping, and cut this off. It may have done part of its work: check, and retry."
_SENDING_SECONDS = 0.2  # for the last answer to leave


class Drain:
    def __init__(self) -> None:
        self._stopping = False
        self._running: dict[trio.CancelScope, float] = {}

    @contextmanager
    def admitted(self, seconds: float = SECONDS) -> Iterator[None]:
        """The block may go on for `seconds` after the signal. With none, it must be work that changes nothing."""
        if self._stopping:
            raise JaildError("unavailable", _NOT_BEGUN)
        with trio.CancelScope() as scope:
            self._running[scope] = seconds
            try:
                yield
            finally:
                del self._running[scope]
        if scope.cancelled_caught:
            raise JaildError("unavailable", _CUT_OFF if seconds else _NOT_BEGUN)

    async def after_signal(self, signals: AsyncIterator[int]) -> None:
        """Returns once a signal has come and nothing runs. A second signal cuts the wait short."""
        await anext(signals)
        self._stopping = True
        for scope, seconds in self._running.items():
            scope.relative_deadline = seconds
        while self._running:
            with trio.move_on_after(0.05):
                await anext(signals)
                for scope, seconds in self._running.items():
                    scope.relative_deadline = max(0, seconds - SECONDS)
            if not self._running:
                await trio.sleep(_SENDING_SECONDS)

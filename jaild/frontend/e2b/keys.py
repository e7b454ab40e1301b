"""Finds a sandbox's key for the requests that carry only something derived from it.

Such callers have proved nothing yet, so however many there are, they share a few questions a second to the supervisor.
"""

import hmac
import math
from collections.abc import Callable, Mapping

import trio

from jaild.client import Client
from jaild.errors import JaildError

_PAUSE_SECONDS = 0.25
_MAX_RECENT = 4096


def traffic_token(key: str) -> str:
    """It does not give the key away."""
    return hmac.new(key.encode(), b"traffic", "sha256").hexdigest()


class Keys:
    """A key from here may be a dead sandbox's. The supervisor judges it when it is used."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: dict[str, str] = {}
        self._recent: dict[str, str] = {}  # which an answer on its way may lack
        self._asked = self._current_at = -math.inf
        self._gaps: list[str] = []  # why a cluster's last answer may lack some
        self._asking = trio.Lock()

    def learn(self, name: str, key: str) -> None:
        if len(self._recent) >= _MAX_RECENT:  # nothing tells of those whose time ran out
            self._known, self._recent, self._current_at = {}, {}, -math.inf
        self._known[name] = self._recent[name] = key

    def forget(self, name: str) -> None:
        self._known.pop(name, None)
        self._recent.pop(name, None)

    async def all(self) -> Mapping[str, str]:
        """By name. What another process did in the last moment may be missing."""
        await self._refresh(trio.current_time() - _PAUSE_SECONDS)
        return dict(self._known)

    async def key_of(self, name: str, fits: Callable[[str], bool] = bool) -> str | None:
        """Another front end may have made it, or had it replaced. So a wrong key takes as long as a wrong name."""
        if not (name in self._known and fits(self._known[name])):
            await self._refresh(trio.current_time())
        if (key := self._known.get(name)) and fits(key):
            return key
        if self._gaps:  # an SDK gives up a sandbox that is said not to exist
            raise JaildError("unavailable", f"{self._gaps[0]} The sandbox may be there. Retry in a few seconds.")
        return None

    async def _refresh(self, since: float) -> None:
        async with self._asking:
            if self._current_at < since:
                await trio.sleep_until(self._asked + _PAUSE_SECONDS)
                self._asked, self._recent = trio.current_time(), {}
                gaps: list[str] = []
                found = await self._client.with_notices(gaps.append).sandbox_keys()
                self._known, self._gaps = found | self._recent, gaps
                self._current_at = self._asked

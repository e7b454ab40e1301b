"""The supervisor's part in a cluster: it gives its clients to the agent, and serves users only under a lease."""

import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

import trio

from jaild.errors import JaildError
from jaild.linux.files import replace_durably
from jaild.protocol.channel import Channel
from jaild.protocol.cluster import Ended, Handed
from jaild.protocol.envelope import Peer
from jaild.protocol.identity import NOBODY, Who
from jaild.supervisor.base.settings import Settings
from jaild.supervisor.base.tasks import in_thread, log
from jaild.supervisor.sessions.registry import Sessions

_BACKLOG = 1024
_SETTLING_SECONDS = 2  # for the agent to set aside the users whom other hosts took meanwhile
NO_CLUSTER = "jaild.toml has no [cluster]. Add it as docs/cluster.md says, and run `jaild cluster join`."
_NO_AGENT = (
    "This host is in a cluster, and its agent is not running, so nothing ran. Retry in a few seconds, or ask the "
    "operator to start jaild-cluster.service."
)
_NO_LEASE = "This host has no lease from its cluster's etcd, so nothing ran. Retry in a few seconds."
_CUT_OFF = (
    "This host lost its lease from its cluster's etcd, and cut this off. It may have done part of its work: check, "
    "and retry."
)

_News = tuple[Handed | Ended, list[socket.socket]]


class Membership:
    def __init__(self, path: str, settings: Settings, sessions: Sessions) -> None:
        self._path, self._settings, self._sessions = Path(path), settings, sessions
        self.id = (self._path.exists() and self._path.read_text()) or None
        self._agent: trio.MemorySendChannel[_News] | None = None
        self._attachment = trio.CancelScope()
        self._until = 0.0  # 0: it has no lease, and no session is left from one
        self._since = 0.0  # its lease began
        self._stopping = trio.Lock()
        self._leased: set[trio.CancelScope] = set()
        sessions.after_end.append(self._tell_of_end)
        settings.after_reload.append(self._detach_if_unwanted)

    async def set(self, host_id: str | None) -> None:
        await in_thread(replace_durably, str(self._path), (host_id or "").encode())
        if host_id != self.id:
            self.id, self._until = host_id, 0

    # The agent.

    def attached(self) -> bool:
        return self._agent is not None

    async def attach(self, agent: Channel) -> None:
        if self._agent:
            raise JaildError("conflict", "Another cluster agent serves this supervisor. Stop one of them.")
        self._agent, news = trio.open_memory_channel[_News](_BACKLOG)
        try:
            with trio.CancelScope() as self._attachment:
                await agent.send(Ended(NOBODY))  # so that it knows that it is attached
                async for message, sockets in news:
                    try:
                        await agent.send(message, [each.fileno() for each in sockets])
                    finally:
                        _close(sockets)
            raise JaildError("invalid_config", NO_CLUSTER)
        finally:
            self._agent = None
            with suppress(trio.WouldBlock):
                while True:
                    _close(news.receive_nowait()[1])

    def _detach_if_unwanted(self) -> None:
        if not self._settings.config.cluster:
            self._attachment.cancel()

    def hand_over(self, peer: Peer, client: Channel) -> bool:
        """Whether the agent gets this connection, from the request that has begun to arrive."""
        if peer.routed or not (self.id and self._agent and self._agent.statistics().current_buffer_used < _BACKLOG):
            return False
        self._agent.send_nowait((Handed(peer, client.unread()), [client.socket.dup()]))
        return True

    def _tell_of_end(self, who: Who) -> None:
        if self._agent:
            with suppress(trio.WouldBlock):  # its next round of checkpoints finds the change
                self._agent.send_nowait((Ended(who), []))

    # The lease.

    async def extend(self, until: float) -> None:
        await self.review()
        if self._until or _now() < until:
            self._since = self._since if self._until else _now()
            self._until = max(until, 1)
            await self.review()

    async def review(self) -> None:
        """By now another host may have taken the users over."""
        with trio.CancelScope(shield=True):
            async with self._stopping:
                if self._until and not self._holds():
                    log.warning("the cluster's lease has run out: stopping every session")
                    self._until = 0
                    for scope in self._leased:
                        scope.cancel()
                    await self._sessions.interrupt("was stopped because this host lost its lease from etcd.")

    async def if_settled(self, chore: Callable[[], Awaitable[None]]) -> None:
        """For a chore that would harm this host's copy of a user who is on another by now."""
        if not self.id or (self._holds() and _now() - self._since > _SETTLING_SECONDS):
            await chore()

    def _holds(self) -> bool:
        return _now() < self._until

    def serving(self, peer: Peer, *, needs_lease: bool) -> AbstractContextManager[None]:
        """Around each request. The agent's connections outlast a reload, and its authority must not."""
        if peer.routed and not self._settings.config.cluster:
            raise JaildError("invalid_config", NO_CLUSTER)
        return self._under_lease(peer) if self.id and needs_lease else nullcontext()

    @contextmanager
    def _under_lease(self, peer: Peer) -> Iterator[None]:
        """The block's work is acknowledged only if the lease lasts throughout, even if this process is paused."""
        if not (peer.routed and self._holds()):
            raise JaildError("unavailable", _NO_LEASE if peer.routed else _NO_AGENT)
        with trio.CancelScope() as scope:
            self._leased.add(scope)
            try:
                yield
            finally:
                self._leased.remove(scope)
        if scope.cancel_called or (self.id and not self._holds()):
            raise JaildError("unavailable", _CUT_OFF)


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _close(sockets: list[socket.socket]) -> None:
    for each in sockets:
        each.close()

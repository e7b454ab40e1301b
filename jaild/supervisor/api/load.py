"""The requests in progress: how many each user may have, and which of them a stop waits for."""

import math
import resource
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import trio

from jaild.protocol import files
from jaild.protocol import operations as op
from jaild.protocol.cluster import Attach, ExtendLease
from jaild.protocol.identity import Who
from jaild.protocol.sandboxes import ConnectSandbox
from jaild.protocol.shares import Shares
from jaild.supervisor.sessions.admission import stopping

MAX_BYTES_PER_ACCOUNT = 512 << 20  # of requests being read or served, and of replies not yet taken
BYTES = f"the {MAX_BYTES_PER_ACCOUNT >> 20} MiB of requests and replies that the supervisor holds for one account"
_INTO_A_JAIL = op.ConnectPort | ConnectSandbox
_UPKEEP = Attach | ExtendLease
_FOLLOW_UP_SECONDS = 0.25  # a front end fetches a call's images just after its result


class Load:
    def __init__(self) -> None:
        self.max_connections = most = min(16384, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        self.connections = f"the {most} connections that the supervisor takes from one account"
        self.stopping = False
        self._shares: defaultdict[str, tuple[Shares, Shares]] = defaultdict(
            lambda: (Shares(most, self.connections), Shares(MAX_BYTES_PER_ACCOUNT, BYTES))
        )
        ports = min(4096, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8)
        self._ports = Shares(ports, f"the {ports} connections into jails that the supervisor allows")
        self._running = 0
        self._quiet_from = -math.inf

    def drained(self) -> bool:
        return not self._running and trio.current_time() > self._quiet_from

    @contextmanager
    def admitted(self, account: str, who: Who, operation: op.Operation, size: int) -> Iterator[None]:
        """Many users reach the supervisor through one account, so each has only a share of the account's bounds."""
        awaited = not isinstance(operation, op.ReadJob | op.ListJails | op.TakeReadings | _INTO_A_JAIL | _UPKEEP)
        if self.stopping and awaited and not _finishes_something(operation):
            raise stopping()
        connections, memory = self._shares[account]
        port = self._ports.hold(who, 1) if isinstance(operation, _INTO_A_JAIL) else nullcontext()
        with connections.hold(who, 1), memory.hold(who, size), port:
            self._running += awaited
            try:
                yield
            finally:
                self._running -= awaited
                if self.stopping and awaited:
                    self._quiet_from = trio.current_time() + _FOLLOW_UP_SECONDS


def _finishes_something(operation: op.Operation) -> bool:
    """An upload or a download is many requests, of which only the first, its Hold, is new work."""
    request = operation.request if isinstance(operation, op.ReadFiles | op.WriteFiles) else operation
    if isinstance(request, files.WriteFile):
        return request.upload is not None and (request.offset > 0 or not request.last)
    return isinstance(request, files.ReadHeld | files.SumHeld | files.Release | files.ReadImage | op.StopJob | op.Kill)

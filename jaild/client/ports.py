"""Reaching a server that runs in a jail."""

import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial

from jaild.client.connection import Connection
from jaild.client.requester import Requester
from jaild.errors import JaildError
from jaild.protocol import operations as op
from jaild.protocol.shares import Overloaded


@contextmanager
def connected(request: Connection) -> Iterator[socket.socket]:
    """The socket that came with the request's first Chunk. Both are closed when the block ends."""
    with closing(request):
        if not request.descriptors:  # the kernel drops one that does not fit
            raise Overloaded("This process cannot open another connection")
        with socket.socket(fileno=request.descriptors.pop()) as connection:
            connection.setblocking(True)
            yield connection


class PortMethods(Requester):
    @asynccontextmanager
    async def connect_port(
        self, port: int, *, user: str | None = None, workspace: str | None = None, job_id: str | None = None
    ) -> AsyncIterator[socket.socket]:
        """A blocking TCP socket, connected to `port` in a job of the workspace. It is closed when the block ends.

        Without `job_id`, the job is the one that has the port in its `ports`, or else any that listens there.
        """
        request, _ = await self._begin(op.ConnectPort(user=user, workspace=workspace, port=port, job_id=job_id))
        with connected(request) as connection:
            yield connection

    @asynccontextmanager
    async def forward(
        self,
        port: int,
        local: int | None = None,
        *,
        user: str | None = None,
        workspace: str | None = None,
        job_id: str | None = None,
        on_error: Callable[[JaildError], object] | None = None,
    ) -> AsyncIterator[int]:
        """Until the block ends, carry connections from `local` on this host's loopback to `port`, as `connect_port`.

        Yields the local port: by default `port`, and for 0 a free one. A thread does the work, and calls `on_error`
        for each connection that it must reset, such as while the job restarts.
        """
        from jaild.client.forwarder import Forwarder  # it imports trio, which is slow

        if not (0 < port < 65536 and 0 <= (local or 0) < 65536):
            raise JaildError("invalid_argument", "A port is a number from 1 to 65535. Correct it and try again.")
        # Wrong names and tokens are refused now, and not at the first connection.
        await self._request(op.GetSession(user=user, workspace=workspace, start=False), object)
        own = PortMethods(self.socket, tenant=self._tenant, token=self._token).with_workspace(self._workspace)
        own._listener = self._listener
        with closing(own):
            connect = partial(own.connect_port, port, user=user, workspace=workspace, job_id=job_id)
            with Forwarder(port if local is None else local, connect, on_error) as forwarder:
                yield forwarder.port

"""Serves the Unix socket. A call belongs to its connection: closing the connection cancels it."""

import grp
import pwd
import socket
import struct
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec
import trio

from jaild import accounts
from jaild.errors import JaildError
from jaild.protocol import envelope, framing
from jaild.protocol.channel import Channel
from jaild.protocol.envelope import Chunk, Peer, Refusal, Reply, Request, Resize
from jaild.protocol.shares import Overloaded
from jaild.supervisor.api import table
from jaild.supervisor.api.call import Service
from jaild.supervisor.api.load import BYTES, MAX_BYTES_PER_ACCOUNT, Load
from jaild.supervisor.api.membership import NO_CLUSTER
from jaild.supervisor.base.streams import Stream
from jaild.supervisor.base.tasks import contained, in_thread, log

_FRAME_SECONDS = 60  # to finish a frame once it has begun, and to take a reply

MESSAGE: msgspec.msgpack.Decoder[Request | Chunk | Resize] = msgspec.msgpack.Decoder(Request | Chunk | Resize)
_PEER = msgspec.msgpack.Decoder(Peer)
_TOO_MANY = "The answer is over the 20 MiB limit. Ask for less, or delete some of what it would list."
_CUT_OFF = "The service was stopping, and cut this off. It may have done part of its work: check, and retry."


class Server:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.connections: Counter[str] = Counter()
        self.bytes_held: Counter[str] = Counter()  # by account, as is the last
        self.load = Load()
        self.requests: set[trio.CancelScope] = set()  # until their replies have gone
        self._accepted = False
        # Looked up now, so that a failing look-up can never turn the HTTP account into a tenant that needs no token.
        self._own_accounts = {0: "root"}
        for name in (accounts.FRONT_END, accounts.HTTP, accounts.CLUSTER):
            with suppress(KeyError):
                self._own_accounts[pwd.getpwnam(name).pw_uid] = name
        self._oauth_gid = None
        with suppress(KeyError):
            self._oauth_gid = grp.getgrnam(accounts.OAUTH).gr_gid

    def was_used(self) -> bool:
        """Whether a client has been connected since this was last asked."""
        used, self._accepted = self._accepted or bool(self.connections), False
        return used

    async def serve(self, listener: socket.socket, task_status: trio.TaskStatus[trio.CancelScope]) -> None:
        """Cancelling the scope that this hands back stops it accepting, and leaves open connections alone."""
        listener.setblocking(False)
        async with trio.open_nursery() as nursery:
            with trio.CancelScope() as accepting:
                task_status.started(accepting)
                while not accepting.cancel_called:
                    try:
                        nursery.start_soon(contained, self._serve_connection, listener.accept()[0])
                        self._accepted = True
                        await trio.lowlevel.checkpoint()
                    except BlockingIOError:
                        await trio.lowlevel.wait_readable(listener)
                    except OSError as error:  # out of descriptors, most likely
                        log.error("cannot accept a connection: %s", error)
                        await trio.sleep(0.1)

    async def _serve_connection(self, sock: socket.socket) -> None:
        with sock, suppress(EOFError):
            _, uid, gid = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            channel = Channel(sock)
            async with self._counted(f"uid:{uid}", channel):  # the look-up may be slow
                peer = Peer(uid, self._own_accounts.get(uid) or await in_thread(_account, uid), gid == self._oauth_gid)
                if peer.account == accounts.CLUSTER:
                    peer = await self._introduced(channel)
            async with self._counted(peer.account, channel):
                await _Connection(self, channel, peer).serve()

    async def _introduced(self, agent: Channel) -> Peer:
        """The one for whom the cluster agent has made this connection."""
        with trio.move_on_after(_FRAME_SECONDS), suppress(framing.ProtocolError):
            if self.service.settings.config.cluster:  # or else it gets no room for a frame, which nothing counts yet
                return msgspec.structs.replace(await agent.receive(_PEER), routed=True)
            await agent.send(Refusal("invalid_config", NO_CLUSTER))
        raise EOFError

    @asynccontextmanager
    async def _counted(self, account: str, channel: Channel) -> AsyncIterator[None]:
        self.connections[account] += 1
        try:
            if self.connections[account] > self.load.max_connections:
                await channel.send(_used_up(self.load.connections))
                raise EOFError
            yield
        finally:
            self.connections -= Counter([account])


def _used_up(bound: str) -> Refusal:
    return Refusal("busy", Overloaded(f"This account's clients have overloaded {bound}").message)


def _account(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid:{uid}"  # no account's name has a colon


class _Connection:
    def __init__(self, server: Server, channel: Channel, peer: Peer) -> None:
        self._server, self._channel, self._peer = server, channel, peer
        self._input: trio.MemorySendChannel[Chunk | Resize] | None = None  # set while a request is being served
        self._held = 0

    async def serve(self) -> None:
        farewell = None
        try:
            async with trio.open_nursery() as nursery:
                try:
                    farewell = await self._read(nursery)
                except framing.ProtocolError as error:
                    farewell = Refusal("invalid_argument", f"The message is not valid: {error}. Send a smaller one.")
                except (EOFError, trio.TooSlowError):
                    pass
                nursery.cancel_scope.cancel()
        finally:
            self._release(self._held)
        if farewell:
            with trio.move_on_after(1):
                await self._channel.send(farewell)

    async def _read(self, nursery: trio.Nursery) -> Refusal | None:
        while True:
            size = await self._channel.next_length()
            if self._input is None and self._server.service.membership.hand_over(self._peer, self._channel):
                return None
            if not self._hold(size):
                return _used_up(BYTES)
            if (body := self._channel.take()) is not None:
                message = framing.decode(body, MESSAGE)
            else:
                with trio.fail_after(_FRAME_SECONDS):
                    message = await self._channel.receive(MESSAGE)
            if not isinstance(message, Request):
                await self._pass_on(message)
                self._release(size)
            elif self._input is None:
                self._input, incoming = trio.open_memory_channel[Chunk | Resize](0)
                nursery.start_soon(self._answer, message, incoming, size, nursery.cancel_scope)
            else:
                raise framing.ProtocolError("a second request came before the first was answered")
            del message, body

    async def _pass_on(self, message: Chunk | Resize) -> None:
        """Input that nobody reads holds the client back, but must not hide that it has gone."""
        while self._input is not None:
            with trio.move_on_after(0.25):
                with suppress(trio.BrokenResourceError):  # the call has ended, and its reply is on the way
                    await self._input.send(message)
                break
            if self._channel.hung_up():
                raise EOFError
        await trio.lowlevel.checkpoint()

    async def _answer(
        self, request: Request, incoming: trio.MemoryReceiveChannel[Chunk | Resize], size: int, scope: trio.CancelScope
    ) -> None:
        self._server.requests.add(work := trio.CancelScope())
        try:
            with incoming, work:
                self._channel.post(await self._outcome(request, Stream(self._channel, incoming)))
            if work.cancelled_caught:
                self._channel.post(Refusal("unavailable", _CUT_OFF))
            unsent = self._channel.send_some()
            if unsent:
                if not self._hold(unsent):
                    raise EOFError  # the account is not reading its replies
                with trio.fail_after(_FRAME_SECONDS):
                    await self._channel.flush()
            self._input = None
            self._release(size + unsent)
        except (EOFError, trio.TooSlowError):
            scope.cancel()
        finally:
            self._server.requests.remove(work)

    async def _outcome(self, request: Request, client: Stream) -> Reply | Refusal:
        if request.version != envelope.VERSION:
            return Refusal("unavailable", "The supervisor is from another release of jaild. Restart both sides.")
        try:
            result = await table.serve(self._server.service, self._server.load, self._peer, request, client)
            if len(encoded := msgspec.msgpack.encode(result)) > framing.MAX_FRAME - 64:
                return Refusal("too_large", _TOO_MANY)
            return Reply(msgspec.Raw(encoded))
        except JaildError as error:
            if error.code == "sandbox_error":
                log.error("%r", error.message)
            return Refusal(error.code, error.message)
        except EOFError:
            raise
        except Exception:
            log.exception("a request failed")
            return Refusal("sandbox_error", "jaild itself failed. Try again; the operator can find why in its log.")

    def _hold(self, size: int) -> bool:
        if self._server.bytes_held[self._peer.account] + size > MAX_BYTES_PER_ACCOUNT:
            return False
        self._release(-size)
        return True

    def _release(self, size: int) -> None:
        self._held -= size
        self._server.bytes_held[self._peer.account] -= size

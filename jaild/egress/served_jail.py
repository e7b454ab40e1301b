"""Serves one jail: its look-ups, its connections and its notes."""

import errno
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio
from trio.socket import SocketType

from jaild.egress import pump, resets, rules, stub
from jaild.egress.channel import JailChannel
from jaild.egress.connections import Connections
from jaild.egress.postgres import Canceller
from jaild.egress.secrets.interceptor import Interceptor
from jaild.egress.stand_ins import StandIn, StandIns
from jaild.egress.upstream import Unreachable, Upstream
from jaild.policy.network import is_localhost
from jaild.protocol.dial import BUFFER, dial
from jaild.protocol.relay import Dial, Door, Flush, Keyring, Listen, Rules

MAX_CONNECTIONS = 128
_SILENCE_SECONDS = 1  # a server that has been silent for this long when its connection or the call ends gets a note
_DRAIN_SECONDS = 2  # for what a guest wrote just before it ended

Handler = Callable[[SocketType], Awaitable[None]]


class ServedJail:
    def __init__(self, channel: JailChannel, policy: Rules, all_connections: Connections) -> None:
        self._channel, self._policy, self._all_connections = channel, policy, all_connections
        self._upstream = Upstream(policy.hosts, policy.proxy)
        self._stand_ins = StandIns(policy.generation)
        self._canceller = Canceller()
        self._open, self._turn = 0, trio.Lock()
        self._interceptor = Interceptor(channel, self._turn)
        self._silent: dict[SocketType, tuple[str, float]] = {}
        self._refusals: SocketType | None = None

    async def run(self) -> None:
        """Returns when the jail has ended and all its sockets are closed."""
        async with trio.open_nursery() as self._connections:
            async with trio.open_nursery() as self._doors:
                try:
                    await self._obey()
                finally:
                    self._channel.stop_answering()
                self._doors.cancel_scope.cancel()
            if self._policy.database:
                await self._canceller.deliver(self._upstream, *self._policy.database)
            self._connections.cancel_scope.relative_deadline = _DRAIN_SECONDS

    async def _obey(self) -> None:
        while order := await self._channel.receive():
            match order:
                case Door() as door, [end]:
                    self._doors.start_soon(self._serve_door, door, end)
                case Keyring() as keyring, _:
                    self._interceptor.take(keyring)
                case Flush(), _:
                    self._doors.start_soon(self._flush)

    async def _serve_door(self, door: Door, end: SocketType) -> None:
        with end:
            match door.kind:
                case "resolver":
                    await self._resolve(end)
                case "refusals":
                    await self._watch_refusals(end)
                case "database":
                    await self._accept(end, self._to_database)
                case "job":
                    await self._accept(end, self._to_job)

    async def _flush(self) -> None:
        if self._refusals:
            await self._note_refusals(self._refusals)
        for guest in list(self._silent):
            await self._note_silence(guest)
        await self._channel.flushed()

    async def _note_silence(self, guest: SocketType) -> None:
        if guest in self._silent and trio.current_time() - self._silent[guest][1] >= _SILENCE_SECONDS:
            target, since = self._silent.pop(guest)
            waited = trio.current_time() - since
            await self._channel.note(f"{target} had sent no answer after {waited:.0f} s. Check that the server is up.")

    # Look-ups. Every note is sent before the guest can see the failure that it explains.

    async def _resolve(self, resolver: SocketType) -> None:
        while True:
            packet, sender = await resolver.recvfrom(stub.MAX_QUERY)
            if reply := await self._reply_to(packet):
                with suppress(OSError):
                    await resolver.sendto(reply, sender)

    async def _reply_to(self, packet: bytes) -> bytes:
        if not (query := stub.parse(packet)):
            await self._channel.note("A malformed DNS query was refused. Use the system's resolver.")
            return stub.format_error(packet)
        if not query.name:
            return query.no_such_name()
        if is_localhost(query.name):
            return query.answer("127.0.0.1")
        if not (ports := rules.allowed_ports(self._policy.allow, query.name)):
            await self._channel.note(rules.blocked_name(query.name, self._policy.isolated))
            return query.no_such_name()
        stand_in = self._stand_ins.for_name(query.name, ports)
        for port in stand_in.ports:
            if port not in stand_in.listening:
                await self._listen(stand_in, port)
        return query.answer(stand_in.address) if stand_in.listening else query.no_such_name()

    async def _listen(self, stand_in: StandIn, port: int) -> None:
        try:
            [listener] = await self._channel.ask(Listen(stand_in.address, port))
        except OSError as error:
            cause = f"jaild could not open its port ({error.strerror}). Try again."
            if error.errno == errno.EADDRINUSE:
                cause = f"a program here listens on port {port} of every address. Bind it to 127.0.0.1 instead."
            await self._channel.note(f"{stand_in.name}:{port} is allowed, but {cause}")
            return
        stand_in.listening[port] = scope = trio.CancelScope()

        async def serve() -> None:
            with listener, scope:
                await self._accept(listener, partial(self._to_host, stand_in.name, port))

        self._doors.start_soon(serve)

    # Blocked ports. Nothing listens on them, so the kernel refuses the guest; this socket gets a copy of the reset.

    async def _watch_refusals(self, refusals: SocketType) -> None:
        resets.keep_only_resets(refusals)
        self._refusals = refusals
        while True:
            await trio.lowlevel.wait_readable(refusals)
            await self._note_refusals(refusals)

    async def _note_refusals(self, refusals: SocketType) -> None:
        for address, port in resets.refused(refusals):
            stand_in = self._stand_ins.at(address)
            if stand_in and port not in stand_in.ports:
                await self._channel.note(rules.blocked_port(stand_in.name, port, stand_in.ports))

    # Connections.

    async def _accept(self, listener: SocketType, handler: Handler) -> None:
        while True:
            try:
                guest, _ = await listener.accept()
            except OSError as error:
                if error.errno == errno.EINVAL:  # the supervisor shut it: the job behind it has ended
                    return
                await trio.sleep(0.1)
            else:
                self._connections.start_soon(self._carry, guest, handler)

    async def _carry(self, guest: SocketType, handler: Handler) -> None:
        with guest:
            self._open += 1
            try:
                pump.prepare(guest, in_jail=True)
                if self._open > MAX_CONNECTIONS:
                    raise Unreachable(
                        f"A connection was refused at the limit of {MAX_CONNECTIONS} open at once. Close or reuse some."
                    )
                with self._all_connections.one_more(self._policy.owner):
                    await handler(guest)
            except Unreachable as error:
                await self._channel.note(str(error))
            except OSError as error:
                await self._channel.note(f"A connection failed in jaild's relay ({error.strerror}). Try again.")
            finally:
                self._open -= 1
                self._silent.pop(guest, None)

    async def _to_host(self, name: str, port: int, guest: SocketType) -> None:
        self._silent[guest] = f"{name}:{port}", trio.current_time()
        with await self._upstream.to_allowed(name, port) as server:
            answered = partial(self._silent.pop, guest, None)
            if self._interceptor.covers(name, port):
                await self._interceptor.carry(guest, server, name, port, answered)
            else:
                await pump.pump(guest, server, self._turn, answered)
        await self._note_silence(guest)

    async def _to_database(self, guest: SocketType) -> None:
        if self._policy.database and not await self._canceller.intercepts(guest):
            self._silent[guest] = "The policy's database", trio.current_time()
            with await self._upstream.to_trusted(*self._policy.database, "The policy's database") as server:
                await pump.pump(guest, server, self._turn, lambda: self._silent.pop(guest, None))
            await self._note_silence(guest)

    async def _to_job(self, guest: SocketType) -> None:
        port = guest.getsockname()[1]
        try:
            server = await dial(await self._channel.ask(Dial(port)), port)
        except ProcessLookupError:
            raise Unreachable(f"The job that published port {port} has ended. Start it again.") from None
        except ConnectionRefusedError:
            cure = "Wait for it, or see why with read_job."
            raise Unreachable(f"A job publishes port {port}, but nothing in it listens there yet. {cure}") from None
        with server:
            for end in (guest, server):
                pump.prepare(end, in_jail=True, buffer=BUFFER)
            await pump.pump(guest, server, self._turn, lambda: None)

"""Connects one jail to the egress relay.

A jail gets doors: sockets on its own loopback. The supervisor only watches them, and hands one to the relay when
something first knocks, so a call that uses no network never involves the relay.
"""

import errno
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv4Address
from typing import BinaryIO

import msgspec
import trio

from jaild.policy.model import Policy
from jaild.policy.network import Rule
from jaild.protocol import relay as messages
from jaild.protocol.channel import Channel
from jaild.protocol.dial import dial
from jaild.supervisor.base.helper import LOST
from jaild.supervisor.network.keys import JailKeys
from jaild.supervisor.network.relay import Relay
from jaild.supervisor.network.sockets import JailSockets

_FLUSH_SECONDS = 5  # a relay that is silent for this long is stuck
_RELAY_LOST = "jaild's network relay stopped, which cut any open connection. It restarts by itself: try again."
_MORE_NOTES = "More hosts were blocked, or more connections failed, than are listed here."

_MESSAGE: msgspec.msgpack.Decoder[messages.ToSupervisor] = msgspec.msgpack.Decoder(messages.ToSupervisor)


@dataclass(eq=False)
class _Door:
    kind: messages.DoorKind
    socket: socket.socket
    job_port: int | None = None


class Link:
    def __init__(
        self,
        relay: Relay,
        by_owner: "dict[int, list[Link]]",
        user_of: Callable[[int], int],
        sockets: JailSockets,
        policy: Policy,
        database: bool,
        keys: JailKeys | None,
    ) -> None:
        self._relay, self._by_owner, self._sockets, self._policy = relay, by_owner, sockets, policy
        self._user_of, self._keys = user_of, keys
        server = policy.sql.postgres()[0] if database and not policy.sql.sqlite_path() else None
        self._database = (server.host, server.port) if server else None
        self._allowed = policy.network.rules()
        self._doors: list[_Door] = []
        self.owner: int | None = None
        self.published: tuple[int, ...] = ()
        self._channel: Channel | None = None
        self._generation = 0
        self._flushes: list[trio.Event] = []
        self._notes: dict[str, None] = {}
        self._closed = False

    def start(self, owner: int, publish: tuple[int, ...]) -> None:
        """Just before guest code runs. `owner` is the workspace's id; `publish`, a job's ports."""
        self.owner, self.published = owner, publish
        siblings = self._by_owner.setdefault(owner, [])
        siblings.append(self)
        for link in siblings if publish else [self]:
            link._match_job_ports()
        if publish:
            self._relay.want()

    def follow(self, policy: Policy, wanted: tuple[Rule, ...] | None) -> None:
        """Allow those of `wanted` that `policy` includes, or for None all of its own. A change cuts connections."""
        rules, before = policy.network.rules(), (self._allowed, self._policy.network)
        self._allowed = rules if wanted is None else tuple(w for w in wanted if any(r.includes(w) for r in rules))
        self._policy = policy
        if self._channel and before != (self._allowed, policy.network):
            self._lose_relay()

    async def notes(self) -> list[str]:
        """What was blocked or failed since the last time this was asked."""
        if self._channel and self._send(messages.Flush()):
            self._flushes.append(flushed := trio.Event())
            with trio.move_on_after(_FLUSH_SECONDS):
                await flushed.wait()
            if not flushed.is_set():
                self._note(_RELAY_LOST)
                self._relay.kill_if_silent_for(_FLUSH_SECONDS)
        notes, self._notes = list(self._notes), {}
        return notes

    async def connect(self, port: int) -> trio.socket.SocketType:
        """To a server on the jail's loopback."""
        if self._closed:
            raise ProcessLookupError(errno.ESRCH, "the jail has ended")
        return await dial([trio.socket.from_stdlib_socket(each) for each in self._sockets.unconnected()], port)

    def send_keys(self) -> None:
        """A relay that cannot be told loses the jail, so it never goes on with a value that was taken back."""
        if self._keys and self._channel:
            try:
                with open(os.memfd_create("keyring"), "wb") as file:
                    file.write(msgspec.msgpack.encode(self._keys.keyring()))
                    file.flush()
                    self._send(messages.Keys(), [file])
            except OSError:
                self._lose_relay()

    def close(self) -> None:
        """The jail is ending."""
        if self._closed:
            return
        self._closed = True
        for door in list(self._doors):
            self._close_door(door)
        self._drop_channel()
        self._sockets.close()
        if self.owner is not None:
            siblings = self._by_owner[self.owner]
            siblings.remove(self)
            if not siblings:
                del self._by_owner[self.owner]
            for link in siblings if self.published else []:
                link._match_job_ports()

    # Doors.

    def open_doors(self) -> None:
        self._open_door(_Door("resolver", self._sockets.resolver()))
        if self._database:
            listener = self._sockets.listener(messages.DATABASE_ADDRESS, self._database[1])
            self._open_door(_Door("database", listener))
        if self._database or self._policy.network.allow:
            self._relay.want()

    def _open_door(self, door: _Door) -> None:
        self._doors.append(door)
        self._watch(door)

    def _watch(self, door: _Door) -> None:
        self._relay.watch(door.socket, partial(self._hand_over, door))

    def _close_door(self, door: _Door) -> None:
        self._doors.remove(door)
        self._relay.forget(door.socket)
        door.socket.close()

    def _publishers(self) -> dict[int, "Link"]:
        """The job behind each port that this jail may reach: only its own workspace's."""
        siblings = self._by_owner[self.owner] if self.owner is not None else []
        return {port: link for link in siblings for port in link.published if port not in self.published}

    def _match_job_ports(self) -> None:
        wanted = self._publishers().keys()
        for door in [door for door in self._doors if door.job_port is not None and door.job_port not in wanted]:
            with suppress(OSError):
                door.socket.shutdown(socket.SHUT_RDWR)  # the relay's copy stops listening too
            self._close_door(door)
        for port in wanted - {door.job_port for door in self._doors}:
            for address in ("127.0.0.1", "::1"):
                try:
                    self._open_door(_Door("job", self._sockets.listener(address, port), port))
                except OSError as error:
                    # A running jail may be ending, or have a server of its own there; a host may lack IPv6.
                    if address != "::1" and error.errno not in (errno.ESRCH, errno.EADDRINUSE):
                        self._note(f"A job's port {port} could not be opened here ({error.strerror}). Try again.")
                    break

    # The channel. Root never waits for the relay to read, and trusts nothing that it sends.

    def _hand_over(self, door: _Door) -> bool:
        if not self._channel:
            network = self._policy.network
            rules = messages.Rules(
                self._allowed,
                network.pinned(),
                network.proxy_server(),
                self._policy.isolated,
                self._database,
                self._generation,
                self.owner and self._user_of(self.owner),
            )
            self._channel = self._relay.open_channel(rules, self._serve)
            if not self._channel:
                self._watch(door)
                return False
            self._generation += 1
            self.send_keys()
        if door.kind == "resolver" and self._policy.network.allow:
            # Without CAP_NET_RAW a blocked port is refused all the same, only with no note.
            with suppress(OSError), self._sockets.refusals() as refusals:
                self._send(messages.Door("refusals"), [refusals])
        return self._send(messages.Door(door.kind), [door.socket])

    async def _serve(self, channel: Channel) -> None:
        with suppress(*LOST):
            while self._channel is channel:
                message = await channel.receive(_MESSAGE)
                if self._channel is channel:
                    self._obey(message)
                await trio.lowlevel.checkpoint()
        if self._channel is channel:
            self._lose_relay()

    def _obey(self, message: messages.ToSupervisor) -> None:
        """All that the relay can ask of root."""
        self._relay.last_heard = trio.current_time()
        match message:
            case messages.Note(text):
                self._note(text[: messages.MAX_NOTE])
            case messages.Used() if self._keys:
                self._keys.record(message)
                self._send(messages.Answer())
            case messages.Flushed() if self._flushes:
                self._flushes.pop(0).set()
            case messages.Listen() | messages.Dial():
                try:
                    made = self._make_sockets(message)
                except (OSError, ValueError, OverflowError) as error:
                    self._send(messages.Answer(getattr(error, "errno", None) or errno.EINVAL))
                    return
                self._send(messages.Answer(), made)
                for each in made:
                    each.close()

    def _make_sockets(self, request: messages.Listen | messages.Dial) -> list[socket.socket]:
        if isinstance(request, messages.Dial):
            if job := self._publishers().get(request.port):
                return job._sockets.unconnected()
            raise OSError(errno.ESRCH, "no such job")
        if IPv4Address(request.address) not in messages.STAND_INS:
            raise ValueError("not a stand-in address")
        return [self._sockets.listener(request.address, request.port)]

    def _send(self, message: messages.ToRelay, sockets: Sequence[socket.socket | BinaryIO] = ()) -> bool:
        if not self._channel:
            return False
        with suppress(EOFError):
            if self._channel.offer(message, [each.fileno() for each in sockets]):
                return True
        self._lose_relay()
        return False

    def _note(self, text: str) -> None:
        self._notes[text if len(self._notes) < messages.MAX_NOTES or text in self._notes else _MORE_NOTES] = None

    def _lose_relay(self) -> None:
        """The doors stay shut until they have been handed to the next relay."""
        self._notes[_RELAY_LOST] = None
        self._drop_channel()
        for door in self._doors:
            self._watch(door)

    def _drop_channel(self) -> None:
        if self._channel:
            trio.lowlevel.notify_closing(self._channel.socket)
            self._channel.close()
            self._channel = None
        while self._flushes:
            self._flushes.pop().set()

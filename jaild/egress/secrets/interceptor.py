"""Ends one jail's TLS to the hosts of its secrets, and begins it anew towards the real server."""

import os
import socket
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import trio
from trio.socket import SocketType

from jaild.egress import pump
from jaild.egress.channel import JailChannel
from jaild.egress.secrets.conversation import BROKEN, Conversation
from jaild.egress.secrets.requests import Refused
from jaild.egress.secrets.scrubber import Spellings, spellings_of
from jaild.egress.secrets.turns import Turns
from jaild.egress.upstream import CONNECT_SECONDS, Unreachable
from jaild.locations import CA_BUNDLES
from jaild.policy.secrets import MAX_SECRETS, Grant, goes_to
from jaild.protocol.relay import Keyring

_MAX_REPORTED = 1024
_LINGER_SECONDS = 2


class Interceptor:
    def __init__(self, channel: JailChannel, turn: trio.Lock) -> None:
        self.channel, self._turn, self._turns = channel, turn, Turns(turn)
        self.keyring = Keyring((), "")
        self.retired: deque[Grant] = deque(maxlen=MAX_SECRETS)  # a server may still repeat a value that was rotated
        self.reported: set[tuple[str, str, int]] = set()

    def take(self, keyring: Keyring) -> None:
        self.retired.extend(old for old in self.keyring.grants if old not in keyring.grants)
        self.keyring = keyring

    def covers(self, name: str, port: int) -> bool:
        return goes_to(self.keyring.certified, name, port)

    async def carry(
        self, guest: SocketType, server: SocketType, name: str, port: int, answered: Callable[[], object]
    ) -> None:
        with trio.move_on_after(CONNECT_SECONDS) as waiting:
            first = await guest.recv(1, socket.MSG_PEEK)
        if waiting.cancelled_caught:
            raise Unreachable(f"{name}:{port} gets a secret, so a connection to it must begin with TLS. Use https://.")
        if first.isalpha():  # no TLS server answers this, so it is no way around the scrubber
            await self.channel.note(f"{name}:{port} was spoken to without TLS, so it got no secret. Use https://.")
            await pump.pump(guest, server, self._turn, answered)
        elif first:
            await self._turns.wait()
            outer = await self._verified(server, name, port)
            answered()
            inner = await self._accepted(guest, name, port)
            host = _Host(self, name, port)
            if await Conversation(inner, outer, host, self._turns).run():
                await _end_cleanly(inner, guest)
                pump.end_cleanly(server)

    async def _verified(self, server: SocketType, name: str, port: int) -> trio.SSLStream[trio.SocketStream]:
        context = await trio.to_thread.run_sync(_as_client, self.keyring.ca_bundle)
        stream = trio.SSLStream(trio.SocketStream(server), context, server_hostname=name, https_compatible=True)
        if reason := await _shake_hands(stream):
            raise Unreachable(
                f"{name}:{port} was sent nothing, because jaild could not verify it by TLS ({reason}). If its "
                "certificate is from a private CA, the operator can name that in network.ca_bundle."
            )
        return stream

    async def _accepted(self, guest: SocketType, name: str, port: int) -> trio.SSLStream[trio.SocketStream]:
        context = _as_server(self.keyring.identity)
        stream = trio.SSLStream(trio.SocketStream(guest), context, server_side=True, https_compatible=True)
        if reason := await _shake_hands(stream):
            raise Unreachable(
                f"TLS to {name}:{port} failed ({reason}). That host gets a secret, so jaild answers for it, in "
                "HTTP/1.1: have the program trust the file $SSL_CERT_FILE, and pin no certificate."
            )
        return stream


class _Host:
    """One host's secrets, looked up for each request, since a reload may come in the middle of a connection."""

    def __init__(self, jail: Interceptor, name: str, port: int) -> None:
        self._jail, self.name, self.port = jail, name, port

    def grants(self) -> list[Grant]:
        return [grant for grant in self._jail.keyring.grants if goes_to(grant.hosts, self.name, self.port)]

    def spellings(self) -> Spellings:
        known = [*self._jail.retired, *self._jail.keyring.grants]
        here = [grant for grant in known if any(rule.covers(self.name) for rule in grant.hosts)]
        return {text: shown for grant in here for text, shown in spellings_of(grant.value, grant.placeholder).items()}

    async def report(self, secret: str) -> None:
        if (use := (secret, self.name, self.port)) not in self._jail.reported:
            if not await self._jail.channel.recorded(*use):
                raise Refused("got no secret, because the jail had ended.")
            if len(self._jail.reported) < _MAX_REPORTED:
                self._jail.reported.add(use)

    async def note(self, text: str) -> None:
        await self._jail.channel.note(f"{self.name}:{self.port} {text}")


async def _shake_hands(stream: trio.SSLStream[trio.SocketStream]) -> str:
    """Returns why it failed."""
    with trio.move_on_after(CONNECT_SECONDS):
        try:
            await stream.do_handshake()
        except BROKEN as error:
            reason = getattr(error.__cause__, "verify_message", "") or getattr(error.__cause__, "reason", "")
            return str(reason or "the connection was cut").lower().replace("_", " ")
        return ""
    return f"no answer in {CONNECT_SECONDS} s"


async def _end_cleanly(stream: trio.SSLStream[trio.SocketStream], guest: SocketType) -> None:
    """Closing with a request's body unread would reset the connection, and could cost the guest its response."""
    pump.end_cleanly(guest)
    with trio.move_on_after(_LINGER_SECONDS), suppress(OSError, *BROKEN), guest.dup() as same:
        with suppress(*BROKEN):
            await stream.unwrap()  # sends close_notify, without which OpenSSL 3 calls the end an error
        await stream.aclose()
        same.shutdown(socket.SHUT_WR)
        while await same.recv(1 << 16):
            pass


@lru_cache(maxsize=16)
def _as_client(ca_bundle: str) -> ssl.SSLContext:
    context = _for_http(ssl.PROTOCOL_TLS_CLIENT)
    for path in filter(os.path.exists, CA_BUNDLES):
        context.load_verify_locations(path)
    if ca_bundle:
        context.load_verify_locations(cadata=ca_bundle)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as curl: ca_bundle may hold an intermediate alone
    return context


@lru_cache(maxsize=64)
def _as_server(identity: bytes) -> ssl.SSLContext:
    context = _for_http(ssl.PROTOCOL_TLS_SERVER)
    with open(os.memfd_create("identity"), "wb", buffering=0) as file:  # ssl takes a key only from a path
        file.write(identity)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


def _for_http(protocol: int) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(["http/1.1"])
    return context

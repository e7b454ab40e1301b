"""The other hosts' agents, over mutual TLS.

The CA's word is not enough, since it has signed for etcd too: a certificate must be the one in a host's Live record,
which only a holder of the cluster's secret can write.
"""

import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import msgspec
import trio

from jaild.cluster.base.credentials import Credentials, fingerprint
from jaild.cluster.base.tasks import alongside, log
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import Live
from jaild.cluster.wire.links import Idle, Link, TlsLink
from jaild.cluster.wire.messages import Declined, Knock, NotNow, Welcome
from jaild.cluster.wire.relay import Broken, relay
from jaild.cluster.wire.visit import Outcome, Visit
from jaild.errors import JaildError
from jaild.protocol import framing
from jaild.protocol.envelope import Refusal, Request

Arrive = Callable[[], Awaitable[Visit]]  # welcomes the caller, and takes their request
Host = Callable[[Knock, Arrive], Awaitable[Outcome]]

_KNOCK, _REQUEST = msgspec.msgpack.Decoder(Knock), msgspec.msgpack.Decoder(Request)
_DOOR: msgspec.msgpack.Decoder[Welcome | NotNow | Refusal] = msgspec.msgpack.Decoder(Welcome | NotNow | Refusal)
_DIAL_SECONDS = 5
_KNOCK_SECONDS = 20  # a host says NotNow before that
_REQUEST_SECONDS = 60
_MAX_STRANGERS = 256


def split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def listen(address: str) -> socket.socket:
    try:
        family, _, _, _, where = socket.getaddrinfo(*split(address), type=socket.SOCK_STREAM)[0]
        return socket.create_server(where, family=family, backlog=1024)
    except OSError as error:
        cure = "Set [cluster] address to one of this host's own, with a free port from 1024 up."
        raise JaildError("invalid_config", f"The cluster agent cannot listen on {address} ({error}). {cure}") from None


class Peers:
    def __init__(self, ledger: Ledger, credentials: Credentials) -> None:
        self._ledger, self._credentials = ledger, credentials
        self._idle = Idle()
        self._waits: dict[trio.CancelScope, str] = {}  # by the host that each waits for
        self._strangers: dict[trio.CancelScope, None] = {}  # oldest first
        self._members: set[str] = set()  # fingerprints
        self._edits = 0
        ledger.after_change.append(self._review)

    def close(self) -> None:
        self._idle.close()

    def _review(self) -> None:
        if self._edits != self._ledger.edits[Live]:
            self._edits, live = self._ledger.edits[Live], dict(self._ledger.all(Live))
            self._members = {each.fingerprint for each in live.values()}
            self._idle.close(wanted=set(live.values()))
            for scope, host in self._waits.items():
                if host not in live:
                    scope.cancel()

    # Calling.

    async def serve(self, host: str, knock: Knock, visit: Visit) -> Outcome:
        label, entry = self._ledger.label(host), self._ledger.get(Live, host)
        link, welcome = None, False
        try:
            with self._while_live(host):
                assert entry
                link = self._idle.take(entry.record) or await self._dial(entry.record, label)
                if refusal := await _knock(link, knock):
                    return refusal
                welcome = True
                return await relay(visit, link)
        except Broken:
            pass
        finally:
            if link and entry:
                self._idle.give_back(entry.record, link)
        if not welcome:
            raise Declined(f"The host {label} does not answer.")
        problem = f"The host {label} stopped answering during this call, which may or may not have taken effect"
        return Refusal("unavailable", f"{problem}. Check, and call again.")

    @contextmanager
    def _while_live(self, host: str) -> Iterator[None]:
        if not self._ledger.is_live(host):
            raise Broken
        with trio.CancelScope() as scope:
            self._waits[scope] = host
            try:
                yield
            finally:
                del self._waits[scope]

    async def _dial(self, live: Live, label: str) -> Link:
        (name, port), link, reason = split(live.address), None, f"no answer in {_DIAL_SECONDS} s"
        try:
            with trio.move_on_after(_DIAL_SECONDS):
                plain = await trio.open_tcp_stream(name, port)
                link = TlsLink(trio.SSLStream(plain, self._credentials.to_dial, server_hostname=name))
                await link.stream.do_handshake()
                if _fingerprint_of(link) == live.fingerprint:
                    proven: Link = link
                    link = None
                    return proven
                reason = "it has another host's certificate"
        except (OSError, trio.BrokenResourceError) as error:
            reason = str(error.__cause__ or error)
        finally:
            if link:
                link.close()
        raise Declined(f"The host {label} cannot be reached at {live.address}: {reason}.")

    # Being called.

    async def accept(self, listener: socket.socket, host: Host) -> None:
        async with (
            trio.SocketListener(trio.socket.from_stdlib_socket(listener)) as port,
            trio.open_nursery() as nursery,
        ):
            while True:
                try:
                    nursery.start_soon(self._attend, await port.accept(), host)
                except OSError as error:
                    log.error("cannot accept a connection: %s", error)
                    await trio.sleep(0.1)

    async def _attend(self, stream: trio.SocketStream, host: Host) -> None:
        with stream.socket:
            try:
                link = TlsLink(trio.SSLStream(stream, self._credentials.to_listen, server_side=True))
                proof = await self._handshake(link)
                while proof in self._members and (knock := await link.receive(_KNOCK)) and proof in self._members:
                    async with alongside(link.notice_hang_up):
                        answer = await _answer(link, knock, host)
                    await link.send(answer)
            except* (EOFError, OSError, framing.ProtocolError, trio.BrokenResourceError, trio.TooSlowError):
                pass
            except* Exception:
                log.exception("a connection from another host failed")

    async def _handshake(self, link: TlsLink) -> str | None:
        """Those that have proved nothing give way to newer ones, so they cannot lock a host out."""
        if len(self._strangers) >= _MAX_STRANGERS:
            self._strangers.pop(oldest := next(iter(self._strangers)))
            oldest.cancel()
        with trio.move_on_after(_DIAL_SECONDS) as scope:
            self._strangers[scope] = None
            try:
                await link.stream.do_handshake()
                return _fingerprint_of(link)
            finally:
                self._strangers.pop(scope, None)
        return None


async def _knock(link: Link, knock: Knock) -> Refusal | None:
    link.spent = True
    try:
        with trio.fail_after(_KNOCK_SECONDS):
            await link.send(knock)
            answer = await link.receive(_DOOR)
    except (EOFError, framing.ProtocolError, trio.TooSlowError):
        raise Broken from None
    link.spent = isinstance(answer, Welcome)  # until its request has been answered
    if isinstance(answer, NotNow):
        raise Declined(answer.reason, answer.advice)
    return answer if isinstance(answer, Refusal) else None


async def _answer(link: Link, knock: Knock, host: Host) -> Outcome | NotNow:
    welcome = False

    async def arrive() -> Visit:
        nonlocal welcome
        welcome = True
        with trio.fail_after(_REQUEST_SECONDS):
            await link.send(Welcome())
            return Visit(knock.peer, await link.receive(_REQUEST), link)

    try:
        return await host(knock, arrive)
    except JaildError as error:
        return (
            NotNow(error.message, error.advice)
            if isinstance(error, Declined) and not welcome
            else Refusal(error.code, error.message)
        )


def _fingerprint_of(link: TlsLink) -> str:
    return fingerprint(link.stream.getpeercert(binary_form=True) or b"")

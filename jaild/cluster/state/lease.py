"""Keeps this host's lease in etcd, and lets it serve for two thirds of each renewal, counted from when that was sent.

So a host has stopped before any other can see that its lease is gone. Only the rates of clocks matter, not the date.
"""

import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

import trio

from jaild.cluster.base.tasks import alongside, as_refusal, log
from jaild.cluster.state.codec import Codec
from jaild.cluster.state.etcd import Etcd
from jaild.cluster.state.ledger import RESUMES, Ledger
from jaild.cluster.state.records import FORMAT, Live, Member
from jaild.errors import JaildError

Chore = Callable[[], Awaitable[None]]

_SERVING_SHARE, _RENEWALS = 2 / 3, 6
_RETRY_SECONDS = 0.25
_EXPIRED = "This host's lease in etcd has expired."


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Lease:
    def __init__(
        self, etcd: Etcd, codec: Codec, ledger: Ledger, seconds: int, extend: Callable[[float | None], Awaitable[None]]
    ) -> None:
        """`extend` tells the supervisor, or with None only calls it. While that does not answer, nothing is renewed."""
        self._etcd, self._codec, self._ledger, self.seconds, self._extend = etcd, codec, ledger, seconds, extend
        self._until, self._since = 0.0, math.inf
        self._renewed, self._current = 0.0, False
        self._scopes: set[trio.CancelScope] = set()
        self._keeping, self._resigned = trio.CancelScope(), trio.Event()
        self.tried = trio.Event()  # it has been won, or has failed once

    def holds(self) -> bool:
        return _now() < self._until

    def is_steady(self) -> bool:
        """After an outage of etcd, the other hosts get one lease to come back before their users are taken over."""
        return self.holds() and _now() >= self._since + self.seconds

    @property
    def problem(self) -> str:
        return self._ledger.doubt or ("" if self.holds() else "This host could not renew its lease in etcd.")

    def require(self) -> None:
        if not self.holds():
            raise JaildError("unavailable", f"{self.problem} Nothing ran. {RESUMES}")

    @contextmanager
    def held(self) -> Iterator[None]:
        """The block is cut off when the lease runs out."""
        self.require()
        with trio.move_on_after(self._until - _now()) as scope:
            self._scopes.add(scope)
            try:
                yield
            finally:
                self._scopes.remove(scope)
        if scope.cancelled_caught:
            cut = "It cut this off, which may have done part of its work: check, and retry in a few seconds."
            raise JaildError("unavailable", f"{self.problem or _EXPIRED} {cut}")

    async def keep(self, live: Live, catch_up: Chore, follow: Chore) -> None:
        """The host serves only after `catch_up` with the ledger, and while `follow` runs."""
        with self._keeping:
            await self._keep(live, catch_up, follow)
        self._resigned.set()

    async def resign(self) -> None:
        """Stops renewing and watching. What is left of the lease still holds."""
        self._keeping.cancel()
        await self._resigned.wait()
        self._ledger.cast_doubt("This host is leaving its cluster.")

    async def _keep(self, live: Live, catch_up: Chore, follow: Chore) -> None:
        pause: float = _RETRY_SECONDS
        while True:
            renewed = self._renewed
            try:
                await self._term(live, catch_up, follow)
            except Exception as error:
                reason = as_refusal(error).message
                if self._current or reason != self._ledger.doubt:
                    log.warning("%s", reason)
                self._ledger.cast_doubt(reason)
            in_vain = self._renewed != renewed and not self._current  # it must not look alive for ever without serving
            pause, self._current = min(2 * pause, 2 * self.seconds) if in_vain else _RETRY_SECONDS, False
            self.tried.set()
            await trio.sleep(pause)

    async def _term(self, live: Live, catch_up: Chore, follow: Chore) -> None:
        ledger = self._ledger
        await self._extend(None)
        lease, barrier = await self._register(live)
        async with alongside(partial(self._renew, lease)):
            await ledger.load(barrier)
            async with alongside(ledger.follow):
                await catch_up()
                async with alongside(follow):
                    self._current = True
                    await self._serve_until(self._renewed + self.seconds * _SERVING_SHARE)
                    log.info(
                        "serving as %s, with %d users", ledger.label(ledger.host), ledger.users_by_host[ledger.host]
                    )
                    self.tried.set()
                    await ledger.changed.until(lambda: ledger.doubt or ledger.revision_of(Live, ledger.host) != barrier)
        if not ledger.doubt:
            await self._serve_until(0)
        raise JaildError("unavailable", ledger.doubt or _EXPIRED)

    async def _register(self, live: Live) -> tuple[int, int]:
        """Returns the lease, and the revision of the Live record."""
        etcd, codec, host = self._etcd, self._codec, self._ledger.host
        key, member_key = codec.key(Live, host), codec.key(Member, host)
        member = codec.open(pair, Member) if (pair := await etcd.get(member_key)) else None
        if not member or member.record.joining or member.record.removed:
            raise JaildError("unavailable", "etcd does not list this host. The operator can run `jaild cluster join`.")
        if member.record.address != live.address:
            cure = "If it has moved, run `jaild cluster join`; if this is a copy, `jaild cluster leave --force`"
            raise JaildError("unavailable", f"etcd lists this host at {member.record.address}. {cure}.")
        if member.record.format > FORMAT:
            raise JaildError("invalid_config", "This host's records in etcd are from a newer jaild. Upgrade jaild.")
        if not (old := await etcd.get(key)):
            await self._serve_until(0)  # its clock may have stood still meanwhile
        sent = _now()
        lease = await etcd.grant(self.seconds)
        expected = {key: old.mod_revision if old else 0, member_key: member.revision}
        done, revision = await etcd.transact(expected, {key: codec.seal(key, live)}, {}, lease)
        if not done:
            raise JaildError("unavailable", "This host's record in etcd changed while it registered.")
        self._renewed = sent
        return lease, revision

    async def _renew(self, lease: int) -> None:
        newest = 0  # the last change to the shared records, as of the renewal before
        while True:
            await trio.sleep(max(0, self._renewed + self.seconds / _RENEWALS - _now()))
            sent = _now()
            if not await self._etcd.renew(lease):
                await self._serve_until(0)
                raise JaildError("unavailable", _EXPIRED)
            if self._current and self._ledger.revision < newest:  # or a revoked token could go on working
                raise JaildError("unavailable", "This host's watch on etcd has stalled.")
            tick = await self._etcd.get(self._codec.tick)  # unlike a renewal, this needs a quorum
            newest, self._renewed = tick.mod_revision if tick else 0, sent
            await (self._serve_until(sent + self.seconds * _SERVING_SHARE) if self._current else self._extend(None))

    async def _serve_until(self, until: float) -> None:
        """It grows only once the supervisor has heard, and shrinks at once."""
        self._set(min(until, self._until))
        await self._extend(until)
        if not self.holds():
            self._since = _now()
        self._set(until)

    def _set(self, until: float) -> None:
        self._until = until
        for scope in self._scopes:
            scope.relative_deadline = max(0, until - _now())

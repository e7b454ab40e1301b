"""Takes a request to one host, this one or another, or to all of them."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import Member
from jaild.cluster.wire.messages import Knock
from jaild.cluster.wire.peers import Host, Peers
from jaild.cluster.wire.visit import Outcome, Visit, result_of
from jaild.errors import JaildError
from jaild.protocol.identity import Who

T = TypeVar("T")

_SECONDS = 10


class Hosts:
    def __init__(self, ledger: Ledger, peers: Peers, here: Host) -> None:
        self._ledger, self._peers, self._here = ledger, peers, here

    def members(self) -> list[str]:
        """By name, and with those that are down."""
        found = (host for host, member in self._ledger.all(Member) if not member.removed)
        return sorted({self._ledger.host, *found}, key=self._ledger.label)

    async def serve(self, host: str, visit: Visit, who: Who | None = None, *, restore: bool = True) -> Outcome:
        async def arrive() -> Visit:
            return visit

        knock = Knock(visit.peer, who, restore)
        return await (self._here(knock, arrive) if host == self._ledger.host else self._peers.serve(host, knock, visit))

    async def ask(self, host: str, visit: Visit, kind: type[T], seconds: float = _SECONDS) -> T:
        with trio.move_on_after(seconds):
            return result_of(await self.serve(host, visit), kind)
        raise JaildError("unavailable", f"The host {self._ledger.label(host)} did not answer in {seconds:g} s.")

    async def each(self, work: Callable[[str], Awaitable[T]]) -> tuple[dict[str, T], dict[str, JaildError]]:
        """On all hosts at once. Returns the results and the refusals, by host."""
        hosts, results = self.members(), dict[str, T | JaildError]()

        async def attempt(host: str) -> None:
            try:
                results[host] = await work(host)
            except JaildError as error:
                results[host] = error

        async with trio.open_nursery() as nursery:
            for host in hosts:
                nursery.start_soon(attempt, host)
        ordered = [(host, results[host]) for host in hosts]
        refused = {host: each for host, each in ordered if isinstance(each, JaildError)}
        return {host: each for host, each in ordered if not isinstance(each, JaildError)}, refused

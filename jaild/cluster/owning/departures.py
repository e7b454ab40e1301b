"""Ends this host's ownership of a user."""

from contextlib import suppress

from jaild.cluster.owning import news, placement
from jaild.cluster.owning.arrivals import take_back
from jaild.cluster.owning.leftovers import Leftovers
from jaild.cluster.owning.turns import Turns
from jaild.cluster.state.codec import Key
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import Dossier, News, Owner, Record
from jaild.cluster.store.checkpoints import Checkpoints
from jaild.cluster.wire.messages import Declined, Knock, TakeUser
from jaild.cluster.wire.peers import Peers
from jaild.cluster.wire.supervisor import Supervisor
from jaild.cluster.wire.visit import AGENT, Visit, result_of
from jaild.errors import JaildError
from jaild.protocol.cluster import StopUser
from jaild.protocol.identity import Who

_REPORT_SECONDS = 2  # for the calls that a move ends to send their results
_NO_TAKER = "No other host takes users now. Start one, or run `jaild cluster join` on one."
_CAUSE = "was stopped because its user is moving to another host. Files are kept: check them, and retry."


class Departures:
    def __init__(
        self,
        ledger: Ledger,
        supervisor: Supervisor,
        peers: Peers,
        checkpoints: Checkpoints,
        turns: Turns,
        leftovers: Leftovers,
        newsdesk: news.Newsdesk,
        grace: float,
    ) -> None:
        self._ledger, self._supervisor, self._peers, self._checkpoints = ledger, supervisor, peers, checkpoints
        self._turns, self._leftovers, self._newsdesk, self._grace = turns, leftovers, newsdesk, grace

    async def hand_over(self, who: Who) -> None:
        """This host keeps its copy until the new owner has loaded the last checkpoint and claimed the user."""
        async with self._turns.turn(who):
            await take_back(self._ledger, who)
            if (fence := self._ledger.fence_of(who)) is None:
                return
            if not placement.place(self._ledger, who, (self._ledger.host,)):
                raise JaildError("unavailable", _NO_TAKER)
            await self._checkpoints.save(who, fence, prune=False)  # if the store is away, nobody is disturbed
            with self._turns.closed(who):
                busy = await self._stop(who)
                await self._checkpoints.save(who, fence, prune=False)
                failures = await self._offer_around(who, busy)
                if any(not isinstance(each, Declined) for each in failures) and (fence := self._ledger.fence_of(who)):
                    await self._checkpoints.start_afresh(who, fence)  # the checkpoint may be damaged
                    await self._checkpoints.save(who, fence, prune=False)
                    failures = await self._offer_around(who, busy)
            if failures:
                raise JaildError(failures[0].code, failures[0].message)
            await self._leftovers.tidy(who)

    async def _stop(self, who: Who) -> dict[str, bool]:
        """Returns, for each workspace, whether this ended processes that were meant to last."""
        await self._turns.finish(who, self._grace)
        holdings, stop = await self._supervisor.holdings_of(who), StopUser(user=who.user, cause=_CAUSE)
        await self._supervisor.tell(stop, who.tenant)
        await self._turns.finish(who, _REPORT_SECONDS)
        await self._turns.cut_off(who)
        await self._supervisor.tell(stop, who.tenant)  # one of those may have started a session again
        return {each.saved.name: each.busy for each in holdings if each.saved.snapshot is None}

    async def _offer_around(self, who: Who, busy: dict[str, bool]) -> list[JaildError]:
        """Returns why each host did not take the user, or nothing if one did."""
        ledger, name = self._ledger, self._ledger.name_of(who)
        told = self._newsdesk.with_item(who, busy, news.move(), [each for each in busy if busy[each]])
        failures: dict[str, JaildError] = {}
        while (fence := ledger.fence_of(who)) is not None:
            if not (target := placement.place(ledger, who, (ledger.host, *failures))):
                return list(failures.values()) or [Declined(_NO_TAKER)]
            offer: dict[Key, Record | None] = {(Owner, name): Owner(who, ledger.host, target), (News, name): told}
            if await ledger.commit({(Owner, name): fence}, offer):
                try:
                    result_of(await self._peers.serve(target, Knock(AGENT, None), Visit.own(TakeUser(who))), object)
                    failures[target] = Declined(f"The host {ledger.label(target)} did not take the user.")
                except Declined as error:
                    failures[target] = error
                except JaildError as error:
                    failures[target] = JaildError(error.code, f"{ledger.label(target)}: {error.message}")
                await take_back(ledger, who)
        return []

    async def release_if_empty(self, who: Who) -> None:
        """A user_id that was only ever used with eval_code, or has been purged, keeps no record."""
        ledger, name = self._ledger, self._ledger.name_of(who)
        with suppress(JaildError):
            async with self._turns.turn(who):
                if (fence := ledger.fence_of(who)) is None or self._turns.is_busy(who) or ledger.get(News, name):
                    return
                with self._turns.closed(who):
                    dossier = await self._checkpoints.dossier_of(who)
                    if not (dossier.record.repositories or await self._supervisor.holdings_of(who)):
                        await ledger.commit({(Owner, name): fence}, {(Owner, name): None, (Dossier, name): None})

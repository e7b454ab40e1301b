"""Makes this host a user's owner: a new user's, one that another host offers, or a dead host's.

The images come first and the claim last. So if the store is away, or the old owner returns meanwhile, nothing changes.
"""

import secrets
import time

from msgspec.structs import replace

from jaild.cluster.base.tasks import log
from jaild.cluster.owning import news, placement
from jaild.cluster.owning.leftovers import Leftovers
from jaild.cluster.owning.turns import Turns
from jaild.cluster.state.codec import Entry, Key
from jaild.cluster.state.lease import Lease
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import Checkpoint, Dossier, Leftover, Live, Member, News, Owner, Record
from jaild.cluster.store.checkpoints import Checkpoints, stamps_of
from jaild.cluster.store.restic import Damaged
from jaild.cluster.wire.messages import Advice, Declined
from jaild.cluster.wire.supervisor import Supervisor
from jaild.errors import JaildError, quote
from jaild.protocol.identity import MAIN, Who


class Arrivals:
    def __init__(
        self,
        ledger: Ledger,
        lease: Lease,
        supervisor: Supervisor,
        checkpoints: Checkpoints,
        turns: Turns,
        leftovers: Leftovers,
        newsdesk: news.Newsdesk,
        users_per_tenant: int,
    ) -> None:
        self._ledger, self._lease, self._supervisor, self._checkpoints = ledger, lease, supervisor, checkpoints
        self._turns, self._leftovers, self._newsdesk = turns, leftovers, newsdesk
        self._users_per_tenant = users_per_tenant

    async def bring(self, who: Who, *, restore: bool = True) -> None:
        """Whether it has worked shows in the ledger. Without `restore`, a dead host's user comes with no files."""
        ledger = self._ledger
        async with self._turns.turn(who):
            await self._leftovers.tidy(who)
            owner = ledger.owner_of(who)
            taking: dict[Key, int] = {(Member, ledger.host): ledger.revision_of(Member, ledger.host)}  # a drain ends it
            if owner and owner.record.host == ledger.host:
                await take_back(ledger, who)
            elif ledger.host not in placement.takers(ledger):
                raise Declined(f"The host {ledger.label(ledger.host)} is draining.")
            elif not owner:
                await self._claim(who, taking)
            elif ledger.is_live(owner.record.host):
                if owner.record.offered_to == ledger.host:
                    await self._take(owner, taking, restore=True, dead=False)
            elif self._lease.is_steady():
                await self._take(owner, taking, restore, dead=True)
            else:
                raise Declined(f"This user's host, {ledger.label(owner.record.host)}, is away.", Advice.WAIT)

    async def _claim(self, who: Who, taking: dict[Key, int]) -> None:
        ledger, key = self._ledger, (Owner, self._ledger.name_of(who))
        hosts = sum(not member.removed for _, member in ledger.all(Member))
        if ledger.users_by_tenant[who.tenant] >= (most := self._users_per_tenant * hosts):
            raise JaildError(
                "not_allowed",
                f"This tenant has reached its limit of {most} users in the cluster. Use an existing user_id, or ask "
                "the operator to purge some or raise workspaces_per_tenant.",
            )
        await ledger.commit(taking | {key: 0}, {key: Owner(who, ledger.host)})

    async def _take(self, owner: Entry[Owner], taking: dict[Key, int], restore: bool, dead: bool) -> None:
        ledger, who, old = self._ledger, owner.record.who, owner.record.host
        name, dossier = ledger.name_of(who), await self._checkpoints.dossier_of(who)
        if restore and dossier.record.only_copy and not ((member := ledger.get(Member, old)) and member.record.removed):
            raise JaildError(
                "unavailable",
                f"This user's host, {ledger.label(old)}, is down, and has the only copy of the files: it had just "
                f"joined. Retry later. The operator can start it, or give it up with `jaild cluster leave`.",
            )
        if await self._supervisor.holdings_of(who):  # no record names it, so it may be the newest that there is
            await ledger.commit({}, {(Leftover, secrets.token_hex(6)): Leftover(who, ledger.host, True, time.time())})
            await self._leftovers.tidy(who)
        # If anything fails from here on, this record has the images deleted again.
        ours = Leftover, secrets.token_hex(6)
        await ledger.commit({}, {ours: Leftover(who, ledger.host, keep=False, since=time.time())})
        if not (scaffold := ledger.revision_of(*ours)):
            return
        kept = await self._restore(who, dossier.record, old, dead) if restore else []
        whole = owner.record.offered_to is not None and kept == dossier.record.checkpoints and restore
        holdings = await self._supervisor.holdings_of(who)
        repository = None if dead else dossier.record.repository
        new = replace(dossier.record, checkpoints=kept, stamps=stamps_of(holdings), repository=repository)
        changes: dict[Key, Record | None] = {
            (Owner, name): Owner(who, ledger.host),
            (Dossier, name): replace(new, only_copy=False),
            ours: None,
            (Leftover, secrets.token_hex(6)): Leftover(who, old, keep=not whole, since=time.time()),
        }
        if not whole:
            names = {MAIN, *(each.saved.name for each in holdings if each.saved.snapshot is None)}
            changes[News, name] = self._newsdesk.with_item(who, names, news.rollback(next(iter(kept), None)), names)
        expected: dict[Key, int] = {(Owner, name): owner.revision, (Dossier, name): dossier.revision, ours: scaffold}
        if await ledger.commit(taking | expected | ({(Live, old): 0} if dead else {}), changes):
            how = "whole" if whole else "from a checkpoint" if kept else "with no files"
            log.info("%s came from %s, %s", quote(who.user), ledger.label(old), how)

    async def _restore(self, who: Who, dossier: Dossier, old: str, dead: bool) -> list[Checkpoint]:
        """Returns the one that it loaded, and those before it. A live owner does better to make a new one."""
        for position, checkpoint in enumerate(dossier.checkpoints):
            try:
                await self._checkpoints.load(who, checkpoint)
            except Damaged as error:
                log.error("a checkpoint of %s is damaged, and was not used: %s", quote(who.user), error)
                if not dead:
                    raise
            except JaildError as error:
                where = (
                    f"This user's host, {self._ledger.label(old)}, is down, and the files could not be brought back."
                )
                raise (
                    Declined(f"{where} {error.message} Nothing is lost: retry later.", Advice.UNABLE) if dead else error
                ) from None
            else:
                return dossier.checkpoints[position:]
        if dossier.checkpoints:
            raise JaildError(
                "unavailable",
                f"This user's host, {self._ledger.label(old)}, is down, and every checkpoint of the files is damaged, "
                "so none was used. Ask the operator to start that host, or to mend the checkpoint store.",
            )
        return []


async def take_back(ledger: Ledger, who: Who) -> None:
    """Withdraws this host's offer, unless that has been taken. The new revision dooms a claim that is on its way."""
    if (owner := ledger.owner_of(who)) and owner.record.host == ledger.host and owner.record.offered_to:
        key = Owner, ledger.name_of(who)
        await ledger.commit({key: owner.revision}, {key: Owner(who, ledger.host)})

"""Removes all that the cluster has of one of this host's users."""

from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from jaild.cluster.owning.access import SharedAccess
from jaild.cluster.owning.turns import Turns
from jaild.cluster.owning.upkeep import Upkeep
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import Dossier, Leftover, News, Sandboxes
from jaild.cluster.store.checkpoints import Checkpoints
from jaild.cluster.wire.supervisor import Supervisor
from jaild.cluster.wire.visit import Outcome, Visit, reply
from jaild.errors import JaildError
from jaild.protocol.envelope import Refusal
from jaild.protocol.identity import Who


@dataclass(frozen=True)
class Purges:
    ledger: Ledger
    supervisor: Supervisor
    checkpoints: Checkpoints
    access: SharedAccess
    turns: Turns
    upkeep: Upkeep

    async def purge(self, who: Who, visit: Visit) -> Outcome:
        """The checkpoints are disowned first, so that a fail-over meanwhile cannot bring the files back."""
        visit.require_root()
        async with self.turns.turn(who):
            if (fence := self.ledger.fence_of(who)) is None:
                raise JaildError("unavailable", "This user has just moved, and was not purged. Try again.")
            try:
                was_known = await self._disown(who, fence)
                outcome = await self.access.change(partial(self.supervisor.serve, visit.instead()))
                try:
                    await self.checkpoints.save(who, fence)
                except JaildError as error:
                    await visit.remark(f"The user is purged, but not all of their checkpoints are deleted yet. {error}")
            finally:
                self.upkeep.save_soon(who)
        return reply() if was_known and isinstance(outcome, Refusal) and outcome.code == "not_found" else outcome

    async def _disown(self, who: Who, fence: int) -> bool:
        """The checkpoints, and the copies on other hosts. Returns whether there were any."""
        ledger, name = self.ledger, self.ledger.name_of(who)
        dossier = await self.checkpoints.dossier_of(who)
        copies = [key for key, each in ledger.all(Leftover) if each.who == who]
        emptied = Dossier(repositories=dossier.record.repositories)
        await self.checkpoints.publish(who, fence, dossier, emptied, {(News, name): None, (Sandboxes, name): None})
        for key in copies:
            while (entry := ledger.get(Leftover, key)) and entry.record.keep:
                await ledger.commit(
                    {(Leftover, key): entry.revision}, {(Leftover, key): replace(entry.record, keep=False)}
                )
        return bool(copies or dossier.record.repositories)

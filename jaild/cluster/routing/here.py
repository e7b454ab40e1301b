"""What this host does when it is the one that a request was led to."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from jaild.cluster.base.tasks import Errands
from jaild.cluster.owning.access import SharedAccess
from jaild.cluster.owning.arrivals import Arrivals
from jaild.cluster.owning.desk import Desk
from jaild.cluster.owning.draining import Draining
from jaild.cluster.owning.upkeep import Upkeep
from jaild.cluster.state.lease import Lease
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import ASIDE_TENANTS, Leftover
from jaild.cluster.wire import messages as op
from jaild.cluster.wire.messages import Health, Knock
from jaild.cluster.wire.peers import Arrive
from jaild.cluster.wire.supervisor import Supervisor
from jaild.cluster.wire.visit import Outcome, reply
from jaild.protocol.operations import PurgeUser


@dataclass(frozen=True)
class Here:
    ledger: Ledger
    lease: Lease
    supervisor: Supervisor
    access: SharedAccess
    errands: Errands
    arrivals: Arrivals
    desk: Desk
    draining: Draining
    upkeep: Upkeep
    withdraw: Callable[[bool], Awaitable[None]]  # given whether it is the last host

    async def serve(self, knock: Knock, arrive: Arrive) -> Outcome:
        """Only this host's router and the other hosts' agents can knock."""
        if knock.who:
            return await self.desk.serve(knock.who, knock.restore, arrive)
        visit = await arrive()
        match visit.name:
            case op.TakeUser.__name__:
                who = visit.read(op.TakeUser).who
                await self.ledger.catch_up()  # with the offer
                await self.errands.run(("take", who), partial(self.arrivals.bring, who))
            case op.CatchUp.__name__:
                revision = visit.read(op.CatchUp).revision
                await self.ledger.changed.until(lambda: self.ledger.revision >= revision)
                await self.access.apply()
            case op.DescribeHost.__name__:
                return reply(Health(self.upkeep.unsaved(), self.lease.problem or self.upkeep.problem()))
            case op.Drain.__name__:
                return reply(await self.draining.drain(visit))
            case op.Leave.__name__:
                moved = await self.draining.prepare_to_leave(visit)
                await self.errands.run("leave", partial(self.withdraw, moved is None))
                if moved is None:
                    return reply("It was the last, so it keeps every user and token. The store is as it was.")
                return reply(
                    f"Its users ({moved}) are on the other hosts, and it has no tokens. Take it off the load balancer."
                )
            case PurgeUser.__name__:  # in one of this host's own tenants
                outcome = await self.supervisor.serve(visit)
                if aside := self.ledger.get(Leftover, (visit.request.tenant or "").removeprefix(ASIDE_TENANTS)):
                    await self.upkeep.tidy_up(aside.record.who)
                return outcome
            case _:
                return await self.supervisor.serve(visit)
        return reply()

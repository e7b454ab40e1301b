"""Which host a user without a live owner goes to."""

import hashlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import Live, Member
from jaild.protocol.identity import Who

_SLACK = 1.05


class Load(NamedTuple):
    users: int
    capacity: int


def choose(user: str, loads: Mapping[str, Load]) -> str | None:
    """Of the hosts that are not over their share, the first in an order of the user's own.

    So hosts that place the same user agree, and a burst of new users does not all go to the emptiest host.
    """
    if not loads:
        return None
    share = (sum(each.users for each in loads.values()) + 1) / sum(each.capacity for each in loads.values())
    with_room = (host for host, each in loads.items() if each.users < each.capacity * share * _SLACK)
    return min(with_room, key=lambda host: hashlib.sha256(f"{host}/{user}".encode()).digest())


def takers(ledger: Ledger) -> dict[str, Load]:
    """The hosts that take users."""
    return {
        host: Load(ledger.users_by_host[host], live.capacity)
        for host, live in ledger.all(Live)
        if (member := ledger.get(Member, host)) and not member.record.draining
    }


def place(ledger: Ledger, who: Who, shunned: Collection[str] = ()) -> str | None:
    return choose(ledger.name_of(who), {host: load for host, load in takers(ledger).items() if host not in shunned})

"""The loopback addresses that stand in for allowed names in one jail."""

from dataclasses import dataclass, field

import trio

from jaild.protocol.relay import STAND_INS

MAX_LISTENERS = 256
_BLOCK = 1 << 16


@dataclass
class StandIn:
    name: str
    address: str
    ports: list[int]
    listening: dict[int, trio.CancelScope] = field(default_factory=dict)


class StandIns:
    """Wildcards make the names endless, so the ones looked up longest ago give way.

    Programs cache addresses, and an old one must fail rather than lead to another host. So addresses are handed
    out in turn, and each relay that serves the jail takes them from a block of its own.
    """

    def __init__(self, generation: int) -> None:
        self._first = generation * _BLOCK % STAND_INS.num_addresses
        self._serial = 0
        self._by_name: dict[str, StandIn] = {}

    def for_name(self, name: str, ports: list[int]) -> StandIn:
        stand_in = self._by_name.pop(name, None) or StandIn(name, self._next_address(), ports[:MAX_LISTENERS])
        while sum(len(other.ports) for other in self._by_name.values()) + len(stand_in.ports) > MAX_LISTENERS:
            for listener in self._by_name.pop(next(iter(self._by_name))).listening.values():
                listener.cancel()
        self._by_name[name] = stand_in
        return stand_in

    def at(self, address: str) -> StandIn | None:
        return next((each for each in self._by_name.values() if each.address == address), None)

    def _next_address(self) -> str:
        while True:
            self._serial = self._serial % (_BLOCK - 2) + 1
            if not self.at(address := str(STAND_INS[self._first + self._serial])):
                return address

"""All that the supervisor can ask of the scope agent. Each order comes with a socket for its `Outcome`."""

from msgspec import Struct


class StartScope(Struct, tag=True, kw_only=True):
    """Also comes with a pidfd of `pid`."""

    unit: str
    slice: str
    pid: int
    memory: int
    cpu_percent: int
    tasks: int
    stops_with: list[str]  # units; the scope stops after them and whenever they do, also when they were killed


class StartUserSlice(Struct, tag=True):
    unit: str
    memory: int | None
    stops_with: list[str]


class LimitSlice(Struct, tag=True):
    """Until the next boot."""

    unit: str
    memory: int
    tasks: int
    exists: bool


class StopUnits(Struct, tag=True):
    pattern: str


class Outcome(Struct):
    error: str | None  # a clause that says why systemd did not do it


Order = StartScope | StartUserSlice | LimitSlice | StopUnits

"""All that the supervisor can ask of the scope agent. Each order comes with a socket for its `Outcome`."""

from msgspec import Struct


class Slice(Struct):
    """One user's."""

    unit: str
    directory: str
    memory: int | None
    stops_with: list[str]  # units; it and its scopes stop after them and whenever they do, also when they were killed


class StartScope(Struct, tag=True, kw_only=True):
    """Starts the slice too, if it is not running. Also comes with a pidfd of `pid`."""

    unit: str
    slice: Slice
    pid: int
    memory: int
    cpu_percent: int
    tasks: int


class LimitSlice(Struct, tag=True):
    """Until the next boot."""

    unit: str
    memory: int
    tasks: int
    exists: bool


class StopUnits(Struct, tag=True):
    pattern: str  # a name, or a glob with a star in it


class Outcome(Struct):
    error: str | None  # a clause that says why systemd did not do it


Order = StartScope | LimitSlice | StopUnits

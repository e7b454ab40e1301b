"""What a chaos run records. Every time is the machine's true wall clock, in seconds.

Each write appends one line to its workspace's log, under a lock: when it ran, the line that it found last, and on
which host. So the lines of every copy of a workspace form one tree, in which a rollback is a fork.
"""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

START = 0.0  # the parent of a log's first line


class Line(NamedTuple):
    time: float  # also its identity
    parent: float
    host: str
    write: str  # the id of the request that wrote it; a job's lines have "-"

    @classmethod
    def all_in(cls, text):
        fields = (line.split() for line in text.splitlines())
        return [cls(float(time), float(parent), host, write) for time, parent, host, write in fields]


@dataclass
class Request:
    id: str
    start: float
    end: float
    wrote: Line | None = None  # an acknowledged write
    read: Line | None = None  # the last line of a download
    text: str = ""  # the notes, the refusal, or what broke
    answered: bool = True  # by jaild; otherwise its answer may have been lost on the way
    nothing_ran: bool = False  # by the refusal's word

    @property
    def succeeded(self):
        return bool(self.wrote or self.read)

    @property
    def checkpoint(self):
        """The time to which it says that the workspace went back, or None if it reports no fail-over."""
        if "host failed" not in self.text:
            return None
        if stamp := re.search(r"checkpoint of (\S+Z)", self.text):
            return datetime.fromisoformat(stamp[1]).timestamp()
        return START if "before their first checkpoint" in self.text else None


@dataclass
class Workspace:
    requests: list[Request] = field(default_factory=list)
    final: list[Line] = field(default_factory=list)
    aside: list[list[Line]] = field(default_factory=list)


@dataclass
class Round:
    """It lasts from its first fault until every workspace has been written again, with all faults mended."""

    name: str
    start: float
    end: float = float("inf")
    failed: list[str] = field(default_factory=list)  # the hosts that were given cause to lose their leases
    resumed: dict[str, float] = field(default_factory=dict)  # when each paused host went on
    drains: int = 0  # that were asked for
    skew: float = 0  # how far one host's clock was ahead
    without_etcd: tuple[float, float] | None = None
    complaints: list[str] = field(default_factory=list)  # what it waited for in vain


@dataclass
class History:
    lease: float
    rounds: list[Round] = field(default_factory=list)
    workspaces: dict[str, Workspace] = field(default_factory=dict)

"""jaild-cluster.service, which every install has and `jaild cluster join` turns on."""

import os
import time

import trio

from jaild import locations
from jaild.admin.install import host, layout
from jaild.cluster.operator import Operator

_START_SECONDS = 180
_LEASE_SECONDS = 60


def serves(socket: str) -> bool:
    """Whether the unit is for the supervisor at `socket`."""
    installed = host.runs_systemd() and (layout.UNIT_DIRECTORY / layout.CLUSTER).exists()
    return installed and os.path.realpath(socket) == os.path.realpath(locations.SOCKET)


def start() -> None:
    host.systemctl("reset-failed", layout.CLUSTER, check=False)
    host.systemctl("enable", "--now", layout.CLUSTER)


def stop() -> None:
    host.systemctl("disable", "--now", layout.CLUSTER)


def last_words() -> str:
    return host.last_words(layout.CLUSTER, time.time() - 120)


async def attaches(operator: Operator) -> bool:
    """Waits until the unit's agent has reached the supervisor, or has exited."""
    pid = host.show(layout.CLUSTER, "MainPID")
    with trio.move_on_after(_START_SECONDS):
        while not (await operator.standing()).attached and os.path.exists(f"/proc/{pid}"):
            await trio.sleep(0.1)
    return (await operator.standing()).attached


async def why_not_serving(operator: Operator) -> str | None:
    """Waits until the host has its lease, and takes requests."""
    problem = ""
    with trio.move_on_after(_LEASE_SECONDS):
        while True:
            status = await operator.status()
            own = next(each for each in status.hosts if each.name == status.host)
            if own.state != "down":
                return None
            problem = own.problem
            await trio.sleep(0.1)
    return problem

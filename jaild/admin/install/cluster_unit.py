"""jaild-cluster.service, which every install has and `jaild cluster join` turns on."""

import os
import time

from jaild import locations
from jaild.admin.install import host, layout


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

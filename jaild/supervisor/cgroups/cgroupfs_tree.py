"""Finds the cgroup that jaild was started in, and keeps one directory of its own below it."""

import errno
import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from jaild.errors import JaildError
from jaild.linux import files
from jaild.linux.files import write
from jaild.supervisor.cgroups.members import kill_members

# The freezer is swept first, since a process that it holds cannot die.
_V1_CONTROLLERS = ("freezer", "memory", "pids", "cpu", "cpuacct")
_V2_CONTROLLERS = ("memory", "pids", "cpu")
ENABLE = " ".join(f"+{controller}" for controller in _V2_CONTROLLERS)
_OURS = re.compile(r"jaild-[0-9a-f]{12}")
_LEAF = "jaild-supervisor"


def own_cgroups(cgroup: str, mountinfo: str) -> dict[str, str]:
    """The directory of each v1 controller, and of v2 under "", from the text of those two files in /proc/self."""
    memberships = {
        controller: path
        for _, controllers, path in (line.split(":", 2) for line in cgroup.splitlines())
        for controller in controllers.split(",")
    }
    found: dict[str, str] = {}
    for line in mountinfo.splitlines():
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        root, point = (re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path) for path in mount[3:5])
        names = {"cgroup": filesystem[-1].split(","), "cgroup2": [""]}.get(filesystem[0], [])
        for name in memberships.keys() & names:
            below = os.path.relpath(memberships[name], root)
            if ".." not in below.split("/") + memberships[name].split("/"):
                found.setdefault(name, os.path.normpath(f"{point}/{below}"))
    return found


class OwnedTree:
    """A live supervisor holds an flock on its directories, so any that nobody holds were left by a crash."""

    def __init__(self, instance: str) -> None:
        self._name = f"jaild-{instance}"
        self._claimed: list[str] = []
        self._locks = ExitStack()

    def create(self) -> tuple[int, dict[str, str]]:
        """Returns the cgroup version, and our directory for each controller."""
        own = own_cgroups(Path("/proc/self/cgroup").read_text(), Path("/proc/self/mountinfo").read_text())
        if all(controller in own for controller in _V1_CONTROLLERS):
            return 1, {controller: self._claim(own[controller]) for controller in _V1_CONTROLLERS}
        available = Path(own[""], "cgroup.controllers").read_text().split() if "" in own else []
        if missing := [controller for controller in _V2_CONTROLLERS if controller not in available]:
            raise OSError(f"this cgroup lacks the controllers {', '.join(missing)}")
        _enable_controllers(own[""])
        directory = self._claim(own[""])
        _hand_down(directory)
        return 2, dict.fromkeys(_V2_CONTROLLERS, directory)

    def remove(self) -> None:
        for directory in self._claimed:
            with suppress(OSError):  # the next start sweeps it
                _remove_tree(directory, patience=5)
        self._locks.close()

    def _claim(self, parent: str) -> str:
        directory = f"{parent}/{self._name}"
        if directory not in self._claimed:  # cpu and cpuacct often share a hierarchy
            with _locked(parent):
                for name in filter(_OURS.fullmatch, os.listdir(parent)):
                    with suppress(OSError), _locked(f"{parent}/{name}", fcntl.LOCK_NB):
                        _remove_tree(f"{parent}/{name}", patience=20 if name == self._name else 0)
                os.mkdir(directory, 0o700)
                self._locks.enter_context(_locked(directory))
                self._claimed.append(directory)
        return directory


def _enable_controllers(own: str) -> None:
    """v2 lets a cgroup hand controllers down only while it holds no process, so step into a leaf first."""
    if set(_V2_CONTROLLERS) <= set(Path(own, "cgroup.subtree_control").read_text().split()):
        return
    if Path(own, "cgroup.procs").read_text().split() != [str(os.getpid())]:
        raise JaildError(
            "sandbox_error",
            f"Other processes share the cgroup {own}, and jaild moves only its own. Start it in a cgroup to itself: "
            "as a container's only process, or with `systemd-run --scope -p Delegate=yes jaild serve`.",
        )
    os.makedirs(f"{own}/{_LEAF}", exist_ok=True)
    write(f"{own}/{_LEAF}/cgroup.procs", 0)
    _hand_down(own)


def _hand_down(directory: str) -> None:
    io = "io" in Path(directory, "cgroup.controllers").read_text().split()
    write(f"{directory}/cgroup.subtree_control", ENABLE + " +io" * io)


@contextmanager
def _locked(directory: str, flags: int = 0) -> Iterator[None]:
    with files.directory(directory) as fd:
        fcntl.flock(fd, fcntl.LOCK_EX | flags)
        yield


def _remove_tree(directory: str, patience: float) -> None:
    """Each init there was sent SIGKILL when its launcher died, but a guest can hold up its death."""
    deadline = time.monotonic() + patience
    paths = [path for path, _, _ in os.walk(directory, topdown=False)]
    for path in paths:
        kill_members(path)
        with suppress(FileNotFoundError):
            write(f"{path}/freezer.state", "THAWED")
    for path in paths:
        while os.path.exists(path):
            try:
                os.rmdir(path)
            except OSError as error:
                kill_members(path)
                if error.errno != errno.EBUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

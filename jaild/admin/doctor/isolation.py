"""Judges what a probe saw from inside a jail."""

import errno
import os
import pwd
from collections.abc import Iterator

from msgspec import Struct

from jaild import locations
from jaild.admin.doctor.findings import Finding, judge

NAMESPACES = ["user", "mnt", "net", "pid", "ipc", "uts", "cgroup"]
HOST_PATHS = ["/etc/shadow", "/root", "/home", "/sys/fs/cgroup", locations.CONFIG, locations.SOCKET, locations.STATE]

_BROKEN = (
    "jaild should have refused to run like this. Stop it, and run `jaild install` from an unchanged checkout; if the "
    "fault stays, the kernel only imitates this layer (gVisor, WSL 1), so use a real Linux host or VM."
)


class Surroundings(Struct):
    status: dict[str, str]
    uid_map: list[int]
    namespaces: dict[str, str]
    writable: list[str]
    visible: list[str]
    interfaces: list[str]
    idle_unshare: str
    nested_unshare: str


def assess(seen: Surroundings) -> Iterator[Finding]:
    shared = [name for name in NAMESPACES if seen.namespaces[name] == os.readlink(f"/proc/self/ns/{name}")]
    yield judge(
        "namespaces",
        not shared,
        f"its own {', '.join(NAMESPACES)}",
        f"it shares the host's {', '.join(shared)}",
        _BROKEN,
    )

    uid = seen.uid_map[1]
    account = _account(uid)
    yield judge(
        "uid",
        account is None and seen.uid_map[2:] == [1],
        f"host uid {uid}, which no account has",
        f"it can act as host uid {uid}, which is {account or 'one of several'}",
        f"Set uid_range under [host] in {locations.CONFIG} to a range that no account uses.",
    )

    held = [key for key, value in seen.status.items() if key.startswith("Cap") and int(value, 16)]
    yield judge(
        "privileges",
        not held and seen.status["NoNewPrivs"] == "1" and seen.nested_unshare != "allowed",
        "no capabilities, no_new_privs, no nested user namespace",
        f"capability sets {held}, NoNewPrivs {seen.status['NoNewPrivs']}, nested user namespace {seen.nested_unshare}",
        _BROKEN,
    )

    yield judge(
        "seccomp",
        seen.status.get("Seccomp") == "2" and seen.idle_unshare == errno.errorcode[errno.EPERM],
        "a system call outside the allow-list was refused",
        f"unshare, which is outside the allow-list, came back as: {seen.idle_unshare}",
        _BROKEN,
    )

    yield judge(
        "filesystem",
        not seen.writable and not seen.visible,
        "read-only root, without the host's homes, secrets, socket or state",
        f"writable: {seen.writable}; visible: {seen.visible}",
        "Remove those paths from `paths` in your own language files, under /etc/jaild/languages.",
    )

    yield judge("network", seen.interfaces == ["lo"], "only loopback", f"its interfaces are {seen.interfaces}", _BROKEN)


def _account(uid: int) -> str | None:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return None

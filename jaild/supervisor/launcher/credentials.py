"""Turns root into a jail's own uid, in a user namespace of its own."""

import os

import prctl

from jaild.linux import syscalls as linux
from jaild.linux.privileges import set_ids
from jaild.supervisor.launcher.spec import INSIDE_ID


def take_jail_ids(uid: int) -> None:
    """Switch to the jail's uid, keeping CAP_SYS_ADMIN for `enter_user_namespace`."""
    prctl.set_keepcaps(True)
    set_ids(uid, uid)
    prctl.set_keepcaps(False)
    linux.set_capabilities(1 << prctl.CAP_SYS_ADMIN)


def enter_user_namespace(uid: int, proc: int) -> None:
    """Trade every capability on the host for those of a user namespace that owns nothing.

    The kernel charges per-user quotas to the namespace's creator, so that must be the jail's uid. Holding
    CAP_SYS_ADMIN meanwhile satisfies hosts that forbid unprivileged user namespaces. The other namespaces exist
    already and belong to the host, so no capability in this one has any power over them.
    """
    linux.unshare(linux.CLONE_NEWUSER)
    prctl.set_dumpable(True)  # or /proc/self stays root's; no other process shares our PID namespace yet
    _write(proc, "self/setgroups", "deny")
    _write(proc, "self/gid_map", f"{INSIDE_ID} {uid} 1")
    _write(proc, "self/uid_map", f"{INSIDE_ID} {uid} 1")
    prctl.set_dumpable(False)
    _write(proc, "sys/user/max_user_namespaces", "0")  # this namespace's own limit, not the host's
    linux.drop_bounding_set()


def _write(directory: int, path: str, text: str) -> None:
    fd = os.open(path, os.O_WRONLY, dir_fd=directory)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)

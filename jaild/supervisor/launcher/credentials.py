"""Turns root into a jail's own uid, in a user namespace of its own."""

import prctl

from jaild.linux import syscalls as linux
from jaild.linux.files import write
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
    write("self/setgroups", "deny", proc)
    write("self/gid_map", f"{INSIDE_ID} {uid} 1", proc)
    write("self/uid_map", f"{INSIDE_ID} {uid} 1", proc)
    prctl.set_dumpable(False)
    write("sys/user/max_user_namespaces", "0", proc)  # this namespace's own limit, not the host's
    linux.drop_bounding_set()

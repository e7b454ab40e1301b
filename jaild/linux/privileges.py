"""Gives up root."""

import os
from collections.abc import Sequence

import prctl

from jaild.linux import syscalls as linux


def become(uid: int, gid: int, groups: Sequence[int] = ()) -> None:
    """Turn a root process that needs no jail into an ordinary one, for good."""
    linux.drop_bounding_set()
    set_ids(uid, gid, groups)
    drop_capabilities()


def set_ids(uid: int, gid: int, groups: Sequence[int] = ()) -> None:
    if 0 in (uid, gid, *groups):
        raise PermissionError("refusing to keep root's uid or gid")
    os.setgroups(groups)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)


def drop_capabilities() -> None:
    linux.set_capabilities(0)
    prctl.set_no_new_privs(1)
    prctl.set_dumpable(False)
    if linux.holds_capabilities():
        raise PermissionError("a capability survived")

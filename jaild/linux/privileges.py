"""Gives up root."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import prctl

from jaild.linux import syscalls as linux


def become(uid: int, gid: int, groups: Sequence[int] = ()) -> None:
    """Turn a root process that needs no jail into an ordinary one, for good."""
    linux.drop_bounding_set()
    set_ids(uid, gid, groups)
    drop_capabilities()


@contextmanager
def becoming(uid: int, gid: int) -> Iterator[None]:
    """Like `become`, but the block can still read any file, so as to import code that lies in a private folder."""
    linux.drop_bounding_set()
    prctl.set_keepcaps(True)
    set_ids(uid, gid)
    linux.set_capabilities(prctl.cap_permitted.dac_read_search << prctl.CAP_DAC_READ_SEARCH)
    try:
        yield
    finally:
        prctl.set_keepcaps(False)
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

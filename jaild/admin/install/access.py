"""Lets named accounts connect, by an ACL on the socket: unlike a new group, it needs no new login.

jaild.socket runs this module each time that it creates the socket.
"""

import contextlib
import os
import pwd
import struct
from collections.abc import Iterable

from jaild import locations
from jaild.admin.install import layout

# From linux/posix_acl.h and linux/posix_acl_xattr.h.
_VERSION = 2
_USER_OBJ, _USER, _GROUP_OBJ, _MASK, _OTHER = 0x01, 0x02, 0x04, 0x10, 0x20
_READ_WRITE = 6
_NO_ID = 0xFFFF_FFFF


def listed() -> list[str]:
    try:
        lines = layout.ACCOUNTS.read_text().splitlines()
    except FileNotFoundError:
        return []
    return [name for line in lines if (name := line.strip()) and not name.startswith("#")]


def listing(names: Iterable[str]) -> str:
    heading = "# The accounts that may use jaild. `jaild install --for ACCOUNT` adds one, and --revoke removes it.\n"
    return heading + "".join(f"{name}\n" for name in sorted(set(names)))


def admit(path: str, names: Iterable[str]) -> None:
    """Give the owner, the group and exactly these accounts the use of `path`."""
    uids = set()
    for name in names:
        with contextlib.suppress(KeyError):  # a deleted account must not lock the others out
            uids.add(pwd.getpwnam(name).pw_uid)
    entries = [(_USER_OBJ, _READ_WRITE, _NO_ID), *((_USER, _READ_WRITE, uid) for uid in sorted(uids))]
    entries += [(_GROUP_OBJ, _READ_WRITE, _NO_ID), *[(_MASK, _READ_WRITE, _NO_ID)] * bool(uids), (_OTHER, 0, _NO_ID)]
    acl = struct.pack("<I", _VERSION) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    os.setxattr(path, "system.posix_acl_access", acl, follow_symlinks=False)


if __name__ == "__main__":
    admit(locations.SOCKET, listed())

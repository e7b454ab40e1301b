"""Under sudo, a project is handled with its owner's rights and settings."""

import os
import pwd
from contextlib import suppress

from jaild.linux.privileges import become


def become_owner(folder: str) -> None:
    """Root stays root for its own folder, and for one that its owner cannot reach. `Tree` then gives files away."""
    info = os.stat(folder)
    if os.geteuid() != 0 or info.st_uid == 0:
        return
    gid, groups = info.st_gid, []
    with suppress(KeyError):
        account = pwd.getpwuid(info.st_uid)
        gid = gid or account.pw_gid
        groups = [group for group in os.getgrouplist(account.pw_name, account.pw_gid) if group]
        os.environ["HOME"] = account.pw_dir  # for the owner's global ignore file
    if gid and _can_reach(folder, info.st_uid):
        become(info.st_uid, gid, groups)
        os.environ.pop("TMPDIR", None)


def _can_reach(folder: str, uid: int) -> bool:
    os.seteuid(uid)
    try:
        return os.access(folder, os.R_OK | os.X_OK, effective_ids=True)
    finally:
        os.seteuid(0)

"""Makes jaild's Unix accounts, and becomes the front end's."""

import fcntl
import grp
import os
import pwd
import subprocess

from jaild.accounts import FRONT_END, GROUP
from jaild.errors import JaildError
from jaild.linux.files import directory
from jaild.linux.privileges import become


def ensure_accounts() -> None:
    """Create the group and the front end's account if they are missing. Needs root."""
    if _exist():
        return
    with directory("/etc") as lock:  # two commands may start at once on a fresh host
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _exist():
            _run("groupadd", "--system", "--force", GROUP)
        if not _exist():
            no_login = ["--no-create-home", "--home-dir", "/nonexistent", "--shell", "/usr/sbin/nologin"]
            _run("useradd", "--system", "--user-group", "--groups", GROUP, *no_login, FRONT_END)


def become_front_end() -> None:
    ensure_accounts()
    account = pwd.getpwnam(FRONT_END)
    become(account.pw_uid, account.pw_gid, os.getgrouplist(FRONT_END, account.pw_gid))
    os.environ.update(HOME=account.pw_dir, USER=FRONT_END, LOGNAME=FRONT_END)


def _exist() -> bool:
    try:
        grp.getgrnam(GROUP)
        pwd.getpwnam(FRONT_END)
    except KeyError:
        return False
    return True


def _run(*argv: str) -> None:
    done = subprocess.run(argv, env={"PATH": "/usr/sbin:/sbin"}, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()
        raise JaildError("sandbox_error", f"`{' '.join(argv)}` failed: {reason}. Run it by hand, then try again.")

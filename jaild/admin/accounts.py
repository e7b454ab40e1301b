"""Makes jaild's Unix accounts, and becomes a front end's."""

import fcntl
import grp
import os
import pwd
import subprocess
from collections.abc import Callable

from jaild.accounts import CLUSTER, FRONT_END, GROUP, HTTP, OAUTH
from jaild.errors import JaildError
from jaild.linux.files import directory
from jaild.linux.privileges import become


def ensure_accounts() -> None:
    """Create the groups and the unprivileged processes' accounts if they are missing. Needs root."""
    if not _missing():
        return
    with directory("/etc") as lock:  # two commands may start at once on a fresh host
        fcntl.flock(lock, fcntl.LOCK_EX)
        for command in _missing():
            _run(*command)


def become_front_end(name: str = FRONT_END, *, oauth: bool = False) -> None:
    ensure_accounts()
    account = pwd.getpwnam(name)
    group = grp.getgrnam(OAUTH).gr_gid if oauth else account.pw_gid
    become(account.pw_uid, group, os.getgrouplist(name, account.pw_gid))
    os.environ.update(HOME=account.pw_dir, USER=name, LOGNAME=name)


def may_vouch() -> bool:
    """Whether the supervisor takes this process's word for who has signed in with OAuth, or will once root is gone."""
    return os.geteuid() == 0 or (_exists(grp.getgrnam, OAUTH) and grp.getgrnam(OAUTH).gr_gid == os.getegid())


def _missing() -> list[list[str]]:
    """The commands that would make them."""
    useradd = ["useradd", "--system", "--user-group", "--groups", GROUP]
    useradd += ["--no-create-home", "--home-dir", "/nonexistent", "--shell", "/usr/sbin/nologin"]
    groups = [["groupadd", "--system", name] for name in (GROUP, OAUTH) if not _exists(grp.getgrnam, name)]
    return groups + [[*useradd, name] for name in (FRONT_END, HTTP, CLUSTER) if not _exists(pwd.getpwnam, name)]


def _exists(look_up: Callable[[str], object], name: str) -> bool:
    try:
        look_up(name)
    except KeyError:
        return False
    return True


def _run(*argv: str) -> None:
    done = subprocess.run(argv, env={"PATH": "/usr/sbin:/sbin"}, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()
        raise JaildError("sandbox_error", f"`{' '.join(argv)}` failed: {reason}. Run it by hand, then try again.")

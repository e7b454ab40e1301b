"""Who a user is, what makes a `user_id`, and where its workspace appears."""

import re
from typing import NamedTuple

from jaild.errors import JaildError, quote

DEFAULT_USER = "default"
MAIN = "main"  # the workspace that every user has
BEFORE_RESTORE = "before-restore"  # the snapshot that a rollback leaves
OAUTH_TENANTS = "oauth:"  # begins the name of each provider's tenant; no account's name has a colon
OWN_TENANTS = "jaild:"  # begins the names of those that belong to one host, even in a cluster
SCRATCH = "/tmp/scratch"
SANDBOX_FOLDER = "/workspace"  # lasts like a sandbox's home, since frameworks work there


class Who(NamedTuple):
    tenant: str
    user: str


class Place(NamedTuple):
    """One of a user's workspaces."""

    who: Who
    name: str


class Account(NamedTuple):
    """As a jail sees it."""

    name: str
    home: str


def place_of(who: Who, name: str | None) -> Place:
    return Place(who, MAIN if name is None else name)


ORDINARY_ACCOUNT = "sandbox"  # its name in every jail but a sandbox's
SCRATCH_ACCOUNT = Account(ORDINARY_ACCOUNT, SCRATCH)
SANDBOX_ACCOUNT = Account("user", "/home/user")
NOBODY = Who("", "")  # the service as a whole, or a caller who proved no identity


def check_name(name: str, what: str = "user_id") -> str:
    if len(name) > 128 or not name.isprintable() or not 1 <= len(name.encode()) <= 128:
        problem = "must be 1 to 128 bytes of printable text"
    elif "/" in name or name in (".", ".."):
        problem = "must not contain '/', or be '.' or '..'"
    else:
        return name
    raise JaildError("invalid_argument", f"{what} {problem}; {quote(name, 60)} will not do. Choose another.")


def check_label(name: str, what: str) -> str:
    """The name of a snapshot or a workspace."""
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,64}", name):
        rule = "1 to 64 letters (A-Z, a-z), digits, '.', '_' or '-'"
        raise JaildError(
            "invalid_argument", f"A {what}'s name is {rule}; {quote(name, 70)} will not do. Choose another."
        )
    return name


def home_of(user: str) -> str:
    return "/workspaces/" + re.sub(r"[^A-Za-z0-9._@+-]", "_", user)

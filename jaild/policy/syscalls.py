"""The seccomp allow-lists in policies/seccomp."""

from msgspec import Struct

from jaild import locations
from jaild.policy import tomlfile


class AllowList(Struct):
    allow: frozenset[str]
    ioctl: dict[str, int] = {}
    personality: dict[str, int] = {}
    errors: dict[str, tuple[str, ...]] = {}  # an errno's name, and the calls that fail with it unless allowed
    extends: str = ""


def allow_list(name: str) -> AllowList:
    """With all that it extends."""
    path = f"{locations.POLICIES}/seccomp/{name}.toml"
    own = tomlfile.convert(path, tomlfile.read(path), AllowList)
    base = allow_list(own.extends) if own.extends else own
    return AllowList(base.allow | own.allow, base.ioctl | own.ioctl, base.personality | own.personality, base.errors)

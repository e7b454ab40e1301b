"""Host uids: the lower half of `uid_range` is for workspaces, the upper half for single scratch calls.

Both are drawn at random, so that supervisors with different state directories all but never meet.
"""

import grp
import pwd
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from jaild.errors import JaildError
from jaild.protocol.relay import RELAY_UID


def halves(first: int, last: int) -> tuple[range, range]:
    _require_unused(first, last)
    middle = (first + last + 1) // 2
    return range(first, middle), range(middle, last + 1)


def draw(uids: range, used: Callable[[int], bool]) -> int:
    start = secrets.randbelow(len(uids))
    for step in range(min(len(uids), 1 << 16)):
        if not used(uid := uids[(start + step) % len(uids)]):
            return uid
    raise JaildError("busy", "The host has no uid left for a jail. Ask the operator to widen uid_range under [host].")


class ScratchUids:
    def __init__(self, uids: range, owns_workspace: Callable[[int], bool]) -> None:
        self._uids, self._owns_workspace = uids, owns_workspace  # the range may have moved since a workspace was made
        self._borrowed: set[int] = set()

    def borrow(self) -> int:
        uid = draw(self._uids, lambda uid: uid in self._borrowed or self._owns_workspace(uid))
        self._borrowed.add(uid)
        return uid

    def give_back(self, uid: int) -> None:
        self._borrowed.discard(uid)


def _require_unused(first: int, last: int) -> None:
    claims = [(f"the account {account.pw_name}", account.pw_uid, 1) for account in pwd.getpwall()]
    claims += [(f"the group {group.gr_name}", group.gr_gid, 1) for group in grp.getgrall()]
    claims.append(("the uid of jaild's relay", RELAY_UID, 1))
    for path in ("/etc/subuid", "/etc/subgid"):
        with suppress(FileNotFoundError):
            ranges = re.findall(r"^([^:\n]+):([0-9]+):([0-9]+)", Path(path).read_text(errors="replace"), re.MULTILINE)
            claims += [(f"{name} in {path}", int(start), int(count)) for name, start, count in ranges]
    for owner, start, count in claims:
        if start <= last and first < start + count:
            raise JaildError(
                "invalid_config",
                f"uid_range [{first}, {last}] overlaps {owner}. Set a range that nobody uses under [host].",
            )

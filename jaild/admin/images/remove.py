"""Takes a name or an image out of the store."""

import re
from dataclasses import dataclass

from jaild.admin.images.store import Shelf
from jaild.errors import JaildError, quote
from jaild.policy.config import Config


@dataclass(frozen=True)
class Removed:
    digest: str
    kept_by: list[str]  # its other names; with none, its files are gone


def remove(config: Config, which: str) -> Removed:
    """`which` is a name, or a digest or its first 12 digits or more, which takes all its names along."""
    shelf = Shelf(config)
    with shelf.locked():
        known = shelf.named()
        digest = known.get(which) or _find(shelf, which)
        own = [name for name in known if known[name] == digest]
        going = [which] if which in known else own
        for policy in config.policies():
            if policy.system.image in going:
                raise JaildError(
                    "conflict",
                    f"The image {policy.system.image} is in use: a policy names it in system.image. "
                    "Change that, run `jaild policy reload`, and try again.",
                )
        if (kept_by := [name for name in own if name not in going]) or digest not in shelf.digests():
            shelf.unname(going)
        elif not shelf.delete(digest, going):
            raise JaildError(
                "conflict",
                f"The image {which} is in use by a running supervisor. Take it out of the policies, run "
                "`jaild policy reload`, and try again once the sessions that use it have ended (see `jaild ps`).",
            )
        return Removed(digest, kept_by)


def _find(shelf: Shelf, text: str) -> str:
    start = re.fullmatch("(?:sha256:)?([0-9a-f]{12,64})", text)
    found = [digest for digest in shelf.digests() if start and digest.startswith(f"sha256:{start[1]}")]
    if len(found) != 1:
        raise JaildError("not_found", f"No one image is called {quote(text, 80)}. `jaild image list` shows them.")
    return found[0]

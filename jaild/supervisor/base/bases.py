"""A stored container image, while the supervisor uses it."""

import fcntl
import os
import weakref

import msgspec

from jaild.errors import JaildError, quote
from jaild.policy.images import MAX_TOP_LEVEL, Store
from jaild.protocol.identity import SANDBOX_FOLDER


class Base:
    """It cannot be removed while this object lives. Making one blocks. No link in it is followed."""

    has_project = False  # files in the place of a sandbox's second folder

    def __init__(self, store: Store, name: str, digest: str) -> None:
        self.name, self.digest, self.root = name, digest, f"{store.folder(digest)}/root"
        try:
            weakref.finalize(self, os.close, folder := os.open(store.folder(digest), os.O_RDONLY | os.O_DIRECTORY))
            fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
            self.manifest = store.manifest(digest)
            with os.scandir(self.root) as listing:
                entries = [entry for entry in listing if entry.name.isprintable()]
            if len(entries) > MAX_TOP_LEVEL:
                raise OSError(f"it has more than {MAX_TOP_LEVEL} names in its root")
            self.links = {each.name: os.readlink(each) for each in entries if each.is_symlink()}
            self.folders = {each.name for each in entries if each.is_dir(follow_symlinks=False)}
            self.files = {each.name for each in entries if each.is_file(follow_symlinks=False)}
            if (top := SANDBOX_FOLDER[1:]) in self.folders:
                with os.scandir(f"{self.root}/{top}") as listing:
                    self.has_project = any(listing)
        except (OSError, ValueError, msgspec.MsgspecError) as error:
            problem = f"The image {quote(name, 70)} cannot be used ({error})"
            raise JaildError("invalid_config", f"{problem}. The operator must remove it, and pull it again.") from None

    @classmethod
    def named(cls, store: Store, name: str) -> "Base":
        return cls(store, name, store.require(name))

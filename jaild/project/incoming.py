"""What changed in the workspace's copy, as far as the host will have it. Both diff and pull begin here."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Annotated

from msgspec import Meta

from jaild.errors import JaildError, quote
from jaild.guest.runners.project.git import matching
from jaild.guest.runners.project.tree import LINK, Tree, Version, alike_to_git, file_version
from jaild.project import guard
from jaild.project.base import Base
from jaild.project.folder import folders_above
from jaild.project.memory import Texts
from jaild.project.sides import Change, Meter, Report, Sides


class Incoming:
    def __init__(self, sides: Sides) -> None:
        self._sides, self._remote = sides, sides.remote
        self.report = Report()
        self.base = self._load()
        self.base.include(sides.project.globs)
        self._globs = self.base.globs
        self.base.unwanted = unwanted = sorted(sides.folder.ignored(self.base.unwanted))
        with sides.project.metered("Comparing", None):
            quota = self._remote.session.disk_quota
            scanned = self._remote.ask("scan", dict[str, Version], globs=self._globs, unwanted=unwanted, largest=quota)
        self.theirs: dict[str, Version] = sides.bases.stored_files | scanned

    @cached_property
    def listed(self) -> set[str]:
        return self._sides.folder.files(self._globs)

    def _load(self) -> Base:
        copy, cure = quote(self._remote.path), "Run `jaild project push`, which overwrites nothing there."
        if not self._remote.open().present:
            raise JaildError("not_found", f"The workspace has no {copy}. Run `jaild project push` first.")
        if (base := self._sides.bases.load()) is None:
            raise JaildError("conflict", f"{copy} has no sound record of a push from this account. {cure}")
        return base

    def changes(self) -> dict[str, Change]:
        files, theirs, root = self.base.files, self.theirs, self._sides.project.root
        found = {}
        for path in sorted(path for path in theirs.keys() | files if theirs.get(path) != files.get(path)):
            if reason := guard.objection(root, path, theirs.get(path)):
                self.report.skip(path, reason)
            elif theirs.get(path) and any(theirs.get(folder[:-1]) for folder in folders_above(path)):
                self.report.skip(path, "its folder is a file or a link")
            else:
                found[path] = files.get(path), theirs.get(path)
        ignored = self._ignored({path for path in found if path not in self.listed})
        return {path: change for path, change in found.items() if not (path in ignored or self._yields(path, *change))}

    def _yields(self, path: str, old: Version, new: Version) -> bool:
        """Git gives a file that it rewrites the jail's umask. That is no edit to set against the person's."""
        ours = self._sides.tree.version(path)
        return ours not in (old, new) and (alike_to_git(new, old) or alike_to_git(new, ours))

    def _ignored(self, paths: set[str]) -> set[str]:
        """By the host's rules, of which the workspace knows only those in its own files."""
        folders = {folder for path in paths for folder in folders_above(path) if folder}
        ignored = self._sides.folder.ignored(paths | folders)
        outermost = (next(each for each in folders_above(folder) if each in ignored) for folder in ignored & folders)
        self.base.unwanted = sorted({*self.base.unwanted, *outermost})
        if ignored := ignored - folders - matching(ignored - folders, self._globs):
            more = f" and {len(ignored) - 1} more" if len(ignored) > 1 else ""
            self.report.notes.append(
                f"left out {quote(min(ignored))}{more}, which git ignores on the host; see --include."
            )
        return ignored

    def fetch(self, stage: Tree, wanted: dict[str, str]) -> set[str]:
        """Returns the paths that did not come as those versions."""
        paths = [path for path, version in wanted.items() if not version.startswith(LINK)]
        sizes = self._remote.each("sizes", Annotated[int, Meta(ge=0)], paths)
        self._require_room(stage, total := sum(sizes.values()))
        pieces, spoilt, texts = self._remote.fetch(sizes), set(), Texts()
        with self._sides.project.metered("Fetching", total) as meter:
            for path, version in wanted.items():
                digest = hashlib.sha256()
                stage.create(path, version, _counted(iter(pieces.__next__, b""), digest, meter))
                if path not in sizes:
                    continue
                if file_version(version[:3], digest) != version:
                    self.report.problems.append(f"{quote(path)} changed as it was read. Try again once it is still.")
                    spoilt.add(path)
                elif texts.has_room(sizes[path]):
                    texts.offer(version, b"".join(stage.read(path)))
        self._sides.memory.keep(texts)
        return spoilt

    def _require_room(self, stage: Tree, total: int) -> None:
        if total > 2 * self._remote.session.disk_quota:
            cure = "It holds sparse files or many hard links: delete them there, or have git ignore them."
            raise JaildError("too_large", f"The copy's changes come to over twice the workspace's quota. {cure}")
        if total > (room := os.fstatvfs(stage.fd)).f_bavail * room.f_frsize:
            problem = (
                f"The host's disk is too full for the changes, which take {total >> 10} KiB, so nothing was changed."
            )
            raise JaildError("host_disk_full", f"{problem} Free some room, and run this again.")


def _counted(pieces: Iterable[bytes], digest: "hashlib._Hash", meter: Meter) -> Iterator[bytes]:
    for piece in pieces:
        digest.update(piece)
        meter.advance(len(piece))
        yield piece

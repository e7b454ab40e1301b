"""Works out what changed on the host, and has the workspace take it."""

import stat
from contextlib import suppress

from jaild.errors import JaildError, quote
from jaild.guest.runners.project.git import matching
from jaild.guest.runners.project.tree import LINK, Version, alike_to_git, conflict_name, is_ours
from jaild.project import guard
from jaild.project.folder import IGNORE_FILE
from jaild.project.outgoing import Outgoing
from jaild.project.sides import Change, Report, Sides, outdated_copies

_UNREAD = "400 " + "0" * 32  # the version of a file, until it has been sent


def push(sides: Sides) -> Report:
    return _Push(sides).run()


class _Push:
    def __init__(self, sides: Sides) -> None:
        self._sides, self._tree, self._remote = sides, sides.tree, sides.remote
        self._report, self._quota = Report(), sides.remote.session.disk_quota
        self._state = self._remote.open()
        self._base = (self._state.present and sides.bases.load()) or sides.bases.blank()

    def run(self) -> Report:
        base = self._base
        base.include(self._sides.project.globs)
        base.history &= self._sides.project.history
        with self._sides.project.metered("Comparing", None):
            changes = self._plan(ours := self._survey())
        changes |= outdated_copies(base.beside_guest, base, ours)
        failed = Outgoing(self._sides, self._state, self._report).send(changes, base.history)
        for path, (old, new) in changes.items():
            if is_ours(path):
                continue
            if path not in failed:
                base.agree(path, new)
                self._report.changed[path] = old, new
            elif reason := failed[path]:
                self._report.problems.append(f"could not write {quote(path)} in the workspace: {quote(reason)}.")
            else:
                self._conflict(path, new)
        self._sides.bases.save(base)
        return self._report

    def _survey(self) -> dict[str, Version]:
        """The host's versions. One that cannot travel counts as unchanged."""
        agreed, project = self._base.files, self._sides.project
        listed = self._sides.folder.files(project.globs)
        ours: dict[str, Version] = {}
        for path in sorted(listed):
            ours[path] = version = self._version(path)
            if version == agreed.get(path):
                continue
            if path.rpartition("/")[2] == IGNORE_FILE and version and not version.startswith(LINK):
                self._require_legible(path)
            if reason := guard.objection(project.root, path, version):
                self._report.skip(path, reason)
                ours[path] = agreed.get(path)
        for path in matching(agreed.keys() - listed, self._base.globs):  # an earlier --include let it in
            ours[path] = self._tree.version(path) and agreed[path]
        return ours

    def _require_legible(self, path: str) -> None:
        """Git goes on without the rules of a file that it cannot open or decode."""
        if any(b"\0" in piece for piece in self._tree.read(path)):
            problem = f"{quote(path)} has UTF-16 in it, which git cannot read, so what it lists would be sent."
            raise JaildError("invalid_argument", f"{problem} Nothing was copied. Save it as UTF-8, and push again.")

    def _version(self, path: str) -> Version:
        """A file is not read ahead if there is nothing to compare it with, or if it is sure to be refused."""
        with suppress(OSError):
            info = self._tree.stat(path)
            if info and stat.S_ISREG(info.st_mode) and (not self._state.present or info.st_size > self._quota):
                return _UNREAD
        return self._tree.version(path)

    def _plan(self, ours: dict[str, Version]) -> dict[str, Change]:
        agreed = self._base.files
        changes = {path: (agreed.get(path), ours.get(path)) for path in sorted(ours.keys() | agreed)}
        changes = {path: (old, new) for path, (old, new) in changes.items() if old != new}
        asked = list(changes) if self._state.present else []
        for path, theirs in self._remote.each("versions", Version, asked, largest=self._quota).items():
            old, new = changes[path]
            if theirs == old:
                continue
            if theirs == new or (path not in ours and self._tree.version(path)):  # alike, or ignored by now
                self._base.agree(path, changes.pop(path)[1])
            elif alike_to_git(theirs, old) or alike_to_git(theirs, new):
                changes[path] = theirs, new
            elif self._base.beside_guest.get(path) == new:
                self._conflict(path, changes.pop(path)[1])
        return changes

    def _conflict(self, path: str, ours: Version) -> None:
        kept = "The host has deleted it, and the workspace's is kept."
        if ours:
            self._base.beside_guest[path] = ours
            kept = f"Both are kept: in the workspace, the host's version is {quote(conflict_name(path, ours))}."
        cure = "To end it, make the two alike, or run `jaild project pull` on the host and merge them there."
        self._report.problems.append(f"conflict: {quote(path)} changed on both sides. {kept} {cure}")

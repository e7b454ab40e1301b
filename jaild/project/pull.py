"""Applies the workspace's changes to the host's folder."""

import os
import stat

from jaild.errors import JaildError, quote
from jaild.guest.runners.project.tree import LINK, STAGE, Tree, Version, conflict_name
from jaild.project.folder import IGNORE_FILE
from jaild.project.guard import Planted
from jaild.project.incoming import Incoming
from jaild.project.sides import Change, Report, Sides, outdated_copies

_BOTH = "conflict: {} changed on both sides."
_EXPOSES = "held back: the workspace's {} would let the next push send a file that is ignored now."


def pull(sides: Sides) -> Report:
    return _Pull(sides, Incoming(sides)).run()


class _Pull:
    def __init__(self, sides: Sides, incoming: Incoming) -> None:
        self._sides, self._tree, self._incoming = sides, sides.tree, incoming
        self._base, self._report = incoming.base, incoming.report
        self._held: dict[str, str] = {}  # the changes that are not applied, each with why

    def run(self) -> Report:
        base, changes = self._base, self._plan()
        self._tree.discard(STAGE)  # of a pull that was killed
        wanted = {path: new for path, (_, new) in changes.items() if new and not self._is_beside(path, new)}
        if wanted or changes.keys() - self._held:
            try:
                with self._tree.empty_folder(STAGE) as stage:
                    self._apply(stage, changes, wanted)
            finally:
                self._tree.discard(STAGE)
        if outdated := outdated_copies(base.beside_host, base, self._incoming.theirs):
            self._tree.settle(self._tree, outdated)
        self._sides.bases.written.add(self._report.changed)
        if any(os.path.basename(path) == IGNORE_FILE for path in self._report.changed):
            self._forget_what_is_ignored_now()
        for path, why in sorted(self._held.items()):
            if path in changes:
                self._name(path, why, changes[path][1])
        try:
            self._sides.bases.save(base)
        except JaildError as error:  # the next pull finds the files alike, and records them then
            self._report.notes.append(f"the workspace has no record of this pull yet. {error.message}")
        return self._report

    def _plan(self) -> dict[str, Change]:
        if not (changes := self._incoming.changes()):
            return {}
        planted = Planted(self._sides.folder, self._tree)
        going = {path.casefold() for path, (_, new) in changes.items() if new is None}
        for path, (old, new) in list(changes.items()):
            # Where case is ignored, the file here may be one that is about to go. `settle` looks again after that.
            ours = None if old is None and path.casefold() in going else self._tree.version(path)
            if ours == new:
                self._base.agree(path, changes.pop(path)[1])
            elif path in planted:  # with no copy beside it, as some hooks run all that is in their folder
                cure = "Read it with `jaild project diff`; then make the change on the host, or undo it in the copy."
                self._report.problems.append(f"held back: git on the host would run or obey {quote(path)}. {cure}")
                del changes[path]
            elif ours != old or (ours and path not in self._incoming.listed):
                self._held[path] = _BOTH
        return changes

    def _is_beside(self, path: str, version: str) -> bool:
        return path in self._held and self._tree.version(conflict_name(path, version)) is not None

    def _apply(self, stage: Tree, changes: dict[str, Change], wanted: dict[str, str]) -> None:
        with stage.empty_folder("files") as files:
            stage.create(IGNORE_FILE, "644", [b"*\n"])  # so that `git status` never shows what a killed pull left
            for path in self._incoming.fetch(files, wanted):
                del changes[path], wanted[path]
            files.flush(list(wanted))
            self._hold_exposing_rules(files, changes)
            applied = {path: change for path, change in changes.items() if path not in self._held}
            failed = self._tree.settle(files, applied)
            for path in self._held.keys() & wanted:
                self._tree.put_beside(files, path, wanted[path])
        for path, change in applied.items():
            if path not in failed:
                self._base.agree(path, change[1])
                self._report.changed[path] = change
            elif failed[path]:
                self._report.problems.append(
                    f"could not write {quote(path)}: {failed[path]}. Put that right, and pull again."
                )
            else:
                self._held[path] = _BOTH

    def _hold_exposing_rules(self, stage: Tree, changes: dict[str, Change]) -> None:
        """Else a guest could get `.env` by taking it out of .gitignore. Each is judged after those before it."""
        folder, rules = self._sides.folder, dict[str, bytes]()
        paths = [path for path in changes.keys() - self._held if os.path.basename(path).lower() == IGNORE_FILE]
        for path in sorted(paths, key=lambda path: (changes[path][1] is not None, path)):
            new, info = changes[path][1], self._tree.stat(path)
            if info and stat.S_ISDIR(info.st_mode):
                self._held[path] = _BOTH
                continue
            text = b"".join(stage.read(path)) if new and not new.startswith(LINK) else b""
            proposed = rules | {path[: -len(IGNORE_FILE)] + IGNORE_FILE: text}
            if folder.hidden - folder.ignored(folder.hidden, proposed):
                self._held[path] = _EXPOSES
            elif path.endswith(IGNORE_FILE):  # in capitals, it may or may not be one
                rules = proposed

    def _forget_what_is_ignored_now(self) -> None:
        """The agent ignores its build's output to keep it, so the next push must not delete it."""
        self._sides.folder.list_again()
        for path in self._base.files.keys() - self._sides.folder.files(self._base.globs):
            if self._tree.version(path):
                self._base.agree(path, None)
                self._sides.bases.written.forget(path)

    def _name(self, path: str, why: str, new: Version) -> None:
        if new is None:
            self._base.agree(path, None)
            kept = "The workspace has deleted it. The host keeps it, and the next push sends it again."
        elif self._is_beside(path, new):
            self._base.beside_host[path] = new
            beside = quote(conflict_name(path, new))
            kept = f"Both are kept: on the host, the workspace's version is {beside}. Merge, then delete that."
        else:
            kept = "The workspace's version stays there: a file on the host is in its way. Move that, and pull again."
        self._report.problems.append(f"{why.format(quote(path))} {kept}")

"""Sends the workspace what changed on the host."""

import os
import stat
import tempfile
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from jaild.errors import JaildError, quote
from jaild.guest.runners.project.frames import PIECE, WHOLE, WITHDRAWN, file_header, frame, message
from jaild.guest.runners.project.git import GitError, matching
from jaild.guest.runners.project.tree import LINK, SPECIAL, Version, conflict_name, is_ours, mode_of
from jaild.project import guard, history
from jaild.project.base import Base
from jaild.project.folder import folders_above
from jaild.project.memory import LARGEST_TEXT, TEXT_PER_PUSH
from jaild.project.remote import State
from jaild.project.sides import Meter, Report, Sides, outdated_copies

_BLOCK = 4096
_RECORD_BYTES = 250  # for each file, in the base and the workspace's cache
_UNREAD = "000 " + "0" * 32  # the version of a new file, until it has been sent


class _Received(msgspec.Struct):
    failed: dict[str, str]
    notes: list[str]


def push(sides: Sides) -> Report:
    return _Push(sides).run()


class _Push:
    def __init__(self, sides: Sides) -> None:
        self._sides, self._tree, self._remote = sides, sides.tree, sides.remote
        self._report = Report(sides.remote.path)
        self._state: State = self._remote.open()
        self.base: Base = (self._state.present and sides.bases.load()) or sides.bases.blank()
        self._texts: list[tuple[str, bytes]] = []
        self._seen: dict[str, os.stat_result | None] = {}
        self._room_for_texts = TEXT_PER_PUSH

    def run(self) -> Report:
        base = self.base
        base.globs = list(dict.fromkeys([*base.globs, *self._sides.project.globs]))
        ours = self._survey()
        changes = self._plan(ours)
        changes |= outdated_copies(base.beside_guest, base, ours)
        with tempfile.TemporaryDirectory(prefix="jaild-") as scratch:
            histories, objects = self._histories(scratch)
            if changes or histories or not self._state.present:
                self._transfer(changes, histories, objects)
        self._sides.bases.save(base)
        self._sides.memory.keep(self._texts)
        return self._report

    def _survey(self) -> dict[str, Version]:
        """The host's versions. One that cannot travel counts as unchanged."""
        base, project = self.base, self._sides.project
        listed = self._sides.folder.files(project.globs)
        ours: dict[str, Version] = {}
        for path in sorted(listed):
            version = self._tree.version(path) if self._state.present else self._glance(path)
            unchanged = version == base.files.get(path)
            if not unchanged and (
                reason := guard.objection(project.root, path, None if version == _UNREAD else version)
            ):
                self._report.skip(path, reason)
                version = base.files.get(path)
            ours[path] = version
        # What an earlier --include let in is neither sent nor deleted.
        for path in matching(base.files.keys() - listed, base.globs):
            ours[path] = self._tree.version(path) and base.files[path]
        return ours

    def _glance(self, path: str) -> Version:
        """Nothing need be compared for a first push, so a file is read only as it is sent."""
        with suppress(OSError):
            info = self._seen[path] = self._tree.stat(path)
            if info and stat.S_ISREG(info.st_mode):
                return _UNREAD
        return self._tree.version(path)

    def _plan(self, ours: dict[str, Version]) -> dict[str, tuple[Version, Version]]:
        files = self.base.files
        changes = {p: (files.get(p), ours.get(p)) for p in sorted(ours.keys() | files) if ours.get(p) != files.get(p)}
        if self._state.present:
            largest = self._remote.session.disk_quota
            for path, theirs in self._remote.each("versions", Version, list(changes), largest=largest).items():
                old, new = changes[path]
                if theirs == new:
                    self.base.agree(path, changes.pop(path)[1])
                elif theirs != old and self.base.beside_guest.get(path) == new:
                    self._conflict(path, changes.pop(path)[1])
        return changes

    def _histories(self, scratch: str) -> tuple[list[tuple[str, object]], dict[str, str]]:
        found = {prefix: each for prefix, each in self._sides.folder.repositories.items() if each.git_dir}
        histories: list[tuple[str, object]] = []
        objects: dict[str, str] = {}
        for prefix, last in self._remote.each("tips", object, list(found) * self._sides.project.history).items():
            before = None
            with suppress(msgspec.ValidationError):
                before = msgspec.convert(last, history.Tips)
            try:
                news = history.gather(found[prefix], before, tempfile.mkdtemp(dir=scratch))
            except GitError as error:
                self._report.notes.append(f"the history of {quote(prefix or '.')} was left out: {quote(str(error))}")
                continue
            if news:
                objects |= {f"{len(histories)}/{name}": path for name, path in sorted(news[1].items())}
                histories.append((prefix, msgspec.to_builtins(news[0])))
        return histories, objects

    def _transfer(
        self,
        changes: dict[str, tuple[Version, Version]],
        histories: list[tuple[str, object]],
        objects: dict[str, str],
    ) -> None:
        infos = {path: self._seen.get(path) or self._tree.stat(path) for path, (_, new) in changes.items() if new}
        sizes = {path: info.st_size if info else 0 for path, info in infos.items()}
        object_sizes = [os.path.getsize(path) for path in objects.values()]
        if sizes or objects:
            self._require_room(sizes, object_sizes)
        self._remote.begin("receive")
        with self._sides.project.metered("Pushing", sum(sizes.values()) + sum(object_sizes)) as meter:
            for path, info in infos.items():
                old, new = changes.pop(path)
                if sent := self._send_file(path, new or SPECIAL, info, meter):
                    changes[path] = old, sent
            for name, path in objects.items():
                with open(path, "rb", 0) as file:
                    self._send(name, "444", iter(lambda: file.read(PIECE), b""), meter)
                self._remote.send(WHOLE)
            self._remote.send(frame(b"") + message({"changes": changes, "histories": histories}))
            received = self._remote.answer(_Received)
        self._report.notes += [f"git in the workspace's copy was not updated: {quote(note)}" for note in received.notes]
        for path, (old, new) in changes.items():
            if is_ours(path):
                continue
            if path not in received.failed:
                self.base.agree(path, new)
                self._report.changed[path] = old, new
            elif reason := received.failed[path]:
                self._report.problems.append(f"could not write {quote(path)} in the workspace: {quote(reason)}.")
            else:
                self._conflict(path, new)

    def _send_file(self, path: str, version: str, info: os.stat_result | None, meter: Meter) -> Version:
        """Returns the version that was sent, as the file may have changed since it was looked at."""
        if version.startswith(LINK):
            self._remote.send(file_header(f"files/{path}", version))
            return version
        try:
            mode = mode_of(info) if info else "600"
            last = self._send(f"files/{path}", mode, self._tree.read(path), meter)
        except OSError as error:
            self._remote.send(WITHDRAWN)
            if not isinstance(error, FileNotFoundError):
                self._report.skip(path, f"it cannot be read ({error.strerror})")
            return None
        self._remote.send(WHOLE)
        version = mode + self._tree.known[path][1][3:]
        if info and len(last) == info.st_size < min(LARGEST_TEXT, self._room_for_texts) and b"\0" not in last:
            self._texts.append((version, last))
            self._room_for_texts -= len(last)
        return version

    def _send(self, name: str, mode: str, pieces: Iterable[bytes], meter: Meter) -> bytes:
        self._remote.send(file_header(name, mode))
        piece = b""
        for piece in pieces:
            self._remote.send(frame(piece))
            meter.advance(len(piece))
        return piece

    def _require_room(self, sizes: dict[str, int], object_sizes: list[int]) -> None:
        folders = {
            above for folder in {path[: path.rfind("/") + 1] for path in sizes} for above in folders_above(folder)
        }
        files = sum(size + -size % _BLOCK + _RECORD_BYTES for size in sizes.values()) + len(folders) * _BLOCK
        past = sum(size + -size % _BLOCK for size in object_sizes)
        count, state = len(sizes) + len(folders) + len(object_sizes), self._state
        if files + past > state.free_bytes:
            problem = f"needs {_mib(files + past)}, and the workspace has {_mib(state.free_bytes)} free"
        elif count > state.free_files:
            problem = f"has {count} files, and the workspace has room for {state.free_files}"
        else:
            return
        without = f" Its history takes {_mib(past)}, which --no-history leaves out." if past >> 20 else ""
        raise JaildError(
            "workspace_full",
            f"The project {problem} of its {_mib(self._remote.session.disk_quota)} quota, so nothing was copied."
            f"{without} Have git ignore large files, or raise the quota with `jaild workspace resize`.",
        )

    def _conflict(self, path: str, ours: Version) -> None:
        kept = "The host has deleted it, and the workspace's is kept."
        if ours:
            self.base.beside_guest[path] = ours
            kept = f"Both are kept: in the workspace, the host's is {quote(conflict_name(path, ours))}."
        self._report.problems.append(
            f"conflict: {quote(path)} changed on both sides. {kept} A pull lets you merge them."
        )


def _mib(size: int) -> str:
    return f"{size / (1 << 20):.1f} MiB"

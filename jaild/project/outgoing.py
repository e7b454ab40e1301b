"""Carries files and history to the workspace, which takes all of them or none."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import msgspec

from jaild.errors import JaildError, quote
from jaild.guest.runners.project.frames import PIECE, WHOLE, WITHDRAWN, file_header, frame, message
from jaild.guest.runners.project.git import GitError
from jaild.guest.runners.project.tree import LINK, Version, mode_of
from jaild.project import history
from jaild.project.folder import folders_above
from jaild.project.memory import Texts
from jaild.project.remote import State
from jaild.project.sides import Change, Meter, Report, Sides

_BLOCK = 4096
_RECORD_BYTES = 250  # for each file, in the base and in the workspace's cache


class _Received(msgspec.Struct):
    failed: dict[str, str]
    notes: list[str]


class Outgoing:
    def __init__(self, sides: Sides, state: State, report: Report) -> None:
        self._sides, self._tree, self._remote, self._state, self._report = (
            sides,
            sides.tree,
            sides.remote,
            state,
            report,
        )
        self._histories: list[tuple[str, object]] = []
        self._objects: dict[str, str] = {}  # the host's file for each name in the stage
        self._texts = Texts()

    def send(self, changes: dict[str, Change], with_history: bool) -> dict[str, str]:
        """Corrects `changes` to what was really sent, and returns the failures among them, as `Tree.settle` does."""
        infos = {path: self._tree.stat(path) for path, (_, new) in changes.items() if new}
        sizes = {path: info.st_size for path, info in infos.items() if info}
        with tempfile.TemporaryDirectory(prefix="jaild-") as scratch:
            self._require_room(sizes, [])  # before the history, which is slow to gather
            if with_history:
                with self._sides.project.metered("Gathering the history", None):
                    self._gather_histories(scratch)
            if self._state.present and not (changes or self._histories):
                return {}
            if object_sizes := list(map(os.path.getsize, self._objects.values())):
                self._require_room(sizes, object_sizes)
            with self._sides.project.metered("Pushing", sum(sizes.values()) + sum(object_sizes)) as meter:
                received = self._transfer(changes, infos, meter)
        self._report.notes += [f"git in the workspace's copy was not updated: {quote(note)}" for note in received.notes]
        self._sides.memory.keep(self._texts)
        return received.failed

    def _gather_histories(self, scratch: str) -> None:
        repositories = self._sides.folder.repositories
        prefixes = [prefix for prefix, each in repositories.items() if each.git_dir]
        for prefix, last in self._remote.each("tips", object, prefixes).items():
            before = None
            with suppress(msgspec.ValidationError):
                before = msgspec.convert(last, history.Tips)
            try:
                news = history.gather(repositories[prefix], before, tempfile.mkdtemp(dir=scratch))
            except GitError as error:
                self._report.notes.append(f"the history of {quote(prefix or '.')} was left out: {quote(str(error))}")
                continue
            if news:
                tips, objects = news
                self._objects |= {f"{len(self._histories)}/{name}": objects[name] for name in sorted(objects)}
                self._histories.append((prefix, msgspec.to_builtins(tips)))

    def _transfer(self, changes: dict[str, Change], infos: dict[str, os.stat_result | None], meter: Meter) -> _Received:
        self._remote.begin("receive")
        for path, info in infos.items():
            old, new = changes.pop(path)
            if new and new.startswith(LINK):
                self._remote.send(file_header(f"files/{path}", new))
                changes[path] = old, new
            elif info and (sent := self._send_file(path, info, meter)):
                changes[path] = old, sent
        for name, path in self._objects.items():
            with open(path, "rb", 0) as file:
                self._send(name, "444", iter(partial(file.read, PIECE), b""), meter)
        self._remote.send(frame(b"") + message({"changes": changes, "histories": self._histories}))
        return self._remote.answer(_Received)

    def _send_file(self, path: str, info: os.stat_result, meter: Meter) -> Version:
        """Returns the version that was sent, as the file may have changed since it was looked at."""
        try:
            last = self._send(f"files/{path}", mode := mode_of(info), self._tree.read(path), meter)
        except OSError as error:
            self._remote.send(WITHDRAWN)
            if not isinstance(error, FileNotFoundError):
                self._report.skip(path, f"it cannot be read ({error.strerror})")
            return None
        version = mode + self._tree.known[path][1][3:]
        if len(last) == info.st_size:
            self._texts.offer(version, last)
        return version

    def _send(self, name: str, mode: str, pieces: Iterable[bytes], meter: Meter) -> bytes:
        """Returns the last piece."""
        self._remote.send(file_header(name, mode))
        piece = b""
        for piece in pieces:
            self._remote.send(frame(piece))
            meter.advance(len(piece))
        self._remote.send(WHOLE)
        return piece

    def _require_room(self, sizes: dict[str, int], object_sizes: list[int]) -> None:
        parents = {path[: path.rfind("/") + 1] for path in sizes}
        folders = {folder for parent in parents for folder in folders_above(parent)}
        past, state = sum(size + -size % _BLOCK for size in object_sizes), self._state
        needed = past + sum(size + -size % _BLOCK + _RECORD_BYTES for size in sizes.values()) + len(folders) * _BLOCK
        if needed > state.free_bytes:
            problem = f"needs {_mib(needed)}, and the workspace has {_mib(state.free_bytes)} free"
        elif (count := len(sizes) + len(folders) + len(object_sizes)) > state.free_files:
            problem = f"has {count} files and folders, and the workspace has room for {state.free_files}"
        else:
            return
        cure = f"Pass --no-history to save {_mib(past)}" if past else "Have git ignore what is large"
        raise JaildError(
            "workspace_full",
            f"The project {problem} within its quota of {_mib(self._remote.session.disk_quota)}, so nothing was "
            f"copied. {cure}, or raise the quota with `jaild workspace resize`.",
        )


def _mib(size: int) -> str:
    return f"{size / (1 << 20):.1f} MiB"

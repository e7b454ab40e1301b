"""Writes and edits single files. A write is atomic, and on disk before it is acknowledged."""

import os
import stat
from contextlib import suppress
from itertools import islice

from jaild.errors import JaildError, quote
from jaild.guest import nearest
from jaild.guest.edits import Edit
from jaild.guest.paths import Location, printable
from jaild.protocol.files import Edited, EditFile, Stamp, WriteFile, Written

MAX_EDIT = 16 << 20
_MAX_MIXED = 200_000
_MAX_UPLOADS = 16


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


def replace(location: Location, data: bytes, mode: int | None = None, based_on: Stamp | None = None) -> list[str]:
    """Returns notes for the caller."""
    fd = _stage(location)
    try:
        write_all(fd, data)
        return _commit(fd, location, mode, based_on)
    finally:
        os.close(fd)


def append(location: Location, data: bytes) -> list[str]:
    if not os.path.lexists(location.absolute):
        return replace(location, data)
    with location.open_regular(os.O_WRONLY | os.O_APPEND) as fd:
        info = os.fstat(fd)
        try:
            write_all(fd, data)
            os.fsync(fd)
        except OSError:
            os.ftruncate(fd, info.st_size)
            raise
    if info.st_nlink == 1:
        return []
    name = quote(location.given)
    return [f"{name} is a hard link, and all its {info.st_nlink} names have the addition. `find -samefile` lists them."]


def edit(home: str, request: EditFile) -> Edited:
    location, name = Location(home, request.path), quote(request.path)
    too_large = JaildError("too_large", f"edit_file keeps to files of 16 MiB. Edit {name} with a script instead.")
    if not request.old:
        raise JaildError("invalid_argument", "old_text is empty. Give the text to replace, or use write_file.")
    with location.open_regular(os.O_RDONLY) as fd:
        if (stamp := Stamp.of(os.fstat(fd))).size > MAX_EDIT:
            raise too_large
        change = Edit(os.pread(fd, MAX_EDIT, 0), request.old, request.new)
    if not change.count:
        raise JaildError("not_found", f"old_text has no match in {name}. {_way_to_a_match(change)}")
    overlaps = change.overlaps()
    if (change.count > 1 or overlaps) and not request.replace_all:
        places = "overlapping places" if overlaps else f"{change.count} places"
        lines = ", ".join(map(str, dict.fromkeys(map(change.line_at, islice(change.starts(1), 10)))))
        where = f"old_text matches {places} in {name} (line {lines}{' and on' * (change.count > 10)})."
        raise JaildError("conflict", f"{where} Add surrounding text, or set replace_all.")
    if change.mixed and change.count * (request.old.count(b"\n") + request.new.count(b"\n")) > _MAX_MIXED:
        raise JaildError("too_large", f"{name} has mixed line ends, and too many to replace. Edit it with a script.")
    if stamp.size + change.growth > 2 * MAX_EDIT or len(content := change.result()) > MAX_EDIT:
        raise too_large
    notes = replace(location, content, based_on=stamp)
    if overlaps:
        notes.append("Some matches overlap, and only the first of those was replaced. Check the result.")
    return Edited(change.count, change.line_at(next(change.starts(1))), change.snippet(), notes)


def _way_to_a_match(change: Edit) -> str:
    if change.text.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "It is in UTF-16. Edit it with a script, or convert it with iconv."
    if near := nearest.text(change.text, change.old):
        return f"Copy the text exactly, with its white space. The nearest is at line {near[0]}:\n{near[1]}"
    return "Read the file and copy the text exactly."


class Writer:
    """Holds uploads that arrive in pieces. Until the last piece they have no name, so a crash leaves nothing."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._uploads: dict[str, int] = {}
        self._expected: set[str] = set()

    def write(self, request: WriteFile) -> Written:
        location = Location(self._home, request.path)
        if request.upload is not None:
            notes = self._write_piece(request.upload, location, request)
        elif request.append:
            notes = append(location, request.data)
        else:
            notes = replace(location, request.data, request.mode)
        return Written(printable(location.absolute), request.offset + len(request.data), notes)

    def expect(self, upload: str) -> None:
        """Without this, a dead client's first piece could arrive after its release, and stay."""
        self._expected.add(upload)

    def abandon(self, upload: str) -> None:
        self._expected.discard(upload)
        if upload in self._uploads:
            os.close(self._uploads.pop(upload))

    def _write_piece(self, upload: str, location: Location, request: WriteFile) -> list[str]:
        if request.offset == 0 and upload not in self._uploads and (request.last or upload in self._expected):
            if len(self._uploads) >= _MAX_UPLOADS:
                self.abandon(next(iter(self._uploads)))
            self._uploads[upload] = _stage(location)
        if upload not in self._uploads:
            raise JaildError("conflict", "The upload was interrupted, and the file is unchanged. Send it again.")
        fd = self._uploads.pop(upload)
        try:
            if os.fstat(fd).st_size != request.offset:
                raise JaildError("conflict", "A piece of the upload is missing. Send the file again.")
            write_all(fd, request.data)
            if request.last:
                return _commit(fd, location, request.mode)
            self._uploads[upload] = os.dup(fd)
            return []
        finally:
            os.close(fd)


def _stage(location: Location) -> int:
    with suppress(FileNotFoundError), location.parent() as (directory, name):
        location.require_regular(os.stat(name, dir_fd=directory, follow_symlinks=False))
    # In the nearest directory that exists, so that a write that fails leaves no new ones behind.
    folder = os.path.dirname(location.absolute)
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)


def _commit(fd: int, location: Location, mode: int | None, based_on: Stamp | None = None) -> list[str]:
    notes = []
    with location.parent(create=True) as (directory, name):
        with suppress(FileNotFoundError):
            existing = os.stat(name, dir_fd=directory, follow_symlinks=False)
            location.require_regular(existing)
            mode = stat.S_IMODE(existing.st_mode) if mode is None else mode
            notes = _notes_on_replacing(location, existing)
        if mode is not None:
            os.fchmod(fd, mode)
        os.fsync(fd)
        if based_on and Stamp.of(os.stat(name, dir_fd=directory, follow_symlinks=False)) != based_on:
            cause = f"A program changed {quote(location.given)} during the edit, which was not made."
            raise JaildError("conflict", f"{cause} Try again, or stop that program first.")
        temporary = f".jaild-{os.urandom(8).hex()}"
        os.link(f"/proc/self/fd/{fd}", temporary, dst_dir_fd=directory, follow_symlinks=True)
        try:
            os.rename(temporary, name, src_dir_fd=directory, dst_dir_fd=directory)
        except OSError:
            os.unlink(temporary, dir_fd=directory)
            raise
        os.fsync(directory)
    return notes


def _notes_on_replacing(location: Location, old: os.stat_result) -> list[str]:
    name, notes = quote(location.given), []
    if not old.st_mode & stat.S_IWUSR:
        notes.append(f"{name} was read-only, and was changed all the same. Undo that if it was meant to stay.")
    if old.st_nlink > 1:
        notes.append(
            f"{name} was a hard link, one of {old.st_nlink} names, and is now a file of its own. The others keep the "
            "old content: change them too, or link them again with `ln -f`."
        )
    if set(os.listxattr(location.absolute, follow_symlinks=False)) - {"security.selinux"}:
        notes.append(f"{name} had extended attributes, which are gone. Set them again if they are needed.")
    return notes

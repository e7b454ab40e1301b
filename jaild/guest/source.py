"""Puts a call's code where its language will run it."""

import os

from jaild.errors import JaildError
from jaild.guest import files
from jaild.guest.paths import Location, explained, printable
from jaild.protocol.orders import CODE_DIRECTORY, Source


def place(home: str, source: Source, name: str) -> tuple[str, str | None]:
    """Returns the path to run, and the path in the workspace if the code was saved there."""
    code = source.code if source.verbatim else _as_unix_text(source.code)
    saved = None
    if source.save_as is not None:
        try:
            with explained(source.save_as):
                location = Location(home, source.save_as)
                notes = files.replace(location, source.code)
        except JaildError as error:
            if error.code != "workspace_full":  # the code that frees the space must still run
                raise
        else:
            saved = printable(location.absolute)
            if notes:
                write_scratch(f"{CODE_DIRECTORY}/.notes", "".join(f"{note}\n" for note in notes).encode())
            if code == source.code and location.absolute.endswith(source.extensions):
                return location.absolute, saved
    path = f"{CODE_DIRECTORY}/{name}"
    write_scratch(path, code)
    return path, saved


def write_scratch(path: str, data: bytes) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644)
    try:
        files.write_all(fd, data)
    finally:
        os.close(fd)


def _as_unix_text(code: bytes) -> bytes:
    code = code.removeprefix(b"\xef\xbb\xbf")
    # Among plain line ends, a CRLF is data that someone meant.
    return code.replace(b"\r\n", b"\n") if code.count(b"\r\n") == code.count(b"\n") else code

"""What a session's file worker does. The supervisor passes its answers on without reading them."""

import os
from contextlib import suppress
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct

from jaild.protocol.envelope import Refusal

MAX_READ = 2 << 20
MAX_WRITE = 8 << 20
MAX_SUM = 64 << 20
MAX_LISTING = 1000

Path = Annotated[str, Meta(max_length=4096)]
TransferName = Annotated[str, Meta(max_length=64)]
Offset = Annotated[int, Meta(ge=0, le=1 << 62)]
Count = Annotated[int, Meta(ge=1, le=1 << 62)]


class ReadFile(Struct, tag=True):
    """With `line` or `lines`, the page holds whole lines, unless its first is longer than `length`."""

    path: Path
    offset: Offset = 0
    length: Annotated[int, Meta(ge=0, le=MAX_READ)] = 64 << 10
    line: Count | None = None
    lines: Count | None = None


class FileData(Struct):
    data: bytes
    size: int
    mode: int
    offset: int = 0  # of `data`
    line: int | None = None  # where `data` begins, if it was read by lines
    next_line: int | None = None  # None at the end of the file
    notes: list[str] = []


class Hold(Struct, tag=True):
    """-> Stamp of `path`, which it opens for a download. Without one, it is for an upload, and gives None.

    The answer comes as a Chunk and no reply follows. When the connection closes, the supervisor sends Release.
    """

    name: TransferName
    path: Path | None = None


class Release(Struct, tag=True):
    name: TransferName


class Stamp(Struct):
    inode: int
    size: int
    mode: int
    modified: int  # in nanoseconds, as is the next
    changed: int

    @classmethod
    def of(cls, info: os.stat_result) -> Self:
        times = (max(min(time, (1 << 63) - 1), -1 << 63) for time in (info.st_mtime_ns, info.st_ctime_ns))
        return cls(info.st_ino, info.st_size, info.st_mode & 0o7777, *times)

    @classmethod
    def between_writes(cls, fd: int) -> Self:
        """A long write or truncation shows in the size and times only in part. Seeking data waits for its lock."""
        with suppress(OSError):
            os.lseek(fd, 1 << 62, os.SEEK_DATA)
        return cls.of(os.fstat(fd))


class ReadHeld(Struct, tag=True):
    name: TransferName
    offset: Offset
    length: Annotated[int, Meta(ge=0, le=MAX_READ)]


class Piece(Struct):
    data: bytes
    stamp: Stamp  # after the read


class SumHeld(Struct, tag=True):
    """-> the CRC-32 of that range, continued from `crc`"""

    name: TransferName
    offset: Offset
    length: Annotated[int, Meta(ge=0, le=MAX_SUM)]
    crc: Annotated[int, Meta(ge=0, lt=1 << 32)]


class ReadImage(Struct, tag=True):
    path: Path


class Image(Struct):
    data: bytes
    mime_type: Literal["image/png", "image/jpeg"]
    width: int
    height: int
    animated: bool = False  # `data` is its first frame


class WriteFile(Struct, tag=True):
    """With `upload`, the pieces are staged under that name, in order, and the `last` one replaces the file."""

    path: Path
    data: Annotated[bytes, Meta(max_length=MAX_WRITE)]
    append: bool = False
    mode: Annotated[int, Meta(ge=0, le=0o777)] | None = None
    upload: TransferName | None = None
    offset: int = 0
    last: bool = True


class Written(Struct):
    path: str
    bytes: int
    notes: list[str] = []


class MakeDirectory(Struct, tag=True):
    path: Path


class EditFile(Struct, tag=True):
    path: Path
    old: bytes
    new: bytes
    replace_all: bool = False


class Edited(Struct):
    replacements: int
    line: int  # of the first
    snippet: str
    notes: list[str]


class ListFiles(Struct, tag=True):
    directory: Path = "."
    recursive: bool = False
    cursor: Annotated[str, Meta(max_length=16384)] | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_LISTING)] = MAX_LISTING
    max_text: Count = 1 << 62  # about how long the page may be as JSON


class Entry(Struct):
    path: str
    type: Literal["file", "directory", "symlink", "other"]
    size: int
    modified: float
    mode: int


class Listing(Struct):
    directory: str  # from the workspace root; "" is the root itself
    entries: list[Entry]
    next_cursor: str | None
    unlisted: list[str] = []  # directories on this page that are closed or too deep to be entered
    only_caches_remain: bool = False  # the project's own files end with this page


class ListChanges(Struct, tag=True):
    """Sent by the supervisor when a call ends. The call started at these readings of the two clocks."""

    monotonic_ns: int
    realtime_ns: int


class Changes(Struct):
    paths: list[str]
    complete: bool = True


Reading = ReadFile | ReadImage | ListFiles | Hold | ReadHeld | SumHeld | Release
Writing = WriteFile | MakeDirectory | EditFile


class Answer(Struct):
    result: bytes = b""  # MessagePack, for the client to decode
    refusal: Refusal | None = None

"""Unpacks a tar archive into the working directory. It follows no link, and accepts only an archive that is whole."""

import bz2
import errno
import gzip
import io
import lzma
import os
import stat
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import IO, Any, Self

from .report import BAD_ARCHIVE, OUTSIDE, Failure, Notes, shown

_MAX_PADDING = 64 << 20
_DAMAGE = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError, ArithmeticError, RecursionError)


class _Member(tarfile.TarInfo):
    """tarfile takes a missing or garbled header for the archive's end, which would pass a part off as the whole."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise ValueError(str(error)) from None


def unpack(source: io.BufferedReader, notes: Notes) -> None:
    folders: dict[tuple[str, ...], tuple[int, int]] = {}
    try:
        with tarfile.open(fileobj=_decompressed(source), mode="r|", tarinfo=_Member, bufsize=1 << 16) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                if member.sparse is not None:
                    _mend_sparse(archive, member)
                if not (parts := _parts(member.name)):
                    continue
                with _naming(member.name):
                    _create(archive, member, parts, notes)
                if member.isdir():
                    folders[parts] = member.mode & 0o7777, _mtime_ns(member)
            _require_end(archive.fileobj)
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # the decompressors raise OSErrors that have no number
            raise
        reason = ascii(str(error)[:100])[1:-1]
        cure = "Give a whole tar archive, plain or compressed with gzip, bzip2 or xz."
        raise Failure(BAD_ARCHIVE, f"The archive is cut short, damaged or not tar ({reason}). {cure}") from None
    while source.read(1 << 16):
        pass
    for parts in sorted(folders, reverse=True):  # children first, as a mode may shut us out
        mode, mtime = folders[parts]
        with _folder(parts[:-1]) as parent:
            os.utime(parts[-1], ns=(mtime, mtime), dir_fd=parent)
            os.chmod(parts[-1], mode, dir_fd=parent)


def _mend_sparse(archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
    """tarfile lets the pax records of the stored size and name, which large files have, override the real ones."""
    extents: Any = member.sparse
    records = member.pax_headers
    member.name = records.get("GNU.sparse.name", member.name)
    member.size = int(records.get("GNU.sparse.realsize", records.get("GNU.sparse.size", member.size)))
    if any(start < 0 or length < 0 or start + length > member.size for start, length in extents):
        raise ValueError("a sparse file's data lies outside it")
    if "size" in records:
        stored = sum(length for _, length in extents)
        archive.offset = member.offset_data + stored + -stored % tarfile.BLOCKSIZE


def _decompressed(source: io.BufferedReader) -> Any:
    """tarfile's own decompression checks neither the checksum nor the end of the stream."""
    magic = source.peek(6)
    if magic.startswith(b"\x1f\x8b\x08"):
        return gzip.GzipFile(fileobj=source)
    if magic.startswith(b"BZh") and magic[4:10] == b"1AY&SY":
        return bz2.BZ2File(source)
    return lzma.LZMAFile(source) if magic.startswith(b"\xfd7zXZ\0") else source


def _require_end(rest: Any) -> None:
    seen = 0
    while data := rest.read(1 << 16):
        seen += len(data)
        if data.strip(b"\0") or seen > _MAX_PADDING:
            raise ValueError("data follows its end")


def _parts(name: str) -> tuple[str, ...]:
    parts = tuple(part for part in name.split("/") if part not in ("", "."))
    if name.startswith("/") or ".." in parts:
        raise _outside(name)
    return parts


def _outside(name: str) -> Failure:
    cure = "Make the archive again with relative names, as `tar -C FOLDER -cf FILE .` does."
    return Failure(OUTSIDE, f"The archive's {shown(name)} leads outside the workspace, or through a link. {cure}")


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (None, errno.ENOSPC, errno.EFBIG, errno.EIO, errno.EROFS):
            raise
        message = f"The archive's {shown(name)} cannot be made ({error.strerror}). Make the archive again without it."
        raise Failure(BAD_ARCHIVE, message) from None


@contextmanager
def _folder(parts: tuple[str, ...]) -> Iterator[int]:
    fd = os.open(".", os.O_PATH)
    try:
        for part in parts:
            with suppress(FileExistsError):
                os.mkdir(part, 0o755, dir_fd=fd)
            parent, fd = fd, os.open(part, os.O_PATH | os.O_NOFOLLOW, dir_fd=fd)
            os.close(parent)
            if stat.S_ISLNK(mode := os.fstat(fd).st_mode):
                raise _outside("/".join(parts))
            if not stat.S_ISDIR(mode):
                raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        yield fd
    finally:
        os.close(fd)


def _create(archive: tarfile.TarFile, member: tarfile.TarInfo, parts: tuple[str, ...], notes: Notes) -> None:
    if not (member.isdir() or member.isreg() or member.issym() or member.islnk() or member.isfifo()):
        notes.left_out(f"{shown(member.name)}, which is a device or of an unknown type")
        return
    if any(".xattr." in key or ".acl." in key for key in member.pax_headers):
        notes.left_out(f"the extended attributes of {shown(member.name)}")
    name = parts[-1]
    with _folder(parts if member.isdir() else parts[:-1]) as parent:
        if member.isdir() or (member.islnk() and _parts(member.linkname) == parts):
            return
        with suppress(FileNotFoundError):  # a later member replaces an earlier one
            os.unlink(name, dir_fd=parent)
        if member.islnk():
            *above, target = _parts(member.linkname) or (".",)
            with _folder(tuple(above)) as other:
                os.link(target, name, src_dir_fd=other, dst_dir_fd=parent, follow_symlinks=False)
            return
        if member.issym():
            os.symlink(member.linkname, name, dir_fd=parent)
        elif member.isfifo():
            os.mkfifo(name, dir_fd=parent)
        else:
            with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
                _fill(file, archive, member)
        if not member.issym():
            os.chmod(name, member.mode & 0o7777, dir_fd=parent)
        os.utime(name, ns=(_mtime_ns(member),) * 2, dir_fd=parent, follow_symlinks=False)


def _fill(file: IO[bytes], archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
    """The stream stands at the member's data, which for a sparse file is its extents, one after another."""
    stream: Any = archive.fileobj
    extents: Any = [(0, member.size)] if member.sparse is None else member.sparse
    stream.seek(member.offset_data)
    for start, length in extents:
        file.seek(start)
        while length > 0:
            if not (data := stream.read(min(length, 1 << 20))):
                raise EOFError("it ends inside a file")
            length -= file.write(data)
    if member.sparse is not None:
        file.truncate(member.size)


def _mtime_ns(member: tarfile.TarInfo) -> int:
    return int(Decimal(member.pax_headers.get("mtime", member.mtime)).scaleb(9))

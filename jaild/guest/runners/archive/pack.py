"""Writes the working directory as a POSIX (pax) tar archive."""

import copy
import errno
import os
import stat
import tarfile
from collections.abc import Iterator
from decimal import Decimal
from typing import BinaryIO

from .report import Notes, shown

_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}
_SET_ID = stat.S_ISUID | stat.S_ISGID
_SIZE, _CHECKSUM = slice(124, 136), slice(148, 156)  # in a header
_LARGE_HOLES = 1 << 20  # fewer are written out as zeros, which every reader understands


def pack(archive: BinaryIO, notes: Notes) -> None:
    first_names: dict[int, str] = {}  # of inodes with several
    for path, name, info in _walk():
        kind = _TYPES.get(stat.S_IFMT(info.st_mode))
        if kind is None:
            notes.left_out(f"{shown(path)}, which is a socket or a device")
            continue
        member = tarfile.TarInfo(path)
        member.type, member.mode, member.mtime = kind, stat.S_IMODE(info.st_mode), info.st_mtime_ns // 10**9
        if info.st_mtime_ns % 10**9:
            member.pax_headers = {"mtime": f"{Decimal(info.st_mtime_ns).scaleb(-9):f}"}
        if member.isreg() and member.mode & _SET_ID:
            member.mode &= ~_SET_ID  # root may unpack this, and a guest chose the bytes
            notes.left_out(f"the setuid or setgid bit of {shown(path)}")
        if set(os.listxattr(name, follow_symlinks=False)) - {"security.selinux"}:
            notes.left_out(f"the extended attributes of {shown(path)}")
        if not member.isdir() and info.st_nlink > 1 and first_names.setdefault(info.st_ino, path) != path:
            member.type, member.linkname = tarfile.LNKTYPE, first_names[info.st_ino]
        elif member.issym():
            member.linkname = os.readlink(name)
        if member.isreg():
            _write_file(archive, member, name, info)
        else:
            archive.write(member.tobuf(tarfile.PAX_FORMAT))
    archive.write(bytes(2 * tarfile.BLOCKSIZE))


def _walk() -> Iterator[tuple[str, str, os.stat_result]]:
    """Yields a path, with the working directory at its parent. Nothing else runs here, so ".." leads back."""
    parents: list[str] = []
    pending = [sorted(os.listdir(), reverse=True)]
    while pending[-1] or parents:
        if not pending[-1]:
            del pending[-1], parents[-1]
            os.chdir("..")
            continue
        name = pending[-1].pop()
        info = os.lstat(name)
        yield "/".join([*parents, name]), name, info
        if stat.S_ISDIR(info.st_mode):
            if info.st_mode & 0o500 != 0o500:
                os.chmod(name, 0o700)
            os.chdir(name)
            parents.append(name)
            pending.append(sorted(os.listdir(), reverse=True))


def _write_file(archive: BinaryIO, member: tarfile.TarInfo, name: str, info: os.stat_result) -> None:
    if not info.st_mode & 0o400:
        os.chmod(name, 0o400)
    with open(name, "rb", buffering=0) as file:
        extents, table = [(0, info.st_size)], b""
        if info.st_size - info.st_blocks * 512 >= _LARGE_HOLES:  # GNU tar's sparse format 1.0
            extents = [*_data_in(file.fileno()), (info.st_size, 0)]
            table = "".join([f"{len(extents)}\n", *(f"{at}\n{length}\n" for at, length in extents)]).encode()
            table += bytes(-len(table) % tarfile.BLOCKSIZE)
            sparse = {"major": "1", "minor": "0", "name": member.name, "realsize": str(info.st_size)}
            member.pax_headers = {**member.pax_headers, **{f"GNU.sparse.{key}": text for key, text in sparse.items()}}
            member.name = f"GNUSparseFile.0/{info.st_ino}"
        member.size = len(table) + sum(length for _, length in extents)
        archive.write(sparse_header(member) + table if table else member.tobuf(tarfile.PAX_FORMAT))
        for start, length in extents:
            for at in range(start, start + length, 1 << 20):
                wanted = min(1 << 20, start + length - at)
                if archive.write(os.pread(file.fileno(), wanted, at)) != wanted:
                    raise OSError(errno.EIO, os.strerror(errno.EIO))
        archive.write(bytes(-member.size % tarfile.BLOCKSIZE))


def sparse_header(member: tarfile.TarInfo) -> bytes:
    """From 8 GiB up, the stored size is in base 256. Python would take a pax record of it for the file's real size."""
    if member.size < 8 << 30:
        return member.tobuf(tarfile.PAX_FORMAT)
    empty = copy.copy(member)
    empty.size = 0
    blocks = empty.tobuf(tarfile.PAX_FORMAT)
    header = bytearray(blocks[-tarfile.BLOCKSIZE :])
    header[_SIZE], header[_CHECKSUM] = b"\x80" + member.size.to_bytes(11, "big"), b" " * 8
    header[_CHECKSUM] = b"%06o\0 " % sum(header)
    return blocks[: -tarfile.BLOCKSIZE] + header


def _data_in(fd: int) -> Iterator[tuple[int, int]]:
    end = 0
    try:
        while True:
            start = os.lseek(fd, end, os.SEEK_DATA)
            end = os.lseek(fd, start, os.SEEK_HOLE)
            yield start, end - start
    except OSError as error:
        if error.errno != errno.ENXIO:  # only a hole is left
            raise

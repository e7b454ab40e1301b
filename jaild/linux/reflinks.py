"""Filesystems on which files share blocks until one of them is written, such as XFS and btrfs."""

import ctypes
import fcntl
import os
from contextlib import suppress

_FICLONE, _FIEMAP, _FSGETXATTR, _FSSETXATTR = 0x4004_9409, 0xC020_660B, 0x801C_581F, 0x401C_5820
_XFLAG_COWEXTSIZE, _EXTENT_SHARED = 0x1_0000, 0x2000
_EXTENTS = 1024  # at a time


class _Fsxattr(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint32) for name in ("xflags", "extsize", "nextents", "projid", "cowextsize")),
        ("pad", ctypes.c_uint8 * 8),
    )


class _Extent(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("logical", "physical", "length")),
        ("reserved64", ctypes.c_uint64 * 2),
        ("flags", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32 * 3),
    )


class _Fiemap(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("start", "length")),
        *((name, ctypes.c_uint32) for name in ("flags", "mapped_extents", "extent_count", "reserved")),
        ("extents", _Extent * _EXTENTS),
    )


def supported(probe: str) -> bool:
    """Clones the empty file `probe` onto itself, which works even on a full disk."""
    with open(os.open(probe, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        try:
            fcntl.ioctl(file, _FICLONE, file.fileno())
        except OSError:
            return False
    return True


def shared_bytes(path: str) -> int:
    total = start = 0
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        while start < size:
            fcntl.ioctl(file, _FIEMAP, found := _Fiemap(start, size - start, extent_count=_EXTENTS))
            if not (extents := found.extents[: found.mapped_extents]):
                break
            total += sum(extent.length for extent in extents if extent.flags & _EXTENT_SHARED)
            start = extents[-1].logical + extents[-1].length
    return total


def unshare_by(fd: int, size: int) -> None:
    """Without this, XFS takes 128 KiB for each write to a shared block. Other filesystems have no such setting."""
    with suppress(OSError):
        fcntl.ioctl(fd, _FSGETXATTR, attributes := _Fsxattr())
        attributes.xflags |= _XFLAG_COWEXTSIZE
        attributes.cowextsize = size
        fcntl.ioctl(fd, _FSSETXATTR, attributes)

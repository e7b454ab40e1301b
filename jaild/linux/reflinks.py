"""Filesystems on which files share blocks until one of them is written, such as XFS and btrfs."""

import ctypes
import fcntl
import os
from contextlib import suppress

_FICLONE, _FSGETXATTR, _FSSETXATTR = 0x4004_9409, 0x801C_581F, 0x401C_5820
_XFLAG_COWEXTSIZE = 0x1_0000


class _Fsxattr(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint32) for name in ("xflags", "extsize", "nextents", "projid", "cowextsize")),
        ("pad", ctypes.c_uint8 * 8),
    )


def supported(probe: str) -> bool:
    """Clones the empty file `probe` onto itself, which works even on a full disk."""
    with open(os.open(probe, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        try:
            fcntl.ioctl(file, _FICLONE, file.fileno())
        except OSError:
            return False
    return True


def unshare_by(fd: int, size: int) -> None:
    """Without this, XFS takes 128 KiB for each write to a shared block. Other filesystems have no such setting."""
    with suppress(OSError):
        fcntl.ioctl(fd, _FSGETXATTR, attributes := _Fsxattr())
        attributes.xflags |= _XFLAG_COWEXTSIZE
        attributes.cowextsize = size
        fcntl.ioctl(fd, _FSSETXATTR, attributes)

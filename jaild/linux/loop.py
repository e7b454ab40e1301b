"""Loop devices."""

import ctypes
import errno
import fcntl
import os

LOOP_GET_STATUS64 = 0x4C05
LOOP_CONFIGURE = 0x4C0A
LOOP_CTL_GET_FREE = 0x4C82
LO_FLAGS_AUTOCLEAR = 4
LO_FLAGS_DIRECT_IO = 16
BLOCK_SIZE = 4096


class _LoopInfo64(ctypes.Structure):
    _fields_ = (
        *((f"lo_{name}", ctypes.c_uint64) for name in ("device", "inode", "rdevice", "offset", "sizelimit")),
        *((f"lo_{name}", ctypes.c_uint32) for name in ("number", "encrypt_type", "encrypt_key_size", "flags")),
        ("names_and_key", ctypes.c_uint8 * 176),
    )


class _LoopConfig(ctypes.Structure):
    _fields_ = (
        ("fd", ctypes.c_uint32),
        ("block_size", ctypes.c_uint32),
        ("info", _LoopInfo64),
        ("reserved", ctypes.c_uint64 * 8),
    )


def attach(image: int) -> tuple[int, str]:
    """Give an open file to a free loop device, and return the open device and its path.

    The device keeps the file, and any flock on it, until the device's last user or mount is gone.
    """
    config = _LoopConfig(image, BLOCK_SIZE, _LoopInfo64(lo_flags=LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO))
    with open("/dev/loop-control", "rb", buffering=0) as control:
        for _ in range(1000):
            path = f"/dev/loop{fcntl.ioctl(control, LOOP_CTL_GET_FREE)}"
            device = -1
            try:
                device = os.open(path, os.O_RDWR)
                fcntl.ioctl(device, LOOP_CONFIGURE, config)
                return device, path
            except OSError as error:
                if device >= 0:
                    os.close(device)
                if error.errno not in (errno.EBUSY, errno.ENXIO):  # someone else took it first
                    raise
    raise OSError(errno.EBUSY, "no loop device stayed free")


def holds(device: int, path: str) -> bool:
    """Raises OSError if the open `device` has no file."""
    info, file = _LoopInfo64(), os.stat(path)
    fcntl.ioctl(device, LOOP_GET_STATUS64, info)
    return (info.lo_device, info.lo_inode) == (file.st_dev, file.st_ino)

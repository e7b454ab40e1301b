"""A read-only overlay that is attached nowhere, through the kernel's descriptor-based mount calls."""

import ctypes
import os

from jaild.linux.syscalls import MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY

_FSOPEN, _FSCONFIG, _FSMOUNT = 430, 431, 432  # the same on every architecture
_SET_FLAG, _SET_STRING, _CREATE, _RECONFIGURE = 0, 1, 6, 7
_CLOEXEC = 1
_syscall = ctypes.CDLL(None, use_errno=True).syscall


def create(layers: list[int]) -> int:
    """A handle on a new overlay of two or more open folders, the top one first."""
    handle = _call("fsopen", _FSOPEN, b"overlay", _CLOEXEC)
    try:
        # By descriptor, so that no comma or colon needs escaping, and the mount table shows no host path.
        lower = ":".join(f"/proc/self/fd/{layer}" for layer in layers)
        _call("fsconfig", _FSCONFIG, handle, _SET_STRING, b"lowerdir", lower.encode(), 0)
        _call("fsconfig", _FSCONFIG, handle, _CREATE, None, None, 0)
    except OSError:
        os.close(handle)
        raise
    return handle


def mount(handle: int) -> int:
    """The detached mount. A handle gives one."""
    return _call("fsmount", _FSMOUNT, handle, _CLOEXEC, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)


def forget_names(handle: int) -> None:
    """A remount drops every cached name that is not in use, so each is looked up in the layers again."""
    _call("fsconfig", _FSCONFIG, handle, _SET_FLAG, b"ro", None, 0)
    _call("fsconfig", _FSCONFIG, handle, _RECONFIGURE, None, None, 0)


def _call(name: str, *arguments: int | bytes | None) -> int:
    result: int = _syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result

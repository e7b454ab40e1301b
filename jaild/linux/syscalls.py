"""Calls that Python 3.11's `os` lacks. Each raises OSError, naming the call."""

import ctypes
import errno
import fcntl
import os
import struct

CLONE_NEWNS = 0x0002_0000
CLONE_NEWCGROUP = 0x0200_0000
CLONE_NEWUTS = 0x0400_0000
CLONE_NEWIPC = 0x0800_0000
CLONE_NEWUSER = 0x1000_0000
CLONE_NEWPID = 0x2000_0000
CLONE_NEWNET = 0x4000_0000

MS_RDONLY = 1
MS_NOSUID = 2
MS_NODEV = 4
MS_NOEXEC = 8
MS_NOATIME = 1 << 10
MS_BIND = 1 << 12
MS_REC = 1 << 14
MS_PRIVATE = 1 << 18
MS_SLAVE = 1 << 19
MNT_DETACH = 2

MOUNT_ATTR_RDONLY = 1
MOUNT_ATTR_NOSUID = 2
MOUNT_ATTR_NODEV = 4
MOUNT_ATTR_IDMAP = 1 << 20

AT_FDCWD = -100
AT_EMPTY_PATH = 0x1000
AT_RECURSIVE = 0x8000
OPEN_TREE_CLONE = 1
MOVE_MOUNT_F_EMPTY_PATH = 4

FAN_CLOEXEC = 0x1
FAN_NONBLOCK = 0x2
FAN_REPORT_DFID_NAME = 0xC00
FAN_MARK_ADD = 0x1
FAN_MARK_FILESYSTEM = 0x100
FAN_MODIFY = 0x2
FAN_ATTRIB = 0x4
FAN_CLOSE_WRITE = 0x8
FAN_MOVED_TO = 0x80
FAN_CREATE = 0x100
FAN_Q_OVERFLOW = 0x4000
FAN_ONDIR = 0x4000_0000

# Calls added since Linux 5.1 have one number on every architecture. glibc wraps these only from 2.36.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, _PR_CAPBSET_DROP = 22, 2, 24
_FIFREEZE, _FITHAW = 0xC004_5877, 0xC004_5878
_CAPABILITY_HEADER = struct.pack("Ii", 0x2008_0522, 0)  # version 3, this thread

_libc = ctypes.CDLL(None, use_errno=True)
_long = ctypes.c_long
_CapabilitySets = ctypes.c_char * 24
# Looked up once here rather than in every forked child.
for _name in ("mount", "unshare", "setns", "syscall", "prctl", "sethostname", "capset", "capget"):
    getattr(_libc, _name)


def _check(result: int, call: str, path: str | None = None) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{call}: {os.strerror(number)}", path)
    return result


def unshare(flags: int) -> None:
    _check(_libc.unshare(flags), "unshare")


def setns(fd: int, nstype: int) -> None:
    _check(_libc.setns(fd, nstype), "setns")


def sethostname(name: bytes) -> None:
    _check(_libc.sethostname(name, _long(len(name))), "sethostname")


def mount(source: str, target: str, fstype: str, flags: int, data: str = "") -> None:
    result = _libc.mount(os.fsencode(source), os.fsencode(target), fstype.encode(), _long(flags), os.fsencode(data))
    _check(result, f"mount {fstype}".strip(), target)


def umount2(target: str, flags: int) -> None:
    _check(_libc.umount2(os.fsencode(target), flags), "umount2", target)


def pivot_root(new_root: str, put_old: str) -> None:
    _check(_libc.pivot_root(os.fsencode(new_root), os.fsencode(put_old)), "pivot_root", new_root)


def open_tree(path: str) -> int:
    """A detached copy of the mounts at and below `path`."""
    flags = OPEN_TREE_CLONE | AT_RECURSIVE | os.O_CLOEXEC
    return _check(_libc.syscall(_long(_OPEN_TREE), _long(AT_FDCWD), os.fsencode(path), _long(flags)), "open_tree", path)


def move_mount(tree: int, target: str) -> None:
    arguments = _long(tree), b"", _long(AT_FDCWD), os.fsencode(target), _long(MOVE_MOUNT_F_EMPTY_PATH)
    _check(_libc.syscall(_long(_MOVE_MOUNT), *arguments), "move_mount", target)


def mount_setattr(fd: int, path: str, flags: int, attr_set: int, user_namespace: int = 0) -> None:
    """Add attributes to a mount, and cut it off from mount propagation."""
    attr = struct.pack("4Q", attr_set, 0, MS_PRIVATE, user_namespace)
    arguments = _long(fd), os.fsencode(path), _long(flags), attr, _long(len(attr))
    _check(_libc.syscall(_long(_MOUNT_SETATTR), *arguments), "mount_setattr", path)


def syncfs(fd: int) -> None:
    _check(_libc.syncfs(fd), "syncfs")


def freeze(fd: int) -> None:
    fcntl.ioctl(fd, _FIFREEZE, 0)


def thaw(fd: int) -> None:
    try:
        fcntl.ioctl(fd, _FITHAW, 0)
    except OSError as error:
        if error.errno != errno.EINVAL:  # it is not frozen
            raise


def fanotify_init(flags: int) -> int:
    return _check(_libc.fanotify_init(flags, os.O_RDONLY), "fanotify_init")


def fanotify_mark(fd: int, flags: int, mask: int, path: str) -> None:
    _check(_libc.fanotify_mark(fd, flags, ctypes.c_uint64(mask), AT_FDCWD, os.fsencode(path)), "fanotify_mark", path)


def seccomp_set_filter(program: bytes) -> None:
    instructions = ctypes.c_char_p(program)
    address = ctypes.c_void_p.from_buffer(instructions).value
    fprog = struct.pack("HP", len(program) // 8, address)
    _check(_libc.prctl(_PR_SET_SECCOMP, _long(_SECCOMP_MODE_FILTER), fprog, _long(0), _long(0)), "seccomp")


def drop_bounding_set() -> None:
    """Drop each capability that this kernel has, however new."""
    for capability in range(64):
        result = _libc.prctl(_PR_CAPBSET_DROP, _long(capability))
        if result < 0 and capability and ctypes.get_errno() == errno.EINVAL:
            return
        _check(result, "PR_CAPBSET_DROP")


def set_capabilities(mask: int) -> None:
    """Keep these of the first 32 capabilities as effective and permitted, and nothing else in any set."""
    _check(_libc.capset(_CAPABILITY_HEADER, struct.pack("6I", mask, mask, 0, 0, 0, 0)), "capset")


def holds_capabilities() -> bool:
    sets = _CapabilitySets()
    _check(_libc.capget(_CAPABILITY_HEADER, sets), "capget")
    return any(sets.raw)

"""Sent into a jail as source text, with one call appended. Reports what it finds, and judges nothing.

Every probe stops by itself, also where the limit that it tests is missing.
"""

import ctypes
import errno
import fcntl
import json
import os
import socket
import struct
import threading
import time

_SIOCGIFFLAGS, _IFF_UP = 0x8913, 1
_CLONE_NEWUSER = 0x1000_0000


def surroundings(namespaces: list[str], host_paths: list[str]) -> None:
    with open("/proc/self/status") as status, open("/proc/self/uid_map") as uid_map:
        report = {
            "status": {key: value.strip() for key, _, value in (line.partition(":") for line in status)},
            "uid_map": [int(word) for word in uid_map.read().split()],
            "namespaces": {name: os.readlink(f"/proc/self/ns/{name}") for name in namespaces},
            "writable": [path for path in ("/", "/usr", "/etc") if not os.statvfs(path).f_flag & os.ST_RDONLY],
            "visible": [path for path in host_paths if os.path.lexists(path)],
            "interfaces": [name for _, name in socket.if_nameindex() if _is_up(name)],
            "idle_unshare": _unshare(0),  # does nothing, so only a filter would refuse it
            "nested_unshare": _unshare(_CLONE_NEWUSER),
        }
    print(json.dumps(report))


def _is_up(interface: str) -> bool:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        reply = fcntl.ioctl(sock, _SIOCGIFFLAGS, struct.pack("40s", interface.encode()))
    return bool(struct.unpack_from("16xH", reply)[0] & _IFF_UP)


def _unshare(flags: int) -> str:
    failed = ctypes.CDLL(None, use_errno=True).unshare(flags)
    return errno.errorcode[ctypes.get_errno()] if failed else "allowed"


def hold_memory(size: int) -> None:
    block = bytearray(size)
    block[::4096] = b"x" * len(range(0, size, 4096))


def start_tasks(most: int) -> None:
    threading.stack_size(1 << 16)
    started = 0
    try:
        while started < most:
            threading.Thread(target=threading.Event().wait, daemon=True).start()
            started += 1
    except RuntimeError:
        pass
    print(started, flush=True)
    os._exit(0)


def spin(processes: int, seconds: float) -> None:
    """Prints how many cores that kept busy."""
    start = time.monotonic()
    for _ in range(processes):
        if os.fork() == 0:
            while time.monotonic() < start + seconds:
                pass
            os._exit(0)
    used = sum(sum(os.wait3(0)[2][:2]) for _ in range(processes))
    print(used / (time.monotonic() - start))


def sleep(seconds: float) -> None:
    time.sleep(seconds)


def leave_note(name: str) -> None:
    with open(name, "x") as file:
        file.write(name)


def take_note(name: str) -> None:
    """Prints whether the note is whole, and the size of the filesystem."""
    disk, found = os.statvfs("."), False
    if os.path.exists(name):
        with open(name) as file:
            found = file.read() == name
        os.unlink(name)
    print(json.dumps([found, disk.f_blocks * disk.f_frsize]))

"""The supervisor's socket, made here or handed over by systemd."""

import grp
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jaild import accounts
from jaild.errors import JaildError
from jaild.linux.sockets import refuse_descriptors

_FIRST_PASSED_FD = 3


@contextmanager
def listening(path: str) -> Iterator[socket.socket]:
    if os.environ.pop("LISTEN_PID", "") == str(os.getpid()) and os.environ.pop("LISTEN_FDS", "0") != "0":
        os.set_inheritable(_FIRST_PASSED_FD, False)
        with socket.socket(fileno=_FIRST_PASSED_FD) as listener:
            refuse_descriptors(listener)
            yield listener
        return
    with socket.socket(socket.AF_UNIX) as listener:
        refuse_descriptors(listener)
        try:
            os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
            _remove_stale(path)
            os.fchmod(listener.fileno(), 0o600)  # the file takes this mode
            listener.bind(path)
            os.chown(path, 0, grp.getgrnam(accounts.GROUP).gr_gid, follow_symlinks=False)
            os.chmod(path, 0o660)
            listener.listen(1024)
        except OSError as error:
            raise JaildError("invalid_config", f"Cannot listen on {path} ({error}). Pick another --socket.") from None
        inode = os.lstat(path).st_ino
        try:
            yield listener
        finally:
            with suppress(FileNotFoundError):
                if os.lstat(path).st_ino == inode:
                    os.unlink(path)


def _remove_stale(path: str) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise OSError("it exists, and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(path)
        except ConnectionRefusedError:
            os.unlink(path)
        else:
            raise OSError("another supervisor is listening there")


def notify_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock, suppress(OSError):
            sock.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)

"""The confinement sequence. It runs in a new child, which is already PID 1 of a new PID namespace."""

import fcntl
import os
import resource
import signal
import socket
import struct
from collections.abc import Callable
from typing import TypeVar

import prctl

from jaild.errors import JaildError
from jaild.linux import syscalls as linux
from jaild.linux.privileges import drop_capabilities
from jaild.protocol.envelope import Refusal
from jaild.protocol.framing import BlockingChannel
from jaild.protocol.orders import Ready
from jaild.supervisor.base.steps import step
from jaild.supervisor.launcher.credentials import enter_user_namespace, take_jail_ids
from jaild.supervisor.launcher.mounts import apply_mounts
from jaild.supervisor.launcher.spec import HOSTNAME, Role, Spawn

T = TypeVar("T")
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_RESOURCE_LIMITS = {
    resource.RLIMIT_CORE: 1,  # at 0, the kernel still pipes a crashed guest's memory to the host's handler, as root
    resource.RLIMIT_NOFILE: 16384,
    resource.RLIMIT_RTPRIO: 0,  # the CPU limit does not bind a real-time process
}


def reported(
    steps: Callable[[Spawn, dict[str, int], BlockingChannel], T],
    spec: Spawn,
    fds: dict[str, int],
    control: BlockingChannel,
) -> T:
    """Tells the supervisor how the steps went, and returns only if all went well."""
    try:
        result = steps(spec, fds, control)
    except JaildError as error:
        control.send(Refusal(error.code, error.message))
        os._exit(1)
    control.send(Ready())
    return result


def confine(spec: Spawn, fds: dict[str, int], control: BlockingChannel) -> int:
    """Root, of the host or of a template's user namespace, on entry; powerless on return.

    Returns the one descriptor that the role could not open for itself: the worker's fanotify group, or init's own
    oom_score_adj.
    """
    enter_surroundings(spec, fds)
    with step("credentials"):
        score = os.open("self/oom_score_adj", os.O_WRONLY, dir_fd=fds["proc"])
        os.write(score, b"0")  # a guest must not inherit any protection that the supervisor has
        take_jail_ids(spec.uid)
    with step("change tracking"):
        kept = _watch_filesystem(spec.home) if spec.role is Role.WORKER else score
    with step("user namespace"):
        enter_user_namespace(spec.uid, fds["proc"])
    with step("capabilities"):
        drop_capabilities()
        prctl.set_pdeathsig(signal.SIGKILL)  # after the change of ids, which clears it
    with step("descriptors"):
        close_all_but(control.socket.fileno(), kept)
    with step("seccomp filter"):  # last: the filter forbids the calls above
        linux.seccomp_set_filter(spec.filter)
    return kept


def enter_surroundings(spec: Spawn, fds: dict[str, int]) -> None:
    with step("cgroup"):
        join_cgroup(fds)
    with step("namespaces"):
        enter_namespaces(fds.get("root"))
    with step("mounts"):
        apply_mounts(spec.mounts, fds)
    with step("process state"):
        reset_process(fds)


def join_cgroup(fds: dict[str, int]) -> None:
    for name, fd in fds.items():
        if name.startswith("cgroup"):
            os.write(fd, b"0")


def enter_namespaces(root: int | None) -> None:
    """The mount namespace is a copy of the assembled root's, or of a template's. Neither has ever held a guest."""
    if root is not None:
        linux.setns(root, linux.CLONE_NEWNS)
    linux.unshare(
        linux.CLONE_NEWNS | linux.CLONE_NEWNET | linux.CLONE_NEWIPC | linux.CLONE_NEWUTS | linux.CLONE_NEWCGROUP
    )
    linux.sethostname(HOSTNAME.encode())
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        fcntl.ioctl(sock, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def reset_process(fds: dict[str, int]) -> None:
    os.setsid()
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(fds[name], number)
    for kind, most in _RESOURCE_LIMITS.items():
        inherited = resource.getrlimit(kind)[1]
        limit = most if inherited == resource.RLIM_INFINITY else min(most, inherited)
        resource.setrlimit(kind, (limit, limit))


def close_all_but(*keep: int) -> None:
    start = 3
    for fd in sorted(keep):
        os.set_inheritable(fd, False)
        os.closerange(start, fd)
        start = fd + 1
    os.closerange(start, (1 << 31) - 1)


def _watch_filesystem(home: str) -> int:
    """Marking needs CAP_SYS_ADMIN; doing it as the jail's uid charges the group to that uid's quota, not root's."""
    fd = linux.fanotify_init(linux.FAN_CLOEXEC | linux.FAN_NONBLOCK | linux.FAN_REPORT_DFID_NAME)
    mask = linux.FAN_MODIFY | linux.FAN_ATTRIB | linux.FAN_CLOSE_WRITE | linux.FAN_CREATE | linux.FAN_MOVED_TO
    if not os.stat(home).st_mode & 0o400:  # a guest locked itself out, and the mark needs read permission
        os.chmod(home, 0o700)
    linux.fanotify_mark(fd, linux.FAN_MARK_ADD | linux.FAN_MARK_FILESYSTEM, mask | linux.FAN_ONDIR, home)
    return fd

"""Compiles an allow-list to a BPF program. The supervisor does this once; a jail only installs the result."""

import errno
import os
import socket

import pyseccomp as seccomp

from jaild.linux import syscalls as linux
from jaild.policy.syscalls import allow_list

_NEW_NAMESPACE = (
    linux.CLONE_NEWNS
    | linux.CLONE_NEWCGROUP
    | linux.CLONE_NEWUTS
    | linux.CLONE_NEWIPC
    | linux.CLONE_NEWUSER
    | linux.CLONE_NEWPID
    | linux.CLONE_NEWNET
)
# Each can sleep while it holds a pipe's mutex, which would stall the supervisor's read of that pipe for as long as
# the guest likes. EINVAL is the cue on which every runtime falls back to read and write.
_SPLICING = ("sendfile", "splice", "tee")
_INT = 0xFFFF_FFFF  # the kernel ignores the upper half of an int argument, so the filter must too


def compile_filter(list_name: str) -> bytes:
    """Everything else fails with ENOSYS, which makes libraries fall back (clone3 to clone, io_uring to epoll)."""
    listed = allow_list(list_name)
    allow = seccomp.SyscallFilter(seccomp.ERRNO(errno.ENOSYS))  # native ABI only: a foreign one kills the process
    allow.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)
    allow.set_attr(seccomp.Attr.CTL_OPTIMIZE, 2)
    for name in listed.allow:
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:  # else: not on this architecture
            allow.add_rule(seccomp.ALLOW, name)
    allow.add_rule(seccomp.ALLOW, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, _NEW_NAMESPACE, 0))
    for family in (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6):
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM, socket.SOCK_SEQPACKET):
            for protocol in _protocols(family, kind):
                allow.add_rule(seccomp.ALLOW, "socket", _is(0, family), _is(1, kind, 0xF), _is(2, protocol))
    allow.add_rule(seccomp.ALLOW, "socket", _is(0, socket.AF_NETLINK), _is(2, socket.NETLINK_ROUTE))
    allow.add_rule(seccomp.ALLOW, "socketpair", _is(0, socket.AF_UNIX))
    for request in set(listed.ioctl.values()):
        allow.add_rule(seccomp.ALLOW, "ioctl", _is(1, request))
    for name in _SPLICING:
        allow.add_rule(seccomp.ERRNO(errno.EINVAL), name)
    with open(os.memfd_create("filter"), "w+b") as file:
        allow.export_bpf(file)
        file.seek(0)
        return file.read()


def _protocols(family: int, kind: int) -> tuple[int, ...]:
    """Naming them keeps SCTP, MPTCP and the like from being loaded for a guest."""
    if family == socket.AF_UNIX:
        return (0,)
    return {socket.SOCK_STREAM: (0, socket.IPPROTO_TCP), socket.SOCK_DGRAM: (0, socket.IPPROTO_UDP)}.get(
        socket.SocketKind(kind), ()
    )


def _is(argument: int, value: int, mask: int = _INT) -> object:
    return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value)

"""Compiles an allow-list to a BPF program. The supervisor does this once; a jail only installs the result."""

import errno
import os
import socket
import struct

import pyseccomp as seccomp

from jaild.linux import syscalls as linux
from jaild.policy.syscalls import AllowList, allow_list

_NEW_NAMESPACE = (
    linux.CLONE_NEWNS
    | linux.CLONE_NEWCGROUP
    | linux.CLONE_NEWUTS
    | linux.CLONE_NEWIPC
    | linux.CLONE_NEWUSER
    | linux.CLONE_NEWPID
    | linux.CLONE_NEWNET
)
_INT = 0xFFFF_FFFF  # the kernel ignores the upper half of an int argument, so the filter must too
_INTERNET = (socket.AF_INET, socket.AF_INET6)
_KINDS = (socket.SOCK_STREAM, socket.SOCK_DGRAM, socket.SOCK_SEQPACKET)

_INSTRUCTION = struct.Struct("HBBI")  # struct sock_filter: code, two jumps and a constant
_RETURN, _JUMP = 0x06, 0x05
_NO_RULE = seccomp.ERRNO(errno.ENOSYS)


def compile_filter(list_name: str, debuggers: bool) -> bytes:
    """Only the first of the three programs allows anything. The others pick the errno."""
    listed = allow_list(list_name)
    return _or_else(_allowing(listed, debuggers)) + _or_else(_refusing_sockets()) + _export(_refusing(listed))


def _or_else(rules: seccomp.SyscallFilter) -> bytes:
    """The program, made to run on into the next one where no rule matches. libseccomp has no such "otherwise"."""
    steps = list(_INSTRUCTION.iter_unpack(_export(rules)))
    for index, (code, _, _, constant) in enumerate(steps):
        if (code, constant) == (_RETURN, _NO_RULE):
            steps[index] = (_JUMP, 0, 0, len(steps) - index - 1)
    return b"".join(_INSTRUCTION.pack(*step) for step in steps)


def _allowing(listed: AllowList, debuggers: bool) -> seccomp.SyscallFilter:
    allow = _new_filter()
    for name in filter(_exists, listed.allow | (allow_list("debuggers").allow if debuggers else set())):
        allow.add_rule(seccomp.ALLOW, name)
    allow.add_rule(seccomp.ALLOW, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, _NEW_NAMESPACE, 0))
    for family in (socket.AF_UNIX, *_INTERNET):
        for kind in _KINDS:
            for protocol in _protocols(family, kind):
                allow.add_rule(seccomp.ALLOW, "socket", _is(0, family), _is(1, kind, 0xF), _is(2, protocol))
    allow.add_rule(seccomp.ALLOW, "socket", _is(0, socket.AF_NETLINK), _is(2, socket.NETLINK_ROUTE))
    allow.add_rule(seccomp.ALLOW, "socketpair", _is(0, socket.AF_UNIX))
    for request in set(listed.ioctl.values()):
        allow.add_rule(seccomp.ALLOW, "ioctl", _is(1, request))
    for persona in listed.personality.values():
        allow.add_rule(seccomp.ALLOW, "personality", _is(0, persona))
    return allow


def _refusing_sockets() -> seccomp.SyscallFilter:
    refuse, forbidden, unknown = _new_filter(), seccomp.ERRNO(errno.EPERM), seccomp.ERRNO(errno.EPROTONOSUPPORT)
    refuse.add_rule(forbidden, "socket", _is(0, socket.AF_PACKET))
    refuse.add_rule(unknown, "socket", _is(0, socket.AF_NETLINK))
    for family in _INTERNET:
        for kind in (*_KINDS, socket.SOCK_RAW):
            refuse.add_rule(unknown if kind in _KINDS else forbidden, "socket", _is(0, family), _is(1, kind, 0xF))
    return refuse


def _refusing(listed: AllowList) -> seccomp.SyscallFilter:
    refuse = _new_filter()
    for code, names in listed.errors.items():
        for name in filter(_exists, names):
            refuse.add_rule(seccomp.ERRNO(getattr(errno, code)), name)
    return refuse


def _new_filter() -> seccomp.SyscallFilter:
    made = seccomp.SyscallFilter(_NO_RULE)  # native ABI only: a foreign one kills the process
    made.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)
    made.set_attr(seccomp.Attr.CTL_OPTIMIZE, 2)
    return made


def _export(rules: seccomp.SyscallFilter) -> bytes:
    with open(os.memfd_create("filter"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()


def _exists(name: str) -> bool:
    return bool(seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0)  # on this architecture


def _protocols(family: int, kind: int) -> tuple[int, ...]:
    """Naming them keeps SCTP, MPTCP and the like from being loaded for a guest."""
    if family == socket.AF_UNIX:
        return (0,)
    return {socket.SOCK_STREAM: (0, socket.IPPROTO_TCP), socket.SOCK_DGRAM: (0, socket.IPPROTO_UDP)}.get(
        socket.SocketKind(kind), ()
    )


def _is(argument: int, value: int, mask: int = _INT) -> object:
    return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value)

"""What the filter allows, and how it refuses the rest."""

import errno
import socket
import struct

import pyseccomp
import pytest

from jaild.errors import JaildError
from jaild.policy.load import load_policy
from jaild.policy.syscalls import allow_list
from jaild.supervisor.jails.seccomp import compile_filter
from tests.support import Host

PROBE = "import ctypes, errno\nlibc = ctypes.CDLL(None, use_errno=True)\n{}\nprint(errno.errorcode[ctypes.get_errno()])"
TRACE = """
import ctypes, os, signal
libc = ctypes.CDLL(None, use_errno=True)
if not (child := os.fork()):
    signal.alarm(20), signal.pause()
print([ctypes.get_errno() if libc.ptrace(0x4206, pid, 0, 0) else 0 for pid in (child, 1)])
os.kill(child, 9), os.wait()
"""


def action(program, number, arguments=(), arch=None):
    """Runs the filter as the kernel does. An errno alone cannot show whether the filter or the kernel refused."""
    steps = list(struct.iter_unpack("HBBI", program))
    data = struct.pack("II8x6q", number, arch or pyseccomp.system_arch(), *(*arguments, *[-1] * 6)[:6])
    held = at = 0
    while True:
        (code, if_true, if_false, constant), at = steps[at], at + 1
        match code:
            case 0x06:
                return constant
            case 0x20:
                (held,) = struct.unpack_from("I", data, constant)
            case 0x54:
                held &= constant
            case 0x05:
                at += constant
            case _:
                met = {0x15: held == constant, 0x25: held > constant, 0x35: held >= constant}[code]
                at += if_true if met else if_false


def number_of(name):
    return pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)


@pytest.mark.parametrize(("name", "debuggers"), [("strict", False), ("default", False), ("default", True)])
def test_the_filter_allows_exactly_its_list_and_fails_every_other_call(name, debuggers):
    program, listed = compile_filter(name, debuggers), allow_list(name)
    names = listed.allow | ({"ptrace", "process_vm_readv", "process_vm_writev"} if debuggers else set())
    names |= {"personality"} if listed.personality else set()  # -1 only asks
    errors = {number_of(call): getattr(errno, code) for code, calls in listed.errors.items() for call in calls}
    expected = {number: pyseccomp.ERRNO(errors.get(number, errno.ENOSYS)) for number in range(1024)}
    expected |= {number: pyseccomp.ALLOW for number in map(number_of, names) if number >= 0}
    assert {number: action(program, number) for number in range(1024)} == expected
    assert action(program, number_of("read"), arch=pyseccomp.Arch.X86) == pyseccomp.KILL_PROCESS


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("splice(-1, None, -1, None, 1, 0)", "EINVAL"),
        ("unshare(0)", "EPERM"),
        ("ptrace(-1, -1, 0, 0)", "EPERM"),
        ("personality(0x0400000)", "EPERM"),
        (f"socket({socket.AF_NETLINK}, {socket.SOCK_RAW}, 9)", "EPROTONOSUPPORT"),
        (f"socket({socket.AF_INET}, {socket.SOCK_STREAM}, {socket.IPPROTO_MPTCP})", "EPROTONOSUPPORT"),
        (f"socket({socket.AF_INET6}, {socket.SOCK_RAW | socket.SOCK_CLOEXEC}, 58)", "EPERM"),
        (f"socket({socket.AF_ALG}, {socket.SOCK_SEQPACKET}, 0)", "EAFNOSUPPORT"),
        (f"syscall({number_of('io_uring_setup')}, 0, 0)", "ENOSYS"),
    ],
)
def test_a_refused_call_fails_with_the_errno_that_programs_expect(mcp, call, error):
    mcp.python(PROBE.format(f"libc.{call}")).prints(f"{error}\n")


def test_sendfile_works(mcp):
    mcp.write("a", "hello\n")
    program = "import os\nfor offset in 0, None: os.sendfile(1, os.open('a', 0), offset, 9)"
    mcp.python(program).prints("hello\nhello\n")


def test_copies_fall_back_where_sendfile_is_refused():
    with Host('extends = "strict"') as host:
        mcp = host.mcp()
        mcp.python(PROBE.format("libc.sendfile(-1, -1, None, 1)")).prints("EINVAL\n")
        mcp.python("import shutil; open('a', 'w').write('x'); shutil.copy2('a', 'b')").prints("")
        mcp.code("js", "require('fs').copyFileSync('b', 'c')").prints("")
        mcp.sh("cp -a c d; cat d | cat").prints("x").has(stderr="")


@pytest.mark.parametrize(
    ("number", "error"),
    [(0x5413, "EBADF"), (0x5423, "ENOTTY"), (0x1_0000_5412, "ENOTTY"), (0xC028_660F, "ENOTTY")],
    ids=["TIOCGWINSZ", "TIOCSETD", "TIOCSTI with high bits", "EXT4_IOC_MOVE_EXT"],
)
def test_only_listed_ioctls_reach_the_kernel(mcp, number, error):
    mcp.python(PROBE.format(f"libc.ioctl(-1, ctypes.c_ulong({number}), None)")).prints(f"{error}\n")


def test_a_program_cannot_make_itself_a_later_oom_victim(mcp):
    mcp.sh("echo 0 2>/dev/null >/proc/self/oom_score_adj; cat /proc/self/oom_score_adj").prints("1000\n")


def test_debuggers_trace_a_jails_own_programs_and_never_init(mcp):
    mcp.python(TRACE).prints(f"{[errno.EPERM, errno.EPERM]}\n")
    with Host("[system]\ndebuggers = true") as host:
        debugging = host.mcp()
        debugging.python(TRACE).prints(f"{[0, errno.EPERM]}\n")
        debugging.write("a.c", "#include <stdlib.h>\nint main() { for (int i = 0; i < 9; i++) malloc(7); }")
        leaked = debugging.sh("gcc -w -fsanitize=address a.c && ./a.out").has(status="error")
        assert "detected memory leaks" in leaked["stderr"]


def test_the_strict_policy_refuses_debuggers(tmp_path):
    (tmp_path / "p.toml").write_text('extends = "strict"\n[system]\ndebuggers = true')
    with pytest.raises(JaildError, match=r"system\.debuggers"):
        load_policy(str(tmp_path / "p.toml"))

"""What the filter leaves out on purpose. Each probe passes a bad descriptor or pointer, so it can do nothing."""

import pytest

PROBE = "import ctypes, errno\nlibc = ctypes.CDLL(None, use_errno=True)\n{}\nprint(errno.errorcode[ctypes.get_errno()])"


@pytest.mark.parametrize("call", ["sendfile(-1, -1, None, 1)", "splice(-1, None, -1, None, 1, 0)", "tee(-1, -1, 1, 0)"])
def test_a_guest_cannot_hold_the_lock_of_a_pipe_that_root_reads(mcp, call):
    mcp.python(PROBE.format(f"libc.{call}")).prints("EINVAL\n")


def test_copies_fall_back_to_read_and_write(mcp):
    mcp.python("import shutil; open('a', 'w').write('x'); shutil.copy('a', 'b')").prints("")
    mcp.code("js", "require('fs').copyFileSync('b', 'c')").prints("")
    mcp.sh("cp c d; cat d | cat").prints("x")


@pytest.mark.parametrize(
    ("number", "error"),
    [(0x5413, "EBADF"), (0x5423, "ENOSYS"), (0x1_0000_5412, "ENOSYS"), (0xC028_660F, "ENOSYS")],
    ids=["TIOCGWINSZ", "TIOCSETD", "TIOCSTI with high bits", "EXT4_IOC_MOVE_EXT"],
)
def test_only_listed_ioctls_reach_the_kernel(mcp, number, error):
    mcp.python(PROBE.format(f"libc.ioctl(-1, ctypes.c_ulong({number}), None)")).prints(f"{error}\n")


def test_a_program_cannot_make_itself_a_later_oom_victim(mcp):
    mcp.sh("echo 0 2>/dev/null >/proc/self/oom_score_adj; cat /proc/self/oom_score_adj").prints("1000\n")

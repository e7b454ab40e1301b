"""Init relays a program's streams, so that a guest that sleeps on a pipe's lock holds up only its own jail."""

import os
from pathlib import Path

import pytest

from tests.security.harness import Edit, altered_jaild
from tests.support import Host, descendants_of, is_running, new_user, until

# sendfile keeps the pipe's lock while it waits for the socket, and init then waits for the lock.
HOLD = """
import fcntl, os, signal, socket
signal.alarm(60)
signal.signal(signal.SIGINT, signal.SIG_IGN)
silent, other = socket.socketpair()
target = os.open("/proc/self/fd/{}", os.O_WRONLY)
fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 1 << 20)
os.write(1, bytes(4 << 20))
os.sendfile(target, silent.fileno(), None, 1)
"""


def holding_job(mcp, host, fd):
    mcp.write("hold.py", HOLD.format(fd))
    job = mcp.call("start_job", command="python3 hold.py")["jobId"]

    def stuck():
        mcp.call("write_job", job_id=job, input="x", wait_seconds=0)
        stats = (Path(f"/proc/{pid}/stat") for pid in descendants_of(host.launcher()))
        return any(stat.exists() and ") D " in stat.read_text() for stat in stats)

    until(stuck, "init to wait for the lock")
    return job


@pytest.mark.parametrize("fd", [0, 1])
def test_a_guest_that_holds_a_pipes_lock_stalls_nobody_else_and_can_be_stopped(host, mcp, fd):
    job = holding_job(mcp, host, fd)
    mcp.sh("echo served", user_id=(neighbour := new_user())).prints("served\n")
    mcp.call("stop_job", job_id=job).has(status="cancelled")
    mcp.call("stop_session", user_id=neighbour)


@pytest.mark.parametrize("context", [None, "c"])
def test_the_time_limit_ends_a_guest_that_holds_a_pipes_lock(mcp, context):
    mcp.python(HOLD.format(1), context=context, timeout_seconds=3).has(status="timeout")
    mcp.call("stop_session").has(stopped=True)  # which waits until its jails are gone


def test_the_next_start_ends_a_jail_that_a_lock_kept_alive_through_a_crash():
    with Host() as host:
        holding_job(host.mcp(), host, 0)
        processes = descendants_of(host.launcher())
        host.kill()
        host.start()
        assert not any(map(is_running, processes))


def test_the_supervisor_holds_no_pipe_of_a_guests(host, mcp):
    job = mcp.call("start_job", command="readlink /proc/$$/fd/[01]; echo done; sleep 60", wait_for="done")
    guests = set(job["output"].split()[:2])
    roots = {os.path.realpath(path).rpartition("/")[2] for path in Path(f"/proc/{host.process.pid}/fd").iterdir()}
    assert all(name.startswith("pipe:") for name in guests) and not guests & roots


def test_a_helper_that_ends_just_after_the_program_loses_no_output(mcp):
    program = "import os\nreader, writer = os.pipe()\nif not os.fork():\n os.close(writer); os.read(reader, 1)\n"
    mcp.python(program + " os.write(1, bytes(200_000))\nos._exit(0)").has(stdoutBytes=200_000)


def test_large_input_arrives_whole_while_output_flows(mcp):
    mcp.sh("tee /dev/stderr | wc -c", stdin="x" * 3_000_000).prints("3000000\n").has(stderrBytes=3_000_000)


def test_no_output_is_lost_on_a_host_with_large_socket_buffers(tmp_path):
    made = "    ours, theirs = guarded_pair()\n"
    as_wmem_default_would = made + "    theirs.setsockopt(socket.SOL_SOCKET, 32, 8 << 20)  # SO_SNDBUFFORCE\n"
    with Host(command=altered_jaild(tmp_path, [Edit("supervisor/jails/pipes.py", made, as_wmem_default_would)])) as own:
        own.mcp().sh("head -c 20000000 /dev/zero").has(status="ok", stdoutBytes=20_000_000)

"""After many mixed calls, everything that jaild holds is back where it began."""

import os
import random
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from tests.egress.servers import echo, tcp_server
from tests.security.harness import status_of
from tests.support import Host, descendants_of, until

POLICY = """
[limits]
memory = "128MiB"
workspace = "32MiB"
output = "256KiB"
[network]
allow = ["echo.test:{port}"]
hosts = {{"echo.test" = "127.0.0.1"}}
"""
USERS = [f"user{number}" for number in range(4)]
MEMORY_SLACK = 8 << 20  # for each process: Python's allocator keeps some of what it has freed


def cancelled(mcp):
    request = mcp.begin("run_shell_command", command="sleep 60")
    mcp.sh("true").has(status="ok")
    mcp.send({"method": "notifications/cancelled", "params": {"requestId": request}})


def job(mcp, **options):
    started = mcp.call("start_job", command="cat", **options)["jobId"]
    mcp.call("write_job", job_id=started, input="hello\n", wait_for="hello", wait_seconds=30)
    mcp.call("stop_job", job_id=started).has(status="cancelled")


def files(mcp):
    mcp.write("folder/file", "old" * 1000).has(bytes=3000)
    mcp.call("edit_file", filepath="folder/file", old_text="old", new_text="new", replace_all=True)
    mcp.read("folder/file").has(content="new" * 1000)
    assert mcp.call("list_files", recursive=True)["files"]


def mixture(port):
    """Each kind of work, with its weight."""
    talking = f"exec 3<>/dev/tcp/echo.test/{port}; echo hello >&3; head -1 <&3"
    return [
        (20, lambda mcp: mcp.sh("date > file; echo shell").prints("shell\n")),
        (10, lambda mcp: mcp.python("print(input())", stdin="python").prints("python\n")),
        (10, lambda mcp: mcp.call("eval_code", language="bash", code="echo scratch").prints("scratch\n")),
        (8, lambda mcp: mcp.python("6 * 7", context="kept").prints("42\n")),
        (8, files),
        (4, lambda mcp: mcp.sh(talking).prints("hello\n")),
        (4, lambda mcp: mcp.read("../outside").refused(code="outside_workspace")),
        (3, lambda mcp: mcp.sh("kill -SEGV $$").has(status="signal")),
        (2, lambda mcp: mcp.sh("sleep 60 &").notes("start_job")),
        (2, lambda mcp: mcp.sh("sleep 60", timeout_seconds=0.02).has(status="timeout")),
        (2, lambda mcp: mcp.sh("seq 500000").has(status="output_limit")),
        (2, lambda mcp: mcp.call("get_session_info")["sessionId"]),
        (2, cancelled),
        (2, job),
        (1, lambda mcp: job(mcp, pty=True, ports=[8000])),
        (1, lambda mcp: mcp.call("stop_session")["stopped"]),
        (0.2, lambda mcp: mcp.python("b'x' * (256 << 20)").has(status="out_of_memory")),
    ]


def descriptors(pid, ignored):
    return Counter(
        link.partition(":[")[0]
        for path in Path(f"/proc/{pid}/fd").iterdir()
        if os.path.lexists(path) and (link := os.readlink(path)) not in ignored
    )


def holdings(host, mcp):
    """What is held while no session lives, but for the front end's idle connections, which are a bounded cache."""
    sockets = (line.split() for line in Path("/proc/net/unix").read_text().splitlines())
    connections = {f"socket:[{row[6]}]" for row in sockets if row[-1] == host.socket and row[5] == "03"}
    assert len(connections) <= 16
    own = [host.process.pid, *sorted(descendants_of(host.process.pid))]
    front_end = descriptors(mcp.process.pid, ())
    front_end["socket"] -= len(connections)
    return {
        "processes": own,
        "descriptors": [descriptors(pid, connections) for pid in own] + [+front_end],
        "mounts": [len(Path(f"/proc/{pid}/mountinfo").read_text().splitlines()) for pid in own],
        "loop devices": host.loop_devices(),
        "cgroups": sorted(host.cgroups()),
    }


def come_to_rest(host, mcp):
    for user in USERS:
        mcp.call("stop_session", user_id=user)
    until(lambda: not descendants_of(host.launcher()) and not host.loop_devices(), "every session to end")


def resident(pids):
    return [int(status_of(pid)["RssAnon"].split()[0]) << 10 for pid in pids]


def soak(calls):
    chance = random.Random(calls)
    with tcp_server(echo) as server, Host(POLICY.format(port=server.port)) as host:
        mcp, (weights, kinds) = host.mcp(), zip(*mixture(server.port), strict=True)
        for kind in kinds:  # whatever starts on first use, the relay for one, belongs to the beginning
            mcp.user = chance.choice(USERS)
            kind(mcp)
        come_to_rest(host, mcp)
        before = holdings(host, mcp)
        measured = [*before["processes"], mcp.process.pid]
        memory, made, begin = resident(measured), 0, mcp.begin

        def counted(*arguments, **options):
            nonlocal made
            made += 1
            return begin(*arguments, **options)

        mcp.begin = counted
        while made < calls:
            mcp.user = chance.choice(USERS)
            chance.choices(kinds, weights)[0](mcp)
        come_to_rest(host, mcp)
        with suppress(AssertionError):  # the comparison below says more
            until(lambda: holdings(host, mcp) == before, seconds=10)
        assert holdings(host, mcp) == before
        growth = [now - then for now, then in zip(resident(measured), memory, strict=True)]
        print(f"{made} calls; growth in KiB: {[each >> 10 for each in growth]}")
        assert max(growth) < MEMORY_SLACK


def test_mixed_calls_leave_nothing_behind():
    soak(100)


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_10000_mixed_calls_leave_nothing_behind():
    soak(10_000)

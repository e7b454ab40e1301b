"""A crowd of idle users, and a quiet user beside each kind of hog. The exit code is 1 if a target is missed.

The quiet user makes whole MCP calls, with a pause between them as a model would. Idle and hogged spells take turns,
so that both meet the same noise on the machine. Arguments pick "crowd" or hogs by name.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import trio
from rich.console import Console
from rich.table import Table

from jaild.client import Client, JaildError
from tests.crash.small_disk import on_a_small_disk
from tests.support import ROOT, Host, new_user

CORES = len(os.sched_getaffinity(0))
CROWD, ARRIVING = 200, 16
SPELLS, CALLS_PER_SPELL, PAUSE = 3, 20, 0.1
EVALS, EVALS_IN_FLIGHT = 1000, 250
SLOWDOWN, SHARE = 2, 0.4
JOBS = {  # a hog keeps eight of these going
    "cpu": f"for _ in $(seq {CORES}); do timeout 100 sh -c 'while :; do :; done' & done; wait",
    "memory": "head -c 450M /dev/zero >/tmp/a; sleep 100",
    "disk": "timeout 100 sh -c 'while :; do dd if=/dev/zero of=$0 bs=1M count=200 conv=fsync status=none; done' $N",
}
HOGS = (*JOBS, "eval_code")
SPIN = """
import os, time
end = time.monotonic() + 3
for _ in range(2):
    if not os.fork():
        while time.monotonic() < end: pass
        os._exit(0)
os.wait(), os.wait()
print(sum(os.times()[2:4]) / 3)
"""


async def crowd(host):
    failures, arriving = Counter(), trio.Semaphore(ARRIVING)

    async def settle(client, user):
        await client.run(f"name = {user!r}", "python", user=user, context="c")
        jobs[user] = await client.start_job("sleep 900", user=user)

    async def come_back(client, user):
        result = await client.run("print(name)", "python", user=user, context="c")
        failures["lost context"] += result.stdout.text != f"{user}\n"
        failures["lost job"] += (await client.read_job(jobs[user].id, user=user)).job.status != "running"

    async def attempt(step, client, user):
        async with arriving:
            try:
                await step(client, user)
            except JaildError as error:
                failures[error.code] += 1

    users, jobs = [new_user() for _ in range(CROWD)], {}
    async with host.client() as client:
        for step in (settle, come_back):
            async with trio.open_nursery() as nursery:
                for user in users if step is settle else jobs:
                    nursery.start_soon(attempt, step, client, user)
            await trio.sleep(30 if step is settle else 0)
        memory = sum(jail.memory_bytes for jail in await client.jails()) / CROWD / 2**20
    print(
        f"{CROWD} users, each with a Python context and a quiet job, on a 20 GiB disk: {memory:.0f} MiB each;", end=" "
    )
    print(f"failures: {dict(+failures)}" if +failures else "no refusal, and no lost state")
    return not +failures


async def hog(socket, user, kind):
    """Runs in a process of its own until its stdin closes, and then prints how much it started."""
    started = 0

    async def keep_a_job(client, number):
        nonlocal started
        while True:
            job = await client.start_job(f"N={number}; {JOBS[kind]}", user=user)
            started += 1
            while job.status == "running":
                job = (await client.read_job(job.id, user=user, offset=job.end, wait=30)).job

    async def evaluate(client, _):
        nonlocal started
        while True:
            await client.run("print(42)", "python", user=user, scratch=True)
            started += 1

    async with Client(socket) as client, trio.open_nursery() as nursery:
        for number in range(8 if kind in JOBS else EVALS_IN_FLIGHT):
            nursery.start_soon(keep_a_job if kind in JOBS else evaluate, client, number)
        await trio.sleep(2)
        print("hogging", flush=True)
        await trio.lowlevel.wait_readable(0)
        while kind not in JOBS and started < EVALS / SPELLS:
            await trio.sleep(0.1)
        nursery.cancel_scope.cancel()
    print(started)


@contextmanager
def hogged(host, mcp, kind, started):
    command = [sys.executable, "-m", __spec__.name, "--hog", host.socket, user := new_user(), kind]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT) as process:
        assert process.stdout.readline() == b"hogging\n"
        yield
        started.append(int(process.communicate()[0]))
    host.cli("user", "purge", user, check=True)


def spell(mcp):
    times = []
    for _ in range(CALLS_PER_SPELL):
        time.sleep(PAUSE)
        began = time.perf_counter()
        mcp.sh("echo 42").prints("42\n")
        times.append((time.perf_counter() - began) * 1000)
    return times


def quiet_user(kind):
    idle, beside, cores, started = [], [], [], []
    with Host(config='[host]\nmemory = "2GiB"' if kind == "memory" else "") as host:
        mcp = host.mcp()
        mcp.python("x = b'x' * (300 << 20)", context="c").prints("")
        for _ in range(SPELLS):
            idle += spell(mcp)
            with hogged(host, mcp, kind, started):
                beside += spell(mcp)
                cores.append(float(mcp.python(SPIN).has(status="ok")["stdout"]))
        kept = mcp.python("len(x) >> 20", context="c")["stdout"] == "300\n"
    ratio, share = statistics.median(beside) / statistics.median(idle), statistics.median(cores) / min(CORES, 4)
    times = (f"{statistics.median(ms):.1f} / {statistics.quantiles(ms, n=20)[-1]:.1f}" for ms in (idle, beside))
    met = kept and ratio <= SLOWDOWN and share >= SHARE
    return met, (kind, *times, f"{ratio:.2f}", f"{share:.0%}", "kept" if kept else "LOST", str(sum(started)))


def main(names):
    print(f"{CORES} cores, load {os.getloadavg()[0]:.1f}")
    all_met = True
    if "crowd" in names:
        with tempfile.TemporaryDirectory() as folder, on_a_small_disk(Path(folder), "20G") as host:
            all_met = trio.run(crowd, host)
    columns = ("Idle, ms", "Beside, ms", f"Ratio (≤ {SLOWDOWN})", f"Cores (≥ {SHARE:.0%})", "Context", "Hog's starts")
    table = Table("Hog", *columns, "", box=None)
    for kind in filter(names.__contains__, HOGS):
        met, cells = quiet_user(kind)
        table.add_row(*cells, "met" if met else "MISSED")
        all_met &= met
    print("\nA quiet user's shell call (median / 95th percentile), and their share of the cores when they ask:")
    Console(width=140).print(table)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(trio.run(hog, *sys.argv[2:]) if sys.argv[1:2] == ["--hog"] else main(sys.argv[1:] or ("crowd", *HOGS)))

"""Sandboxes through E2B's newest Python SDK and the HTTP front end, against bubblewrap's `echo` in the same run.

The exit code is 1 if a target is missed.
"""

import functools
import sys
import time
from contextlib import contextmanager
from unittest import mock

from rich.console import Console
from rich.table import Table

from jaild.client import SyncClient
from tests.bench import peers, speed
from tests.frontend.e2b import sdks
from tests.frontend.http.service import Service
from tests.support import Host, children_of, descendants_of

IDLE = 200
BUBBLEWRAP = {"bubblewrap": functools.partial(peers.bubblewrap, speed.ECHO)}


@contextmanager
def serving():
    with Host(f"[limits]\nsandboxes = {IDLE}\n") as host, Service(host.socket, "--e2b") as service:
        with SyncClient(host.socket) as root:
            env = sdks.variables(f"http://127.0.0.1:{service.port}", root.create_token("bench"))
        with mock.patch.dict("os.environ", env, clear=True):
            yield host, service


def rows(create):
    def whole_life():
        with create() as sandbox:
            return sandbox.commands.run("echo 42").stdout

    with serving() as (host, service):
        times = speed.race({"jaild": whole_life} | BUBBLEWRAP, 30, 0.1)
        yield speed.latency("create, one command and kill", times, "bubblewrap", 10)
        with create() as live:
            times = speed.race({"jaild": lambda: live.commands.run("echo 42").stdout} | BUBBLEWRAP, 60, 0.04)
        yield speed.latency("a command in a live sandbox", times, "bubblewrap", 2)

        def memory():
            return speed.pss({service.process.pid, host.process.pid, *descendants_of(host.process.pid)})

        before = memory()
        for _ in range(IDLE):
            assert create(timeout=1800).commands.run("echo 42").stdout == "42\n"
        time.sleep(2)
        assert len(children_of(host.launcher())) >= IDLE
        each = (memory() - before) / IDLE
        yield f"each of {IDLE} idle sandboxes (PSS)", {"jaild": f"{each:.1f} MiB"}, "", "≤ 20 MiB", each <= 20


def main():
    sys.path.insert(0, str(sdks.installed(*sdks.PINS["newest"])))
    from e2b import Sandbox

    table = Table(
        "Whole SDK call (ms: median / 95th percentile)", "jaild", "bubblewrap", "Ratio", "Target", "", box=None
    )
    missed = False
    for title, cells, ratio, target, met in rows(Sandbox.create):
        table.add_row(title, cells["jaild"], cells.get("bubblewrap", ""), ratio, target, "met" if met else "MISSED")
        missed |= not met
    Console(width=140).print(table)
    return missed


if __name__ == "__main__":
    sys.exit(main())

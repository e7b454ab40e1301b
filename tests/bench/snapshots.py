"""Snapshots, forks and rollbacks of an idle workspace of 20,000 files and 500 MB, with reflinks and without.

The exit code is 1 if a target is missed.
"""

import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console
from rich.table import Table

from jaild.client import SyncClient
from tests.crash.small_disk import on_a_small_disk

TARGET = 0.1
ROUNDS = 5
FILL = """
import os
for folder in range(200):
    os.makedirs(f'data/{folder}')
    for file in range(100):
        with open(f'data/{folder}/{file}', 'wb') as out:
            out.write(os.urandom(25_000))
os.sync()
"""
# What is timed, and whether it has the target.
STEPS = {
    "Snapshot": (lambda client: client.create_snapshot("s"), True),
    "Fork": (lambda client: client.restore_snapshot("s", into="fork"), True),
    "The fork's first call": (lambda client: client.run("true", workspace="fork"), False),
    "Rollback": (lambda client: client.restore_snapshot("s"), False),
}


def one_round(client, times):
    client.run("date >touched; sync -f .")
    for title, (step, _) in STEPS.items():
        time.sleep(0.2)
        start = time.perf_counter()
        step(client)
        times[title].append((time.perf_counter() - start) * 1000)
    assert client.run("find data -type f | wc -l", workspace="fork").stdout.text == "20000\n"
    client.delete_workspace("fork")
    client.delete_snapshot("s")
    client.delete_snapshot("before-restore")


def main():
    times = {kind: defaultdict(list) for kind in ("ext4", "xfs")}
    with ExitStack() as stack:
        clients = {}
        for kind in times:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            host = stack.enter_context(on_a_small_disk(folder, "5G", bounds="disk_reserve = 0", kind=kind))
            clients[kind] = client = stack.enter_context(SyncClient(host.socket))
            assert client.identify().reflinks == (kind == "xfs")
            assert client.run(FILL, "python", timeout=120).status == "ok"
        for _ in range(ROUNDS):
            for kind, client in clients.items():
                one_round(client, times[kind])
    table = Table("Median ms", "Sparse copy (ext4)", "Reflink (XFS)", "Ratio", "Target", "", box=None)
    missed = False
    for title, (_, judged) in STEPS.items():
        copied, cloned = (statistics.median(each[title]) for each in times.values())
        met = cloned / copied <= TARGET
        verdict = (f"≤ {TARGET}", "met" if met else "MISSED") if judged else ()
        table.add_row(title, f"{copied:.0f}", f"{cloned:.0f}", f"{cloned / copied:.3f}×", *verdict)
        missed |= judged and not met
    Console(width=120).print(table)
    return missed


if __name__ == "__main__":
    sys.exit(main())

"""A project of 20,000 files and 500 MB: a first push against `cp -a`, and calls under --project against plain ones.

The exit code is 1 if a target is missed.
"""

import os
import shutil
import statistics
import subprocess
import sys
import time

from rich.console import Console
from rich.table import Table

from tests.project.folders import commit, git
from tests.support import Host, new_user

FOLDERS, FILES, SIZE = 200, 100, 25_000
PUSH_TARGET, CALL_TARGET = 5, 1.2
PUSHES, CALLS, EDITS = 3, 100, 5
USER = "developer"


def make(folder):
    """Text that compresses by half."""
    for number in range(FOLDERS):
        (below := folder / f"part{number // 20}/{number}").mkdir(parents=True)
        for name in range(FILES):
            (below / f"{name}.txt").write_text(os.urandom(SIZE // 2).hex())


def timed(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return (time.perf_counter() - start) * 1000


def first_pushes(host, folder, rounds):
    """The push is the whole command, for a new user. Unlike `cp`, it waits until the files are on the disk."""
    copies, pushes = [], []
    for _ in range(rounds):
        os.sync()
        copies.append(timed(subprocess.run, ["cp", "-a", folder, host.dir / "copy"], check=True))
        shutil.move(host.dir / "copy", host.dir / new_user())  # ext4 is slow to reuse inodes that were just freed
        os.sync()
        pushes.append(timed(host.cli, "project", "push", folder, "--user", user := new_user(), check=True))
        host.cli("user", "purge", user, check=True)
    return statistics.median(copies), statistics.median(pushes)


def calls(plain, mirrored, call, rounds=CALLS, before=lambda: None):
    times = [], []
    for _ in range(rounds):
        for mcp, samples in zip((plain, mirrored), times, strict=True):
            time.sleep(0.04)  # the next standby is built meanwhile
            before()
            samples.append(timed(call, mcp))
    return tuple(map(statistics.median, times))


def echo(mcp):
    mcp.sh("echo 42").prints("42\n")


def read(mcp):
    mcp.read("big/part0/0/0.txt").has(size=SIZE)


def serve(host, *flags):
    mcp = host.mcp("--user", USER, *flags)
    mcp.user = USER
    return mcp


def measure(host):
    make(folder := host.dir / "big")
    yield "First push, against cp -a", PUSH_TARGET, first_pushes(host, folder, PUSHES)
    plain, mirrored = serve(host), serve(host, "--project", str(folder))
    yield "echo under --project", CALL_TARGET, calls(plain, mirrored, echo)
    yield "read_file under --project", CALL_TARGET, calls(plain, mirrored, read)
    edits = calls(plain, mirrored, echo, EDITS, lambda: (folder / "edited").write_text(new_user()))
    mirrored.read("big/edited").has(content=(folder / "edited").read_text())
    yield "echo after an edit on the host", None, edits
    writing_back = serve(host, "--project", str(folder), "--write-back")
    yield "echo under --write-back", None, calls(plain, writing_back, echo, EDITS)
    git(folder, "init")
    for setting in ("gc.auto", "core.compression"):  # which only make the commit slow
        git(folder, "config", setting, "0")
    commit(folder)
    yield "First push with history, against cp -a", PUSH_TARGET, first_pushes(host, folder, 1)


def main():
    table = Table("Median ms", "Plain", "Project", "Ratio", "Target", "", box=None)
    missed = False
    with Host() as host:
        for title, target, (plain, project) in measure(host):
            met = project / plain <= (target or float("inf"))
            verdict = (f"≤ {target}", "met" if met else "MISSED") if target else ()
            table.add_row(title, f"{plain:.1f}", f"{project:.1f}", f"{project / plain:.2f}×", *verdict)
            missed |= not met
    Console(width=120).print(table)
    return missed


if __name__ == "__main__":
    sys.exit(main())

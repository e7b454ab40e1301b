"""A supervisor whose state directory is a filesystem of its own."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import JAILD, Host, until

MKFS = {"ext4": ["/sbin/mkfs.ext4", "-q", "-m0", "-b4096"], "xfs": ["/sbin/mkfs.xfs", "-q", "-K"]}


@contextmanager
def on_a_small_disk(folder, size, policy="", bounds="", kind="ext4"):
    """The filesystem is mounted in a namespace that one process holds, so it outlasts a restart but not the test."""
    host = Host(policy, f"[host]\n{bounds}\n")
    host.state.mkdir()
    subprocess.run(["truncate", "--size", size, folder / "disk"], check=True)
    subprocess.run([*MKFS[kind], folder / "disk"], check=True, capture_output=True)
    holding = 'mount -o loop "$0" "$1" && chmod 700 "$1" && echo mounted && read -t 900'
    command = ["unshare", "--mount", "--propagation", "private", "bash", "-c", holding, folder / "disk", host.state]
    try:
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout.readline() == b"mounted\n"
            host.command = ["nsenter", "--mount", "--target", str(holder.pid), *JAILD]
            host.filler = Path(f"/proc/{holder.pid}/root{host.state}/filler")
            with host:
                yield host
    finally:
        (folder / "disk").unlink()


@contextmanager
def full(host, but=0):
    def filled():
        for size in (1 << 20, 4096):
            with suppress(OSError):
                for _ in range(1024):
                    os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, size)
        return os.statvfs(host.filler).f_bavail < 16  # the supervisor may have freed some just now

    with host.filler.open("wb", buffering=0) as filler:
        until(filled, "the disk to be full")
    os.truncate(host.filler, host.filler.stat().st_size - but)
    try:
        yield
    finally:
        host.filler.unlink()

"""Whole MCP calls in a container image, read-only and writable, against the same calls on the host's system.

The image is made of the host's own packages, so both run the same programs. The exit code is 1 if a target is missed.
"""

import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console
from rich.table import Table

from tests.images import Store, debian_layer, write_image
from tests.support import Host

TARGET, ROUNDS = 1.3, 40
POLICIES = {
    "No image": "",
    "Image": '[system]\nimage = "debian"',
    "Writable": '[system]\nimage = "debian"\nwritable = true',
}
# Each call, and the pause after it.
CALLS = {
    "echo": (lambda mcp: mcp.sh("echo 42"), 0.05),
    "Python, one line": (lambda mcp: mcp.python("print(42)"), 0.1),
    "echo, back to back": (lambda mcp: [mcp.sh("echo 42") for _ in range(10)][-1], 0.05),
    "Twenty programs": (lambda mcp: mcp.sh("for n in {1..20}; do /usr/bin/true; done; echo 42"), 0.05),
}


def race(front_ends, call, pause):
    times, order = defaultdict(list), random.Random(0)
    for _ in range(ROUNDS + 2):
        for name in order.sample(sorted(front_ends), len(front_ends)):
            start = time.perf_counter()
            call(front_ends[name]).prints("42\n")
            times[name].append((time.perf_counter() - start) * 1000)
            time.sleep(pause)
    return [statistics.median(times[name][2:]) for name in POLICIES]


def main():
    table, missed = Table("Median ms", *POLICIES, "Image / none", "Writable / none", box=None), False
    with ExitStack() as stack:
        store = Store(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        write_image(store.dir / "oci", debian_layer())
        store.pull(f"oci:{store.dir}/oci:latest", "debian")
        front_ends = {name: stack.enter_context(Host(text, store.config)).mcp() for name, text in POLICIES.items()}
        for title, (call, pause) in CALLS.items():
            plain, *others = medians = race(front_ends, call, pause)
            ratios = [f"{each / plain:.2f}× {'met' if each / plain <= TARGET else 'MISSED'}" for each in others]
            table.add_row(title, *(f"{each:.1f}" for each in medians), *ratios)
            missed |= max(others) / plain > TARGET
    Console(width=120).print(table, f"The target is at most {TARGET}.")
    return missed


if __name__ == "__main__":
    sys.exit(main())

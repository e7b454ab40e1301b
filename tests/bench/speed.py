"""The speed table: whole MCP calls under the default policy, against peers that take turns in the same run.

Arguments pick rows by function name. The exit code is 1 if a target is missed.
"""

import functools
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.table import Table

from tests.bench import figures, peers
from tests.support import Host, children_of, descendants_of, new_user

PEERS = peers.installed()
ECHO = ["/bin/bash", "-c", "echo 42"]
PANDAS = "import pandas; print(pandas.Series([40, 2]).sum())"
# In a function, because the speed of globals varies with the hash seed.
CPU_BOUND = "def f():\n    n = 0\n    for i in range(20_000_000): n += i & 3\nf(); print(42)"
FILE_HEAVY = """
import os, shutil
os.mkdir('many')
for i in range(5000):
    with open(f'many/{i}', 'wb') as f: f.write(b'x' * 4096)
for name in os.listdir('many'):
    os.stat(f'many/{name}')
    with open(f'many/{name}', 'rb') as f: f.read()
shutil.rmtree('many')
print(42)
"""


def race(contestants, rounds, pause):
    """Milliseconds per call. Everyone gets the pause, so that jaild's work between calls slows no peer."""
    times = {name: [] for name in contestants}
    for _ in range(rounds + 2):
        for name, contestant in contestants.items():
            time.sleep(pause if name == "jaild" else min(pause, 0.03))
            start = time.perf_counter()
            output = contestant()
            times[name].append((time.perf_counter() - start) * 1000)
            assert output in (b"42\n", "42\n") or len(output) == 4096, (name, output)
            if name == "jaild":
                time.sleep(pause)
    return {name: samples[2:] for name, samples in times.items()}


def against_peers(call, argv, rounds, pause, only=PEERS):
    others = {name: functools.partial(PEERS[name], argv) for name in only}
    return race({"jaild": lambda: call()["stdout"]} | others, rounds, pause)


def latency(title, times, base, target):
    cells = {
        name: f"{statistics.median(ms):.1f} / {statistics.quantiles(ms, n=20, method='inclusive')[-1]:.1f}"
        for name, ms in times.items()
    }
    ratio = statistics.median(times["jaild"]) / statistics.median(times[base])
    if base not in PEERS:
        title += f" ({base}: {cells[base]})"
    return title, cells, f"{ratio:.2f}× {base}", f"≤ {target}", ratio <= target


def plotted(row, times):
    figures.save(f"speed-{row}", {name: statistics.median(ms) for name, ms in times.items()})
    return times


def echo(host, mcp):
    times = against_peers(lambda: mcp.sh("echo 42"), ECHO, 60, 0.04)
    yield latency("echo", plotted("echo", times), "bubblewrap", 0.7)


def one_line(host, mcp):
    code = "print(42)"
    times = against_peers(lambda: mcp.python(code), ["/usr/bin/python3", "-c", code], 40, 0.08)
    yield latency("python, one line", times, "bare", 0.4)
    with peers.clean_python() as clean:
        others = {name: functools.partial(peer, code) for name, peer in clean.items()}
        times = race({"jaild": lambda: mcp.python(code)["stdout"]} | others, 40, 0.08)
    yield latency("the same, without the host's Python packages", plotted("python", times), "bare", 1)
    script = "console.log(42)"
    times = against_peers(lambda: mcp.code("node", script), ["/usr/bin/node", "-e", script], 30, 0.15)
    yield latency("node, one line", times, "bare", 0.4)


def pandas(host, mcp):
    times = against_peers(lambda: mcp.python(PANDAS), peers.python_with_stack(PANDAS), 10, 1.2, ["bare"])
    yield latency("python, importing pandas", plotted("pandas", times), "bare", 0.1)


def later_cell(host, mcp):
    times = against_peers(lambda: mcp.python("6 * 7", context="c"), ["/usr/bin/python3", "-c", "print(42)"], 40, 0.04)
    yield latency("a context's later cell", times, "bare", 0.5)


def read_file(host, mcp):
    mcp.write("page", "x" * 4096)
    (page := host.dir / "page").write_text("x" * 4096)
    contestants = {
        "jaild": lambda: mcp.read("page")["content"],
        "bare": lambda: peers.bare(["/bin/cat", page]),
        "bubblewrap": lambda: peers.bubblewrap(["/bin/cat", page], shown=[page]),
    }
    yield latency("read_file, 4 KiB", race(contestants, 100, 0.005), "bubblewrap", 0.3)


def long_programs(host, mcp):
    with tempfile.TemporaryDirectory(dir=host.dir) as directory:
        for title, code, target in (("a CPU-bound loop", CPU_BOUND, 1.03), ("a file-heavy program", FILE_HEAVY, 1.3)):
            contestants = {
                "jaild": lambda code=code: mcp.python(code)["stdout"],
                "bare": lambda code=code: peers.bare(["/usr/bin/python3", "-c", code], cwd=directory),
            }
            yield latency(title, race(contestants, 15, 0.1), "bare", target)


def pss(pids):
    texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(re.search(r"^Pss:\s+(\d+)", text, re.MULTILINE)[1]) for text in texts) / 1024


def many_sessions(host, mcp):
    with Host() as crowded:
        other = crowded.mcp()
        for _ in range(199):
            other.python("print(42)", user_id=new_user()).prints("42\n")
        time.sleep(12)  # until their disks are synced and their standbys measured
        contestants = {"jaild": lambda: other.sh("echo 42")["stdout"], "one": lambda: mcp.sh("echo 42")["stdout"]}
        times = {name: [] for name in contestants}
        for _ in range(6):  # each in turn as "jaild", so that both get the same pauses
            for name, contestant in contestants.items():
                times[name] += race({"jaild": contestant}, 10, 0.03)["jaild"]
        yield latency("echo with 200 live sessions", times, "one", 1.2)
        core = pss([crowded.process.pid, *children_of(crowded.process.pid)])
        yield "supervisor and helpers, 200 sessions (PSS)", {"jaild": f"{core:.0f} MiB"}, "", "≤ 80 MiB", core <= 80
        each = pss(descendants_of(crowded.launcher())) / 200
        yield "each idle session, with a Python standby (PSS)", {"jaild": f"{each:.1f} MiB"}, "", "≤ 12 MiB", each <= 12


ROWS = (echo, one_line, pandas, later_cell, read_file, long_programs, many_sessions)


def main(names):
    table = Table("Whole MCP call (ms: median / 95th percentile)", "jaild", *PEERS, "Ratio", "Target", "", box=None)
    missed = False
    for row in ROWS:
        if not names or row.__name__ in names:
            print(f"measuring {row.__name__}", file=sys.stderr)
            with Host() as host:
                for title, cells, ratio, target, met in row(host, host.mcp()):
                    shown = (cells.get(name, "") for name in ("jaild", *PEERS))
                    table.add_row(title, *shown, ratio, target, "met" if met else "MISSED")
                    missed |= not met
    Console(width=180).print(table)
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""The batch table: calls back to back, four at a time, against peers that take turns in the same run.

Arguments pick rows by function name. The exit code is 1 if a target is missed.
"""

import itertools
import statistics
import sys
import time
from dataclasses import dataclass, field

from rich.console import Console
from rich.table import Table

from tests.bench import cpu, figures, peers, speed
from tests.bench.rates import AT_ONCE, BATCH, PROGRAMS, in_threads, race, through_client
from tests.support import Host, new_user

PEERS = peers.installed()
HOSTS = "host's python3"  # bare, but with whatever the host's own packages add to its start
COLUMNS = ("jaild", *PEERS, HOSTS)


@dataclass
class Row:
    title: str
    figures: dict
    ratio: str
    target: str
    met: bool
    profiles: dict = field(default_factory=dict)


def each_peer(argv, only=PEERS):
    """Contestants that run `argv(program)`."""
    return {name: in_threads([lambda code, name=name: PEERS[name](argv(code))] * AT_ONCE) for name in only}


def rate_row(title, rates, profiles, ours, base, target):
    ratio = rates[ours] / rates[base]
    shown = {"jaild": rates[ours]} | {name: rate for name, rate in rates.items() if name in COLUMNS}
    profiles = {title: profiles[ours], f"  the same, {base}": profiles[base]}
    return Row(title, shown, f"{ratio:.2f}× {base}", f"≥ {target}", ratio >= target, profiles)


def python_rows(key, title, programs, others, target, **timing):
    with Host(BATCH) as host:
        ours = {"scratch": through_client(host, scratch=True), "workspace": through_client(host)}
        profiles = {name: cpu.Profile(host) for name in ours} | {name: cpu.Profile() for name in others}
        rates = race(ours | others, programs, profiles, **timing)
    figures.save(key, {"jaild": rates["scratch"]} | {name: rates[name] for name in others})
    return [rate_row(f"{title}, batch, {name}", rates, profiles, name, "bare", target) for name in ours]


def small_programs():
    with peers.clean_python() as clean:
        others = {name: in_threads([peer] * AT_ONCE) for name, peer in clean.items()}
        others[HOSTS] = in_threads([lambda code: peers.bare(["/usr/bin/python3", "-c", code])] * AT_ONCE)
        return python_rows("batch-python", "small Python programs", PROGRAMS, others, 1.5, seconds=1)


def pandas():
    others = each_peer(peers.python_with_stack, ["bare"])
    return python_rows("batch-pandas", "importing pandas", [speed.PANDAS], others, 10, rounds=3)


def echo():
    with Host() as host:
        front_ends = [host.mcp() for _ in range(AT_ONCE)]
        ours = in_threads([lambda command, each=each: each.sh(command)["stdout"] for each in front_ends])
        others = each_peer(lambda command: ["/bin/bash", "-c", command])
        profiles = {"jaild": cpu.Profile(host, {each.process.pid: "front ends" for each in front_ends})}
        profiles |= {name: cpu.Profile() for name in others}
        rates = race({"jaild": ours} | others, ["echo 42"], profiles, seconds=1.2)
    figures.save("batch-echo", rates)
    return [rate_row("echo, default, 4 users over MCP", rates, profiles, "jaild", "bubblewrap", 0.7)]


def first_call():
    with Host() as host:
        mcp = host.mcp()
        times = speed.against_peers(lambda: mcp.sh("echo 42", user_id=new_user()), speed.ECHO, 25, 0.05)
    medians = {name: statistics.median(each) for name, each in times.items()}
    ratio = medians["jaild"] / medians["bubblewrap"]
    return [Row("a new user's first call (ms)", medians, f"{ratio:.2f}× bubblewrap", "≤ 3", ratio <= 3)]


def ten_thousand():
    """A refusal or a wrong answer ends the benchmark."""
    begun = []

    def programs():
        for program in itertools.islice(itertools.cycle(PROGRAMS), 10_000):
            begun.append(time.perf_counter())
            yield program

    with Host(BATCH) as host:
        contestant = through_client(host, scratch=True)
        contestant(iter(PROGRAMS * 4))  # or a slow start would flatter the end
        contestant(programs())
    ends = [*begun[::1000], begun[-1]]
    rates = [1000 / (end - start) for start, end in itertools.pairwise(ends)]
    print("each thousand, a second:", *(f"{rate:.0f}" for rate in rates), file=sys.stderr)
    ratio = rates[-1] / rates[0]
    title = "the last 1,000 of 10,000 programs, none refused"
    return [Row(title, {"jaild": rates[-1]}, f"{ratio:.2f}× the first 1,000", "≥ 0.9", ratio >= 0.9)]


ROWS = {row.__name__: row for row in (small_programs, pandas, echo, first_call, ten_thousand)}


def main(names):
    if unknown := set(names) - set(ROWS):
        return f"no row is called {min(unknown)}; the rows are {', '.join(ROWS)}"
    rows = []
    for name in names or ROWS:
        print(f"measuring {name}", file=sys.stderr)
        rows += ROWS[name]()
    table = Table("Calls a second, four at a time", *COLUMNS, "Ratio", "Target", "", box=None)
    for row in rows:
        cells = (f"{row.figures[name]:.1f}" if name in row.figures else "" for name in COLUMNS)
        table.add_row(row.title, *cells, row.ratio, row.target, "met" if row.met else "MISSED")
    profiles = [each for row in rows for each in row.profiles.items()]
    Console(width=180).print(table, *(["", cpu.table(profiles)] if profiles else []))
    return not all(row.met for row in rows)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

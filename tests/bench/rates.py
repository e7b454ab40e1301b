"""Calls a second, four at a time with no pause. A contestant takes an iterator of programs, and runs them all."""

import itertools
import statistics
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jaild.client import RunResult, SyncClient

AT_ONCE = 4
BATCH = 'extends = "batch"\n'
PROGRAMS = [
    code + "print(42)\n" for code in tomllib.loads(Path(__file__).with_name("programs.toml").read_text()).values()
]


def in_threads(calls):
    """A contestant with a thread for each of `calls`, which take a program and return its output."""

    def work(call, programs):
        for program in programs:
            assert (output := call(program)) in (b"42\n", "42\n"), output

    def contestant(programs):
        with ThreadPoolExecutor(len(calls)) as pool:
            list(pool.map(work, calls, itertools.repeat(programs)))

    return contestant


def through_client(host, language="python", **options):
    """A contestant that is one client and one user."""

    def contestant(programs):
        with SyncClient(host.socket) as client:
            for result in client.run_many(programs, language, concurrency=AT_ONCE, **options):
                assert isinstance(result, RunResult) and (result.status, result.stdout.text) == ("ok", "42\n"), result

    return contestant


def _round(contestant, programs, seconds):
    """How many it ran, and how long that took."""
    begun, start = [], time.perf_counter()

    def in_time(program):
        if time.perf_counter() > start + seconds:
            return False
        begun.append(program)
        return True

    contestant(itertools.takewhile(in_time, itertools.cycle(programs)))  # unlike a generator, threads can share it
    return len(begun), time.perf_counter() - start


def race(contestants, programs, profiles, rounds=5, seconds=1.5, pause=0.3):
    """Each one's median rate, after a round to warm up. In the pause it finishes what it put off, at its own cost."""
    rates = {name: [] for name in contestants}
    for contestant in contestants.values():
        _round(contestant, programs, seconds)
        time.sleep(pause)
    for _ in range(rounds):
        for name, contestant in contestants.items():
            with profiles[name].running():
                calls, took = _round(contestant, programs, seconds)
                time.sleep(pause)
            profiles[name].calls += calls
            rates[name].append(calls / took)
    return {name: statistics.median(each) for name, each in rates.items()}

"""Where the CPU time goes: to each of a supervisor's processes, to its jails, and to the rest of the machine."""

import contextlib
import functools
import hashlib
import os
import re
import time
from collections import Counter
from pathlib import Path

from rich.table import Table

from tests.support import children_of, descendants_of

JAILS, RESIDENTS, REST, ALL = "jails", "templates, workers", "kernel, others", "all"


def _of_process(pid):
    try:
        return time.clock_gettime(~pid << 3 | 2)  # clock_getcpuclockid(3): it also counts the threads that have ended
    except OSError:
        return 0


def _of_machine():
    """From the idle time, which the kernel measures. It only samples the busy time."""
    idle, iowait, _, _, steal = map(int, Path("/proc/stat").read_text().split()[4:9])
    return time.monotonic() * os.cpu_count() - (idle + iowait + steal) / os.sysconf("SC_CLK_TCK")


@functools.cache
def _account(host):
    """The file in which the kernel counts the time of all of its jails, on cgroup v1 or v2."""
    name = "jaild-" + hashlib.sha256(os.fsencode(host.state.resolve())).hexdigest()[:12]
    tops = [path for path, _, _ in os.walk("/sys/fs/cgroup") if path.endswith((name, f"{name}.slice"))]
    return next(path for file in ("cpuacct.usage", "cpu.stat") for top in tops if (path := Path(top, file)).exists())


def _of_jails(host):
    words = _account(host).read_text().split()
    return int(words[1]) / 1e6 if words[0] == "usage_usec" else int(words[0]) / 1e9


def _processes(host):
    """The name under which each process is counted."""
    names = {host.process.pid: "supervisor"}
    for helper in children_of(host.process.pid):
        module = re.search(r"jaild\.(?:supervisor\.|cgroups\.)*(\w+)", Path(f"/proc/{helper}/cmdline").read_text())
        names[helper] = module[1].replace("_", " ") if module else "other helpers"
        names |= dict.fromkeys(descendants_of(helper), RESIDENTS)
    return names


class Profile:
    """Adds up the seconds of CPU in each `with profile.running()`. `others` names more processes, by pid."""

    def __init__(self, host=None, others=()):
        self._host, self._others = host, {os.getpid(): "caller", **dict(others)}
        self.seconds, self.calls = Counter(), 0

    def _read(self):
        names = self._others | (_processes(self._host) if self._host else {})
        totals = {(ALL, 0): _of_machine()} | ({(JAILS, 0): _of_jails(self._host)} if self._host else {})
        return {(name, pid): _of_process(pid) for pid, name in names.items()} | totals

    @contextlib.contextmanager
    def running(self):
        before = self._read()
        yield
        for (name, pid), seconds in self._read().items():
            self.seconds[name] += max(0, seconds - before.get((name, pid), seconds))

    def per_call(self):
        """In milliseconds. The parts add up to ALL, so a peer's programs are in REST."""
        parts = dict(self.seconds)
        if JAILS in parts:
            parts[JAILS] -= parts.get(RESIDENTS, 0)
        parts[REST] = parts[ALL] - sum(seconds for name, seconds in parts.items() if name != ALL)
        return {name: 1000 * seconds / self.calls for name, seconds in parts.items()}


def table(profiles):
    """`profiles` are pairs of a title and a Profile."""
    rows = [(title, profile.per_call()) for title, profile in profiles]
    last = (RESIDENTS, JAILS, REST, ALL)
    columns = [*dict.fromkeys(name for _, row in rows for name in row if name not in last), *last]
    result = Table("CPU per call (ms)", *columns, box=None)
    for title, row in rows:
        result.add_row(title, *(f"{row[name]:.2f}" if name in row else "" for name in columns))
    return result

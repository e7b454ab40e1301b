"""Back to back under systemd: a supervisor that asks for scopes, against one that makes its own cgroups.

Where systemd does not run the host, this runs in the test VM. Arguments pick rows by name.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.table import Table

from tests.bench import cpu
from tests.bench.rates import BATCH, PROGRAMS, race, through_client
from tests.support import JAILD, ROOT, Host
from tests.vm.machine import CHECKOUT, Machine, until

TARGET = 0.7
ROWS = {
    "echo": ("echo, default", "", None, ["echo 42"]),
    "python": ("small Python programs, batch", BATCH, "python", PROGRAMS),
}


def supervisor(policy, cgroups):
    """Each is in a scope of its own, as cgroupfs needs."""
    scope = ["systemd-run", "--quiet", "--scope", "--property=Delegate=yes"]
    return Host(policy, command=[*scope, "sh", "-c", f'exec "$@" --cgroups {cgroups}', "sh", *JAILD])


def daemons():
    yield 1, "PID 1"
    for unit, name in {"dbus": "bus", "systemd-journald": "journal", "systemd-logind": "logind"}.items():
        if pid := int(subprocess.check_output(["systemctl", "show", "--value", "--property=MainPID", unit])):
            yield pid, name


def measure(names):
    table, shown, missed = (
        Table("Calls a second, four at a time", "scopes", "cgroupfs", "Ratio", "Target", "", box=None),
        [],
        False,
    )
    for row in names or ROWS:
        print(f"measuring {row}", file=sys.stderr)
        title, policy, language, programs = ROWS[row]
        with supervisor(policy, "systemd") as scopes, supervisor(policy, "cgroupfs") as cgroupfs:
            hosts = {"scopes": scopes, "cgroupfs": cgroupfs}
            contestants = {name: through_client(host, language, scratch=bool(language)) for name, host in hosts.items()}
            profiles = {name: cpu.Profile(host, daemons()) for name, host in hosts.items()}
            rates = race(contestants, programs, profiles, rounds=3, seconds=5, pause=1.5)
        ratio = rates["scopes"] / rates["cgroupfs"]
        missed |= ratio < TARGET
        cells = (f"{rate:.1f}" for rate in rates.values())
        table.add_row(title, *cells, f"{ratio:.2f}× cgroupfs", f"≥ {TARGET}", "MISSED" if ratio < TARGET else "met")
        shown += [(f"{row}, {name}", profile) for name, profile in profiles.items()]
    Console(width=180).print(table, "", cpu.table(shown))
    return missed


def main(names):
    again = [sys.executable, "-m", "tests.bench.systemd", *names]
    if unknown := set(names) - set(ROWS):
        return f"no row is called {min(unknown)}; the rows are {', '.join(ROWS)}"
    if os.path.isdir("/run/systemd/system"):
        return measure(names)
    if not (config := os.environ.get("JAILD_VM_SSH_CONFIG")):
        return subprocess.call([ROOT / "scripts/vm/boot", *again])
    with tempfile.TemporaryDirectory() as scratch:
        vm = Machine(config, Path(scratch))
        until(vm.connect, "the VM")
        try:
            vm.copy_checkout(ROOT)
            return subprocess.call(vm.command(f"cd {CHECKOUT}; {shlex.join(again)}"), stdin=subprocess.DEVNULL)
        finally:
            vm.disconnect()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""The same programs under the service's scopes, and under cgroupfs v2 in a delegated cgroup."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from tests.vm.machine import FrontEnd, Machine, Sleeper, printed, until

pytestmark = pytest.mark.vm

UNIT = "delegated.service"
SOCKET = "/run/delegated/jaild.sock"
SERVE = f"/usr/local/bin/jaild serve --cgroups cgroupfs --socket {SOCKET} --state-dir /var/lib/delegated"
FORK = """
import os, time
children = 0
try:
    while children < 100:
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)
        children += 1
except BlockingIOError:
    print(children)
"""


@pytest.fixture(scope="module")
def cgroupfs(vm: Machine, installed_once: None, front_end: Callable[..., FrontEnd]) -> Iterator[FrontEnd]:
    start = f"systemd-run --quiet --collect --unit={UNIT} -p Delegate=yes -p OOMPolicy=continue -p KillMode=mixed"
    vm(f"{start} -p Type=notify -p TimeoutStartSec=300 {SERVE} --policy /etc/jaild/small.toml")
    yield front_end("root", f"--socket {SOCKET}")
    vm(f"systemctl stop {UNIT}")


@pytest.fixture
def both(alice: FrontEnd, cgroupfs: FrontEnd) -> Callable[..., list[dict[str, Any]]]:
    """Runs a Python program both ways, and checks that the caller cannot tell which was which."""

    def run(code: str, timeout: float = 200) -> list[dict[str, Any]]:
        results = [each.python(code, user_id="small", timeout_seconds=timeout) for each in (alice, cgroupfs)]
        keys = ("status", "exitCode", "signal", "stdout", "stderr", "notes", "refusal")
        scope, plain = ({key: result.get(key) for key in keys} for result in results)
        assert scope == plain
        return results

    return run


def test_the_memory_limit_gives_the_same_result(both: Callable[..., list[dict[str, Any]]]) -> None:
    for result in both("print('before'); b'x' * (200 << 20); print('after')"):
        assert (result["status"], result["stdout"]) == ("out_of_memory", "before\n")
        assert "96 MiB" in " ".join(result["notes"])
        assert 80 << 20 < result["usage"]["peakMemoryBytes"] <= 97 << 20


def test_the_task_limit_gives_the_same_result(both: Callable[..., list[dict[str, Any]]]) -> None:
    for result in both(FORK):
        assert 18 <= int(printed(result)) < 24
        assert "24" in " ".join(result["notes"])


def test_the_cpu_limit_gives_the_same_result(both: Callable[..., list[dict[str, Any]]]) -> None:
    spin = "import time\nwall, cpu = time.monotonic(), time.process_time()\nwhile time.process_time() < cpu + 2: pass\n"
    for result in both(spin + "print(2 / (time.monotonic() - wall) < 0.3)"):
        assert printed(result) == "True\n"
        assert result["usage"]["cpuMs"] >= 2000


def test_the_time_limit_gives_the_same_result(both: Callable[..., list[dict[str, Any]]]) -> None:
    for result in both("import time; print('so far'); time.sleep(100)", timeout=15):
        assert (result["status"], result["stdout"]) == ("timeout", "so far\n")


def test_cgroupfs_gives_each_user_a_cgroup_that_shares_the_cpu_and_io(service: Machine, cgroupfs: FrontEnd) -> None:
    calls = [Sleeper(service, cgroupfs, user_id=user) for user in "aab"]
    first, same, other = (f"/sys/fs/cgroup{Path(call.cgroup).parent}" for call in calls)
    assert first == same != other
    assert {"cpu", "io", "memory"} <= set(service(f"cat {first}/cgroup.controllers").split())
    for call in calls:
        printed(call.wake())
    cgroupfs.call("stop_session", user_id="a")
    assert not service.succeeds(f"test -e {first}")


def test_cgroupfs_keeps_below_its_delegated_cgroup_and_tidies_up(service: Machine, cgroupfs: FrontEnd) -> None:
    delegated = service.show(UNIT, "ControlGroup")["ControlGroup"]
    call = Sleeper(service, cgroupfs)
    assert call.cgroup.startswith(f"{delegated}/")
    assert service(f"cat /sys/fs/cgroup{delegated}/memory.max") == "max"
    service("systemctl daemon-reload")
    assert service(f"cat /sys/fs/cgroup{call.cgroup}/memory.max") == str(96 << 20)
    printed(call.wake())
    until(lambda: not service.succeeds(f"test -e /sys/fs/cgroup{call.cgroup}"), "the cgroup to go", 30)


def test_cgroupfs_refuses_a_cgroup_that_it_shares(service: Machine) -> None:
    serve = "jaild serve --cgroups cgroupfs --socket /run/shared.sock --state-dir /var/lib/shared"
    shared = f"systemd-run --quiet --collect --wait --pipe -p Delegate=yes sh -c 'timeout 200 {serve}; exit $?'"
    done = service.run(shared, check=False)
    assert done.returncode == 1
    assert "Delegate=yes" in done.stderr

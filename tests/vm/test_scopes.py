import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.vm.machine import FrontEnd, Machine, Sleeper, printed, until

pytestmark = pytest.mark.vm

SMALL = {"MemoryMax": str(96 << 20), "MemorySwapMax": "0", "CPUQuotaPerSecUSec": "250ms", "TasksMax": "24"}


def kernel_limits(vm: Machine, cgroup: str) -> str:
    return vm(
        f"cd /sys/fs/cgroup{cgroup}; cat memory.max memory.swap.max cpu.max pids.max ../../memory.max ../../pids.max"
    )


@contextmanager
def frozen_bus(vm: Machine) -> Iterator[None]:
    pid = vm.show("dbus.service", "MainPID")["MainPID"]
    vm(f"kill -STOP {pid}")
    try:
        yield
    finally:
        vm(f"kill -CONT {pid}")


def wait_for_standby(vm: Machine, user: str) -> None:
    def ready() -> bool:
        jails = json.loads(vm("jaild ps --all --json", "alice"))
        return any((jail["kind"], jail["user"], jail["label"]) == ("standby", user, "python") for jail in jails)

    until(ready, "a standby")


def test_a_running_call_is_a_scope_with_the_limits_of_its_policy(service: Machine, alice: FrontEnd) -> None:
    call = Sleeper(service, alice, user_id="small")
    user_slice = Path(call.cgroup).parent.name
    assert call.cgroup == f"/jaild.slice/{user_slice}/{call.scope}"
    assert service.show(call.scope, "Slice", "Transient", *SMALL) == {
        "Slice": user_slice,
        "Transient": "yes",
        **SMALL,
    }
    printed(call.wake())
    until(lambda: call.scope not in service.scopes(), "the scope to go", 30)
    assert not service.succeeds(f"test -e /sys/fs/cgroup{call.cgroup}")


def test_the_slice_bounds_the_sum_of_all_jails(service: Machine) -> None:
    assert service.show("jaild.slice", "MemoryMax", "TasksMax") == {"MemoryMax": str(2 << 30), "TasksMax": "2000"}


@pytest.mark.parametrize("verb", ["daemon-reload", "daemon-reexec"])
def test_reloading_systemd_during_a_call_loosens_nothing(service: Machine, alice: FrontEnd, verb: str) -> None:
    call = Sleeper(service, alice, then="python3 -c 'b\"x\" * (200 << 20)'", user_id="small")
    before = kernel_limits(service, call.cgroup)
    assert before.splitlines() == [str(96 << 20), "0", "25000 100000", "24", str(2 << 30), "2000"]
    service(f"systemctl {verb}")
    assert service.show(call.scope, *SMALL) == SMALL
    assert kernel_limits(service, call.cgroup) == before
    assert call.wake()["status"] == "out_of_memory"
    assert printed(alice.sh("echo next", user_id=f"after-{verb}")) == "next\n"


def test_a_call_with_a_standby_does_not_wait_for_a_scope(service: Machine, alice: FrontEnd) -> None:
    printed(alice.python("pass", user_id="ready"))
    wait_for_standby(service, "ready")
    with frozen_bus(service):  # no scope can start now
        assert printed(alice.python("print('at once')", user_id="ready")) == "at once\n"


def test_a_slow_bus_holds_up_only_the_call_that_needs_a_scope(service: Machine, alice: FrontEnd) -> None:
    running = Sleeper(service, alice, then="echo finished", user_id="busy")
    alice.call("write_file", filepath="note", content="kept", user_id="busy")
    with frozen_bus(service):
        waiting = alice.begin("run_shell_command", command="date +%s.%N", user_id=f"new-{time.time_ns()}")
        time.sleep(2)
        assert alice.call("read_file", filepath="note", user_id="busy")["content"] == "kept"
        assert printed(running.wake()) == "finished\n"
        thawed = float(service("date +%s.%N"))
    assert float(printed(alice.finish(waiting))) > thawed  # none of its code ran before it had a scope


def test_a_new_users_burst_gets_one_slice_with_its_limit_and_a_scope_for_each_call(
    service: Machine, alice: FrontEnd
) -> None:
    alice.call("stop_session", user_id="capped")
    with frozen_bus(service):  # so that every order finds the slice missing
        calls = [
            alice.begin("eval_code", language="sh", code="sleep 283; true", user_id="capped", timeout_seconds=290)
            for _ in range(6)
        ]
        time.sleep(5)
    until(lambda: service("pgrep -cxf 'sleep 283' || true") == "6", "the calls to start")
    cgroups = set(map(Path, service("for p in $(pgrep -xf 'sleep 283'); do cut -d: -f3 /proc/$p/cgroup; done").split()))
    (user_slice,) = {cgroup.parent.name for cgroup in cgroups}
    assert len(cgroups) == 6
    assert service.show(user_slice, "MemoryMax", "CPUWeight") == {"MemoryMax": str(256 << 20), "CPUWeight": "100"}
    service("kill $(pgrep -xf 'sleep 283')")
    for call in calls:
        printed(alice.finish(call))


def test_without_the_bus_a_call_fails_and_says_why_then_recovers(service: Machine, alice: FrontEnd) -> None:
    user = f"new-{time.time_ns()}"
    service("systemctl stop dbus.socket dbus.service")
    try:
        refusal = alice.sh("touch ran", user_id=user)["refusal"]
    finally:
        service("systemctl start dbus.socket dbus.service")
    assert "systemd did not start the jail's scope: the system bus is not available" in refusal
    assert printed(alice.sh("ls", user_id=user)) == ""


def test_a_killed_bus_agent_is_replaced(service: Machine, alice: FrontEnd) -> None:
    service("kill -KILL $(pgrep --cgroup /system.slice/jaild.service -f 'scope_agen[t]')")
    assert printed(alice.sh("echo again", user_id=f"new-{time.time_ns()}")) == "again\n"

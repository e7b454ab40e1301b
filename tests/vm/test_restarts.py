import hashlib
import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from jaild import accounts, locations
from tests.vm.machine import FrontEnd, Machine, Sleeper, printed, until

pytestmark = pytest.mark.vm

UNIT_PATIENCE = 15  # seconds


def write_files(front_end: FrontEnd) -> str:
    """Some by the file tool and some by a program. Returns what `sha256sum` must go on printing."""
    text = f"{time.time_ns()}\n" * 5000
    assert front_end.call("write_file", filepath="by-tool", content=text)["bytes"] == len(text)
    printed(front_end.sh("cp by-tool by-program && sync by-program ."))
    digest = hashlib.sha256(text.encode()).hexdigest()
    return f"{digest}  by-tool\n{digest}  by-program\n"


@pytest.mark.parametrize(
    "blow", ["systemctl restart jaild.service", "systemctl kill --kill-whom=main --signal=KILL jaild.service"]
)
def test_a_stopped_supervisor_leaves_no_jail_and_loses_no_file(service: Machine, alice: FrontEnd, blow: str) -> None:
    sums = write_files(alice)
    assert alice.call("start_job", command="sleep 281")["status"] == "running"
    call = Sleeper(service, alice)
    scopes = service.scopes()
    service(blow)
    assert call.result().get("status") != "ok"
    until(lambda: not scopes & service.scopes(), "the scopes to go", 60)
    assert not call.find() and not service.succeeds("pgrep -xf 'sleep 281'")
    assert printed(alice.sh("sha256sum by-tool by-program")) == sums
    assert not call.find()  # the front end did not send the run again


@contextmanager
def drain_timeout(vm: Machine, seconds: int) -> Iterator[None]:
    """Far longer than the unit's own patience, so that only the supervisor's request for more time can save a call."""
    before, drop_in = vm(f"cat {locations.CONFIG}") + "\n", "/run/systemd/system/jaild.service.d/impatient.conf"
    key = f"[host]\ndrain_timeout = {seconds}\n"
    vm.write(locations.CONFIG, before.replace("[host]\n", key) if "[host]\n" in before else before + key)
    vm("systemctl restart jaild.service")
    vm.write(drop_in, f"[Service]\nTimeoutStopSec={UNIT_PATIENCE}\n")
    vm("systemctl daemon-reload")
    try:
        yield
    finally:
        vm.write(locations.CONFIG, before)
        vm(f"rm {drop_in}; systemctl daemon-reload; systemctl restart jaild.service")


@pytest.mark.parametrize(
    "blow", ["systemctl restart --no-block jaild.service", "systemctl kill --kill-whom=main jaild.service"]
)
def test_a_stop_lets_a_running_call_finish_and_tells_a_new_one_to_retry(
    service: Machine, alice: FrontEnd, blow: str
) -> None:
    with drain_timeout(service, 250):
        assert alice.call("start_job", command="sleep 282")["status"] == "running"
        call = Sleeper(service, alice, then="echo finished | tee drained")
        supervisor = service.show("jaild.service", "MainPID")
        service(blow)
        until(lambda: "nothing ran" in alice.sh("true").get("refusal", ""), "a new call to be refused", 60)
        time.sleep(UNIT_PATIENCE + 5)
        assert service.show("jaild.service", "MainPID") == supervisor and service.succeeds("pgrep -xf 'sleep 282'")
        assert printed(call.wake()) == "finished\n"
        until(lambda: service.show("jaild.service", "MainPID") != supervisor, "the supervisor to exit", 120)
        assert printed(alice.sh("cat drained; rm drained")) == "finished\n"
        assert not service.succeeds("pgrep -xf 'sleep 282'")


def test_a_call_that_outlasts_a_restart_is_told_why_it_ended(service: Machine, alice: FrontEnd) -> None:
    call = Sleeper(service, alice)
    service("systemctl restart jaild.service")
    assert "was stopping" in str(call.result())


def test_systemd_ends_the_jails_of_a_supervisor_whose_launcher_hangs(service: Machine, alice: FrontEnd) -> None:
    call = Sleeper(service, alice)
    service("systemctl kill --signal=STOP jaild.service; systemctl kill --kill-whom=main --signal=KILL jaild.service")
    call.result()
    until(lambda: not call.find() and call.scope not in service.scopes(), "the jail to go", 60)


def test_a_clean_stop_leaves_no_scope_and_no_loop_device(service: Machine, alice: FrontEnd) -> None:
    printed(alice.sh("true"))
    service("systemctl stop jaild.service")
    assert service.show("jaild.service", "Result") == {"Result": "success"}
    until(lambda: not service.scopes() and "/var/lib/jaild" not in service("losetup -l"), "everything to go", 30)


def test_reloading_the_service_applies_a_policy_and_ends_no_call(service: Machine, alice: FrontEnd) -> None:
    call = Sleeper(service, alice)
    service("sed -i 's/^tasks = 24/tasks = 25/' /etc/jaild/small.toml; systemctl reload jaild.service")
    try:
        until(lambda: alice.call("get_session_info", user_id="small")["limits"]["tasks"] == 25, "the new policy", 60)
    finally:
        service("sed -i 's/^tasks = 25/tasks = 24/' /etc/jaild/small.toml; systemctl reload jaild.service")
    printed(call.wake())


@contextmanager
def forwarded(vm: Machine, path: Path) -> Iterator[None]:
    """The VM's socket, on the host: only a front end outside the VM can live through its reboot."""
    vm("systemctl start jaild.service")
    forward = ["-L", f"{path}:{locations.SOCKET}", "default"]
    subprocess.run([*vm.ssh, "-O", "forward", *forward], check=True)
    shutil.chown(path, accounts.FRONT_END)
    try:
        yield
    finally:
        subprocess.run([*vm.ssh, "-O", "cancel", *forward], capture_output=True)
        path.unlink(missing_ok=True)


@pytest.mark.parametrize("how", ["systemctl reboot", "echo b >/proc/sysrq-trigger"], ids=["orderly", "power cut"])
def test_a_reboot_leaves_no_jail_and_loses_no_file(service: Machine, public_directory: Path, how: str) -> None:
    socket = public_directory / "jaild.sock"
    front_end = FrontEnd(locations.python_command("jaild.cli", "mcp", "--allow-execution", "--socket", str(socket)))
    try:
        with forwarded(service, socket):
            sums = write_files(front_end)
            call = Sleeper(service, front_end)
            service.reboot(how)
            assert call.result().get("status") != "ok"
        assert service.show("jaild.socket", "ActiveState") == {"ActiveState": "active"}
        assert json.loads(service("jaild ps --all --json", "alice")) == []
        assert not service.scopes()
        with forwarded(service, socket):
            assert printed(front_end.sh("sha256sum by-tool by-program")) == sums
    finally:
        front_end.close()

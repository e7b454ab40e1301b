import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from tests.vm.machine import FrontEnd, Machine, printed

pytestmark = pytest.mark.vm


def doctor(vm: Machine, account: str = "root") -> dict[str, dict[str, Any]]:
    done = vm.run("jaild doctor --json", account, check=False)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    return {check["name"]: check for check in report["checks"]}


def failures(vm: Machine, account: str = "root") -> dict[str, str]:
    return {name: check["cure"] for name, check in doctor(vm, account).items() if check["status"] == "failed"}


@contextmanager
def sysctl(vm: Machine, name: str, value: int) -> Iterator[None]:
    before = vm(f"sysctl -n {name}")
    vm(f"sysctl -w {name}={value}")
    try:
        yield
    finally:
        vm(f"sysctl -w {name}={before}")


@contextmanager
def drop_in(vm: Machine, unit: str, text: str) -> Iterator[None]:
    path, restart = f"/run/systemd/system/{unit}.d/test.conf", "systemctl daemon-reload; systemctl restart jaild.slice"
    restart += "; systemctl restart jaild.service"
    vm.write(path, text)
    try:
        vm(restart)
        yield
    finally:
        vm(f"rm {path}; {restart}")


def test_doctor_proves_every_layer_of_the_service(service: Machine) -> None:
    layers = "supervisor namespaces uid privileges seccomp filesystem network time workspace memory tasks cpu python"
    layers += " snapshots"
    checks = doctor(service, "alice")
    assert {name: check["status"] for name, check in checks.items()} == dict.fromkeys(layers.split(), "ok"), checks


def test_doctor_tells_an_account_without_access_how_to_get_it(service: Machine) -> None:
    assert "jaild install --for" in failures(service, "bob")["supervisor"]


def test_doctor_does_not_let_an_embedded_supervisor_cover_for_a_stopped_service(service: Machine) -> None:
    service("systemctl stop jaild.socket jaild.service")
    assert "systemctl start jaild.service" in failures(service)["supervisor"]


def test_jails_work_where_debian_forbids_unprivileged_user_namespaces(service: Machine, alice: FrontEnd) -> None:
    with sysctl(service, "kernel.unprivileged_userns_clone", 0):
        assert "not permitted" in service.run("unshare --user true", "alice", check=False).stderr
        alice.call("stop_session")  # no jail from before the switch
        assert printed(alice.sh("id -u")) == "1000\n"


def test_doctor_names_the_cure_where_user_namespaces_are_off(service: Machine, alice: FrontEnd) -> None:
    with sysctl(service, "user.max_user_namespaces", 0):
        assert "user namespace" in alice.sh("true", user_id="no-namespaces")["refusal"]
        cure = failures(service)["user namespace"]
    assert "sysctl -w user.max_user_namespaces=" in cure and "kernel.unprivileged_userns_clone=0" in cure


def test_doctor_names_the_cure_where_systemd_drops_a_limit(service: Machine, alice: FrontEnd) -> None:
    with drop_in(service, "jaild.slice", "[Slice]\nDisableControllers=memory\n"):
        assert "did not set memory.max" in alice.sh("true")["refusal"]
        assert "DisableControllers=" in failures(service)["cgroup"]


def test_doctor_names_the_cure_where_loop_devices_are_hidden(service: Machine) -> None:
    with drop_in(service, "jaild.service", "[Service]\nInaccessiblePaths=/dev/loop-control\n"):
        assert "modprobe loop" in failures(service)["workspace"]

"""The scope back end where systemd does not answer. tests/vm covers it where it does."""

import fcntl
import resource
import socket
import subprocess
from contextlib import aclosing

import pytest
import trio

from jaild.supervisor.cgroups import scope_agent, scope_link
from jaild.supervisor.cgroups.scope_orders import StopUnits
from jaild.supervisor.cgroups.systemd import cpu_percent
from tests.support import JAILD


@pytest.fixture
def bus(tmp_path, monkeypatch):
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={tmp_path}/bus")
    return str(tmp_path / "bus")


def test_a_supervisor_that_gets_no_scopes_refuses_to_start_and_never_falls_back(bus, tmp_path):
    serve = [*JAILD, "serve", "--cgroups", "systemd", "--socket", tmp_path / "sock", "--state-dir", tmp_path / "state"]
    done = subprocess.run(serve, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert done.stderr.startswith("jaild: The cgroup layer failed, so nothing ran")
    assert not (tmp_path / "sock").exists()


async def test_a_missing_bus_is_named_to_everyone_who_waits(bus):
    async def ask():
        with pytest.raises(scope_link.Refused, match=r"the system bus is not available.*No such file"):
            await systemd.ask(StopUnits("jaild-none.scope"))

    async with aclosing(scope_link.ScopeAgent()) as systemd, trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(ask)


async def test_a_silent_bus_times_out_while_the_event_loop_runs_on(bus, monkeypatch):
    monkeypatch.setattr(scope_link, "PATIENCE", 1)
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(bus)
        silent.listen()
        async with aclosing(scope_link.ScopeAgent()) as systemd:
            with trio.fail_after(15), pytest.raises(scope_link.Refused, match="did not answer"):  # pystemd waits 25 s
                await systemd.ask(StopUnits("jaild-none.scope"))


def test_the_agent_waits_on_a_descriptor_past_1023():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    near, far = socket.socketpair()
    with near, far, socket.socket(fileno=fcntl.fcntl(near, fcntl.F_DUPFD_CLOEXEC, 1024)) as high:
        assert scope_agent._readable([high.fileno()], 0) == []
        far.send(b".")
        assert scope_agent._readable([high.fileno()], None) == [high.fileno()]


@pytest.mark.parametrize(("cpus", "percent"), [(2.0, 200), (0.29, 29), (0.255, 25), (0.019, 1), (0.01, 1)])
def test_a_cpu_quota_is_rounded_down_to_what_systemd_can_save(cpus, percent):
    assert cpu_percent(cpus) == percent

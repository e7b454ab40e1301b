"""One VM for the whole suite. Each test, or test_cluster.py as a whole, puts back what it takes away."""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.vm.machine import CHECKOUT, FrontEnd, Machine, until

CONFIG = """
[host]
memory = "2GiB"
tasks = 2000

[tenants.alice.users]
small = "small.toml"
online = "online.toml"
capped = "capped.toml"
reader = "reader.toml"
batch = "forked.toml"
jaild-doctor = "doctor.toml"
"""
ONLINE = """
[network]
allow = ["files.test:8765"]
hosts = { "files.test" = "127.0.0.1" }
"""
DOCTOR = """
[limits]
memory = "128MiB"
cpus = 0.5
tasks = 64
"""
CAPPED = """
[limits]
user_memory = "256MiB"
idle = 20
"""
FORKED = """
extends = "batch"

[limits]
memory = "192MiB"
"""
SMALL = """
[limits]
memory = "96MiB"
cpus = 0.255
tasks = 24
"""


@pytest.fixture(scope="session")
def vm() -> Iterator[Machine]:
    config = os.environ.get("JAILD_VM_SSH_CONFIG")
    assert config, "these tests need the VM: run scripts/test --vm"
    with tempfile.TemporaryDirectory() as scratch:
        machine = Machine(config, Path(scratch))
        until(machine.connect, "the VM")
        try:
            assert machine.succeeds("test -e /etc/jaild-test-vm"), "this is not the test VM, so it is left alone"
            machine.copy_checkout(Path(__file__).parents[2])
            policies = {
                "small": SMALL,
                "online": ONLINE,
                "doctor": DOCTOR,
                "capped": CAPPED,
                "reader": "",
                "forked": FORKED,
            }
            for name, text in (policies | {"jaild": CONFIG}).items():
                machine.write(f"/etc/jaild/{name}.toml", text)
            yield machine
        finally:
            machine.disconnect()


@pytest.fixture(scope="session")
def installed_once(vm: Machine) -> None:
    same = f"diff -rq -x __pycache__ {CHECKOUT}/%s /opt/jaild/current/lib/*/site-packages/jaild/%s"
    trees = [
        same % ("jaild -x policies -x systemd", ""),
        same % ("policies", "policies"),
        same % ("systemd", "systemd"),
    ]
    if vm.succeeds(" && ".join(trees)):  # a VM that is used again
        vm("systemctl restart jaild.service")
    else:
        vm(f"{CHECKOUT}/scripts/jaild install --for alice")


@pytest.fixture
def service(vm: Machine, installed_once: None) -> Machine:
    """The VM, with this checkout installed for alice."""
    running = "{ systemctl --quiet is-active jaild.service || systemctl start jaild.service; }"
    if not vm.succeeds(f"grep -qx alice /etc/jaild/accounts && {running}"):
        vm(f"{CHECKOUT}/scripts/jaild install --for alice")
    return vm


@pytest.fixture(scope="session")
def front_end(vm: Machine) -> Iterator[Callable[..., FrontEnd]]:
    """Gives a running `jaild mcp`. They are kept, because an emulated one takes long to start."""
    running: dict[tuple[str, str], FrontEnd] = {}

    def get(account: str, flags: str = "") -> FrontEnd:
        known = running.get((account, flags))
        if known is None or known.process.poll() is not None:
            if known:
                known.close()
            running[account, flags] = FrontEnd(vm.command(f"exec jaild mcp --allow-execution {flags}", account))
        return running[account, flags]

    yield get
    for each in running.values():
        each.close()


@pytest.fixture
def alice(service: Machine, front_end: Callable[..., FrontEnd]) -> FrontEnd:
    return front_end("alice")


@pytest.fixture
def public_directory() -> Iterator[Path]:
    """On the host. A front end that has given up root can pass through it, but not list it."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o711)
        yield Path(directory)

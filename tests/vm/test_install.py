import json
import time
from collections.abc import Callable, Iterator

import pytest

from tests.vm.machine import CHECKOUT, FrontEnd, Machine, printed, until

pytestmark = pytest.mark.vm

CLONE = "/srv/clone"
STATE = "readlink /opt/jaild/current; ls /opt/jaild/releases; cat /etc/jaild/accounts /etc/systemd/system/jaild.*e"


@pytest.fixture
def clone(service: Machine) -> Iterator[str]:
    """A second checkout, to change and to delete."""
    service(f"rm -rf {CLONE}; cp -a {CHECKOUT} {CLONE}")
    yield CLONE
    service(f"rm -rf {CLONE}")


def test_an_upgrade_keeps_files_access_and_front_ends_and_needs_no_checkout(
    service: Machine, alice: FrontEnd, front_end: Callable[..., FrontEnd], clone: str
) -> None:
    alice.call("write_file", filepath="before-upgrade", content="kept")
    bob = front_end("bob")
    assert "refusal" in bob.sh("true")
    service(f"echo '__version__ = \"99.0\"' >>{clone}/jaild/__init__.py")
    service(f"{clone}/scripts/jaild install --for bob; rm -rf {clone}")
    try:
        service("systemctl restart jaild.service")
        assert "jaild 99.0 is starting" in service("journalctl --sync; journalctl -q -t jaild -n 20")
        assert service("jaild --version", "bob") == "jaild 99.0"
        assert printed(alice.sh("cat before-upgrade")) == "kept"
        assert printed(bob.sh("ls")) == ""  # in at once, and in a workspace of his own
    finally:
        service(f"{CHECKOUT}/scripts/jaild install --revoke bob")
    assert "refusal" in bob.sh("true")


def test_a_failed_upgrade_leaves_the_previous_install_working(service: Machine, alice: FrontEnd, clone: str) -> None:
    alice.call("write_file", filepath="before-failure", content="kept")
    before = service(STATE)
    service(f"echo 'CapabilityBoundingSet=~CAP_SETUID' >>{clone}/systemd/jaild.service")  # it starts, but has no jails
    migration = "MIGRATIONS += ('CREATE TABLE later (x);',); FORMAT += 1"  # a format that the old release refuses
    service.run(f"cat >>{clone}/jaild/supervisor/storage/index.py", input=f"{migration}\n")
    done = service.run(f"{clone}/scripts/jaild install --for bob", check=False)
    assert done.returncode == 1
    assert "cannot run code" in done.stderr and "The previous install is still in place" in done.stderr
    assert service(STATE) == before
    assert service.show("jaild.service", "ActiveState") == {"ActiveState": "active"}
    assert printed(alice.sh("cat before-failure")) == "kept"


def test_uninstalling_keeps_the_workspaces_and_installing_takes_over_from_an_embedded_supervisor(
    service: Machine, alice: FrontEnd
) -> None:
    alice.call("write_file", filepath="before-uninstall", content="kept")
    service("jaild uninstall")
    left = "find /etc/systemd /etc/sysusers.d /usr/local/bin /run/jaild /run/systemd/system.control -name 'jaild[.-]*'"
    assert service.run(f"{left}; ls -d /usr/local/bin/jaild /opt/jaild/releases", check=False).stdout == ""
    assert not service.scopes()

    embedded = FrontEnd(service.command(f"exec {CHECKOUT}/scripts/jaild mcp --allow-execution"))
    try:
        note = f"embedded-{time.time_ns()}"
        printed(embedded.sh(f"echo {note} >note"))
        assert service.scopes()
        assert "stopping the embedded" in service.run(f"{CHECKOUT}/scripts/jaild install --for alice").stderr
        assert printed(embedded.sh("cat note")) == f"{note}\n"
    finally:
        embedded.close()
    until(lambda: not service.succeeds("pgrep -f 'serve --embedde[d]'"), "the embedded supervisor to go", 30)
    assert printed(alice.sh("cat before-uninstall")) == "kept"
    assert "alice" in {each["tenant"] for each in json.loads(service("jaild workspace list --json"))}

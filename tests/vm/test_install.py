import json
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.vm.machine import CHECKOUT, FrontEnd, Machine, printed, until

pytestmark = pytest.mark.vm

CLONE = "/srv/clone"
FIRST_RELEASE = "2a9c3e1"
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


def test_the_first_release_upgrades_with_its_files_tokens_access_and_front_ends(service: Machine, clone: str) -> None:
    trees = "jaild policies systemd pyproject.toml"  # the scripts stay, and with them the Python environment
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, *trees.split()], cwd=Path(__file__).parents[2])
    subprocess.run(service.command(f"cd {clone}; rm -r {trees}; tar -x"), input=archive, check=True)
    service("jaild uninstall; mv /var/lib/jaild /var/lib/jaild.aside")
    service("sed -i -E 's/^(user_memory|extends)/#later &/' /etc/jaild/*.toml")  # what the first release lacks
    try:
        service(f"{clone}/scripts/jaild install --for alice")
        assert service.succeeds("test -d /opt/jaild/current/lib/*/site-packages/jaild/jail")
        old = FrontEnd(service.command("exec jaild mcp --allow-execution", "alice"))
        try:
            printed(old.sh("echo kept >note"))
            token = service("jaild token create --user ada").split("_")[1]
            service(f"{CHECKOUT}/scripts/jaild install")
            assert service.succeeds("test -d /opt/jaild/current/lib/*/site-packages/jaild/supervisor/launcher")
            assert printed(old.sh("cat note")) == "kept\n"
        finally:
            old.close()
        assert token in service("jaild token list")
        assert len(json.loads(service("jaild audit --event run --json", "alice"))) == 2
        service("systemctl restart jaild.socket")  # it grants access anew, by the new release's code
        assert service("jaild run -c 'cat note'", "alice") == "kept"
    finally:
        service("sed -i 's/^#later //' /etc/jaild/*.toml")
        service("jaild uninstall; rm -r /var/lib/jaild; mv /var/lib/jaild.aside /var/lib/jaild")
        service(f"{CHECKOUT}/scripts/jaild install --for alice")


def test_a_failed_upgrade_leaves_the_previous_install_working(service: Machine, alice: FrontEnd, clone: str) -> None:
    alice.call("write_file", filepath="before-failure", content="kept")
    before = service(STATE)
    service(f"echo 'CapabilityBoundingSet=~CAP_SETUID' >>{clone}/systemd/jaild.service")  # it starts, but has no jails
    migration = "MIGRATIONS += ('CREATE TABLE later (x);',); FORMAT += 1"  # a format that the old release refuses
    service.run(f"cat >>{clone}/jaild/supervisor/storage/schema.py", input=f"{migration}\n")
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

"""An image needs overlays, id-mapped mounts and a store under /opt, each of which the unit could have barred."""

import base64
import shlex
import subprocess
from collections.abc import Iterator

import pytest

from tests.images import debian_layer, write_image, write_package
from tests.vm.machine import FrontEnd, Machine, printed

pytestmark = pytest.mark.vm

POLICIES = ("/etc/jaild/reader.toml", "/etc/jaild/doctor.toml")
SLOW = {"user_id": "reader", "timeout_seconds": 290}


@pytest.fixture(scope="module")
def pulled(vm: Machine, installed_once: None, tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    write_image(oci := tmp_path_factory.mktemp("image") / "oci", debian_layer(), env=["IMAGE=debian"])
    subprocess.run(["rsync", "-r", "-e", shlex.join(vm.ssh), oci, "default:/var/tmp/"], check=True)
    vm("jaild image pull oci:/var/tmp/oci:latest --name debian; rm -r /var/tmp/oci")
    yield
    vm("systemctl restart jaild.service; jaild image remove debian")


@pytest.fixture
def use(service: Machine, alice: FrontEnd, pulled: None) -> Iterator[object]:
    before = {path: service(f"cat {path}") for path in POLICIES}

    def apply(system: str) -> None:
        for path, text in before.items():
            service.write(path, f'{text}\n[system]\nimage = "debian"\n{system}')
        service("jaild policy reload")

    yield apply
    for path, text in before.items():
        service.write(path, text)
    service("jaild policy reload; jaild user purge --tenant alice reader || true")


def test_an_image_is_a_read_only_system_that_cannot_be_removed_in_use(service: Machine, alice: FrontEnd, use) -> None:
    use("")
    assert printed(alice.sh("echo $IMAGE; [ ! -w /usr ]", **SLOW)) == "debian\n"
    assert printed(alice.python("import os; print(os.environ['IMAGE'])", **SLOW)) == "debian\n"
    assert not service.succeeds("jaild image remove debian")


def test_a_package_outlives_a_restart_and_is_forked_and_reset(service: Machine, alice: FrontEnd, use, tmp_path) -> None:
    use("writable = true")
    write_package(tmp_path, "greeter", {"usr/bin/greeter": "#!/bin/sh\necho hello\n"}, "adduser --system greeter")
    package = base64.b64encode((tmp_path / "greeter.deb").read_bytes()).decode()
    install = f"echo {package} | base64 -d >greeter.deb; sudo apt-get install -y ./greeter.deb"
    printed(alice.sh(f"{install} && rm /usr/bin/yes && mv /usr/share/base-files /usr/share/moved", **SLOW))
    service("systemctl restart jaild.service")
    alice.call("create_snapshot", name="s", user_id="reader")
    alice.call("restore_snapshot", name="s", into="side", user_id="reader")
    for workspace in ("main", "side"):
        command = "greeter && sudo touch /etc/profile && [ ! -e /usr/bin/yes ]"
        assert printed(alice.sh(command, workspace=workspace, **SLOW)) == "hello\n"
    alice.call("stop_session", reset_system=True, user_id="reader")
    assert printed(alice.sh("ls; command -v greeter yes", **SLOW)) == "greeter.deb\n/usr/bin/yes\n"


def test_doctor_proves_both_settings(service: Machine, use) -> None:
    use("writable = true")
    said = service("jaild doctor", "alice")
    assert "takes the place of the host's /usr" in " ".join(said.split()) and "sudo wrote to /usr" in said

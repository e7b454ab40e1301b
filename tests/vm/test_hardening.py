"""The supervisor's unit is narrowed, and every feature that needs a privilege must still work under it."""

from pathlib import Path

import pytest

from jaild import locations
from jaild.admin.install import files, layout
from tests.vm.machine import FrontEnd, Machine, printed, until

pytestmark = pytest.mark.vm


def test_the_supervisor_cannot_write_to_the_host_or_read_its_homes(service: Machine) -> None:
    inside = f"nsenter --mount --target {service.show('jaild.service', 'MainPID')['MainPID']}"
    assert service(f"{inside} find /etc /opt /usr /var /var/lib/jaild -maxdepth 0 -writable") == "/var/lib/jaild"
    assert service(f"{inside} ls /home") == ""


def test_an_allowed_host_is_reachable_and_a_blocked_port_is_named(service: Machine, alice: FrontEnd) -> None:
    serve = "python3 -m http.server --bind 127.0.0.1 --directory /etc/jaild 8765"
    service(f"systemd-run --quiet --collect --unit=allowed-host {serve}")
    try:
        until(lambda: service.succeeds("curl -fs http://127.0.0.1:8765/"), "the server")
        fetch = "curl -fsS --retry 5 http://files.test:8765/online.toml"  # an emulated relay is slow to start
        assert "allow" in printed(alice.sh(fetch, user_id="online", timeout_seconds=200))
        assert "8766" in " ".join(alice.sh("curl http://files.test:8766/", user_id="online")["notes"])
    finally:
        service("systemctl stop allowed-host")


def test_a_job_has_a_terminal_and_a_port(alice: FrontEnd) -> None:
    command = "tty; python3 -m http.server --bind 127.0.0.1 8000"
    job = alice.call("start_job", command=command, pty=True, ports=[8000], user_id="jobs")

    def output() -> str:
        return str(alice.call("read_job", job_id=job["jobId"], user_id="jobs")["output"])

    until(lambda: "Serving" in output(), "the job")
    assert "/dev/pts/" in output()
    assert "Directory listing" in printed(alice.sh("curl -fsS http://localhost:8000/", user_id="jobs"))
    alice.call("stop_session", user_id="jobs")


def test_a_workspace_can_be_resized_and_backed_up(service: Machine, alice: FrontEnd) -> None:
    assert alice.sh("echo kept >note", user_id="data")["filesChanged"] == ["note"]
    service("jaild workspace resize --tenant alice data 3GiB; rm -rf /root/backup; jaild backup /root/backup")
    assert alice.call("get_session_info", user_id="data")["limits"]["workspace"] == 3 << 30
    assert printed(alice.sh("cat note", user_id="data")) == "kept\n"


def test_the_installers_drop_in_opens_another_state_directory(service: Machine, alice: FrontEnd) -> None:
    restart = "systemctl daemon-reload; systemctl restart jaild.service"
    service.write(str(layout.STATE_DROP_IN), (files.state_drop_in(Path("/srv/state")) or b"").decode())
    try:
        service(f"sed -i '1i state_dir = \"/srv/state\"' {locations.CONFIG}; {restart}")
        printed(alice.sh("touch elsewhere"))
        assert service("ls /srv/state/workspaces")
    finally:
        service(f"sed -i /^state_dir/d {locations.CONFIG}; rm {layout.STATE_DROP_IN}; {restart}; rm -r /srv/state")

"""Snapshots, forks, shared folders, ports and projects each need something that the unit could have taken away."""

import lzma
import subprocess
from collections.abc import Iterator

import pytest

from tests.compat import stored_state
from tests.vm.machine import FrontEnd, Machine, printed, until

pytestmark = pytest.mark.vm

POLICY = "/etc/jaild/reader.toml"


def test_a_workspace_is_rolled_back_and_forked_while_a_job_writes(service: Machine, alice: FrontEnd) -> None:
    user = {"user_id": "forker"}
    home = printed(alice.sh("echo first >note; pwd", **user))
    alice.call("start_job", command="while ((SECONDS < 280)); do date >busy; sleep 1; done", **user)
    try:
        assert alice.call("create_snapshot", name="good", **user)["name"] == "good"
        printed(alice.sh("echo second >note", **user))
        assert alice.call("restore_snapshot", name="good", into="side", **user)["workspace"] == "side"
        in_fork = alice.sh("echo side >>note; cat note; pwd", workspace="side", **user)
        assert (printed(in_fork), in_fork["filesChanged"]) == (f"first\nside\n{home}", ["note"])
        assert printed(alice.sh("cat note", **user)) == "second\n"
        assert alice.call("restore_snapshot", name="good", **user)["workspace"] == "main"
        assert printed(alice.sh("cat note", **user)) == "first\n"
    finally:
        service("jaild user purge --tenant alice forker")


@pytest.fixture
def shared(service: Machine, alice: FrontEnd) -> Iterator[None]:
    service("mkdir -p /srv/shared; echo old >/srv/shared/a")
    service.write(POLICY, '[mounts]\n"/data" = "/srv/shared"\n')
    service("systemctl reload jaild.service")
    until(lambda: alice.call("get_session_info", user_id="reader").get("mounts"), "the new policy", 60)
    yield
    alice.call("stop_session", user_id="reader")
    service(f": >{POLICY}; systemctl reload jaild.service; rm -r /srv/shared")


def test_a_shared_folder_is_read_only_and_follows_the_host(service: Machine, alice: FrontEnd, shared: None) -> None:
    def cell(command: str) -> str:
        return printed(alice.sh(command, context="c", user_id="reader"))

    assert cell("cat /data/a") == "old\n"
    service("echo new >/srv/shared/b; mv /srv/shared/b /srv/shared/a")
    assert cell("cat /data/a") == "new\n"
    assert "Read-only" in cell("touch /data/c 2>&1 || true")
    assert alice.call("read_file", filepath="/data/a", user_id="reader")["content"] == "new\n"


def test_a_folder_that_the_unit_hides_is_refused_by_name(service: Machine, alice: FrontEnd, shared: None) -> None:
    service.write(POLICY, '[mounts]\n"/data" = "/home/alice"\n')
    service("systemctl reload jaild.service")
    until(lambda: "cannot see /home" in service("journalctl --sync; journalctl -q -t jaild -n 5"), "the refusal", 60)
    assert printed(alice.sh("cat /data/a", user_id="reader")) == "old\n"


def test_a_jobs_port_is_forwarded_to_the_host(service: Machine, alice: FrontEnd) -> None:
    command = "echo served >page; python3 -m http.server --bind 127.0.0.1 8000"
    assert alice.call("start_job", command=command, ports=[8000], user_id="server")["status"] == "running"
    service("systemd-run --quiet --collect --unit=forward --uid=alice jaild forward --user server 8000:8700")
    try:
        page = until(lambda: service.run("curl -fs http://127.0.0.1:8700/page", check=False).stdout, "the page")
        assert page == "served\n"
    finally:
        service("systemctl stop forward")
        alice.call("stop_session", user_id="server")


def test_a_project_in_a_home_that_the_unit_hides_goes_in_and_comes_back(service: Machine, alice: FrontEnd) -> None:
    service("rm -rf ~/app; mkdir ~/app; echo one >~/app/a; jaild project push --user coder ~/app", "alice")
    try:
        printed(alice.sh("echo two >>app/a", user_id="coder"))
        service("jaild project pull --user coder ~/app", "alice")
        assert service("cat ~/app/a", "alice") == "one\ntwo"
    finally:
        service("rm -r ~alice/app; jaild user purge --tenant alice coder")


def test_a_state_directory_of_format_1_is_upgraded_whole_and_can_be_forked(service: Machine) -> None:
    archive = (stored_state.STATES / "format-1.tar.xz").read_bytes()
    service("systemctl stop jaild.socket jaild.service; mv /var/lib/jaild /var/lib/jaild.aside")
    try:
        unpack = "mkdir -m 700 /var/lib/jaild; tar -x --touch --strip-components=1 -C /var/lib/jaild state"
        subprocess.run(service.command(unpack), input=lzma.decompress(archive), check=True)
        service("systemctl start jaild.service")
        root = FrontEnd(service.command("exec jaild mcp --allow-execution"))
        try:
            for tenant, user in stored_state.OWNERS[:2]:
                assert printed(root.sh("./run.sh; cat owner", user_id=user)) == f"ran\n{tenant} {user}"
            root.call("create_snapshot", name="old")
            root.call("restore_snapshot", name="old", into="new")
            assert printed(root.sh("./run.sh && echo >>owner", workspace="new")) == "ran\n"
        finally:
            root.close()
    finally:
        service(
            "systemctl stop jaild.socket jaild.service; rm -r /var/lib/jaild; mv /var/lib/jaild.aside /var/lib/jaild"
        )
        service("systemctl start jaild.service")

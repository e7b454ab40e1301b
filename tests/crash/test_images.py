"""A workspace's image after a power cut, beside a second user of it, and when it is damaged."""

import fcntl
import os
import subprocess

import pytest

from jaild.errors import JaildError
from tests.security.harness import Blocking, Edit, altered_jaild
from tests.support import Host, until

POLICY = '[limits]\nworkspace = "32MiB"\n'


@pytest.fixture
def own():
    with Host(POLICY) as host, Blocking(host) as client:
        client.write_file("file", "old")
        yield host, client, next(host.state.glob("workspaces/*.img"))


def content_after_a_power_cut(host, client):
    """A kill leaves the page cache alone. A copy of the mounted image holds only what had reached the disk."""
    client.start_job("read -t 60")  # while it runs, the supervisor does not sync the workspace in the background
    client.write_file("new/folder/file", "written")
    client.write_file("new/folder/file", " and appended", append=True)
    client.edit_file("new/folder/file", "written", "edited")
    (image,) = host.state.glob("workspaces/*.img")
    subprocess.run(["cp", "--sparse=always", image, host.dir / "cut.img"], check=True)
    host.kill()
    until(lambda: not host.loop_devices(), "the image to be let go")
    os.replace(host.dir / "cut.img", image)
    host.start()
    return client.run("cat new/folder/file").stdout.text


def test_an_acknowledged_write_survives_a_power_cut():
    with Host(POLICY) as host, Blocking(host) as client:
        assert content_after_a_power_cut(host, client) == "edited and appended"


def test_the_power_cut_does_lose_a_write_that_was_not_synced(tmp_path):
    unsynced = Edit("guest/files.py", "\nMAX_EDIT =", "\nos.fsync = lambda fd: None\nMAX_EDIT =")
    with Host(POLICY, command=altered_jaild(tmp_path, [unsynced])) as host, Blocking(host) as client:
        assert content_after_a_power_cut(host, client) != "edited and appended"


def test_an_image_stays_locked_for_as_long_as_any_mount_of_it_lives(own):
    """A second mount would corrupt it. Here the test keeps the mount alive, as a jail that is slow to die would."""
    host, client, image = own

    def is_free():
        with image.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True

    worker = next(jail.pid for jail in client.jails() if jail.kind == "worker")
    with open(f"/proc/{worker}/root/workspaces/default/file", "rb"):
        host.kill()
        host.start()
        assert not is_free()
    until(is_free, "the lock to go with the last mount")
    assert client.read_file("file").data == b"old"


def test_a_second_supervisor_is_refused_the_same_state_directory(own):
    host, client, _ = own
    second = host.cli("serve", "--config", host.config, "--state-dir", host.state, "--socket", host.dir / "second.sock")
    assert second.returncode and "Another supervisor" in second.stderr
    assert client.read_file("file").data == b"old"


def test_a_damaged_image_is_never_reformatted(own):
    host, client, image = own
    client.stop_session()
    until(lambda: not host.loop_devices(), "the image to be let go")
    with image.open("r+b") as file:
        file.write(b"\xff" * 8192)
    damaged = image.read_bytes()
    with pytest.raises(JaildError, match="damaged, and was left as it is"):
        client.write_file("file", "")
    unchanged = image.read_bytes() == damaged
    assert unchanged
    assert client.run("echo served", user="another").stdout.text == "served\n"


def test_an_image_that_the_kernel_refuses_is_checked_by_the_next_call(own):
    host, client, image = own
    client.stop_session()
    until(lambda: not host.loop_devices(), "the image to be let go")
    subprocess.run(["/sbin/debugfs", "-w", "-R", "set_bg 0 checksum 1", image], check=True, capture_output=True)
    with pytest.raises(JaildError, match="Call again, which checks it"):
        client.read_file("file")
    assert client.read_file("file").data == b"old"
